"""The sample's handlers that use steps."""

import contextlib
import json
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from duely import (
    Child,
    ChildFailedError,
    Context,
    Failure,
    PermanentFailure,
    RejectedError,
    Retry,
    RunCancelled,
    StepError,
    StepFailedError,
    StepTimeoutError,
)

Op = dict[str, Any]

TICK = 0.02
ERRORS = {
    StepFailedError: "step",
    ChildFailedError: "child",
    StepTimeoutError: "timeout",
    RejectedError: "rejected",
}


@dataclass
class Amount:
    id: int
    amount: Decimal


@dataclass
class Exact(Amount):
    job: str | None = None


def exact(ctx: Context, given: Exact) -> Amount:
    kept = ctx.step("keep", Amount, given.id, given.amount)
    ctx.sleep("nap", 0.3)
    return kept if given.job is None else ctx.call("pass", given.job, kept, type=Amount)


@dataclass
class Script:
    file: str
    ops: list[Op] | None = None


def script(ctx: Context, given: Script) -> list[Any]:
    interpreter = Interpreter(ctx, given.file)
    interpreter.append(f"attempt {ctx.attempt_number} {ctx.fencing_token or 0}")
    if given.ops is None:
        return interpreter.do_all(json.loads(Path(f"{given.file}.ops").read_text()))
    return interpreter.do_all(given.ops)


class Interpreter:
    def __init__(self, ctx: Context, file: str) -> None:
        self._ctx = ctx
        self._file = file
        self._children: dict[str, Child[Any]] = {}

    def append(self, line: str) -> None:
        with open(self._file, "a") as file:
            file.write(f"{line}\n")

    def do_all(self, ops: list[Op]) -> list[Any]:
        return [self._do(op) for op in ops]

    def _do(self, op: Op) -> Any:
        value = self._value_of(op)
        return len(value) if op.get("length") else value

    def _value_of(self, op: Op) -> Any:
        ctx, name = self._ctx, op.get("name", "")
        timeout = op["timeout_ms"] / 1000 if "timeout_ms" in op else None
        match op["op"]:
            case "step":
                retry = None
                if own := op.get("retry"):
                    retry = Retry(attempts=own["attempts"], backoff=own["backoff_ms"] / 1000)
                return ctx.step(name, self._function, op, retry=retry)
            case "sleep" if "ms" in op:
                ctx.sleep(name, op["ms"] / 1000)
            case "sleep":
                ctx.sleep_until(name, datetime.fromtimestamp(op["until_ms"] / 1000, timezone.utc))
            case "wait":
                return ctx.wait_for(name, timeout=timeout)
            case "approval":
                return ctx.approval(name, timeout=timeout, **op["approval"])
            case "call":
                value = "x" * op["bytes"] if "bytes" in op else op.get("input")
                params, key = op.get("params"), op.get("key")
                return ctx.call(name, op["job"], value, params=params, key=key, timeout=timeout)
            case "start":
                child = ctx.start(
                    name, op["job"], op.get("input"), detached=op.get("detached", False)
                )
                self._children[name] = child
                return child.run_id
            case "result":
                return self._children[name].result()
            case "many":
                return ctx.call_many(name, op["job"], op["inputs"])
            case "first":
                winner = ctx.first(
                    name,
                    signals=op.get("signals", []),
                    children=[self._children[child] for child in op.get("children", [])],
                    approval=op.get("approval"),
                    timeout=timeout,
                )
                value = None if winner.kind == "approval" else winner.value
                return {"kind": winner.kind, "name": winner.name, "value": value}
            case "all":
                return ctx.gather(*(partial(self.do_all, ops) for ops in op["branches"]))
            case "try":
                return self._try(op)
            case "swallow":
                with contextlib.suppress(BaseException):
                    self.do_all(op["ops"])
            case "gate":
                self._pass_gate(op["gate"])
            case "fail":
                raise Failure(op["message"])
            case other:
                raise PermanentFailure(f"no such operation: {other}")
        return None

    def _try(self, op: Op) -> Any:
        try:
            return self.do_all(op["ops"])
        except StepError as error:
            self.do_all(op.get("catch", []))
            return {"error": ERRORS[type(error)], "message": str(error)}
        except RunCancelled:
            self.do_all(op.get("catch", []))
            raise

    def _function(self, op: Op) -> Any:
        name = op["name"]
        self.append(f"run {name} {self._ctx.step_key}")
        if "gate" in op:
            self._pass_gate(op["gate"])
        if "inner" in op:
            self._do(op["inner"])
        if "fail" in op:
            lines = Path(self._file).read_text().splitlines()
            if sum(line.startswith(f"run {name} ") for line in lines) <= op["fail"]:
                raise (PermanentFailure if op.get("permanent") else Failure)(f"{name} broke")
        return "x" * op["bytes"] if "bytes" in op else op.get("value")

    def _pass_gate(self, gate: str) -> None:
        while not Path(f"{self._file}.{gate}").exists():
            if self._ctx.wait_cancelled(TICK):
                raise Failure(f"stopped at the gate {gate}")
