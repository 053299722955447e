"""Duely's side. As a program, it is the worker."""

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


def store(client: Client, count: int) -> list[Callable[[], float]]:
    runs = client.submit_all([NewRun(now)] * count)
    return [partial(client.result, run.id, returns=float) for run in runs]


if __name__ == "__main__":
    app.run()
