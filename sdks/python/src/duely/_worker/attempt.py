"""What the ledger knows of one running attempt."""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from duely._errors import AttemptStopped
from duely._future import Future
from duely._worker.output import Output
from duely._worker.records import Records
from duely.worker.v1 import worker_pb2 as pb

Ending: TypeAlias = pb.Ending.ValueType


@dataclass(slots=True)
class NamedLock:
    """A lock that the handler holds, or waits for while it has no fencing token."""

    listed: pb.Lock
    answer: Future[int]


def _nothing() -> None:
    pass


class Attempt:
    """Times are seconds on the monotonic clock, but for those that end in `_us`."""

    def __init__(self, start: pb.Start, fast_only: bool) -> None:
        self.start = start
        self.claim = start.claim
        self.fast_only = fast_only
        self.began: float | None = None
        self.began_us = 0
        self.active = 0.0
        self.output: Output | None = None
        self.progress: pb.Progress | None = None
        self.state: str | None = None
        self.checkpoint: str | None = None
        """The latest one that is not yet in a report."""
        self.checkpoint_report = 0
        self.locks: dict[int, NamedLock] = {}
        """By the handler's ticket."""
        self.chunks: deque[tuple[pb.Items, Future[None]]] = deque()
        """The first is reported, and the others wait until it is committed."""
        self.items = 0
        self.steps = Records()
        self.outcome: pb.Outcome | None = None
        """Set when the handler has ended. It is reported after the last piece of the log."""

        self.stopped = threading.Event()
        self.ending: Ending = pb.ENDING_UNSPECIFIED
        self.cause = ""
        self.kill_at = math.inf
        self.abandon_at = math.inf
        # Whoever runs the handler sets these. They must not block.
        self.interrupt: Callable[[], object] = _nothing
        self.kill: Callable[[], object] = _nothing

    def __str__(self) -> str:
        return f"task {self.start.task} of run {self.start.run_id} of {self.start.job}"

    @property
    def holds_lock(self) -> bool:
        return bool(self.start.lock) or any(
            lock.listed.fencing_token for lock in self.locks.values()
        )

    def listed_locks(self) -> list[pb.Lock]:
        start, locks = self.start, [lock.listed for lock in self.locks.values()]
        if start.lock:
            token = start.fencing_token
            locks.append(
                pb.Lock(id=self.claim, claim=self.claim, name=start.lock, fencing_token=token)
            )
        return locks

    def cut_off(self, now: float, alive: float, locked: float) -> str:
        """Why the cluster may be about to give the task to another worker, if it may."""
        start = self.start
        if now - alive >= start.max_silence_us / 1e6:
            return f"no master confirmed a heartbeat for {start.max_silence_us / 1e6:g} s"
        if now - locked >= start.max_lock_silence_us / 1e6 and self.holds_lock:
            return f"no master confirmed its lock for {start.max_lock_silence_us / 1e6:g} s"
        return ""

    def overdue(self, now: float) -> Ending | None:
        start = self.start
        if self.began is None or self.steps.awaited:
            return None
        if start.timeout_us and now - self.began - self.steps.idle_time >= start.timeout_us / 1e6:
            return pb.ENDING_TIMED_OUT
        if start.stall_timeout_us and now - self.active >= start.stall_timeout_us / 1e6:
            return pb.ENDING_STALLED
        return None

    def end_waits(self) -> None:
        """Wakes the handler wherever it waits for the server."""
        self.steps.end_waits()
        for ticket, lock in list(self.locks.items()):
            if not lock.answer.done():
                del self.locks[ticket]
                lock.answer.set_exception(AttemptStopped())
        while self.chunks:
            self.chunks.popleft()[1].set_exception(AttemptStopped())
