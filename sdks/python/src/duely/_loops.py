"""Giving an event loop work from another thread."""

import asyncio
import contextlib
import threading
from collections.abc import Callable

Callback = Callable[[], object]


class _Gathering(threading.local):
    """Within its `with`, a thread's calls are held back, and then wake each loop only once.

    Each wake lets the loop's thread run, which would at once wait for any mutex that this one has.
    """

    calls: dict[asyncio.AbstractEventLoop, list[Callback]] | None = None

    def __enter__(self) -> None:
        self.calls = {}

    def __exit__(self, *_: object) -> None:
        calls, self.calls = self.calls or {}, None
        for loop, callbacks in calls.items():
            _wake(loop, callbacks)


gathering = _Gathering()


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callback) -> None:
    """The callback must not raise. Nothing happens if the loop has closed."""
    if gathering.calls is None:
        _wake(loop, [callback])
    else:
        gathering.calls.setdefault(loop, []).append(callback)


def _wake(loop: asyncio.AbstractEventLoop, callbacks: list[Callback]) -> None:
    def run() -> None:
        for callback in callbacks:
            callback()

    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(run)
