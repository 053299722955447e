"""Runs and their steps, as a client submits and reads them."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, TypedDict

from google.protobuf.descriptor import EnumDescriptor

from duely import _values
from duely._context import current
from duely._durations import Duration, seconds
from duely._functions import Function, job_name
from duely._values import Params
from duely.v1 import api_pb2, job_pb2, run_pb2, step_pb2

_ENDED = frozenset({"succeeded", "failed", "cancelled", "skipped", "missed"})


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `submit` and `call`. `NewRun` describes them."""

    key: str | None
    params: Params | None
    at: datetime | None
    delay: Duration | None
    traceparent: str | None
    tags: Params | None
    priority: int | None


class RunFilter(TypedDict, total=False):
    """The keyword arguments of `runs`. A run must match all that are given."""

    job: str | Function | None
    key: str | None
    tags: Params | None
    params: Params | None
    states: Iterable[str] | None


@dataclass(frozen=True)
class NewRun:
    """A run to submit. It is due now, unless it has `at` or `delay`.

    A second submission with the same job and `key` gives the first one's run, so the client can
    repeat it across a failover. In a handler, `traceparent` defaults to the attempt's.
    `tags` are for finding the run, and `priority` takes the place of the job's.
    """

    job: str | Function
    input: object = None
    _: KW_ONLY
    key: str | None = None
    params: Params | None = None
    at: datetime | None = None
    delay: Duration | None = None
    traceparent: str | None = None
    tags: Params | None = None
    priority: int | None = None


def submission(run: NewRun) -> run_pb2.Submission:
    context = current.get()
    message = run_pb2.Submission(
        job=job_name(run.job),
        input="" if run.input is None else _values.encode("the input", run.input),
        key=run.key or "",
        params=_values.params(run.params),
        traceparent=run.traceparent or (context.traceparent if context else None) or "",
        tags=_values.params(run.tags, "tags"),
        priority=run.priority,
    )
    if run.at is not None and run.delay is not None:
        raise ValueError("give `at` or `delay`, not both")
    if run.at is not None:
        if run.at.utcoffset() is None:
            raise ValueError("at: the datetime needs a time zone")
        message.at.FromDatetime(run.at)
    if run.delay is not None:
        message.delay.FromTimedelta(timedelta(seconds=seconds("delay", run.delay)))
    return message


def run_filter(wanted: RunFilter) -> api_pb2.RunFilter:
    if unknown := wanted.keys() - RunFilter.__annotations__.keys():
        raise TypeError(f"runs() got an unexpected keyword argument {min(unknown)!r}")
    job, states = wanted.get("job"), wanted.get("states") or ()
    return api_pb2.RunFilter(
        job="" if job is None else job_name(job),
        key=wanted.get("key") or "",
        tags=_values.params(wanted.get("tags"), "tags"),
        params=_values.params(wanted.get("params")),
        states=map(_state, [states] if isinstance(states, str) else states),
    )


def _state(state: str) -> job_pb2.RunState.ValueType:
    try:
        return job_pb2.RunState.Value(f"RUN_STATE_{state.upper()}")
    except ValueError:
        raise ValueError(f"states: a run has no state {state!r}") from None


@dataclass(frozen=True)
class Submitted:
    """A stored run. It is a `duplicate` if its key was known, and is then the earlier run."""

    id: str
    duplicate: bool


@dataclass(frozen=True)
class Run:
    """A run as it stood when it was read. `proto` has every field of the API's `Run`."""

    proto: run_pb2.Run

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.job}: {self.state}>"

    @property
    def id(self) -> str:
        return self.proto.id

    @property
    def job(self) -> str:
        return self.proto.job

    @property
    def state(self) -> str:
        """Such as `queued`, `running`, `waiting`, `succeeded` or `failed`."""
        return word(job_pb2.RunState.DESCRIPTOR, "RUN_STATE_", self.proto.state)

    @property
    def tags(self) -> dict[str, str]:
        return dict(self.proto.tags)

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def reason(self) -> str:
        """What it waits for, or why it ended as it did."""
        return self.proto.reason

    @property
    def error(self) -> str:
        """The error of the latest attempt that had one, or an empty string."""
        return next((attempt.error for attempt in self.proto.attempts[::-1] if attempt.error), "")

    @property
    def attempt_count(self) -> int:
        """The most attempts that one of its tasks has had."""
        return self.proto.attempt_count

    @property
    def due(self) -> datetime:
        return self.proto.due.ToDatetime(timezone.utc)

    @property
    def result(self) -> Any:
        """The result as plain JSON values, or `None`."""
        if not self.proto.result and (size := self.proto.result_size):
            raise ValueError(f"a list leaves out a result of {size} bytes: use `client.run`")
        return _values.decoder(Any)(self.proto.result or "null")


@dataclass(frozen=True)
class Signalled:
    """A stored signal. It is a `duplicate`, and was dropped, if the run knew its `id`."""

    run_id: str
    duplicate: bool


@dataclass(frozen=True)
class Step:
    """A step as it stood when it was read. `proto` has every field of the API's `RunStep`."""

    proto: step_pb2.RunStep

    def __repr__(self) -> str:
        return f"<Step {self.name}: {self.state}>"

    @property
    def name(self) -> str:
        return self.proto.name

    @property
    def kind(self) -> str:
        """`code`, `sleep`, `signal`, `approval`, `child`, `first`, or a job file's `task`."""
        return word(step_pb2.StepKind.DESCRIPTOR, "STEP_KIND_", self.proto.kind)

    @property
    def state(self) -> str:
        """Such as `waiting`, `succeeded`, `failed`, `timed_out`, `rejected` or `cancelled`."""
        return word(step_pb2.StepState.DESCRIPTOR, "STEP_STATE_", self.proto.state)

    @property
    def error(self) -> str:
        return self.proto.error

    @property
    def tries(self) -> int:
        """How often its function has run and been recorded."""
        return self.proto.tries

    @property
    def child(self) -> str | None:
        """The id of the run that it started."""
        return self.proto.child or None

    @property
    def until(self) -> datetime | None:
        """While it waits: the end of its sleep or its backoff, or its timeout."""
        return self.proto.until.ToDatetime(timezone.utc) if self.proto.HasField("until") else None

    @property
    def result(self) -> Any:
        """The result as plain JSON values, or `None`."""
        if size := self.proto.result_size:
            raise ValueError(f"a list leaves out a result of {size} bytes: use `client.step`")
        return _values.decoder(Any)(self.proto.result or "null")


def word(enum: EnumDescriptor, prefix: str, number: int) -> str:
    known = enum.values_by_number.get(number)
    return str(known.name).removeprefix(prefix).lower() if known else "unknown"
