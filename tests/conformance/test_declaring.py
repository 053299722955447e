"""Jobs that the sample's code declares."""

import json

import pytest

from harness.api import state
from harness.waiting import eventually


@pytest.fixture
def declare(api, launch):
    def declare(job, **env):
        place = {"DUELY_SERVER": api.address, "DUELY_NAMESPACE": api.namespace}
        return launch(SAMPLE_JOB=json.dumps(job), **place, **env)

    return declare


def test_a_declared_job_is_applied_under_its_owner_and_fires(api, declare):
    job = {"name": "tick", "schedule": {"every": "200ms"}, "retry": {"attempts": 3}, "lock": "k"}
    declare(job, SAMPLE_OWNER="shop").wait_healthy()
    [stored] = api.call("ListJobs")["jobs"]
    assert (stored["name"], stored["owner"]) == ("tick", "shop")
    assert (stored["spec"]["retry"]["attempts"], stored["spec"]["lock"]) == (3, "k")
    done = {"states": ["RUN_STATE_SUCCEEDED"]}
    runs = eventually("a run", lambda: api.call("ListRuns", filter=done)["runs"])
    assert api.result(runs[0]["id"]) == "declared"


def test_a_declared_job_starts_from_an_event_and_waits_for_its_needs(api, declare):
    api.define("pack", run={"handler": "noop"})
    job = {
        "name": "ship",
        "trigger": {"event": "order.paid", "if": "event.n > 0", "params": {"order": "event.id"}},
        "needs": [{"job": "pack", "same": "{order}"}],
        "concurrency": {"limit": 1, "key": "{order}"},
        "on_success": [{"job": "echo"}, {"job": "context"}],
    }
    api.define("echo")
    api.define("context")
    declare(job).wait_healthy()

    def emit(data):
        event = {"name": "order.paid", "data": json.dumps(data)}
        [outcome] = api.call("Emit", event=event)["event"]["outcomes"]
        return outcome

    assert emit({"id": "B", "n": 0})["effect"] == "EVENT_EFFECT_FILTERED"
    run = emit({"id": "A", "n": 1})["run"]
    assert state(api.run(run)) == "queued"
    assert api.call("Why", subject=run)["cause"] == "needs"
    upstream = api.submit("pack", params={"order": "A"})
    assert api.result(run) == "declared"
    ended = api.run(run)
    assert (json.loads(ended["input"]), ended["upstream"]) == ({"id": "A", "n": 1}, [upstream])

    def follow_up(name):
        listed = eventually(name, lambda: api.call("ListRuns", filter={"job": name})["runs"])
        return api.result(listed[0]["id"])

    assert follow_up("echo")["result"] == "declared"
    assert follow_up("context")["params"] == {"order": "A"}


def test_a_handler_gets_an_event_s_data_as_its_input(api, declare):
    api.define("echo", trigger={"event": "noted"})
    declare({"name": "other"})
    data = {"text": "é", "list": [1, None]}
    answer = api.call("Emit", event={"name": "noted", "data": json.dumps(data)})
    assert api.result(answer["event"]["outcomes"][0]["run"]) == data


def test_a_declared_job_runs_on_the_queue_of_its_worker(api, declare):
    declare({"name": "send"}, DUELY_QUEUE="mail").wait_healthy()
    assert api.result(api.submit("send")) == "declared"


@pytest.mark.parametrize(
    ("fields", "named"),
    [({"schedule": {"cron": "61 * * * *"}}, "schedule.cron"), ({"timout": "1s"}, "timout")],
    ids=["value", "field"],
)
def test_a_bad_declaration_fails_at_start_with_its_function_and_field(api, declare, fields, named):
    refusal = declare({"name": "nightly", **fields}).refusal()
    assert any("declared" in line and named in line for line in refusal.splitlines())
    assert api.call("ListJobs")["jobs"] == []


def test_a_warning_about_a_declared_job_is_logged(declare):
    worker = declare({"name": "noon", "schedule": {"cron": "0 15 10 ? * 2-6"}})
    worker.wait_healthy()
    worker.wait_log("Quartz")


def test_the_job_of_another_application_is_taken_over_only_on_request(api, declare):
    declare({"name": "nightly"}, SAMPLE_OWNER="shop").wait_healthy()
    assert "shop" in declare({"name": "nightly"}, SAMPLE_OWNER="bank").refusal()
    declare({"name": "nightly"}, SAMPLE_OWNER="bank", SAMPLE_TAKE_OVER="1").wait_healthy()
    assert api.call("GetJob", name="nightly")["job"]["owner"] == "bank"
