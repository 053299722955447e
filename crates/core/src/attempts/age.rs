//! How old an attempt is, against its namespace's `max_attempt_age`.

use duely_proto::wire::{Ending, Outcome};

use crate::context::Context;
use crate::state::{State, TaskRef};
use crate::time::{Span, Time};

/// When the task's work began. An adopted pod's began with the attempt that made it.
pub(super) fn began(state: &State, at: TaskRef) -> Option<Time> {
    let task = state.task(at)?;
    let of_pod = task.left_pod().and_then(|pod| Time(pod.since_us).if_set());
    of_pod.or_else(|| Some(Time(task.attempt.as_ref()?.granted_us)))
}

/// The namespace's longest age, and when the task's work reaches it.
pub(super) fn deadline(state: &State, at: TaskRef) -> Option<(Span, Time)> {
    let age = state.directory.max_attempt_age(&state.runs.get(&at.run)?.definition.namespace)?;
    Some((age, began(state, at)? + age))
}

/// The longest age, if the pod that the task's next attempt adopts has reached it.
pub(crate) fn reached_by_pod(cx: &Context, at: TaskRef) -> Option<Span> {
    deadline(cx.state(), at).filter(|(_, end)| *end <= cx.wall()).map(|(age, _)| age)
}

/// The worker knows only that it was told to stop the attempt.
pub(super) fn explained(state: &State, at: TaskRef, outcome: Outcome) -> Outcome {
    let is_stopping = || state.runs.get(&at.run).is_some_and(|run| run.stopping().is_some());
    match state.attempt(at).map_or(0, |attempt| attempt.over_age_us) {
        age if age != 0 && outcome.ending() == Ending::Killed && !is_stopping() => {
            timed_out(Span(age), outcome)
        }
        _ => outcome,
    }
}

pub(super) fn timed_out(age: Span, outcome: Outcome) -> Outcome {
    let error = format!("stopped at its namespace's max_attempt_age of {age}");
    Outcome { ending: Ending::TimedOut.into(), error, no_retry: false, ..outcome }
}
