//! What the journal says, as of some point in it.
//!
//! Every collection shares structure with its clones, so a clone costs nothing. That is how a
//! snapshot or a long listing works off the scheduling path, and how a leader drops what it had
//! decided but not committed.

mod apply;
mod apply_runs;
mod definition;
mod directory;
pub(crate) mod results;
mod run;
mod stage;
mod table;
mod uses;
mod version;

use std::sync::Arc;

use duely_proto::store::{Skips, StoredAttempt, StoredCalendar, StoredTask};
use duely_proto::v1::Reject;
use duely_proto::wire::{AttemptRef, WorkerInfo};
use duely_proto::{RunId, TaskId};
use duely_spec::Days;
use imbl::{OrdMap, OrdSet};

pub(crate) use definition::{Definition, Plan};
pub use directory::Directory;
pub(crate) use run::{Progress, Run};
pub(crate) use stage::Stage;
use table::Table;
pub(crate) use uses::{Use, follow_ups};
pub(crate) use version::{Spec, Version};

pub(crate) type Name = Arc<str>;

/// A job's number. A job that is deleted and applied again gets a new one; 0 is no job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WorkerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskRef {
    pub run: RunId,
    pub task: TaskId,
}

impl TaskRef {
    pub fn new(run: u64, task: u64) -> TaskRef {
        TaskRef { run: RunId(run), task: TaskId(task) }
    }

    pub fn all_of(run: RunId) -> std::ops::RangeInclusive<TaskRef> {
        TaskRef { run, task: TaskId::MIN }..=TaskRef { run, task: TaskId::MAX }
    }
}

/// The jobs, unfinished runs, workers and settings of one partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub(crate) partition: u32,
    pub(crate) identity: u64,
    /// 0 while the journal is in its first format.
    pub(crate) raised_format: u32,
    pub(crate) last_job: u32,
    pub(crate) last_run: u64,
    pub(crate) last_fencing_token: u64,
    pub(crate) results_offset: i64,
    pub(crate) submit_offset: i64,
    pub(crate) directory: Directory,
    pub(crate) tenants: OrdMap<Name, Tenant>,
    pub(crate) jobs: OrdMap<JobId, Arc<Job>>,
    pub(crate) runs: Table<Run>,
    /// What the runs' inputs, parameters and keys take together.
    pub(crate) pending_bytes: u64,
    pub(crate) keys: OrdMap<(JobId, Name), Key>,
    /// How many of the keys were cancelled before they were submitted.
    pub(crate) cancelled_keys: u64,
    pub(crate) key_expiries: OrdSet<(i64, JobId, Name)>,
    /// The journal offsets from which unfinished runs have items.
    pub(crate) item_floors: OrdSet<(i64, RunId)>,
    pub(crate) workers: OrdMap<WorkerId, Worker>,
    /// Refusals from the `submit` topic that are not yet known to be on `rejects`.
    pub(crate) rejects: OrdMap<i64, Arc<Reject>>,
}

/// What a namespace holds. One that holds nothing has no entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tenant {
    pub jobs: OrdMap<Name, JobId>,
    pub calendars: OrdMap<Name, Arc<StoredCalendar>>,
    /// The same calendars, read.
    days: OrdMap<Name, Arc<Days>>,
    /// With the note of each.
    pub paused_queues: OrdMap<Name, String>,
    pub limits: OrdMap<Name, u32>,
    pub pending_runs: u64,
    pub pending_bytes: u64,
    /// The jobs that name each queue, limit, calendar and job.
    users: OrdMap<Use, OrdSet<JobId>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Job {
    pub owner: String,
    /// Oldest first, and never empty.
    pub versions: Vec<Arc<Version>>,
    pub pause_note: Option<String>,
    /// Where an `every` schedule counts from.
    pub anchor: i64,
    /// Every instant up to this one is accounted for.
    pub cursor: i64,
    /// When the last leader to look expected its next run; 0 for never.
    pub next_due: i64,
    pub skips: Option<Box<Skips>>,
    /// What a stateful job's last success left.
    pub state: Option<Name>,
    /// Kept only while the job has a rate.
    pub last_start: i64,
    pub last_end: i64,
    pub tally: Tally,
}

/// A job's unfinished runs, counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub pending: u64,
    /// Activated runs, but for backfills.
    pub active: OrdSet<RunId>,
    pub backfills: OrdSet<RunId>,
    /// Of the active runs, the schedule's own that have not started.
    pub unstarted: u64,
    pub running: u64,
}

impl Tally {
    pub fn activated(&self) -> u64 {
        (self.active.len() + self.backfills.len()) as u64
    }
}

impl Job {
    pub fn latest(&self) -> &Version {
        self.versions.last().expect("a job has a version")
    }

    /// Changes with each version, and is never that of a later job of the same name.
    pub fn revision(&self) -> String {
        format!("{}.{}", self.latest().job.0, self.latest().number)
    }

    pub fn current(&self) -> Arc<Definition> {
        self.latest().definition()
    }

    pub fn spec(&self) -> Spec {
        Spec(self.current())
    }

    pub fn version(&self, number: u32) -> Option<Arc<Definition>> {
        Some(self.versions.iter().rfind(|version| version.number == number)?.definition())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Key {
    /// `None` for a key that was cancelled before it was submitted.
    pub run: Option<RunId>,
    /// Set once the run has ended.
    pub started: bool,
    /// 0 while the run is unfinished.
    pub expires: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Worker {
    pub info: Arc<WorkerInfo>,
    pub joined: i64,
    /// The highest claim that was granted.
    pub last_claim: u64,
    pub draining: bool,
    /// Its running attempts.
    pub claims: OrdMap<u64, TaskRef>,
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
        self.item_floors.get_min().map(|(offset, _)| *offset)
    }

    pub fn has_run(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    pub fn run_of_key(&self, namespace: &str, job: &str, key: &str) -> Option<RunId> {
        self.keys.get(&(self.job_named(namespace, job)?.0, key.into()))?.run
    }

    pub(crate) fn job_named(&self, namespace: &str, name: &str) -> Option<(JobId, &Arc<Job>)> {
        let id = *self.tenants.get(namespace)?.jobs.get(name)?;
        Some((id, self.jobs.get(&id)?))
    }

    pub(crate) fn jobs_of(&self, namespace: &str) -> impl Iterator<Item = (JobId, &Arc<Job>)> {
        let ids = self.tenants.get(namespace).into_iter().flat_map(|tenant| tenant.jobs.values());
        ids.filter_map(|id| Some((*id, self.jobs.get(id)?)))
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

    /// The `limit` fields of the namespace's jobs.
    pub(crate) fn limits_named(&self, namespace: &str) -> impl Iterator<Item = &str> {
        self.uses(namespace).filter_map(|(used, _)| match used {
            Use::Limit(name) => Some(&**name),
            _ => None,
        })
    }

    pub(crate) fn calendar(&self, namespace: &str, name: &str) -> Option<&StoredCalendar> {
        self.tenants.get(namespace)?.calendars.get(name).map(Arc::as_ref)
    }

    pub(crate) fn days(&self, namespace: &str, calendar: &str) -> Option<Arc<Days>> {
        self.tenants.get(namespace)?.days.get(calendar).cloned()
    }

    pub(crate) fn queue_pause(&self, namespace: &str, queue: &str) -> Option<&String> {
        self.tenants.get(namespace)?.paused_queues.get(queue)
    }

    pub(crate) fn limit(&self, namespace: &str, name: &str) -> Option<u32> {
        self.tenants.get(namespace)?.limits.get(name).copied()
    }

    pub(crate) fn run_in(&self, namespace: &str, id: RunId) -> Option<&Run> {
        self.runs.get(&id).filter(|run| &*run.definition.namespace == namespace)
    }

    /// A task's run and stage, while the stage is in the task's phase.
    pub(crate) fn stage_of(&self, at: TaskRef) -> Option<(&Run, &Stage)> {
        let run = self.runs.get(&at.run)?;
        let stage = run.progress.as_ref()?.stages.get(at.task.stage())?;
        (stage.opened && stage.phase == at.task.phase()).then_some((run, stage))
    }

    /// A task that has been touched and has not succeeded.
    pub(crate) fn task(&self, at: TaskRef) -> Option<&StoredTask> {
        self.stage_of(at)?.1.open.get(&at.task.index()).map(Arc::as_ref)
    }

    pub(crate) fn attempt(&self, at: TaskRef) -> Option<&StoredAttempt> {
        self.task(at)?.attempt.as_deref()
    }

    /// The task of a running attempt, if the secret is right.
    pub(crate) fn proven(&self, attempt: &AttemptRef) -> Option<TaskRef> {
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
