"""Handling signals in this process, but not in those that a handler forks from it.

`multiprocessing` ends its processes with SIGTERM and then waits for them, so they must not inherit
a handler for it.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_replaced: dict[signal.Signals, Any] = {}
_forking = threading.local()


@contextmanager
def handled(action: Callable[[], None], *numbers: signal.Signals) -> Iterator[None]:
    """Does nothing outside the main thread, where Python allows no handler to be set."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    for number in numbers:
        _replaced[number] = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        _restore()


def _restore() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


def _block() -> None:
    """Otherwise a signal that came right after the fork would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced))


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _enter_child() -> None:
    _restore()
    _unblock()


if sys.platform != "win32":
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_enter_child)
