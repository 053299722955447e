//! Cancelling, retrying and marking a run that may be in history.

use duely_core::{Amendment, Command, NextStep, Refusal, RefusalKind, Reply};
use duely_proto::RunId;
use duely_proto::v1::cancel_request::Target;
use duely_proto::v1::{CancelOutcome, CancelRequest, RunRequest, RunState};
use duely_proto::wire::Ending;

use crate::rig::Rig;

fn cancel(run: RunId) -> Amendment {
    Amendment::Cancel(CancelRequest { target: Some(Target::Id(run.to_string())), ..<_>::default() })
}

fn failed_run() -> (Rig, RunId) {
    let mut rig = Rig::with("{name: a, run: {handler: noop}}");
    rig.join(1, 1);
    let run = rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    (rig, run)
}

#[test]
fn a_cancel_can_be_repeated_but_does_not_undo_another_end() {
    let (mut rig, failed) = failed_run();
    let waiting = rig.submit("a", &[]);
    for _ in 0..2 {
        let Ok(Reply::Cancelled(answer)) = rig.amend(cancel(waiting)) else { panic!() };
        assert_eq!(answer.outcome(), CancelOutcome::Cancelled);
    }
    let refusal =
        Refusal::precondition("run r-1 cannot be cancelled: it has already ended as failed");
    assert_eq!(rig.amend(cancel(failed)), Err(refusal));
}

#[test]
fn a_run_that_is_nowhere_is_not_found_and_one_under_way_is_not_retried() {
    let (mut rig, run) = failed_run();
    let unknown = Err(Refusal::unknown_run("default", RunId(9)));
    assert_eq!(rig.amend(cancel(RunId(9))), unknown);
    assert_eq!(rig.retry(RunId(9)), unknown);
    assert_eq!(rig.mark(RunId(9), "", RunState::Failed), unknown);
    rig.retry(run).unwrap();
    let refusal = Refusal::precondition("run r-1 cannot be retried: it has not ended yet");
    assert_eq!(rig.retry(run), Err(refusal));
}

#[test]
fn a_cancel_that_a_retry_overtakes_starts_again() {
    let (mut rig, run) = failed_run();
    let ended = rig.as_finished(&[run]).runs.pop();
    rig.retry(run).unwrap();
    let step = cancel(run).after_history(run, &rig.node.leader().unwrap().baseline(), ended);
    assert!(matches!(step, NextStep::Try(Command::Cancel(_))), "{step:?}");
}

#[test]
fn history_that_was_read_under_an_earlier_leader_reopens_nothing() {
    let (mut rig, run) = failed_run();
    let (baseline, ended) =
        (rig.node.leader().unwrap().baseline(), rig.as_finished(&[run]).runs.pop());
    rig.fail_over(0);
    let retry = Amendment::Retry(RunRequest { id: run.to_string(), ..<_>::default() });
    let NextStep::Send(command) = retry.after_history(run, &baseline, ended) else { panic!() };
    assert_eq!(rig.ask(command).unwrap_err().kind, RefusalKind::NotLeader);
}

#[test]
fn a_run_of_another_partitions_namespace_is_not_reopened() {
    let (mut rig, run) = failed_run();
    let mut runs = rig.as_finished(&[run]);
    runs.runs[0].run.as_mut().unwrap().namespace = "team".into();
    let refusal = rig.ask(Command::Retry { namespace: "team".into(), runs }).unwrap_err();
    assert!(refusal.message.contains("there is no namespace \"team\""), "{refusal}");
}
