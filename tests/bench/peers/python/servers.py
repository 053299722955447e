"""The servers that a comparison starts. Each puts its address into the environment."""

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

_START_WAIT = 60

# Kafka does not wait for the disk, so Restate's log does not have to either.
_RESTATE = """
base-dir = "{directory}/data"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {fabric}
default-num-partitions = 2
disable-telemetry = true
log-filter = "warn"
admin.bind-address = "127.0.0.1:{admin}"
ingress.bind-address = "127.0.0.1:{ingress}"
log-server.rocksdb-disable-wal-fsync = true
"""


@contextmanager
def running(command: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=Path(__file__).parent, stdout=log, stderr=log)
        try:
            yield process
        except BaseException:
            log.seek(0)
            sys.stderr.buffer.write(log.read()[-4000:])
            raise
        finally:
            process.terminate()
            process.wait()


def services() -> list[str]:
    """The flags that make a new cluster on etcd and Kafka."""
    etcd, kafka = os.environ["DUELY_TEST_ETCD"], os.environ["DUELY_TEST_KAFKA"]
    return ["--etcd", etcd, "--kafka", kafka, "--cluster", f"b{uuid.uuid4().hex[:12]}"]


@contextmanager
def duely(server: Sequence[str]) -> Iterator[None]:
    def command(port: int, directory: str) -> list[str]:
        return [*server, "--listen", f"127.0.0.1:{port}", "--data-dir", directory]

    with _serving(command) as port:
        os.environ["DUELY_SERVER"] = f"127.0.0.1:{port}"
        yield


@contextmanager
def redis() -> Iterator[None]:
    def command(port: int, directory: str) -> list[str]:
        # Kafka does not wait for the disk, so Redis does not have to either.
        storage = ["--dir", directory, "--save", "", "--appendonly", "yes", "--appendfsync", "no"]
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(port), *storage]

    with _serving(command) as port:
        os.environ["REDIS_URL"] = f"redis://127.0.0.1:{port}"
        yield


@contextmanager
def restate(program: str) -> Iterator[None]:
    admin = _free_port()

    def command(port: int, directory: str) -> list[str]:
        file = Path(directory, "restate.toml")
        ports = {"admin": admin, "ingress": port, "fabric": _free_port()}
        file.write_text(_RESTATE.format(directory=directory, **ports))
        return [program, "--config-file", str(file)]

    with _serving(command, admin) as port:
        os.environ["RESTATE_URL"] = f"http://127.0.0.1:{port}"
        os.environ["RESTATE_ADMIN_URL"] = f"http://127.0.0.1:{admin}"
        yield


@contextmanager
def _serving(command: Callable[[int, str], Sequence[str]], *others: int) -> Iterator[int]:
    """Starts a server, given a port and a directory. It is up when all its ports are open."""
    port, end = _free_port(), time.monotonic() + _START_WAIT
    with tempfile.TemporaryDirectory() as directory, running(command(port, directory)) as process:
        while not all(map(_is_open, (port, *others))):
            if process.poll() is not None or time.monotonic() > end:
                raise RuntimeError(f"this did not start: {process.args!r}")
            time.sleep(0.05)
        yield port


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
