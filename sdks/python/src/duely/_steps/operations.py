"""An operation is a generator that yields what it waits for, so both kinds of handler share it."""

import asyncio
from collections import deque
from collections.abc import Generator, Sequence
from typing import Any, TypeVar, cast

from duely._errors import AttemptStopped
from duely._future import Future
from duely._steps.body import Body

T = TypeVar("T")
Wanted = Future[Any] | Body
Operation = Generator[Wanted, Any, T]


def perform(operation: Operation[T]) -> T:
    answer = None
    try:
        while True:
            wanted = operation.send(answer)
            if isinstance(wanted, Body):
                answer = None
                wanted.run()
            else:
                answer = wanted.result()
    except StopIteration as end:
        return cast(T, end.value)
    finally:
        operation.close()


async def perform_async(operation: Operation[T]) -> T:
    answer = None
    try:
        while True:
            wanted = operation.send(answer)
            if isinstance(wanted, Body):
                answer = None
                await wanted.run_async()
            else:
                answer = wanted.result() if wanted.done() else await wanted.on_loop()
    except StopIteration as end:
        return cast(T, end.value)
    except AttemptStopped:
        # This is how an async handler learns of any stop, and it ends a task without complaint.
        raise asyncio.CancelledError from None
    finally:
        operation.close()


def overlapped(operations: Sequence[Operation[T]]) -> Operation[list[T]]:
    """Takes the operations forward in turns, so that their round trips overlap."""
    results: dict[int, T] = {}
    turns: deque[tuple[int, Wanted | None]] = deque((at, None) for at in range(len(operations)))
    while turns:
        at, wanted = turns.popleft()
        answer = None if wanted is None else (yield wanted)
        try:
            turns.append((at, operations[at].send(answer)))
        except StopIteration as end:
            results[at] = end.value
    return [results[at] for at in range(len(operations))]
