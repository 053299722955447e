"""Measures a Python worker's round trip and drain rate, on Duely and on Celery.

It takes the directory of Duely's programs, and prints a table in Markdown.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duely_jobs

from duely import Client

BACKLOG = 10_000
WARM_UP = 300
CALLS = 1_000
ROUNDS = 3

Figures = tuple[float, float, float]
"""The round trip's median and 99th percentile in milliseconds, and the tasks drained a second."""


@contextmanager
def running(command: Sequence[str]) -> Iterator[None]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=Path(__file__).parent, stdout=log, stderr=log)
        try:
            yield
        except BaseException:
            log.seek(0)
            sys.stderr.buffer.write(log.read()[-4000:])
            raise
        finally:
            process.terminate()
            process.wait()


@contextmanager
def serving(command: Callable[[int, str], Sequence[str]]) -> Iterator[str]:
    """Starts a server, given a port and a directory, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory, running(command(port, directory)):
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"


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
    def command(port: int, directory: str) -> list[str]:
        return [*server, "--listen", f"127.0.0.1:{port}", "--data-dir", directory]

    with serving(command) as address, Client(address) as client:
        os.environ["DUELY_SERVER"] = address
        with duely_jobs.app.worker() as worker:
            worker.wait_ready(60)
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
    programs = Path(sys.argv[1]).resolve()
    services = ["--etcd", os.environ["DUELY_TEST_ETCD"], "--kafka", os.environ["DUELY_TEST_KAFKA"]]
    master = [str(programs / "duely-master"), *services, "--cluster", f"b{uuid.uuid4().hex[:12]}"]
    serve = [str(programs / "duely"), "serve", "--insecure", "--slots", "0"]
    print("| | Round trip: median, ms | p99, ms | Drain, a second |\n|---|---|---|---|")
    row("Duely, on Kafka and etcd", on_duely(master))
    row("`duely serve`", on_duely(serve))
    row("Celery, on Redis", on_celery())


if __name__ == "__main__":
    main()
