//! Taking a finished run back to one of its steps.

use std::collections::BTreeSet;

use duely_proto::TaskId;
use duely_proto::store::{StoredStep, Waiting};
use duely_proto::v1::{RunState, StepState};

use crate::refusal::Refusal;
use crate::state::{Definition, Progress, Stage};

/// Forgets the step of this name, and all that came after it.
pub(super) fn rewind(
    progress: &mut Progress,
    definition: &Definition,
    name: &str,
) -> Result<(), Refusal> {
    let (stage, is_whole) = match definition.stage_named(name) {
        Some(stage) => (stage, true),
        None => {
            let step = find_step(progress, name)?;
            let (task, number) = (TaskId(step.task), step.number);
            rewind_task(progress, task, number)?;
            (task.stage(), false)
        }
    };
    let mut anew = downstream(definition, stage);
    anew.extend(is_whole.then_some(stage));
    begin_anew(progress, definition, &anew);
    // A stateful job's run starts from the job's state as it is now.
    progress.job_state = None;
    Ok(())
}

/// Forgets the steps that went by the failure of these stages, which are to run again.
pub(super) fn forget_branches(progress: &mut Progress, definition: &Definition, failed: &[usize]) {
    let mut anew = BTreeSet::from_iter(failed.iter().flat_map(|it| downstream(definition, *it)));
    // A step whose `if` could not be worked out has had no attempt or wait, and is decided anew.
    let has_condition =
        |it: &&usize| definition.spec.steps.get(**it).is_some_and(|it| !it.condition.is_empty());
    let never_ran = |it: &&usize| {
        let stage = &progress.stages[**it];
        stage.succeeded() == 0
            && !stage.is_past_split()
            && stage.open.values().all(|task| task.attempts == stage.rerun_after)
            && progress.steps.all().all(|step| TaskId(step.task).stage() != **it)
    };
    anew.extend(failed.iter().filter(has_condition).filter(never_ran));
    anew.retain(|number| progress.stages[*number].opened);
    begin_anew(progress, definition, &anew);
}

fn begin_anew(progress: &mut Progress, definition: &Definition, anew: &BTreeSet<usize>) {
    for number in anew {
        let rerun_after = progress.most_attempts;
        progress.stages[*number] = Stage { rerun_after, ..Stage::new(&definition.plan(*number)) };
    }
    forget_steps(progress, |step| anew.contains(&TaskId(step.task).stage()));
}

/// A handler's step, by its whole name, or by its own if no other task has one of that name.
fn find_step<'a>(progress: &'a Progress, name: &str) -> Result<&'a StoredStep, Refusal> {
    let whole = progress.steps.all().find(|step| progress.step_name(step) == name);
    let mut bare = progress.steps.all().filter(|step| !name.is_empty() && step.name == name);
    match (whole, bare.next(), bare.next()) {
        (Some(step), ..) | (None, Some(step), None) => Ok(step),
        (None, Some(one), Some(_)) => Err(Refusal::invalid(format!(
            "step: several tasks have a step {name:?}, so give its whole name, such as {:?}",
            progress.step_name(one)
        ))),
        (None, None, _) => Err(Refusal::invalid(format!("step: it has no step {name:?}"))),
    }
}

/// Has a task run again, with only its steps from before this one.
fn rewind_task(progress: &mut Progress, task: TaskId, from: u32) -> Result<(), Refusal> {
    if progress.stage_of(task).is_none() {
        return Err(Refusal::precondition("that step's map has gone on to a later phase"));
    }
    let is_later = |step: &StoredStep| step.number >= from || step.undoes;
    forget_steps(progress, |step| step.task == task.0 && is_later(step));
    let (attempts, stage) = (progress.most_attempts, &mut progress.stages[task.stage()]);
    stage.rerun_after = attempts;
    stage.results.forget(task.index());
    stage.update(task.index(), |task| {
        task.set_state(RunState::Queued);
        (task.attempts, task.uncounted) = (attempts, attempts);
        (task.checkpoint, task.error) = <_>::default();
        task.waiting = Some(Waiting::default());
    });
    Ok(())
}

fn forget_steps(progress: &mut Progress, is_chosen: impl Fn(&StoredStep) -> bool) {
    let chosen = progress.steps.all().filter(|step| is_chosen(step)).map(|step| step.number);
    chosen.collect::<Vec<_>>().into_iter().for_each(|number| progress.steps.remove(number));
}

/// The stages that come after this one, directly or through others.
fn downstream(definition: &Definition, stage: usize) -> BTreeSet<usize> {
    let (mut found, mut next) = (BTreeSet::new(), vec![stage]);
    while let Some(earlier) = next.pop() {
        let name = definition.plan(earlier).name;
        let follows = |later: &usize| definition.plan(*later).after.iter().any(|it| it == name);
        next.extend((0..definition.stages()).filter(follows).filter(|later| found.insert(*later)));
    }
    found
}

/// Readies the steps of the tasks that are to run again. A step that was cancelled, or whose error
/// failed its task, runs anew. The others keep their results.
pub(super) fn requeue_steps(progress: &mut Progress, definition: &Definition) {
    let is_queued = |step: &StoredStep| {
        progress.task(TaskId(step.task)).is_some_and(|task| task.state() == RunState::Queued)
    };
    let own = Vec::from_iter(progress.steps.all().filter(|step| is_queued(step)).cloned());
    for step in own {
        if step.uncaught || step.state() == StepState::Cancelled {
            progress.steps.requeue(step.number);
        }
        let task = TaskId(step.task);
        // The job may have been given another kind of action since, which a cancel must not start.
        let is_code = !step.name.is_empty() && definition.plan(task.stage()).runs_code();
        progress.stages[task.stage()].update(task.index(), |task| task.may_undo = is_code);
    }
}

/// Going on from where such a task stopped would build on work that is no longer there.
/// A task that is `marked` does not go on.
pub(super) fn check_not_undone(progress: &Progress, marked: Option<TaskId>) -> Result<(), Refusal> {
    match progress.steps.all().find(|step| step.undoes && Some(TaskId(step.task)) != marked) {
        Some(step) => Err(Refusal::precondition(format!(
            "it has undone work in step {}, so retry it from an earlier step of that task",
            progress.step_name(step)
        ))),
        None => Ok(()),
    }
}
