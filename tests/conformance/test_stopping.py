"""Cancels, time limits and drains."""

import time

from harness.api import attempt_states
from harness.waiting import eventually


def test_a_cancel_stops_the_handler_and_frees_its_slot(api, join, trace):
    join(DUELY_SLOTS="1")
    run = api.start("hold", trace.input())
    trace.wait("started")
    api.call("Cancel", id=run)
    trace.wait("started", "stopped")
    assert api.result(api.start("echo", 1)) == 1
    # The handler returned normally, which must not count as a success.
    assert attempt_states(api.wait(run, "cancelled")) == ["cancelled"]


def test_a_timeout_stops_the_handler_and_the_next_attempt_has_its_checkpoint(api, worker, trace):
    retry = {"attempts": 2, "backoff": "10ms"}
    run = api.start("hold", trace.input(checkpoint={"page": 7}), timeout="3s", retry=retry)
    trace.wait("started", "stopped")
    trace.go()
    result = api.result(run)
    assert (result["attempt_number"], result["checkpoint"]) == (2, {"page": 7})
    assert attempt_states(api.run(run)) == ["timed_out", "succeeded"]


def test_only_a_handler_that_reports_nothing_stalls(api, worker, trace, other_trace):
    busy = api.start("hold", trace.input(ticks=True), stall_timeout="2s")
    trace.wait("started")
    quiet = api.submit("hold", other_trace.input())
    assert attempt_states(api.wait(quiet, "failed")) == ["stalled"]
    trace.go()
    assert attempt_states(api.wait(busy, "succeeded")) == ["succeeded"]


def test_a_handler_that_will_not_stop_gives_up_its_slot(api, join, trace):
    join(DUELY_SLOTS="1")
    run = api.start("deaf", trace.input())
    trace.wait("started")
    api.call("Cancel", id=run)
    assert api.result(api.start("echo", 1)) == 1
    assert attempt_states(api.wait(run, "cancelled")) == ["cancelled"]


def test_heartbeats_go_on_through_a_drain_and_the_result_arrives(api, join, trace):
    worker = join(DUELY_DRAIN_TIMEOUT="60s")
    run = api.start("hold", trace.input(), lost_after="4s", lock="ledger")
    trace.wait("started")
    worker.terminate()
    api.wait_worker(worker.name, "draining")
    worker.wait_unhealthy()
    late = api.start("noop")
    time.sleep(5)
    trace.go()
    assert worker.wait() == 0
    assert attempt_states(api.wait(run, "succeeded")) == ["succeeded"]
    assert api.run(late)["attempts"] == []


def test_a_drain_that_runs_out_hands_the_task_on_with_its_checkpoint(api, join, trace):
    first = join(DUELY_DRAIN_TIMEOUT="1s")
    run = api.start("hold", trace.input(checkpoint=[1, 2]))
    trace.wait("started")
    first.terminate()
    assert first.wait() == 0
    assert trace.events() == ["started", "stopped"]
    trace.go()
    join()
    assert api.result(run)["checkpoint"] == [1, 2]
    assert attempt_states(api.run(run)) == ["interrupted", "succeeded"]


def test_an_operator_can_drain_the_worker(api, worker):
    api.call("DrainWorker", name=worker.name)
    assert worker.wait() == 0
    eventually("the worker to leave the list", lambda: api.worker(worker.name) is None)
