"""A host that keeps what one attempt does."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, TypedDict

from duely import _logging, _values
from duely._fanout import ItemOutcome
from duely._functions import Function, registration
from duely._future import Future, completed
from duely._host import Assignment
from duely._runs import NewRun, submission
from duely._values import Params
from duely._worker.records import Records
from duely.worker.v1 import worker_pb2 as pb

MAX_BODY_BYTES = 8 << 20
_MAX_VALUE_BYTES = 64 << 10
# As on a server, so that a thread that has just been started gets to its step.
_LINGER = 0.01


class Given(TypedDict, total=False):
    """What a handler finds in its context. The keyword arguments of `run_handler`."""

    params: Params
    secrets: Mapping[str, str]
    state: object
    checkpoint: object
    attempt_number: int
    shard: int
    shards: int
    fencing_token: int
    due: datetime
    cancelled: bool
    busy_locks: Iterable[str]
    """Named locks that are never free."""
    outcomes: Iterable[ItemOutcome[Any, Any]]
    """For a reduce."""


@dataclass
class Result:
    """What a handler did. Its values have been through JSON, as they would on a server."""

    value: Any = None
    error: Exception | None = None
    """What it raised. It is set only with `check=False`."""
    log: str = ""
    state: Any = None
    checkpoint: Any = None
    progress: list[tuple[float, str]] = field(default_factory=list)
    locks: list[str] = field(default_factory=list)
    """The named locks that it took, in order."""
    items: list[Any] = field(default_factory=list)
    """From a split."""


def first_start(function: Function, input: object, given: Given) -> pb.Start:
    """What a server would send for the function's job."""
    for unknown in sorted(given.keys() - Given.__annotations__.keys()):
        known_names = ", ".join(Given.__annotations__)
        raise TypeError(f"{unknown}: no such argument; there are {known_names}")
    known = registration(function)
    name, fields = (known.name, known.fields) if known else ("test", {})
    params = {**(fields.get("params") or {}), **given.get("params", {})}
    run = submission(NewRun(name, input, params=params))
    start = pb.Start(
        job=name,
        run_id="r-1",
        task="main",
        task_key="r-1/main",
        attempt_number=given.get("attempt_number", 1),
        params=run.params,
        input=run.input,
        due_us=round(given.get("due", datetime.now(timezone.utc)).timestamp() * 1e6),
        shard=given.get("shard", 0),
        shards=given.get("shards", 1),
        phase=known.phase if known else pb.PHASE_MAIN,
    )
    if fields.get("lock") or "fencing_token" in given:
        start.lock, start.fencing_token = "test", given.get("fencing_token", 1)
    if fields.get("stateful") or "state" in given:
        start.state = _values.encode("state", given.get("state"))
    if "checkpoint" in given:
        start.checkpoint = _values.encode("checkpoint", given["checkpoint"])
    return start


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """Sends INFO and above to attempts' logs, as `app.run()` does."""
    root = logging.getLogger()
    level = root.level
    root.addHandler(_logging.attempts)
    root.setLevel(min(level, logging.INFO))
    try:
        yield
    finally:
        root.setLevel(level)


class Recorder:
    """`answer` stands in for the server: it gives a step's record for its report."""

    def __init__(
        self,
        start: pb.Start,
        given: Given,
        answer: Callable[[pb.StepReport], pb.StepRecord],
        records: Iterable[pb.StepRecord] = (),
    ) -> None:
        self.result = Result(state=given.get("state"), checkpoint=given.get("checkpoint"))
        self.stopped = threading.Event()
        if given.get("cancelled"):
            self.stopped.set()
        limits = _MAX_VALUE_BYTES, MAX_BODY_BYTES
        self.assignment = Assignment(start, start.input, "test", given.get("secrets", {}), *limits)
        self.interrupt: Callable[[], object] = lambda: None
        self.reached: set[str] = set()
        """The steps that the handler has come to."""
        self.awaited: set[str] = set()
        """The steps for which it was suspended."""
        self.is_concurrent = False
        self.replay_is_due = False
        """Another attempt follows this one at once, so no branch needs to be waited for."""
        self._busy = set(given.get("busy_locks", ()))
        self._outcomes = list(given.get("outcomes", ()))
        self._answer = answer
        self._mutex = threading.RLock()
        self._suspension: threading.Timer | None = None
        self._records = Records()
        for record in records:
            self._records.put(record, 0)

    def end(self) -> None:
        with self._mutex:
            self.set_idle({}, 0)
            self._records.end_waits()

    def log(self, text: str) -> None:
        self.result.log += text

    def progress(self, fraction: float, message: str) -> None:
        self.result.progress.append((fraction, message))

    def set_state(self, state: str) -> None:
        self.result.state = json.loads(state)

    def save_checkpoint(self, checkpoint: str) -> None:
        self.result.checkpoint = json.loads(checkpoint)

    def acquire(self, ticket: int, name: str) -> Future[int]:
        if name in self._busy:
            answer: Future[int] = Future()
            answer.set_exception(TimeoutError(f"the lock {name} is not free"))
            return answer
        self.result.locks.append(name)
        return completed(len(self.result.locks))

    def release(self, ticket: int) -> None:
        pass

    def send_items(self, items: list[str]) -> Future[None]:
        self.result.items.extend(map(json.loads, items))
        return completed(None)

    def touch(self) -> None:
        pass

    def read_outcomes(self) -> Iterator[bytes]:
        for outcome in self._outcomes:
            yield f"{_values.encode('an outcome', outcome)}\n".encode()

    def find_step(self, name: str) -> Future[pb.StepRecord]:
        with self._mutex:
            self.reached.add(name)
            return self._records.find(name)

    def report_step(self, report: pb.StepReport) -> Future[pb.StepRecord]:
        with self._mutex:
            self._records.put(self._answer(report), 0)
            return self._records.watch(report.name, report.revision)

    def watch_step(self, name: str, revision: int) -> Future[pb.StepRecord]:
        with self._mutex:
            return self._records.watch(name, revision)

    def read_value(self, reference: str) -> Future[str]:
        raise AssertionError("the test kit makes no references")

    def set_idle(self, awaited: Mapping[str, int], patience: float) -> None:
        with self._mutex:
            if self._suspension is not None:
                self._suspension.cancel()
            self._suspension = None
            if awaited:
                self.is_concurrent |= len(awaited) > 1 or patience > 0
                wait = _LINGER + (0 if self.replay_is_due else patience)
                self._suspension = threading.Timer(wait, self._suspend, [set(awaited)])
                self._suspension.start()

    def _suspend(self, awaited: set[str]) -> None:
        with self._mutex:
            if self._suspension is threading.current_thread():
                self.awaited = awaited
                self.stopped.set()
                self._records.end_waits()
                self.interrupt()
