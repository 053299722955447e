"""Measures a Python worker's round trip and drain rate, on Duely and on Celery.

It takes the directory of Duely's programs, and prints a table in Markdown.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import duely_jobs
from servers import duely, duely_servers, running, serving

BACKLOG = 10_000
WARM_UP = 300
CALLS = 1_000
ROUNDS = 3

Figures = tuple[float, float, float]
"""The round trip's median and 99th percentile in milliseconds, and the tasks drained a second."""


def measure(
    worker: Sequence[str],
    store: Callable[[int], list[Callable[[], float]]],
    call: Callable[[], object],
) -> Figures:
    """Each task returns the time at which it ran."""
    backlog = store(BACKLOG)
    with running(worker):
        # Reading the other results now would take the processor from the worker.
        last = backlog[-1]()
        times = [last, *(result() for result in backlog[:-1])]
        trips = []
        for _ in range(WARM_UP + CALLS):
            began = time.perf_counter()
            call()
            trips.append((time.perf_counter() - began) * 1000)
    percentiles = statistics.quantiles(trips[WARM_UP:], n=100)
    return percentiles[49], percentiles[98], BACKLOG / (max(times) - min(times))


def on_duely(server: list[str]) -> list[Figures]:
    with duely(server) as client:
        return [
            measure(
                duely_jobs.COMMAND,
                lambda count: duely_jobs.store(client, count),
                lambda: client.call(duely_jobs.now),
            )
            for _ in range(ROUNDS)
        ]


def on_celery() -> list[Figures]:
    def redis(port: int, directory: str) -> list[str]:
        # Kafka does not wait for the disk, so Redis does not have to either.
        storage = ["--dir", directory, "--save", "", "--appendonly", "yes", "--appendfsync", "no"]
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(port), *storage]

    with serving(redis) as address:
        os.environ["BENCH_REDIS"] = f"redis://{address}"
        import celery_jobs

        return [
            measure(celery_jobs.COMMAND, celery_jobs.store, lambda: celery_jobs.now.delay().get())
            for _ in range(ROUNDS)
        ]


def row(name: str, rounds: list[Figures]) -> None:
    print(f"{name}: {rounds}", file=sys.stderr)
    median, p99, rate = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {name} | {median:.1f} | {p99:.1f} | {rate:,.0f} |", flush=True)


def main() -> None:
    print("| | Round trip: median, ms | p99, ms | Drain, a second |\n|---|---|---|---|")
    for name, server in duely_servers(Path(sys.argv[1]).resolve()).items():
        row(name, on_duely(server))
    row("Celery, on Redis", on_celery())


if __name__ == "__main__":
    main()
