//! Every wait ends: as soon as it can, never early, and only for a cause.

use duely_proto::RunId;
use duely_proto::store::{StoredStep, TaskSettled};
use duely_proto::v1::{AttemptState, RunState, StepKind, StepState};

use super::Oracle;
use super::run::Run;

/// What decided the step: for a first, the kind of wait that won.
pub(super) fn winner(step: &StoredStep) -> StepKind {
    match (step.kind(), step.wait.as_deref()) {
        (StepKind::First, Some(wait)) => wait.winner_kind(),
        (kind, _) => kind,
    }
}

/// A step that was waiting has changed.
pub(super) fn check_goes_on(oracle: &mut Oracle, id: u64, earlier: &StoredStep, step: &StoredStep) {
    let asks = |step: &StoredStep| {
        let wait = step.wait.as_deref().cloned().unwrap_or_default();
        (step.kind, step.started_us, step.child, wait.signals, wait.children, wait.approval)
    };
    let is_same = asks(earlier) == asks(step)
        && (step.state() != StepState::Waiting || step.until_us == earlier.until_us);
    check!(is_same, "true-step", "r-{id} has {step:?} in place of {earlier:?}");
    let what = match (step.kind(), step.state()) {
        (StepKind::Sleep, StepState::Succeeded) => "sleeps ended",
        (StepKind::Code, StepState::Queued) => "backoffs of steps ended",
        (StepKind::First, StepState::TimedOut) if winner(step) == StepKind::Child => return,
        (_, StepState::TimedOut) => "waits timed out",
        (_, StepState::Waiting) if step.wait.is_some() => return,
        (_, StepState::Cancelled) => return oracle.count("waits cancelled"),
        (StepKind::Sleep | StepKind::Code, _) | (_, StepState::Queued | StepState::Waiting) => {
            panic!("[true-step] r-{id} has {step:?} in place of {earlier:?}")
        }
        _ => return,
    };
    let ended = oracle.latest_wall.min(step.started_us + step.took_us);
    let is_due = earlier.until_us != 0 && earlier.until_us <= ended;
    check!(is_due, "never-early", "r-{id} ends {earlier:?} at {ended}");
    oracle.count(what);
}

/// A step is cancelled only if nobody is left to wait for it.
pub(super) fn check_has_cause(oracle: &Oracle, id: u64, step: &StoredStep) {
    let run = &oracle.runs[&id];
    let is_over = run.tasks.get(&step.task).is_some_and(|task| task.state.is_final());
    let has_cause = step.state() != StepState::Cancelled || run.stopping || run.undoing || is_over;
    check!(has_cause, "true-step", "r-{id} goes on, but has {step:?}");
}

/// A task goes to wait only as its handler asked, or as its job file says. A task of the latter
/// kind ends as its step has. False for a task that has no such cause.
pub(super) fn explains(oracle: &Oracle, event: &TaskSettled) -> bool {
    let run = &oracle.runs[&event.run];
    let is_planned = run.is_wait(event.task);
    let step = run.steps.named(event.task, "").map(|step| &step.stored).filter(|_| is_planned);
    match (event.state(), step.map(StoredStep::state)) {
        (RunState::Waiting, _) => match &event.attempt {
            Some(attempt) => attempt.state() == AttemptState::Suspended,
            None => is_planned,
        },
        (RunState::Succeeded, Some(StepState::Succeeded)) => {
            step.is_some_and(|step| step.value == event.result)
        }
        (RunState::Failed, Some(StepState::Failed | StepState::TimedOut | StepState::Rejected)) => {
            true
        }
        _ => false,
    }
}

/// At the end of a batch, nothing waits for what has happened already.
pub(super) fn check_none_is_stuck(oracle: &Oracle, id: u64, run: &Run) {
    let has_ended =
        |number: &u32| run.steps.get(*number).is_none_or(|it| it.state() != StepState::Waiting);
    for step in run.steps.waiting() {
        let wait = step.wait.as_deref();
        let is_unread = |name: &String| run.signals.iter().any(|it| !it.taken && it.name == *name);
        let is_stuck = run.stopping
            || run.tasks.get(&step.task).is_none_or(|task| task.state.is_final())
            || (step.child != 0 && !oracle.unfinished.contains(&step.child))
            || wait.is_some_and(|it| {
                it.signals.iter().any(is_unread) || it.children.iter().any(has_ended)
            });
        check!(!is_stuck, "wait-ends", "r-{id} still has {step:?}");
    }
    for (number, task) in run.tasks.iter().filter(|(_, task)| task.state == RunState::Waiting) {
        let is_wanted = !run.stopping && (!run.undoing || task.may_undo);
        let is_stuck = task.awaited.is_empty() || task.awaited.iter().any(has_ended);
        check!(!is_wanted || !is_stuck, "wait-ends", "r-{id} task {number} is not woken");
    }
}

/// Each step that waits, with its run.
pub fn all(oracle: &Oracle) -> impl Iterator<Item = (RunId, &StoredStep)> {
    oracle
        .unfinished()
        .flat_map(|id| oracle.runs[&id].steps.waiting().map(move |it| (RunId(id), it)))
}

/// A leader has been at work since well before this time on its clock.
pub(super) fn check_none_is_overdue(oracle: &Oracle, until: i64) {
    let overdue = all(oracle).find(|(_, step)| (1..until).contains(&step.until_us));
    check!(overdue.is_none(), "wait-ends", "at {until}, {overdue:?} is overdue");
}
