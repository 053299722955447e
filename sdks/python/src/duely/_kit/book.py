"""The server's rules for one run's steps, in memory and on a clock that a test moves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, Protocol

from duely import _values
from duely._errors import DuelyError, RefusedError
from duely._runs import Step
from duely._steps.results import Approver
from duely.v1 import job_pb2, step_pb2
from duely.v1.step_pb2 import (
    STEP_STATE_CANCELLED,
    STEP_STATE_FAILED,
    STEP_STATE_QUEUED,
    STEP_STATE_REJECTED,
    STEP_STATE_SUCCEEDED,
    STEP_STATE_TIMED_OUT,
    STEP_STATE_WAITING,
)
from duely.worker.v1 import worker_pb2 as pb

_MAX_STEPS = 10_000
_BACKOFF = timedelta(seconds=1)
_MAX_BACKOFF = timedelta(minutes=5)
_KINDS = {
    "code": step_pb2.STEP_KIND_CODE,
    "sleep": step_pb2.STEP_KIND_SLEEP,
    "signal": step_pb2.STEP_KIND_SIGNAL,
    "approval": step_pb2.STEP_KIND_APPROVAL,
    "child": step_pb2.STEP_KIND_CHILD,
    "first": step_pb2.STEP_KIND_FIRST,
}


@dataclass
class Clock:
    now: datetime = field(default_factory=lambda: datetime.now(timezone.utc))


class ChildRun(Protocol):
    id: str

    def _ending(self) -> tuple[str, str] | None:
        """Once it has ended: its result, and why it did not succeed."""

    def _request_cancel(self) -> None: ...


@dataclass
class _Entry:
    record: pb.StepRecord
    report: pb.StepReport
    until: datetime | None = None
    tries: int = 0
    failures: int = 0
    approvers: list[Approver] = field(default_factory=list)
    child: ChildRun | None = None

    @property
    def is_waiting(self) -> bool:
        return self.record.state == STEP_STATE_WAITING

    @property
    def approval(self) -> job_pb2.Approval | None:
        holder = self.report.first if self.report.HasField("first") else self.report
        return holder.approval if holder.HasField("approval") else None

    def change(self, state: step_pb2.StepState.ValueType, **fields: Any) -> None:
        old = self.record
        fields = {"kind": old.kind, "child": old.child, **fields}
        self.record = pb.StepRecord(name=old.name, revision=old.revision + 1, state=state, **fields)
        if state != STEP_STATE_WAITING:
            self.until = None


class StepBook:
    def __init__(
        self, clock: Clock, start_child: Callable[[str, pb.Child], ChildRun] | None = None
    ) -> None:
        self.signals: list[tuple[str, str]] = []
        """The name and the data of each that no step has taken."""
        self._clock = clock
        self._start_child = start_child
        self._entries: dict[str, _Entry] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def records(self) -> dict[str, pb.StepRecord]:
        return {name: entry.record for name, entry in self._entries.items()}

    def steps(self) -> dict[str, Step]:
        return {name: Step(_row(entry)) for name, entry in self._entries.items()}

    def deadlines(self) -> list[datetime]:
        return [entry.until for entry in self._entries.values() if entry.until is not None]

    def answer(self, report: pb.StepReport) -> pb.StepRecord:
        name, which = report.name, report.WhichOneof("kind")
        kind = _KINDS.get(which or "", report.cancelled)
        entry = self._entries.get(name) or _Entry(pb.StepRecord(name=name, kind=kind), report)
        if name not in self._entries and len(self._entries) >= _MAX_STEPS:
            error = f"step {name}: the run is at its limit of {_MAX_STEPS} steps"
            entry.change(STEP_STATE_FAILED, error=error, no_retry=True)
            return entry.record
        self._entries[name], entry.report = entry, report
        if which == "cancelled":
            entry.change(STEP_STATE_CANCELLED)
        elif which == "code":
            self._take_code(entry, report.code)
        else:
            entry.change(STEP_STATE_WAITING)
            entry.until = self._deadline(report)
            if which == "child":
                self._take_child(entry, report.child)
            self._decide(entry)
        return entry.record

    def answer_at_once(self, report: pb.StepReport) -> pb.StepRecord:
        """For a single attempt, which skips sleeps and backoffs and can wait for nothing else."""
        if report.WhichOneof("kind") not in ("code", "sleep"):
            raise DuelyError(f"the step {report.name} waits, so test it with `Workflow`")
        record = self.answer(report)
        if record.state != STEP_STATE_WAITING:
            return record
        entry = self._entries[report.name]
        entry.until = self._clock.now
        self._decide(entry)
        return entry.record

    def settle(self) -> None:
        """Ends the waits that are over. A child's step comes before any that waits for it."""
        for entry in self._entries.values():
            self._decide(entry)

    def judge(self, name: str | None, approver: Approver, approves: bool) -> None:
        waiting = {
            key: it
            for key, it in self._entries.items()
            if it.is_waiting and it.approval is not None
        }
        entry = waiting.get(name or (next(iter(waiting)) if len(waiting) == 1 else ""))
        if entry is None or entry.approval is None:
            names = ", ".join(waiting) or "none"
            raise RefusedError(f"step: name one that waits for approval: {names}", "not_found")
        won: dict[str, Any] = {"winner_kind": step_pb2.STEP_KIND_APPROVAL}
        if not approves:
            error = f"step {entry.record.name} was rejected by {approver.by}"
            error += f" ({approver.note})" if approver.note else ""
            entry.change(STEP_STATE_REJECTED, error=error, no_retry=True, **won)
            return
        if any(earlier.by == approver.by for earlier in entry.approvers):
            raise RefusedError(f"{approver.by} has approved already", "already_exists")
        entry.approvers.append(approver)
        if len(entry.approvers) >= entry.approval.count:
            value = _values.encode("the approvals", {"approvals": entry.approvers})
            entry.change(STEP_STATE_SUCCEEDED, value=value, **won)

    def cancel_waits(self) -> None:
        for entry in self._entries.values():
            if entry.is_waiting:
                _give_up(entry, STEP_STATE_CANCELLED)

    def requeue(self, names: list[str]) -> None:
        """The job's retry runs the failed steps again that the handler did not catch."""
        for entry in filter(None, map(self._entries.get, names)):
            if entry.record.state == STEP_STATE_FAILED:
                entry.failures, entry.child = 0, None
                entry.change(STEP_STATE_QUEUED, child="")

    def _deadline(self, report: pb.StepReport) -> datetime | None:
        if report.sleep.HasField("until_us"):
            return datetime.fromtimestamp(report.sleep.until_us / 1e6, timezone.utc)
        if report.HasField("sleep") or report.HasField("timeout_us"):
            span = report.sleep.duration_us or report.timeout_us
            return self._clock.now + timedelta(microseconds=span)
        return None

    def _take_code(self, entry: _Entry, code: pb.StepCode) -> None:
        entry.tries += 1
        entry.failures += bool(code.error)
        if not code.error:
            entry.change(STEP_STATE_SUCCEEDED, value=code.result)
        elif code.no_retry or entry.failures >= code.retry.attempts:
            entry.change(STEP_STATE_FAILED, error=code.error, no_retry=code.no_retry)
        else:
            entry.change(STEP_STATE_WAITING, error=code.error)
            entry.until = self._clock.now + _backoff(code, entry.failures)

    def _take_child(self, entry: _Entry, child: pb.Child) -> None:
        assert self._start_child is not None
        run = self._start_child(entry.record.name, child)
        entry.child = None if child.detached else run
        entry.change(STEP_STATE_SUCCEEDED if child.detached else STEP_STATE_WAITING, child=run.id)

    def _decide(self, entry: _Entry) -> None:
        if not entry.is_waiting:
            return
        report = entry.report
        names = [report.signal, *report.first.signals]
        signal = next((signal for signal in self.signals if signal[0] in names), None)
        children = [self._entries[name] for name in report.first.children]
        winner = next((child.record for child in children if not child.is_waiting), None)
        if entry.child is not None and (ending := entry.child._ending()):
            result, error = ending
            entry.change(
                STEP_STATE_FAILED if error else STEP_STATE_SUCCEEDED, value=result, error=error
            )
        elif signal is not None:
            self.signals.remove(signal)
            won = {"winner_kind": step_pb2.STEP_KIND_SIGNAL, "winner": signal[0]}
            entry.change(STEP_STATE_SUCCEEDED, value=signal[1], **won)
        elif winner is not None:
            won = {"winner_kind": step_pb2.STEP_KIND_CHILD, "winner": winner.name}
            entry.change(winner.state, value=winner.value, error=winner.error, **won)
        elif entry.until is not None and entry.until <= self._clock.now:
            if report.HasField("sleep"):
                entry.change(STEP_STATE_SUCCEEDED)
            elif report.HasField("code"):
                entry.change(STEP_STATE_QUEUED)
            else:
                error = f"timed out after {timedelta(microseconds=report.timeout_us)}"
                _give_up(entry, STEP_STATE_TIMED_OUT, error)


def _give_up(entry: _Entry, state: step_pb2.StepState.ValueType, error: str = "") -> None:
    entry.change(state, error=error)
    if entry.child is not None:
        entry.child._request_cancel()


def _backoff(code: pb.StepCode, failures: int) -> timedelta:
    """A server's, without its random part."""
    retry = code.retry
    first = retry.backoff.ToTimedelta() if retry.HasField("backoff") else _BACKOFF
    most = max(first, _MAX_BACKOFF)
    if retry.HasField("max_backoff"):
        most = retry.max_backoff.ToTimedelta()
    grown = min(first.total_seconds() * 2 ** min(failures - 1, 64), most.total_seconds())
    return timedelta(seconds=max(grown, code.retry_after_us / 1e6))


def _row(entry: _Entry) -> step_pb2.RunStep:
    record = entry.record
    row = step_pb2.RunStep(
        name=record.name,
        kind=record.kind,
        state=record.state,
        result=record.value,
        error=record.error,
        tries=entry.tries,
        child=record.child,
        approval=entry.approval,
    )
    if entry.until is not None:
        row.until.FromDatetime(entry.until)
    return row
