"""Tokens and TLS."""

import json
from dataclasses import replace

import pytest

from harness import servers
from harness.api import Api, ApiError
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


def test_a_declared_trigger_reaches_no_further_than_the_token(
    guarded_server, api, launch, settings
):
    def declare(trigger):
        return launch(**settings, SAMPLE_JOB=json.dumps({"name": "watch", "trigger": trigger}))

    other = guarded_server.new_namespace()
    other.define("payroll")
    other.post("PutNamespace", name=other.namespace, kafka_topics={"names": ["salaries"]})
    foreign_secret = {"scheme": "github", "secret": f"../{other.namespace}/hook"}
    assert "no job" in declare({"job": "payroll"}).refusal()
    assert "trigger.webhook.secret" in declare({"webhook": foreign_secret}).refusal()
    # An admin may yet allow the topic, so this worker keeps trying.
    reader = declare({"kafka": {"topic": "salaries"}})
    reader.wait_log("may not read")
    assert not reader.is_healthy()
    assert api.call("ListJobs")["jobs"] == []

    declare({"event": "paid"}).wait_healthy()
    assert other.call("Emit", event={"name": "paid"})["event"]["outcomes"] == []
    with pytest.raises(ApiError, match="operator"):
        replace(api, token=settings["DUELY_TOKEN"]).call("Emit", event={"name": "paid"})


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
