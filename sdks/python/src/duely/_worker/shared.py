"""The ledger, as the worker's threads share it."""

import threading
import time

from duely._worker.ledger import Ledger, Now


def now() -> Now:
    return Now(time.monotonic(), time.time_ns() // 1000)


class SharedLedger:
    """`with` gives the ledger under its mutex, and afterwards wakes the stream if there is news."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.news = threading.Condition()
        self.idled = threading.Event()
        """Wakes the timers when a handler has become idle."""

    def __enter__(self) -> Ledger:
        self.news.acquire()
        return self._ledger

    def __exit__(self, *_: object) -> None:
        try:
            if self._ledger.has_news(time.monotonic()):
                self.news.notify_all()
        finally:
            self.news.release()
