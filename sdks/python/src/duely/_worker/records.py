"""The records of one attempt's steps, and how long its handler has only waited for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from duely._errors import AttemptStopped
from duely._future import Future, completed, stopped
from duely.worker.v1 import worker_pb2 as pb

_NO_RECORD = pb.StepRecord()


@dataclass(slots=True)
class _Watcher:
    answer: Future[pb.StepRecord]
    result: str
    """What the step's function has just given, which saves reading it back."""


class Records:
    """Its caller holds one mutex around every call. Times are seconds on the monotonic clock."""

    def __init__(self) -> None:
        self.awaited: Mapping[str, int] = {}
        """While the handler is idle: the steps that it waits for, with their revisions."""
        self.idle_time = 0.0
        self.suspend_at = math.inf
        self._idle_since = 0.0
        self._records: dict[str, pb.StepRecord] = {}
        self._watchers: dict[str, list[_Watcher]] = {}
        self._is_used = False
        self._has_ended = False

    def find(self, name: str) -> Future[pb.StepRecord]:
        self._is_used = True
        return stopped() if self._has_ended else completed(self._record(name))

    def watch(self, name: str, revision: int, result: str = "") -> Future[pb.StepRecord]:
        if self._has_ended:
            return stopped()
        if self._record(name).revision > revision:
            return completed(self._record(name))
        watcher = _Watcher(Future(), result)
        self._watchers.setdefault(name, []).append(watcher)
        return watcher.answer

    def put(self, record: pb.StepRecord, now: float) -> None:
        if self._has_ended or record.revision <= self._record(record.name).revision:
            return
        self._records[record.name] = record
        if record.name in self.awaited:
            self.set_idle({}, 0, now)
        for watcher in self._watchers.pop(record.name, ()):
            watcher.answer.set_result(_with_value(record, watcher.result))

    def set_idle(self, awaited: Mapping[str, int], patience: float, now: float) -> None:
        if self._has_ended:
            return
        if self.awaited:
            self.idle_time += now - self._idle_since
        self.awaited, self.suspend_at = {}, math.inf
        records = [self._record(name) for name in awaited]
        # News may be on its way to the handler, which is then not idle.
        if records and all(record.revision == awaited[record.name] for record in records):
            self.awaited, self._idle_since = awaited, now
            self.suspend_at = now + max(record.linger_us for record in records) / 1e6 + patience

    def end_waits(self) -> None:
        """From now on nothing changes, and every call fails."""
        self._has_ended, self.suspend_at = True, math.inf
        while self._watchers:
            for watcher in self._watchers.popitem()[1]:
                watcher.answer.set_exception(AttemptStopped())

    def summarize(self, outcome: pb.Outcome) -> None:
        if self._is_used:
            outcome.steps.SetInParent()
        if outcome.ending == pb.ENDING_SUSPENDED:
            outcome.steps.awaited.extend(self.awaited)

    def _record(self, name: str) -> pb.StepRecord:
        return self._records.get(name, _NO_RECORD)


def _with_value(record: pb.StepRecord, result: str) -> pb.StepRecord:
    if not (result and record.value_reference):
        return record
    whole = pb.StepRecord()
    whole.CopyFrom(record)
    whole.value, whole.value_reference = result, ""
    return whole
