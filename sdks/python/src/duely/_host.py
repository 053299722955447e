"""What a context needs from whatever runs its handler: a worker, a pool's process or a test."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeVar

from duely._errors import AttemptStopped
from duely.worker.v1.worker_pb2 import Start, StepRecord, StepReport

T = TypeVar("T")


@dataclass(slots=True)
class Assignment:
    """All that a handler is given at its start."""

    start: Start
    input: str
    worker: str
    secrets: Mapping[str, str]
    max_value_bytes: int
    max_body_bytes: int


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

    def find_step(self, name: str) -> Future[StepRecord]:
        """The step's latest record, whose revision is 0 if it has none."""

    def report_step(self, report: StepReport) -> Future[StepRecord]:
        """Gives the record that answers it. The values in it may be large."""

    def watch_step(self, name: str, revision: int) -> Future[StepRecord]:
        """Gives a record of a higher revision."""

    def read_value(self, reference: str) -> Future[str]: ...

    def set_idle(self, awaited: Mapping[str, int], patience: float) -> None:
        """The handler only waits for these steps to pass these revisions. With none, it is busy.

        It keeps its slot for `patience` seconds longer than the steps ask for.
        """


def pending() -> Future[T]:
    """A future that its waiter cannot cancel, so that the host can always complete it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    return future


def completed(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def stopped() -> Future[T]:
    future: Future[T] = Future()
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
    future: Future[T] = pending()
    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(complete, future, work), daemon=True).start()
    return future
