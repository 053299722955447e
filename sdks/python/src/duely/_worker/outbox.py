"""What a worker has to say, and the reports that it keeps until they are committed."""

import itertools
from collections import deque
from typing import Any, Literal, NamedTuple

from duely.worker.v1 import worker_pb2 as pb

_MAX_UNCOMMITTED_BYTES = 64 << 20
_MESSAGE_BYTES = 1 << 20

ReportKind = Literal["outcome", "step", "items", "checkpoint"]


class Reported(NamedTuple):
    claim: int
    kind: ReportKind
    piece: bytes


def piece(**kind: Any) -> bytes:
    """A `FromWorker` with one message. Pieces in a row are a `FromWorker` with all of theirs."""
    whole = pb.FromWorker()
    whole.messages.add(**kind)
    return whole.SerializeToString()


class Outbox:
    """It keeps bytes, since to put one message into another is to write and read it again."""

    def __init__(self) -> None:
        self.welcomed = False
        self.ids = itertools.count(1)
        self.ready: deque[bytes] = deque()
        self._reports: dict[int, Reported] = {}
        self._report_bytes = 0

    @property
    def uncommitted(self) -> int:
        return len(self._reports)

    @property
    def is_full(self) -> bool:
        return self._report_bytes > _MAX_UNCOMMITTED_BYTES

    def send(self, data: bytes) -> None:
        """For what is lost with its stream."""
        self.ready.append(data)

    def claim(self, claim_id: int, fast_only: bool) -> None:
        whole = pb.FromWorker()
        claim = whole.messages.add().claim
        claim.id, claim.fast_only = claim_id, fast_only
        self.ready.append(whole.SerializeToString())

    def report(self, claim: int, kind: ReportKind, what: Any) -> int:
        """`what` is for the field of a `Report` that `kind` names. Gives the report's id."""
        whole, report_id = pb.FromWorker(), next(self.ids)
        report = whole.messages.add().report
        report.id, report.claim = report_id, claim
        if kind == "checkpoint":
            report.checkpoint = what
        else:
            getattr(report, kind).CopyFrom(what)
        data = whole.SerializeToString()
        self._reports[report_id] = Reported(claim, kind, data)
        self._report_bytes += len(data)
        if self.welcomed:
            self.ready.append(data)
        return report_id

    def forget(self, report_id: int) -> Reported | None:
        report = self._reports.pop(report_id, None)
        if report is not None:
            self._report_bytes -= len(report.piece)
        return report

    def welcome(self) -> None:
        self.welcomed = True
        self.ready.extend(report.piece for report in self._reports.values())

    def disconnect(self) -> None:
        self.welcomed = False
        self.ready.clear()

    def take(self) -> list[bytes]:
        """As much as one gRPC message should hold."""
        pieces, room = [], _MESSAGE_BYTES
        while self.ready and room > 0:
            pieces.append(self.ready.popleft())
            room -= len(pieces[-1])
        return pieces
