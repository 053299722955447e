"""A run with steps, and its children, with no server and on a clock that a test moves."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from typing_extensions import Unpack

from duely import _values
from duely._context import Context
from duely._durations import Duration, seconds
from duely._errors import DuelyError, RefusedError
from duely._failures import is_cancellation
from duely._functions import Function, hint, job_name, registration
from duely._future import in_thread
from duely._handler import Ended, Handler
from duely._kit.book import Clock, StepBook
from duely._kit.recorder import MAX_BODY_BYTES, Given, Recorder, capturing, first_start
from duely._runs import Step
from duely._steps.results import Approver
from duely.v1 import step_pb2
from duely.worker.v1 import worker_pb2 as pb

Fake = Callable[[Any], object]

_RESULTS = (step_pb2.STEP_STATE_SUCCEEDED, step_pb2.STEP_STATE_FAILED)
_WITHOUT_ERROR = (step_pb2.STEP_STATE_SUCCEEDED, step_pb2.STEP_STATE_WAITING)


class ReplayError(AssertionError):
    """A replay did something else than the attempt before it."""


class _NoSuchJob(BaseException):
    """A mistake in the test, which the handler must not take for a failed child."""


@dataclass
class _World:
    clock: Clock
    fakes: Mapping[str, Fake]
    replay: bool
    secrets: Mapping[str, str]
    runs: list[SimulatedRun] = field(default_factory=list)

    def settle(self) -> None:
        """Runs attempts until every run has ended or waits."""
        with capturing():
            while any([run._proceed() for run in list(self.runs)]):
                pass

    def skip_to_next_deadline(self, at_most: datetime | None = None) -> bool:
        deadline = min((at for run in self.runs for at in run._book.deadlines()), default=None)
        if deadline is None or (at_most is not None and deadline > at_most):
            return False
        self.clock.now = max(self.clock.now, deadline)
        self.settle()
        return True


class SimulatedRun:
    """After each call of a method, every run has gone on until it has ended or waits."""

    def __init__(self, world: _World, function: Function, start: pb.Start, given: Given) -> None:
        world.runs.append(self)
        self.id = start.run_id = f"r-{len(world.runs)}"
        start.task_key = f"{self.id}/main"
        self.state = "waiting"
        """`waiting`, and in the end `succeeded`, `failed` or `cancelled`."""
        self.error: BaseException | None = None
        """What failed its latest attempt."""
        self.log = ""
        self.children: dict[str, SimulatedRun] = {}
        """By the name of the step that started each."""
        self._world = world
        self._handler = Handler(function)
        self._start = start
        self._given = given
        self._book = StepBook(world.clock, self._start_child)
        self._outcome = pb.Outcome()
        self._signal_ids: set[str] = set()
        self._awaited: set[str] = set()
        self._from_old_code: set[str] = set()
        self._is_concurrent = False
        known = registration(function)
        self._jobs = known.app_jobs if known else {}
        self._attempts_left = (known.fields.get("retry") or {}).get("attempts", 1) if known else 1

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._start.job}: {self.state}>"

    @property
    def now(self) -> datetime:
        """The simulated time. A handler's own `datetime.now()` stays real."""
        return self._world.clock.now

    @property
    def steps(self) -> dict[str, Step]:
        """By name, in the order in which they were recorded."""
        return self._book.steps()

    @property
    def waiting_for(self) -> list[str]:
        """The names of the steps that wait."""
        return [name for name, step in self.steps.items() if step.state == "waiting"]

    def signal(self, name: str, data: object = None, *, id: str | None = None) -> None:
        if id in self._signal_ids:
            return
        self._require_unfinished()
        text = "" if data is None else _values.encode_within("the data", data, MAX_BODY_BYTES)
        self._book.signals.append((name, text))
        self._signal_ids.update([id] if id else [])
        self._world.settle()

    def approve(self, step: str | None = None, *, by: str = "operator", note: str = "") -> None:
        """Everybody has every role here, and nobody is the submitter."""
        self._book.judge(step, Approver(by, note), approves=True)
        self._world.settle()

    def reject(self, step: str | None = None, *, by: str = "operator", note: str = "") -> None:
        self._book.judge(step, Approver(by, note), approves=False)
        self._world.settle()

    def cancel(self) -> None:
        self._require_unfinished()
        self._request_cancel()
        self._world.settle()

    def deploy(self, function: Function) -> None:
        """Has the run's later attempts use another version of its handler."""
        self._handler = Handler(function)
        self._from_old_code = set(self._book.records())

    def advance(self, duration: Duration) -> None:
        """Moves the clock on, through every sleep, backoff and timeout on the way."""
        end = self.now + timedelta(seconds=seconds("duration", duration))
        while self._world.skip_to_next_deadline(end):
            pass
        self._world.clock.now = end

    def result(self) -> Any:
        """Skips time until the run has ended. Gives its result, or raises what failed it."""
        while self.state == "waiting":
            if not self._world.skip_to_next_deadline():
                waits = ", ".join(self.waiting_for)
                raise DuelyError(f"run {self.id} would wait for ever, for: {waits}")
        if self.state == "cancelled":
            raise DuelyError(f"run {self.id} was cancelled")
        if self.error is not None:
            raise self.error
        text = self._outcome.result
        return _values.decoder(hint(self._handler.function, "return"))(text) if text else None

    def _require_unfinished(self) -> None:
        if self.state != "waiting":
            raise RefusedError(f"run {self.id} has ended as {self.state}", "failed_precondition")

    def _ending(self) -> tuple[str, str] | None:
        if self.state == "waiting":
            return None
        if self.state == "succeeded":
            return self._outcome.result, ""
        how = f"child run {self.id} of job {self._start.job} ended as {self.state}"
        return "", f"{how}: {self._outcome.error}" if self._outcome.error else how

    def _request_cancel(self) -> None:
        if self.state != "waiting" or self._start.cancelled:
            return
        self._book.cancel_waits()
        self._start.cancelled, self._awaited = True, set()
        if not self._book.records():
            self.state = "cancelled"

    def _start_child(self, step: str, child: pb.Child) -> SimulatedRun:
        function = self._jobs.get(child.job)
        known = registration(function)
        if fake := self._world.fakes.get(child.job):
            function = _as_handler(fake)
        elif function is None or known is None or known.fans_out:
            raise _NoSuchJob(f"the step {step} starts the job {child.job}: give it in `fakes`")
        given = Given(params=dict(child.params), secrets=self._world.secrets, due=self.now)
        start = first_start(function, None, given)
        start.job, start.input = child.job, child.input
        self.children[step] = SimulatedRun(self._world, function, start, given)
        return self.children[step]

    def _proceed(self) -> bool:
        """Runs an attempt if one is due."""
        self._book.settle()
        still_waits = bool(self._awaited) and self._awaited <= set(self.waiting_for)
        if self.state != "waiting" or still_waits:
            return False
        host, ended = self._attempt()
        outcome = ended.conclude()
        self.log += host.result.log
        if host.result.checkpoint is not None:
            self._start.checkpoint = _values.encode("checkpoint", host.result.checkpoint)
        self._is_concurrent |= host.is_concurrent
        self._awaited = host.awaited
        if host.awaited or ended.error is None:
            self._check_steps_reached(host)
        if not host.awaited:
            self._take(outcome, ended.error)
        self._start.attempt_number += 1
        return True

    def _attempt(self) -> tuple[Recorder, Ended]:
        def answer(report: pb.StepReport) -> pb.StepRecord:
            record = self._book.answer(report)
            has_result = record.state in _RESULTS and report.name in self._book
            if not (self._world.replay and report.HasField("code") and has_result):
                return record
            # As a wait, the step suspends the handler only when its other branches are at rest.
            host.replay_is_due = True
            waiting = step_pb2.STEP_STATE_WAITING
            return pb.StepRecord(name=record.name, revision=record.revision, state=waiting)

        host = Recorder(self._start, self._given, answer, self._book.records().values())
        ended = _run(self._handler, host)
        if isinstance(ended.error, _NoSuchJob):
            raise DuelyError(str(ended.error))
        error = ended.error
        # Ctrl-C and pytest's own outcomes end the test, and not just the run.
        if error and not (isinstance(error, Exception) or host.awaited or is_cancellation(error)):
            raise error
        return host, ended

    def _take(self, outcome: pb.Outcome, error: BaseException | None) -> None:
        self._outcome = outcome
        has_failed = outcome.ending == pb.ENDING_FAILED
        self.error = error if has_failed else None
        self._attempts_left -= has_failed
        if has_failed and self._attempts_left > 0 and not outcome.no_retry:
            self._book.requeue(list(outcome.steps.uncaught))
            return
        if outcome.ending == pb.ENDING_SUCCEEDED and self._world.replay and self._book.records():
            again = self._attempt()[1].conclude()
            if again != outcome:
                now = again.error or again.result[:200]
                raise ReplayError(f"the handler gave {outcome.result[:200]}, but on replay {now}")
        self._book.cancel_waits()
        self.state = (
            "cancelled" if self._start.cancelled else "failed" if has_failed else "succeeded"
        )

    def _check_steps_reached(self, host: Recorder) -> None:
        records = self._book.records()
        # An error or a quick replay may cut a concurrent branch short.
        has_errors = any(record.state not in _WITHOUT_ERROR for record in records.values())
        if self._is_concurrent and (has_errors or host.replay_is_due):
            return
        excused = host.reached | self._from_old_code
        missed = [name for name in records if name not in excused]
        if missed and self._world.replay:
            cause = "what decides the steps and their names must itself come from a step"
            raise ReplayError(f"a replay did not come to the step {missed[0]}: {cause}")


class Workflow(SimulatedRun):
    """Starts a run of a handler with no server, and takes it as far as its first wait.

    A child runs the job of the same application, unless `fakes` has a function for that job, from
    the input to the result. With `replay`, the handler starts again from the top after every step,
    so a side effect outside a step happens many times. A replay that differs is a `ReplayError`.
    """

    def __init__(
        self,
        function: Function,
        input: object = None,
        *,
        fakes: Mapping[Any, Fake] | None = None,
        replay: bool = True,
        **given: Unpack[Given],
    ) -> None:
        if given.get("cancelled"):
            raise TypeError("cancelled: call `cancel()` instead")
        start = first_start(function, input, given)
        by_name = {job_name(job): fake for job, fake in (fakes or {}).items()}
        clock = Clock(given["due"]) if "due" in given else Clock()
        world = _World(clock, by_name, replay, given.get("secrets", {}))
        super().__init__(world, function, start, given)
        world.settle()


def _as_handler(fake: Fake) -> Function:
    def handler(ctx: Context, input: Any) -> Any:
        return fake(input)

    return handler


def _run(handler: Handler, host: Recorder) -> Ended:
    async def run_async() -> Ended:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        host.interrupt = lambda: loop.call_soon_threadsafe(task.cancel)
        ended = await handler.run_async(host.assignment, host)
        host.end()
        return ended

    if handler.is_async:
        # The test's own thread may have an event loop running.
        return in_thread(lambda: asyncio.run(run_async())).result()
    ended = handler.run(host.assignment, host)
    host.end()
    return ended
