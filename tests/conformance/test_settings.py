"""A worker's name, queue, slots and labels."""

from harness.api import state
from harness.waiting import eventually


def wait_why(api, run, cause):
    eventually(f"{run} to wait for {cause}", lambda: api.call("Why", subject=run)["cause"] == cause)


def test_the_worker_is_listed_as_it_was_started(api, join):
    join(DUELY_NAME="ann", DUELY_QUEUE="mail", DUELY_SLOTS="3", DUELY_LABEL="gpu=yes")
    listed = api.wait_worker("ann")
    assert (listed["queue"], listed["slots"], listed["labels"]) == ("mail", 3, {"gpu": "yes"})
    assert {"handler:echo", "handler:squares", "handler:noop"} <= set(listed["handlers"])
    assert listed["direct"]
    assert listed["version"]
    placed = api.start("echo", 1, queue="mail", placement={"labels": {"gpu": "yes"}})
    assert api.result(placed) == 1


def test_no_more_attempts_run_than_there_are_slots(api, join, trace):
    join(DUELY_SLOTS="2")
    api.define("hold")
    runs = [api.submit("hold", trace.input()) for _ in range(3)]
    trace.wait("started", "started")
    wait_why(api, runs[2], "slots_full")
    trace.go()
    for run in runs:
        api.wait(run, "succeeded")
    assert trace.events()[:3] == ["started", "started", "done"]


def test_a_fast_slot_takes_only_the_fast_lane(api, join, trace):
    join(DUELY_SLOTS="2", DUELY_FAST_SLOTS="1")
    api.start("hold", trace.input())
    trace.wait("started")
    waiting = api.start("noop")
    assert api.result(api.start("echo", "urgent", lane="fast")) == "urgent"
    assert state(api.run(waiting)) == "queued"


def test_a_setting_that_makes_no_sense_is_refused_by_name(api, launch):
    assert "slots" in launch(DUELY_SERVER=api.address, DUELY_SLOTS="many").refusal().lower()
