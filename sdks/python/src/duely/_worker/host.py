"""Carries what a handler does to the ledger, with its secrets masked."""

import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future

from duely._worker.attempt import Attempt
from duely._worker.output import shorten
from duely._worker.reads import Reads
from duely._worker.secrets import Mask
from duely._worker.shared import SharedLedger, now
from duely.worker.v1 import worker_pb2 as pb

_ERROR_BYTES = 4096
_PROGRESS_BYTES = 256
_NO_MASK = Mask()


class AttemptHost:
    def __init__(self, attempt: Attempt, shared: SharedLedger, reads: Reads) -> None:
        self.attempt = attempt
        self._shared = shared
        self._reads = reads
        self._mask = _NO_MASK

    def hide(self, secrets: Mapping[str, str]) -> None:
        if secrets:
            self._mask = Mask(secrets.values())

    def begin(self) -> bool:
        """Whether the handler's first line may run. If not, the attempt is reported already."""
        with self._shared as ledger:
            return ledger.begin(self.attempt, now())

    def finish(self, outcome: pb.Outcome) -> None:
        if outcome.error:
            outcome.error = shorten(self._mask.text(outcome.error), _ERROR_BYTES)
        if self._mask is not _NO_MASK:
            outcome.result = self._mask.json(outcome.result)
        with self._shared as ledger:
            ledger.finish(self.attempt, outcome, now())

    @property
    def stopped(self) -> threading.Event:
        return self.attempt.stopped

    def log(self, text: str) -> None:
        data = self._mask.text(text).encode(errors="backslashreplace")
        with self._shared as ledger:
            ledger.write(self.attempt, data, now())

    def progress(self, fraction: float, message: str) -> None:
        attempt, message = self.attempt, shorten(self._mask.text(message), _PROGRESS_BYTES)
        attempt.progress = pb.Progress(claim=attempt.claim, fraction=fraction, message=message)
        attempt.active = time.monotonic()

    def set_state(self, state: str) -> None:
        self.attempt.state = state

    def save_checkpoint(self, checkpoint: str) -> None:
        with self._shared:
            self.attempt.checkpoint, self.attempt.active = checkpoint, time.monotonic()

    def acquire(self, ticket: int, name: str) -> Future[int]:
        with self._shared as ledger:
            return ledger.acquire(self.attempt, ticket, name)

    def release(self, ticket: int) -> None:
        with self._shared as ledger:
            ledger.release(self.attempt, ticket)

    def send_items(self, items: list[str]) -> Future[None]:
        with self._shared as ledger:
            return ledger.send_items(self.attempt, items, now())

    def touch(self) -> None:
        self.attempt.active = time.monotonic()

    def read_outcomes(self) -> Iterator[bytes]:
        return self._reads.outcomes(self.attempt)
