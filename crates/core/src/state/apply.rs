//! Applying events. Nothing here decides, and nothing can fail: an event about something that is
//! not there changes nothing.

use std::sync::Arc;

use duely_proto::store::event::Kind;
use duely_proto::store::{Batch, JobPut, StoredCalendar, StoredKey, StoredLimit, StoredToken};
use duely_proto::time::Micros;
use duely_proto::wire::WorkerInfo;
use duely_proto::{RunId, limits};

use super::{Definition, Job, JobId, Key, Name, State, Tenant, Use, Version, Worker, WorkerId};

impl State {
    pub(crate) fn apply_batch(&mut self, batch: &Batch) {
        for kind in batch.events.iter().filter_map(|event| event.kind.as_ref()) {
            self.apply(batch.time_us, kind);
        }
    }

    pub(crate) fn apply(&mut self, time: i64, event: &Kind) {
        match event {
            Kind::Founded(identity) => self.identity = *identity,
            Kind::FormatRaised(format) => self.raised_format = self.raised_format.max(*format),
            Kind::JobPut(put) => self.put_job(put),
            Kind::JobDeleted(id) => {
                if let Some(job) = self.jobs.remove(&JobId(*id)) {
                    let current = job.current();
                    let Definition { namespace, spec, .. } = &*current;
                    self.forget_uses(&current);
                    self.edit_tenant(namespace, |tenant| tenant.jobs.remove(spec.name.as_str()));
                }
            }
            Kind::JobPaused(paused) => {
                self.edit_job(JobId(paused.id), |job| job.pause_note = paused.note.clone());
            }
            Kind::JobAdvanced(advanced) => self.edit_job(JobId(advanced.id), |job| {
                job.cursor = advanced.cursor_us;
                job.skips = advanced.skips.clone().map(Box::new);
            }),
            Kind::JobWound(wound) => {
                self.edit_job(JobId(wound.id), |job| job.next_due = wound.due_us);
            }
            Kind::CalendarPut(stored) => self.put_calendar(stored),
            Kind::CalendarDeleted(named) => {
                self.edit_tenant(&named.namespace, |tenant| {
                    tenant.calendars.remove(&*named.name);
                    tenant.days.remove(&*named.name);
                });
            }
            Kind::RunCreated(head) => self.create_run(head, None),
            Kind::RunActivated(activated) => self.activate_run(activated),
            Kind::StageOpened(opened) => self.open_stage(opened),
            Kind::ItemsAdded(added) => self.add_items(added),
            Kind::AttemptStarted(started) => self.start_attempt(started),
            Kind::Checkpointed(checkpointed) => self.keep_checkpoint(checkpointed),
            Kind::AttemptDetached(detached) => self.detach_attempt(detached),
            Kind::TaskSettled(settled) => self.settle_task(settled),
            Kind::RunStopping(stopping) => self.edit_progress(RunId(stopping.run), |progress| {
                progress.verdict = stopping.verdict.clone();
            }),
            Kind::RunEnded(ended) => self.end_run(ended),
            Kind::RunReopened(stored) => {
                if let Some(head) = &stored.head {
                    self.create_run(head, stored.progress.as_ref());
                }
            }
            Kind::KeyPut(key) => self.put_key(key),
            Kind::KeysExpired(until) => {
                while let Some((_, job, key)) =
                    self.key_expiries.get_min().filter(|(expires, ..)| expires <= until).cloned()
                {
                    self.key_expiries.remove_min();
                    let old = self.keys.remove(&(job, key));
                    self.cancelled_keys -= u64::from(old.is_some_and(|old| old.run.is_none()));
                }
            }
            Kind::WorkerJoined(info) => self.add_worker(info, time, 0, false),
            Kind::WorkerDraining(id) => self.edit_worker(*id, |worker| worker.draining = true),
            Kind::WorkerLeft(id) => drop(self.workers.remove(&WorkerId(*id))),
            Kind::QueuePaused(paused) => {
                let queue = paused.queue.clone().unwrap_or_default();
                self.pause_queue(&queue.namespace, &queue.name, paused.note.clone());
            }
            Kind::LimitSet(limit) => self.set_limit(limit),
            Kind::NamespacePut(namespace) => {
                self.directory.namespaces.insert(namespace.name.clone(), namespace.clone());
            }
            Kind::NamespaceDeleted(name) => {
                self.directory.namespaces.remove(name);
                self.tenants.remove(name.as_str());
            }
            Kind::TokenPut(stored) => self.put_token(stored),
            Kind::TokenRevoked(name) => {
                if let Some(hash) = self.directory.token_hash(name).cloned() {
                    self.directory.tokens.remove(&hash);
                }
            }
            Kind::ResultsRead(offset) => self.results_offset = *offset,
            Kind::SubmitRead(offset) => self.submit_offset = *offset,
            Kind::RejectQueued(reject) => {
                self.rejects.insert(reject.offset, Arc::new(reject.clone()));
            }
            Kind::RejectSent(offset) => drop(self.rejects.remove(offset)),
            // For history alone.
            Kind::Audit(_) => {}
        }
    }

    fn put_job(&mut self, put: &JobPut) {
        let id = JobId(put.id);
        self.last_job = self.last_job.max(put.id);
        let version = (put.version.as_ref())
            .map(|version| Version::new(id, self.shared_name(&put.namespace), version));
        let time = put.version.as_ref().map_or(0, |version| version.time.micros());
        if let Some(version) = &version
            && !self.jobs.contains_key(&id)
        {
            let (owner, versions) = (put.owner.clone(), vec![version.clone()]);
            return self.add_job(Job {
                owner,
                versions,
                anchor: time,
                cursor: time,
                ..<_>::default()
            });
        }
        if let Some((old, new)) = self.jobs.get(&id).zip(version.as_ref()) {
            self.forget_uses(&old.current());
            self.note_uses(&new.definition());
        }
        self.edit_job(id, |job| {
            job.owner = put.owner.clone();
            let Some(version) = version else { return };
            if put.rescheduled {
                (job.anchor, job.cursor) = (time, job.cursor.max(time));
                job.skips = None;
            }
            if job.versions.len() >= limits::VERSIONS {
                job.versions.remove(0);
            }
            job.versions.push(version);
        });
    }

    pub(crate) fn add_job(&mut self, job: Job) {
        let current = job.current();
        let name = current.spec.name.as_str().into();
        self.edit_tenant(&current.namespace, |tenant| tenant.jobs.insert(name, current.job));
        self.note_uses(&current);
        self.jobs.insert(current.job, Arc::new(job));
    }

    fn note_uses(&mut self, definition: &Definition) {
        self.edit_tenant(&definition.namespace, |tenant| {
            for used in Use::all_of(&definition.spec) {
                tenant.users.entry(used).or_default().insert(definition.job);
            }
        });
    }

    fn forget_uses(&mut self, definition: &Definition) {
        self.edit_tenant(&definition.namespace, |tenant| {
            for used in Use::all_of(&definition.spec) {
                if let Some(users) = tenant.users.get_mut(&used)
                    && users.remove(&definition.job).is_some()
                    && users.is_empty()
                {
                    tenant.users.remove(&used);
                }
            }
        });
    }

    /// A namespace's name, without a copy for each of its jobs.
    pub(crate) fn shared_name(&self, namespace: &str) -> Name {
        let known = self.tenants.get_key_value(namespace);
        known.map_or_else(|| namespace.into(), |(name, _)| name.clone())
    }

    pub(crate) fn put_calendar(&mut self, stored: &StoredCalendar) {
        let name: Name = stored.calendar.as_ref().map_or("", |calendar| &calendar.name).into();
        let days = stored.calendar.as_ref().and_then(|it| duely_spec::calendar_days(it).ok());
        self.edit_tenant(&stored.namespace, |tenant| {
            tenant.calendars.insert(name.clone(), Arc::new(stored.clone()));
            match days {
                Some(days) => tenant.days.insert(name, Arc::new(days)),
                None => tenant.days.remove(&name),
            }
        });
    }

    pub(crate) fn pause_queue(&mut self, namespace: &str, queue: &str, note: Option<String>) {
        self.edit_tenant(namespace, |tenant| match note {
            Some(note) => tenant.paused_queues.insert(queue.into(), note),
            None => tenant.paused_queues.remove(queue),
        });
    }

    pub(crate) fn set_limit(&mut self, limit: &StoredLimit) {
        self.edit_tenant(&limit.namespace, |tenant| match limit.value {
            Some(value) => tenant.limits.insert(limit.name.as_str().into(), value),
            None => tenant.limits.remove(limit.name.as_str()),
        });
    }

    pub(crate) fn put_token(&mut self, stored: &StoredToken) {
        let token = Arc::new(stored.token.clone().unwrap_or_default());
        self.directory.tokens.insert(stored.hash.clone(), token);
    }

    pub(crate) fn put_key(&mut self, stored: &StoredKey) {
        let (job, name) = (JobId(stored.job), Name::from(stored.key.as_str()));
        let run = (stored.run != 0).then_some(RunId(stored.run));
        let key = Key { run, started: stored.started, expires: stored.expires_us };
        if let Some(old) = self.keys.insert((job, name.clone()), key) {
            self.key_expiries.remove(&(old.expires, job, name.clone()));
            self.cancelled_keys -= u64::from(old.run.is_none());
        }
        self.cancelled_keys += u64::from(run.is_none());
        if key.expires != 0 {
            self.key_expiries.insert((key.expires, job, name));
        }
    }

    pub(crate) fn add_worker(
        &mut self,
        info: &WorkerInfo,
        joined: i64,
        last_claim: u64,
        draining: bool,
    ) {
        let (id, info) = (WorkerId(info.id), Arc::new(info.clone()));
        self.workers
            .insert(id, Worker { info, joined, last_claim, draining, claims: <_>::default() });
    }

    pub(super) fn edit_tenant<T>(&mut self, namespace: &str, edit: impl FnOnce(&mut Tenant) -> T) {
        if !self.tenants.contains_key(namespace) {
            self.tenants.insert(namespace.into(), Tenant::default());
        }
        let Some(tenant) = self.tenants.get_mut(namespace) else { return };
        edit(tenant);
        if tenant.jobs.is_empty() && *tenant == Tenant::default() {
            self.tenants.remove(namespace);
        }
    }

    pub(super) fn edit_job(&mut self, id: JobId, edit: impl FnOnce(&mut Job)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            edit(Arc::make_mut(job));
        }
    }

    pub(super) fn edit_worker(&mut self, id: u64, edit: impl FnOnce(&mut Worker)) {
        if let Some(worker) = self.workers.get_mut(&WorkerId(id)) {
            edit(worker);
        }
    }
}
