"""A handler's view of its attempt."""

import asyncio
import json
import math
from collections.abc import Awaitable
from contextvars import ContextVar
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any, Literal, overload

from duely import _values
from duely._durations import Duration, seconds
from duely._errors import PermanentFailure
from duely._fanout import ItemT, Outcomes, ResultT, Splitter
from duely._host import Assignment, Host
from duely._lock import Lock
from duely._steps.methods import StepMethods
from duely.worker.v1 import worker_pb2 as pb

Phase = Literal["main", "split", "map", "reduce"]

PHASES: dict[int, Phase] = {
    pb.PHASE_MAIN: "main",
    pb.PHASE_SPLIT: "split",
    pb.PHASE_MAP: "map",
    pb.PHASE_REDUCE: "reduce",
}
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class Context(StepMethods):
    """The first argument of every handler. Its methods may be called from any thread."""

    def __init__(self, assignment: Assignment, host: Host, *, is_async: bool) -> None:
        super().__init__(assignment, host, is_async=is_async)
        self._start = assignment.start
        self._splitter = Splitter(host) if self._start.phase == pb.PHASE_SPLIT else None

    def __repr__(self) -> str:
        return f"<Context {self.job} {self.run_id} {self.task}, attempt {self.attempt_number}>"

    @property
    def job(self) -> str:
        """The job's name."""
        return self._start.job

    @property
    def run_id(self) -> str:
        """The run's id, such as `r-42`."""
        return self._start.run_id

    @property
    def worker(self) -> str:
        """This worker's name."""
        return self._assignment.worker

    @property
    def task(self) -> str:
        """The task's name within its run."""
        return self._start.task

    @property
    def task_key(self) -> str:
        """The same for every attempt of this task: the key that makes side effects idempotent."""
        return self._start.task_key

    @property
    def attempt_number(self) -> int:
        """Which attempt this is, from 1."""
        return self._start.attempt_number

    @property
    def due(self) -> datetime:
        """When the run was due, in UTC."""
        return _EPOCH + timedelta(microseconds=self._start.due_us)

    @cached_property
    def params(self) -> dict[str, str]:
        """The job's parameters, with the run's own over them."""
        return dict(self._start.params)

    def param(self, name: str) -> str | None:
        """One parameter, if the run has it."""
        return self.params.get(name)

    @property
    def shard(self) -> int:
        """This shard's index, from 0."""
        return self._start.shard

    @property
    def shards(self) -> int:
        """How many shards the run has; 1 if it is not sharded."""
        return max(self._start.shards, 1)

    @property
    def phase(self) -> Phase:
        """Which part of a map job this task is; `main` in any other job."""
        return PHASES[self._start.phase]

    @property
    def step_name(self) -> str | None:
        """The step's name, in a pipeline."""
        return self._start.step_name or None

    @property
    def fencing_token(self) -> int | None:
        """If the job has a `lock`, a number that rises with each holder."""
        return self._start.fencing_token if self._start.lock else None

    @property
    def traceparent(self) -> str | None:
        """The W3C trace context under which the handler's own spans belong."""
        return self._start.traceparent or None

    def secret(self, name: str) -> str:
        """The value of a secret that the job lists."""
        try:
            return self._assignment.secrets[name]
        except KeyError:
            raise PermanentFailure(f"the job does not list {name} in its `secrets`") from None

    @cached_property
    def state(self) -> Any:
        """What the last successful run of a stateful job left, or `None`."""
        return json.loads(self._start.state or "null")

    def set_state(self, state: object) -> None:
        """Sets what the next run of a stateful job gets, if this attempt succeeds."""
        if not self._start.HasField("state"):
            raise PermanentFailure("only a job with `stateful=True` keeps state")
        self._host.set_state(self._encode("the state", state))

    @cached_property
    def checkpoint(self) -> Any:
        """The last checkpoint of this task's earlier attempts, or `None`."""
        return json.loads(self._start.checkpoint or "null")

    def save_checkpoint(self, checkpoint: object) -> None:
        """Leaves a checkpoint for the task's next attempt. It is sent within about 100 ms."""
        self._host.save_checkpoint(self._encode("the checkpoint", checkpoint))

    def progress(self, fraction: float, message: str = "") -> None:
        """Says how far the work is, from 0 to 1. Like output, it puts off `stall_timeout`."""
        if math.isnan(fraction):
            raise ValueError("fraction: must be a number from 0 to 1, not NaN")
        self._host.progress(min(max(float(fraction), 0.0), 1.0), str(message))

    def log(self, line: object) -> None:
        """Adds a line to the attempt's log, as `logging` does."""
        self._host.log(f"{line}\n")

    @property
    def is_cancelled(self) -> bool:
        """Whether the attempt should end: cancelled, timed out, drained, cut off or suspended."""
        return self._host.stopped.is_set()

    def wait_cancelled(self, timeout: Duration | None = None) -> bool:
        """Sleeps in a plain handler, but wakes and returns `True` when the attempt should end."""
        return self._host.stopped.wait(None if timeout is None else seconds("timeout", timeout))

    async def cancelled(self) -> None:
        """In an async handler, returns when the attempt should end."""
        try:
            while not self.is_cancelled:
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            if not self.is_cancelled:
                raise

    def lock(self, name: str, *, timeout: Duration | None = None) -> Lock:
        """A lock of the namespace, for `with` or `async with`. It shares names with jobs' locks."""
        return Lock(self._host, name, None if timeout is None else seconds("timeout", timeout))

    def emit(self, item: object) -> Awaitable[None]:
        """In a split, adds an item, as `yield` does. An async handler awaits it."""
        if self._splitter is None:
            raise PermanentFailure("only the split of a map job emits items")
        delivery = self._splitter.add(self._encode("an item", item))
        if not self._is_async:
            delivery.wait()
        return delivery

    @overload
    def outcomes(self, item: type[ItemT], result: type[ResultT]) -> Outcomes[ItemT, ResultT]: ...

    @overload
    def outcomes(self, item: Any = Any, result: Any = Any) -> Outcomes[Any, Any]: ...

    def outcomes(self, item: Any = Any, result: Any = Any) -> Outcomes[Any, Any]:
        """In a reduce, every item's outcome, with its item and its result read as these types."""
        if self._start.phase != pb.PHASE_REDUCE:
            raise PermanentFailure("only the reduce of a job reads outcomes")
        return Outcomes(self._host, item, result)

    def _encode(self, what: str, value: object) -> str:
        return _values.encode_within(what, value, self._assignment.max_value_bytes)


current: ContextVar[Context | None] = ContextVar("duely.context", default=None)
"""The attempt on whose behalf the code runs."""
