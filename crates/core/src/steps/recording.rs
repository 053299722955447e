//! Putting a step's changes on record.

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::store::{StepPut, StoredStep};
use duely_proto::v1::{StepKind, StepState};

use crate::context::{Change, Context};
use crate::state::{State, Steps};
use crate::time::{Span, Time};
use crate::words::shortened;

/// How much of an error a step keeps. The whole of it belongs in the attempt's log.
const ERROR_KEPT: usize = 1024;

pub(super) fn steps_of(state: &State, run: RunId) -> Option<&Steps> {
    Some(&state.runs.get(&run)?.progress.as_ref()?.steps)
}

pub(super) fn put(cx: &mut Context, run: RunId, step: StoredStep) {
    put_taking(cx, run, step, None);
}

/// `signal` is the position of the signal that the step takes, if it takes one.
pub(super) fn put_taking(cx: &mut Context, run: RunId, mut step: StoredStep, signal: Option<u32>) {
    step.revision = step.revision.saturating_add(1);
    cx.announce(Change::StepChanged { run, number: step.number });
    cx.record(Kind::StepPut(Box::new(StepPut { run: run.0, step: Some(step), signal })));
}

/// The step as it is once it has ended, just now.
pub(super) fn ended(cx: &Context, step: StoredStep, state: StepState) -> StoredStep {
    let took_us = (cx.wall() - Time(step.started_us)).max(Span::ZERO).0;
    // A deadline that was reached stays: its task counts as due from then.
    let until_us = if Time(step.until_us) <= cx.wall() { step.until_us } else { 0 };
    StoredStep { state: state.into(), took_us, until_us, ..step }
}

pub(super) fn succeeded(cx: &Context, step: StoredStep, value: String) -> StoredStep {
    StoredStep { value, error: String::new(), ..ended(cx, step, StepState::Succeeded) }
}

/// `state` is one in which the handler gets an error.
pub(super) fn failed(cx: &Context, step: StoredStep, state: StepState, error: &str) -> StoredStep {
    with_error(ended(cx, step, state), error)
}

pub(super) fn with_error(step: StoredStep, error: &str) -> StoredStep {
    StoredStep { error: shortened(error, ERROR_KEPT), ..step }
}

/// Notes which of a first's waits has ended it. Any other step stays as it is.
pub(super) fn won_by(mut step: StoredStep, kind: StepKind, name: &str) -> StoredStep {
    let is_first = step.kind() == StepKind::First;
    if let Some(wait) = step.wait.as_mut().filter(|_| is_first) {
        (wait.winner_kind, wait.winner) = (kind.into(), name.into());
    }
    step
}

/// A first, as it is once this child step has ended it.
pub(super) fn won_by_child(cx: &Context, first: StoredStep, child: &StoredStep) -> StoredStep {
    let (value, error) = (child.value.clone(), child.error.clone());
    let first = StoredStep { value, error, no_retry: child.no_retry, ..first };
    won_by(ended(cx, first, child.state()), StepKind::Child, &child.name)
}

/// Ends a step that waits, and has its child run cancelled if it has one.
pub(super) fn give_up_wait(cx: &mut Context, run: RunId, step: StoredStep, reason: &str) {
    if step.child != 0 {
        let reason = format!("cancelled because its caller, run {run}, {reason}");
        cx.announce(Change::ChildAbandoned { child: RunId(step.child), reason });
    }
    put(cx, run, step);
}
