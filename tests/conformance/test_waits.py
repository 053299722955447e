"""Sleeps, signals and approvals give the slot back."""

import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from harness.api import attempt_states, state
from harness.script import HOUR_MS, op, sleep, start, step, trying, wait

pytestmark = pytest.mark.shared_worker


def span(step):
    return datetime.fromisoformat(step["until"]) - datetime.fromisoformat(step["started"])


def approval(name, timeout_ms=None, **rule):
    return op("approval", name=name, approval=rule, timeout_ms=timeout_ms)


def test_a_sleep_spends_no_timeout_and_no_retry(api, script):
    limits = {"timeout": "3s", "stall_timeout": "3s", "retry": {"attempts": 1, "lost": 0}}
    run = api.wait(script.start(sleep("nap", 3200), **limits), "succeeded")
    assert attempt_states(run) == ["suspended", "succeeded"]
    took = datetime.fromisoformat(run["ended"]) - datetime.fromisoformat(run["started"])
    assert took > timedelta(seconds=3)


def test_a_sleep_may_end_at_a_time(api, script):
    tomorrow = int(time.time()) + 86400
    past = op("sleep", name="past", until_ms=1000)
    run = script.start(past, sleep("none", 0), op("sleep", name="nap", until_ms=tomorrow * 1000))
    until = datetime.fromisoformat(api.wait_suspended(run, "nap")["until"])
    assert until == datetime.fromtimestamp(tomorrow, timezone.utc)


def test_a_wait_releases_the_lock_and_takes_it_again_with_a_new_token(api, script):
    run = script.start(wait("go"), lock=script.job)
    api.wait_suspended(run, "go")
    rival = api.result(api.start("context", lock=script.job))["fencing_token"]
    api.signal(run, "go")
    api.wait(run, "succeeded")
    before, after = script.fencing_tokens()
    assert 0 < before < rival < after


@pytest.mark.parametrize("rest", [[], [step("after")]], ids=["returning", "going_on"])
def test_a_suspension_cannot_be_swallowed(api, script, rest):
    run = script.start(op("swallow", ops=[wait("go")]), *rest)
    api.wait_suspended(run, "go")
    assert (attempt_states(api.run(run)), script.ran()) == (["suspended"], [])
    api.signal(run, "go")
    assert attempt_states(api.wait(run, "succeeded")) == ["suspended", "succeeded"]
    assert len(script.ran()) == len(rest)


def test_early_signals_are_taken_in_order_and_a_repeat_counts_once(api, script):
    run = script.start(op("gate", gate="go"), wait("news"), wait("news"), wait("news"))
    for id, value in [("a", 1), ("a", 1), ("b", {"n": 2})]:
        api.signal(run, "news", value, id=id)
    script.open("go")
    api.wait_suspended(run, "news#3")
    api.signal(run, "news", 3)
    assert api.result(run) == [None, 1, {"n": 2}, 3]


def test_a_timeout_stands_on_replay_and_a_late_signal_is_for_the_next_wait(api, script):
    run = script.start(trying(wait("news", timeout_ms=150)), wait("go"), wait("news"))
    api.wait_suspended(run, "go")
    api.signal(run, "news", "late")
    api.signal(run, "go")
    caught, _, late = api.result(run)
    assert (caught["error"], late) == ("timeout", "late")
    assert "news" in caught["message"]


def test_an_uncaught_timeout_fails_the_run_and_an_operator_s_retry_waits_anew(api, script):
    script.deploy(wait("news", timeout_ms=0))
    run = script.start()
    ended = api.wait(run, "failed")
    assert "news" in ended["attempts"][-1]["error"]
    assert state(api.steps(run)["news"]) == "timed_out"
    script.deploy(wait("news", timeout_ms=HOUR_MS))
    api.call("RetryRun", id=run)
    assert span(api.wait_suspended(run, "news")) == timedelta(hours=1)
    api.signal(run, "news", 1)
    assert api.result(run) == [1]


def test_an_approval_has_its_rule_and_gives_its_approvers(api, script):
    rule = {"count": 2, "role": "admin", "not_submitter": True, "description": "Pay 5?"}
    run = script.start(approval("pay", HOUR_MS, **rule))
    waiting = api.wait_suspended(run, "pay")
    assert (waiting["approval"], span(waiting)) == (rule, timedelta(hours=1))
    replace(api, user="ann").call("ApproveStep", id=run, note="fine")
    replace(api, user="bo").call("ApproveStep", id=run, note="go on")
    assert api.result(run) == [[{"by": "ann", "note": "fine"}, {"by": "bo", "note": "go on"}]]


def test_a_rejection_and_a_timeout_are_errors_of_their_own(api, script):
    run = script.start(trying(approval("pay")), trying(approval("ship", timeout_ms=50)))
    api.wait_suspended(run, "pay")
    replace(api, user="ann").call("RejectStep", id=run, note="too much")
    rejected, timed_out = api.result(run)
    assert (rejected["error"], timed_out["error"]) == ("rejected", "timeout")
    assert "ann" in rejected["message"] and "too much" in rejected["message"]


def test_the_first_signal_wins_on_every_replay_and_the_other_stays(api, script):
    run = script.start(op("first", name="race", signals=["a", "b"]), wait("go"), wait("a"))
    api.wait_suspended(run, "race")
    api.signal(run, "b", 2)
    api.signal(run, "a", 1)
    api.resume(run, "go")
    assert api.result(run) == [{"kind": "signal", "name": "b", "value": 2}, None, 1]


def test_the_first_may_be_a_child_and_the_others_go_on(api, script, child):
    api.define("echo")
    run = script.start(
        start("slow", child.job, child.input(wait("go"))),
        start("quick", "echo", 7),
        op("first", name="race", signals=["a"], children=["slow", "quick"]),
        op("result", name="slow"),
    )
    api.wait_step(run, "race", "succeeded")
    api.signal(api.steps(run)["slow"]["child"], "go", 8)
    assert api.result(run)[2:] == [{"kind": "child", "name": "quick", "value": 7}, [8]]


def test_the_first_may_be_an_approval_or_the_timeout(api, script):
    run = script.start(
        op("first", name="race", signals=["a"], approval={}),
        trying(op("first", name="late", signals=["a"], timeout_ms=50)),
    )
    api.wait_suspended(run, "race")
    api.call("ApproveStep", id=run)
    approved, late = api.result(run)
    assert approved == {"kind": "approval", "name": None, "value": None}
    assert (late["error"], state(api.steps(run)["late"])) == ("timeout", "timed_out")
