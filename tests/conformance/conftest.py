"""Runs every test once for each sample, in a namespace of its own.

Tests with the mark `shared_worker` harm no worker, so they share one and its namespace.
"""

import contextlib
import functools
import itertools
import shlex
from pathlib import Path

import pytest

from harness import servers
from harness.api import Api
from harness.gateway import Gateway
from harness.process import Ports
from harness.proxy import Proxy
from harness.sample import Sample, Trace
from harness.script import Script

LOG_LINES = 40


def pytest_addoption(parser):
    parser.addoption("--programs", help="the directory with duely and duely-master")
    parser.addoption(
        "--sample",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="a sample worker to test; may be repeated",
    )


def pytest_configure(config):
    samples = config.getoption("--sample")
    if not config.getoption("--programs"):
        raise pytest.UsageError("--programs: give the directory with duely and duely-master")
    if not samples or not all("=" in sample for sample in samples):
        raise pytest.UsageError("--sample: give at least one, as NAME=COMMAND")


def sample_commands(config):
    pairs = (sample.split("=", 1) for sample in config.getoption("--sample"))
    return {name: shlex.split(command) for name, command in pairs}


def pytest_ignore_collect(collection_path, config):
    """The test in three languages concerns no other SDK."""
    concerned = {"go", "java", "typescript"} <= sample_commands(config).keys()
    return True if collection_path.name == "test_languages.py" and not concerned else None


def pytest_generate_tests(metafunc):
    if "command" in metafunc.fixturenames:
        samples = sample_commands(metafunc.config)
        metafunc.parametrize("command", list(samples.values()), ids=list(samples))


@pytest.fixture(scope="session")
def samples(pytestconfig):
    return sample_commands(pytestconfig)


@pytest.fixture(scope="session")
def programs(pytestconfig):
    return Path(pytestconfig.getoption("--programs")).resolve()


@pytest.fixture(scope="session")
def ports():
    with Ports() as ports:
        yield ports


@pytest.fixture(scope="session")
def shared_server(programs, ports, tmp_path_factory):
    with servers.dev(programs, tmp_path_factory.mktemp("server"), Api(ports.address())) as server:
        yield server


@pytest.fixture(scope="session")
def shared_workers(shared_server, ports, tmp_path_factory):
    """Gives a command's sample and its namespace, which tests use one after another."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def shared(*command):
            api = shared_server.new_namespace()
            env = {"DUELY_NAME": "shared", "DUELY_LISTEN": ports.address(), "DUELY_SLOTS": "8"}
            env |= {"DUELY_SERVER": api.address, "DUELY_NAMESPACE": api.namespace}
            sample = Sample(command, tmp_path_factory.mktemp("shared"), env)
            stack.callback(sample.kill)
            return sample, api

        yield shared


@pytest.fixture
def api(request, command, shared_server, shared_workers):
    if not request.node.get_closest_marker("shared_worker"):
        yield shared_server.new_namespace()
        return
    sample, api = shared_workers(*command)
    sample.wait_healthy()
    yield api
    print_log(sample)


def print_log(process):
    print(f"---- end of {process.log_path}", *process.log().splitlines()[-LOG_LINES:], sep="\n")


@pytest.fixture
def own():
    """Makes a process the test's own: it is killed afterwards, and a failure shows its log."""
    processes = []

    def own(process):
        processes.append(process)
        return process

    yield own
    for process in processes:
        process.kill()
        print_log(process)


@pytest.fixture
def launch(command, ports, tmp_path, own):
    """Starts a sample with these variables, and does not wait."""
    numbers = itertools.count(1)

    def launch(**env):
        defaults = {"DUELY_NAME": f"w{next(numbers)}", "DUELY_LISTEN": ports.address()}
        return own(Sample(command, tmp_path, {"DUELY_SLOTS": "4", **defaults, **env}))

    return launch


@pytest.fixture
def join(api, launch):
    """Starts a sample in the test's namespace, and waits until it is healthy."""

    def join(**env):
        sample = launch(**{"DUELY_SERVER": api.address, "DUELY_NAMESPACE": api.namespace, **env})
        sample.wait_healthy()
        return sample

    return join


@pytest.fixture
def worker(join):
    return join()


@pytest.fixture
def proxy(api):
    with contextlib.closing(Proxy(api.address)) as proxy:
        yield proxy


@pytest.fixture
def gateway():
    with contextlib.closing(Gateway()) as gateway:
        yield gateway


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path / "trace")


@pytest.fixture
def other_trace(tmp_path):
    return Trace(tmp_path / "other-trace")


@pytest.fixture
def script(api, tmp_path):
    return Script(api, tmp_path / "script")


@pytest.fixture
def child(api, tmp_path):
    """A second script, whose job is defined, for the first to call."""
    child = Script(api, tmp_path / "child")
    child.define()
    return child
