"""Caps for handlers, and slots that change while the worker runs."""

from harness.api import attempt_states
from harness.waiting import eventually


def wait_why(api, run, cause):
    eventually(f"{run} to wait for {cause}", lambda: api.call("Why", subject=run)["cause"] == cause)


def test_a_capped_handler_leaves_the_other_slots_free(api, join, launch, trace):
    worker = join(DUELY_HANDLER_SLOTS="hold=1, add=2")
    api.define("hold")
    runs = [api.submit("hold", trace.input()) for _ in range(2)]
    trace.wait("started")
    assert api.result(api.start("echo", 1)) == 1
    wait_why(api, runs[1], "handler_slots")
    caps = api.worker(worker.name)["handler_slots"]
    assert caps[1] == {"handler": "handler:hold", "slots": 1, "running": 1}
    trace.go()
    api.wait(runs[1], "succeeded")
    assert trace.events() == ["started", "done"] * 2
    assert "hlod" in launch(DUELY_SERVER=api.address, DUELY_HANDLER_SLOTS="hlod=1").refusal()


def test_slots_are_raised_and_lowered_and_last_through_a_new_stream(
    api, join, proxy, trace, other_trace
):
    worker = join(DUELY_SERVER=proxy.address, DUELY_SLOTS="1")
    api.define("hold")
    first = [api.submit("hold", trace.input()) for _ in range(12)]
    trace.wait("started")
    api.call("SetWorkerSlots", name=worker.name, slots=12)
    trace.wait(*["started"] * 12)

    # The worker hears of this only on its next stream.
    proxy.cut()
    api.call("SetWorkerSlots", name=worker.name, slots=2)
    proxy.restore()
    later = [api.submit("hold", other_trace.input()) for _ in range(4)]
    assert api.wait_worker(worker.name)["slots"] == 2
    trace.go()
    for run in first:
        assert attempt_states(api.wait(run, "succeeded")) == ["succeeded"]
    other_trace.wait("started", "started")
    wait_why(api, later[3], "slots_full")
    assert len(other_trace.events()) == 2

    api.call("SetWorkerSlots", name=worker.name, slots=4)
    other_trace.wait(*["started"] * 4)
    other_trace.go()
    for run in later:
        api.wait(run, "succeeded")
