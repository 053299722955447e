"""Following the asyncio tasks that a handler starts."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

on_task: ContextVar[Callable[[asyncio.Task[Any]], None] | None] = ContextVar(
    "duely.on_task", default=None
)
"""Is told of each task that is created in this context, on a loop that is observed."""

_JOINS = {("asyncio.tasks", "wait"), ("asyncio.taskgroups", "__aexit__")}


class _ObservingFactory:
    def __init__(self, inner: Callable[..., Any] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        if self._inner is None:
            task = asyncio.Task(coroutine, loop=loop, **options)
        else:
            task = self._inner(loop, coroutine, **options)
        if observer := on_task.get():
            observer(task)
        return task


def observe(loop: asyncio.AbstractEventLoop) -> None:
    factory = loop.get_task_factory()
    if not isinstance(factory, _ObservingFactory):
        loop.set_task_factory(_ObservingFactory(factory))


def current() -> asyncio.Task[Any] | None:
    """The running task, if this thread has one."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def cancel_once(task: asyncio.Task[Any]) -> None:
    """A second cancel would interrupt its clean-up. Python 3.10 cannot tell."""
    if not getattr(task, "cancelling", lambda: 0)():
        task.cancel()


def is_joining(task: asyncio.Task[Any]) -> bool:
    """Whether it is known to wait only for other tasks.

    asyncio has no public way to ask. Should its internals change, the answer is no, and a
    suspension only comes later.
    """
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or waiter.done():
        return False
    unfinished = [it for it in getattr(waiter, "_children", [waiter]) if not it.done()]
    if unfinished and all(isinstance(it, asyncio.Task) for it in unfinished):
        return True
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _JOINS:
            return True
        awaited = awaited.cr_await
    return False
