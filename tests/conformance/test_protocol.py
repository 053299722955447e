"""The rules that a real gateway puts to the test only by rare chance."""

import contextlib

import grpc
import pytest

from harness.gateway import Gateway, ending
from harness.waiting import eventually


@pytest.fixture
def worker(launch, gateway):
    return launch(DUELY_SERVER=gateway.address, DUELY_SLOTS="2")


@pytest.fixture
def stream(worker, gateway):
    """The worker's first stream, once it is welcomed and has two claims."""
    stream = gateway.stream(1)
    stream.welcome()
    stream.wait("claim", 2)
    return stream


def test_the_worker_claims_and_is_healthy_only_after_the_welcome(launch, gateway):
    worker = launch(DUELY_SERVER=gateway.address, DUELY_SLOTS="3", DUELY_FAST_SLOTS="1")
    stream = gateway.stream(1)
    stream.wait("heartbeat", 2)
    assert stream.kinds()[0] == "hello"
    assert set(stream.kinds()[1:]) == {"heartbeat"}
    assert not worker.is_healthy()

    stream.welcome()
    worker.wait_healthy()
    heartbeat = stream.next_heartbeat()
    claims = stream.received("claim")
    assert sorted(claim.fast_only for claim in claims) == [False, False, True]
    assert sorted(heartbeat.open) == sorted(claim.id for claim in claims)
    ids = [message.id for message in claims + stream.received("heartbeat")]
    assert len(set(ids)) == len(ids)


def test_a_start_that_comes_twice_runs_once(stream, trace):
    claim = stream.received("claim")[0]
    stream.start(claim, "hold", trace.input())
    stream.start(claim, "hold", trace.input())
    trace.go()
    [report] = stream.wait("report")
    stream.send(committed=report.id)
    stream.start(claim, "hold", trace.input())
    assert list(stream.next_heartbeat().started) == []
    assert trace.events() == ["started", "done"]
    assert len(stream.received("report")) == 1


def test_a_new_stream_repeats_open_claims_and_uncommitted_reports(gateway, stream):
    for claim in stream.received("claim"):
        stream.start(claim, "echo", claim.id)
    committed, pending = stream.wait("report", 2)
    open_claims = stream.wait("claim", 4)[2:]
    stream.send(committed=committed.id)
    assert list(stream.next_heartbeat().started) == [pending.claim]
    stream.end()

    second = gateway.stream(2)
    second.welcome()
    assert {claim.id for claim in second.wait("claim", 2)} == {claim.id for claim in open_claims}
    assert [kind for kind in second.kinds() if kind != "heartbeat"] == [
        "hello",
        "report",
        "claim",
        "claim",
    ]
    assert second.received("report") == [pending]
    [old], [new] = stream.received("hello"), second.received("hello")
    assert old.id == new.id != 0
    assert old.stream < new.stream


def test_a_refused_claim_is_replaced(stream):
    refused, kept = stream.received("claim")
    stream.send(refused=refused.id)
    new = stream.wait("claim", 3)[2]
    assert new.id > kept.id
    assert sorted(stream.next_heartbeat().open) == [kept.id, new.id]


def test_unknown_and_stray_messages_are_passed_over(gateway, stream):
    # One message whose only field has the number 100.
    stream.send_bytes(b"\x0a\x03\xa0\x06\x01")
    stream.send(stop={"claim": 9999, "ending": "ENDING_CANCELLED"})
    stream.send(lock={"id": 9999, "fencing_token": 1})
    stream.send(committed=9999)
    stream.send(refused=9999)
    stream.start(stream.received("claim")[0], "echo", 7)
    [report] = stream.wait("report")
    assert (ending(report), report.outcome.result) == ("succeeded", "7")
    assert len(gateway.streams) == 1


def test_a_start_may_be_larger_than_grpc_allows_by_default(stream):
    stream.start(stream.received("claim")[0], "context", "x" * 16_000_000)
    assert ending(stream.wait("report")[0]) == "succeeded"


def test_the_log_is_numbered_and_ends_before_the_outcome(stream):
    claim = stream.received("claim")[0]
    stream.start(claim, "log", {"text": "日" * 333, "times": 200})
    stream.wait("report")
    pieces = stream.received("log")
    assert "log" not in stream.kinds()[stream.kinds().index("report") :]
    assert [piece.sequence for piece in pieces] == list(range(len(pieces)))
    assert [piece.last for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    assert all(piece.token == f"token-{claim.id}" and len(piece.data) <= 65536 for piece in pieces)
    assert sum(piece.data.decode().count("日") for piece in pieces) == 333 * 200


def test_a_start_that_is_past_its_deadline_is_handed_back(launch, gateway, trace):
    gateway.acks = False
    launch(DUELY_SERVER=gateway.address)
    stream = gateway.stream(1)
    stream.welcome()
    stream.start(stream.wait("claim")[0], "hold", trace.input())
    assert ending(stream.wait("report")[0]) == "handed_back"
    assert trace.events() == []


def test_only_acks_keep_an_attempt_alive(stream, trace):
    stream.start(stream.received("claim")[0], "hold", trace.input(), max_silence_us=3_000_000)
    trace.wait("started")
    stream.acks = False
    assert ending(stream.wait("report")[0]) == "lost"
    trace.wait("started", "stopped")


def test_unconfirmed_locks_stop_only_the_attempts_that_hold_one(stream, trace, other_trace):
    plain, locked = stream.received("claim")
    limit = {"max_lock_silence_us": 3_000_000}
    stream.start(plain, "hold", trace.input(), **limit)
    stream.start(locked, "hold", other_trace.input(), lock="ledger", fencing_token=5, **limit)
    [lock] = stream.next_heartbeat().locks
    assert (lock.id, lock.claim, lock.name) == (locked.id, locked.id, "ledger")
    assert lock.fencing_token == 5

    stream.confirms_locks = False
    [report] = stream.wait("report")
    assert (report.claim, ending(report)) == (locked.id, "lost")
    assert list(stream.next_heartbeat().locks) == []
    assert (trace.events(), other_trace.events()) == (["started"], ["started", "stopped"])


def test_a_drain_hands_starts_back_and_ends_only_when_all_is_committed(worker, stream, trace):
    running, late = stream.received("claim")
    stream.start(running, "hold", trace.input())
    trace.wait("started")
    stream.send(drain={})
    eventually("the drain", lambda: stream.received("heartbeat")[-1].draining)
    stream.start(late, "noop")
    assert ending(stream.wait("report")[0]) == "handed_back"
    trace.go()
    reports = stream.wait("report", 2)
    stream.next_heartbeat()
    assert "goodbye" not in stream.kinds()

    for report in reports:
        stream.send(committed=report.id)
    assert worker.wait() == 0
    assert stream.kinds()[-1] == "goodbye"
    assert len(stream.received("claim")) == 2


def test_only_a_refusal_before_the_first_welcome_ends_the_worker(worker, gateway):
    gateway.stream(1).end(grpc.StatusCode.FAILED_PRECONDITION, "upgrade the masters")
    gateway.stream(2).end(grpc.StatusCode.UNIMPLEMENTED, "no such service")
    gateway.stream(3).end(grpc.StatusCode.PERMISSION_DENIED, "not in this namespace")
    refusal = worker.refusal()
    assert "upgrade the masters" in refusal
    assert "not in this namespace" in refusal


def test_the_worker_keeps_its_address_only_after_aborted(launch, gateway):
    with contextlib.closing(Gateway()) as other:
        launch(DUELY_SERVER=f"{gateway.address},{other.address}")
        # A worker that is slow to start may give its first stream up by itself.
        eventually("a stream", lambda: gateway.streams or other.streams)
        first, second = (other, gateway) if other.streams else (gateway, other)
        first.stream(1).welcome()
        first.stream(1).wait("claim")
        first.stream(1).end(grpc.StatusCode.ABORTED, "the leader has changed")
        first.stream(2).wait("heartbeat")
        assert not second.streams
        first.stream(2).end()
        second.stream(1)


def test_a_refusal_after_a_welcome_is_tried_again(worker, gateway, stream):
    stream.end(grpc.StatusCode.UNAUTHENTICATED, "who are you")
    gateway.stream(2).end(grpc.StatusCode.INVALID_ARGUMENT, "what is this")
    gateway.stream(3).welcome()
    worker.wait_healthy()
    assert "who are you" in worker.log()
