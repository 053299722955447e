"""The protocol's rules: slots, claims, deadlines and locks. It does no I/O, and reads no clock."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from duely._errors import AttemptStopped, LockError
from duely._future import Future
from duely._logging import logger
from duely._worker.attempt import Attempt, Ending, NamedLock
from duely._worker.outbox import Outbox, piece
from duely._worker.output import Output
from duely.worker.v1 import worker_pb2 as pb

_HEARTBEAT_INTERVAL = 0.5
# An ack for an older heartbeat than this is passed over.
_ACK_WAIT = 60.0
_LOST_GRACE = 0.1
# How long a handler may outlast its grace before it is reported without having ended.
_KILL_WAIT = 2.0
_LOG_BYTES = 192 << 10
# Gaps between ticks that are longer than the first are worth telling of, once they add up to the
# second with no ack in between.
_GAP = 0.2
_PAUSE = 1.5


@dataclass(slots=True)
class Now:
    monotonic: float
    unix_us: int


class Ledger:
    """Its caller holds one mutex around every call."""

    def __init__(
        self, slots: int, fast_slots: int, kill_grace: float, run: Callable[[Attempt], None]
    ) -> None:
        self.outbox = Outbox()
        self.running: dict[int, Attempt] = {}
        self.draining = False
        self.slots = slots
        self._run = run
        self._kill_grace = kill_grace
        # Whether each free slot, and each open claim, is for the fast lane only.
        self._free = [True] * fast_slots + [False] * (slots - fast_slots)
        # How many ordinary slots go as they come free, after the worker has been lowered.
        self._surplus = 0
        self._open: dict[int, bool] = {}
        self._started: set[int] = set()
        self._logging: dict[int, Attempt] = {}
        self._heartbeats: dict[int, float] = {}
        self._next_heartbeat = -math.inf
        self._alive = self._locked = -math.inf
        self._last_tick = math.inf
        self._gaps = 0.0
        self._pause = (-math.inf, "")

    # The stream.

    def connect(self, hello: pb.Hello, now: Now) -> None:
        self.outbox.disconnect()
        self.outbox.send(piece(hello=hello))
        self.outbox.send(self._heartbeat(now))

    def welcome(self, now: Now) -> None:
        self.outbox.send(self._heartbeat(now))
        self.outbox.welcome()
        for claim, fast_only in self._open.items():
            self.outbox.claim(claim, fast_only)
        self._claim()

    def has_news(self, monotonic: float) -> bool:
        if self.outbox.ready or monotonic >= self._next_heartbeat:
            return True
        return bool(self._logging) and self.outbox.welcomed

    def take(self, now: Now) -> list[bytes]:
        """The pieces to send next, in order."""
        messages = self.outbox.take()
        # A heartbeat describes the worker after all that was sent before it, so it never overtakes.
        if self.outbox.ready:
            return messages
        if now.monotonic >= self._next_heartbeat:
            messages.append(self._heartbeat(now))
        if self._logging and self.outbox.welcomed:
            messages += self._take_logs()
            messages += self.outbox.take()
        return messages

    def receive(self, message: pb.ServerMessage, now: Now) -> None:
        match message.WhichOneof("kind"):
            case "start":
                self._start(message.start, now)
            case "committed":
                self._committed(message.committed)
            case "ack":
                self._ack(message.ack, now)
            case "refused" if message.refused in self._open:
                # The next tick claims it again, so that refusals cannot make a busy loop.
                self._free.append(self._open.pop(message.refused))
            case "stop" if message.stop.claim in self.running:
                ending = message.stop.ending
                cause = "its lock was lost" if ending == pb.ENDING_LOST else ""
                self.stop(self.running[message.stop.claim], ending, now, cause)
            case "slots":
                self._free += [False] * (message.slots - self.slots)
                self._surplus += max(self.slots - message.slots, 0)
                self.slots = message.slots
            case "lock":
                self._lock_answer(message.lock, now)
            case "step" if message.step.claim in self.running:
                attempt = self.running[message.step.claim]
                attempt.active = now.monotonic
                attempt.steps.put(message.step.step, now.monotonic)

    def tick(self, now: Now) -> None:
        self._check_all(now)
        for attempt in list(self.running.values()):
            if attempt.outcome is not None:
                continue
            self._report_checkpoint(attempt)
            if attempt.output is not None and attempt.output.has_news:
                self._logging[attempt.claim] = attempt
            if now.monotonic >= attempt.kill_at:
                attempt.kill_at = math.inf
                attempt.kill()
            if now.monotonic >= attempt.abandon_at:
                text = "the handler did not stop, and was left running; process=True would kill it"
                logger.warning("%s: %s", attempt, text)
                self.write(attempt, f"[duely: {text}]\n".encode(), now)
                self.finish(attempt, pb.Outcome(), now)
        self._claim()

    def suspend_idle(self, now: Now) -> float:
        """Stops the attempts that have lingered long enough. Returns when the next will have."""
        for attempt in list(self.running.values()):
            if attempt.steps.suspend_at <= now.monotonic:
                self.stop(attempt, pb.ENDING_SUSPENDED, now)
        return min((it.steps.suspend_at for it in self.running.values()), default=math.inf)

    def drain(self) -> None:
        self.draining = True
        self._next_heartbeat = -math.inf

    # An attempt.

    def begin(self, attempt: Attempt, now: Now) -> bool:
        """Whether the handler's first line may run."""
        self._check(attempt, now)
        if attempt.outcome is not None:
            return False
        attempt.began = attempt.active = now.monotonic
        attempt.began_us = now.unix_us
        return True

    def write(self, attempt: Attempt, data: bytes, now: Now) -> None:
        if attempt.outcome is None:
            attempt.active = now.monotonic
            attempt.output = attempt.output or Output(attempt.start.token)
            attempt.output.write(data)

    def acquire(self, attempt: Attempt, ticket: int, name: str) -> Future[int]:
        answer: Future[int] = Future()
        if attempt.stopped.is_set() or attempt.outcome is not None:
            answer.set_exception(AttemptStopped())
            return answer
        listed = pb.Lock(id=next(self.outbox.ids), claim=attempt.claim, name=name)
        attempt.locks[ticket] = NamedLock(listed, answer)
        self._next_heartbeat = -math.inf
        return answer

    def release(self, attempt: Attempt, ticket: int) -> None:
        if attempt.locks.pop(ticket, None):
            self._next_heartbeat = -math.inf

    def send_items(self, attempt: Attempt, items: list[str], now: Now) -> Future[None]:
        committed: Future[None] = Future()
        if attempt.stopped.is_set() or attempt.outcome is not None:
            committed.set_exception(AttemptStopped())
            return committed
        attempt.active = now.monotonic
        attempt.chunks.append((pb.Items(first=attempt.items, items=items), committed))
        attempt.items += len(items)
        if len(attempt.chunks) == 1:
            self._report_chunk(attempt)
        return committed

    def report_step(
        self, attempt: Attempt, report: pb.StepReport, result: str
    ) -> Future[pb.StepRecord]:
        """`result` is the function's, even if the report has only a reference to it."""
        # What a function has done is worth recording even after a stop.
        has_succeeded = report.HasField("code") and not report.code.error
        if attempt.outcome is None and (has_succeeded or not attempt.stopped.is_set()):
            self.outbox.report(attempt.claim, "step", report)
        return attempt.steps.watch(report.name, report.revision, result)

    def stop(self, attempt: Attempt, ending: Ending, now: Now, cause: str = "") -> None:
        if attempt.outcome is not None:
            return
        # A later reason does not change the ending, but may shorten the grace.
        grace = min(_LOST_GRACE if ending == pb.ENDING_LOST else math.inf, self._kill_grace)
        if now.monotonic + grace + _KILL_WAIT < attempt.abandon_at:
            attempt.kill_at = now.monotonic + grace
            attempt.abandon_at = attempt.kill_at + _KILL_WAIT
        if attempt.stopped.is_set():
            return
        attempt.ending, attempt.cause = ending, cause
        attempt.stopped.set()
        attempt.end_waits()
        if attempt.began is None:
            if ending != pb.ENDING_CANCELLED:
                attempt.ending, attempt.cause = pb.ENDING_HANDED_BACK, ""
            self._end(attempt, pb.Outcome(), now)
            return
        if cause:
            logger.warning("stopping %s: %s", attempt, cause)
            self.write(attempt, f"[duely: stopping, because {cause}]\n".encode(), now)
        attempt.interrupt()

    def finish(self, attempt: Attempt, outcome: pb.Outcome, now: Now) -> None:
        """The handler has ended. Only the first call counts."""
        if attempt.outcome is None:
            self._end(attempt, outcome, now)

    def _end(self, attempt: Attempt, outcome: pb.Outcome, now: Now) -> None:
        if attempt.stopped.is_set():
            steps = outcome.steps if outcome.HasField("steps") else None
            outcome = pb.Outcome(ending=attempt.ending, error=attempt.cause, steps=steps)
        elif outcome.ending == pb.ENDING_SUCCEEDED:
            outcome.items = attempt.items
            if attempt.state is not None:
                outcome.state = attempt.state
        attempt.steps.summarize(outcome)
        if attempt.began is not None:
            outcome.started_us, outcome.ended_us = attempt.began_us, now.unix_us
        attempt.outcome = outcome
        attempt.end_waits()
        self._report_checkpoint(attempt)
        if attempt.output is not None:
            attempt.output.close()
            outcome.log_cut = attempt.output.cut
            if attempt.output.has_news:
                # The slot stays taken meanwhile, which bounds the logs that wait for a stream.
                self._logging[attempt.claim] = attempt
                return
        self._report_outcome(attempt)

    def _report_outcome(self, attempt: Attempt) -> None:
        del self.running[attempt.claim]
        self.outbox.report(attempt.claim, "outcome", attempt.outcome)
        self._free.append(attempt.fast_only)
        self._claim()

    def _report_checkpoint(self, attempt: Attempt) -> None:
        if attempt.checkpoint is not None:
            self.outbox.forget(attempt.checkpoint_report)
            report = self.outbox.report(attempt.claim, "checkpoint", attempt.checkpoint)
            attempt.checkpoint, attempt.checkpoint_report = None, report

    def _report_chunk(self, attempt: Attempt) -> None:
        self.outbox.report(attempt.claim, "items", attempt.chunks[0][0])

    def _take_logs(self) -> list[bytes]:
        """One `Log` from each attempt in turn."""
        messages, room = [], _LOG_BYTES
        while self._logging and room > 0:
            attempt = self._logging.pop(next(iter(self._logging)))
            assert attempt.output is not None
            log = attempt.output.take()
            messages.append(piece(log=log))
            room -= len(log.data)
            if log.last:
                self._report_outcome(attempt)
            elif attempt.output.has_news:
                self._logging[attempt.claim] = attempt
        return messages

    def _claim(self) -> None:
        outbox = self.outbox
        while self._free and outbox.welcomed and not self.draining and not outbox.is_full:
            fast_only = self._free.pop()
            if self._surplus and not fast_only:
                self._surplus -= 1
                continue
            claim = next(outbox.ids)
            self._open[claim] = fast_only
            outbox.claim(claim, fast_only)

    def _heartbeat(self, now: Now) -> bytes:
        attempts = self.running.values()
        heartbeat = pb.Heartbeat(
            id=next(self.outbox.ids),
            time_us=now.unix_us,
            open=self._open,
            started=sorted(self._started),
            locks=[lock for attempt in attempts for lock in attempt.listed_locks()],
            progress=[attempt.progress for attempt in attempts if attempt.progress],
            draining=self.draining,
        )
        sent = self._heartbeats
        sent[heartbeat.id] = now.monotonic
        while sent[oldest := next(iter(sent))] < now.monotonic - _ACK_WAIT:
            del sent[oldest]
        self._next_heartbeat = now.monotonic + _HEARTBEAT_INTERVAL
        return piece(heartbeat=heartbeat)

    def _start(self, start: pb.Start, now: Now) -> None:
        if start.claim not in self._open:
            return
        attempt = self.running[start.claim] = Attempt(start, self._open.pop(start.claim))
        self._started.add(start.claim)
        if self.draining:
            self.stop(attempt, pb.ENDING_HANDED_BACK, now)
        else:
            self._run(attempt)

    def _committed(self, report_id: int) -> None:
        report = self.outbox.forget(report_id)
        if report is None:
            return
        if report.kind == "outcome":
            self._started.discard(report.claim)
        elif report.kind == "items":
            attempt = self.running.get(report.claim)
            if attempt is not None and attempt.chunks:
                attempt.chunks.popleft()[1].set_result(None)
                if attempt.chunks:
                    self._report_chunk(attempt)

    def _ack(self, ack: pb.Ack, now: Now) -> None:
        # First, so that a late ack revives nothing.
        self._check_all(now)
        sent = self._heartbeats.get(ack.heartbeat, -math.inf)
        self._alive = max(self._alive, sent)
        if now.monotonic - sent < _PAUSE:
            self._gaps = 0.0
        if ack.locks:
            self._locked = max(self._locked, sent)

    def _lock_answer(self, answer: pb.LockAnswer, now: Now) -> None:
        for attempt in self.running.values():
            for ticket, lock in attempt.locks.items():
                if lock.listed.id != answer.id or lock.answer.done():
                    continue
                if answer.fencing_token:
                    lock.listed.fencing_token = answer.fencing_token
                    self._check(attempt, now)
                    if not lock.answer.done():
                        lock.answer.set_result(answer.fencing_token)
                else:
                    self.release(attempt, ticket)
                    lock.answer.set_exception(LockError(answer.error))
                return

    def _check_all(self, now: Now) -> None:
        gap = now.monotonic - self._last_tick
        self._last_tick = now.monotonic
        if gap > _GAP:
            self._gaps += gap
        if self._gaps > _PAUSE:
            gap, self._gaps = self._gaps, 0.0
            text = (
                f"the worker could not run for {gap:.1f} s: its process was frozen, or handlers "
                "kept Python's global lock, and need process=True"
            )
            logger.warning(text)
            self._pause = (now.monotonic, text)
        for attempt in list(self.running.values()):
            self._check(attempt, now)

    def _check(self, attempt: Attempt, now: Now) -> None:
        if ending := attempt.overdue(now.monotonic):
            self.stop(attempt, ending, now)
        if cause := attempt.cut_off(now.monotonic, self._alive, self._locked):
            paused_at, pause = self._pause
            if paused_at > min(self._alive, self._locked):
                cause = f"{cause}; {pause}"
            self.stop(attempt, pb.ENDING_LOST, now, cause)
