//! What an activated run does next.

use duely_proto::RunId;
use duely_proto::store::{StageOpened, Verdict};
use duely_proto::v1::{Mode, RunState, StepKind, When};
use duely_proto::wire::Phase;

use super::conditions;
use crate::context::Context;
use crate::records::failure;
use crate::state::{Progress, Readiness, Run};
use crate::workers::Workers;

pub(super) enum Next {
    Open(StageOpened),
    /// A stage cannot count its tasks until there is a worker.
    WaitForWorker,
    WaitForTasks,
    /// It has stopped, and its handlers get to undo their work.
    Undo,
    End(RunState, String),
}

/// `None` for a run that has ended, or has not been activated.
pub(super) fn next(cx: &Context, workers: &Workers, id: RunId) -> Option<Next> {
    let run = cx.state().runs.get(&id)?;
    let progress = run.progress.as_deref()?;
    Some(match next_for_tasks(cx, workers, id, run, progress) {
        // Its waits are about to be cancelled, and their child runs with them.
        Next::End(..) | Next::Undo if progress.steps.any_waits() => Next::WaitForTasks,
        next => next,
    })
}

fn next_for_tasks(
    cx: &Context,
    workers: &Workers,
    id: RunId,
    run: &Run,
    progress: &Progress,
) -> Next {
    if let Some(stopping) = &progress.stopping {
        return match progress.running() {
            0 if progress.has_left_pod() => Next::WaitForTasks,
            0 if progress.will_undo() => Next::Undo,
            0 => Next::End(stopping.state, stopping.reason.clone()),
            _ => Next::WaitForTasks,
        };
    } else if let Some(undoing) = &progress.undoing {
        return match progress.tasks_to_undo().next() {
            Some(_) => Next::WaitForTasks,
            None => Next::End(undoing.state, undoing.reason.clone() + &failure_to_undo(progress)),
        };
    }
    let mut lacks_worker = false;
    for (number, _) in run.stages().filter(|(_, stage)| stage.unfinished() == 0) {
        match opening(cx, workers, run, progress, number) {
            Some(opening) if opening.tasks == 0 && opening.phase() == Phase::Main => {
                lacks_worker = true
            }
            Some(opening) => return Next::Open(StageOpened { run: id.0, ..opening }),
            None => {}
        }
    }
    if lacks_worker {
        Next::WaitForWorker
    } else if progress.stages.iter().any(|stage| stage.unfinished() > 0) {
        Next::WaitForTasks
    } else {
        match failure(run, progress) {
            Some(reason) => Next::End(RunState::Failed, reason),
            None => Next::End(RunState::Succeeded, String::new()),
        }
    }
}

/// Words to follow the reason for a cancel, if a handler failed after it.
fn failure_to_undo(progress: &Progress) -> String {
    let mut tasks = progress.open_tasks().map(|(_, task)| task);
    let failed = tasks.find(|task| task.may_undo && task.state() == RunState::Failed);
    failed.map(|task| format!("; undoing its work failed: {}", task.error)).unwrap_or_default()
}

/// The first or the next phase of a stage that has no task left, if it can begin.
fn opening(
    cx: &Context,
    workers: &Workers,
    run: &Run,
    progress: &Progress,
    number: usize,
) -> Option<StageOpened> {
    let (stage, plan) = (&progress.stages[number], run.definition.plan(number));
    let mut opening =
        StageOpened { stage: number as u32, since_us: cx.wall().max(run.due).0, ..<_>::default() };
    if stage.opened {
        let (phase, tasks) =
            stage.next_phase().filter(|_| stage.phase_passed(plan.fanout.max_failed))?;
        return Some(StageOpened { phase: phase.into(), tasks, ..opening });
    }
    if plan.after.is_empty() {
        opening.since_us = progress.since.0;
    }
    let verdict = match progress.readiness(&run.definition, number) {
        Readiness::NotYet | Readiness::Blocked => return None,
        Readiness::Ready => conditions::verdict(run, progress, number),
        Readiness::PassOver => {
            let reason = match plan.when {
                When::Failed => "no step before it has failed",
                _ => "a step before it was skipped",
            };
            Some(Verdict {
                state: RunState::Skipped.into(),
                reason: reason.into(),
                may_undo: false,
            })
        }
    };
    if verdict.is_some() {
        return Some(StageOpened { tasks: 1, verdict, ..opening });
    } else if plan.kind == StepKind::Task && progress.step_input(&run.definition, number).is_err() {
        // A step that cannot be given its input stays unopened, and fails the run.
        return None;
    }
    let able = || workers.able_for_stage(cx.state(), &run.definition, number);
    match plan.mode {
        Mode::Map | Mode::MapReduce => (opening.phase, opening.tasks) = (Phase::Split.into(), 1),
        Mode::Sharded if plan.fanout.shards > 0 => opening.tasks = plan.fanout.shards,
        Mode::Sharded => opening.tasks = able().len() as u32,
        Mode::Broadcast => {
            opening.targets = able().iter().map(|worker| worker.0).collect();
            opening.tasks = opening.targets.len() as u32;
        }
        Mode::Single | Mode::Unspecified => opening.tasks = 1,
    }
    Some(opening)
}
