//! Child runs, and cancelling runs that use steps.

use duely_proto::RunId;
use duely_proto::direct::{StepReport, StepSummary, step_report};
use duely_proto::time::SECOND;
use duely_proto::v1::{self, RunState, StepKind, StepState};
use duely_proto::wire::{Ending, Grant, Outcome};

use crate::rig::steps::{child, returned, sleep, step};
use crate::rig::{HOUR, Rig, assert_has, run_of};

const JOBS: &str = "[{name: a, run: {handler: flow}}, {name: b, run: {handler: noop}}, \
                    {name: tally, run: {handler: flow}, stateful: true}]";

fn started(job: &str) -> (Rig, RunId, Grant) {
    let mut rig = Rig::for_steps(JOBS);
    let run = rig.submit(job, &[]);
    let grant = rig.claim(1).unwrap();
    (rig, run, grant)
}

/// A run that has charged, and waits for its child.
fn with_child() -> (Rig, RunId, RunId) {
    let (mut rig, run, grant) = started("a");
    rig.begin(&grant, "charge", returned("1"));
    let child = RunId::parse(&rig.begin(&grant, "invoice", child("b")).child).unwrap();
    rig.suspend(&grant, "invoice");
    (rig, run, child)
}

fn meet_cancellation(rig: &mut Rig, grant: &Grant, name: &str, kind: StepKind) {
    let known = rig.replayed(grant).into_iter().find(|step| step.name == name);
    let revision = known.map_or(0, |step| step.revision);
    let report = StepReport { revision, ..step(name, step_report::Kind::Cancelled(kind.into())) };
    let answer = rig.report_step(grant, report).unwrap();
    assert_eq!((answer.state(), answer.revision), (StepState::Cancelled, revision + 1));
}

#[test]
fn a_childs_result_is_its_steps() {
    let (mut rig, run, child) = with_child();
    assert_eq!((rig.why(run).as_str(), rig.run(child).caller), ("child", run.to_string()));
    rig.fail_over(SECOND);
    let grant = rig.claim(1).unwrap();
    rig.succeed(&grant, "7");
    assert_eq!(rig.step_states(run), ["charge succeeded 1", "invoice succeeded 7"]);
    assert_eq!(run_of(&rig.claim(1).unwrap()), run);
}

#[test]
fn a_child_that_cannot_start_is_an_error_in_its_caller() {
    let (mut rig, _, grant) = started("tally");
    assert_has(&rig.begin(&grant, "one", child("none")).error, &["no job \"none\""]);
    assert_has(&rig.begin(&grant, "two", child("tally")).error, &["deadlock"]);
    rig.set_quotas(v1::Namespace { max_pending_runs: 1, ..<_>::default() });
    assert_has(&rig.begin(&grant, "three", child("b")).error, &["quota of 1 pending runs"]);
}

#[test]
fn a_child_does_not_outlive_its_caller_or_its_timeout() {
    let (mut rig, run, grant) = started("a");
    let timed = StepReport { timeout_us: Some(SECOND), ..step("one", child("b")) };
    let children = [rig.report_step(&grant, timed).unwrap(), rig.begin(&grant, "two", child("b"))];
    let children = children.map(|step| RunId::parse(&step.child).unwrap());
    rig.wait(SECOND);
    assert_eq!(children.map(|child| rig.state(child)), ["cancelled", "queued"]);
    rig.succeed(&grant, "");
    assert_has(&rig.ended(children[1]).reason, &[&run.to_string()]);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn a_cancelled_run_cancels_its_child_and_ends_once_its_handler_has_undone_its_work() {
    let (mut rig, run, child) = with_child();
    rig.cancel(run);
    assert_eq!((rig.state(run), rig.state(child)), ("queued", "cancelled"));
    let grant = rig.claim(1).unwrap();
    meet_cancellation(&mut rig, &grant, "invoice", StepKind::Child);
    rig.begin(&grant, "refund", returned(""));
    rig.begin(&grant, "nap", sleep(SECOND));
    rig.suspend(&grant, "nap");
    rig.cancel(run);
    assert_has(&rig.explain(run).sentence, &["gets to undo its work", "nap sleeps"]);
    rig.fail_over(SECOND);
    let last = rig.claim(1).unwrap();
    assert!(grant.cancelled && last.cancelled);
    rig.end(&last, Ending::Killed);
    assert_eq!(rig.ended(run).state(), RunState::Cancelled);

    assert_has(&rig.retry(run).unwrap_err().message, &["undone work in step refund"]);
    rig.retry_from(run, "charge").unwrap();
    assert!(!rig.claim(1).unwrap().cancelled && rig.step_states(run).is_empty());
}

#[test]
fn marking_a_task_does_not_let_another_go_on_that_has_undone_its_work() {
    let mut rig = Rig::for_steps(
        "{name: a, steps: [{name: pay, run: {handler: flow}}, {name: pack, run: {handler: absent}}]}",
    );
    let run = rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.begin(&grant, "nap", sleep(HOUR));
    rig.suspend(&grant, "nap");
    rig.cancel(run);
    let grant = rig.claim(1).unwrap();
    meet_cancellation(&mut rig, &grant, "nap", StepKind::Sleep);
    rig.begin(&grant, "refund", returned(""));
    rig.end(&grant, Ending::Killed);
    let refusal = rig.mark(run, "pack", RunState::Succeeded).unwrap_err();
    assert_has(&refusal.message, &["undone work", "refund"]);
    rig.mark(run, "pay", RunState::Succeeded).unwrap();
}

#[test]
fn a_handler_gets_to_undo_a_step_that_raised_the_format_after_the_cancel() {
    let mut rig = Rig::with("{name: a, run: {handler: flow}}");
    rig.join_as(1, 4, |worker| worker.handlers.push("handler:flow".into()));
    let run = rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.cancel(run);
    assert_eq!(rig.format(), 1);
    rig.list_masters(&[]);
    rig.report_step(&grant, step("charge", returned("1")));
    assert_eq!(rig.step_states(run), ["charge succeeded 1"]);
    rig.end(&grant, Ending::Killed);
    assert!(rig.claim(1).unwrap().cancelled);
}

#[test]
fn a_cancel_does_not_start_an_action_that_has_taken_a_handlers_place() {
    let (mut rig, run, grant) = started("a");
    rig.begin(&grant, "charge", returned("1"));
    rig.end(&grant, Ending::Failed);
    rig.apply("{name: a, run: {http: {url: 'http://service.test/'}}}");
    rig.retry(run).unwrap();
    rig.cancel(run);
    assert_eq!(rig.ended(run).state(), RunState::Cancelled);
}

#[test]
fn a_handler_that_is_cancelled_within_its_first_step_gets_to_undo_too() {
    let (mut rig, run, grant) = started("a");
    rig.cancel(run);
    assert_eq!(rig.state(run), "running");
    let steps = Some(StepSummary::default());
    rig.end_with(&grant, Ending::Killed, Outcome { steps, ..Outcome::default() });
    let grant = rig.claim(1).unwrap();
    meet_cancellation(&mut rig, &grant, "charge", StepKind::Code);
    rig.end_with(&grant, Ending::Failed, Outcome { error: "boom".into(), ..Outcome::default() });
    assert_eq!(rig.ended(run).reason, "cancelled by test; undoing its work failed: boom");
}

#[test]
fn a_cancelled_run_that_undid_nothing_goes_on_where_it_was_when_it_is_retried() {
    let (mut rig, run, grant) = started("a");
    rig.begin(&grant, "nap", sleep(HOUR));
    rig.cancel(run);
    rig.report_step(&grant, step("charge", returned("1")));
    rig.end(&grant, Ending::Killed);
    rig.run_all(1);
    rig.retry(run).unwrap();
    assert_eq!(rig.step_states(run), ["nap queued", "charge succeeded 1"]);
}

#[test]
fn marking_a_run_ends_it_and_its_child_with_no_undoing() {
    let (mut rig, run, child) = with_child();
    rig.mark(run, "", RunState::Failed).unwrap();
    assert_eq!((rig.state(run), rig.state(child), rig.pending()), ("failed", "cancelled", 0));
}

#[test]
fn a_child_whose_submitter_is_unknown_cannot_ask_for_someone_else() {
    let gate = "{name: b, steps: [{name: gate, approval: {not_submitter: true}}]}";
    let child_of = |schedule: &str| {
        let mut rig = Rig::with(&format!("{{name: a, run: {{handler: flow}}{schedule}}}"));
        match schedule {
            "" => drop(rig.submit("a", &[])),
            _ => rig.wait(HOUR + SECOND),
        }
        rig.list_masters(&[]);
        rig.apply(gate);
        rig.join_as(1, 4, |worker| worker.handlers.push("handler:flow".into()));
        let grant = rig.claim(1).unwrap();
        let child = RunId::parse(&rig.begin(&grant, "ask", child("b")).child).unwrap();
        (rig.state(child), rig.step_states(child).remove(0))
    };
    assert_eq!(child_of(""), ("failed", "gate failed".into()));
    assert_eq!(child_of(", schedule: {every: 1h}"), ("waiting", "gate waiting".into()));
}

#[test]
fn an_attempt_that_reads_its_steps_just_after_a_cancel_is_not_given_the_cancellation() {
    let (mut rig, run, grant) = started("a");
    rig.begin(&grant, "nap", sleep(HOUR));
    rig.cancel(run);
    assert_eq!(rig.replayed(&grant)[0].state(), StepState::Waiting);
    rig.end(&grant, Ending::Killed);
    let undoing = rig.claim(1).unwrap();
    assert_eq!(rig.replayed(&undoing)[0].state(), StepState::Cancelled);
}

#[test]
fn a_task_that_is_retried_from_its_first_step_has_nothing_to_undo() {
    let (mut rig, run, grant) = started("a");
    rig.begin(&grant, "charge", returned("1"));
    rig.end(&grant, Ending::Failed);
    rig.retry_from(run, "charge").unwrap();
    rig.cancel(run);
    assert_eq!((rig.state(run), rig.claim(1)), ("cancelled", None));
}
