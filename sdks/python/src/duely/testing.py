"""Testing handlers: with no server in `run_handler` and `Workflow`, or on a real `Server`."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from typing_extensions import Self, Unpack

from duely import _values
from duely._app import App
from duely._client import AsyncClient, Client
from duely._errors import DuelyError, RefusedError
from duely._functions import Function, hint
from duely._handler import Ended, Handler
from duely._kit.book import Clock, StepBook
from duely._kit.recorder import Given, Recorder, Result, capturing, first_start
from duely._kit.workflow import ReplayError, SimulatedRun, Workflow
from duely._worker.settings import Options

__all__ = [
    "Given",
    "ReplayError",
    "Result",
    "Server",
    "SimulatedRun",
    "Workflow",
    "run_handler",
    "run_handler_async",
]

_START_WAIT = 60.0


def run_handler(
    function: Function, input: object = None, *, check: bool = True, **given: Unpack[Given]
) -> Result:
    """Runs one attempt in this process, with no server. With `check`, its exception is raised.

    Its steps run, and its sleeps end at once. A handler with any other wait needs `Workflow`.
    """
    handler = Handler(function)
    if handler.is_async:
        return asyncio.run(run_handler_async(function, input, check=check, **given))
    host = _single_attempt(function, input, given)
    with capturing():
        return _result(function, host, handler.run(host.assignment, host), check)


async def run_handler_async(
    function: Function, input: object = None, *, check: bool = True, **given: Unpack[Given]
) -> Result:
    """`run_handler`, for a test that has an event loop running."""
    handler = Handler(function)
    if not handler.is_async:
        return await asyncio.to_thread(run_handler, function, input, check=check, **given)
    host = _single_attempt(function, input, given)
    with capturing():
        return _result(function, host, await handler.run_async(host.assignment, host), check)


def _single_attempt(function: Function, input: object, given: Given) -> Recorder:
    return Recorder(first_start(function, input, given), given, StepBook(Clock()).answer_at_once)


def _result(function: Function, host: Recorder, ended: Ended, check: bool) -> Result:
    if ended.error is not None:
        if check or not isinstance(ended.error, Exception):
            raise ended.error
        host.result.error = ended.error
    elif ended.result:
        host.result.value = _values.decoder(hint(function, "return"))(ended.result)
    return host.result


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
            stack.enter_context(capturing())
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

    def client(self, *, user: str | None = None) -> Client:
        return self._stack.enter_context(Client(self.address, user=user))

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
    settings = ("SERVER", "TOKEN", "TOKEN_FILE", "NAMESPACE", "TLS_CA", "TLS_NAME")
    names = [f"DUELY_{name}" for name in settings]
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
