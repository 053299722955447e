"""A named lock that a handler takes while it runs."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from duely._future import Future
from duely._host import Host

_MAX_NAME_BYTES = 256
_tickets = itertools.count(1)


class Lock:
    """Made by `Context.lock`. Use it in `with`, or in `async with` in an async handler."""

    def __init__(self, host: Host, name: str, timeout: float | None) -> None:
        if not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
            raise ValueError(f"a lock's name must have 1 to {_MAX_NAME_BYTES} bytes")
        self.name = name
        self._host = host
        self._timeout = timeout
        self._ticket: int | None = None
        self._fencing_token: int | None = None

    @property
    def fencing_token(self) -> int:
        """A number that rises with each holder. Have the guarded store refuse lower ones."""
        if self._fencing_token is None:
            raise RuntimeError(f"the lock {self.name} is not held")
        return self._fencing_token

    def acquire(self) -> Lock:
        """Waits for the lock. Raises `TimeoutError`, or `LockError` if the server refuses it."""
        if _in_event_loop():
            raise RuntimeError("this would block the event loop: use `async with ctx.lock(...)`")
        with self._request() as answer:
            self._fencing_token = answer.result(self._timeout)
        return self

    async def acquire_async(self) -> Lock:
        """Like `acquire`, for an async handler."""
        with self._request() as answer:
            self._fencing_token = await asyncio.wait_for(answer.on_loop(), self._timeout)
        return self

    def release(self) -> None:
        """Does nothing if the lock is not held. The attempt's end releases it too."""
        if self._ticket is not None:
            self._host.release(self._ticket)
        self._ticket = self._fencing_token = None

    @contextmanager
    def _request(self) -> Iterator[Future[int]]:
        if self._ticket is not None:
            raise RuntimeError(f"the lock {self.name} is already held or awaited")
        self._ticket = next(_tickets)
        try:
            yield self._host.acquire(self._ticket, self.name)
        except (TimeoutError, asyncio.TimeoutError):
            self.release()
            message = f"the lock {self.name} was not free within {self._timeout:g} s"
            raise TimeoutError(message) from None
        except BaseException:
            self.release()
            raise

    def __enter__(self) -> Lock:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    async def __aenter__(self) -> Lock:
        return await self.acquire_async()

    async def __aexit__(self, *_: object) -> None:
        self.release()


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
