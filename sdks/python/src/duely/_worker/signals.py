"""Handling signals in this process, but not in those that a handler forks from it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handled(action: Callable[[], None], *numbers: signal.Signals) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handler to be set."""
    pid = os.getpid()

    def handle(number: int, _: object) -> None:
        if os.getpid() == pid:
            action()
        else:
            # `multiprocessing` ends its processes with SIGTERM, and then waits for them.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
