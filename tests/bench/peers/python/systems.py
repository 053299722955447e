"""Each system under comparison: how it starts, and who measures it."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duely_jobs
import measures
import servers
from measures import Figure

from duely import Client

_HERE = Path(__file__).parent
_NODE = str(_HERE.parent / "node/run.sh")
_NOOP_JOBS = {"round-trip": "noop", "ten-steps": "ten-noops"}

Once = Callable[[str], Figure]
"""Measures one round of the work that it is given."""


@dataclass(frozen=True)
class System:
    title: str
    start: Callable[[Path], AbstractContextManager[Once]]
    """Takes the directory of Duely's programs."""


def warm_up(programs: Path) -> None:
    with _kafka(programs):
        _output(str(programs / "duely"), "bench", "--runs", "50000", "--rate", "5000")


def _output(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _node(*arguments: str) -> Figure:
    line = json.loads(_output(_NODE, *arguments))
    return Figure(line["rate"]) if "rate" in line else Figure(line["p50_ms"], line["p99_ms"])


@contextmanager
def _master(programs: Path, services: list[str]) -> Iterator[None]:
    with servers.duely([str(programs / "duely-master"), *services]):
        yield


@contextmanager
def _python_on(server: AbstractContextManager[None], workflow: str) -> Iterator[Once]:
    with server, Client() as client:
        duely_jobs.declare()
        yield partial(duely_jobs.measure, client, workflow)


def _python(workflow: str, programs: Path) -> AbstractContextManager[Once]:
    return _python_on(_master(programs, servers.services()), workflow)


def _serve(programs: Path) -> AbstractContextManager[Once]:
    serve = [str(programs / "duely"), "serve", "--insecure", "--slots", "0"]
    return _python_on(servers.duely(serve), "count")


@contextmanager
def _typescript(programs: Path) -> Iterator[Once]:
    with _master(programs, servers.services()):
        yield partial(_node, "duely")


@contextmanager
def _kafka(programs: Path) -> Iterator[Once]:
    services = servers.services()
    worker = [str(programs / "duely-worker"), *services, "--slots", "2000"]
    with _master(programs, services), servers.running(worker):
        _output(str(programs / "duely"), "apply", "-f", str(_HERE / "noop.yaml"))
        # The worker has its Kafka partitions once this has gone through.
        with Client() as client:
            client.call("noop", timeout=60)
        yield lambda work: _node("duely", "job", _NOOP_JOBS[work])


@contextmanager
def _celery(_: Path) -> Iterator[Once]:
    with servers.redis():
        import celery_jobs  # It reads Redis's address.

        yield celery_jobs.measure


@contextmanager
def _bullmq(_: Path) -> Iterator[Once]:
    with servers.redis():
        yield partial(_node, "bullmq")


@contextmanager
def _restate(_: Path) -> Iterator[Once]:
    with servers.restate(_output(_NODE, "restate-server").strip()):
        yield partial(_node, "restate")


@contextmanager
def _dbos(_: Path) -> Iterator[Once]:
    import dbos_jobs  # It takes seconds to import.

    with dbos_jobs.launched() as count:
        yield lambda work: measures.steps(work, count)


ALL = {
    "python": System("Python", partial(_python, "count")),
    "python-async": System("Python, `async def`", partial(_python, "count_async")),
    "serve": System("Python, on `duely serve`", _serve),
    "celery": System("Celery", _celery),
    "typescript": System("TypeScript", _typescript),
    "bullmq": System("BullMQ", _bullmq),
    "kafka": System("`duely-worker`, from a job file", _kafka),
    "restate": System("Restate", _restate),
    "dbos": System("DBOS", _dbos),
}
