"""A worker's life, from its start to the end of its drain."""

import math
import threading
import time
from collections.abc import Callable

from typing_extensions import Self

from duely import _logging
from duely._durations import Duration, seconds
from duely._errors import UnreachableError
from duely._logging import logger
from duely._registry import Registry
from duely._worker import probes
from duely._worker.attempt import Attempt
from duely._worker.executor import Executor
from duely._worker.host import AttemptHost
from duely._worker.ledger import Ledger
from duely._worker.settings import Settings
from duely._worker.shared import SharedLedger, now
from duely._worker.stream import Connection
from duely._worker.transfers import Transfers
from duely._worker.turns import Turns
from duely.worker.v1 import worker_pb2 as pb

_TICK = 0.04
_COMMIT_WAIT = 10.0
_GOODBYE_WAIT = 1.0


class Worker:
    """Made by `App.worker`. `with` starts it, and at the end drains it and waits for that."""

    def __init__(self, registry: Registry, settings: Settings) -> None:
        handlers = registry.handlers()
        names = sorted({name for name, _ in handlers})
        ledger = Ledger(settings.slots, settings.fast_slots, settings.kill_grace, self._run)
        self._registry = registry
        self._settings = settings
        self._shared = SharedLedger(ledger)
        self._connection: Connection = Connection(
            self._shared, settings, registry, names, self.drain
        )
        self._transfers = Transfers(settings.endpoint, lambda: self._connection.address)
        self._executor = Executor(handlers, settings, self._transfers)
        self._turns = Turns()
        self._must_drain = False
        self._error: BaseException | None = None
        self._stop_probes: Callable[[], None] = lambda: None
        self._streams = self._thread("duely-stream", self._connection.run)
        self._timers = self._thread("duely-timers", self._live)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.drain()
        self.join()

    @property
    def problem(self) -> str:
        """Why the worker takes no tasks now. It is empty while the worker is ready."""
        return "the worker is draining" if self._must_drain else self._connection.problem

    def start(self) -> None:
        """Returns at once. The worker keeps trying until it reaches a master."""
        _logging.capture()
        if self._settings.listen is not None:
            self._stop_probes = probes.serve(self._settings.listen, lambda: self.problem)
        self._warn_of_other_queues()
        self._streams.start()
        self._timers.start()

    def wait_ready(self, timeout: Duration = 30) -> None:
        """Waits until the jobs are applied. Raises the server's refusal, if it refuses."""
        end = time.monotonic() + seconds("timeout", timeout)
        while not self._connection.welcomed_once.wait(_TICK):
            if self._error is not None:
                self.join()
            if time.monotonic() >= end:
                raise UnreachableError(f"the worker is not ready: {self.problem}")

    def drain(self) -> None:
        """Begins to stop, as SIGTERM does, and returns at once. A signal handler may call it."""
        self._must_drain = True

    def join(self) -> None:
        """Waits until the worker has stopped. Raises what stopped it, if that was no drain."""
        # The kernel may give a signal to another thread, and Python sees it only on waking.
        while self._timers.is_alive():
            self._timers.join(0.1)
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._error = self._error or error

        return threading.Thread(target=guarded, name=name, daemon=True)

    def _run(self, attempt: Attempt) -> None:
        welcome = self._connection.welcome
        self._executor.run(AttemptHost(attempt, self._shared, self._transfers, welcome))

    def _live(self) -> None:
        try:
            while not self._must_drain and self._error is None:
                self._tick()
            if self._error is None:
                self._connection.say_goodbye(clean=self._finish_attempts())
                self._streams.join(_GOODBYE_WAIT)
        finally:
            self._connection.close()
            self._streams.join(_GOODBYE_WAIT)
            self._executor.close()
            self._transfers.close()
            self._stop_probes()
            self._turns.restore()

    def _tick(self) -> None:
        due = time.monotonic() + _TICK
        # A suspension cannot wait for the next tick, since other tasks may wait for its slot.
        while time.monotonic() < due:
            self._shared.idled.clear()
            with self._shared as ledger:
                next_suspension = ledger.suspend_idle(now())
            self._shared.idled.wait(min(due, next_suspension) - time.monotonic())
        self._turns.tick(time.monotonic() - due)
        with self._shared as ledger:
            ledger.tick(now())
        self._connection.watch()
        self._executor.pool.trim()

    def _finish_attempts(self) -> bool:
        """Whether every report was committed."""
        interrupt_at, give_up_at = time.monotonic() + self._settings.drain_timeout, math.inf
        with self._shared as ledger:
            ledger.drain()
            logger.info("draining; attempts that still run: %d", len(ledger.running))
        while True:
            self._tick()
            with self._shared as ledger:
                moment = now()
                unreported = len(ledger.running) + ledger.outbox.uncommitted
                if not unreported:
                    return True
                busy = [attempt for attempt in ledger.running.values() if attempt.outcome is None]
                if moment.monotonic >= interrupt_at:
                    for attempt in busy:
                        ledger.stop(attempt, pb.ENDING_INTERRUPTED, moment)
            if not busy:
                give_up_at = min(give_up_at, moment.monotonic + _COMMIT_WAIT)
            if moment.monotonic >= give_up_at:
                logger.error("no master took %d reports, so their tasks may run again", unreported)
                return False

    def _warn_of_other_queues(self) -> None:
        jobs, queue = self._registry.jobs.values(), self._settings.queue
        if jobs and all(job.fields.get("queue") not in (None, queue) for job in jobs):
            logger.warning("this worker serves the queue %s, but none of its jobs has it", queue)
