//! A running attempt.

use duely_proto::log_id;
use duely_proto::time::{duration, timestamp};
use duely_proto::v1::{self, AttemptState};

use crate::state::{State, TaskRef};

/// The task's running attempt. Until its worker reports, it counts as started when it was granted.
pub(crate) fn attempt_record(state: &State, at: TaskRef) -> Option<v1::Attempt> {
    let (run, stage) = state.stage_of(at)?;
    let task = stage.open.get(&at.task.index())?;
    let attempt = task.attempt.as_deref()?;
    let due = task.waiting.as_ref().map_or(stage.since.0, |waiting| waiting.since_us);
    Some(v1::Attempt {
        run: at.run.to_string(),
        task: stage.task_name(at.task),
        number: task.attempts,
        state: AttemptState::Running.into(),
        worker: state.worker_name(attempt),
        namespace: run.definition.namespace.to_string(),
        job: run.definition.spec.name.clone(),
        queue: run.definition.plan(at.task.stage()).queue.into(),
        due: Some(timestamp(due)),
        offered: Some(timestamp(attempt.offered_us)),
        received: Some(timestamp(attempt.received_us)),
        started: Some(timestamp(attempt.granted_us.max(attempt.accepted_us))),
        held: (attempt.held_us > 0).then(|| duration(attempt.held_us)),
        via_topic: attempt.via_topic,
        fencing_token: attempt.fencing_token,
        log_id: log_id(&attempt.secret),
        ..v1::Attempt::default()
    })
}
