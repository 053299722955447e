"""Branches that the SDK starts for a handler, and so knows all about."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

from duely._errors import AttemptStopped, RunCancelled
from duely._future import Future, complete
from duely._steps.replay import Steps


def in_threads(steps: Steps, functions: Sequence[Callable[[], Any]]) -> list[Any]:
    def run(function: Callable[[], Any], result: Future[Any]) -> None:
        complete(result, function)
        steps.branches.remove(threading.current_thread())

    results: list[Future[Any]] = [Future() for _ in functions]
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(run, *branch), daemon=True)
        for branch in zip(functions, results, strict=True)
    ]
    steps.branches.add_gathered(threads)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return _values(steps, results)


async def in_tasks(steps: Steps, branches: Sequence[Any]) -> list[Any]:
    async def run(branch: Any) -> Any:
        value = branch() if callable(branch) else branch
        return await value if inspect.isawaitable(value) else value

    tasks = [asyncio.create_task(run(branch)) for branch in branches]
    steps.branches.add_gathered(tasks)
    for task in tasks:
        task.add_done_callback(steps.branches.remove)
    await asyncio.gather(*tasks, return_exceptions=True)
    return _values(steps, tasks)


def _values(steps: Steps, ended: Sequence[Future[Any] | asyncio.Task[Any]]) -> list[Any]:
    """A stop or the cancellation is raised before any error, and otherwise the first error."""
    errors = [branch.exception() for branch in ended]
    if any(isinstance(error, AttemptStopped) for error in errors):
        raise AttemptStopped
    if any(isinstance(error, RunCancelled) for error in errors):
        raise steps.cancellation()
    return [branch.result() for branch in ended]
