"""Celery's side. Like Duely, it keeps results, and acknowledges a task only when it has ended."""

import os
import sys
import time
from collections.abc import Callable

from celery import Celery

app = Celery(__name__, broker=os.environ["BENCH_REDIS"], backend=os.environ["BENCH_REDIS"])
app.conf.task_acks_late = True
app.conf.worker_prefetch_multiplier = 256

# The solo pool runs tasks in the worker's own process, with none of the prefork pool's pipes.
COMMAND = [sys.executable, "-m", "celery", "--app", __name__, "worker", "--pool", "solo"]
COMMAND += ["--loglevel", "error", "--without-gossip", "--without-mingle", "--without-heartbeat"]


def _now() -> float:
    return time.time()


now = app.task(name="now")(_now)


def store(count: int) -> list[Callable[[], float]]:
    return [now.delay().get for _ in range(count)]
