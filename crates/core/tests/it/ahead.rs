//! Starts that are decided ahead of their time.

use duely_core::{CheckedApply, Command, Input};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{CancelOutcome, Submission};

use crate::rig::{HOUR, Rig, after, apply_request, delete, maintenance, pause};

/// A run of `a` is due in 10 ms, and the one slot has been claimed for it.
fn nearly_due() -> Rig {
    let mut rig = Rig::with("{name: a, run: {handler: noop}}");
    rig.join(1, 1);
    submit(&mut rig, "a");
    rig.wait(90 * MILLI);
    assert_eq!(rig.claim_as(1, 1), None);
    assert_eq!(rig.running_attempts().len(), 1);
    rig
}

fn submit(rig: &mut Rig, job: &str) {
    rig.submit_run(Submission { key: "k".into(), ..after(job, 100 * MILLI) });
}

fn cancel(rig: &mut Rig) -> CancelOutcome {
    rig.cancel_key("a", "k").outcome()
}

#[test]
fn a_grant_goes_at_its_instant_and_needs_no_commit_then() {
    let mut rig = nearly_due();
    assert_eq!(rig.why("a"), "not_due");
    rig.stalled = Some(Vec::new());
    rig.wait(10 * MILLI - 1);
    assert_eq!(rig.answers(), (0, 0));
    rig.wait(1);
    assert_eq!(rig.answers(), (1, 0));
}

#[test]
fn a_grant_whose_start_is_not_committed_by_its_instant_waits_for_that() {
    let mut rig = Rig::with("{name: a, schedule: {every: 100ms}, run: {handler: noop}}");
    rig.join(1, 1);
    rig.wait(90 * MILLI);
    rig.stalled = Some(Vec::new());
    rig.claim_as(1, 1);
    rig.wait(20 * MILLI);
    assert_eq!(rig.answers(), (0, 0));
    rig.stalled.take().unwrap().into_iter().for_each(|record| rig.append(record));
    rig.wait(1);
    assert_eq!(rig.answers(), (1, 0));
}

#[test]
fn a_cancel_holds_until_the_very_instant() {
    let mut rig = nearly_due();
    rig.wait(10 * MILLI - 1);
    assert_eq!(cancel(&mut rig), CancelOutcome::Cancelled);
    rig.wait(SECOND);
    assert_eq!((rig.answers(), rig.finished()[0].attempt_count), ((0, 1), 0));

    let mut rig = nearly_due();
    rig.wait(10 * MILLI);
    assert_eq!(cancel(&mut rig), CancelOutcome::AlreadyStarted);
}

#[test]
fn a_new_leader_holds_the_same_grant_until_the_same_instant() {
    let mut rig = nearly_due();
    rig.take_over();
    assert_eq!(rig.claim_as(1, 1), None);
    rig.wait(10 * MILLI - 1);
    assert_eq!(rig.answers(), (0, 0));
    rig.wait(1);
    assert_eq!(rig.answers(), (1, 0));
}

#[test]
fn a_step_back_of_the_clock_frees_the_slot() {
    let mut rig = nearly_due();
    rig.step_clock(-HOUR);
    rig.wait(100 * MILLI);
    assert_eq!(rig.answers(), (0, 1));
    assert!(rig.running_attempts().is_empty());
}

#[test]
fn a_plain_run_does_not_get_ahead_of_one_that_outranks_it() {
    // One never goes ahead, and the other finds that it cannot.
    for field in ["stateful: true", "rate: 1/m"] {
        let mut rig = Rig::with("{name: a, run: {handler: noop}}");
        rig.apply(&format!("{{name: b, priority: 1, {field}, run: {{handler: noop}}}}"));
        rig.join(1, 1);
        submit(&mut rig, "a");
        submit(&mut rig, "b");
        rig.wait(90 * MILLI);
        assert_eq!(rig.claim(1), None);
        rig.wait(10 * MILLI);
        assert_eq!(rig.claim(1).unwrap().job, "b");
    }
}

#[test]
fn the_answer_to_a_change_waits_until_the_runs_decided_before_it_are_due() {
    let edit = apply_request("{name: a, priority: 1, run: {handler: noop}}");
    for change in [
        Command::Apply(CheckedApply::new(edit).unwrap()),
        Command::PauseJob(pause("a", "")),
        Command::PauseQueue(pause("default", "")),
        delete("a"),
        maintenance(true, ""),
    ] {
        let mut rig = nearly_due();
        rig.list_masters(&[]);
        rig.request(change);
        rig.wait(10 * MILLI - 1);
        assert_eq!(rig.reply(), None);
        rig.wait(1);
        assert!(rig.reply().unwrap().is_ok());
    }
}

#[test]
fn that_answer_waits_under_a_new_leader_and_through_a_handover_but_a_new_job_does_not() {
    let mut rig = nearly_due();
    rig.take_over();
    rig.apply("{name: b, run: {handler: noop}}");
    rig.request(delete("a"));
    rig.send(Input::Yield);
    assert_eq!(rig.reply(), None);
    rig.wait(10 * MILLI);
    assert!(rig.reply().unwrap().is_ok());
    assert!(rig.node.leader().is_none());
}
