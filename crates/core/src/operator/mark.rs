//! Giving a run or a task the outcome that an operator says.

use duely_proto::v1::{MarkRequest, RunState, StepKind};
use duely_proto::wire::Phase;
use duely_proto::{RunId, or_default};

use super::reopen::{Rerun, cannot_reopen, reopened};
use super::rewind::check_not_undone;
use crate::attempts::Attempts;
use crate::checks::{find_namespace, no_unfinished_run, parse_run_id};
use crate::command::{Finished, Reply};
use crate::context::Context;
use crate::records::find_task;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::readmit;
use crate::state::{Progress, TaskRef};
use crate::workers::Workers;

/// It does not wait for workers, since it is also the way out when one cannot be heard from.
pub(crate) fn mark(
    cx: &mut Context,
    runs: &mut Runs,
    attempts: &mut Attempts,
    workers: &Workers,
    actor: &str,
    request: &MarkRequest,
    mut finished: Finished,
) -> Result<Reply, Refusal> {
    let (ns, id, state) =
        (or_default(&request.namespace), parse_run_id(&request.id)?, request.state());
    if !matches!(state, RunState::Succeeded | RunState::Failed) {
        return Err(Refusal::invalid(
            "state: a run or a task can be marked only succeeded or failed",
        ));
    }
    find_namespace(cx.state(), ns)?;
    let is_whole = request.task.is_empty();
    let task_in =
        |progress| (!is_whole).then(|| markable(id, progress, &request.task, state)).transpose();
    let task = if let Some(run) = cx.state().run_in(ns, id) {
        task_in(run.progress.as_deref().cloned())?
    } else {
        let ended = finished.runs.pop().filter(|ended| ended.id == id.0);
        let ended = ended.ok_or_else(|| no_unfinished_run(id))?;
        if finished.epoch != cx.epoch() {
            return Err(Refusal::not_leader());
        } else if is_whole
            && ended.run.as_ref().is_some_and(|run| run.state() == state && run.namespace == ns)
        {
            return Ok(Reply::Done);
        }
        let stored = reopened(cx.state(), ns, ended, Rerun::Nothing, cx.wall());
        let stored = stored.map_err(|refusal| cannot_reopen(id, refusal))?;
        let task = task_in(stored.progress.as_ref().map(Progress::from_stored))?;
        if let Some((at, progress)) = task.zip(stored.progress.as_ref()) {
            check_not_undone(&Progress::from_stored(progress), Some(at.task))
                .map_err(|refusal| cannot_reopen(id, refusal))?;
        }
        // A run that is marked as a whole ends again at once.
        readmit(cx, runs, ns, stored, !is_whole)?;
        task
    };
    let reason = format!("marked {} by {actor}", state.word());
    match task {
        Some(at) => attempts.mark(cx, workers, at, state, reason),
        None => runs.force_end(cx, id, state, reason),
    }
    let detail = format!("{} {}", request.task, state.word()).trim().to_owned();
    cx.audit(actor, ns, "run.mark", &id.to_string(), detail);
    Ok(Reply::Done)
}

fn markable(
    run: RunId,
    progress: Option<Progress>,
    name: &str,
    state: RunState,
) -> Result<TaskRef, Refusal> {
    let found = progress
        .as_ref()
        .and_then(|progress| find_task(progress, name).map(|task| (progress, task)));
    let Some((progress, task)) = found else {
        let message = format!(
            "task: run {run} has no task {name:?} that has begun; `duely tasks {run}` lists them"
        );
        return Err(Refusal::invalid(message));
    };
    let stage = &progress.stages[task.stage()];
    let refuse =
        |cause: &str| Err(Refusal::precondition(format!("task {name} cannot be marked: {cause}")));
    match stage.task_state(task.phase(), task.index()) {
        _ if progress.stopping.is_some() || progress.undoing.is_some() => {
            refuse("its run is stopping")
        }
        RunState::Succeeded => refuse("it has succeeded"),
        _ if stage.passed_over => refuse("its step was skipped"),
        _ if task.phase() != stage.phase => refuse("its run has gone on to reduce"),
        _ if task.phase() == Phase::Split && state == RunState::Succeeded => {
            refuse("its items would be incomplete")
        }
        _ if stage.wait == Some(StepKind::Approval) && state == RunState::Succeeded => {
            refuse("it needs approval, so use `duely approve`")
        }
        _ => Ok(TaskRef { run, task }),
    }
}
