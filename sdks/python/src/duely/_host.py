"""What a context needs from whatever runs its handler: a worker, a pool's process or a test."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from duely._future import Future
from duely.worker.v1.worker_pb2 import Start, StepRecord, StepReport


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
