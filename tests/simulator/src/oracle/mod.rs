//! One partition's oracle. It reads each record as it reaches the journal, keeps its own simple
//! account of jobs, runs and attempts, and checks that against the guarantees. `handlers`, `replays`
//! and `replies` check it against what handlers did and what clients were told.

pub mod alerts;
pub mod approvals;
mod attempts;
mod blockers;
pub mod bodies;
mod branches;
mod children;
mod collecting;
mod deadlines;
mod declarations;
pub mod events;
mod guards;
pub mod handlers;
mod jobs;
mod lateness;
mod limits;
pub mod locks;
pub mod needs;
pub mod pods;
mod quotas;
mod reopening;
pub mod replays;
pub mod replies;
mod run;
mod runs;
mod schedules;
mod secrets;
pub mod signals;
mod steps;
pub mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use duely_core::{Config, Input, Node, Now, Snapshot, State};
use duely_proto::fence::{Fence, Read};
use duely_proto::store::event::Kind;
use duely_proto::store::{Batch, Record, StoredStep};
use duely_proto::time::SECOND;
use duely_proto::v1::JobSpec;
use duely_proto::wire::WorkerInfo;
use duely_proto::{RunId, frame};

use crate::Counts;
use crate::world::{NAMESPACES, Pid};
use approvals::Decisions;
use attempts::Attempt;
pub use blockers::Blockers;
use bodies::Bodies;
pub use deadlines::{Deadlines, Moment};
use events::Events;
use handlers::Handlers;
use needs::Needs;
use pods::Pods;
use quotas::Quotas;
pub use reopening::Asked;
use reopening::Reopenings;
use replies::Submissions;
use run::Run;
use schedules::Jobs;
use signals::Signals;

/// An attempt's secret, which names it.
pub type Secret = u128;

pub fn secret_of(bytes: &[u8]) -> Secret {
    Secret::from_be_bytes(bytes.try_into().expect("a secret has 16 bytes"))
}

/// A run's own parameters.
type Params = BTreeMap<String, String>;

pub struct Oracle {
    pub now: i64,
    pub tracing: bool,
    pub counts: Counts,
    /// When an attempt last started or a run last ended.
    pub last_progress: i64,
    last_commit: i64,
    /// When its writer began the last batch, which may have landed much later.
    last_batch: i64,
    partition: u32,
    namespace: &'static str,
    fence: Fence,
    /// The offsets of the records that counted.
    counted: BTreeSet<i64>,
    /// A node that only replays, and its state before each offset.
    replica: Node,
    states: Vec<State>,
    /// What each writer's state was as it sealed a batch, by barrier and sequence.
    sealed: BTreeMap<(u64, u64), State>,
    leader: Pid,
    /// The latest time that any master's clock has shown, and the masters whose clock has jumped.
    latest_wall: i64,
    stepped: BTreeSet<Pid>,

    quotas: Quotas,
    secrets: secrets::Secrets,
    pub jobs: Jobs,
    /// What the apply that is being staged will do.
    staged: Vec<Kind>,
    /// The jobs whose runs the last batch made ready ahead of their time.
    pub decided_ahead: Vec<Rc<JobSpec>>,
    /// The latest due time of a run that this epoch has activated.
    decided_until: i64,
    /// What that was at each edit, pause or delete, by the actor who asked for it.
    changes: BTreeMap<String, i64>,
    paused_queues: BTreeSet<String>,
    is_in_maintenance: bool,
    limits: BTreeMap<String, u32>,
    guards: guards::Guards,
    /// Each worker, and whether it is draining.
    workers: BTreeMap<u64, (WorkerInfo, bool)>,
    runs: BTreeMap<u64, Run>,
    unfinished: BTreeSet<u64>,
    finished: BTreeMap<u64, Box<duely_proto::store::RunEnded>>,
    /// The follow-ups that this batch still owes, by the run that they follow.
    owed: BTreeMap<u64, usize>,
    /// By job and key: the run, and when the key is forgotten.
    keys: BTreeMap<(u32, String), (u64, Option<i64>)>,
    pub submissions: Submissions,
    marked: BTreeSet<u64>,
    pub reopenings: Reopenings,
    /// The finished runs that history has dropped.
    forgotten: BTreeSet<u64>,

    /// The steps that the last batch made wait.
    pub new_waits: Vec<(RunId, StoredStep)>,
    signals: Signals,
    decisions: Decisions,
    pub bodies: Bodies,
    pub events: Events,
    pub needs: Needs,
    pub alerts: alerts::Alerts,
    deadlines: lateness::Pending,

    attempts: BTreeMap<Secret, Attempt>,
    /// The attempts that are running, by the journal.
    open: BTreeSet<Secret>,
    pub handlers: Handlers,
    pub pods: Pods,
    claims: BTreeSet<(u64, u64)>,
    last_token: u64,
    lists: BTreeMap<u64, Vec<String>>,
}

impl Oracle {
    pub fn new(config: Config, tracing: bool) -> Oracle {
        let replica = Node::new(config.clone(), [0; 32], None);
        let namespace = NAMESPACES[config.partition as usize];
        Oracle {
            now: 0,
            tracing,
            counts: <_>::default(),
            last_progress: 0,
            last_commit: 0,
            last_batch: 0,
            partition: config.partition,
            namespace,
            fence: <_>::default(),
            counted: <_>::default(),
            states: vec![replica.state().clone()],
            replica,
            sealed: <_>::default(),
            leader: 0,
            latest_wall: 0,
            stepped: <_>::default(),
            quotas: Quotas::new(config.max_pending_runs),
            secrets: <_>::default(),
            jobs: Jobs::default(),
            staged: Vec::new(),
            decided_ahead: Vec::new(),
            decided_until: 0,
            changes: <_>::default(),
            paused_queues: <_>::default(),
            is_in_maintenance: false,
            limits: <_>::default(),
            guards: <_>::default(),
            workers: <_>::default(),
            runs: <_>::default(),
            unfinished: <_>::default(),
            finished: <_>::default(),
            owed: <_>::default(),
            keys: <_>::default(),
            submissions: <_>::default(),
            marked: <_>::default(),
            reopenings: <_>::default(),
            forgotten: <_>::default(),
            new_waits: <_>::default(),
            signals: <_>::default(),
            decisions: <_>::default(),
            bodies: <_>::default(),
            events: Events::new(config.key_window),
            needs: <_>::default(),
            alerts: <_>::default(),
            deadlines: <_>::default(),
            attempts: <_>::default(),
            open: <_>::default(),
            handlers: <_>::default(),
            pods: <_>::default(),
            claims: <_>::default(),
            last_token: 0,
            lists: <_>::default(),
        }
    }

    pub fn epoch(&self) -> u64 {
        self.fence.position().epoch
    }

    pub fn last_commit(&self) -> i64 {
        self.last_commit
    }

    pub fn state_at(&self, offset: i64) -> &State {
        &self.states[offset as usize]
    }

    /// The state at the journal's end.
    pub fn committed(&self) -> &State {
        self.replica.state()
    }

    pub fn counted(&self, offset: i64) -> bool {
        self.counted.contains(&offset)
    }

    pub fn clock_read(&mut self, wall: i64) {
        self.latest_wall = self.latest_wall.max(wall);
    }

    pub fn clock_stepped(&mut self, pid: Pid) {
        self.stepped.insert(pid);
    }

    pub fn has_deadlines(&self) -> bool {
        !self.deadlines.is_empty()
    }

    /// The journal's state as a master would store it.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.replica.snapshot()
    }

    pub fn may_be_marked(&mut self, run: u64) {
        self.marked.insert(run);
    }

    pub fn check_timers_keep_up(&self, until: i64) {
        let until = until.min(self.last_batch - SECOND);
        self.jobs.check_they_keep_up(until);
        waits::check_none_is_overdue(self, until);
        lateness::check_none_is_overdue(self, until);
        needs::check_none_waits_in_vain(self, until);
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// A leader has sealed the batch that ends in this record, and has this state.
    pub fn sealed(&mut self, record: &[u8], state: &State) {
        let record: Record = frame::decode(frame::JOURNAL, record).expect("a leader wrote it");
        let (own, named) = (self.partition, record.partition);
        check!(named == own, "no-crossover", "a record of partition {own} names {named}");
        self.sealed.insert((record.barrier, record.sequence), state.clone());
    }

    pub fn read(&mut self, offset: i64, appended: i64, record: &[u8]) {
        // A master cannot always tell junk from a damaged record. Here nothing is damaged yet.
        let is_junk = frame::decode::<Record>(frame::JOURNAL, record).is_err();
        let inert = is_junk.then(|| frame::encode(frame::JOURNAL, &Record::default()));
        let record = inert.as_deref().unwrap_or(record);
        let input = Input::Journal { offset, appended: Some(appended), payload: record.to_vec() };
        self.replica.step(Now::default(), input);
        self.replica.flush(Now::default());
        self.states.push(self.replica.state().clone());
        let (partition, read) = (self.partition, self.fence.read(offset, record));
        if matches!(read, Ok(Read::Barrier(_) | Read::Batch { .. } | Read::Piece)) {
            self.counted.insert(offset);
        }
        match read {
            Ok(Read::Barrier(leader)) => {
                trace!(
                    self,
                    "JOURNAL p{partition} {offset}: {} opens epoch {}",
                    leader.name,
                    self.epoch()
                );
                self.count("epochs");
                (self.leader, self.decided_until) = (leader.id as Pid, 0);
            }
            Ok(Read::Batch { batch, .. }) => {
                self.read_batch(offset, batch.decode().expect("a leader wrote it"));
            }
            Ok(Read::Piece) => self.count("batches in several records"),
            Ok(Read::Inert | Read::AfterGap) | Err(_) => {
                trace!(self, "JOURNAL p{partition} {offset}: inert");
                self.count("inert records");
            }
        }
    }

    fn read_batch(&mut self, offset: i64, batch: Batch) {
        let at = self.fence.position();
        let writers = self.sealed.remove(&(at.barrier, at.sequence));
        (self.last_commit, self.last_batch) = (self.now, batch.time_us);
        if batch.events.is_empty() {
            return;
        }
        self.secrets.check(&batch);
        batch.events.iter().flat_map(|it| &it.kind).for_each(|it| self.bodies.read_ahead(it));
        for kind in batch.events.into_iter().filter_map(|event| event.kind) {
            trace!(self, "JOURNAL p{} {offset}: {kind:?}", self.partition);
            self.check_namespace(&kind);
            self.check_event(kind);
        }
        check!(
            self.owed.values().all(|owed| *owed == 0),
            "follow-up-once",
            "owed: {:?}",
            self.owed
        );
        self.owed.clear();
        self.jobs.check_cursors();
        jobs::check_no_pause_is_owed(self);
        self.events.check_batch_is_whole();
        self.alerts.check_batch_is_whole();
        needs::check_batch_is_whole(self);
        needs::check_no_cycle(self);
        guards::check_none_is_overlooked(self, batch.time_us);
        for (id, run) in self.unfinished().map(|id| (id, &self.runs[&id])) {
            waits::check_none_is_stuck(self, id, run);
            children::check_is_awaited(self, id, run);
        }
        let replayed = self.replica.state();
        check!(
            writers.as_ref().is_none_or(|state| state == replayed),
            "leader-equals-replay",
            "at {offset}:\nleader {writers:?}\nreplay {replayed:?}"
        );
    }

    /// Only partition 0's directory names another partition's namespace.
    fn check_namespace(&self, event: &Kind) {
        let named = match event {
            Kind::JobPut(put) => Some(&put.namespace),
            Kind::CalendarPut(put) => Some(&put.namespace),
            Kind::RunEnded(ended) => ended.run.as_ref().map(|run| &run.namespace),
            Kind::WorkerJoined(worker) => Some(&worker.namespace),
            Kind::QueuePaused(paused) => paused.queue.as_ref().map(|queue| &queue.namespace),
            Kind::EventTaken(taken) => taken.event.as_ref().map(|event| &event.namespace),
            Kind::MaintenanceSet(set) => Some(&set.namespace),
            Kind::Alert(change) => Some(&change.namespace),
            Kind::LimitSet(limit) => Some(&limit.namespace),
            _ => None,
        };
        let is_own = named.is_none_or(|name| name == self.namespace);
        check!(is_own, "no-crossover", "partition {} records {event:?}", self.partition);
    }

    fn check_event(&mut self, event: Kind) {
        match event {
            Kind::JobPut(put) => {
                declarations::check_put(self, &put);
                self.events.job_put(&put);
                self.jobs.put(*put);
            }
            Kind::JobDeleted(id) => {
                self.jobs.get_mut(id).deleted = true;
                self.events.forget_reader(id);
            }
            Kind::JobPaused(paused) => jobs::paused(self, &paused),
            Kind::JobsRenamed(_) => self.count("renames"),
            Kind::ApplyBegun(_) | Kind::ApplyDropped(_) => self.staged.clear(),
            Kind::ApplyStaged(it) => {
                self.staged.extend(it.jobs.into_iter().flat_map(jobs::unstaged))
            }
            Kind::ApplyFinished(_) => {
                std::mem::take(&mut self.staged).into_iter().for_each(|it| self.check_event(it));
                self.count("staged applies");
            }
            Kind::JobAdvanced(advanced) => self.jobs.advance(&advanced),
            Kind::RunCreated(head) => self.run_created(head),
            Kind::RunActivated(activated) => self.run_activated(activated.run),
            Kind::StageOpened(opened) => self.stage_opened(&opened),
            Kind::ItemsAdded(added) => self.items_added(added),
            Kind::AttemptStarted(started) => self.attempt_started(started),
            Kind::AttemptDetached(detached) => self.attempt_detached(&detached),
            Kind::LockTaken(taken) => locks::changed(self, taken, true),
            Kind::LockReleased(released) => locks::changed(self, released, false),
            Kind::TaskSettled(settled) => self.task_settled(&settled),
            Kind::RunStopping(stopping) => self.unfinished_run(stopping.run).stopping = true,
            Kind::RunEnded(ended) => {
                self.alerts.run_ended(&ended);
                self.run_ended(ended);
            }
            Kind::Alert(change) => alerts::changed(self, *change),
            Kind::RunReopened(stored) => reopening::run_reopened(self, stored),
            Kind::StepPut(put) => steps::put(self, *put),
            Kind::SignalAdded(added) => signals::added(self, added),
            Kind::UndoBegun(begun) => self.undo_begun(begun.run),
            Kind::BodiesDropped(run) => bodies::dropped(self, run),
            Kind::ItemsReleased(run) => self.items_released(run),
            Kind::EventTaken(taken) => events::taken(self, *taken),
            Kind::TopicRead(read) => events::topic_read(self, &read),
            Kind::RunCollected(collected) => collecting::collected(self, collected),
            Kind::NeedMet(met) => needs::met(self, met),
            Kind::DeadlineEnded(ended) if ended.late => lateness::declared(self, ended.run),
            Kind::KeyLimitSet(set) => limits::key_limit_set(self, set),
            Kind::Audit(entry) if entry.action == "job.rerun" => needs::rerun_made(self),
            Kind::KeysExpired(until) => {
                self.events.forget_ids(until);
                check!(until <= self.latest_wall, "key-once", "keys were forgotten early");
                self.keys.retain(|_, (_, expires)| expires.is_none_or(|at| at > until));
            }
            Kind::WorkerJoined(info) => drop(self.workers.insert(info.id, (info, false))),
            Kind::WorkerDraining(id) => {
                self.workers.entry(id).and_modify(|(_, draining)| *draining = true);
            }
            Kind::WorkerSlotsSet(set) => {
                self.workers.entry(set.worker).and_modify(|(info, _)| info.slots = set.slots);
                self.count("workers' slots changed");
            }
            Kind::AttemptOverAge(event) => guards::over_age(self, &event),
            Kind::Audit(entry) if entry.action == "limit.set" => {
                guards::operator_sets(self, &entry.subject);
            }
            Kind::WorkerLeft(id) => self.worker_left(id),
            Kind::QueuePaused(paused) => {
                let name = paused.queue.unwrap_or_default().name;
                self.paused_queues.remove(&name);
                self.paused_queues.extend(paused.note.map(|_| name));
            }
            Kind::MaintenanceSet(set) => {
                self.is_in_maintenance = set.maintenance.is_some();
                self.count("maintenance switched");
            }
            Kind::LimitSet(limit) => {
                guards::limit_set(self, &limit);
                self.limits.remove(&limit.name);
                self.limits.extend(limit.value.map(|value| (limit.name, value)));
            }
            Kind::RejectQueued(reject) => {
                let offset = reject.offset;
                self.submissions.rejected(offset);
                let is_for_rate = reject.reason.contains("submissions a second");
                check!(!is_for_rate, "slowed-not-rejected", "{offset}: {}", reject.reason);
            }
            Kind::NamespacePut(namespace) if namespace.name == self.namespace => {
                guards::namespace_put(self, &namespace);
                self.quotas.set(namespace);
            }
            Kind::Audit(entry) => {
                let is_by_worker = entry.actor.starts_with("worker ");
                let lifts_pause = is_by_worker && entry.action == "job.resume";
                check!(!lifts_pause, "pauses", "{} resumes {}", entry.actor, entry.subject);
                let is_edit = entry.action == "job.apply" && entry.detail != "version 1";
                if is_edit
                    || matches!(
                        &*entry.action,
                        "jobs.apply"
                            | "job.delete"
                            | "job.pause"
                            | "queue.pause"
                            | "maintenance.on"
                            | "limit.set"
                            | "job.limit"
                    )
                {
                    self.changes.insert(entry.actor, self.decided_until);
                }
            }
            Kind::FormatRaised(_) => self.count("formats raised"),
            _ => {}
        }
    }
}
