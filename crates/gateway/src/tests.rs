//! The orders of events that a session must get right. The simulator tries the rest.

use duely_proto::direct::server_message::Kind as ToWorker;
use duely_proto::direct::{self, Ack, Ending, Heartbeat, Stop, worker_message};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{self, from_worker, to_worker};

use crate::{Effect, End, Input, LockKey, Session, link_hello};

struct Rig {
    session: Session,
    now: i64,
}

impl Rig {
    /// A welcomed worker with a fresh lease and the open claim 2.
    fn new() -> Rig {
        let worker = wire::WorkerInfo { name: "w".into(), ..<_>::default() };
        let mut rig = Rig { session: Session::new(0, &worker), now: 0 };
        rig.leader(to_worker::Kind::Welcome(<_>::default()));
        rig.beat(Heartbeat { id: 1, ..<_>::default() });
        rig.step(Input::Renewed(Ok(Vec::new())));
        rig.ack(1);
        rig.worker(worker_message::Kind::Claim(direct::Claim { id: 2, fast_only: false }));
        rig
    }

    fn step(&mut self, input: Input) -> Vec<Effect> {
        self.session.step(self.now, input);
        self.session.flush(self.now)
    }

    fn worker(&mut self, kind: worker_message::Kind) -> Vec<Effect> {
        self.step(Input::Worker(direct::WorkerMessage { kind: Some(kind) }))
    }

    fn leader(&mut self, kind: to_worker::Kind) -> Vec<Effect> {
        self.step(Input::Leader(wire::ToWorker { kind: Some(kind) }))
    }

    /// Sends a heartbeat 100 ms from now.
    fn beat(&mut self, beat: Heartbeat) -> Vec<Effect> {
        self.now += 100 * MILLI;
        self.worker(worker_message::Kind::Heartbeat(beat))
    }

    fn ack(&mut self, id: u64) -> Vec<Effect> {
        self.leader(to_worker::Kind::Ack(wire::HeartbeatAck { id, ..<_>::default() }))
    }

    fn name_lock_ahead(&mut self) -> Vec<Effect> {
        let locks_ahead = vec![wire::LockAhead { claim: 2, lock: "db".into(), ..<_>::default() }];
        self.leader(to_worker::Kind::Answers(wire::Answers { locks_ahead, ..<_>::default() }))
    }

    /// With the key of claim 2 in etcd, ahead of its grant.
    fn with_key_ahead() -> Rig {
        let mut rig = Rig::new();
        assert_eq!(rig.name_lock_ahead(), [Effect::Lock { id: 2, key: key("#2.2") }]);
        assert_eq!(rig.step(Input::Locked { id: 2, result: Ok(()) }), []);
        rig
    }

    fn grant(&mut self, lock: &str) -> Vec<Effect> {
        let (lock, lost_after_us) = (lock.into(), 2 * SECOND);
        let grants = vec![wire::Grant { claim: 2, lock, lost_after_us, ..<_>::default() }];
        self.leader(to_worker::Kind::Answers(wire::Answers { grants, ..<_>::default() }))
    }
}

fn told(effects: &[Effect]) -> Vec<ToWorker> {
    let Some(Effect::ToWorker(list)) = effects.first() else { return Vec::new() };
    list.messages.iter().filter_map(|message| message.kind.clone()).collect()
}

fn reported(effects: &[Effect]) -> Option<&wire::report::Kind> {
    effects.iter().find_map(|effect| match effect {
        Effect::ToLeader(wire::FromWorker { kind: Some(from_worker::Kind::Reports(list)) }) => {
            list.reports[0].report.as_ref()?.kind.as_ref()
        }
        _ => None,
    })
}

fn ending(effects: &[Effect]) -> Option<wire::Ending> {
    let wire::report::Kind::Outcome(outcome) = reported(effects)? else { return None };
    Some(outcome.ending())
}

fn key(owner: &str) -> LockKey {
    LockKey { name: "db".into(), owner: format!("Duely worker w {owner}") }
}

fn holding(id: u64) -> Heartbeat {
    let locks = vec![direct::Lock { id: 2, claim: 2, name: "db".into(), fencing_token: 9 }];
    Heartbeat { id, started: vec![2], locks, ..<_>::default() }
}

#[test]
fn a_start_waits_for_its_key_and_the_key_goes_only_on_the_workers_word() {
    let mut rig = Rig::new();
    assert_eq!(rig.grant("db"), [Effect::Lock { id: 2, key: key("#2.2") }]);
    let started = rig.step(Input::Locked { id: 2, result: Ok(()) });
    assert!(matches!(told(&started)[..], [ToWorker::Start(_)]));
    let unlock = Effect::Unlock(key("#2.2"));
    // This one was sent before the start arrived.
    assert!(!rig.beat(Heartbeat { id: 3, open: vec![2], ..<_>::default() }).contains(&unlock));
    assert!(!rig.leader(to_worker::Kind::Kill(wire::Kill { claims: vec![2] })).contains(&unlock));
    assert!(!rig.beat(holding(4)).contains(&unlock));
    assert!(rig.beat(Heartbeat { id: 5, started: vec![2], ..<_>::default() }).contains(&unlock));
}

#[test]
fn a_key_that_was_taken_ahead_lets_its_grant_start_at_once() {
    let effects = Rig::with_key_ahead().grant("db");
    assert!(matches!((&told(&effects)[..], effects.len()), ([ToWorker::Start(_)], 1)));
}

#[test]
fn a_refusal_gives_back_a_key_that_was_taken_ahead_unless_it_has_had_a_start() {
    for has_started in [false, true] {
        let mut rig = Rig::with_key_ahead();
        has_started.then(|| rig.grant("db"));
        let refusal = wire::Answers { refused: vec![2], ..<_>::default() };
        let effects = rig.leader(to_worker::Kind::Answers(refusal));
        assert_eq!(effects.contains(&Effect::Unlock(key("#2.2"))), !has_started);
    }
}

#[test]
fn a_grant_that_overtakes_its_key_waits_for_it() {
    let mut rig = Rig::new();
    rig.name_lock_ahead();
    assert_eq!(rig.grant("db"), []);
    let started = rig.step(Input::Locked { id: 2, result: Ok(()) });
    assert!(matches!(told(&started)[..], [ToWorker::Start(_)]));
}

#[test]
fn a_key_that_was_busy_ahead_or_is_lost_or_on_an_old_lease_is_taken_again() {
    let take = Effect::Lock { id: 2, key: key("#2.2") };
    let mut rig = Rig::new();
    rig.name_lock_ahead();
    assert_eq!(rig.step(Input::Locked { id: 2, result: Err("held".into()) }), []);
    assert_eq!(rig.grant("db"), std::slice::from_ref(&take));

    let mut rig = Rig::with_key_ahead();
    rig.beat(Heartbeat { id: 3, open: vec![2], ..<_>::default() });
    assert!(rig.step(Input::Renewed(Ok(Vec::new()))).contains(&take));
    assert_eq!(rig.grant("db"), []);

    let mut rig = Rig::with_key_ahead();
    rig.now += 3 * SECOND;
    assert_eq!(told(&rig.grant("db")), []);
    rig.beat(Heartbeat { id: 3, open: vec![2], ..<_>::default() });
    assert!(rig.step(Input::Renewed(Ok(vec![key("#2.2")]))).contains(&take));
}

#[test]
fn a_busy_key_sends_the_task_back_and_frees_the_slot() {
    let mut rig = Rig::new();
    rig.grant("db");
    let effects = rig.step(Input::Locked { id: 2, result: Err("held outside Duely".into()) });
    assert_eq!(told(&effects), [ToWorker::Refused(2)]);
    assert_eq!(ending(&effects), Some(wire::Ending::LockBusy));
}

#[test]
fn a_lease_that_has_lost_a_key_stops_its_attempt_before_the_ack() {
    let mut rig = Rig::new();
    assert!(rig.beat(holding(3)).contains(&Effect::Renew { check_keys: true }));
    let ack = |heartbeat| ToWorker::Ack(Ack { heartbeat, locks: true });
    assert_eq!(told(&rig.step(Input::Renewed(Ok(vec![key("#2.2")])))), [ack(3)]);
    rig.beat(holding(4));
    let stop = ToWorker::Stop(Stop { claim: 2, ending: Ending::Lost.into() });
    assert_eq!(told(&rig.step(Input::Renewed(Ok(vec![key("#7.7")])))), [stop, ack(4)]);
}

#[test]
fn a_key_that_an_earlier_gateway_left_is_released_once_a_later_heartbeat_lacks_it() {
    let mut rig = Rig::new();
    rig.beat(holding(3));
    rig.step(Input::Renewed(Ok(vec![key("#2.2"), key("#2.5")])));
    assert!(!rig.beat(holding(4)).contains(&Effect::Unlock(key("#2.5"))));
    assert!(rig.beat(holding(6)).contains(&Effect::Unlock(key("#2.5"))));
}

#[test]
fn a_grant_that_comes_after_a_long_silence_is_handed_back_although_an_ack_came_first() {
    for (silence, is_started) in [(1_400 * MILLI, true), (1_500 * MILLI, false)] {
        let mut rig = Rig::new();
        rig.now += silence - 100 * MILLI;
        rig.beat(Heartbeat { id: 3, open: vec![2], ..<_>::default() });
        rig.ack(3);
        let effects = rig.grant("");
        assert_eq!(matches!(told(&effects)[..], [ToWorker::Start(_)]), is_started);
        assert_eq!(ending(&effects), (!is_started).then_some(wire::Ending::HandedBack));
    }
}

#[test]
fn an_idle_worker_is_renewed_at_every_fourth_heartbeat_and_never_without_one() {
    let mut rig = Rig::new();
    let mut renewed = Vec::new();
    for id in 3..=10 {
        rig.now += 400 * MILLI;
        assert!(rig.session.flush(rig.now).is_empty());
        if rig
            .beat(Heartbeat { id, ..<_>::default() })
            .contains(&Effect::Renew { check_keys: false })
        {
            renewed.push(id);
            rig.step(Input::Renewed(Ok(Vec::new())));
        }
        rig.ack(id);
    }
    assert_eq!(renewed, [6, 10]);
    assert_eq!(rig.session.flush(rig.now + 5 * SECOND), [Effect::End(End::NoLeader)]);
}

#[test]
fn a_lull_gets_one_empty_message_so_that_a_longer_silence_still_sends_the_worker_elsewhere() {
    let mut rig = Rig::new();
    let wake = rig.session.next_wake();
    assert_eq!(wake, rig.now + 650 * MILLI);
    assert_eq!(rig.session.flush(wake), [Effect::ToWorker(direct::ToWorker::default())]);
    assert_eq!(rig.session.next_wake(), rig.now + 5 * SECOND);
}

#[test]
fn a_heartbeat_straight_after_another_counts_only_for_its_locks() {
    let mut rig = Rig::new();
    let locks = vec![direct::Lock { id: 3, claim: 2, name: "db".into(), fencing_token: 0 }];
    let beat = Heartbeat { id: 4, started: vec![2], locks: locks.clone(), ..<_>::default() };
    let kind = Some(from_worker::Kind::Locks(wire::NamedLocks { locks, as_of: 4 }));
    let effects = rig.worker(worker_message::Kind::Heartbeat(beat));
    assert_eq!(effects, [Effect::ToLeader(wire::FromWorker { kind })]);
}

#[test]
fn items_go_on_one_a_line_and_one_that_is_not_json_fails_its_split() {
    let mut rig = Rig::new();
    let mut report = |item: &str| {
        let items = direct::Items { first: 4, items: vec![item.into()] };
        let kind = Some(direct::report::Kind::Items(items));
        rig.worker(worker_message::Kind::Report(direct::Report { id: 3, claim: 2, kind }))
    };
    let items = wire::Items { first: 4, items: vec!["[1, 2]".into()] };
    assert_eq!(reported(&report("[1,\n2]")), Some(&wire::report::Kind::Items(items)));
    let effects = report("{");
    let Some(wire::report::Kind::Outcome(outcome)) = reported(&effects) else { panic!() };
    assert!(outcome.no_retry && outcome.error.starts_with("item 4: it is not JSON"));
}

#[test]
fn an_outcome_is_confirmed_with_the_next_message_and_a_chunk_of_items_at_once() {
    let mut rig = Rig::new();
    let mut commit = |id, kind| {
        rig.worker(worker_message::Kind::Report(direct::Report { id, claim: 2, kind: Some(kind) }));
        told(&rig.leader(to_worker::Kind::Committed(wire::Committed { reports: vec![id] })))
    };
    assert_eq!(commit(3, direct::report::Kind::Items(<_>::default())), [ToWorker::Committed(3)]);
    let outcome = direct::Outcome { ending: Ending::Succeeded.into(), ..<_>::default() };
    assert_eq!(commit(4, direct::report::Kind::Outcome(outcome)), []);
    rig.beat(Heartbeat { id: 5, ..<_>::default() });
    assert!(matches!(told(&rig.ack(5))[..], [ToWorker::Committed(4), ToWorker::Ack(_)]));
}

#[test]
fn outcomes_and_claims_that_alternate_reach_the_leader_in_two_messages() {
    let mut rig = Rig::new();
    let outcome = direct::Outcome { ending: Ending::Succeeded.into(), ..<_>::default() };
    for id in (10_000..20_000).step_by(2) {
        let kind = Some(direct::report::Kind::Outcome(outcome.clone()));
        let report = worker_message::Kind::Report(direct::Report { id, claim: id - 9_000, kind });
        let claim = worker_message::Kind::Claim(direct::Claim { id: id + 1, fast_only: false });
        for kind in [report, claim] {
            rig.session.step(rig.now, Input::Worker(direct::WorkerMessage { kind: Some(kind) }));
        }
    }
    let count = |effect| match effect {
        Effect::ToLeader(wire::FromWorker { kind: Some(kind) }) => match kind {
            from_worker::Kind::Reports(list) => ("reports", list.reports.len()),
            from_worker::Kind::Claims(list) => ("claims", list.claims.len()),
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    };
    let sent = Vec::from_iter(rig.session.flush(rig.now).into_iter().map(count));
    assert_eq!(sent, [("reports", 5_000), ("claims", 5_000)]);
}

#[test]
fn a_hello_with_bad_slots_or_actions_names_the_field() {
    let error = |slots, fast_slots, action: &str| {
        let actions = vec![action.into()];
        link_hello(direct::Hello { slots, fast_slots, actions, ..<_>::default() }).err()
    };
    assert_eq!(error(1, 1, "http"), None);
    assert!(error(0, 0, "http").unwrap().starts_with("slots:"));
    assert!(error(1, 2, "http").unwrap().starts_with("fast_slots:"));
    assert!(error(1, 0, "handler:x").unwrap().starts_with("actions:"));
}
