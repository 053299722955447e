//! What a finished run would be like under way again.

use duely_proto::RunId;
use duely_proto::store::{RunEnded, RunExtras, StoredRun, Waiting};
use duely_proto::v1::{RunState, Trigger};

use super::rewind::{check_not_undone, forget_branches, requeue_steps, rewind};
use crate::checks::{check_params, find_namespace};
use crate::refusal::Refusal;
use crate::state::{Definition, JobId, Progress, Stage, State, outputs};
use crate::time::{Span, Time};

/// What runs again, besides the tasks that were unfinished.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rerun<'a> {
    Nothing,
    Failed,
    /// Also this step, and all after it.
    From(&'a str),
}

/// A finished run as it would be under way again.
pub(super) fn reopened(
    state: &State,
    ns: &str,
    ended: RunEnded,
    rerun: Rerun,
    now: Time,
) -> Result<StoredRun, Refusal> {
    find_namespace(state, ns)?;
    let record = ended.run.filter(|run| run.namespace == ns);
    let record = record.ok_or_else(|| Refusal::not_found("it is not in this namespace"))?;
    let refuse = |cause: &str| Refusal::precondition(cause);
    let Some(StoredRun { head: Some(mut head), progress: Some(progress), signals }) = ended.remains
    else {
        return Err(refuse(match record.trigger() {
            Trigger::FollowUp => "it stands for a follow-up that was never created",
            _ => "it only stands for instants that did not run; use `duely job backfill`",
        }));
    };
    if state.has_run(RunId(ended.id)) {
        return Err(refuse("it is under way"));
    }
    let mut progress = Progress::from_stored(&progress);
    if record.state() == RunState::Succeeded {
        outputs::restore(&mut progress.stages, &record.result);
    }
    let (params, input, key, traceparent) =
        (record.params, record.input, record.key, record.traceparent);
    let mut extras = RunExtras {
        tags: record.tags,
        params,
        input,
        key,
        traceparent,
        ..head.extras.take().map(|extras| *extras).unwrap_or_default()
    };
    let is_unopened = progress.stages.iter().all(|stage| !stage.opened);
    if extras.definition.is_none() {
        // By its id first, since the job may have been renamed since history was read.
        let same = state.jobs.get(&JobId(head.job)).map(|job| (JobId(head.job), job));
        let same = same.filter(|(_, job)| *job.latest().namespace == *ns);
        let job = same.or_else(|| state.job_named(ns, &record.job));
        let (job_id, job) = job.ok_or_else(|| refuse("its job has been deleted"))?;
        // A job is usually retried because it has been mended, so the current version comes first.
        let own = job.version(head.version).filter(|_| job_id.0 == head.job);
        let suits = |d: &std::sync::Arc<Definition>| {
            fits(d, &progress) && check_params(d, &extras.params).is_ok()
        };
        let definition = Some(job.current()).filter(suits).or(own.clone());
        let definition =
            definition.ok_or_else(|| refuse("its job's steps or modes have changed since"))?;
        if (job.spec().stateful || definition.spec.stateful) && job.tally.activated() > 0 {
            return Err(refuse("its job is stateful, and another of its runs is under way"));
        }
        // These go by a need's position, which means nothing in another list.
        if is_unopened && own.is_none_or(|own| own.spec.needs != definition.spec.needs) {
            (extras.met, extras.pinned) = <_>::default();
        }
        extras.ends_again = job.spec().pause_after_failures > 0;
        (head.job, head.version) = (job_id.0, definition.version);
    }
    extras.collection.iter_mut().for_each(|collection| collection.open = false);
    let has_needs = state.definition_of(&head).is_some_and(|it| !it.spec.needs.is_empty());
    // A mark ends the run, so only a retry waits for needs again.
    let awaits_needs = is_unopened && has_needs && rerun != Rerun::Nothing;
    if awaits_needs {
        extras.reopened_us = now.0;
    }
    head.extras = (extras != RunExtras::default()).then(|| Box::new(extras));
    let definition = state.definition_of(&head).ok_or_else(|| refuse("its job is gone"))?;
    if let Rerun::From(step) = rerun {
        rewind(&mut progress, &definition, step)?;
    }
    if rerun != Rerun::Nothing {
        check_not_undone(&progress, None)?;
    }
    // One that was cancelled ahead of its time waits for that time again.
    if awaits_needs || (is_unopened && Time(head.due_us) > now) {
        return Ok(StoredRun { head: Some(head), progress: None, signals });
    }
    if rerun != Rerun::Nothing {
        let has_failed = |number: &usize| {
            progress.stages[*number].state(definition.plan(*number).fanout.max_failed)
                == RunState::Failed
        };
        let failed = Vec::from_iter((0..progress.stages.len()).filter(has_failed));
        forget_branches(&mut progress, &definition, &failed);
    }
    // It may have fallen due under a leader whose clock was ahead of this one's.
    let since = now.max(Time(head.due_us));
    (progress.since, progress.held) = (since, Span::ZERO);
    (progress.stopping, progress.undoing) = (None, None);
    for (number, stage) in progress.stages.iter_mut().enumerate() {
        let has_passed =
            stage.state(definition.plan(number).fanout.max_failed) == RunState::Succeeded;
        stage.since = since;
        for (index, task) in stage.open.clone() {
            if matches!(task.state(), RunState::Queued | RunState::Waiting)
                || (rerun != Rerun::Nothing && !has_passed && task.state() == RunState::Failed)
            {
                stage.update(index, |task| {
                    task.set_state(RunState::Queued);
                    task.awaited.clear();
                    // Until it is known to have steps left.
                    task.may_undo = false;
                    task.waiting = Some(Waiting { since_us: since.0, ..Waiting::default() });
                });
            }
        }
    }
    requeue_steps(&mut progress, &definition);
    Ok(StoredRun { head: Some(head), progress: Some(progress.stored()), signals })
}

/// Whether a run's tasks so far would mean the same under this version.
fn fits(definition: &Definition, progress: &Progress) -> bool {
    definition.stages() == progress.stages.len()
        && progress.stages.iter().enumerate().all(|(number, stage)| {
            let new = Stage::new(&definition.plan(number));
            (&new.name, new.mode, new.wait, new.batch)
                == (&stage.name, stage.mode, stage.wait, stage.batch)
        })
}

pub(super) fn cannot_reopen(id: RunId, refusal: Refusal) -> Refusal {
    Refusal::new(refusal.kind, format!("run {id} cannot be reopened: {}", refusal.message))
}
