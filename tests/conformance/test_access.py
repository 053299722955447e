"""Tokens and TLS."""

import pytest

from harness import servers
from harness.api import Api
from harness.script import step, wait

ADMIN_TOKEN = "the-operator-s-own-admin-token"


@pytest.fixture(scope="module")
def guarded_server(programs, ports, tmp_path_factory):
    directory = tmp_path_factory.mktemp("guarded")
    authority = servers.make_certificates(directory)
    tls = [f"--tls-{part}={directory / part}.pem" for part in ["ca", "cert", "key"]]
    admin = Api(ports.address(), token=ADMIN_TOKEN, tls_ca=authority)
    with servers.dev(programs, directory, admin, *tls) as server:
        yield server


@pytest.fixture
def api(guarded_server):
    return guarded_server.new_namespace()


@pytest.fixture
def settings(api):
    """The variables of a worker with a token for the test's namespace."""
    token = api.post(
        "CreateToken", name=api.namespace, role="ROLE_WORKER", namespaces=[api.namespace]
    )
    return {
        "DUELY_SERVER": api.address,
        "DUELY_NAMESPACE": api.namespace,
        "DUELY_TLS_CA": str(api.tls_ca),
        "DUELY_TOKEN": token["secret"],
    }


def test_the_stream_and_the_reads_of_a_map_use_tls_and_the_token(api, launch, settings):
    worker = launch(**settings)
    run = api.start("squares", {"count": 4}, mode="map_reduce")
    assert api.result(run) == {"sum": 14, "failed": 0}
    assert settings["DUELY_TOKEN"] not in worker.log()


def test_steps_and_large_values_use_tls_and_the_token(api, launch, settings, script):
    launch(**settings)
    run = script.start(step("big", bytes=100_000, length=True), wait("go"))
    api.resume(run, "go")
    assert api.result(run) == [100_000, None]


def test_a_worker_with_a_wrong_token_exits_and_says_why(launch, settings):
    assert "token" in launch(**settings | {"DUELY_TOKEN": "not-a-token"}).refusal()


def test_a_token_reaches_only_its_namespace(guarded_server, launch, settings):
    other = guarded_server.new_namespace()
    assert other.namespace in launch(**settings | {"DUELY_NAMESPACE": other.namespace}).refusal()
    assert other.call("ListWorkers")["workers"] == []


def test_a_server_with_a_foreign_certificate_is_not_trusted(api, launch, settings, tmp_path):
    foreign = servers.make_certificates(tmp_path / "foreign")
    worker = launch(**settings | {"DUELY_TLS_CA": str(foreign)})
    worker.wait_log("certificate")
    assert not worker.is_healthy()
    assert api.call("ListWorkers")["workers"] == []


def test_a_revoked_token_shuts_the_worker_out_but_does_not_end_it(api, launch, settings):
    worker = launch(**settings)
    worker.wait_healthy()
    api.post("RevokeToken", name=api.namespace)
    worker.wait_log("revoked")
    worker.wait_unhealthy()
