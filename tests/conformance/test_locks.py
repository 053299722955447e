"""A job's own lock, and the named locks that a handler takes."""

import pytest

from harness.api import attempt_states, state
from harness.waiting import eventually

pytestmark = pytest.mark.usefixtures("worker")


def wait_for_waiter(api, name):
    def is_wanted():
        return any(
            it["key"] == name and int(it["waiting"]) for it in api.call("ListLocks")["locks"]
        )

    eventually(f"someone to wait for {name}", is_wanted)


def test_a_job_lock_has_one_holder_and_rising_tokens(api, trace):
    api.define("hold", lock="ledger")
    runs = [api.submit("hold", trace.input()) for _ in range(3)]
    trace.wait("started")
    wait_for_waiter(api, "ledger")
    trace.go()
    first, second, third = (api.result(run)["fencing_token"] for run in runs)
    assert 0 < first < second < third
    assert trace.events() == ["started", "done"] * 3


def test_a_named_lock_passes_on_when_it_is_released(api, trace, other_trace):
    holder = api.start("hold", trace.input(lock="ledger"))
    trace.wait("started", "locked")
    api.submit("hold", other_trace.input(lock="ledger"))
    wait_for_waiter(api, "ledger")
    assert other_trace.events() == ["started"]
    trace.release()
    other_trace.wait("started", "locked")
    assert 0 < trace.tokens()[0] < other_trace.tokens()[0]
    trace.wait("started", "locked", "released")
    assert state(api.run(holder)) == "running"


def test_a_named_lock_keeps_out_a_job_with_that_lock_until_the_attempt_ends(api, trace):
    api.start("hold", trace.input(lock="ledger"))
    trace.wait("started", "locked")
    waiting = api.start("context", lock="ledger")
    wait_for_waiter(api, "ledger")
    assert api.run(waiting)["attempts"] == []
    trace.go()
    assert api.result(waiting)["fencing_token"] > trace.tokens()[0]


def test_a_cancel_ends_the_wait_for_a_named_lock(api, trace, other_trace):
    api.start("hold", trace.input(lock="ledger"))
    trace.wait("started", "locked")
    waiter = api.submit("hold", other_trace.input(lock="ledger"))
    wait_for_waiter(api, "ledger")
    api.call("Cancel", id=waiter)
    other_trace.wait("started", "stopped")
    trace.go()
    # The wait that was given up does not get the lock.
    assert attempt_states(api.wait(api.start("noop", lock="ledger"), "succeeded")) == ["succeeded"]


def test_a_deadlock_fails_one_handler_and_the_other_goes_on(api, trace, other_trace):
    api.define("lock_twice")
    runs = [
        api.submit("lock_twice", trace.input(first="a", second="b")),
        api.submit("lock_twice", other_trace.input(first="b", second="a")),
    ]
    trace.wait("locked")
    other_trace.wait("locked")
    trace.go()
    wait_for_waiter(api, "b")
    other_trace.go()
    assert "deadlock" in api.error(runs[1]).lower()
    first, second = api.result(runs[0])
    assert first > 0 and second > 0


def test_a_lock_name_that_is_too_long_is_an_error_in_the_handler(api, trace):
    trace.go()
    assert "256" in api.error(api.start("lock_twice", trace.input(first="a", second="b" * 257)))
