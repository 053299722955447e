"""The servers and workers that a comparison starts."""

import os
import socket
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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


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
    port = free_port()
    with tempfile.TemporaryDirectory() as directory, running(command(port, directory)):
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"


def duely_servers(programs: Path) -> dict[str, list[str]]:
    """The command of each kind, by its name in a table."""
    services = ["--etcd", os.environ["DUELY_TEST_ETCD"], "--kafka", os.environ["DUELY_TEST_KAFKA"]]
    master = [str(programs / "duely-master"), *services, "--cluster", f"b{uuid.uuid4().hex[:12]}"]
    serve = [str(programs / "duely"), "serve", "--insecure", "--slots", "0"]
    return {"Duely, on Kafka and etcd": master, "`duely serve`": serve}


@contextmanager
def duely(server: list[str]) -> Iterator[Client]:
    """Runs a server that has the jobs, and no worker yet."""

    def command(port: int, directory: str) -> list[str]:
        return [*server, "--listen", f"127.0.0.1:{port}", "--data-dir", directory]

    with serving(command) as address, Client(address) as client:
        os.environ["DUELY_SERVER"] = address
        with duely_jobs.app.worker() as worker:
            worker.wait_ready(60)
        yield client
