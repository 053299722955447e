//! A run and its stages.

use duely_proto::v1::{self, RunState};
use duely_proto::wire::Phase;
use duely_proto::{RunId, or_default};

use crate::state::{Run, Stage};
use crate::time::Time;

pub(crate) fn run_record(id: RunId, run: &Run, state: RunState, with_stages: bool) -> v1::Run {
    let (definition, extras) = (&run.definition, run.extras());
    let started = run.progress.as_ref().and_then(|progress| progress.started);
    let stage_view = |number: usize| {
        let plan = definition.plan(number);
        let unopened = Stage::new(&plan);
        let stage = run
            .progress
            .as_ref()
            .and_then(|progress| progress.stages.get(number))
            .unwrap_or(&unopened);
        // The tasks of the phases that are behind it.
        let (before, tolerated) = match stage.phase {
            Phase::Main | Phase::Split => (0, 0),
            Phase::Map => (1, 0),
            Phase::Reduce => (stage.map_tasks().saturating_add(1), stage.tolerated.len() as u32),
        };
        v1::Stage {
            name: plan.name.into(),
            after: plan.after.to_vec(),
            mode: plan.mode.into(),
            state: left_as(stage.state(plan.fanout.max_failed), state).into(),
            tasks: stage.tasks.saturating_add(before),
            running: stage.running,
            succeeded: before.saturating_sub(tolerated).saturating_add(stage.succeeded()),
            failed: tolerated.saturating_add(stage.failed),
            items: stage.items,
            cancelled: 0,
        }
    };
    v1::Run {
        id: id.to_string(),
        namespace: definition.namespace.to_string(),
        job: definition.spec.name.clone(),
        version: definition.version,
        state: state.into(),
        trigger: run.trigger.into(),
        queue: or_default(&definition.spec.queue).into(),
        due: Some(run.due.timestamp()),
        started: started.map(Time::timestamp),
        params: extras.params,
        input: extras.input,
        key: extras.key,
        attempt_count: attempt_count(run),
        stages: (0..definition.stages()).filter(|_| with_stages).map(stage_view).collect(),
        parent: run_name(extras.parent),
        caller: run_name(extras.caller),
        traceparent: extras.traceparent,
        tags: extras.tags,
        priority: extras.priority,
        event: if extras.event == 0 { String::new() } else { event_name(extras.event) },
        events: extras.collection.map_or(u32::from(extras.event != 0), |it| it.events),
        upstream: extras.met.iter().map(|met| run_name(met.by)).collect(),
        late: extras.late,
        ..v1::Run::default()
    }
}

/// Empty for 0, which is no run.
pub(super) fn run_name(id: u64) -> String {
    if id == 0 { String::new() } else { RunId(id).to_string() }
}

pub(crate) fn event_name(number: u64) -> String {
    format!("e-{number}")
}

/// How a stage or a task shows, given the state of its run: none stays unfinished in a finished
/// run.
pub(super) fn left_as(state: RunState, run: RunState) -> RunState {
    match run {
        _ if state.is_final() || !run.is_final() => state,
        RunState::Cancelled | RunState::Missed => run,
        _ if state == RunState::Scheduled => RunState::Skipped,
        _ => RunState::Cancelled,
    }
}

pub(super) fn attempt_count(run: &Run) -> u32 {
    let Some(progress) = &run.progress else { return 0 };
    if let Some(attempts) = run.packed_attempts() {
        return attempts;
    }
    let running = progress
        .stages
        .iter()
        .filter(|stage| stage.running > 0)
        .flat_map(|stage| stage.open.values());
    running.map(|task| task.attempts).fold(progress.most_attempts, u32::max)
}

/// Fills in how many tasks of each stage were cancelled. That follows from the other counts, so
/// it is not stored.
pub fn count_cancelled(run: &mut v1::Run) {
    for stage in run.stages.iter_mut().filter(|stage| stage.state() == RunState::Cancelled) {
        let others = stage.running + stage.succeeded + stage.failed;
        stage.cancelled = stage.tasks.saturating_sub(others);
    }
}
