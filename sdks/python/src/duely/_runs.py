"""Runs, as a client submits and reads them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, TypedDict

from duely import _values
from duely._context import current
from duely._durations import Duration, seconds
from duely._handler import Function
from duely._registry import job_name
from duely.v1 import job_pb2, run_pb2

_ENDED = frozenset({"succeeded", "failed", "cancelled", "skipped", "missed"})

Params = Mapping[str, str | int | float | bool]


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `submit` and `call`. `NewRun` describes them."""

    key: str | None
    params: Params | None
    at: datetime | None
    delay: Duration | None
    traceparent: str | None


@dataclass(frozen=True)
class NewRun:
    """A run to submit. It is due now, unless it has `at` or `delay`.

    A second submission with the same job and `key` gives the first one's run, so the client can
    repeat it across a failover. In a handler, `traceparent` defaults to the attempt's.
    """

    job: str | Function
    input: object = None
    _: KW_ONLY
    key: str | None = None
    params: Params | None = None
    at: datetime | None = None
    delay: Duration | None = None
    traceparent: str | None = None


def submission(run: NewRun) -> run_pb2.Submission:
    context = current.get()
    message = run_pb2.Submission(
        job=job_name(run.job),
        input="" if run.input is None else _values.encode("the input", run.input),
        key=run.key or "",
        params={name: _param(name, value) for name, value in (run.params or {}).items()},
        traceparent=run.traceparent or (context.traceparent if context else None) or "",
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


def _param(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return str(value)
    raise TypeError(f"params.{name}: expected a string, a number or a bool, not {value!r}")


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
        """Such as `queued`, `running`, `succeeded` or `failed`."""
        known = job_pb2.RunState.DESCRIPTOR.values_by_number.get(self.proto.state)
        return str(known.name).removeprefix("RUN_STATE_").lower() if known else "unknown"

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
        return _values.decoder(Any)(self.proto.result or "null")
