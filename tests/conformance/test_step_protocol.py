"""News of steps in the orders that a real gateway gives only by rare chance."""

import json

import pytest

from harness.gateway import ending
from harness.script import Script, step, wait


@pytest.fixture
def script(tmp_path):
    return Script(None, tmp_path / "script")


@pytest.fixture
def stream(launch, gateway):
    launch(DUELY_SERVER=gateway.address, DUELY_SLOTS="1")
    stream = gateway.stream(1)
    stream.welcome()
    return stream


def test_a_step_s_report_is_repeated_and_only_newer_records_count(gateway, stream, script):
    [claim] = stream.wait("claim")
    retried = step("a", 1, retry={"attempts": 2, "backoff_ms": 0})
    stream.start(claim, "script", script.input(retried, step("b", 2)))
    [report] = stream.wait("report")
    assert (report.step.name, report.step.revision, report.step.code.result) == ("a", 0, "1")
    stream.end()

    stream = gateway.stream(2)
    stream.welcome()
    assert stream.wait("report") == [report]
    stream.record(claim, "b", 2, "succeeded", value="20")
    stream.record(claim, "b", 1, "queued")
    stream.record(claim, "a", 1, "queued")
    again = stream.wait("report", 2)[1].step
    assert (again.name, again.revision) == ("a", 1)
    stream.record(claim, "a", 1, "queued")
    stream.record(claim, "a", 2, "succeeded", value="1")
    outcome = stream.wait("report", 3)[2].outcome
    assert json.loads(outcome.result) == [1, 20]
    assert outcome.HasField("steps")
    assert script.ran() == ["a", "a"]


def test_a_wait_keeps_its_slot_while_it_lingers_and_spends_no_timeout(stream, script):
    [claim] = stream.wait("claim")
    stream.start(claim, "script", script.input(wait("a"), wait("b")), timeout_us=3_000_000)
    assert stream.wait("report")[0].step.signal == "a"
    stream.record(claim, "a", 1, "waiting", kind="signal", linger_us=60_000_000)
    # These heartbeats take longer than the timeout.
    stream.wait("heartbeat", len(stream.received("heartbeat")) + 8)
    assert len(stream.received("report")) == 1

    stream.record(claim, "a", 2, "succeeded", kind="signal")
    assert stream.wait("report", 2)[1].step.signal == "b"
    stream.record(claim, "b", 1, "waiting", kind="signal", linger_us=10_000)
    suspended = stream.wait("report", 3)[2]
    assert (ending(suspended), list(suspended.outcome.steps.awaited)) == ("suspended", ["b"])
