//! Runs with gates or shards that are decided ahead of their time.

use duely_core::Command;
use duely_proto::RunId;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{CancelOutcome, Submission};
use duely_proto::wire::{Claim, Claims, Ending, from_worker, to_worker};

use crate::rig::{Rig, after, jobs_of, pause, run_of, runs_of, set_limit, sorted};

/// Each lets one task through.
const GATES: [&str; 6] = [
    "lock: l",
    "limit: l",
    "concurrency: 1",
    "concurrency: {limit: 1, key: '{c}'}",
    "rate: 2/s",
    "rate: {limit: 2/s, key: '{c}'}",
];

/// The job `a`, the shared limit `l` of 1, and a worker.
fn with(fields: &str) -> Rig {
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    rig.apply(&format!("{{name: a, run: {{handler: noop}}, params: {{c: x}}, {fields}}}"));
    rig.ask(set_limit("l", 1)).unwrap();
    rig.and_workers(1, 4)
}

/// A run of `a` is due in 30 ms, and its start is on record.
fn nearly_due(fields: &str) -> (Rig, RunId) {
    let mut rig = with(fields);
    let run = rig.submit_run(Submission { key: "k".into(), ..after("a", 100 * MILLI) });
    rig.wait(70 * MILLI);
    assert_eq!(rig.claim(1), None, "{fields}");
    assert_eq!(rig.running_attempts().len(), 1, "{fields}");
    let claim = rig.last_claim();
    rig.alive.entry(1).or_default().push(claim);
    (rig, run)
}

#[test]
fn a_run_with_free_gates_is_granted_at_its_instant_with_no_commit_then() {
    for fields in GATES {
        let (mut rig, run) = nearly_due(fields);
        assert_eq!((rig.why(run), rig.state(run)), ("not_due".into(), "scheduled"), "{fields}");
        rig.stalled = Some(Vec::new());
        rig.wait(30 * MILLI - 1);
        assert_eq!(rig.answers(), (0, 0), "{fields}");
        rig.wait(1);
        assert_eq!(rig.answers(), (1, 0), "{fields}");
    }
}

#[test]
fn the_worker_hears_of_a_lock_ahead_of_its_grant() {
    let mut rig = with("lock: l");
    rig.submit_run(after("a", 100 * MILLI));
    rig.wait(70 * MILLI);
    let claims = vec![Claim { id: 7, ..<_>::default() }];
    rig.say(1, from_worker::Kind::Claims(Claims { claims }));
    let Some(to_worker::Kind::Answers(answers)) = rig.sent().pop() else { panic!("no answer") };
    rig.wait(30 * MILLI);
    let (told, grant) = (&answers.locks_ahead[0], rig.grants().remove(0));
    assert_eq!((told.claim, &*told.lock, told.fencing_token), (7, "l", grant.fencing_token));
}

#[test]
fn so_does_the_gateway_of_a_direct_worker() {
    let mut rig = with("lock: l");
    rig.join_direct(2, <_>::default());
    rig.stand(2, 1);
    rig.submit_run(after("a", 100 * MILLI));
    rig.wait(70 * MILLI);
    let Some(to_worker::Kind::Answers(answers)) = rig.sent().pop() else { panic!("no answer") };
    assert_eq!((answers.grants.len(), &*answers.locks_ahead[0].lock), (0, "l"));
}

#[test]
fn a_lock_is_also_passed_ahead_for_the_instant_of_a_schedule() {
    let mut rig = with("lock: l, schedule: {every: 100ms}");
    rig.wait(90 * MILLI);
    assert_eq!(rig.claim(1), None);
    rig.stalled = Some(Vec::new());
    rig.wait(10 * MILLI);
    assert_eq!(rig.grants()[0].lock, "l");
}

#[test]
fn shards_go_together_at_their_instant_and_a_cancel_takes_them_all_back() {
    for is_cancelled in [false, true] {
        let (mut rig, _) = nearly_due("mode: sharded, shards: 3");
        assert_eq!((rig.claim(1), rig.claim(1)), (None, None));
        rig.wait(30 * MILLI - 1);
        if is_cancelled {
            assert_eq!(rig.cancel_key("a", "k").outcome(), CancelOutcome::Cancelled);
        }
        rig.wait(1);
        assert_eq!(rig.answers(), if is_cancelled { (0, 3) } else { (3, 0) });
    }
}

#[test]
fn a_permit_that_was_taken_ahead_counts_once_its_time_has_come() {
    for fields in GATES {
        let (mut rig, _) = nearly_due(fields);
        let next = rig.submit_run(after("a", 40 * MILLI));
        rig.wait(30 * MILLI);
        let first = rig.grants().remove(0);
        rig.wait(500 * MILLI - 1);
        assert_eq!(rig.claim(1), None, "{fields}");
        assert!(fields.starts_with(&rig.why(next)), "{fields}");
        rig.end(&first, Ending::Succeeded);
        rig.wait(MILLI);
        assert_eq!(runs_of(&rig.claim_all(1)), [next], "{fields}");
    }
}

#[test]
fn a_run_that_is_due_earlier_takes_the_permit_back() {
    for (fields, delay) in GATES.into_iter().flat_map(|it| [(it, 0), (it, 10 * MILLI)]) {
        let (mut rig, later) = nearly_due(fields);
        let earlier = rig.submit_run(after("a", delay));
        rig.wait(delay);
        assert_eq!(rig.answers(), (0, 1), "{fields}");
        let grant = rig.claim(1).expect(fields);
        assert_eq!((run_of(&grant), rig.why(later)), (earlier, "not_due".into()), "{fields}");
        rig.wait(100 * MILLI);
        assert_eq!((rig.answers(), rig.claim(1)), ((0, 0), None), "{fields}");
        rig.end(&grant, Ending::Succeeded);
        rig.wait(500 * MILLI);
        let grant = rig.claim(1).expect(fields);
        assert_eq!((run_of(&grant), grant.number), (later, 1), "{fields}");
    }
}

#[test]
fn so_does_a_run_of_the_same_instant_that_outranks_it() {
    for fields in GATES {
        let (mut rig, _) = nearly_due(fields);
        rig.submit_run(after("a", 30 * MILLI));
        let urgent = rig.submit_run(Submission { priority: Some(1), ..after("a", 30 * MILLI) });
        rig.wait(30 * MILLI);
        assert_eq!(rig.answers(), (0, 1), "{fields}");
        assert_eq!(runs_of(&rig.claim_all(1)), [urgent], "{fields}");
    }
}

#[test]
fn jobs_that_are_due_together_take_turns_at_a_limit_that_is_too_small() {
    let mut rig = with("limit: l, mode: sharded, shards: 3");
    rig.apply("{name: b, limit: l, run: {handler: noop}}");
    rig.ask(set_limit("l", 2)).unwrap();
    rig.submit_run(after("a", 100 * MILLI));
    rig.submit_run(after("b", 100 * MILLI));
    rig.wait(100 * MILLI);
    assert_eq!(sorted(jobs_of(&rig.claim_all(1))), ["a", "b"]);
}

#[test]
fn a_run_that_is_found_late_in_a_burst_is_not_overtaken() {
    let (mut rig, _) = nearly_due("lock: l");
    rig.apply("{name: b, queue: other, stateful: true, run: {handler: noop}}");
    rig.try_submit(vec![after("b", 10 * MILLI); 2_500]).unwrap();
    let earlier = rig.submit_run(after("a", 20 * MILLI));
    rig.step_clock(40 * MILLI);
    rig.wait(1);
    assert_eq!(rig.answers(), (0, 1));
    assert_eq!(runs_of(&rig.claim_all(1)), [earlier]);
}

#[test]
fn a_handler_that_asks_for_the_lock_takes_it_back() {
    let (mut rig, _) = nearly_due("lock: l");
    rig.apply("{name: b, run: {handler: noop}}");
    rig.join_direct(2, <_>::default());
    rig.stand(2, 1);
    rig.submit("b", &[]);
    let handler = rig.grants().remove(0);
    assert_ne!(rig.list_locks(2, &[(50, &handler, "l", 0)])[0].fencing_token, 0);
    rig.wait(100 * MILLI);
    assert_eq!((rig.answers().0, rig.claim(1)), (0, None));
}

#[test]
fn a_limit_with_room_for_both_takes_nothing_back() {
    let (mut rig, _) = nearly_due("concurrency: 2");
    rig.submit("a", &[]);
    assert!(rig.claim(1).is_some());
    rig.wait(30 * MILLI);
    assert_eq!(rig.answers(), (1, 0));
}

#[test]
fn a_run_whose_gate_is_taken_holds_no_other_before_its_time() {
    let mut rig = with("lock: m, limit: l");
    rig.apply("{name: b, limit: l, run: {handler: noop}}");
    rig.submit("b", &[]);
    let holder = rig.claim(1).unwrap();
    let run = rig.submit_run(after("a", 100 * MILLI));
    rig.wait(90 * MILLI);
    assert_eq!((rig.lock_count(), rig.limit("l"), rig.why(run)), (0, (1, 0), "not_due".into()));
    rig.end(&holder, Ending::Succeeded);
    assert_eq!((rig.claim(1), rig.running_attempts().len()), (None, 0));
    rig.wait(10 * MILLI);
    assert_eq!(runs_of(&rig.claim_all(1)), [run]);
}

#[test]
fn a_lower_limit_takes_the_grant_back() {
    let (mut rig, run) = nearly_due("limit: l");
    rig.request(set_limit("l", 0));
    rig.wait(30 * MILLI);
    assert!(rig.reply().unwrap().is_ok());
    assert_eq!((rig.answers().0, rig.claim(1), rig.why(run)), (0, None, "limit".into()));
}

#[test]
fn a_cancel_frees_the_permit_and_spends_none_of_the_rate() {
    for fields in GATES {
        let (mut rig, _) = nearly_due(fields);
        assert_eq!(rig.cancel_key("a", "k").outcome(), CancelOutcome::Cancelled);
        rig.submit("a", &[]);
        assert!(rig.claim(1).is_some(), "{fields}");
    }
}

#[test]
fn a_pause_that_is_answered_at_the_instant_lets_no_second_task_through() {
    for fields in GATES {
        let (mut rig, _) = nearly_due(fields);
        rig.request(Command::PauseJob(pause("a", "")));
        rig.wait(30 * MILLI);
        assert!(rig.reply().unwrap().is_ok());
        rig.ask(Command::ResumeJob(pause("a", ""))).unwrap();
        rig.submit("a", &[]);
        rig.wait(500 * MILLI - 1);
        assert_eq!((rig.claim(1), rig.running_attempts().len()), (None, 1), "{fields}");
    }
}

#[test]
fn a_new_leader_holds_the_same_grant_and_counts_it_from_its_instant() {
    for fields in GATES {
        let (mut rig, _) = nearly_due(fields);
        let claim = rig.last_claim();
        rig.take_over();
        assert_eq!(rig.claim_as(1, claim), None, "{fields}");
        rig.submit_run(after("a", 40 * MILLI));
        rig.wait(30 * MILLI);
        assert_eq!(rig.answers(), (1, 0), "{fields}");
        rig.wait(500 * MILLI - 1);
        assert_eq!(rig.claim(1), None, "{fields}");
    }
}

#[test]
fn a_new_leader_takes_the_permit_back_for_a_run_that_was_due_earlier() {
    for downtime in [0, SECOND] {
        let (mut rig, _) = nearly_due("lock: l");
        let claim = rig.last_claim();
        let earlier = rig.submit_run(after("a", 25 * MILLI));
        rig.fail_over(downtime);
        assert_eq!(rig.claim_as(1, claim), None);
        rig.wait(10 * MILLI);
        assert_eq!(runs_of(&rig.claim_all(1)), [earlier]);
    }
}

#[test]
fn a_slow_rate_is_not_passed_ahead() {
    let mut rig = with("rate: 1/m");
    rig.submit_run(after("a", 100 * MILLI));
    rig.wait(90 * MILLI);
    assert_eq!((rig.claim(1), rig.running_attempts().len()), (None, 0));
}
