//! Signals and approvals, in code and in job files.

use duely_core::{RefusalKind, Reply};
use duely_proto::direct::{First, StepReport, step_report};
use duely_proto::time::SECOND;
use duely_proto::v1::{self, Role, StepState};

use crate::rig::steps::{step, wait_for};
use crate::rig::{MINUTE, Rig, after, assert_has, tasks_of};

const FLOW: &str = "{name: a, run: {handler: flow}}";

fn pipeline(wait: &str) -> Rig {
    Rig::for_steps(&format!(
        "{{name: a, timeout: 1s, expires: 5s, steps: [{{name: gate, {wait}}}, \
         {{name: ship, after: [gate], run: {{handler: noop}}}}]}}"
    ))
}

#[test]
fn a_signal_may_come_before_its_run_is_due_and_counts_once_however_often_it_is_sent() {
    let mut rig = Rig::for_steps(FLOW);
    let run = rig.submit_run(after("a", SECOND));
    let is_duplicate = |reply| matches!(reply, Ok(Reply::Signalled(it)) if it.duplicate);
    assert!(!is_duplicate(rig.signal(run, "paid", "1", "x")));
    rig.fail_over(SECOND);
    assert!(is_duplicate(rig.signal(run, "paid", "2", "x")));
    let grant = rig.claim(1).unwrap();
    assert_eq!(rig.begin(&grant, "paid", wait_for("paid")).value, "1");
    assert!(is_duplicate(rig.signal(run, "paid", "3", "x")));
    assert_eq!(rig.begin(&grant, "paid#2", wait_for("paid")).state(), StepState::Waiting);

    rig.succeed(&grant, "");
    assert_eq!(rig.signal(run, "paid", "", "x"), Ok(Reply::NotUnfinished(run)));
    let ended = rig.as_finished(&[run]).runs.pop();
    let again = |id: &str| {
        let signal = v1::Signal { id: id.into(), ..<_>::default() };
        duely_core::signal_after_end("", run, ended.as_ref(), &signal)
    };
    assert!(again("x").unwrap().duplicate);
    assert_has(&again("y").unwrap_err().message, &["has ended as succeeded"]);
}

#[test]
fn a_signal_after_the_timeout_stays_unread() {
    let mut rig = Rig::for_steps(FLOW);
    let run = rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    let wait = StepReport { timeout_us: Some(SECOND), ..step("paid", wait_for("paid")) };
    rig.report_step(&grant, wait);
    rig.wait(SECOND);
    assert_has(&rig.step_news()[0].error, &["timed out after 1s", "signal paid"]);
    rig.signal(run, "paid", "1", "").unwrap();
    assert_eq!(rig.step_states(run), ["paid timed_out"]);
    assert_eq!(rig.steps(run).unread_signals, ["paid"]);
}

#[test]
fn the_first_of_several_waits_takes_only_the_oldest_signal() {
    let mut rig = Rig::for_steps(FLOW);
    let run = rig.submit("a", &[]);
    rig.signal(run, "no", "1", "").unwrap();
    rig.signal(run, "yes", "2", "").unwrap();
    let grant = rig.claim(1).unwrap();
    let first = First { signals: vec!["yes".into(), "no".into()], ..First::default() };
    let answer = rig.begin(&grant, "answer", step_report::Kind::First(first));
    assert_eq!((answer.winner.as_str(), answer.value.as_str()), ("no", "1"));
    assert_eq!(rig.steps(run).unread_signals, ["yes"]);
}

#[test]
fn a_job_files_wait_takes_neither_the_jobs_timeout_nor_its_expiry_and_passes_its_data_on() {
    let mut rig = pipeline("wait_for: go");
    let run = rig.submit("a", &[]);
    rig.wait(MINUTE);
    rig.fail_over(SECOND);
    assert_eq!((rig.state(run), rig.why(run).as_str()), ("waiting", "signal"));
    assert_has(&rig.signal(run, "go", "{", "").unwrap_err().message, &["data: it is not JSON"]);
    rig.signal(run, "go", "7", "").unwrap();
    assert_eq!(rig.claim(1).unwrap().input, r#"{"gate":7}"#);
}

#[test]
fn a_job_files_wait_that_timed_out_waits_anew_when_its_run_is_retried() {
    let mut rig = pipeline("wait_for: go, timeout: 2s");
    let run = rig.submit("a", &[]);
    rig.wait(2 * SECOND);
    assert_eq!(rig.step_states(run), ["gate timed_out", "ship skipped"]);
    rig.retry(run).unwrap();
    assert_eq!(rig.step_states(run), ["gate waiting", "ship scheduled"]);
}

#[test]
fn a_retry_from_a_job_files_step_reruns_it_and_those_after_it() {
    let mut rig = pipeline("wait_for: go");
    let run = rig.submit("a", &[]);
    rig.signal(run, "go", "7", "").unwrap();
    let first = rig.run_all(1).remove(0);
    rig.retry_from(run, "ship").unwrap();
    let again = rig.run_all(1);
    assert_eq!((tasks_of(&again), again[0].number), (vec!["ship"], 2));
    assert!(again[0].input == first.input && again[0].task_key != first.task_key);
    rig.retry_from(run, "gate").unwrap();
    assert_eq!(rig.step_states(run), ["gate waiting", "ship scheduled"]);
}

#[test]
fn an_approval_needs_enough_different_people_with_the_role_who_did_not_submit() {
    let mut rig = pipeline("approval: {count: 2, role: admin, not_submitter: true}");
    rig.actor = "submitter";
    let run = rig.submit("a", &[]);
    let mut approve = |who| rig.decide(run, who, true).map(|_| ()).map_err(|it| it.kind);
    assert_eq!(approve(("submitter", Role::Admin)), Err(RefusalKind::Forbidden));
    assert_eq!(approve(("first", Role::Operator)), Err(RefusalKind::Forbidden));
    assert_eq!(approve(("first", Role::Admin)), Ok(()));
    assert_eq!(approve(("first", Role::Admin)), Err(RefusalKind::Conflict));
    assert!(rig.mark(run, "gate", v1::RunState::Succeeded).is_err());
    rig.fail_over(SECOND);
    assert_has(&rig.explain(run).sentence, &["2 approvals", "Approved so far by first"]);
    let listed = |rig: &Rig| {
        duely_core::list_approvals(rig.node.leader().unwrap().state(), &<_>::default()).approvals
    };
    assert_eq!(listed(&rig)[0].submitter, "submitter");
    rig.decide(run, ("second", Role::Admin), true).unwrap();
    assert!(listed(&rig).is_empty());
    assert_has(&rig.claim(1).unwrap().input, &[r#""by":"first""#, r#""by":"second""#]);
}

#[test]
fn one_rejection_fails_the_run() {
    let mut rig = pipeline("approval: {count: 2}");
    let run = rig.submit("a", &[]);
    rig.decide(run, ("reviewer", Role::Operator), false).unwrap();
    assert_has(&rig.ended(run).reason, &["rejected by reviewer"]);
}

#[test]
fn a_run_that_sleeps_after_its_map_does_not_hold_the_journal() {
    let mut rig = Rig::for_steps(
        "{name: a, steps: [{name: each, mode: map, run: {handler: noop}}, \
         {name: nap, after: [each], sleep: 1h}]}",
    );
    rig.submit("a", &[]);
    rig.split(1, 0..3);
    assert!(rig.node.leader().unwrap().state().items_offset().is_some());
    rig.run_all(1);
    assert_eq!(rig.node.leader().unwrap().state().items_offset(), None);
}
