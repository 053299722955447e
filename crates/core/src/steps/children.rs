//! Child runs: a step starts one, and ends as it does.

use duely_proto::direct::Child;
use duely_proto::store::{RunExtras, StoredStep};
use duely_proto::v1::{RunState, StepState};
use duely_proto::{RunId, limits};

use super::recording::{failed, put, steps_of, succeeded};
use crate::bodies;
use crate::checks::{check_params, find_called, inherited_submitter};
use crate::context::{Change, Context, EndedRun};
use crate::records::is_result_left_out;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::{MOST_DEPTH, NewRun, Source, admit};
use crate::state::{JobId, State};

/// The error is the step's failure.
pub(super) fn start(
    cx: &mut Context,
    runs: &mut Runs,
    caller: RunId,
    step: StoredStep,
    child: Child,
) -> Result<(), Refusal> {
    let detached = child.detached;
    let id = admit_child(cx, runs, (caller, step.number), child)?;
    let step = StoredStep { child: id.0, ..step };
    put(cx, caller, if detached { succeeded(cx, step, String::new()) } else { step });
    Ok(())
}

fn admit_child(
    cx: &mut Context,
    runs: &mut Runs,
    (caller, caller_step): (RunId, u32),
    Child { job, input, input_reference, params, key, detached }: Child,
) -> Result<RunId, Refusal> {
    let (state, own) = (cx.state(), &cx.state().runs[&caller]);
    Refusal::check_size("job", &job, limits::NAME)?;
    Refusal::check_size("key", &key, limits::KEY)?;
    bodies::check_reported("input", &input, &input_reference)?;
    let definition = state.jobs[&find_called(state, &own.definition.namespace, &job)?].current();
    check_params(&definition, &params)?;
    let RunExtras { traceparent, depth, submitter, .. } = own.extras();
    let submitter = inherited_submitter(state, own.trigger, &submitter);
    match state.keys.get(definition.job, &key).map(|known| known.run) {
        Some(Some(other)) if detached => return Ok(other),
        Some(Some(other)) => {
            return Err(Refusal::conflict(format!("key: run {other} has {key:?} already")));
        }
        Some(None) => return Err(Refusal::conflict(format!("key: {key:?} was cancelled"))),
        None => {}
    }
    if depth >= MOST_DEPTH {
        let cause =
            format!("child runs and follow-ups are at their limit of {MOST_DEPTH} in a row");
        return Err(Refusal::precondition(cause));
    } else if definition.spec.stateful && !detached && is_within(state, caller, definition.job) {
        return Err(Refusal::precondition(format!(
            "waiting for it would be a deadlock, since job {job} is stateful, and one of its runs \
             waits for this one"
        )));
    }
    let input = match input_reference.is_empty() {
        true => bodies::store(cx, caller, input, limits::INPUT),
        false => input_reference,
    };
    let extras = RunExtras {
        params,
        input,
        key,
        traceparent,
        depth: depth + 1,
        caller: caller.0,
        caller_step,
        submitter,
        ..RunExtras::default()
    };
    let due = cx.wall();
    Ok(admit(cx, runs, Source::Child, vec![NewRun { definition, due, extras }])?[0])
}

/// Whether this run is of the job, or is waited for by one that is, itself or through others.
fn is_within(state: &State, run: RunId, job: JobId) -> bool {
    let waiter = |child: &RunId| {
        let extras = state.runs.get(child)?.extras();
        awaited_by(state, *child, (RunId(extras.caller), extras.caller_step))?;
        Some(RunId(extras.caller))
    };
    std::iter::successors(Some(run), waiter).any(|id| state.runs[&id].definition.job == job)
}

/// The caller's step, while that waits for this child.
fn awaited_by(state: &State, child: RunId, (caller, step): (RunId, u32)) -> Option<&StoredStep> {
    let step = steps_of(state, caller)?.get(step)?;
    (step.child == child.0 && step.state() == StepState::Waiting).then_some(step)
}

/// Ends the step that waits for a run that has ended, if one does.
pub(crate) fn run_ended(
    cx: &mut Context,
    child: RunId,
    EndedRun { extras, record, .. }: &EndedRun,
) {
    let caller = RunId(extras.caller);
    let Some(step) = awaited_by(cx.state(), child, (caller, extras.caller_step)).cloned() else {
        return cx.announce(Change::RunRead(caller));
    };
    let step = if record.state() == RunState::Succeeded && !is_result_left_out(record) {
        let value = bodies::share(cx, caller, record.result.clone(), bodies::SMALL);
        succeeded(cx, step, value)
    } else {
        let (job, how, reason) = (&record.job, record.state().word(), &record.reason);
        let error = format!("child run {child} of job {job} ended as {how}: {reason}");
        failed(cx, step, StepState::Failed, &error)
    };
    put(cx, caller, step);
}
