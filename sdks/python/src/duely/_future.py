"""A value that another thread gives later."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from duely._errors import AttemptStopped
from duely._loops import call_soon

T = TypeVar("T")


class Future(Generic[T]):
    """Like that of `concurrent.futures`, which costs a sixth of a step's processor time.

    Its waiter cannot cancel it, so its maker can always complete it. That must happen only once.
    """

    __slots__ = ("_callbacks", "_error", "_gate", "_is_done", "_value")

    def __init__(self) -> None:
        self._is_done = False
        self._value: T | None = None
        self._error: BaseException | None = None
        self._callbacks: list[Callable[[Future[T]], object]] = []
        self._gate = threading.Lock()
        self._gate.acquire()

    def done(self) -> bool:
        return self._is_done

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits until it is done, or raises `TimeoutError`."""
        if not self._is_done:
            if not self._gate.acquire(timeout=-1 if timeout is None else timeout):
                raise TimeoutError
            self._gate.release()
        return self._error

    def result(self, timeout: float | None = None) -> T:
        if (error := self.exception(timeout)) is not None:
            raise error
        return cast(T, self._value)

    def on_loop(self) -> asyncio.Future[T]:
        """The same, for the running event loop."""
        loop = asyncio.get_running_loop()
        awaited: asyncio.Future[T] = loop.create_future()

        def copy() -> None:
            if awaited.cancelled():
                return
            if self._error is not None:
                awaited.set_exception(self._error)
            else:
                awaited.set_result(self.result())

        self.add_done_callback(lambda _: call_soon(loop, copy))
        return awaited

    def add_done_callback(self, callback: Callable[["Future[T]"], object]) -> None:
        self._callbacks.append(callback)
        if self._is_done:
            self._call_back()

    def set_result(self, value: T) -> None:
        self._value = value
        self._end()

    def set_exception(self, error: BaseException) -> None:
        self._error = error
        self._end()

    def _end(self) -> None:
        self._is_done = True
        self._gate.release()
        if self._callbacks:
            self._call_back()

    def _call_back(self) -> None:
        """Two threads may be here at once, and each callback goes to one of them."""
        while True:
            try:
                callback = self._callbacks.pop()
            except IndexError:
                return
            callback(self)


def completed(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def stopped() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(AttemptStopped())
    return future


def complete(future: Future[T], work: Callable[[], T]) -> None:
    """Does the work, and gives the future what it returns or raises."""
    try:
        value = work()
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(value)


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Has a new thread do the work, with this one's context variables."""
    future: Future[T] = Future()
    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(complete, future, work), daemon=True).start()
    return future
