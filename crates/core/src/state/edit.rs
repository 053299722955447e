//! The changes that events and snapshots have in common.

use std::sync::Arc;

use duely_proto::store::{StoredCalendar, StoredLimit, StoredMaintenance, StoredToken};
use duely_proto::wire::WorkerInfo;

use super::definition::Definition;
use super::ids::{JobId, Name, WorkerId};
use super::job::Job;
use super::root::State;
use super::tenant::{Adaptive, Tenant};
use super::uses::Use;
use super::worker::Worker;
use crate::time::Time;

impl State {
    pub(crate) fn add_job(&mut self, job: Job) {
        let current = job.current();
        let name = current.spec.name.as_str().into();
        self.edit_tenant(&current.namespace, |tenant| tenant.jobs.insert(name, current.job));
        self.note_uses(&current);
        if job.self_paused {
            self.edit_tenant(&current.namespace, |tenant| tenant.self_paused.insert(current.job));
        }
        self.jobs.insert(current.job, Arc::new(job));
        self.mirror_job(current.job);
    }

    pub(super) fn note_uses(&mut self, definition: &Definition) {
        self.edit_tenant(&definition.namespace, |tenant| {
            for used in Use::all_of(&definition.spec) {
                tenant.users.entry(used).or_default().insert(definition.job);
            }
        });
    }

    pub(super) fn forget_uses(&mut self, definition: &Definition) {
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

    pub(crate) fn set_maintenance(&mut self, stored: &StoredMaintenance) {
        let maintenance = stored.maintenance.clone().map(Arc::new);
        self.edit_tenant(&stored.namespace, |tenant| tenant.maintenance = maintenance);
    }

    pub(crate) fn set_limit(&mut self, limit: &StoredLimit) {
        self.edit_tenant(&limit.namespace, |tenant| match limit.value {
            Some(value) => tenant.limits.insert(limit.name.as_str().into(), value),
            None => tenant.limits.remove(limit.name.as_str()),
        });
        let (name, fell) = (limit.name.as_str(), Time(limit.fell_us));
        self.edit_tenant(&limit.namespace, |tenant| match limit.value.and(limit.adaptive) {
            Some(range) => tenant.adaptive_limits.insert(name.into(), Adaptive { range, fell }),
            None => tenant.adaptive_limits.remove(name),
        });
    }

    pub(crate) fn put_token(&mut self, stored: &StoredToken) {
        let token = Arc::new(stored.token.clone().unwrap_or_default());
        self.directory.tokens.insert(stored.hash.clone(), token);
    }

    pub(crate) fn add_worker(
        &mut self,
        info: &WorkerInfo,
        joined: Time,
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
            self.mirror_job(id);
        }
    }

    /// Every change to `jobs` must end in this, or a large apply that is under way would undo it.
    pub(super) fn mirror_job(&mut self, id: JobId) {
        if let Some(applying) = &mut self.applying {
            applying.mirror(id, self.jobs.get(&id));
        }
    }

    pub(super) fn edit_worker(&mut self, id: u64, edit: impl FnOnce(&mut Worker)) {
        if let Some(worker) = self.workers.get_mut(&WorkerId(id)) {
            edit(worker);
        }
    }
}
