//! The state as a whole, and the ways to look things up in it.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::{Restored, RunHead, StoredAttempt, StoredCalendar, StoredTask};
use duely_proto::v1::Reject;
use duely_proto::wire::AttemptRef;
use duely_spec::Days;
use imbl::{OrdMap, OrdSet};

use super::agenda::Agenda;
use super::alerts::AlertBook;
use super::applying::Applying;
use super::deadlines::Deadlines;
use super::definition::Definition;
use super::directory::Directory;
use super::ids::{JobId, Name, TaskRef, WorkerId};
use super::job::Job;
use super::keys::Keys;
use super::partial::Restoring;
use super::run::Run;
use super::stage::Stage;
use super::table::Table;
use super::tenant::{Adaptive, Counts, Tenant};
use super::uses::Use;
use super::worker::Worker;

/// The jobs, unfinished runs, workers and settings of one partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub(crate) partition: u32,
    pub(crate) identity: u64,
    /// 0 while the journal is in its first format.
    pub(crate) raised_format: u32,
    pub(crate) last_job: u32,
    pub(crate) last_run: u64,
    pub(crate) last_event: u64,
    pub(crate) last_fencing_token: u64,
    pub(crate) results_offset: i64,
    pub(crate) submit_offset: i64,
    pub(crate) directory: Directory,
    pub(crate) tenants: OrdMap<Name, Tenant>,
    pub(crate) jobs: OrdMap<JobId, Arc<Job>>,
    pub(crate) runs: Table<Run>,
    pub(crate) agenda: Agenda,
    /// What the runs' inputs, parameters and keys take together.
    pub(crate) pending_bytes: u64,
    pub(crate) keys: Keys,
    /// The keys of jobs' rates that have had a start lately.
    pub(crate) rate_keys: Keys,
    /// The run that takes more events, for each job and key.
    pub(crate) collecting: OrdMap<(JobId, Name), RunId>,
    pub(crate) deadlines: Deadlines,
    pub(crate) alerts: AlertBook,
    /// The journal offsets from which unfinished runs have items.
    pub(crate) item_offsets: OrdSet<(i64, RunId)>,
    pub(crate) workers: OrdMap<WorkerId, Worker>,
    /// Refusals from the `submit` topic that are not yet known to be on `rejects`.
    pub(crate) rejects: OrdMap<i64, Arc<Reject>>,
    pub(crate) restored: Option<Restored>,
    pub(crate) restoring: Option<Arc<Restoring>>,
    /// The backup's state, as far as the restore that is under way has brought it.
    pub(crate) staged: Option<Arc<State>>,
    pub(crate) applying: Option<Box<Applying>>,
}

impl State {
    pub(crate) fn new(partition: u32) -> State {
        State { partition, last_run: RunId::origin(partition).0, ..State::default() }
    }

    /// A random number that sets this journal's task keys apart from any other's.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// The format of the records and snapshots that are written from here on.
    pub fn format(&self) -> u32 {
        self.raised_format.max(duely_proto::formats::FIRST)
    }

    /// Whether a restore has begun, and has been neither finished nor dropped.
    pub fn is_restoring(&self) -> bool {
        self.restoring.is_some()
    }

    /// The epoch that workers and users see, given that of a barrier. A restore moves it on.
    pub(crate) fn epoch(&self, of_barrier: u64) -> u64 {
        of_barrier.saturating_add(self.restored.map_or(0, |restored| restored.epochs))
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// The next offset to read on `results`.
    pub fn results_offset(&self) -> i64 {
        self.results_offset
    }

    /// The next offset to read on `submit`.
    pub fn submit_offset(&self) -> i64 {
        self.submit_offset
    }

    /// The journal offset from which unfinished runs still need their items.
    pub fn items_offset(&self) -> Option<i64> {
        self.item_offsets.get_min().map(|(offset, _)| *offset)
    }

    pub fn counts(&self, namespace: &str) -> Counts {
        let counts = |tenant: &Tenant| Counts {
            jobs: tenant.jobs.len() as u64,
            self_paused_jobs: tenant.self_paused.len() as u64,
            pending_runs: tenant.pending_runs,
            pending_bytes: tenant.pending_bytes,
            waiting_runs: tenant.waiting_runs,
            runs_awaiting_approval: tenant.awaiting_approval.len() as u64,
        };
        self.tenants.get(namespace).map(counts).unwrap_or_default()
    }

    pub fn has_run(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    pub fn run_of_key(&self, namespace: &str, job: &str, key: &str) -> Option<RunId> {
        self.keys.get(self.job_called(namespace, job)?.0, key)?.run
    }

    pub(crate) fn job_named(&self, namespace: &str, name: &str) -> Option<(JobId, &Arc<Job>)> {
        let id = *self.tenants.get(namespace)?.jobs.get(name)?;
        Some((id, self.jobs.get(&id)?))
    }

    pub(crate) fn jobs_of(&self, namespace: &str) -> impl Iterator<Item = (JobId, &Arc<Job>)> {
        let ids = self.tenants.get(namespace).into_iter().flat_map(|tenant| tenant.jobs.values());
        ids.filter_map(|id| Some((*id, self.jobs.get(id)?)))
    }

    /// Like `job_named`, but a name that no job has also finds the job that is `renamed_from` it.
    pub(crate) fn job_called(&self, namespace: &str, name: &str) -> Option<(JobId, &Arc<Job>)> {
        self.job_named(namespace, name).or_else(|| {
            let id = *self.users(namespace, &Use::Former(name.into())).get_max()?;
            Some((id, self.jobs.get(&id)?))
        })
    }

    /// The jobs that their `pause_after_failures` has paused.
    pub(crate) fn self_paused_jobs(&self, namespace: &str) -> impl Iterator<Item = &Arc<Job>> {
        let ids = self.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.self_paused);
        ids.filter_map(|id| self.jobs.get(id))
    }

    /// The jobs whose current versions name this.
    pub(crate) fn users(&self, namespace: &str, used: &Use) -> OrdSet<JobId> {
        let tenant = self.tenants.get(namespace);
        tenant.and_then(|tenant| tenant.users.get(used)).cloned().unwrap_or_default()
    }

    /// The names of those jobs, in the order of their creation.
    pub(crate) fn user_names(&self, namespace: &str, used: &Use) -> impl Iterator<Item = String> {
        let users = self.users(namespace, used).into_iter();
        users.filter_map(|id| Some(self.jobs.get(&id)?.spec().name.clone()))
    }

    pub(crate) fn names_queue(&self, namespace: &str, queue: &str) -> bool {
        !self.users(namespace, &Use::Queue(queue.into())).is_empty()
    }

    fn uses(&self, namespace: &str) -> impl Iterator<Item = (&Use, &OrdSet<JobId>)> {
        self.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.users)
    }

    /// The queues that jobs name, each with those jobs.
    pub(crate) fn queues_named(&self, ns: &str) -> impl Iterator<Item = (&str, &OrdSet<JobId>)> {
        self.uses(ns).map_while(|(used, jobs)| match used {
            Use::Queue(name) => Some((&**name, jobs)),
            _ => None,
        })
    }

    /// The names alone of the queues that jobs name.
    pub fn queue_names(&self, namespace: &str) -> impl Iterator<Item = &str> {
        self.queues_named(namespace).map(|(name, _)| name)
    }

    /// The `limit` fields of the namespace's jobs.
    pub(crate) fn limits_named(&self, namespace: &str) -> impl Iterator<Item = &str> {
        self.uses(namespace).filter_map(|(used, _)| match used {
            Use::Limit(name) => Some(&**name),
            _ => None,
        })
    }

    /// The jobs whose trigger is a Kafka topic.
    pub(crate) fn topic_jobs(&self, namespace: &str) -> OrdSet<JobId> {
        self.users(namespace, &Use::Topic)
    }

    /// Whether any job needs another.
    pub fn has_needs(&self) -> bool {
        self.tenants.values().any(|tenant| {
            let next = tenant.users.get_next(&Use::Need("".into()));
            matches!(next, Some((Use::Need(_), _)))
        })
    }

    /// Whether any key is remembered beyond the end of its run, or the time of its event.
    pub fn has_expiring_keys(&self) -> bool {
        self.keys.expiries().next().is_some()
    }

    /// The jobs that need another, or are triggered by one.
    pub(crate) fn downstream_jobs(&self, namespace: &str) -> OrdSet<JobId> {
        let own =
            self.uses(namespace).filter(|(used, _)| matches!(used, Use::Need(_) | Use::Success(_)));
        own.flat_map(|(_, jobs)| jobs.iter().copied()).collect()
    }

    pub(crate) fn calendar(&self, namespace: &str, name: &str) -> Option<&StoredCalendar> {
        self.tenants.get(namespace)?.calendars.get(name).map(Arc::as_ref)
    }

    pub(crate) fn days(&self, namespace: &str, calendar: &str) -> Option<Arc<Days>> {
        self.tenants.get(namespace)?.days.get(calendar).cloned()
    }

    /// `None` unless the namespace is in maintenance.
    pub fn maintenance(&self, namespace: &str) -> Option<&duely_proto::v1::Maintenance> {
        self.tenants.get(namespace)?.maintenance.as_deref()
    }

    pub(crate) fn queue_pause(&self, namespace: &str, queue: &str) -> Option<&String> {
        self.tenants.get(namespace)?.paused_queues.get(queue)
    }

    pub(crate) fn limit(&self, namespace: &str, name: &str) -> Option<u32> {
        self.tenants.get(namespace)?.limits.get(name).copied()
    }

    pub(crate) fn adaptive_limit(&self, namespace: &str, name: &str) -> Option<Adaptive> {
        self.tenants.get(namespace)?.adaptive_limits.get(name).copied()
    }

    /// The present value of each of the namespace's adaptive limits.
    pub fn adaptive_values(&self, namespace: &str) -> Vec<(String, u32)> {
        let names =
            self.tenants.get(namespace).into_iter().flat_map(|it| it.adaptive_limits.keys());
        names.filter_map(|name| Some((name.to_string(), self.limit(namespace, name)?))).collect()
    }

    pub(crate) fn definition_of(&self, head: &RunHead) -> Option<Arc<Definition>> {
        match head.extras.as_ref().and_then(|extras| extras.definition.as_deref()) {
            Some(own) => Definition::from_stored(own),
            None => self.jobs.get(&JobId(head.job))?.version(head.version),
        }
    }

    /// A namespace's name, without a copy for each of its jobs.
    pub(crate) fn shared_name(&self, namespace: &str) -> Name {
        let known = self.tenants.get_key_value(namespace);
        known.map_or_else(|| namespace.into(), |(name, _)| name.clone())
    }

    pub(crate) fn run_in(&self, namespace: &str, id: RunId) -> Option<&Run> {
        self.runs.get(&id).filter(|run| &*run.definition.namespace == namespace)
    }

    /// A task's run and stage, while the stage is in the task's phase.
    pub(crate) fn stage_of(&self, at: TaskRef) -> Option<(&Run, &Stage)> {
        let run = self.runs.get(&at.run)?;
        Some((run, run.progress.as_ref()?.stage_of(at.task)?))
    }

    /// A task that has been touched and has not succeeded.
    pub(crate) fn task(&self, at: TaskRef) -> Option<&StoredTask> {
        self.stage_of(at)?.1.open.get(&at.task.index()).map(Arc::as_ref)
    }

    pub(crate) fn attempt(&self, at: TaskRef) -> Option<&StoredAttempt> {
        self.task(at)?.attempt.as_deref()
    }

    /// Whether the task's running attempt has been told to stop.
    pub(crate) fn must_stop(&self, at: TaskRef) -> bool {
        self.runs.get(&at.run).is_some_and(|run| run.stopping().is_some())
            || self.attempt(at).is_some_and(|attempt| attempt.over_age_us != 0)
    }

    /// The task of a running attempt, if the secret is right.
    pub(crate) fn task_of_attempt(&self, attempt: &AttemptRef) -> Option<TaskRef> {
        let at = TaskRef::new(attempt.run, attempt.task);
        let secret = &self.attempt(at)?.secret;
        let differing = secret.iter().zip(&attempt.secret).fold(0, |bits, (a, b)| bits | (a ^ b));
        (secret.len() == attempt.secret.len() && differing == 0).then_some(at)
    }

    pub(crate) fn worker_name(&self, attempt: &StoredAttempt) -> String {
        let listed = || Some(self.workers.get(&WorkerId(attempt.worker))?.info.name.clone());
        attempt.left_worker.clone().or_else(listed).unwrap_or_default()
    }
}
