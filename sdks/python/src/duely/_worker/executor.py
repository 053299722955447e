"""Runs each attempt's handler: on a thread, on the event loop, or in a process."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Mapping

from duely._errors import Failure
from duely._failures import failed
from duely._functions import Phase
from duely._handler import Handler
from duely._host import Assignment
from duely._loops import call_soon
from duely._worker.host import AttemptHost
from duely._worker.pool import ProcessPool
from duely._worker.settings import Settings
from duely._worker.threads import Threads
from duely._worker.transfers import Transfers
from duely.worker.v1 import worker_pb2 as pb


class Executor:
    def __init__(
        self,
        handlers: Mapping[tuple[str, Phase], Handler],
        settings: Settings,
        transfers: Transfers,
    ) -> None:
        self.pool = ProcessPool([handler for handler in handlers.values() if handler.process])
        self._handlers = handlers
        self._settings = settings
        self._transfers = transfers
        self._threads = Threads()
        self._loop: _Loop | None = None

    def run(self, host: AttemptHost) -> None:
        """Returns at once."""
        start = host.attempt.start
        phase = pb.PHASE_MAIN if start.phase == pb.PHASE_MAP else start.phase
        handler = self._handlers.get((start.action.handler, phase))
        limits = host.max_value_bytes, host.max_body_bytes
        assignment = Assignment(start, start.input, self._settings.name, {}, *limits)
        if handler is not None and handler.is_async and not handler.process:
            self._loop = self._loop or _Loop()
            self._loop.run(lambda: asyncio.create_task(self._run_async(handler, assignment, host)))
        else:
            self._threads.run(lambda: self._run_plain(handler, assignment, host))

    def close(self) -> None:
        self.pool.close()
        self._threads.close()
        if self._loop is not None:
            self._loop.close()

    def _run_plain(
        self, handler: Handler | None, assignment: Assignment, host: AttemptHost
    ) -> None:
        try:
            if handler is None:
                start = assignment.start
                kinds = {pb.PHASE_SPLIT: "split", pb.PHASE_REDUCE: "reduce"}
                what = kinds.get(start.phase, "handler")
                raise Failure(f"this worker has no {what} named {start.action.handler}")
            self._prepare(assignment, host)
            if handler.process:
                self.pool.run(handler, assignment, host)
            elif host.begin():
                host.finish(handler.run(assignment, host).conclude())
        except BaseException as error:
            host.finish(failed(error, host))

    async def _run_async(self, handler: Handler, assignment: Assignment, host: AttemptHost) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        try:
            start = assignment.start
            if (
                start.phase == pb.PHASE_MAP
                or start.secrets
                or start.input_reference
                or start.has_steps
            ):
                await asyncio.to_thread(self._prepare, assignment, host)
            attempt = host.attempt
            attempt.interrupt = attempt.kill = lambda: loop.call_soon_threadsafe(task.cancel)
            if host.begin():
                host.finish((await handler.run_async(assignment, host)).conclude())
        except BaseException as error:
            host.finish(failed(error, host))

    def _prepare(self, assignment: Assignment, host: AttemptHost) -> None:
        start = assignment.start
        if start.secrets:
            secrets = self._settings.secrets
            assignment.secrets = {name: secrets.value(name) for name in start.secrets}
            host.hide(assignment.secrets)
        if start.phase == pb.PHASE_MAP:
            assignment.input = self._transfers.input_of_map(host.attempt)
        elif start.input_reference:
            assignment.input = self._transfers.read_value(host.attempt, start.input_reference)
        if start.has_steps:
            host.load_steps()


class _Loop:
    """The event loop that all async handlers share."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closed = False
        # The loop itself holds tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()
        threading.Thread(target=self._serve, name="duely-async", daemon=True).start()

    def run(self, create: Callable[[], asyncio.Task[None]]) -> None:
        def keep() -> None:
            task = create()
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        call_soon(self._loop, lambda: contextvars.Context().run(keep))

    def close(self) -> None:
        def stop() -> None:
            self._closed = True
            self._loop.stop()

        self._loop.call_soon_threadsafe(stop)

    def _serve(self) -> None:
        while not self._closed:
            # `sys.exit` in a task that a handler started ends the loop's run, but not the worker.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()
