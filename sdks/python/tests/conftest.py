import os
import subprocess
import sys
import textwrap
import uuid

import pytest
from support import Process, free_address, program, ready, until

from duely import App


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("DUELY_") and not name.startswith(("DUELY_TEST_", "DUELY_PROGRAM")):
            monkeypatch.delenv(name)


@pytest.fixture
def app():
    return App("test")


@pytest.fixture
def spawn(tmp_path):
    """Starts a program in the test's directory, and kills it when the test ends."""
    processes = []

    def start(*command, **variables):
        processes.append(Process(command, tmp_path, tmp_path / f"{len(processes)}.log", variables))
        return processes[-1]

    yield start
    for process in reversed(processes):
        process.kill()
        process.wait()
        print(f"--- {process.args}\n{process.output[-3000:]}")


@pytest.fixture
def script(tmp_path, spawn):
    """Starts Python on a source text."""

    def start(source, **variables):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        return spawn(sys.executable, "main.py", **variables)

    return start


@pytest.fixture
def master(tmp_path, spawn):
    """Starts a master of this test's cluster, on real etcd and Kafka."""
    common = ["--etcd", os.environ["DUELY_TEST_ETCD"], "--kafka", os.environ["DUELY_TEST_KAFKA"]]
    common += ["--cluster", f"py{uuid.uuid4().hex[:12]}", "--dispatch-partitions", "1"]

    def start(name):
        address = free_address()
        flags = ["--name", name, "--listen", address, "--data-dir", tmp_path / name]
        process = spawn(program("duely-master"), *common, *flags)
        process.address = address
        until(lambda: ready(address))
        return process

    return start


@pytest.fixture
def certificate(tmp_path):
    """A key, and a certificate for `duely.test` that is its own authority."""
    key, pem = tmp_path / "key.pem", tmp_path / "cert.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = "-subj /CN=duely.test -addext subjectAltName=DNS:duely.test"
    command = [*f"{request} {names}".split(), "-keyout", key, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    return key, pem
