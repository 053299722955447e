"""A process of the pool: it imports a handler, and runs it for one attempt after another.

The worker sends `load`, which is answered with a traceback or nothing, and then `run`. While the
handler runs, this side sends `tell` and `ask` for the host's methods, and the worker sends `answer`
and `stop`. `done` has the outcome.
"""

import asyncio
import contextlib
import contextvars
import dataclasses
import importlib
import importlib.util
import inspect
import itertools
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from duely import _logging
from duely._errors import AttemptStopped, DeclarationError
from duely._functions import Function, describe
from duely._future import Future
from duely._handler import Handler
from duely._host import Assignment
from duely._worker import signals
from duely.worker.v1 import worker_pb2 as pb

# The name that `multiprocessing` gives the main module in its own children.
_MAIN = "__mp_main__"
_TOUCH_INTERVAL = 0.02

_importing = False
_calls = itertools.count(1)


@dataclasses.dataclass(frozen=True)
class Location:
    """Where another process finds a function."""

    module: str
    name: str
    file: str
    package: str | None


class _WorkerReached(BaseException):
    """The module has come to `app.run()`, so all of its handlers are defined."""


def end_import() -> None:
    """Lets a program call `app.run()` with no `if __name__ == "__main__"`."""
    if _importing:
        raise _WorkerReached


def locate(function: Function) -> Location:
    module = sys.modules.get(getattr(function, "__module__", ""))
    name, file = getattr(function, "__qualname__", ""), getattr(module, "__file__", None)
    found: Any = None
    with contextlib.suppress(AttributeError):
        found = reduce(getattr, name.split("."), module)
    if module is None or not file or inspect.unwrap(found) is not inspect.unwrap(function):
        rule = "another process must import the function, so define it at the top of a module"
        raise DeclarationError(f"{describe(function)}: process: {rule}, under a name of its own")
    return Location(module.__name__, name, os.path.abspath(file), module.__package__)


def pack(assignment: Assignment) -> dict[str, Any]:
    fields = {
        field.name: getattr(assignment, field.name) for field in dataclasses.fields(assignment)
    }
    return fields | {"start": assignment.start.SerializeToString()}


def main() -> None:
    pipe, lifeline = map(int, sys.argv[1:3])
    _die_with_worker(lifeline)
    os.set_inheritable(pipe, False)
    # The worker decides when its handlers stop, even if a service manager signals every process.
    with signals.handled(lambda: None, signal.SIGTERM):
        _Child(Connection(pipe)).serve()


def _die_with_worker(lifeline: int) -> None:
    """When the pipe's other end closes, the kernel kills this group, whatever Python is doing."""
    import fcntl

    os.set_inheritable(lifeline, False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


@cache
def _load(location: Location) -> Handler:
    global _importing
    name = _MAIN if location.module == "__main__" else location.module
    module = sys.modules.get(name)
    if getattr(module, "__file__", None) is None:
        _importing = True
        try:
            module = _import(name, location)
        finally:
            _importing = False
    _logging.capture()
    function: Any = reduce(getattr, location.name.split("."), module)
    return Handler(function)


def _import(name: str, location: Location) -> ModuleType:
    """Unlike `import`, this keeps a module that was ended at `app.run()`."""
    if location.package:
        importlib.import_module(location.package)
        if name != _MAIN and name in sys.modules:
            return sys.modules[name]
    loader = SourceFileLoader(name, location.file)
    spec = importlib.util.spec_from_file_location(name, location.file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if name == _MAIN:
        module.__spec__, module.__package__ = None, location.package
        sys.modules["__main__"] = module
    with contextlib.suppress(_WorkerReached):
        loader.exec_module(module)
    return module


class _Child:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._sending = threading.RLock()
        self._orders: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._host: _RemoteHost | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def serve(self) -> None:
        threading.Thread(target=self._listen, name="duely-pipe", daemon=True).start()
        while True:
            match self._orders.get():
                case ("load", location, argv):
                    sys.argv[:] = argv
                    try:
                        handler = _load(location)
                        self._pipe.send("")
                    except BaseException:
                        self._pipe.send(traceback.format_exc())
                case ("run", fields, host):
                    assignment = Assignment(
                        **fields | {"start": pb.Start.FromString(fields["start"])}
                    )
                    outcome = contextvars.Context().run(self._run, handler, assignment, host)
                    with self._sending:
                        self._host = None
                        self._pipe.send(("done", outcome.SerializeToString()))
                    host.end_waits()

    def _run(self, handler: Handler, assignment: Assignment, host: "_RemoteHost") -> pb.Outcome:
        if not handler.is_async:
            return handler.run(assignment, host).conclude()
        # One loop for all attempts, since clients at the top of a module bind themselves to it.
        loop = self._loop = self._loop or asyncio.new_event_loop()

        async def run() -> pb.Outcome:
            task = asyncio.current_task()
            assert task is not None
            host.interrupt = lambda: loop.call_soon_threadsafe(task.cancel)
            if host.stopped.is_set():
                task.cancel()
            return (await handler.run_async(assignment, host)).conclude()

        return loop.run_until_complete(run())

    def _send(self, host: "_RemoteHost", message: tuple[Any, ...]) -> bool:
        """A thread that outlives its attempt must not speak for the next."""
        with self._sending:
            if host is self._host:
                self._pipe.send(message)
            return host is self._host

    def _listen(self) -> None:
        while True:
            try:
                message = self._pipe.recv()
            except (EOFError, OSError):
                os.killpg(0, signal.SIGKILL)
            host = self._host
            match message:
                case ("load", *_):
                    self._orders.put(message)
                case ("run", fields):
                    self._host = _RemoteHost(self._send)
                    self._orders.put(("run", fields, self._host))
                case ("stop",) if host is not None:
                    host.stopped.set()
                    host.interrupt()
                case ("answer", call, value, error) if host is not None:
                    host.answer(call, value, error)


class _RemoteHost:
    def __init__(self, send: Callable[["_RemoteHost", tuple[Any, ...]], bool]) -> None:
        self.stopped = threading.Event()
        self.interrupt: Callable[[], object] = lambda: None
        self._send = send
        self._waits: dict[int, Future[Any]] = {}
        self._touched = 0.0

    def answer(self, call: int, value: object, error: BaseException | None) -> None:
        future = self._waits.pop(call, None)
        if isinstance(error, AttemptStopped):
            # It may have overtaken the order to stop.
            self.stopped.set()
        if future is not None and error is not None:
            future.set_exception(error)
        elif future is not None:
            future.set_result(value)

    def end_waits(self) -> None:
        for call in list(self._waits):
            self.answer(call, None, AttemptStopped())

    def log(self, text: str) -> None:
        self._tell("log", text)

    def progress(self, fraction: float, message: str) -> None:
        self._tell("progress", fraction, message)

    def set_state(self, state: str) -> None:
        self._tell("set_state", state)

    def save_checkpoint(self, checkpoint: str) -> None:
        self._tell("save_checkpoint", checkpoint)

    def acquire(self, ticket: int, name: str) -> Future[int]:
        return self._ask("acquire", ticket, name)

    def release(self, ticket: int) -> None:
        self._tell("release", ticket)

    def send_items(self, items: list[str]) -> Future[None]:
        return self._ask("send_items", items)

    def touch(self) -> None:
        if time.monotonic() - self._touched >= _TOUCH_INTERVAL:
            self._touched = time.monotonic()
            self._tell("touch")

    def read_outcomes(self) -> Iterator[bytes]:
        reader = next(_calls)
        while block := self._ask("read_outcomes", reader).result():
            yield block

    def find_step(self, name: str) -> Future[pb.StepRecord]:
        return self._ask("find_step", name)

    def report_step(self, report: pb.StepReport) -> Future[pb.StepRecord]:
        return self._ask("report_step", report)

    def watch_step(self, name: str, revision: int) -> Future[pb.StepRecord]:
        return self._ask("watch_step", name, revision)

    def read_value(self, reference: str) -> Future[str]:
        return self._ask("read_value", reference)

    def set_idle(self, awaited: Mapping[str, int], patience: float) -> None:
        self._tell("set_idle", awaited, patience)

    def _tell(self, method: str, *arguments: object) -> None:
        self._send(self, ("tell", method, arguments))

    def _ask(self, method: str, *arguments: object) -> Future[Any]:
        call = next(_calls)
        future: Future[Any] = Future()
        self._waits[call] = future
        if not self._send(self, ("ask", call, method, arguments)):
            self.answer(call, None, AttemptStopped())
        return future
