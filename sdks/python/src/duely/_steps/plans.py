"""What a handler asks of a step, checked and put as the server takes it."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from duely import _durations, _values
from duely._durations import Duration, seconds
from duely._errors import PermanentFailure
from duely.v1 import job_pb2, step_pb2
from duely.worker.v1 import worker_pb2 as pb

_MAX_NAME_BYTES = 128


class Retry(TypedDict, total=False):
    """A step's own retries, with the meanings and defaults of a job's."""

    attempts: int
    backoff: Duration | str
    max_backoff: Duration | str


class ApprovalRule(TypedDict, total=False):
    """Who must approve: `count` different people of at least `role`. By default, one operator."""

    count: int
    role: Literal["operator", "admin"]
    not_submitter: bool
    description: str


@dataclass(slots=True)
class Plan:
    name: str
    """As the handler gave it. The report gets it with its number when the step begins."""
    kind: step_pb2.StepKind.ValueType
    report: pb.StepReport
    function: Callable[[], Any] | None = None

    def __post_init__(self) -> None:
        check_name(self.name)


def check_name(name: str) -> None:
    if not isinstance(name, str) or not name:
        raise PermanentFailure(f"a step's name must be a text that is not empty, not {name!r}")
    if "#" in name or (not name.isprintable() and any(map(_is_control, name))):
        raise PermanentFailure(f"the step's name {name!r} has a # or a control character")
    if len(name.encode()) > _MAX_NAME_BYTES:
        limit = f"the limit of {_MAX_NAME_BYTES} bytes"
        raise PermanentFailure(f"the step's name {name[:40]!r}… is over {limit}")


def _is_control(letter: str) -> bool:
    return unicodedata.category(letter) in ("Cc", "Cs")


def code(name: str, function: Callable[[], Any], retry: Retry | None) -> Plan:
    report = pb.StepReport()
    report.code.SetInParent()
    if retry is not None:
        report.code.retry.CopyFrom(_retry(retry))
    return Plan(name, step_pb2.STEP_KIND_CODE, report, function)


def sleep(name: str, duration: Duration) -> Plan:
    end = pb.Sleep(duration_us=_micros("duration", duration))
    return Plan(name, step_pb2.STEP_KIND_SLEEP, pb.StepReport(sleep=end))


def sleep_until(name: str, time: datetime) -> Plan:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise ValueError(f"time: expected a datetime with a time zone, not {time!r}")
    end = pb.Sleep(until_us=round(time.timestamp() * 1e6))
    return Plan(name, step_pb2.STEP_KIND_SLEEP, pb.StepReport(sleep=end))


def signal(name: str, timeout: Duration | None) -> Plan:
    check_name(name)
    return Plan(name, step_pb2.STEP_KIND_SIGNAL, _waiting(timeout, signal=name))


def approval(name: str, rule: ApprovalRule, timeout: Duration | None) -> Plan:
    return Plan(name, step_pb2.STEP_KIND_APPROVAL, _waiting(timeout, approval=_approval(rule)))


def child(name: str, run: pb.Child, input: object, limit: int, timeout: Duration | None) -> Plan:
    plan = Plan(name, step_pb2.STEP_KIND_CHILD, _waiting(timeout, child=run))
    if input is not None:
        what = f"the input of step {name}"
        plan.report.child.input = _values.encode_within(what, input, limit)
    return plan


def first(
    name: str,
    signals: Sequence[str],
    children: Sequence[str],
    rule: ApprovalRule | None,
    timeout: Duration | None,
) -> Plan:
    if isinstance(signals, str):
        raise TypeError(f"signals: expected a list of names, not {signals!r}")
    if not signals and not children and rule is None:
        raise ValueError("give at least one of `signals`, `children` and `approval`")
    needed = None if rule is None else _approval(rule)
    waits = pb.First(signals=signals, children=children, approval=needed)
    return Plan(name, step_pb2.STEP_KIND_FIRST, _waiting(timeout, first=waits))


def _waiting(timeout: Duration | None, **kind: Any) -> pb.StepReport:
    timeout_us = None if timeout is None else _micros("timeout", timeout)
    return pb.StepReport(timeout_us=timeout_us, **kind)


def _micros(name: str, duration: Duration) -> int:
    return round(seconds(name, duration) * 1e6)


def _retry(retry: Retry) -> job_pb2.Retry:
    _check_fields("retry", retry, Retry.__annotations__)
    message = job_pb2.Retry(attempts=_count("retry.attempts", retry.get("attempts", 1)))
    for field in ("backoff", "max_backoff"):
        given: Any = retry.get(field)
        if given is not None:
            wait = _durations.parse(given) if isinstance(given, str) else given
            span = timedelta(seconds=seconds(f"retry.{field}", wait))
            getattr(message, field).FromTimedelta(span)
    return message


def _approval(rule: ApprovalRule) -> job_pb2.Approval:
    _check_fields("approval", rule, ApprovalRule.__annotations__)
    _count("count", rule.get("count", 1))
    if rule.get("role", "operator") not in ("operator", "admin"):
        raise ValueError(f"role: expected 'operator' or 'admin', not {rule['role']!r}")
    return job_pb2.Approval(**rule)


def _count(name: str, count: object) -> int:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{name}: expected a whole number from 1, not {count!r}")
    return count


def _check_fields(name: str, given: object, known: Mapping[str, object]) -> None:
    fields = ", ".join(known)
    if not isinstance(given, Mapping):
        raise TypeError(f"{name}: expected a dict with any of {fields}, not {given!r}")
    for field in sorted(given.keys() - known.keys()):
        raise TypeError(f"{name}.{field}: no such field; there are {fields}")
