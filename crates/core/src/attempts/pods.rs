//! Pods that outlive their attempts.
//!
//! A pod goes on without its worker. So until a worker has seen its Kubernetes Job end, the task
//! keeps its lock, its permits and its fencing token, and its next attempt adopts that Job.

use duely_proto::RunId;
use duely_proto::store::{LeftPod, TaskSettled, Waiting};
use duely_proto::v1::RunState;
use duely_proto::wire::{Ending, Outcome};

use super::age::began;
use crate::context::Context;
use crate::state::{State, TaskRef};
use crate::tasks::settle;
use crate::time::{Span, Time};

/// How soon a pod is offered again after a worker has failed to follow it.
const AFTER_FAILURE: Span = Span::secs(5);
/// No budget bounds adoptions, so this keeps a worker that gives each up at once from spinning.
const BETWEEN_ADOPTIONS: Span = Span::secs(1);

/// What the task's next attempt must know of the Job of the one that is ending.
pub(super) fn left_by(state: &State, at: TaskRef, outcome: &Outcome) -> Option<LeftPod> {
    let (run, _) = state.stage_of(at)?;
    run.definition.plan(at.task.stage()).action.filter(|action| action.is_pod())?;
    let task = state.task(at)?;
    let left = LeftPod {
        attempt: task.pod_attempt(),
        fencing_token: task.attempt.as_ref()?.fencing_token,
        is_gone: outcome.pod_ended,
        since_us: began(state, at)?.0,
    };
    // Any other Job has had its run, and the next attempt needs a name of its own.
    let was_never_seen =
        matches!(outcome.ending(), Ending::Lost | Ending::Interrupted | Ending::HandedBack);
    (!outcome.pod_ended || was_never_seen).then_some(left)
}

/// When the pod that the ending attempt leaves may be adopted.
pub(super) fn next_adoption(cx: &Context, at: TaskRef, outcome: &Outcome) -> Time {
    let adopter = cx.state().task(at).filter(|task| task.left_pod().is_some());
    match adopter.and_then(|task| task.attempt.as_ref()) {
        _ if outcome.ending() == Ending::Failed => cx.wall() + AFTER_FAILURE,
        Some(attempt) => cx.wall().max(Time(attempt.granted_us).min(cx.wall()) + BETWEEN_ADOPTIONS),
        None => cx.wall(),
    }
}

/// Stops waiting for the pods of a run that an operator ends by force.
pub(super) fn give_up_all(cx: &mut Context, run: RunId) {
    let progress = cx.state().runs.get(&run).and_then(|run| run.progress.as_deref());
    let tasks = progress.into_iter().flat_map(|progress| progress.open_tasks());
    let left = tasks.filter(|(_, task)| task.left_pod().is_some());
    let waits: Vec<_> = left.map(|(task, stored)| (task, stored.waiting.clone())).collect();
    for (task, waiting) in waits {
        let waiting = waiting.map(|waiting| Waiting { pod: None, ..waiting });
        let details = TaskSettled { waiting, ..<_>::default() };
        settle(cx, TaskRef { run, task }, RunState::Queued, details);
    }
}
