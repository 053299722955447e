"""What a worker has to say, and the reports that it keeps until they are committed."""

import itertools
from collections import deque
from typing import Any

from duely.worker.v1 import worker_pb2 as pb

_MAX_UNCOMMITTED_BYTES = 64 << 20
_MESSAGE_BYTES = 1 << 20


class Outbox:
    def __init__(self) -> None:
        self.welcomed = False
        self.ids = itertools.count(1)
        self._ready: deque[tuple[pb.WorkerMessage, int]] = deque()
        self._reports: dict[int, tuple[pb.WorkerMessage, int]] = {}
        self._report_bytes = 0

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    @property
    def uncommitted(self) -> int:
        return len(self._reports)

    @property
    def is_full(self) -> bool:
        return self._report_bytes > _MAX_UNCOMMITTED_BYTES

    def send(self, message: pb.WorkerMessage) -> None:
        """For what is lost with its stream."""
        self._ready.append((message, 0))

    def claim(self, claim_id: int, fast_only: bool) -> None:
        message = pb.WorkerMessage()
        claim = message.claim
        claim.id, claim.fast_only = claim_id, fast_only
        self.send(message)

    def report(self, claim: int, **kind: Any) -> int:
        """Takes the one field of a `Report` that says what happened, and gives the report's id."""
        report_id = next(self.ids)
        message = pb.WorkerMessage(report=pb.Report(id=report_id, claim=claim, **kind))
        entry = self._reports[report_id] = (message, message.ByteSize())
        self._report_bytes += entry[1]
        if self.welcomed:
            self._ready.append(entry)
        return report_id

    def forget(self, report_id: int) -> pb.Report | None:
        entry = self._reports.pop(report_id, None)
        if entry is None:
            return None
        self._report_bytes -= entry[1]
        return entry[0].report

    def welcome(self) -> None:
        self.welcomed = True
        self._ready.extend(self._reports.values())

    def disconnect(self) -> None:
        self.welcomed = False
        self._ready.clear()

    def take(self) -> list[pb.WorkerMessage]:
        """As much as one gRPC message should hold."""
        messages, room = [], _MESSAGE_BYTES
        while self._ready and room > 0:
            message, size = self._ready.popleft()
            messages.append(message)
            room -= size
        return messages
