"""Measures a workflow of ten durable steps on Duely, Restate and DBOS.

It takes the directory of Duely's programs and the seconds of one measurement, and prints a table in
Markdown.
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dbos_jobs
import duely_jobs
import restate_jobs
from servers import duely, duely_servers, running

STEPS = 10
CALLERS = 64
# The share of each measurement that is left out at its start.
WARM_UP = 0.25

Count = Callable[[int], int]
"""Runs a workflow of this many steps, each of which adds 1, and gives the sum."""


def calls(count: Count, until: float) -> list[tuple[float, float]]:
    """When each call of one caller began and ended."""
    spans = []
    while (began := time.perf_counter()) < until:
        total = count(STEPS)
        assert total == STEPS, total
        spans.append((began, time.perf_counter()))
    return spans


def measure(count: Count, callers: int, seconds: float) -> tuple[list[float], float]:
    """The milliseconds of each call after the warm-up, and the steps a second in that time."""
    end = time.perf_counter() + seconds
    warm = end - seconds * (1 - WARM_UP)
    with ThreadPoolExecutor(callers) as pool:
        each = list(pool.map(partial(calls, count), [end] * callers))
    spans = [(began, ended) for own in each for began, ended in own if ended > warm]
    # Slow calls end in waves, so one that lies partly outside the time counts for its part within.
    shares = ((min(ended, end) - max(began, warm)) / (ended - began) for began, ended in spans)
    return [(ended - began) * 1000 for began, ended in spans], STEPS * sum(shares) / (end - warm)


def row(name: str, count: Count, seconds: float) -> None:
    # The first call waits for the worker to start.
    count(STEPS)
    times, _ = measure(count, 1, seconds)
    _, rate = measure(count, CALLERS, seconds)
    percentiles = statistics.quantiles(times, n=100, method="inclusive")
    print(f"| {name} | {percentiles[49]:.1f} | {percentiles[98]:.1f} | {rate:,.0f} |", flush=True)


def main() -> None:
    programs, seconds = Path(sys.argv[1]).resolve(), float(sys.argv[2])
    print("| | Ten steps: median, ms | p99, ms | Steps a second |\n|---|---|---|---|")
    for name, server in duely_servers(programs).items():
        with duely(server) as client, running(duely_jobs.COMMAND):
            row(name, partial(client.call, duely_jobs.count), seconds)
    with restate_jobs.launched() as count:
        row("Restate, with its Node SDK", count, seconds)
    with dbos_jobs.launched() as count:
        row("DBOS, on PostgreSQL", count, seconds)


if __name__ == "__main__":
    main()
