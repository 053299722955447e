"""The protocol's rules for one attempt's steps: what each call does, given its record."""

import asyncio
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from duely._errors import (
    AttemptStopped,
    ChildFailedError,
    PermanentFailure,
    RejectedError,
    RunCancelled,
    StepError,
    StepFailedError,
    StepTimeoutError,
)
from duely._future import in_thread
from duely._host import Assignment, Host
from duely._steps import tasks
from duely._steps.body import Body
from duely._steps.branches import Branch, Branches, Call, within_step
from duely._steps.operations import Operation, overlapped
from duely._steps.plans import Plan
from duely.v1 import step_pb2
from duely.worker.v1 import worker_pb2 as pb

# A loop that swallows its suspension and tries again would take a whole processor, or the event
# loop. After this many refusals, each takes this many seconds.
_PROMPT_REFUSALS = 100
_SLOW_REFUSAL = 0.1


class _CancelledInAsync(RunCancelled, asyncio.CancelledError):
    """Only for the handler's own task: one that it has started would pass for quietly cancelled."""


@dataclass(frozen=True, slots=True)
class _Raised:
    error: StepError
    lineage: tuple[Branch, ...]


class Steps:
    """A handler runs within its `with`, whose end waits for the functions that still run."""

    def __init__(self, assignment: Assignment, host: Host, *, is_async: bool) -> None:
        self._assignment = assignment
        self._host = host
        self._loop = asyncio.get_running_loop() if is_async else None
        self.branches = Branches(host, self._loop)
        self._mutex = threading.Lock()
        self._uses: dict[str, int] = {}
        self._raised: list[_Raised] = []
        self._refusals = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.branches.close().result()

    async def __aenter__(self) -> None:
        tasks.observe(asyncio.get_running_loop())
        self._reset = tasks.on_task.set(self.branches.add_task)

    async def __aexit__(self, *_: object) -> None:
        tasks.on_task.reset(self._reset)
        drained = self.branches.close()
        try:
            if not drained.done() and not self._host.stopped.is_set():
                await drained.on_loop()
        finally:
            self.branches.cancel_tasks()
            if not drained.done():
                await drained.on_loop()

    @property
    def uncaught(self) -> list[str]:
        with self._mutex:
            return list(dict.fromkeys(raised.error.step for raised in self._raised))

    @property
    def running(self) -> str | None:
        """The step whose function the caller is in."""
        within = within_step.get()
        return within[1] if within and within[0] is self.branches else None

    def run(self, plan: Plan) -> Operation[tuple[pb.StepRecord, str]]:
        """Gives the step's last record and its value."""
        yield from self._admit(plan.name)
        with self.branches.calling() as call:
            self._begin(call, [plan])
            return (yield from self._finish(call, plan))

    def start(self, plan: Plan) -> Operation[str]:
        """Gives the id of the child run."""
        yield from self._admit(plan.name)
        with self.branches.calling() as call:
            self._begin(call, [plan])
            record = yield from self._follow(call, plan, only_start=True)
            if not record.child:
                self._raise_errors(call, [record])
            return record.child

    def resume(self, plan: Plan) -> Operation[tuple[pb.StepRecord, str]]:
        """As `run`, for a child that was started."""
        yield from self._admit(plan.name)
        with self.branches.calling() as call:
            return (yield from self._finish(call, plan))

    def run_many(self, name: str, plans: Sequence[Plan]) -> Operation[list[str]]:
        """Starts all the children, awaits all, and gives their values or raises the first error."""
        yield from self._admit(name)
        with self.branches.calling() as call:
            self._begin(call, plans)
            yield from overlapped([self._follow(call, plan, only_start=True) for plan in plans])
            records = []
            # The last is likely to end last, so this order wakes the handler least often.
            for plan in reversed(plans):
                records.append((yield from self._follow(call, plan)))
            records.reverse()
            self._raise_errors(call, records)
            return (yield from overlapped([self._value(record) for record in records]))

    def cancellation(self) -> RunCancelled:
        is_own_task = self._loop is not None and tasks.current() is self.branches.root
        kind = _CancelledInAsync if is_own_task else RunCancelled
        return kind(f"run {self._assignment.start.run_id} was cancelled")

    def _admit(self, name: str) -> Operation[None]:
        if outer := self.running:
            raise PermanentFailure(f"the step {name} cannot begin within the function of {outer}")
        if self._has_stopped:
            self._refusals += 1
            if self._refusals > _PROMPT_REFUSALS:
                yield in_thread(lambda: time.sleep(_SLOW_REFUSAL))
            raise AttemptStopped

    @property
    def _has_stopped(self) -> bool:
        return self._host.stopped.is_set() or self.branches.is_closed

    def _begin(self, call: Call, plans: Sequence[Plan]) -> None:
        """Numbers the steps, and keeps their names from other calls until this one returns."""
        with self._mutex:
            self.branches.reserve(call, {plan.name for plan in plans})
            for plan in plans:
                uses = self._uses[plan.name] = self._uses.get(plan.name, 0) + 1
                plan.report.name = plan.name if uses == 1 else f"{plan.name}#{uses}"
            if self._raised:
                self._raised = [it for it in self._raised if not _has_caught(call, it)]

    def _finish(self, call: Call, plan: Plan) -> Operation[tuple[pb.StepRecord, str]]:
        record = yield from self._follow(call, plan)
        if record.state != step_pb2.STEP_STATE_SUCCEEDED:
            self._raise_errors(call, [record])
        return record, (yield from self._value(record))

    def _follow(self, call: Call, plan: Plan, only_start: bool = False) -> Operation[pb.StepRecord]:
        """Acts on the step's records until one is final, or has the child that was to start."""
        name = plan.report.name
        record: pb.StepRecord = yield self._host.find_step(name)
        if record.kind and record.kind != plan.kind:
            was, now = _kind(record.kind), _kind(plan.kind)
            cause = f"is on record as {was}, but is now {now}: give the new step another name"
            raise PermanentFailure(f"the step {name} {cause}")
        must_cancel = self._assignment.start.cancelled and not call.knows_of_cancel
        while True:
            is_due = not record.revision or record.state == step_pb2.STEP_STATE_QUEUED
            if only_start and record.child and not is_due:
                return record
            if must_cancel and (is_due or record.state == step_pb2.STEP_STATE_CANCELLED):
                report = pb.StepReport(name=name, revision=record.revision, cancelled=plan.kind)
                yield self._host.report_step(report)
                self.branches.tell_of_cancel(call)
                raise self.cancellation()
            if is_due:
                record = yield from self._report(plan, record.revision)
            elif record.state == step_pb2.STEP_STATE_WAITING:
                with self.branches.blocked(call, record):
                    record = yield self._host.watch_step(name, record.revision)
            else:
                return record

    def _report(self, plan: Plan, revision: int) -> Operation[pb.StepRecord]:
        if self._has_stopped:
            raise AttemptStopped
        report = pb.StepReport()
        report.CopyFrom(plan.report)
        report.revision = revision
        if plan.function is not None:
            limit = self._assignment.max_body_bytes
            yield Body(report.code, report.name, plan.function, self.branches, self._host, limit)
        record: pb.StepRecord = yield self._host.report_step(report)
        return record

    def _value(self, record: pb.StepRecord) -> Operation[str]:
        value = record.value
        if record.value_reference:
            value = yield self._host.read_value(record.value_reference)
        return value or "null"

    def _raise_errors(self, call: Call, records: Sequence[pb.StepRecord]) -> None:
        if any(record.state == step_pb2.STEP_STATE_CANCELLED for record in records):
            self.branches.tell_of_cancel(call)
            raise self.cancellation()
        errors = [_error(it) for it in records if it.state != step_pb2.STEP_STATE_SUCCEEDED]
        if errors:
            with self._mutex:
                self._raised += [_Raised(error, call.lineage) for error in errors]
            raise errors[0]


def _has_caught(call: Call, raised: _Raised) -> bool:
    """Whether beginning a step shows that. A branch that the error never reaches shows nothing."""
    if call.is_stranger:
        return sys.exc_info()[1] is raised.error
    return call.branch in raised.lineage


def _error(record: pb.StepRecord) -> StepError:
    subject = f"step {record.name}"
    message = record.error if record.error.startswith(subject) else f"{subject}: {record.error}"
    details = message, record.name, record.no_retry
    if record.state == step_pb2.STEP_STATE_TIMED_OUT:
        return StepTimeoutError(*details)
    if record.state == step_pb2.STEP_STATE_REJECTED:
        return RejectedError(*details)
    if step_pb2.STEP_KIND_CHILD not in (record.kind, record.winner_kind):
        return StepFailedError(*details)
    error = ChildFailedError(*details)
    error.run_id = record.child or None
    return error


def _kind(kind: step_pb2.StepKind.ValueType) -> str:
    return f"`{step_pb2.StepKind.Name(kind).removeprefix('STEP_KIND_').lower()}`"
