"""One workflow in each way that a worker runs a handler. A process of the pool imports them."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from duely import App, RunCancelled, StepFailedError

app = App("flows")
LARGE = 300_000


@dataclass
class Order:
    witness: str
    text: str


@dataclass
class Charge:
    text: str


def note(order, what):
    with Path(order.witness).open("a") as file:
        file.write(f"{what} {os.getpid()}\n")


def charge(order) -> Charge:
    note(order, "charge")
    return Charge(order.text)


def decline(order):
    note(order, "decline")
    raise ValueError("declined")


@app.job()
def echo(ctx, text: str) -> str:
    return text


def plain(ctx, order: Order) -> str:
    with ThreadPoolExecutor() as pool:
        declined = pool.submit(ctx.step, "decline", decline, order)
        paid = ctx.step("charge", charge, order)
    assert isinstance(declined.exception(), StepFailedError)
    try:
        more, _ = ctx.gather(lambda: ctx.wait_for("go"), lambda: ctx.sleep("nap", 0.01))
    except RunCancelled:
        ctx.step("refund", note, order, "refund")
        raise
    return ctx.call("echo", echo, paid.text + more)


async def awaited(ctx, order: Order) -> str:
    declined, paid = await asyncio.gather(
        ctx.step("decline", decline, order),
        ctx.step("charge", charge, order),
        return_exceptions=True,
    )
    assert isinstance(declined, StepFailedError)
    try:
        more, _ = await asyncio.gather(ctx.wait_for("go"), ctx.sleep("nap", 0.01))
    except RunCancelled:
        await ctx.step("refund", note, order, "refund")
        raise
    child = await ctx.start("echo", echo, paid.text + more)
    return await child.result()


WAYS = ["thread", "loop", "process", "process-loop"]
for name, function in zip(WAYS, [plain, awaited] * 2, strict=True):
    app.job(name, process=name.startswith("process"))(function)
