//! Applying the events of a restore. The backup's state is loaded beside the partition's own, and
//! then takes its place in one event.

use std::sync::Arc;

use duely_proto::backup::restored_secret;
use duely_proto::log_id;
use duely_proto::store::{RestoreBegun, RestoreFinished, RestoreStaged, Restored, StoredTask};

use super::counting::edit_progress;
use super::ids::{JobId, WorkerId};
use super::load::load_chunk;
use super::partial::Restoring;
use super::root::State;

/// The worker of an attempt that was running when its backup was taken. No real one has this id.
pub(crate) const FORMER_WORKER: WorkerId = WorkerId(0);

pub(super) fn begin(state: &mut State, begun: &RestoreBegun) {
    // This is what remains if the backup has no part for the partition.
    let empty = State { identity: state.identity, ..State::new(state.partition) };
    state.restoring = Some(Arc::new(Restoring { begun: begun.clone(), ..<_>::default() }));
    state.staged = Some(Arc::new(empty));
}

pub(super) fn stage(state: &mut State, event: &RestoreStaged) {
    let (Some(restoring), Some(staged)) = (&mut state.restoring, &mut state.staged) else { return };
    let restoring = Arc::make_mut(restoring);
    restoring.records += 1;
    restoring.has_last_record = event.last;
    if let Some(chunk) = &event.state {
        let loaded = load_chunk(Arc::make_mut(staged), &mut restoring.snapshot, chunk);
        restoring.fault = restoring.fault.or(loaded.err());
    }
}

pub(super) fn finish(state: &mut State, event: &RestoreFinished) {
    let (Some(restoring), Some(staged)) = (state.restoring.take(), state.staged.take()) else {
        return;
    };
    let (begun, mut staged) = (&restoring.begun, Arc::unwrap_or_clone(staged));
    detach_runs(&mut staged, begun);
    if event.pause_note.is_some() {
        for id in staged.jobs.keys().copied().collect::<Vec<JobId>>() {
            staged.edit_job(id, |job| {
                job.pause_note = job.pause_note.take().or_else(|| event.pause_note.clone());
            });
        }
    }
    keep_settings(&mut staged, state, begun);
    // Whatever is not named here comes from the backup.
    *state = State {
        partition: state.partition,
        raised_format: state.raised_format,
        results_offset: state.results_offset,
        submit_offset: state.submit_offset,
        rejects: state.rejects.clone(),
        workers: state.workers.clone(),
        last_job: state.last_job.max(staged.last_job),
        last_event: state.last_event.max(staged.last_event),
        last_run: event.last_run,
        last_fencing_token: event.last_fencing_token,
        restored: Some(Restored { id: begun.id, backup: begun.backup, epochs: event.epochs }),
        ..staged
    };
}

/// Cuts the runs' ties to the old server: to its workers, its secrets and its journal's offsets.
fn detach_runs(staged: &mut State, begun: &RestoreBegun) {
    let old = staged.clone();
    let detach = |task: &mut StoredTask| {
        let Some(attempt) = &mut task.attempt else { return };
        attempt.left_worker = Some(old.worker_name(attempt));
        attempt.worker = FORMER_WORKER.0;
        attempt.secret = restored_secret(&begun.salt, log_id(&attempt.secret));
    };
    let under_way = old.runs.iter().filter(|(_, run)| run.progress.is_some());
    for (id, run) in under_way {
        let running: Vec<_> = run.running_tasks(id).map(|at| at.task).collect();
        edit_progress(staged, id, |progress| {
            progress.items_offset = progress.items_offset.map(|_| begun.floor);
            for task in running {
                progress.stages[task.stage()].update(task.index(), detach);
            }
        });
    }
}

/// Keeps what was set up on the target, unless the backup has something of the same name. Its
/// tokens all stay, since the workers and the operator are using them.
fn keep_settings(staged: &mut State, target: &State, begun: &RestoreBegun) {
    let here = target.partition;
    let mut namespaces = target.directory.namespaces.clone();
    for namespace in &begun.namespaces {
        match here == 0 || namespace.partition == here {
            true => namespaces.insert(namespace.name.clone(), namespace.clone()),
            false => namespaces.remove(&namespace.name),
        };
    }
    staged.directory.namespaces = namespaces;
    let is_here =
        |name: &str| staged.directory.namespace(name).is_some_and(|it| it.partition == here);
    staged.alerts.keep(&target.alerts, is_here);
    staged.directory.adopt_secrets(&target.directory);
    for (hash, token) in &target.directory.tokens {
        staged.directory.tokens.insert(hash.clone(), token.clone());
    }
    for (namespace, tenant) in &target.tenants {
        if staged.directory.namespace(namespace).is_none_or(|it| it.partition != here) {
            continue;
        }
        for (name, calendar) in &tenant.calendars {
            if staged.calendar(namespace, name).is_none() {
                staged.put_calendar(calendar);
            }
        }
        for (queue, note) in &tenant.paused_queues {
            if staged.queue_pause(namespace, queue).is_none() {
                staged.pause_queue(namespace, queue, Some(note.clone()));
            }
        }
        if let Some(maintenance) = &tenant.maintenance {
            staged.edit_tenant(namespace, |it| it.maintenance = Some(maintenance.clone()));
        }
        for limit in tenant.stored_limits(namespace) {
            if staged.limit(namespace, &limit.name).is_none() {
                staged.set_limit(&limit);
            }
        }
    }
}
