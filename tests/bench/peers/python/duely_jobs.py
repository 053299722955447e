"""Duely's side. As a program, it is the worker."""

import operator
import sys
import time
from collections.abc import Callable
from functools import partial

from duely import App, Client, Context, NewRun

app = App("bench")
COMMAND = [sys.executable, __file__]


@app.job()
def now(ctx: Context) -> float:
    return time.time()


@app.job()
def count(ctx: Context, steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = ctx.step("add", operator.add, total, 1)
    return total


def store(client: Client, backlog: int) -> list[Callable[[], float]]:
    runs = client.submit_all([NewRun(now)] * backlog)
    return [partial(client.result, run.id, returns=float) for run in runs]


if __name__ == "__main__":
    app.run()
