"""Carries what a handler does to the ledger, with its secrets masked."""

import threading
import time
from collections.abc import Iterator, Mapping
from functools import partial

from duely._errors import Failure, PermanentFailure
from duely._failures import failed
from duely._future import Future, complete
from duely._worker.attempt import Attempt
from duely._worker.output import shorten
from duely._worker.secrets import Mask
from duely._worker.shared import SharedLedger, now
from duely._worker.transfers import Transfers
from duely.worker.v1 import worker_pb2 as pb

_ERROR_BYTES = 4096
_STEP_ERROR_BYTES = 1024
_PROGRESS_BYTES = 256
_NO_MASK = Mask()


class AttemptHost:
    def __init__(
        self, attempt: Attempt, shared: SharedLedger, transfers: Transfers, welcome: pb.Welcome
    ) -> None:
        self.attempt = attempt
        self.max_value_bytes = welcome.max_value_bytes
        self.max_body_bytes = max(welcome.max_body_bytes, welcome.max_value_bytes)
        self._shared = shared
        self._transfers = transfers
        self._mask = _NO_MASK

    def hide(self, secrets: Mapping[str, str]) -> None:
        if secrets:
            self._mask = Mask(secrets.values())

    def begin(self) -> bool:
        """Whether the handler's first line may run. If not, the attempt is reported already."""
        with self._shared as ledger:
            return ledger.begin(self.attempt, now())

    def load_steps(self) -> None:
        records = self._transfers.read_steps(self.attempt)
        with self._shared:
            for record in records:
                self.attempt.steps.put(record, time.monotonic())

    def finish(self, outcome: pb.Outcome) -> None:
        """Returns at once, even if the result has yet to be stored."""
        if outcome.error:
            outcome.error = shorten(self._mask.text(outcome.error), _ERROR_BYTES)
        if self._mask is not _NO_MASK:
            outcome.result = self._mask.json(outcome.result)
        if self._is_large(outcome.result) and not self.stopped.is_set():
            self._transfers.background.submit(self._finish_large, outcome)
            return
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
        return self._transfers.outcomes(self.attempt)

    def find_step(self, name: str) -> Future[pb.StepRecord]:
        with self._shared:
            return self.attempt.steps.find(name)

    def report_step(self, report: pb.StepReport) -> Future[pb.StepRecord]:
        code = report.code
        if code.error:
            code.error = shorten(self._mask.text(code.error), _STEP_ERROR_BYTES)
        elif code.result and self._mask is not _NO_MASK:
            code.result = self._mask.json(code.result)
        if not self._is_large(code.result or report.child.input):
            with self._shared as ledger:
                return ledger.report_step(self.attempt, report, code.result)
        answer: Future[pb.StepRecord] = Future()
        self._transfers.background.submit(self._report_large, report, answer)
        return answer

    def watch_step(self, name: str, revision: int) -> Future[pb.StepRecord]:
        with self._shared:
            return self.attempt.steps.watch(name, revision)

    def read_value(self, reference: str) -> Future[str]:
        self.touch()
        value: Future[str] = Future()
        read = partial(self._transfers.read_value, self.attempt, reference)
        self._transfers.background.submit(complete, value, read)
        return value

    def set_idle(self, awaited: Mapping[str, int], patience: float) -> None:
        with self._shared:
            self.attempt.steps.set_idle(awaited, patience, time.monotonic())
        self.touch()
        if awaited:
            self._shared.idled.set()

    def _is_large(self, text: str) -> bool:
        return len(text.encode()) > self.max_value_bytes

    def _finish_large(self, outcome: pb.Outcome) -> None:
        try:
            outcome.result_reference = self._transfers.write_value(self.attempt, outcome.result)
            outcome.result = ""
        except BaseException as error:
            outcome = failed(error, self)
        self.finish(outcome)

    def _report_large(self, report: pb.StepReport, answer: Future[pb.StepRecord]) -> None:
        code, child, result = report.code, report.child, report.code.result
        try:
            if result:
                code.result = ""
                code.result_reference = self._transfers.write_value(self.attempt, result)
            else:
                child.input_reference = self._transfers.write_value(self.attempt, child.input)
                child.input = ""
        except BaseException as error:
            if not (result and isinstance(error, Failure)):
                answer.set_exception(error)
                return
            code.error, code.no_retry = str(error), isinstance(error, PermanentFailure)
        with self._shared as ledger:
            record = ledger.report_step(self.attempt, report, result)
        record.add_done_callback(lambda done: complete(answer, done.result))
