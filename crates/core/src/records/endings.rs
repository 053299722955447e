//! What goes on record when a run ends.

use duely_proto::store::RunEnded;
use duely_proto::v1::{self, Mode, RunState, Trigger};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, limits, or_default};

use super::runs::run_record;
use crate::state::{Definition, Progress, Run, outputs};
use crate::time::{Span, Time};
use crate::words::count;

const LEFT_OUT: &str = "its result is left out";

/// The run as users will see it, and what a retry would need besides. Its key outlives it by
/// `key_window`.
pub(crate) fn run_ended(
    id: RunId,
    run: &Run,
    state: RunState,
    reason: String,
    now: Time,
    key_window: Span,
) -> RunEnded {
    let record = v1::Run { ended: Some(now.timestamp()), ..finished_run(id, run, state, reason) };
    let mut remains = run.stored(id);
    let progress =
        remains.progress.get_or_insert_with(|| Progress::unopened(&run.definition).stored());
    // A map's task that has steps can be retried from one, and needs its item's lock and limit then.
    let has_map_steps = progress.steps.iter().any(|step| TaskId(step.task).phase() == Phase::Map);
    for stage in progress.stages.iter_mut().filter(|_| state == RunState::Succeeded) {
        if !has_map_steps {
            stage.keys.clear();
        }
        // The run's own result holds them too, unless it was too large.
        stage.results_dropped |= record.result.is_empty() && !stage.results.is_empty();
        stage.results.clear();
    }
    if let Some(extras) = remains.head.as_mut().and_then(|head| head.extras.as_mut()) {
        // The record has these.
        (extras.params, extras.input, extras.key, extras.traceparent) = <_>::default();
        extras.tags.clear();
    }
    let key_expires = if record.key.is_empty() { Time::UNSET } else { now + key_window };
    RunEnded { id: id.0, run: Some(record), remains: Some(remains), key_expires_us: key_expires.0 }
}

/// The record of a run that ends without ever having been in the state. It has no id yet.
pub(crate) fn unrun_record(
    definition: &Definition,
    trigger: Trigger,
    due: Time,
    now: Time,
) -> v1::Run {
    v1::Run {
        namespace: definition.namespace.to_string(),
        job: definition.spec.name.clone(),
        version: definition.version,
        trigger: trigger.into(),
        queue: or_default(&definition.spec.queue).into(),
        due: Some(due.timestamp()),
        ended: Some(now.timestamp()),
        ..v1::Run::default()
    }
}

fn finished_run(id: RunId, run: &Run, state: RunState, reason: String) -> v1::Run {
    let definition = &run.definition;
    let is_simple = definition.spec.steps.is_empty() && definition.plan(0).mode == Mode::Single;
    let stages = run.progress.as_ref().map_or(&[][..], |progress| &progress.stages);
    let result = match stages {
        _ if !run.has_started() => Ok(String::new()),
        [only] if definition.spec.steps.is_empty() => outputs::of_stage(only),
        _ => outputs::by_step(stages.iter().filter(|stage| stage.opened), limits::RESULTS),
    };
    let (result, reason) = match result {
        Ok(result) => (result, reason),
        Err(cause) if reason.contains(&cause) => (String::new(), reason),
        Err(cause) => {
            let left_out =
                format!("{LEFT_OUT}, because {cause}; `duely tasks {id}` has each task's");
            let reason = if reason.is_empty() { left_out } else { format!("{reason}; {left_out}") };
            (String::new(), reason)
        }
    };
    v1::Run { reason, result, ..run_record(id, run, state, !is_simple) }
}

/// Whether the run has a result that was too large to keep.
pub(crate) fn is_result_left_out(record: &v1::Run) -> bool {
    record.result.is_empty() && record.reason.contains(LEFT_OUT)
}

/// Why a step that all its upstream steps have let go was never opened, if there is one.
fn step_without_input(run: &Run, progress: &Progress) -> Option<String> {
    progress.stages.iter().enumerate().find_map(|(number, stage)| {
        let is_stuck = !stage.opened && progress.is_reached(&run.definition, number);
        let cause = is_stuck.then(|| progress.step_input(&run.definition, number))?.err()?;
        Some(format!("step {} cannot be given its input: {cause}", stage.name))
    })
}

/// Why a run with nothing left to do has failed, if it has.
pub(crate) fn failure(run: &Run, progress: &Progress) -> Option<String> {
    let max_failed = |number| run.definition.plan(number).fanout.max_failed;
    let mut stages = progress.stages.iter().enumerate();
    let Some((number, stage)) =
        stages.find(|(number, stage)| stage.state(max_failed(*number)) == RunState::Failed)
    else {
        return step_without_input(run, progress);
    };
    let Some(task) = stage.open.values().find(|task| task.state() == RunState::Failed) else {
        return Some("every worker of the broadcast left before it had run".into());
    };
    let name = stage.task_name(TaskId::new(number, stage.phase, task.index));
    let attempts = task.attempts.saturating_sub(task.uncounted);
    let tries = if attempts > 1 { format!(" (after {attempts} attempts)") } else { String::new() };
    let error = if task.error.is_empty() { "failed" } else { &task.error };
    Some(match stage.phase {
        Phase::Map => format!(
            "{} of {} failed, and max_failed is {}; {name}: {error}",
            stage.failed_items(),
            count(stage.items, "item"),
            max_failed(number)
        ),
        _ if stage.failed > 1 => {
            format!("{} of {} tasks failed; {name}: {error}", stage.failed, stage.tasks)
        }
        _ if name == "main" => format!("{error}{tries}"),
        _ => format!("{name}: {error}{tries}"),
    })
}
