//! Giving a run or a task the outcome that an operator says.

use duely_proto::store::{RunEnded, StoredRun};
use duely_proto::v1::{MarkRequest, RunState, StepKind};
use duely_proto::wire::Phase;
use duely_proto::{RunId, or_default};

use super::reopen::{Rerun, cannot_reopen, reopened};
use super::rewind::check_not_undone;
use crate::attempts::Attempts;
use crate::checks::{find_namespace, no_unfinished_run, parse_run_id};
use crate::command::{Finished, LeftOut, Reply};
use crate::context::Context;
use crate::records::find_task;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::readmit;
use crate::state::{Progress, State, TaskRef};
use crate::time::Time;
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
    check_outcome(state)?;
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

pub(crate) fn many(
    cx: &mut Context,
    runs: &mut Runs,
    (actor, namespace): (&str, &str),
    outcome: RunState,
    (unfinished, finished): (Vec<RunId>, Finished),
    filter: String,
) -> Result<Reply, Refusal> {
    check_outcome(outcome)?;
    if finished.epoch != cx.epoch() {
        return Err(Refusal::not_leader());
    }
    let (ns, mut changed, mut left_out) = (or_default(namespace), 0, LeftOut::default());
    let reason = format!("marked {} by {actor}", outcome.word());
    for id in unfinished {
        if cx.state().run_in(ns, id).is_none() {
            left_out.add("it has ended meanwhile");
            continue;
        }
        runs.force_end(cx, id, outcome, reason.clone());
        changed += 1;
    }
    for ended in finished.runs {
        let id = RunId(ended.id);
        let stored = to_be_marked(cx.state(), ns, ended, outcome, cx.wall());
        match stored.and_then(|stored| readmit(cx, runs, ns, stored, false)) {
            Ok(()) => {
                runs.force_end(cx, id, outcome, reason.clone());
                changed += 1;
            }
            Err(refusal) => left_out.add(refusal.message),
        }
    }
    let detail = format!("{} {filter}", outcome.word());
    cx.audit(actor, ns, "run.mark", &format!("{changed} runs"), detail);
    Ok(Reply::Changed(changed, left_out))
}

/// A finished run as it is reopened for a mark in bulk. A refusal does not name the run.
pub(crate) fn to_be_marked(
    state: &State,
    ns: &str,
    ended: RunEnded,
    outcome: RunState,
    now: Time,
) -> Result<StoredRun, Refusal> {
    if ended.run.as_ref().is_some_and(|run| run.state() == outcome) {
        return Err(Refusal::precondition(format!("it has {} already", outcome.word())));
    }
    reopened(state, ns, ended, Rerun::Nothing, now)
}

fn check_outcome(state: RunState) -> Result<(), Refusal> {
    match state {
        RunState::Succeeded | RunState::Failed => Ok(()),
        _ => Err(Refusal::invalid("state: a run or a task can be marked only succeeded or failed")),
    }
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
