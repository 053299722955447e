"""Celery's side. Like Duely, it keeps results, and acknowledges a task only when it has ended."""

import itertools
import os
import sys
import time

import measures
from celery import Celery
from measures import Figure, Stamp
from servers import running

BACKLOG = 3_000

app = Celery(__name__, broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.task_acks_late = True
app.conf.worker_prefetch_multiplier = 256

# The solo pool runs tasks in the worker's own process, with none of the prefork pool's pipes.
_COMMAND = [sys.executable, "-m", "celery", "--app", __name__, "worker", "--pool", "solo"]
_COMMAND += ["--loglevel", "error", "--without-gossip", "--without-mingle", "--without-heartbeat"]

_begun = itertools.count()


def _stamp() -> Stamp:
    return next(_begun), time.time()


stamp = app.task(name="stamp")(_stamp)


def measure(work: str) -> Figure:
    if work == "drain":
        first = stamp.delay()
        for _ in range(BACKLOG - 2):
            stamp.delay()
        last = stamp.delay()
        with running(_COMMAND):
            return measures.drain(first.get, last.get, BACKLOG)
    with running(_COMMAND):
        return measures.one_by_one(lambda: stamp.delay().get())
