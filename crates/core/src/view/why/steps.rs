//! What a waiting task waits for, and until when.

use duely_proto::RunId;
use duely_proto::store::{StoredStep, StoredWait};
use duely_proto::v1::{Approval, Explanation, RunState, StepKind};

use crate::checks::NO_SUBMITTER;
use crate::records::waits_for;
use crate::state::{Progress, Run, TaskRef};
use crate::time::Time;
use crate::words::{because, count, moment, span, with_note};

/// The causes of waits that are no fault.
pub(super) const HEALTHY: [&str; 4] = ["sleep", "signal", "approval", "child"];

/// `None` unless the task waits for steps.
pub(super) fn explain_wait(now: Time, at: TaskRef, run: &Run) -> Option<Explanation> {
    let progress = run.progress.as_deref()?;
    let task = progress.task(at.task).filter(|task| task.state() == RunState::Waiting)?;
    let awaited = task.awaited.iter().filter_map(|number| progress.steps.get(*number));
    // What someone can do something about comes first.
    let step = awaited.min_by_key(|step| (step.wait.is_none(), step.number))?;
    let mut explanation = explain_step(now, at.run, (run, progress), step);
    if task.awaited.len() > 1 {
        let others = count(task.awaited.len() - 1, "other step");
        explanation.sentence += &format!(" It also waits in {others}.");
    }
    Some(explanation)
}

fn explain_step(
    now: Time,
    id: RunId,
    (run, progress): (&Run, &Progress),
    step: &StoredStep,
) -> Explanation {
    let (name, what) = (progress.step_name(step), waits_for(progress, step));
    let until = match Time(step.until_us).if_set() {
        Some(until) => format!("until {}, which is in {}", moment(until), span(until - now)),
        None => "with no timeout".into(),
    };
    let waits = format!("Step {name} waits for {what}, {until}.");
    let child = |child: u64| format!("See `duely why {}`.", RunId(child));
    match step.wait.as_deref() {
        None if step.kind() == StepKind::Sleep => {
            because("sleep", format!("Step {name} sleeps {until}."), "")
        }
        None if step.kind() == StepKind::Code => because(
            "backoff",
            format!(
                "Try {} of step {name} failed{}; the next waits {until}.",
                step.tries,
                with_note(&step.error)
            ),
            format!("See `duely logs {id}`."),
        ),
        None => because("child", waits, child(step.child)),
        Some(wait @ StoredWait { approval: Some(approval), .. }) => because(
            "approval",
            format!("{waits}{}", approvers(run, wait, approval)),
            format!("Run `duely approve {id}` or `duely reject {id}`."),
        ),
        Some(StoredWait { signals, children, .. }) => match signals.first() {
            Some(_) => because("signal", waits, format!("Send it with `duely signal {id} NAME`.")),
            None => {
                let first = children.first().and_then(|number| progress.steps.get(*number));
                because("child", waits, first.map(|step| child(step.child)).unwrap_or_default())
            }
        },
    }
}

/// Who may approve and who has, to follow another sentence.
fn approvers(run: &Run, wait: &StoredWait, approval: &Approval) -> String {
    let mut words = String::new();
    if !approval.role.is_empty() {
        words += &format!(" It needs the role {}.", approval.role);
    }
    let submitter = run.extras().submitter;
    if approval.not_submitter && !submitter.is_empty() && submitter != NO_SUBMITTER {
        words += &format!(" The run is from {submitter}, who cannot approve.");
    }
    if !wait.decisions.is_empty() {
        let names = Vec::from_iter(wait.decisions.iter().map(|it| it.actor.as_str()));
        words += &format!(" Approved so far by {}.", names.join(" and "));
    }
    words
}
