"""Duely's own programs."""

import contextlib
import os
import subprocess
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.api import Api
from harness.process import Process
from harness.waiting import eventually


class Server(Process):
    """A program that serves the API."""

    def __init__(self, command: list[str], directory: Path, name: str, api: Api) -> None:
        self.name = name
        self.api = api
        flags = ["--name", name, "--listen", api.address, "--data-dir", str(directory / name)]
        env = {"DUELY_ADMIN_TOKEN": api.token} if api.token else {}
        super().__init__([*command, *flags], directory / f"{name}.log", env)

    def wait_leader(self) -> str:
        def leader() -> str:
            assert self.is_running, self.log()
            return self.api.leader()

        return eventually(f"{self.name} to know a leader", leader)

    def new_namespace(self) -> Api:
        name = unique_name()
        self.api.post("PutNamespace", name=name)
        return replace(self.api, namespace=name)


def unique_name() -> str:
    return f"t{uuid.uuid4().hex[:12]}"


@contextlib.contextmanager
def dev(programs: Path, directory: Path, api: Api, *flags: str) -> Iterator[Server]:
    """Runs `duely dev`. Its own worker serves only the namespace `default`."""
    server = Server([str(programs / "duely"), "dev", *flags], directory, "dev", api)
    try:
        server.wait_leader()
        yield server
    finally:
        server.kill()


def master(programs: Path, directory: Path, cluster: str, name: str, address: str) -> Server:
    """Starts a master on the etcd and Kafka of `scripts/services.sh`."""
    etcd, kafka = os.environ.get("DUELY_TEST_ETCD"), os.environ.get("DUELY_TEST_KAFKA")
    assert etcd and kafka, "this test needs etcd and Kafka: use `scripts/services.sh run`"
    command = [str(programs / "duely-master"), "--etcd", etcd, "--kafka", kafka]
    flags = ["--cluster", cluster, "--dispatch-partitions", "1"]
    return Server([*command, *flags], directory, name, Api(address))


def make_certificates(directory: Path) -> Path:
    """Writes `ca.pem`, and from it `cert.pem` and `key.pem` for loopback. Returns the first."""
    directory.mkdir(exist_ok=True)
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
        " -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ]:
        subprocess.run(f"{new} {arguments}".split(), cwd=directory, check=True, capture_output=True)
    return directory / "ca.pem"
