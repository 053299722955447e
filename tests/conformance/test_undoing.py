"""A cancelled handler gets its cancellation at a step, and may undo its work."""

import pytest

from harness.api import attempt_states, state
from harness.script import op, sleep, start, step, trying, wait
from harness.waiting import eventually

pytestmark = pytest.mark.shared_worker


def test_a_handler_that_catches_nothing_ends_cancelled(api, script):
    run = script.start(step("charge"), sleep("nap"), step("ship"), retry={"attempts": 3})
    api.wait_suspended(run, "nap")
    api.call("Cancel", id=run)
    assert attempt_states(api.wait(run, "cancelled")) == ["suspended", "cancelled"]
    assert script.ran() == ["charge"]


def test_a_sleeping_run_undoes_its_work_and_may_wait_meanwhile(api, script):
    undo = [step("refund"), wait("confirmed"), step("apologise")]
    run = script.start(trying(step("charge"), sleep("nap"), step("ship"), catch=undo), step("end"))
    api.wait_suspended(run, "nap")
    api.call("Cancel", id=run)
    api.resume(run, "confirmed")
    api.wait(run, "cancelled")
    assert script.ran() == ["charge", "refund", "apologise"]
    steps = api.steps(run)
    assert state(steps["nap"]) == "cancelled"
    assert (steps["charge"]["undoes"], steps["refund"]["undoes"]) == (False, True)


def test_a_cancel_within_the_first_step_is_undone(api, script):
    run = script.start(trying(step("charge", gate="never"), catch=[step("refund")]))
    script.wait_ran("charge")
    api.call("Cancel", id=run)
    api.wait(run, "cancelled")
    assert script.ran() == ["charge", "refund"]
    assert [state(it) for it in api.steps(run).values()] == ["cancelled", "succeeded"]


def test_a_cancel_between_steps_comes_at_the_next_and_again_there_on_replay(api, script):
    work = [step("charge"), op("gate", gate="between"), step("ship")]
    run = script.start(trying(*work, catch=[wait("confirmed"), step("refund")]))
    api.wait_step(run, "charge", "succeeded")
    api.call("Cancel", id=run)
    eventually("the attempt that undoes", lambda: script.attempts() == [1, 2])
    script.open("between")
    api.resume(run, "confirmed")
    api.wait(run, "cancelled")
    assert script.ran() == ["charge", "refund"]


def test_a_cancellation_at_the_start_of_a_child_comes_there_again_on_replay(api, script, child):
    begin = start("trip", child.job, child.input(sleep("nap")))
    work = [step("charge"), op("gate", gate="between"), begin]
    run = script.start(trying(*work, catch=[wait("confirmed"), step("refund")]), step("ship"))
    api.wait_step(run, "charge", "succeeded")
    api.call("Cancel", id=run)
    eventually("the attempt that undoes", lambda: script.attempts() == [1, 2])
    script.open("between")
    api.resume(run, "confirmed")
    api.wait(run, "cancelled")
    assert (script.ran(), child.attempts()) == (["charge", "refund"], [])


def test_the_cancellation_passes_the_start_of_a_child(api, script, child):
    begin = start("trip", child.job, child.input(sleep("nap")))
    run = script.start(begin, trying(step("charge"), sleep("nap"), catch=[step("refund")]))
    api.wait_suspended(run, "nap")
    api.call("Cancel", id=run)
    api.wait(run, "cancelled")
    assert script.ran() == ["charge", "refund"]
