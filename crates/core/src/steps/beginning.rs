//! Beginning a wait, for a handler or for a job file's step.

use duely_proto::direct::{First, Sleep, sleep};
use duely_proto::store::{StoredStep, StoredWait, TaskSettled};
use duely_proto::v1::{Approval, RunState, StepKind, StepState, Trigger};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, limits};

use super::recording::{failed, put, put_taking, steps_of, succeeded, won_by, won_by_child};
use crate::checks::{HORIZON, check_step_name};
use crate::context::Context;
use crate::refusal::Refusal;
use crate::state::{Progress, Run, TaskRef};
use crate::tasks::settle;
use crate::time::{Span, Time};

/// A step that begins now. It takes the place of an earlier one of its name.
pub(super) fn new_step(
    now: Time,
    progress: &Progress,
    task: TaskId,
    (name, kind): (&str, StepKind),
) -> StoredStep {
    let earlier = progress.steps.named(task, name);
    StoredStep {
        number: earlier.map_or(progress.steps.next_number(), |it| it.number),
        task: task.0,
        name: name.into(),
        kind: kind.into(),
        state: StepState::Waiting.into(),
        revision: earlier.map_or(0, |it| it.revision),
        started_us: now.0,
        undoes: progress.undoing.is_some(),
        ..StoredStep::default()
    }
}

/// When a wait that begins now must end, as `StoredStep::until_us` has it.
pub(super) fn deadline(now: Time, field: &str, span: Option<Span>) -> Result<i64, Refusal> {
    match span {
        Some(span) if span > HORIZON => {
            Err(Refusal::invalid(format!("{field}: it is over the limit of 100 years")))
        }
        Some(span) => Ok((now + span.max(Span::ZERO)).0),
        None => Ok(0),
    }
}

pub(super) fn sleep_span(now: Time, sleep: Sleep) -> Span {
    match sleep.end {
        Some(sleep::End::DurationUs(span)) => Span(span),
        Some(sleep::End::UntilUs(until)) => Time(until) - now,
        None => Span::ZERO,
    }
}

/// Has the step wait for the first of these, or ends it with one that has come already.
pub(super) fn listen(
    cx: &mut Context,
    id: RunId,
    step: StoredStep,
    First { signals, children, approval }: First,
) -> Result<(), Refusal> {
    let run = &cx.state().runs[&id];
    if signals.len() + children.len() > limits::FIRST_OF {
        let most = limits::FIRST_OF;
        return Err(Refusal::invalid(format!("it waits for over {most} signals and children")));
    } else if signals.is_empty() && children.is_empty() && approval.is_none() {
        return Err(Refusal::invalid("it has nothing to wait for"));
    }
    signals.iter().try_for_each(|name| check_step_name("signal", name))?;
    approval.iter().try_for_each(|approval| check_approval(run, approval))?;
    let children = (children.iter())
        .map(|name| started_child(cx, id, TaskId(step.task), name))
        .collect::<Result<Vec<&StoredStep>, _>>()?;

    let end_of = |child: &StoredStep| Time(child.started_us) + Span(child.took_us);
    let child = children.iter().filter(|it| it.state().is_final()).min_by_key(|it| end_of(it));
    let signal = (run.signals().iter().zip(0..))
        .find(|(signal, _)| !signal.taken && signals.contains(&signal.name))
        .filter(|(signal, _)| child.is_none_or(|child| Time(signal.time_us) <= end_of(child)));
    let children = children.iter().map(|child| child.number).collect();
    let wait = StoredWait { signals, children, approval, ..StoredWait::default() };
    let step = StoredStep { wait: Some(Box::new(wait)), ..step };
    let (step, taken) = match (signal, child) {
        (Some((signal, position)), _) => {
            let step = succeeded(cx, step, signal.data.clone());
            (won_by(step, StepKind::Signal, &signal.name), Some(position))
        }
        (None, Some(child)) => (won_by_child(cx, step, child), None),
        (None, None) => (step, None),
    };
    put_taking(cx, id, step, taken);
    Ok(())
}

fn started_child<'a>(
    cx: &'a Context,
    run: RunId,
    task: TaskId,
    name: &str,
) -> Result<&'a StoredStep, Refusal> {
    let step = steps_of(cx.state(), run).and_then(|steps| steps.named(task, name));
    step.filter(|step| step.kind() == StepKind::Child && step.state() != StepState::Queued)
        .ok_or_else(|| Refusal::invalid(format!("children: no step {name:?} has started a child")))
}

fn check_approval(run: &Run, approval: &Approval) -> Result<(), Refusal> {
    duely_spec::validate_approval(approval).map_err(|cause| Refusal::invalid(cause.to_string()))?;
    if approval.not_submitter
        && run.trigger != Trigger::Schedule
        && run.extras().submitter.is_empty()
    {
        Err(Refusal::precondition(
            "not_submitter: the run, or the one that led to it, is from before the cluster's first \
             step, so who submitted it is not on record. Submit it again",
        ))
    } else {
        Ok(())
    }
}

/// Begins the wait of a job file's step, if this stage is one and its task is to start.
pub(crate) fn begin_planned(cx: &mut Context, id: RunId, stage: usize) {
    let Some(run) = cx.state().runs.get(&id) else { return };
    let Some(planned) = run.definition.spec.steps.get(stage) else { return };
    let at = TaskRef { run: id, task: TaskId::new(stage, Phase::Main, 0) };
    let is_to_start = |progress: &&Progress| {
        let state = progress.stage_of(at.task).map(|stage| stage.task_state(Phase::Main, 0));
        planned.kind() != StepKind::Task
            && state == Some(RunState::Queued)
            && progress.wants(at.task)
    };
    let Some(progress) = run.progress.as_deref().filter(is_to_start) else { return };
    let mut step = new_step(cx.wall(), progress, at.task, ("", planned.kind()));
    let span = planned.sleep.or(planned.timeout).map(Span::of);
    step.until_us = span.map_or(0, |span| (cx.wall() + span.min(HORIZON)).0);
    let signals = Vec::from_iter(Some(planned.wait_for.clone()).filter(|name| !name.is_empty()));
    let waits = First { signals, children: Vec::new(), approval: planned.approval.clone() };
    settle(cx, at, RunState::Waiting, TaskSettled { awaited: vec![step.number], ..<_>::default() });
    if step.kind() == StepKind::Sleep {
        put(cx, id, step);
    } else if let Err(refusal) = listen(cx, id, step.clone(), waits) {
        put(cx, id, failed(cx, step, StepState::Failed, &refusal.message));
    }
}
