"""The Python SDK's sample worker. `tests/conformance/README.md` says what each handler must do."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import steps
from duely import App, AttemptStopped, Context, Failure, PermanentFailure

TICK = 0.02
FAILING_ITEM = 13

logger = logging.getLogger("sample")
logger.setLevel(logging.INFO)
app = App(
    os.environ.get("SAMPLE_OWNER", "sample"),
    take_over=os.environ.get("SAMPLE_TAKE_OVER") == "1",
)


def declared(ctx: Context) -> str:
    return "declared"


if "SAMPLE_JOB" in os.environ:
    app.job(**json.loads(os.environ["SAMPLE_JOB"]))(declared)


@app.handler()
def echo(ctx: Context, value: Any) -> Any:
    return value


@dataclass
class Pair:
    a: int
    b: int


@app.handler()
async def add(ctx: Context, pair: Pair) -> int:
    return pair.a + pair.b


@app.handler()
def context(ctx: Context) -> dict[str, Any]:
    return {
        "job": ctx.job,
        "run_id": ctx.run_id,
        "task": ctx.task,
        "task_key": ctx.task_key,
        "attempt_number": ctx.attempt_number,
        "params": dict(ctx.params),
        "shard": ctx.shard,
        "shards": ctx.shards,
        "step_name": ctx.step_name,
        "fencing_token": ctx.fencing_token,
        "traceparent": ctx.traceparent,
    }


@dataclass
class Fail:
    message: str
    permanent: bool = False
    retry_after_ms: int = 0


@app.handler()
def fail(ctx: Context, how: Fail) -> None:
    if how.permanent:
        raise PermanentFailure(how.message)
    raise Failure(how.message, retry_after=how.retry_after_ms / 1000)


@app.handler()
def crash(ctx: Context) -> None:
    raise RuntimeError("boom")


@app.handler()
def not_json(ctx: Context) -> Any:
    return object()


@dataclass
class Text:
    bytes: int


@app.handler()
def text(ctx: Context, wanted: Text) -> str:
    return "x" * wanted.bytes


@dataclass
class Log:
    text: str
    times: int


@app.handler()
def log(ctx: Context, lines: Log) -> None:
    for number in range(lines.times):
        logger.info("%d %s", number, lines.text)


@dataclass
class Secret:
    name: str
    fail: bool = False


@app.handler()
def secret(ctx: Context, wanted: Secret) -> dict[str, Any]:
    value = ctx.secret(wanted.name)
    logger.info("secret %s", value)
    if wanted.fail:
        raise Failure(f"secret {value}")
    return {"value": value, "length": len(value)}


@dataclass
class Count:
    fail: bool = False


@app.handler()
def count(ctx: Context, how: Count) -> int:
    state: int = (ctx.state or 0) + 1
    ctx.set_state(state)
    if how.fail:
        raise Failure("told to fail")
    return state


@dataclass
class Span:
    ms: int


@app.handler()
def spin(ctx: Context, span: Span) -> None:
    end = time.monotonic() + span.ms / 1000
    while time.monotonic() < end:
        pass


@app.handler()
async def block(ctx: Context, span: Span) -> None:
    time.sleep(span.ms / 1000)


@dataclass(kw_only=True)
class Trace:
    """The file through which a test watches and steers a handler."""

    file: str

    def append(self, line: str) -> None:
        with open(self.file, "a") as file:
            file.write(f"{line}\n")

    def is_told(self, order: str) -> bool:
        return Path(f"{self.file}.{order}").exists()


@dataclass(kw_only=True)
class Hold(Trace):
    lock: str | None = None
    checkpoint: Any = None
    progress: float | None = None
    ticks: bool = False


@app.handler()
def hold(ctx: Context, how: Hold) -> dict[str, Any] | None:
    how.append("started")
    checkpoint, lock = ctx.checkpoint, None
    if how.lock is not None:
        try:
            lock = ctx.lock(how.lock).acquire()
        except AttemptStopped:
            how.append("stopped")
            raise
        how.append(f"locked {lock.fencing_token}")
    if how.checkpoint is not None and checkpoint is None:
        ctx.save_checkpoint(how.checkpoint)
    if how.progress is not None:
        ctx.progress(how.progress, "holding")
        logger.info("holding")

    while not ctx.wait_cancelled(TICK):
        if lock is not None and how.is_told("release"):
            lock.release()
            lock = None
            how.append("released")
        if how.is_told("go"):
            how.append("done")
            return {
                "attempt_number": ctx.attempt_number,
                "fencing_token": ctx.fencing_token,
                "checkpoint": checkpoint,
            }
        if how.ticks:
            ctx.progress(0.5)
    how.append("stopped")
    return None


@app.handler(process=True)
def deaf(ctx: Context, trace: Trace) -> None:
    trace.append("started")
    time.sleep(3600)


@dataclass(kw_only=True)
class TwoLocks(Trace):
    first: str
    second: str


@app.handler()
async def lock_twice(ctx: Context, locks: TwoLocks) -> list[int]:
    async with ctx.lock(locks.first) as first:
        locks.append("locked")
        while not locks.is_told("go"):
            await asyncio.sleep(TICK)
        async with ctx.lock(locks.second) as second:
            return [first.fencing_token, second.fencing_token]


@app.handler()
def squares(ctx: Context, item: int) -> int:
    if item == FAILING_ITEM:
        raise PermanentFailure(f"the item {item} always fails")
    return item * item


@app.handler()
def squares_batched(ctx: Context, items: list[int]) -> list[int]:
    return [item * item for item in items]


@dataclass
class Split:
    count: int


@app.split(squares)
@app.split(squares_batched)
def split(ctx: Context, wanted: Split) -> Iterator[int]:
    yield from range(wanted.count)


@app.reduce(squares)
@app.reduce(squares_batched)
def reduce(ctx: Context) -> dict[str, int]:
    total = failed = 0
    for outcome in ctx.outcomes(int, int):
        if outcome.succeeded:
            total += outcome.result or 0
        else:
            failed += 1
    return {"sum": total, "failed": failed}


app.handler()(steps.exact)
app.handler()(steps.script)

if __name__ == "__main__":
    app.run()
