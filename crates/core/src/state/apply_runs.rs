//! Applying the events of a run's life.

use std::sync::Arc;

use duely_proto::store::{
    AttemptDetached, AttemptOverAge, AttemptStarted, Checkpointed, ItemsAdded, LockChanged,
    RunActivated, RunEnded, RunHead, StageOpened, StoredAttempt, StoredKey, StoredRun, StoredTask,
    TaskSettled,
};
use duely_proto::v1::{AttemptState, RunState, Trigger};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};

use super::agenda::Demand;
use super::apply_facts::collecting_key;
use super::counting::{Counted, edit_progress, edit_run, recount};
use super::ids::TaskRef;
use super::packing::KeptProgress;
use super::progress::Progress;
use super::root::State;
use super::run::Run;
use super::stage::Stage;
use crate::time::{Span, Time};
use crate::words::shortened;

/// How much of an error a failed task keeps. The whole of it is in history.
const ERROR_KEPT: usize = 200;

/// `rest` gives all but the head.
pub(super) fn create_run(state: &mut State, head: &RunHead, rest: &StoredRun) {
    let Some(definition) = state.definition_of(head) else { return };
    if let Some(key) = head.extras.as_ref().map(|extras| &extras.key).filter(|k| !k.is_empty()) {
        let known = state.keys.get(definition.job, key);
        // A reopened run does not take its key back from a later one.
        if known.and_then(|known| known.run).is_none_or(|run| run.0 == head.id) {
            let (job, key, run) = (head.job, key.clone(), head.id);
            state.keys.put(&StoredKey { job, key, run, started: false, expires_us: 0 });
        }
    }
    add_run(state, RunId(head.id), Run::new(definition, head).continuing(rest));
}

pub(super) fn add_run(state: &mut State, id: RunId, mut run: Run) {
    if state.runs.contains_key(&id) {
        return;
    }
    state.last_run = state.last_run.max(id.0);
    state.pending_bytes += run.bytes();
    state.edit_tenant(&run.definition.namespace, |tenant| {
        tenant.pending_runs += 1;
        tenant.pending_bytes += run.bytes();
    });
    recount(state, (id, &run.definition, run.trigger), Counted::default(), Counted::of(&run));
    for (number, stage) in run.progress.iter().flat_map(|p| p.stages.iter().enumerate()) {
        for (index, task) in stage.open.iter() {
            if let Some(attempt) = task.attempt.as_ref().filter(|a| a.left_worker.is_none()) {
                let at = TaskRef { run: id, task: TaskId::new(number, stage.phase, *index) };
                state.edit_worker(attempt.worker, |worker| {
                    worker.claims.insert(attempt.claim, at);
                });
            }
        }
    }
    collecting_key(&run).and_then(|key| state.collecting.insert(key, id));
    run.pack(state.agenda.packs(Demand::Nothing));
    state.agenda.note(&state.runs, (id, &run), Demand::Nothing, Demand::of(&run));
    state.runs.add(id, run);
}

pub(super) fn activate_run(state: &mut State, event: &RunActivated) {
    let key = state.runs.get(&RunId(event.run)).and_then(collecting_key);
    key.and_then(|key| state.collecting.remove(&key));
    edit_run(state, RunId(event.run), |run| {
        let progress = || Progress::new(&run.definition, Time(event.since_us), Span(event.held_us));
        run.progress = run.progress.take().or_else(|| Some(KeptProgress::new(progress())));
    });
}

pub(super) fn open_stage(state: &mut State, event: &StageOpened) {
    edit_progress(state, RunId(event.run), |progress| {
        if let Some(stage) = progress.stages.get_mut(event.stage as usize) {
            stage.begin_phase(event.phase(), event.tasks, Time(event.since_us));
            stage.targets = event.targets.clone();
            if let Some(verdict) = &event.verdict {
                stage.passed_over = verdict.state() == RunState::Skipped;
                stage.update(0, |task| {
                    (task.state, task.error) =
                        (verdict.state, shortened(&verdict.reason, ERROR_KEPT));
                });
            }
        }
    });
}

pub(super) fn add_items(state: &mut State, event: &ItemsAdded) {
    let Some(items) = &event.items else { return };
    edit_progress(state, RunId(event.run), |progress| {
        let Some(stage) = progress.stages.get_mut(event.stage as usize) else { return };
        progress.items_offset.get_or_insert(event.floor);
        if items.first == 0 {
            stage.keys.clear();
        }
        stage.list = event.list;
        stage.items = items.first.saturating_add(items.items.len() as u32);
        let keys = event.keys.iter().cloned().map(Arc::new);
        stage.keys.extend((items.first..stage.items).zip(keys));
    });
}

pub(super) fn start_attempt(state: &mut State, event: &AttemptStarted) {
    let at = TaskRef::new(event.run, event.task);
    let (Some(attempt), Some((run, _))) = (&event.attempt, state.stage_of(at)) else { return };
    let job = run.definition.job;
    edit_stage(state, at, |progress, number| {
        progress.started = progress.started.or(Time(attempt.granted_us).if_set());
        progress.stages[number].update(at.task.index(), |task| {
            task.set_state(RunState::Running);
            task.attempts = task.attempts.saturating_add(1);
            task.attempt = Some(Box::new(attempt.clone()));
        });
    });
    state.edit_worker(attempt.worker, |worker| {
        worker.last_claim = worker.last_claim.max(attempt.claim);
        worker.claims.insert(attempt.claim, at);
    });
    state.last_fencing_token = state.last_fencing_token.max(attempt.fencing_token);
    if state.jobs.get(&job).is_some_and(|job| job.spec().rate.is_some()) {
        state.edit_job(job, |job| job.last_start = Time(attempt.granted_us));
    }
}

pub(super) fn keep_checkpoint(state: &mut State, event: &Checkpointed) {
    let at = TaskRef::new(event.run, event.task);
    edit_task(state, at, |task| task.checkpoint = event.checkpoint.clone());
}

pub(super) fn take_lock(state: &mut State, event: &LockChanged) {
    let Some(lock) = &event.lock else { return };
    state.last_fencing_token = state.last_fencing_token.max(lock.fencing_token);
    edit_task(state, TaskRef::new(event.run, event.task), |task| {
        task.attempt.iter_mut().for_each(|attempt| attempt.locks.push(lock.clone()));
    });
}

pub(super) fn release_lock(state: &mut State, event: &LockChanged) {
    let Some(lock) = &event.lock else { return };
    edit_task(state, TaskRef::new(event.run, event.task), |task| {
        task.attempt.iter_mut().for_each(|attempt| attempt.locks.retain(|it| it.id != lock.id));
    });
}

pub(super) fn mark_over_age(state: &mut State, event: &AttemptOverAge) {
    edit_task(state, TaskRef::new(event.run, event.task), |task| {
        task.attempt.iter_mut().for_each(|attempt| attempt.over_age_us = event.max_age_us);
    });
}

pub(super) fn detach_attempt(state: &mut State, event: &AttemptDetached) {
    let at = TaskRef::new(event.run, event.task);
    let Some(attempt) = state.attempt(at) else { return };
    let left_worker = event.leaves_worker.then(|| state.worker_name(attempt));
    if event.leaves_worker {
        free_claim(state, at);
    }
    edit_task(state, at, |task| {
        if let Some(attempt) = &mut task.attempt {
            **attempt =
                StoredAttempt { accepted_us: event.started_us, left_worker, ..*attempt.clone() };
        }
    });
}

pub(super) fn settle_task(state: &mut State, event: &TaskSettled) {
    let at = TaskRef::new(event.run, event.task);
    free_claim(state, at);
    edit_stage(state, at, |progress, number| {
        let stage = &mut progress.stages[number];
        stage.update(at.task.index(), |task| settle(task, event));
        let result = event.attempt.as_ref().map_or(&event.result, |attempt| &attempt.result);
        keep_result(stage, at.task, event.state(), result);
        for number in &event.uncaught {
            match event.state() {
                RunState::Queued => progress.steps.requeue(*number),
                _ => progress.steps.mark_uncaught(*number),
            }
        }
        // A job file's step that waits starts the run too.
        let has_waited = progress.steps.all().next().is_some_and(|step| step.name.is_empty());
        let is_first = progress.most_attempts == 0 && !has_waited;
        if let Some(attempt) = &event.attempt {
            let started = Time::of(attempt.started).if_set();
            progress.started = if is_first { started } else { progress.started.min(started) };
            progress.most_attempts = progress.most_attempts.max(attempt.number);
        } else if is_first && progress.running() == 0 {
            progress.started = None;
        }
        if event.job_state.is_some() {
            progress.job_state = event.job_state.clone();
        }
    });
}

pub(super) fn end_run(state: &mut State, event: &RunEnded) {
    let id = RunId(event.id);
    state.last_run = state.last_run.max(event.id);
    let (Some(record), Some(run)) = (&event.run, state.runs.remove(&id)) else { return };
    let job = run.definition.job;
    state.agenda.note(&state.runs, (id, &run), Demand::of(&run), Demand::Nothing);
    collecting_key(&run).and_then(|key| state.collecting.remove(&key));
    state.pending_bytes -= run.bytes();
    state.edit_tenant(&run.definition.namespace, |tenant| {
        tenant.pending_runs = tenant.pending_runs.saturating_sub(1);
        tenant.pending_bytes = tenant.pending_bytes.saturating_sub(run.bytes());
    });
    recount(state, (id, &run.definition, run.trigger), Counted::of(&run), Counted::default());
    state.edit_job(job, |job| {
        match record.state() {
            RunState::Succeeded => job.failures_in_a_row = 0,
            RunState::Failed if job.counts_failure_of(&run) => {
                job.failures_in_a_row = job.failures_in_a_row.saturating_add(1);
            }
            _ => {}
        }
        if run.trigger == Trigger::Schedule || run.has_started() {
            job.last_end = Time::of(record.ended);
        }
        let left = run.progress.as_ref().and_then(|progress| progress.job_state.as_deref());
        if let Some(left) = left.filter(|_| record.state() == RunState::Succeeded) {
            job.state = Some(left).filter(|left| !left.is_empty()).map(Into::into);
        }
    });
    let owns = |key: &str| state.keys.get(job, key).is_some_and(|k| k.run == Some(id));
    if !record.key.is_empty() && owns(&record.key) {
        state.keys.put(&StoredKey {
            job: job.0,
            key: record.key.clone(),
            run: event.id,
            started: run.has_started(),
            expires_us: event.key_expires_us,
        });
    }
}

fn free_claim(state: &mut State, at: TaskRef) {
    let on_worker = state.attempt(at).filter(|attempt| attempt.left_worker.is_none());
    if let Some((worker, claim)) = on_worker.map(|attempt| (attempt.worker, attempt.claim)) {
        state.edit_worker(worker, |worker| {
            worker.claims.remove(&claim);
        });
    }
}

/// `edit` gets the number of the task's stage, and is called only if that is in its phase.
fn edit_stage(state: &mut State, at: TaskRef, edit: impl FnOnce(&mut Progress, usize)) {
    edit_progress(state, at.run, |progress| {
        if progress.stage_of(at.task).is_some() {
            edit(progress, at.task.stage());
        }
    });
}

fn edit_task(state: &mut State, at: TaskRef, edit: impl FnOnce(&mut StoredTask)) {
    edit_stage(state, at, |progress, number| progress.stages[number].update(at.task.index(), edit));
}

fn settle(task: &mut StoredTask, event: &TaskSettled) {
    let was_handed_back = task.attempt.take().is_some() && event.attempt.is_none();
    task.attempts = task.attempts.saturating_sub(was_handed_back.into());
    task.state = event.state;
    task.waiting = event.waiting.clone();
    task.awaited = event.awaited.clone();
    task.may_undo = event.may_undo.unwrap_or(task.may_undo);
    let was_suspended = event.attempt.iter().any(|it| it.state() == AttemptState::Suspended);
    task.uncounted = task.uncounted.saturating_add(was_suspended.into());
    let error = event.attempt.as_ref().map(|attempt| &attempt.error);
    if let Some(error) = Some(&event.reason).filter(|reason| !reason.is_empty()).or(error) {
        task.error = shortened(error, ERROR_KEPT);
    }
}

/// Only history keeps the results of a split and of map tasks.
fn keep_result(stage: &mut Stage, task: TaskId, state: RunState, result: &str) {
    if state == RunState::Succeeded && matches!(task.phase(), Phase::Main | Phase::Reduce) {
        stage.results.keep(task.index(), result);
    }
}
