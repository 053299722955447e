//! One unfinished task, and how its place follows from the state.

use std::cmp::Reverse;
use std::ops::Deref;
use std::sync::Arc;

use duely_proto::formats;
use duely_proto::store::event::Kind;
use duely_proto::store::{TaskSettled, Waiting};
use duely_proto::v1::{Mode, RunState, StepKind};
use duely_proto::wire::Phase;
use sha2::{Digest, Sha256};

use super::keys::TaskKeys;
use super::shards::Spread;
use super::traits::{KnownTraits, Traits};
use crate::ahead::MOST_AHEAD;
use crate::context::{Context, Timer, TimerHandle};
use crate::gates::{GateKey, Gates, Release};
use crate::placement::{Class, Rank};
use crate::queues::{QueueId, Queues, ReadyTask};
use crate::state::{JobId, Run, Stage, State, TaskRef, WorkerId};
use crate::time::{Span, Time};
use crate::turns::Turn;
use crate::workers::Workers;

/// How many of a stage's untouched tasks have an entry at a time.
pub(super) const WINDOW: u32 = 10_000;

#[derive(Clone)]
pub(crate) struct Entry {
    traits: Arc<Traits>,
    pub rank: Rank,
    pub status: Status,
    /// When it began to wait for its gates.
    pub entered: Time,
    /// It holds the gates before this one.
    pub(super) passed: u8,
    /// When it counts as offered, or unset for the moment at which it passes its last gate.
    pub(super) offered: Time,
    /// The pass over the gates in which it came to its present one.
    pub(super) queued_in: u32,
    /// Something other than a want of slots has kept it waiting.
    pub(super) was_held: bool,
    pub(super) is_ahead: bool,
    /// Its last attempt has left a pod, which holds its gates as a running attempt would.
    pub(super) has_left_pod: bool,
    /// When to try again for a lock that was held outside Duely; unset for no such lock.
    pub(super) lock_retry: Time,
    pub(super) timer: Option<TimerHandle>,
}

impl Deref for Entry {
    type Target = Traits;

    fn deref(&self) -> &Traits {
        &self.traits
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    Backoff,
    Paused(Pause),
    /// No live worker could run it, so it keeps no lock or permit from others.
    NoWorker,
    /// It is a broadcast's copy, and its worker has left.
    Orphaned,
    AtGate,
    /// It is the first to wait for a lock that something outside Duely holds.
    LockHeldOutside,
    Ready {
        offered: Time,
    },
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pause {
    Queue(QueueId),
    Job(JobId),
    /// That of this queue's namespace.
    Maintenance(QueueId),
}

/// How a task comes to need an entry.
#[derive(Clone, Copy)]
pub(crate) enum Arrival<'a> {
    New,
    /// It is made ready before it is due.
    Ahead,
    /// It has waited for room in its stage's window.
    FromBeyondWindow,
    /// An earlier leader left it.
    Inherited,
    /// It had this entry, and something that decides its place has changed.
    Again(&'a Entry),
}

impl Entry {
    /// `None` if the task neither runs nor waits to.
    pub(super) fn new(
        cx: &mut Context,
        queues: &mut Queues,
        (workers, spread, known): (&Workers, &mut Spread, &mut KnownTraits),
        at: TaskRef,
        arrival: Arrival,
    ) -> Option<Entry> {
        let (state, now) = (cx.state(), cx.wall());
        let (run, stage) = state.stage_of(at)?;
        let (progress, plan) = (run.progress.as_deref()?, run.definition.plan(at.task.stage()));
        let is_running = match stage.task_state(at.task.phase(), at.task.index()) {
            RunState::Running => true,
            RunState::Queued if plan.kind == StepKind::Task && progress.wants(at.task) => false,
            _ => return None,
        };
        let (definition, (waiting, attempts)) =
            (run.definition.clone(), stage.waiting(at.task.index()));
        let (queue, since) = (plan.queue, Time(waiting.since_us));
        let TaskKeys { gates, hash, fair, priority } = TaskKeys::of(state, run, stage, at.task);
        let format = format_needed(state, run, at);
        let class = Class { format, ..Class::of_stage(&definition, at.task.stage()) };
        let able = || workers.able_for_stage(state, &definition, at.task.stage());
        let has_left_pod = progress.task(at.task).is_some_and(|task| task.left_pod().is_some());
        let (target, hash, priority) = match has_left_pod {
            // Any worker can follow a pod, and its lock must not wait for a backlog.
            true => (None, None, i32::MAX),
            false => (stage.targets.get(at.task.index() as usize), hash, priority),
        };
        let class = match (target, hash) {
            (Some(target), _) => {
                // A run that is retried under a new version may not suit a worker that is still
                // there.
                let wanted = Class::of_stage(&definition, at.task.stage());
                let suits = |target: &WorkerId| {
                    workers.live(state, &definition.namespace, queue).any(|(it, session)| {
                        it.id() == *target && wanted.would_admit(&it.info, &session.abilities)
                    })
                };
                Class { is_targeted: true, target: Some(WorkerId(*target)).filter(suits), ..class }
            }
            (None, Some(key))
                if stage.mode == Mode::Sharded && plan.placement.is_some_and(|it| it.spread) =>
            {
                let target = spread.worker_of(state, able(), &key, (at.task.index(), stage.tasks));
                Class { is_targeted: true, target, ..class }
            }
            (None, Some(key)) => {
                Class { is_targeted: true, target: by_hash(state, able(), &key, attempts), ..class }
            }
            (None, None) => {
                Class { avoid: (waiting.avoid != 0).then_some(WorkerId(waiting.avoid)), ..class }
            }
        };
        let waited_for_earlier_runs = progress.held > Span::ZERO && progress.since == since;
        let is_ahead = matches!(arrival, Arrival::Ahead);
        let traits = Traits {
            turn: Turn { job: Some(definition.job), key: fair },
            queue: queues.find_or_add(&definition.namespace, queue),
            gates: GateKey::of_task(state, &definition, queue, gates),
            class: known.share_class(class),
            definition,
        };
        let mut entry = Entry {
            traits: known.share(traits),
            rank: Rank { priority: Reverse(priority), since, at },
            status: Status::Running,
            entered: if is_ahead { since.max(now) } else { now },
            passed: 0,
            offered: if is_ahead { since.max(now) } else { Time::UNSET },
            queued_in: 0,
            was_held: waited_for_earlier_runs
                || waiting.lock_retry_us != 0
                || matches!(arrival, Arrival::FromBeyondWindow),
            is_ahead,
            has_left_pod,
            lock_retry: Time(if waiting.lock_holder.is_empty() {
                0
            } else {
                waiting.lock_retry_us
            }),
            timer: None,
        };
        if !is_running {
            entry.status = entry.first_wait(state, workers, stage, now);
        }
        if let Arrival::Again(old) = arrival {
            entry.go_on_from(old);
        }
        if entry.status == Status::Backoff {
            entry.timer = Some(cx.set_timer(entry.class.fast, since, Timer::TaskWaited(at)));
        } else if entry.status == Status::AtGate
            && waiting.lock_holder.is_empty()
            && !has_left_pod
            && stage.tasks <= WINDOW
        {
            entry.keep_lock_timeout(cx, waiting, arrival);
        }
        Some(entry)
    }

    /// The first thing that a task which is not running waits for.
    fn first_wait(&self, state: &State, workers: &Workers, stage: &Stage, now: Time) -> Status {
        let Traits { definition, class, .. } = &**self;
        let (namespace, queue) =
            (&definition.namespace, definition.plan(self.rank.at.task.stage()).queue);
        let would_block_others = || {
            self.gates.iter().any(|key| key.gate().shared_as().is_some())
                && workers.able(state, namespace, queue, class).next().is_none()
        };
        if !stage.targets.is_empty() && class.target.is_none() && !self.has_left_pod {
            Status::Orphaned
        } else if self.rank.since > now && !self.is_ahead {
            Status::Backoff
        } else if self.has_left_pod {
            // A pause starts nothing, but lets what has started go on.
            Status::AtGate
        } else if state.jobs.get(&definition.job).is_some_and(|job| job.pause_note.is_some()) {
            Status::Paused(Pause::Job(definition.job))
        } else if state.queue_pause(namespace, queue).is_some() {
            Status::Paused(Pause::Queue(self.queue))
        } else if state.maintenance(namespace).is_some() {
            Status::Paused(Pause::Maintenance(self.queue))
        } else if (class.is_targeted && class.target.is_none()) || would_block_others() {
            Status::NoWorker
        } else {
            Status::AtGate
        }
    }

    /// A task that is not yet due passes all its gates now, or else waits for its time.
    pub(super) fn pass_ahead(&mut self, cx: &mut Context, gates: &mut Gates, workers: &Workers) {
        let (rank, is_fast) = (self.rank, self.class.fast);
        match self.status {
            // A start further off is from before the clock stepped back, and may be under way.
            _ if rank.since <= cx.wall() || rank.since > cx.wall() + MOST_AHEAD => {}
            Status::Running => gates.note_ahead(&self.gates, (rank, is_fast)),
            Status::AtGate if gates.take_ahead(cx, workers, &self.gates, (rank, is_fast)) => {
                self.pass_all();
            }
            Status::AtGate => {
                (self.status, self.is_ahead, self.offered) = (Status::Backoff, false, Time::UNSET);
                self.timer = Some(cx.set_timer(is_fast, rank.since, Timer::TaskWaited(rank.at)));
            }
            _ => {}
        }
    }

    fn go_on_from(&mut self, old: &Entry) {
        self.was_held |= old.was_held || matches!(old.status, Status::Paused(_) | Status::AtGate);
        if matches!(old.status, Status::AtGate | Status::LockHeldOutside | Status::Ready { .. }) {
            self.entered = old.entered;
            self.offered = old.ready().map_or(Time::UNSET, |ready| ready.offered);
        }
    }

    /// A new leader goes on with a `lock_timeout` from what the journal says. A wait that begins
    /// well after that, as when a pause is lifted, goes on record.
    fn keep_lock_timeout(&mut self, cx: &mut Context, waiting: Waiting, arrival: Arrival) {
        if self.definition.spec.lock_timeout.is_none() {
            return;
        }
        let on_record = Time(waiting.since_us.max(waiting.lock_retry_us));
        if matches!(arrival, Arrival::Inherited) {
            self.entered = on_record.min(self.entered);
        } else if self.entered - on_record > Span::secs(1) {
            let waiting = Some(Waiting { lock_retry_us: self.entered.0, ..waiting });
            let (run, task, state) =
                (self.rank.at.run.0, self.rank.at.task.0, RunState::Queued.into());
            let event = TaskSettled { run, task, state, waiting, ..<_>::default() };
            cx.record(Kind::TaskSettled(Box::new(event)));
        }
    }

    pub(super) fn ready(&self) -> Option<ReadyTask> {
        let Status::Ready { offered } = self.status else { return None };
        Some(ReadyTask { rank: self.rank, turn: self.turn.clone(), offered })
    }

    pub(super) fn pass_all(&mut self) {
        self.passed = self.gates.len() as u8;
    }

    /// Takes out the gates that a task is done with once it starts.
    pub(super) fn take_spent_gates(&mut self) -> Vec<GateKey> {
        let is_spent = |key: &GateKey| key.gate().release() == Release::WhenAttemptStarts;
        if !self.gates.iter().any(is_spent) {
            return Vec::new();
        }
        Arc::make_mut(&mut self.traits).gates.extract_if(.., |key| is_spent(key)).collect()
    }

    /// The gate at which it waits.
    pub fn gate(&self) -> Option<&GateKey> {
        self.gates.get(usize::from(self.passed)).filter(|_| self.status == Status::AtGate)
    }

    pub fn lock(&self) -> Option<&str> {
        match self.gates.first()? {
            GateKey::Lock(lock) => Some(&lock.name),
            _ => None,
        }
    }

    /// Whether it has no attempt, though its pod may run.
    pub fn awaits_adoption(&self) -> bool {
        self.has_left_pod && self.status != Status::Running
    }

    /// Whether its attempt runs, or its pod may.
    pub fn is_under_way(&self) -> bool {
        self.has_left_pod || self.status == Status::Running
    }

    /// Whether, while it runs, it holds a lock or a permit.
    pub fn holds_gates(&self) -> bool {
        !self.gates.is_empty()
    }

    pub(super) fn depends_on_workers(&self) -> bool {
        self.status != Status::Running
            && (self.class.is_targeted
                || self.gates.iter().any(|key| key.gate().depends_on_workers()))
    }
}

/// A worker of the first release would run a task's recorded steps again, and take a reference for
/// its input.
fn format_needed(state: &State, run: &Run, at: TaskRef) -> u32 {
    let Some(progress) = run.progress.as_deref().filter(|_| state.format() >= formats::STEPS)
    else {
        return 0;
    };
    let has_body = match at.task.phase() {
        Phase::Map | Phase::Reduce => false,
        _ if run.definition.plan(at.task.stage()).after.is_empty() => run.has_body_in_input(),
        _ => progress.upstream(&run.definition, at.task.stage()).any(|it| it.results.has_bodies()),
    };
    let has_steps = progress.task(at.task).is_some_and(|task| task.may_undo);
    if has_body || has_steps { formats::STEPS } else { 0 }
}

/// Rendezvous hashing, by name so that a worker gets its keys back after a restart. Only the keys
/// of a worker that comes or goes move, and each retry goes to the next in the order.
fn by_hash(
    state: &State,
    mut workers: Vec<WorkerId>,
    key: &str,
    attempts: u32,
) -> Option<WorkerId> {
    workers.sort_by_cached_key(|id| {
        let name = &state.workers[id].info.name;
        <[u8; 32]>::from(
            Sha256::new().chain_update(name).chain_update([0]).chain_update(key).finalize(),
        )
    });
    workers.get(attempts as usize % workers.len().max(1)).copied()
}
