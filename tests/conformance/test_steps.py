"""Steps are recorded once, and replay by name."""

import json
import time
from decimal import Decimal

import pytest

from harness.api import attempt_states, state
from harness.script import HOUR_MS, op, sleep, step, together, trying, wait

pytestmark = pytest.mark.shared_worker

QUICK_RETRIES = {"attempts": 3, "backoff": "10ms"}


def test_a_replay_gives_the_recorded_values_and_runs_no_step_again(api, script):
    values = [None, 0, False, "", "x" * 300, {"text": 'é 日本 😀 "\\\n', "list": [-2.5, None]}]
    names = [f"s{number}" for number in range(len(values))]
    run = script.start(*map(step, names, values), wait("go"), step("last", 1))
    api.resume(run, "go")
    assert api.result(run) == [*values, None, 1]
    assert script.ran() == [*names, "last"]
    assert script.attempts() == [1, 2]
    assert attempt_states(api.run(run)) == ["suspended", "succeeded"]


def test_a_name_that_is_used_again_is_another_step_with_another_key(api, script):
    run = script.start(step("page", 1), step("page", 2), wait("go"), step("page", 3))
    api.resume(run, "go")
    assert api.result(run) == [1, 2, None, 3]
    assert list(api.steps(run)) == ["page", "page#2", "go", "page#3"]
    task_key = api.call("ListTasks", id=run)["tasks"][0]["key"]
    assert script.keys("page") == [f"{task_key}:{name}" for name in ["page", "page#2", "page#3"]]


def test_each_shard_has_its_own_steps(api, script):
    run = script.start(step("load", 1), sleep("nap", 200), mode="sharded", shards=2)
    assert api.result(run) == [[1, None], [1, None]]
    assert len(set(script.keys("load"))) == len(script.ran()) == 2


def test_concurrent_steps_replay_whatever_order_they_ended_in(api, script):
    slow, quick = [step("slow", 1, gate="slow"), step("then", 2)], [step("quick", 3)]
    run = script.start(together(slow, quick), wait("go"))
    api.wait_step(run, "quick", "succeeded")
    script.open("slow")
    api.resume(run, "go")
    assert api.result(run) == [[[1, 2], [3]], None]
    assert list(api.steps(run)) == ["quick", "slow", "then", "go"]
    assert sorted(script.ran()) == ["quick", "slow", "then"]


@pytest.mark.parametrize(
    "busy", [step("slow", gate="slow"), op("gate", gate="slow")], ids=["in_a_step", "outside"]
)
def test_a_waiting_branch_does_not_suspend_a_busy_one(api, script, busy):
    run = script.start(together([wait("go")], [busy, step("then")]))
    api.wait_step(run, "go", "waiting")
    # Several times as long as a wait may keep its slot.
    time.sleep(0.4)
    assert attempt_states(api.run(run)) == ["running"]
    script.open("slow")
    api.resume(run, "go", 1)
    assert api.result(run) == [[[1], [None, None]]]
    assert attempt_states(api.run(run)) == ["suspended", "succeeded"]


def test_any_waiting_branch_wakes_the_handler(api, script):
    run = script.start(together([wait("a"), step("after-a")], [wait("b"), step("after-b")]))
    api.resume(run, "b", 2)
    api.wait_step(run, "after-b", "succeeded")
    api.resume(run, "a", 1)
    assert api.result(run) == [[[1, None], [2, None]]]
    assert script.ran() == ["after-b", "after-a"]


def test_a_step_has_its_own_retries_with_one_key(api, script):
    run = script.start(step("flaky", 1, fail=2, retry={"attempts": 3, "backoff_ms": 10}))
    assert api.result(run) == [1]
    assert script.ran() == ["flaky"] * 3
    assert len(set(script.keys("flaky"))) == 1
    assert api.steps(run)["flaky"]["tries"] == 3
    assert "failed" not in attempt_states(api.run(run))


def test_a_step_s_backoff_gives_the_slot_back(api, script):
    run = script.start(step("flaky", fail=1, retry={"attempts": 2, "backoff_ms": HOUR_MS}))
    assert "flaky broke" in api.wait_suspended(run, "flaky")["error"]
    assert script.ran() == ["flaky"]


def test_a_caught_failure_is_the_same_on_replay(api, script):
    flaky = step("flaky", fail=2, retry={"attempts": 2, "backoff_ms": 10})
    run = script.start(trying(flaky, catch=[step("mend")]), wait("go"))
    api.resume(run, "go")
    caught, _ = api.result(run)
    assert caught["error"] == "step" and "flaky broke" in caught["message"]
    assert script.ran() == ["flaky", "flaky", "mend"]
    assert state(api.steps(run)["flaky"]) == "failed"


def test_the_job_s_retry_runs_an_uncaught_step_again_and_no_other(api, script):
    caught = trying(step("caught", fail=1))
    run = script.start(step("a", 1), caught, step("b", 2, fail=1), retry=QUICK_RETRIES)
    first, was_caught, last = api.result(run)
    assert (first, was_caught["error"], last) == (1, "step", 2)
    assert script.ran() == ["a", "caught", "b", "b"]
    failed, succeeded = api.run(run)["attempts"]
    assert "b broke" in failed["error"] and state(succeeded) == "succeeded"


def test_a_failure_outside_a_step_runs_no_step_again(api, script):
    ops = [trying(step("caught", fail=1)), step("a"), op("fail", message="no stock")]
    run = api.wait(script.start(*ops, retry=QUICK_RETRIES), "failed")
    assert ["no stock" in attempt["error"] for attempt in run["attempts"]] == [True] * 3
    assert script.ran() == ["caught", "a"]


def test_a_permanent_failure_is_retried_only_by_an_operator(api, script):
    broken = step("b", 2, fail=1, permanent=True, retry={"attempts": 3, "backoff_ms": 10})
    run = script.start(step("a", 1), broken, retry=QUICK_RETRIES)
    assert "b broke" in api.error(run)
    assert script.ran() == ["a", "b"]
    api.call("RetryRun", id=run)
    assert api.result(run) == [1, 2]
    assert script.ran() == ["a", "b", "b"]


def test_a_retry_from_a_step_runs_it_and_the_later_ones_with_new_keys(api, script):
    run = script.start(step("a", 1), step("b", 2), step("c", 3))
    api.wait(run, "succeeded")
    api.call("RetryFrom", id=run, step="b")
    assert api.result(run) == [1, 2, 3]
    assert script.ran() == ["a", "b", "c", "b", "c"]
    assert len(set(script.keys("b") + script.keys("c"))) == 4


def test_steps_may_be_added_removed_and_moved_while_a_run_waits(api, script):
    script.deploy(step("a", 1), step("removed", 2), step("b", 3), wait("go"))
    run = script.start()
    api.wait_suspended(run, "go")
    script.deploy(step("b", "new"), step("added", 4), wait("go"), step("a", "new"))
    api.signal(run, "go", 5)
    assert api.result(run) == [3, 4, 5, 1]
    assert script.ran() == ["a", "removed", "b", "added"]


def test_a_name_that_has_changed_its_kind_fails_for_good(api, script):
    script.deploy(step("settle"), wait("go"))
    run = script.start(retry=QUICK_RETRIES)
    api.wait_suspended(run, "go")
    script.deploy(sleep("settle"), wait("go"))
    api.signal(run, "go")
    _, failed = api.wait(run, "failed")["attempts"]
    assert "settle" in failed["error"] and "sleep" in failed["error"]


def test_a_bad_name_fails_for_good(api, script):
    for name, cause in [("", "name"), ("a#2", "#"), ("n" * 129, "128")]:
        assert cause in api.error(script.start(step(name), retry=QUICK_RETRIES))


def test_a_step_within_a_step_fails_clearly(api, script):
    assert "nested" in api.error(script.start(step("outer", inner=step("nested"))))
    assert script.ran() == ["outer"]


@pytest.mark.parametrize("id", [2**63 - 1, -(2**63)], ids=["largest", "smallest"])
def test_64_bit_integers_and_decimals_pass_through_steps_and_children(api, id):
    amount = "1234567890.1234567890123456789"
    api.define("exact")
    api.define("echo")
    run = api.submit("exact", input=f'{{"id": {id}, "amount": {amount}, "job": "echo"}}')
    result = json.loads(api.wait(run, "succeeded")["result"], parse_float=Decimal)
    assert (result["id"], Decimal(result["amount"])) == (id, Decimal(amount))
