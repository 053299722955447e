"""A handler starts other runs, and waits for them."""

import pytest

from harness.api import state
from harness.script import call, op, sleep, start, step, trying, wait

shared_worker = pytest.mark.shared_worker


def runs_of(api, script):
    return api.call("ListRuns", filter={"job": script.job})["runs"]


@shared_worker
def test_a_child_starts_once_and_gives_its_result(api, script, child):
    child.define(params={"region": "eu"})
    settings = {"params": {"region": "us"}, "key": "order-1"}
    run = script.start(call("bill", child.job, child.input(wait("paid")), **settings), wait("go"))
    child_run = api.wait_suspended(run, "bill")["child"]
    api.call("SendSignal", signal={"job": child.job, "key": "order-1", "name": "paid", "data": "5"})
    api.resume(run, "go")
    assert api.result(run) == [[5], None]
    assert [it["id"] for it in runs_of(api, child)] == [child_run]
    assert (api.run(child_run)["caller"], api.run(child_run)["params"]) == (run, {"region": "us"})


@shared_worker
def test_a_started_child_works_while_its_parent_goes_on(api, script, child):
    begin = start("bill", child.job, child.input(wait("paid")))
    run = script.start(begin, step("meanwhile"), op("result", name="bill"))
    api.wait_step(run, "meanwhile", "succeeded")
    child_run = api.wait_suspended(run, "bill")["child"]
    api.signal(child_run, "paid", 5)
    assert api.result(run) == [child_run, None, [5]]


@shared_worker
def test_many_children_all_start_before_any_ends_and_keep_their_order(api, script, child):
    inputs = [child.input(wait("go"))] * 3
    none = op("many", name="none", job=child.job, inputs=[])
    run = script.start(op("many", name="part", job=child.job, inputs=inputs), none)
    children = [api.wait_step(run, f"part/{number}", "waiting")["child"] for number in range(3)]
    for number in [1, 2, 0]:
        api.signal(children[number], "go", number)
    assert api.result(run) == [[[0], [1], [2]], []]


@shared_worker
def test_many_children_all_end_before_the_first_error_is_raised(api, script, child):
    parts = [wait("go"), op("fail", message="second broke"), op("fail", message="third broke")]
    inputs = [child.input(part) for part in parts]
    run = script.start(trying(op("many", name="part", job=child.job, inputs=inputs)))
    for failing in ["part/1", "part/2"]:
        api.wait_step(run, failing, "failed")
    api.signal(api.wait_suspended(run, "part/0")["child"], "go")
    [caught] = api.result(run)
    assert caught["error"] == "child" and "second broke" in caught["message"]


@shared_worker
def test_a_failed_or_unknown_child_is_an_error_in_its_parent(api, script, child):
    failing = call("bill", child.job, child.input(op("fail", message="no card")))
    run = script.start(trying(failing), trying(call("lost", "no-such-job")))
    failed, unknown = api.result(run)
    assert failed["error"] == unknown["error"] == "child"
    assert "no card" in failed["message"] and "no-such-job" in unknown["message"]


@shared_worker
def test_a_child_that_times_out_is_cancelled(api, script, child):
    slow = call("bill", child.job, child.input(sleep("nap")), timeout_ms=100)
    run = script.start(trying(slow), wait("go"))
    api.wait_suspended(run, "go")
    api.wait(api.steps(run)["bill"]["child"], "cancelled")
    api.signal(run, "go")
    assert api.result(run)[0]["error"] == "timeout"


@shared_worker
def test_only_a_detached_child_outlives_its_parent(api, script, child):
    waits = child.input(wait("go"))
    run = script.start(start("a", child.job, waits), start("b", child.job, waits, detached=True))
    attached, detached = api.result(run)
    api.wait(attached, "cancelled")
    api.signal(detached, "go", 1)
    assert api.result(detached) == [1]


@shared_worker
def test_a_child_is_cancelled_with_its_parent_and_both_undo(api, script, child):
    holds = child.input(trying(step("book", gate="never"), catch=[step("unbook")]))
    run = script.start(trying(call("trip", child.job, holds), catch=[step("refund")]))
    child.wait_ran("book")
    child_run = api.wait_suspended(run, "trip")["child"]
    api.call("Cancel", id=run)
    api.wait(run, "cancelled")
    api.wait(child_run, "cancelled")
    assert (script.ran(), child.ran()) == (["refund"], ["book", "unbook"])
    assert state(api.steps(run)["trip"]) == "cancelled"


def test_one_slot_serves_sleepers_parents_and_their_children(api, join, script, child):
    join(DUELY_SLOTS="1")
    api.define("echo")
    api.wait_suspended(script.start(sleep("nap")), "nap")
    inputs = [child.input(call("leaf", "echo", number)) for number in range(2)]
    runs = [script.start(op("many", name="part", job=child.job, inputs=inputs)) for _ in range(2)]
    assert [api.result(run) for run in runs] == [[[[0], [1]]]] * 2
