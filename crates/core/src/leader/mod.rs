//! Deciding. A leader turns inputs and the time into events, applies each at once so that the next
//! decision sees it, and puts it in the open batch.

mod admin;
mod admission;
mod ahead;
mod attempts;
mod claims;
mod firing;
mod follow_up;
mod format;
mod jobs;
mod links;
mod liveness;
mod operate;
mod outbox;
mod runs;
mod submit;
mod takeover;
mod timers;

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::fence::Position;
use duely_proto::store::event::Kind;
use duely_proto::time::{MILLI, timestamp};
use duely_proto::v1::{AuditEntry, Namespace};
use duely_proto::{RunId, or_default};
use rand::Rng;
use rand_chacha::ChaCha12Rng;

use admission::Pace;
pub use ahead::FORESIGHT;
pub(crate) use ahead::{Ahead, Rival};
pub(crate) use attempts::Callback;
pub(crate) use firing::{jitter, next_due, timetable};
use format::Masters;
pub(crate) use links::Peer;
use liveness::Liveness;
pub(crate) use outbox::{Gated, Outbox};
pub(crate) use runs::Turn;
use takeover::Inheritance;
pub(crate) use timers::{Alarm, Timer, Timers};

use crate::line::Line;
use crate::state::{JobId, Name, State, TaskRef, WorkerId};
use crate::{Command, Config, Effect, Input, InputTopic, LinkId, Notice, Now, Refusal, Reply};

/// How often the duties that have no timer of their own are done.
const TICK: i64 = 100 * MILLI;
/// How many timers fire before the loop gets a turn, so that a burst holds up no commit or claim.
const TIMERS_A_PASS: usize = 1_000;

/// The deciding side of the master that leads a partition.
pub struct Leader {
    pub(crate) config: Config,
    pub(crate) epoch: u64,
    pub(crate) state: State,
    pub(crate) outbox: Outbox,
    pub(crate) committed_offset: i64,
    pub(crate) now: Now,
    pub(crate) rng: ChaCha12Rng,
    next_tick: i64,
    /// The next offsets of `results` and `submit`, which the open batch will record.
    read_results: i64,
    read_submit: i64,

    inheritance: Inheritance,
    pub(crate) ahead: Ahead,
    pub(crate) timers: Timers,
    job_alarms: BTreeMap<JobId, Alarm>,
    /// Why each of these jobs cannot fire here, such as a zone that this master does not know.
    pub(crate) broken: BTreeMap<JobId, Box<str>>,
    /// Each run has one timer at most: its due time, and then its expiry.
    run_alarms: BTreeMap<RunId, Alarm>,
    /// Runs that are due, and wait for earlier runs of their job.
    pub(crate) turns: BTreeMap<Turn, BTreeSet<(i64, RunId)>>,
    turns_to_check: BTreeSet<Turn>,
    /// Runs with a stage that cannot count its tasks until there is a worker.
    pub(crate) workerless: BTreeSet<RunId>,
    pub(crate) line: Line,
    pub(crate) callbacks: BTreeMap<TaskRef, Callback>,

    pub(crate) peers: BTreeMap<WorkerId, Peer>,
    links: BTreeMap<LinkId, WorkerId>,
    pub(crate) liveness: Liveness,
    /// By namespace.
    pub(crate) paces: BTreeMap<Name, Pace>,
    masters: Masters,
}

impl Leader {
    pub(crate) fn take_over(
        config: Config,
        at: Position,
        state: State,
        rng: ChaCha12Rng,
        now: Now,
    ) -> Leader {
        let mut leader = Leader {
            config,
            epoch: at.epoch,
            outbox: Outbox::default(),
            committed_offset: at.offset,
            now,
            rng,
            next_tick: now.mono,
            read_results: state.results_offset,
            read_submit: state.submit_offset,
            inheritance: Inheritance::default(),
            ahead: Ahead::default(),
            timers: Timers::new(now.wall),
            job_alarms: BTreeMap::new(),
            broken: BTreeMap::new(),
            run_alarms: BTreeMap::new(),
            turns: BTreeMap::new(),
            turns_to_check: BTreeSet::new(),
            workerless: BTreeSet::new(),
            line: Line::default(),
            callbacks: BTreeMap::new(),
            peers: state.workers.keys().map(|id| (*id, Peer::new(now))).collect(),
            links: BTreeMap::new(),
            liveness: Liveness::new(now),
            paces: BTreeMap::new(),
            masters: Masters::default(),
            state: state.clone(),
        };
        if state.identity == 0 {
            let identity = leader.rng.next_u64().max(1);
            leader.record(Kind::Founded(identity));
        }
        for worker in state.workers.values() {
            leader.open_queue(&worker.info.namespace, &worker.info.queue);
        }
        leader.inherit();
        leader.advance_workerless();
        let unsent = state.rejects.values().map(|reject| Effect::Reject((**reject).clone()));
        leader.outbox.immediate.extend(unsent);
        leader
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// It runs ahead of what is committed.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn step(&mut self, now: Now, input: Input) {
        self.now = now;
        match input {
            Input::Results { offset, payload } if offset >= self.read_results => {
                self.read_results = offset + 1;
                self.outbox.touch(now);
                self.take_reports(offset, &payload);
            }
            Input::Submit { offset, payload } if offset >= self.read_submit => {
                self.read_submit = offset + 1;
                self.outbox.touch(now);
                self.take_submit_message(offset, &payload);
            }
            Input::Rewind { topic: InputTopic::Results, offset } => {
                self.read_results = offset;
                self.liveness.forget_results_end();
                self.record(Kind::ResultsRead(offset));
            }
            Input::Rewind { topic: InputTopic::Submit, offset } => {
                self.read_submit = offset;
                self.record(Kind::SubmitRead(offset));
            }
            Input::RejectSent { offset } if self.state.rejects.contains_key(&offset) => {
                self.record(Kind::RejectSent(offset));
            }
            Input::ResultsEnd { probe, end } => self.liveness.results_end(probe, end),
            Input::DispatchFailed { namespace, queue } => {
                let queue = self.line.queue_of(&namespace, &queue);
                self.line.queues[queue].tickets.doubt_all();
            }
            Input::Roster(roster) => self.take_roster(roster),
            Input::Link { link, message } => self.take_message(link, message),
            Input::LinkRefused { link, reason } => self.refuse_link(link, reason),
            Input::LinkClosed(link) => self.unlink(link),
            Input::Request { id, actor, command } => {
                let before = self.outbox.len();
                let result = self.obey(&actor, command);
                let changed = self.outbox.len() != before;
                let effect = Effect::Reply { id, offset: 0, result };
                self.outbox.after_commit(now, Gated { effect, changed });
            }
            _ => {}
        }
    }

    fn obey(&mut self, actor: &str, command: Command) -> Result<Reply, Refusal> {
        match command {
            Command::Sync => Ok(Reply::Done),
            Command::MastersListed(live) => {
                self.masters = Masters { live, listed: self.now.mono };
                Ok(Reply::Done)
            }
            Command::Apply(checked) => self.apply_jobs(actor, checked).map(Reply::Applied),
            Command::DeleteJob(request) => self.delete_job(actor, &request),
            Command::PauseJob(request) => self.pause_job(actor, request, true),
            Command::ResumeJob(request) => self.pause_job(actor, request, false),
            Command::RollbackJob(request) => self.roll_back(actor, request).map(Reply::Applied),
            Command::Backfill(request) => self.backfill(actor, &request).map(Reply::Backfilled),
            Command::Submit(request) => self.submit(actor, request).map(Reply::Submitted),
            Command::Cancel(request) => self.cancel(actor, request).map(Reply::Cancelled),
            Command::CancelMany { namespace, runs, filter } => {
                Ok(self.cancel_many(actor, &namespace, &runs, filter))
            }
            Command::Retry { namespace, runs } => self.retry(actor, &namespace, runs),
            Command::RetryMany { namespace, runs, filter } => {
                self.retry_many(actor, &namespace, runs, filter)
            }
            Command::Mark { request, finished } => self.mark(actor, &request, finished),
            Command::HeartbeatAttempt(request) => self.hear_callback(request),
            Command::CompleteAttempt(request) => self.complete_callback(request),
            Command::DrainWorker(request) => self.drain_worker(actor, &request),
            Command::PauseQueue(request) => self.pause_queue(actor, request, true),
            Command::ResumeQueue(request) => self.pause_queue(actor, request, false),
            Command::SetLimit(request) => self.set_limit(actor, request),
            Command::PutNamespace(namespace) => self.put_namespace(actor, namespace),
            Command::DeleteNamespace(request) => self.delete_namespace(actor, &request.namespace),
            Command::CreateToken { token, hash } => self.create_token(actor, token, hash),
            Command::RevokeToken(request) => self.revoke_token(actor, request.name),
        }
    }

    /// Does all that the inputs since the last call, and the time, have made possible.
    pub(crate) fn work(&mut self, now: Now) {
        self.now = now;
        self.release_grants();
        self.inherit_more();
        self.release_slowed();
        for _ in 0..TIMERS_A_PASS {
            let Some(timer) = self.timers.pop_due(now.wall) else { break };
            self.fire(timer);
        }
        if now.mono >= self.next_tick {
            self.next_tick = now.mono + TICK;
            self.recall_distant();
            self.check_workers();
            self.check_callbacks();
            self.expire_keys();
            self.tend_tickets();
        }
        while self.take_turns() | self.skip_orphans() {}
        self.open_gates();
        self.serve_claims();
        self.make_offers();
    }

    /// When [`Leader::work`] is next needed, on the monotonic clock.
    pub(crate) fn next_work(&self, now: Now) -> i64 {
        let timer =
            self.timers.next_wake().map(|at| at.saturating_sub(now.wall).min(TICK) + now.mono);
        let inheriting = (!self.inheritance.is_empty()).then_some(now.mono);
        [timer, inheriting, self.next_release(now), self.next_slowed()]
            .into_iter()
            .flatten()
            .fold(self.next_tick, i64::min)
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::JobSoon(job) => self.foresee_instant(job),
            Timer::Job(job) => self.fire_job(job),
            Timer::RunSoon(run) => self.foresee_run(run),
            Timer::Run(run) => self.wake_run(run),
            Timer::Expiry(run) => self.expire(run),
            Timer::Task(at) => self.wake_task(at),
            Timer::Rate(job) => self.refill(job),
        }
    }

    /// Closes the open batch. The offsets that it consumed go with it, so that both count or neither.
    pub(crate) fn seal(&mut self, now: Now) -> (Vec<u8>, Vec<Gated>) {
        self.now = now;
        if self.read_results != self.state.results_offset {
            self.record(Kind::ResultsRead(self.read_results));
        }
        if self.read_submit != self.state.submit_offset {
            self.record(Kind::SubmitRead(self.read_submit));
        }
        self.outbox.seal(now)
    }

    pub(crate) fn record(&mut self, event: Kind) {
        self.state.apply(self.outbox.batch_time(self.now), &event);
        self.outbox.push(self.now, event);
    }

    fn audit(&mut self, actor: &str, namespace: &str, action: &str, subject: &str, detail: String) {
        self.record(Kind::Audit(AuditEntry {
            time: Some(timestamp(self.now.wall)),
            actor: actor.into(),
            namespace: namespace.into(),
            action: action.into(),
            subject: subject.into(),
            detail,
        }));
    }

    pub(crate) fn notice(&mut self, notice: Notice) {
        self.outbox.immediate.push(Effect::Notice(notice));
    }

    /// The namespace that a request names, if this partition holds it.
    fn namespace(&self, name: &str) -> Result<Namespace, Refusal> {
        let name = or_default(name);
        let known = self.state.directory.namespace(name);
        known.filter(|known| known.partition == self.config.partition).ok_or_else(|| {
            Refusal::not_found(format!(
                "there is no namespace {name:?}: create it with `duely namespace create`"
            ))
        })
    }

    fn job_id(&self, namespace: &str, name: &str) -> Result<JobId, Refusal> {
        let job = self.state.job_named(namespace, name).map(|(id, _)| id);
        job.ok_or_else(|| {
            Refusal::not_found(format!("there is no job {name:?} in namespace {namespace}"))
        })
    }
}
