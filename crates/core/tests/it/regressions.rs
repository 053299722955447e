//! Rare combinations of clock steps, edits and retries, which sweeps of the simulator reach.

use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Claim, Claims, Ending, Outcome, from_worker};

use crate::rig::{MINUTE, Rig, run_of, runs_of, tasks_of};

#[test]
fn a_retry_under_a_clock_that_is_behind_the_runs_time_waits_for_that_time() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, lock: k}").and_workers(1, 1);
    let run = rig.submit("j", &[]);
    rig.cancel(run);
    rig.step_clock(-5 * SECOND);
    rig.take_over();
    rig.retry(run).unwrap();
    rig.wait(5 * SECOND - MILLI);
    assert_eq!(rig.claim(1), None);
    rig.wait(MILLI);
    assert_eq!(run_of(&rig.claim(1).unwrap()), run);
}

#[test]
fn a_step_back_of_the_clock_just_after_a_submission_delays_it_only_until_its_time() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, stateful: true}").and_workers(1, 1);
    let runs = rig.submit_many("j", 2);
    let first = rig.claim(1).unwrap();
    rig.step_clock(-5 * SECOND);
    rig.succeed(&first, "");
    assert_eq!(rig.claim(1), None);
    rig.wait(5 * SECOND);
    assert_eq!(runs_of(&rig.run_all(1)), runs[1..]);
}

#[test]
fn a_broadcast_that_is_retried_under_a_version_that_a_worker_cannot_run_skips_that_copy() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, mode: broadcast}").and_workers(1, 1);
    rig.join_as(2, 1, |worker| worker.handlers.push("handler:rare".into()));
    let run = rig.submit("j", &[]);
    for worker in [1, 2] {
        let grant = rig.claim(worker).unwrap();
        rig.end(&grant, Ending::Failed);
    }
    rig.apply("{name: j, run: {handler: rare}, mode: broadcast}");
    rig.retry(run).unwrap();
    assert_eq!((rig.claim(1), tasks_of(&rig.run_all(2))), (None, vec!["copy-1"]));
    rig.wait(MINUTE);
    assert_eq!(rig.task_states(run), ["copy-0 skipped", "copy-1 succeeded"]);
    assert_eq!(rig.state(run), "succeeded");
}

#[test]
fn runs_that_wait_keep_apart_and_pass_their_state_on_when_their_job_stops_being_stateful() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, stateful: true}").and_workers(1, 4);
    rig.submit_many("j", 3);
    rig.apply("{name: j, run: {handler: noop}}");
    for (given, left) in [("", "1"), ("1", "2"), ("2", "3")] {
        let [grant] = &rig.claim_all(1)[..] else { panic!("one run at a time") };
        assert_eq!(grant.state.as_deref(), Some(given));
        let outcome = Outcome { state: Some(left.into()), ..<_>::default() };
        rig.end_with(grant, Ending::Succeeded, outcome);
    }
}

#[test]
fn claims_that_arrive_out_of_order_are_each_answered_once() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}}").and_workers(1, 2);
    rig.submit_many("j", 3);
    let claims = [2, 1, 2].map(|id| Claim { id, ..Claim::default() }).into();
    rig.say(1, from_worker::Kind::Claims(Claims { claims }));
    assert_eq!(rig.answers(), (2, 0));
}

/// A master that started on such a snapshot took the rest of the journal for inert.
#[test]
fn a_standby_gives_no_snapshot_while_a_damaged_record_may_yet_turn_out_to_be_a_hole() {
    let mut rig = Rig::new();
    let sound = std::mem::take(&mut rig.journal);
    rig.replace_master(crate::rig::node(1));
    rig.append(b"what is left of a barrier".to_vec());
    assert!(rig.node.snapshot().is_none());
    sound.into_iter().for_each(|record| rig.append(record));
    assert!(rig.node.snapshot().is_some());
}

#[test]
fn a_retry_returns_to_its_worker_when_the_only_other_is_at_the_jobs_per_worker() {
    let job = "{name: a, run: {handler: noop}, per_worker: 1, retry: {attempts: 2, backoff: 0s}}";
    let mut rig = Rig::with(job).and_workers(2, 2);
    rig.submit_many("a", 2);
    let [failing, _] = [1, 2].map(|worker| rig.claim(worker).unwrap());
    rig.end(&failing, Ending::Failed);
    rig.wait(SECOND);
    assert_eq!(rig.claim(1).map(|grant| grant.number), Some(2));
}
