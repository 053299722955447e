"""What a context needs from whatever runs its handler: a worker, a pool's process or a test."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeVar

from duely.worker.v1.worker_pb2 import Start

T = TypeVar("T")


@dataclass(slots=True)
class Assignment:
    """All that a handler is given at its start."""

    start: Start
    input: str
    worker: str
    secrets: Mapping[str, str]
    max_value_bytes: int


class Host(Protocol):
    """Values are JSON text. A future fails with `AttemptStopped` when the attempt must stop."""

    @property
    def stopped(self) -> threading.Event: ...

    def log(self, text: str) -> None: ...

    def progress(self, fraction: float, message: str) -> None: ...

    def set_state(self, state: str) -> None: ...

    def save_checkpoint(self, checkpoint: str) -> None: ...

    def acquire(self, ticket: int, name: str) -> Future[int]:
        """Gives the lock's fencing token. `ticket` names this request within the attempt."""

    def release(self, ticket: int) -> None:
        """Releases the lock, or stops waiting for it."""

    def send_items(self, items: list[str]) -> Future[None]:
        """Done when the items are committed."""

    def touch(self) -> None:
        """Puts off `stall_timeout`."""

    def read_outcomes(self) -> Iterator[bytes]:
        """Blocks of lines, which may end in the middle of one."""


def pending() -> Future[T]:
    """A future that its waiter cannot cancel, so that the host can always complete it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    return future


def completed(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future
