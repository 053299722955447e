"""The samples' handler `script`: its operations, and what its file says that it did."""

import json
import uuid
from pathlib import Path
from typing import Any

from harness.api import Api, Json
from harness.sample import Trace
from harness.waiting import eventually

HOUR_MS = 3_600_000


def op(kind: str, **fields: Any) -> Json:
    return {"op": kind, **{name: value for name, value in fields.items() if value is not None}}


def step(name: str, value: Any = None, **fields: Any) -> Json:
    return op("step", name=name, value=value, **fields)


def sleep(name: str, ms: int = HOUR_MS) -> Json:
    return op("sleep", name=name, ms=ms)


def wait(name: str, **fields: Any) -> Json:
    return op("wait", name=name, **fields)


def call(name: str, job: str, value: Any = None, **fields: Any) -> Json:
    return op("call", name=name, job=job, input=value, **fields)


def start(name: str, job: str, value: Any = None, **fields: Any) -> Json:
    return op("start", name=name, job=job, input=value, **fields)


def together(*branches: list[Json]) -> Json:
    return op("all", branches=branches)


def trying(*ops: Json, catch: list[Json] | None = None) -> Json:
    return op("try", ops=ops, catch=catch)


class Script:
    """A job of its own that runs `script`, with a file of its own."""

    def __init__(self, api: Api, path: Path) -> None:
        self.job = f"{path.name}-{uuid.uuid4().hex[:8]}"
        self._api = api
        self._trace = Trace(path)

    def define(self, **fields: Any) -> None:
        self._api.define(self.job, run={"handler": "script"}, **fields)

    def input(self, *ops: Json) -> Json:
        """With no operations, the handler does those that are deployed."""
        return self._trace.input(ops=ops) if ops else self._trace.input()

    def start(self, *ops: Json, **fields: Any) -> str:
        """Defines the job with these fields, and submits a run of the operations."""
        self.define(**fields)
        return self._api.submit(self.job, self.input(*ops))

    def deploy(self, *ops: Json) -> None:
        Path(f"{self._trace.path}.ops").write_text(json.dumps(ops))

    def open(self, gate: str) -> None:
        Path(f"{self._trace.path}.{gate}").touch()

    def ran(self) -> list[str]:
        """The name of each step whose function has begun, as often as it has."""
        return [name for name, _ in self._lines("run")]

    def keys(self, name: str) -> list[str]:
        return [key for ran, key in self._lines("run") if ran == name]

    def attempts(self) -> list[int]:
        return [int(number) for number, _ in self._lines("attempt")]

    def fencing_tokens(self) -> list[int]:
        return [int(token) for _, token in self._lines("attempt")]

    def wait_ran(self, name: str, times: int = 1) -> None:
        eventually(f"the step {name} to run", lambda: self.ran().count(name) >= times)

    def _lines(self, event: str) -> list[list[str]]:
        lines = (line.split(" ", 2) for line in self._trace.lines())
        return [words[1:] for words in lines if words[0] == event]
