"""Testing handlers: alone with `run_handler`, or on a real server with `Server`."""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypedDict

from typing_extensions import Self, Unpack

from duely import _logging, _values
from duely._app import App
from duely._client import AsyncClient, Client
from duely._errors import DuelyError, RefusedError
from duely._fanout import ItemOutcome
from duely._handler import Function, Handler, hint
from duely._host import Assignment, completed, pending
from duely._registry import registration
from duely._runs import NewRun, Params, submission
from duely._worker.settings import Options
from duely.worker.v1 import worker_pb2 as pb

__all__ = ["Given", "Result", "Server", "run_handler", "run_handler_async"]

_MAX_VALUE_BYTES = 64 << 10
_START_WAIT = 60.0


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


def run_handler(
    function: Function, input: object = None, *, check: bool = True, **given: Unpack[Given]
) -> Result:
    """Runs one attempt in this process, with no server. With `check`, its exception is raised."""
    handler = Handler(function)
    if handler.is_async:
        return asyncio.run(run_handler_async(function, input, check=check, **given))
    host = _Recorder(function, input, given)
    with host.recording(check):
        host.returned(handler.call(host.assignment, host))
    return host.result


async def run_handler_async(
    function: Function, input: object = None, *, check: bool = True, **given: Unpack[Given]
) -> Result:
    """`run_handler`, for a test that has an event loop running."""
    handler = Handler(function)
    if not handler.is_async:
        return await asyncio.to_thread(run_handler, function, input, check=check, **given)
    host = _Recorder(function, input, given)
    with host.recording(check):
        host.returned(await handler.call_async(host.assignment, host))
    return host.result


class _Recorder:
    """A host that keeps what the handler does."""

    def __init__(self, function: Function, input: object, given: Given) -> None:
        for name in sorted(given.keys() - Given.__annotations__.keys()):
            raise TypeError(
                f"{name}: no such argument; there are {', '.join(Given.__annotations__)}"
            )
        self.result = Result(state=given.get("state"), checkpoint=given.get("checkpoint"))
        self.stopped = threading.Event()
        if given.get("cancelled"):
            self.stopped.set()
        self._function = function
        self._busy = set(given.get("busy_locks", ()))
        self._outcomes = list(given.get("outcomes", ()))
        start = _start(function, input, given)
        secrets = given.get("secrets", {})
        self.assignment = Assignment(start, start.input, "test", secrets, _MAX_VALUE_BYTES)

    @contextlib.contextmanager
    def recording(self, check: bool) -> Iterator[None]:
        with _capturing():
            try:
                yield
            except Exception as error:
                if check:
                    raise
                self.result.error = error

    def returned(self, text: str) -> None:
        if text:
            self.result.value = _values.decoder(hint(self._function, "return"))(text)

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
            answer: Future[int] = pending()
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


def _start(function: Function, input: object, given: Given) -> pb.Start:
    """What a server would send for the function's job."""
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
def _capturing() -> Iterator[None]:
    """Sends INFO and above to attempts' logs, as `app.run()` does."""
    root = logging.getLogger()
    level = root.level
    root.addHandler(_logging.attempts)
    root.setLevel(min(level, logging.INFO))
    try:
        yield
    finally:
        root.setLevel(level)


class Server:
    """A `duely dev` of its own, with no jobs, for the length of a `with`.

    `program` defaults to the variable `DUELY_PROGRAM`, and then to the `duely` on `PATH`.
    """

    def __init__(self, program: str | os.PathLike[str] | None = None) -> None:
        wanted = program or os.environ.get("DUELY_PROGRAM") or "duely"
        found = shutil.which(wanted)
        if found is None:
            raise DuelyError(f"cannot find {wanted}: put `duely` on PATH, or set DUELY_PROGRAM")
        self.program = found
        self.address = ""
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="duely-")))
            self.address = f"127.0.0.1:{_free_port()}"
            command = [
                self.program,
                "dev",
                "--listen",
                self.address,
                "--data-dir",
                str(directory / "data"),
            ]
            with (directory / "log").open("wb") as log:
                process = subprocess.Popen(
                    command,
                    env=_clean_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            # The test's own variables, such as a token for production, must not apply.
            stack.enter_context(_variables(DUELY_SERVER=self.address))
            stack.enter_context(_capturing())
            self._wait_until_ready(process, directory / "log")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self, app: App, **options: Unpack[Options]) -> Client:
        """Runs a worker for `app` until the server ends. Returns when its jobs are applied."""
        defaults: Options = {"server": self.address, "drain_timeout": 0}
        worker = self._stack.enter_context(app.worker(**(defaults | options)))
        worker.wait_ready()
        return self.client()

    def client(self) -> Client:
        return self._stack.enter_context(Client(self.address))

    def async_client(self) -> AsyncClient:
        client = AsyncClient(self.address)
        self._stack.callback(client.close)
        return client

    def _wait_until_ready(self, process: subprocess.Popen[bytes], log: Path) -> None:
        end = time.monotonic() + _START_WAIT
        while process.poll() is None and time.monotonic() < end:
            with Client(self.address, patience=0) as client:
                try:
                    client.run("r-1")
                    return
                except DuelyError as error:
                    if isinstance(error, RefusedError) and error.code == "not_found":
                        return
            time.sleep(0.02)
        raise DuelyError(f"{self.program} dev did not start:\n{log.read_text(errors='replace')}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("DUELY_")}


@contextlib.contextmanager
def _variables(**values: str) -> Iterator[None]:
    """Replaces the variables that say where to connect, and as whom."""
    names = [f"DUELY_{name}" for name in ("SERVER", "TOKEN", "NAMESPACE", "TLS_CA", "TLS_NAME")]
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
