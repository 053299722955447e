"""What a handler gets, and what becomes of what it gives."""

from datetime import datetime, timedelta

import pytest

from harness.api import attempt_states

pytestmark = pytest.mark.shared_worker

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_values_come_back_unchanged(api):
    api.define("echo")
    nested = {"text": 'é 日本 😀 "\\\n\0', "list": [1, -2.5, None, True], "empty": {}}
    for value in [None, 0, False, "", [], 2**53 - 1, nested]:
        assert api.result(api.submit("echo", value)) == value


def test_input_that_is_not_json_is_a_string(api):
    api.define("echo")
    assert api.result(api.submit("echo", input="{not json")) == "{not json"


def test_noop_succeeds(api):
    assert api.result(api.start("noop")) is None


def test_input_of_the_wrong_type_fails_for_good(api):
    api.define("add", retry={"attempts": 3})
    assert api.result(api.submit("add", {"a": 2, "b": 40})) == 42
    for wrong in [{"a": 2}, {"a": 2, "b": "forty"}, None]:
        assert "input" in api.error(api.submit("add", wrong))


def test_the_context_describes_the_attempt(api):
    api.define("report", run={"handler": "context"}, params={"region": "eu", "day": "mon"})
    traceparent = f"00-{TRACE_ID}-00f067aa0ba902b7-01"
    run = api.submit("report", params={"day": "fri"}, traceparent=traceparent)
    context = api.result(run)
    assert context.pop("traceparent").startswith(f"00-{TRACE_ID}-")
    assert context == {
        "job": "report",
        "run_id": run,
        "task": "main",
        "task_key": api.call("ListTasks", id=run)["tasks"][0]["key"],
        "attempt_number": 1,
        "params": {"region": "eu", "day": "fri"},
        "shard": 0,
        "shards": 1,
        "step_name": None,
        "fencing_token": None,
    }


def test_a_failure_is_retried_unless_it_is_permanent(api):
    api.define("fail", retry={"attempts": 3, "backoff": "10ms"})
    run = api.wait(api.submit("fail", {"message": "no stock"}), "failed")
    assert attempt_states(run) == ["failed"] * 3
    assert all("no stock" in attempt["error"] for attempt in run["attempts"])
    assert "no card" in api.error(api.submit("fail", {"message": "no card", "permanent": True}))


def test_a_failure_can_ask_for_a_wait(api):
    failure = {"message": "busy", "retry_after_ms": 1000}
    run = api.start("fail", failure, retry={"attempts": 2, "backoff": "10ms"})
    first, second = api.wait(run, "failed")["attempts"]
    wait = datetime.fromisoformat(second["due"]) - datetime.fromisoformat(first["started"])
    # The first time is the worker's, moved onto the leader's clock, so it is not exact.
    assert wait > timedelta(milliseconds=800)


def test_a_crash_fails_only_its_own_attempt(api, trace):
    held = api.start("hold", trace.input())
    trace.wait("started")
    run = api.wait(api.start("crash", retry={"attempts": 2, "backoff": "10ms"}), "failed")
    assert ["boom" in attempt["error"] for attempt in run["attempts"]] == [True, True]
    trace.go()
    assert api.result(held)["attempt_number"] == 1


def test_a_result_that_is_not_json_fails_for_good(api):
    assert "JSON" in api.error(api.start("not_json", retry={"attempts": 3}))
    assert api.result(api.start("echo", 1)) == 1


def test_only_a_success_saves_state(api):
    api.define("count", stateful=True)
    assert [api.result(api.submit("count", {})) for _ in range(2)] == [1, 2]
    api.wait(api.submit("count", {"fail": True}), "failed")
    assert api.result(api.submit("count", {})) == 3


def test_each_of_many_runs_gets_its_own_result_in_one_attempt(api):
    api.define("echo")
    runs = [{"job": "echo", "input": str(number)} for number in range(100)]
    ended = [api.wait(run["id"], "succeeded") for run in api.call("Submit", runs=runs)["runs"]]
    assert [(run["result"], run["attempt_count"]) for run in ended] == [
        (run["input"], 1) for run in runs
    ]
