"""Duely's side. As a program, it is the worker."""

import itertools
import operator
import sys
import time
from functools import partial

import measures
from measures import Figure, Stamp
from servers import running

from duely import App, AsyncContext, Client, Context, NewRun

BACKLOG = 30_000
SLOTS = 1_000
_COMMAND = [sys.executable, __file__]

app = App("bench")
_begun = itertools.count()


@app.job()
def stamp(ctx: Context) -> Stamp:
    return next(_begun), time.time()


@app.job()
def count(ctx: Context, steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = ctx.step("add", operator.add, total, 1)
    return total


async def _add(total: int) -> int:
    return total + 1


@app.job()
async def count_async(ctx: AsyncContext, steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = await ctx.step("add", _add, total)
    return total


def declare() -> None:
    with app.worker() as worker:
        worker.wait_ready(60)


def measure(client: Client, workflow: str, work: str) -> Figure:
    if work == "drain":
        batches = [client.submit_all([NewRun(stamp)] * 10_000) for _ in range(BACKLOG // 10_000)]
        first, last = (partial(client.result, run.id) for run in (batches[0][0], batches[-1][-1]))
        with running(_COMMAND):
            return measures.drain(first, last, BACKLOG)
    with running(_COMMAND):
        if work == "round-trip":
            return measures.one_by_one(partial(client.call, stamp))
        return measures.steps(work, partial(client.call, workflow))


if __name__ == "__main__":
    app.run(slots=SLOTS)
