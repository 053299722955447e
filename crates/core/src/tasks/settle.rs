//! Putting on record that a task has ended, or must wait for another attempt.

use duely_proto::store::TaskSettled;
use duely_proto::store::event::Kind;
use duely_proto::v1::RunState;

use crate::context::{Change, Context};
use crate::state::TaskRef;

/// `details` gives the event's other fields.
pub(crate) fn settle(cx: &mut Context, at: TaskRef, state: RunState, details: TaskSettled) {
    let Some(fresh) = cx.state().stage_of(at).map(|(_, stage)| stage.fresh) else { return };
    let event = TaskSettled { run: at.run.0, task: at.task.0, state: state.into(), ..details };
    cx.record(Kind::TaskSettled(Box::new(event)));
    cx.announce(Change::TaskSettled { at, fresh });
}

/// Ends a task that has no attempt to speak for it.
pub(crate) fn give_up(cx: &mut Context, at: TaskRef, state: RunState, reason: String) {
    settle(cx, at, state, TaskSettled { reason, ..TaskSettled::default() });
}
