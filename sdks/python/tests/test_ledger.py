"""The protocol's rules, with the test as the gateway and the clock."""

import sys

import pytest

from duely import AttemptStopped, LockError
from duely._worker.ledger import Ledger, Now
from duely._worker.output import Output
from duely._worker.secrets import Mask
from duely._worker.turns import Turns
from duely.worker.v1 import worker_pb2 as pb


class Rig:
    """A welcomed worker with two slots, one of them fast, whose heartbeat at time 0 has an ack."""

    def __init__(self):
        self.now = Now(0, 1)
        self.attempts = []
        self.ledger = Ledger(2, 1, 3, self.attempts.append)
        self.reconnect()
        messages = self.take()
        self.claims = [message.claim for message in messages if message.HasField("claim")]
        self.receive(ack={"heartbeat": messages[1].heartbeat.id, "locks": True})

    def reconnect(self):
        self.ledger.connect(pb.Hello(), self.now)
        self.ledger.welcome(self.now)

    def receive(self, **kind):
        self.ledger.receive(pb.ServerMessage(**kind), self.now)

    def take_once(self):
        return list(pb.FromWorker.FromString(b"".join(self.ledger.take(self.now))).messages)

    def take(self, kind=None):
        messages = []
        while self.ledger.has_news(self.now.monotonic):
            messages += self.take_once()
        return [getattr(m, kind) for m in messages if m.HasField(kind)] if kind else messages

    def at(self, seconds, tick=True):
        self.now = Now(seconds, 1)
        if tick:
            self.ledger.tick(self.now)

    def start(self, begin=True, **fields):
        silences = {"max_silence_us": 7_000_000, "max_lock_silence_us": 5_000_000}
        self.receive(start={"claim": self.claims[0].id, **silences, **fields})
        if begin:
            assert self.ledger.begin(self.attempts[-1], self.now)
        return self.attempts[-1]

    def succeed(self, attempt):
        self.ledger.finish(attempt, pb.Outcome(ending=pb.ENDING_SUCCEEDED), self.now)

    def endings(self):
        return [report.outcome.ending for report in self.take("report")]


@pytest.fixture
def rig():
    return Rig()


def test_a_claim_starts_once_and_its_slot_keeps_its_lane(rig):
    assert [claim.fast_only for claim in rig.claims] == [False, True]
    rig.start()
    rig.start(begin=False)
    assert len(rig.attempts) == 1
    rig.receive(refused=rig.claims[1].id)
    rig.at(0.1)
    [again] = rig.take("claim")
    assert again.fast_only and again.id > rig.claims[1].id


def test_a_new_stream_repeats_what_is_not_committed(rig):
    rig.succeed(rig.start())
    [report] = rig.take("report")
    rig.reconnect()
    messages = rig.take()
    kinds = [message.WhichOneof("kind") for message in messages]
    assert kinds == ["hello", "heartbeat", "heartbeat", "report", "claim", "claim"]
    assert messages[3].report == report and messages[2].heartbeat.started == [report.claim]
    rig.receive(committed=report.id)
    rig.reconnect()
    messages = rig.take()
    assert not messages[1].heartbeat.started and len(messages) == 5


def test_a_late_ack_revives_nothing(rig):
    attempt = rig.start()
    rig.at(6.9)
    [heartbeat] = rig.take("heartbeat")
    assert not attempt.stopped.is_set()
    rig.at(7, tick=False)
    rig.receive(ack={"heartbeat": heartbeat.id})
    rig.succeed(attempt)
    assert rig.endings() == [pb.ENDING_LOST]


def test_a_lock_needs_acks_from_etcd(rig):
    attempt = rig.start(lock="a", fencing_token=3)
    rig.at(4)
    [heartbeat] = rig.take("heartbeat")
    assert [(lock.id, lock.fencing_token) for lock in heartbeat.locks] == [(attempt.claim, 3)]
    rig.receive(ack={"heartbeat": heartbeat.id})
    rig.at(5)
    assert attempt.ending == pb.ENDING_LOST


def test_a_pause_of_the_process_is_named_in_the_error(rig):
    attempt = rig.start()
    rig.at(0.1)
    rig.at(9.1)
    rig.succeed(attempt)
    [report] = rig.take("report")
    assert "could not run for 9.0 s" in report.outcome.error
    assert "process=True" in report.outcome.error


def test_so_are_many_short_pauses(rig):
    attempt = rig.start()
    for tick in range(15):
        rig.at(tick / 2)
    assert "process=True" in attempt.cause


def test_an_attempt_that_is_late_for_its_first_line_is_handed_back(rig):
    attempt = rig.start(begin=False)
    rig.at(7, tick=False)
    assert not rig.ledger.begin(attempt, rig.now)
    assert rig.endings() == [pb.ENDING_HANDED_BACK]


def test_a_draining_worker_hands_back_and_claims_no_more(rig):
    rig.ledger.drain()
    rig.receive(start={"claim": rig.claims[0].id, "max_silence_us": 7_000_000})
    report, heartbeat = rig.take()
    assert report.report.outcome.ending == pb.ENDING_HANDED_BACK
    assert heartbeat.heartbeat.draining and not rig.attempts


def test_a_stopped_handler_is_told_then_killed_then_left(rig):
    attempt, calls = rig.start(timeout_us=1_000_000), []
    attempt.interrupt, attempt.kill = lambda: calls.append("told"), lambda: calls.append("killed")
    for seconds, expected in [(0.9, []), (1, ["told"]), (3.9, ["told"]), (4, ["told", "killed"])]:
        rig.at(seconds)
        assert calls == expected and not rig.endings()
    rig.at(6)
    assert rig.endings() == [pb.ENDING_TIMED_OUT]
    rig.succeed(attempt)
    assert not rig.endings()


def test_a_lost_lock_shortens_the_grace_but_keeps_the_first_ending(rig):
    attempt, kills = rig.start(), []
    attempt.kill = lambda: kills.append(1)
    rig.receive(stop={"claim": attempt.claim, "ending": pb.ENDING_CANCELLED})
    rig.receive(stop={"claim": attempt.claim, "ending": pb.ENDING_LOST})
    rig.at(0.1)
    rig.succeed(attempt)
    assert kills and rig.endings() == [pb.ENDING_CANCELLED]


def test_output_puts_off_a_stall(rig):
    attempt = rig.start(stall_timeout_us=1_000_000)
    rig.at(0.5)
    rig.ledger.write(attempt, b"alive\n", rig.now)
    rig.at(1.4)
    assert not attempt.stopped.is_set()
    rig.at(1.5)
    assert attempt.ending == pb.ENDING_STALLED


def test_named_locks_are_listed_until_they_are_released_or_refused(rig):
    attempt = rig.start()
    held, refused, waiting = (rig.ledger.acquire(attempt, n, f"lock-{n}") for n in range(3))
    first, second, _ = rig.take("heartbeat")[0].locks
    rig.receive(lock={"id": first.id, "fencing_token": 8})
    rig.receive(lock={"id": first.id, "fencing_token": 9})
    rig.receive(lock={"id": second.id, "error": "a deadlock"})
    assert held.result(0) == 8 and isinstance(refused.exception(0), LockError)
    assert [lock.fencing_token for lock in rig.take("heartbeat")[0].locks] == [8, 0]
    rig.receive(stop={"claim": attempt.claim, "ending": pb.ENDING_CANCELLED})
    assert isinstance(waiting.exception(0), AttemptStopped)
    rig.ledger.release(attempt, 0)
    assert not rig.take("heartbeat")[0].locks


def test_chunks_wait_for_each_other_and_a_checkpoint_replaces_the_last(rig):
    attempt = rig.start()
    first, second = (rig.ledger.send_items(attempt, ["1", "2"], rig.now) for _ in range(2))
    [report] = rig.take("report")
    rig.receive(committed=report.id)
    assert first.done() and not second.done()
    for attempt.checkpoint in ("1", "2"):
        rig.at(0.1)
    rig.reconnect()
    chunk, checkpoint = rig.take("report")
    assert (chunk.items.first, checkpoint.checkpoint) == (2, "2")


def test_a_long_log_yields_to_heartbeats_and_ends_before_its_outcome(rig):
    attempt = rig.start()
    rig.ledger.write(attempt, "€".encode() * 1_000_000, rig.now)
    rig.succeed(attempt)
    rig.at(0.5)
    first = rig.take_once()
    assert first[0].HasField("heartbeat") and sum(len(m.log.data) for m in first) <= 256 << 10
    *pieces, report, _claim = first[1:] + rig.take()
    assert [piece.log.sequence for piece in pieces] == list(range(len(pieces)))
    assert pieces[-1].log.last and report.report.outcome.log_cut
    head, mark, tail = "".join(piece.log.data.decode() for piece in pieces).split("\n")
    left_out = 3_000_000 - len(head.encode()) - len(tail.encode())
    assert mark == f"[duely: log cut, {left_out} bytes left out]" and len(head) == 256 << 10


def test_a_log_that_fits_is_whole():
    output = Output("token", kept=8)
    for part in (b"12345", b"67", b"8"):
        output.write(part)
    output.close()
    assert output.take().data == b"12345678" and not output.cut and not output.has_news


def test_secrets_are_masked_in_their_usual_forms():
    assert Mask(["abc", "bcd"]).text("xabcdx ab") == "x***x ab"
    assert Mask(['a"b é']).text(r"a\"b \u00e9, a%22b%20%C3%A9") == "***, ***"
    assert Mask(["first line\nsecond line"]).text("> second line") == "> ***"
    assert Mask(["12"]).json('{"a":"\\"12","n":12}') == '{"a":"\\"***","n":12}'


def test_threads_take_short_turns_only_while_ticks_are_late():
    usual, turns = sys.getswitchinterval(), Turns()
    turns.tick(0.001)
    assert sys.getswitchinterval() == usual
    turns.tick(0.2)
    turns.tick(0.001)
    assert sys.getswitchinterval() < usual / 5
    for _ in range(250):
        turns.tick(0.001)
    assert sys.getswitchinterval() == pytest.approx(usual, rel=0.01)


def wait_idle(rig, attempt, linger=0.08, patience=0):
    record = {"name": "nap", "revision": 1, "linger_us": int(linger * 1e6)}
    attempt.steps.find("nap")
    rig.receive(step={"claim": attempt.claim, "step": record})
    attempt.steps.set_idle({"nap": 1}, patience, rig.now.monotonic)


def test_an_idle_handler_is_suspended_after_its_linger_whatever_it_does_then(rig):
    attempt = rig.start()
    wait_idle(rig, attempt, patience=2)
    assert rig.ledger.suspend_idle(Now(2, 1)) == 2.08 and not attempt.stopped.is_set()
    rig.ledger.suspend_idle(Now(2.08, 1))
    rig.succeed(attempt)
    [report] = rig.take("report")
    assert (report.outcome.ending, report.outcome.steps.awaited) == (pb.ENDING_SUSPENDED, ["nap"])


def test_idle_time_counts_towards_no_timeout(rig):
    attempt = rig.start(timeout_us=2_000_000, stall_timeout_us=1_500_000)
    rig.at(1)
    wait_idle(rig, attempt, linger=60)
    rig.at(4)
    rig.receive(step={"claim": attempt.claim, "step": {"name": "nap", "revision": 2}})
    rig.at(4.9)
    assert not attempt.stopped.is_set()
    rig.at(5)
    assert attempt.ending == pb.ENDING_TIMED_OUT


def test_a_handler_is_not_idle_while_news_is_on_its_way_to_it(rig):
    attempt = rig.start()
    rig.receive(step={"claim": attempt.claim, "step": {"name": "nap", "revision": 2}})
    wait_idle(rig, attempt)
    rig.ledger.suspend_idle(Now(1, 1))
    assert not attempt.stopped.is_set()
