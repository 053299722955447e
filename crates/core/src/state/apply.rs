//! Applying events. Nothing here decides, and nothing can fail: an event about something that is
//! not there changes nothing.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::Batch;
use duely_proto::store::event::Kind;

use super::apply_facts as facts;
use super::apply_jobs as jobs;
use super::apply_renames::rename_jobs;
use super::apply_restore as restore;
use super::apply_runs as runs;
use super::apply_staging as staging;
use super::apply_steps as steps;
use super::counting::edit_progress;
use super::ids::{JobId, WorkerId};
use super::job::Cursor;
use super::progress::Stopping;
use super::root::State;
use crate::time::Time;

pub(crate) fn apply_batch(state: &mut State, batch: &Batch) {
    for kind in batch.events.iter().filter_map(|event| event.kind.as_ref()) {
        apply(state, Time(batch.time_us), kind);
    }
}

pub(crate) fn apply(state: &mut State, time: Time, event: &Kind) {
    match event {
        Kind::Founded(identity) => state.identity = *identity,
        Kind::FormatRaised(format) => state.raised_format = state.raised_format.max(*format),
        Kind::JobPut(put) => drop(jobs::put(state, put)),
        Kind::JobDeleted(id) => jobs::delete(state, JobId(*id)),
        Kind::JobPaused(paused) => jobs::pause(state, paused),
        Kind::JobsRenamed(renamed) => rename_jobs(state, renamed),
        Kind::ApplyBegun(begun) => staging::begin(state, begun),
        Kind::ApplyStaged(staged) => staging::stage(state, staged),
        Kind::ApplyFinished(_) => staging::finish(state),
        Kind::ApplyDropped(_) => state.applying = None,
        Kind::JobAdvanced(advanced) => state.edit_job(JobId(advanced.id), |job| {
            let cursor = Cursor::new(advanced.cursor_us, advanced.skips.clone());
            job.set_cursor(advanced.schedule as usize, cursor);
        }),
        Kind::JobWound(next) => {
            state.edit_job(JobId(next.id), |job| job.next_due = Time(next.due_us));
        }
        Kind::CalendarPut(stored) => state.put_calendar(stored),
        Kind::CalendarDeleted(named) => {
            state.edit_tenant(&named.namespace, |tenant| {
                tenant.calendars.remove(&*named.name);
                tenant.days.remove(&*named.name);
            });
        }
        Kind::RunCreated(head) => runs::create_run(state, head, &<_>::default()),
        Kind::RunActivated(activated) => runs::activate_run(state, activated),
        Kind::StageOpened(opened) => runs::open_stage(state, opened),
        Kind::ItemsAdded(added) => runs::add_items(state, added),
        Kind::AttemptStarted(started) => runs::start_attempt(state, started),
        Kind::Checkpointed(checkpointed) => runs::keep_checkpoint(state, checkpointed),
        Kind::AttemptDetached(detached) => runs::detach_attempt(state, detached),
        Kind::AttemptOverAge(event) => runs::mark_over_age(state, event),
        Kind::LockTaken(taken) => runs::take_lock(state, taken),
        Kind::LockReleased(released) => runs::release_lock(state, released),
        Kind::TaskSettled(settled) => runs::settle_task(state, settled),
        Kind::RunStopping(stopping) => edit_progress(state, RunId(stopping.run), |progress| {
            progress.stopping = stopping.verdict.as_ref().map(Stopping::from_stored);
        }),
        Kind::RunEnded(ended) => runs::end_run(state, ended),
        Kind::RunReopened(stored) => {
            if let Some(head) = &stored.head {
                runs::create_run(state, head, stored);
            }
        }
        Kind::StepPut(put) => steps::put_step(state, put),
        Kind::SignalAdded(added) => steps::add_signal(state, added),
        Kind::UndoBegun(begun) => steps::begin_undo(state, begun),
        Kind::ItemsReleased(run) => edit_progress(state, RunId(*run), |it| it.items_offset = None),
        Kind::EventTaken(taken) => state.last_event = state.last_event.max(taken.number),
        Kind::RunCollected(collected) => facts::collect(state, collected),
        Kind::TopicRead(read) => facts::read_topic(state, read),
        Kind::NeedMet(met) => facts::meet_need(state, met),
        Kind::DeadlineSet(deadline) => state.deadlines.put(deadline),
        Kind::DeadlineEnded(ended) => facts::end_deadline(state, ended),
        Kind::KeyLimitSet(set) => facts::set_key_limit(state, set),
        Kind::RateKeyPut(key) => state.rate_keys.put(key),
        Kind::RateKeysExpired(until) => state.rate_keys.expire(Time(*until)),
        Kind::Alert(change) => state.alerts.apply(change),
        Kind::KeyPut(key) => state.keys.put(key),
        Kind::KeysExpired(until) => state.keys.expire(Time(*until)),
        Kind::WorkerJoined(info) => state.add_worker(info, time, 0, false),
        Kind::WorkerDraining(id) => state.edit_worker(*id, |worker| worker.draining = true),
        Kind::WorkerSlotsSet(set) => {
            state.edit_worker(set.worker, |it| Arc::make_mut(&mut it.info).slots = set.slots);
        }
        Kind::WorkerLeft(id) => drop(state.workers.remove(&WorkerId(*id))),
        Kind::QueuePaused(paused) => {
            let queue = paused.queue.clone().unwrap_or_default();
            state.pause_queue(&queue.namespace, &queue.name, paused.note.clone());
        }
        Kind::MaintenanceSet(stored) => state.set_maintenance(stored),
        Kind::LimitSet(limit) => state.set_limit(limit),
        Kind::NamespacePut(namespace) => {
            state.directory.namespaces.insert(namespace.name.clone(), namespace.clone());
        }
        Kind::NamespaceDeleted(name) => {
            state.directory.namespaces.remove(name);
            state.tenants.remove(name.as_str());
        }
        Kind::TokenPut(stored) => state.put_token(stored),
        Kind::TokenRevoked(name) => {
            if let Some(hash) = state.directory.token_hash(name).cloned() {
                state.directory.tokens.remove(&hash);
            }
        }
        Kind::SecretPut(secret) => state.directory.put_secret(secret.clone()),
        Kind::SecretForgotten(hash) => drop(state.directory.secrets.remove(hash)),
        Kind::ResultsRead(offset) => state.results_offset = *offset,
        Kind::SubmitRead(offset) => state.submit_offset = *offset,
        Kind::RejectQueued(reject) => {
            state.rejects.insert(reject.offset, Arc::new(reject.clone()));
        }
        Kind::RejectSent(offset) => drop(state.rejects.remove(offset)),
        Kind::RestoreBegun(begun) => restore::begin(state, begun),
        Kind::RestoreStaged(staged) => restore::stage(state, staged),
        Kind::RestoreDropped(_) => (state.restoring, state.staged) = (None, None),
        Kind::RestoreFinished(finished) => restore::finish(state, finished),
        // For history alone.
        Kind::WorkerServed(_) => {}
        Kind::Audit(_) | Kind::BodyChunk(_) | Kind::BodyHeld(_) | Kind::BodiesDropped(_) => {}
    }
}
