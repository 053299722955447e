"""The network fails, a handler hogs the worker, or the worker dies."""

import itertools
import statistics
import time

import pytest

from harness.api import attempt_states
from harness.waiting import eventually


def test_a_silently_dead_stream_is_noticed_and_replaced(api, join, proxy, trace):
    worker = join(DUELY_SERVER=proxy.address)
    run = api.start("hold", trace.input())
    trace.wait("started")
    proxy.silence()
    worker.wait_unhealthy()
    proxy.restore()
    worker.wait_healthy()
    trace.go()
    assert api.result(run)["attempt_number"] == 1
    assert trace.events() == ["started", "done"]


def test_with_no_master_the_worker_keeps_trying_with_jitter(api, join, proxy):
    worker = join(DUELY_SERVER=proxy.address)
    proxy.cut()
    before = len(proxy.arrivals)
    # The limit of the wait reaches 1 s after five tries.
    eventually("14 tries", lambda: len(proxy.arrivals) >= before + 14)
    waits = [later - earlier for earlier, later in itertools.pairwise(proxy.arrivals[-9:])]
    assert 0.1 < statistics.mean(waits) < 2, waits
    assert max(waits) - min(waits) > 0.1, waits
    assert not worker.is_healthy()
    proxy.restore()
    assert api.result(api.start("echo", 1)) == 1


def test_a_worker_may_start_before_its_server(api, launch, proxy):
    proxy.cut()
    worker = launch(DUELY_SERVER=proxy.address, DUELY_NAMESPACE=api.namespace)
    eventually("two tries", lambda: len(proxy.arrivals) >= 2)
    assert not worker.is_healthy()
    proxy.restore()
    assert api.result(api.start("echo", 1)) == 1


def test_dead_and_silent_addresses_are_passed_over(api, join, proxy, ports):
    proxy.silence()
    join(DUELY_SERVER=f"{ports.address()},{proxy.address},{api.address}")
    run = api.start("squares", {"count": 4}, mode="map_reduce")
    assert api.result(run) == {"sum": 14, "failed": 0}


def test_a_result_is_kept_until_a_master_takes_it(api, join, proxy, trace):
    join(DUELY_SERVER=proxy.address)
    run = api.start("hold", trace.input())
    trace.wait("started")
    # The worker writes its report into a stream that is already dead.
    proxy.silence()
    trace.go()
    trace.wait("started", "done")
    proxy.restore()
    assert attempt_states(api.wait(run, "succeeded")) == ["succeeded"]
    assert trace.events() == ["started", "done"]


@pytest.mark.parametrize("lock", [{}, {"lock": "ledger"}], ids=["plain", "locked"])
def test_a_cut_off_worker_stops_its_attempt_before_another_starts(api, join, proxy, trace, lock):
    cut_off = join(DUELY_SERVER=proxy.address)
    run = api.start("hold", trace.input(), lost_after="5s", **lock)
    trace.wait("started")
    other = join()
    proxy.silence()
    trace.wait("started", "stopped", "started")
    proxy.restore()
    cut_off.wait_healthy()
    trace.go()
    ended = api.wait(run, "succeeded")
    assert attempt_states(ended) == ["lost", "succeeded"]
    assert [attempt["worker"] for attempt in ended["attempts"]] == [cut_off.name, other.name]


def test_a_cut_off_worker_gives_up_a_named_lock_before_another_has_it(api, join, proxy, trace):
    join(DUELY_SERVER=proxy.address)
    api.start("hold", trace.input(lock="ledger"), lost_after="5s", retry={"lost": 0})
    trace.wait("started", "locked")
    join(DUELY_QUEUE="other")
    api.define("rival", run={"handler": "hold"}, queue="other")
    api.submit("rival", trace.input(lock="ledger"))
    trace.wait("started", "locked", "started")
    proxy.silence()
    trace.wait("started", "locked", "started", "stopped", "locked")
    first, second = trace.tokens()
    assert first < second


@pytest.mark.parametrize("handler", ["spin", "block"])
def test_a_handler_that_never_yields_is_not_lost(api, worker, handler):
    run = api.start(handler, {"ms": 5000}, lost_after="4s", lock="ledger", retry={"lost": 0})
    assert attempt_states(api.wait(run, "succeeded")) == ["succeeded"]


def test_the_task_of_a_killed_worker_goes_on_elsewhere(api, join, trace):
    doomed = join()
    run = api.start("hold", trace.input(checkpoint="half", progress=0.5), lost_after="4s")
    trace.wait("started")
    # The checkpoint is reported within 100 ms of the progress, and so before the next run's result.
    eventually("progress", lambda: api.run(run)["attempts"][0].get("progress"))
    time.sleep(0.5)
    api.wait(api.start("noop"), "succeeded")
    doomed.kill()
    trace.go()
    join()
    assert api.result(run)["checkpoint"] == "half"
    assert attempt_states(api.run(run)) == ["lost", "succeeded"]
