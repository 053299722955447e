"""The ledger, as the worker's threads share it."""

import threading
import time
from collections.abc import Callable

from duely._worker.ledger import Ledger, Now

_FIRST_PAUSE = 0.0001
_LONGEST_PAUSE = 0.005


def now() -> Now:
    return Now(time.monotonic(), time.time_ns() // 1000)


class SharedLedger:
    """`with` gives the ledger under its mutex, and afterwards calls `on_news` if there is news."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._mutex = threading.RLock()
        self._depth = 0
        self.on_news: Callable[[], None] = lambda: None
        self.idled = threading.Event()
        """Wakes the timers when a handler has become idle."""

    def __enter__(self) -> Ledger:
        if not self._mutex.acquire(False):
            self._wait_for_mutex()
        self._depth += 1
        return self._ledger

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        has_news = not self._depth and self._ledger.has_news(time.monotonic())
        self._mutex.release()
        if has_news:
            self.on_news()

    def _wait_for_mutex(self) -> None:
        """A thread that blocked on it would get it while another has Python's global lock.

        That one would soon block in turn, and so on: a switch of threads at every use.
        """
        pause = _FIRST_PAUSE
        while not self._mutex.acquire(False):
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
