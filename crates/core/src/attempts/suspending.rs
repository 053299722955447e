//! What an attempt's end means for a handler that uses steps.

use duely_proto::TaskId;
use duely_proto::store::StoredStep;
use duely_proto::v1::{RunState, StepKind, StepState};
use duely_proto::wire::{Ending, Outcome};

use crate::state::Progress;

/// The steps that a suspended attempt waits for. `None` unless all of them are on record.
pub(super) fn awaited<'a>(
    progress: &'a Progress,
    task: TaskId,
    outcome: &Outcome,
) -> Option<Vec<&'a StoredStep>> {
    let names = &outcome.steps.as_ref().filter(|steps| !steps.awaited.is_empty())?.awaited;
    names.iter().map(|name| progress.steps.named(task, name)).collect()
}

/// The numbers of the steps to wait for. There are none if one of them has ended while the outcome
/// was on its way, and the task must start again at once.
pub(super) fn still_awaited(steps: &[&StoredStep]) -> Vec<u32> {
    let all_wait = steps.iter().all(|step| step.state() == StepState::Waiting);
    steps.iter().filter(|_| all_wait).map(|step| step.number).collect()
}

/// The steps whose errors have failed the attempt, and that run anew if the task does. A timeout
/// stands through the job's own retries: only an operator's retry waits again.
pub(super) fn uncaught(
    progress: &Progress,
    task: TaskId,
    outcome: &Outcome,
    task_state: RunState,
) -> Vec<u32> {
    let runs_anew = |step: &&StoredStep| match step.state() {
        StepState::Failed if matches!(step.kind(), StepKind::Code | StepKind::Child) => true,
        StepState::Failed | StepState::TimedOut | StepState::Rejected => {
            task_state == RunState::Failed
        }
        _ => false,
    };
    let names = outcome.steps.iter().flat_map(|steps| &steps.uncaught);
    let steps = names.filter_map(|name| progress.steps.named(task, name)).filter(runs_anew);
    steps.map(|step| step.number).collect()
}

/// Whether this is the end of a handler that was given its run's cancellation.
pub(super) fn has_undone(progress: &Progress, outcome: &Outcome) -> bool {
    progress.undoing.is_some() && matches!(outcome.ending(), Ending::Succeeded | Ending::Killed)
}

/// Whether the task's handler is to get a chance to undo its work. `None` changes nothing.
pub(super) fn may_undo(progress: &Progress, task: TaskId, outcome: &Outcome) -> Option<bool> {
    let had = progress.task(task).is_some_and(|task| task.may_undo);
    let may = match &progress.stopping {
        None => had && !has_undone(progress, outcome),
        // It got to its end before it heard of the cancel.
        Some(_) if outcome.ending() == Ending::Succeeded => false,
        // It may have been stopped within its first step.
        Some(stopping) => had || (stopping.may_undo && outcome.steps.is_some()),
    };
    (may != had).then_some(may)
}
