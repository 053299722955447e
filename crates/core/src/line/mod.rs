//! Where each unfinished task waits.
//!
//! A task is seated, passes its gates in a fixed order (lock, concurrency, shared limit, rate), and
//! is then ready for a claim. None of this is stored: a task's rank and its gates follow from the
//! journalled state, so a new leader rebuilds the same lines, and a permit cannot outlive its task.

mod gates;
mod offers;
mod placement;
mod ready;
mod tickets;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duely_proto::store::event::Kind;
use duely_proto::store::{TaskSettled, Waiting};
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::RunState;
use duely_proto::{RunId, TaskId};
use duely_spec::format_duration;

pub(crate) use gates::{Gate, GateKey};
pub(crate) use placement::Class;
pub(crate) use ready::Queue;

use crate::Effect;
use crate::leader::{Alarm, Leader, Timer};
use crate::state::{Definition, JobId, TaskRef, WorkerId};

/// How many of a stage's untouched tasks are seated at a time.
const WINDOW: u32 = 10_000;

#[derive(Default)]
pub(crate) struct Line {
    pub entries: BTreeMap<TaskRef, Entry>,
    pub gates: BTreeMap<GateKey, Gate>,
    /// Gates that may be able to let someone through.
    stirred: BTreeSet<GateKey>,
    /// How many passes over the gates there have been.
    passes: u64,
    /// By job with a rate: when its next start is paid for, in nanoseconds.
    pub buckets: BTreeMap<JobId, i64>,
    pub queues: Vec<Queue>,
    queue_numbers: BTreeMap<String, BTreeMap<String, usize>>,
    /// The queues that have a task or a ticket. Only these cost anything in a pass.
    active_queues: BTreeSet<usize>,
    /// The tasks that each pause holds, by the time from which they have waited.
    pub paused: BTreeMap<Pause, BTreeSet<(i64, TaskRef)>>,
    /// The tasks whose place is [`Place::NoWorker`].
    pub stranded: BTreeSet<TaskRef>,
    running_fast: BTreeSet<TaskRef>,
    /// The tasks that are being seated are those that an earlier leader left.
    pub is_inheriting: bool,
    /// Broadcast copies whose worker has left.
    orphans: Vec<TaskRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pause {
    Queue(usize),
    Job(JobId),
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority: Reverse<i32>,
    pub since: i64,
    pub at: TaskRef,
}

pub(crate) struct Entry {
    pub definition: Arc<Definition>,
    pub rank: Rank,
    pub queue: usize,
    pub class: Arc<Class>,
    pub place: Place,
    pub gates: Vec<GateKey>,
    /// It holds the gates before this one.
    pub passed: usize,
    /// When it began to wait for its gates.
    pub entered: i64,
    /// When it was offered, if it was ready before it was seated anew.
    offered_before: Option<i64>,
    /// The pass over the gates for which it joined the line at its present one.
    queued_in: u64,
    /// Something other than a want of slots has kept it waiting.
    held: bool,
    is_ahead: bool,
    lock_retry: i64,
    alarm: Option<Alarm>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Backoff,
    JobPaused,
    QueuePaused,
    /// No live worker could run it, so it keeps no lock or permit from others.
    NoWorker,
    Gate,
    /// It is first in line for a lock that something outside Duely holds.
    LockOutside,
    Ready {
        offered: i64,
    },
    Running,
}

impl Entry {
    fn pause(&self) -> Option<Pause> {
        match self.place {
            Place::JobPaused => Some(Pause::Job(self.definition.job)),
            Place::QueuePaused => Some(Pause::Queue(self.queue)),
            _ => None,
        }
    }

    pub fn depends_on_workers(&self) -> bool {
        self.place != Place::Running
            && (self.class.is_targeted || self.gates.iter().any(GateKey::needs_worker))
    }
}

impl Line {
    pub fn tasks_of(&self, run: RunId) -> Vec<TaskRef> {
        self.entries.range(TaskRef::all_of(run)).map(|(at, _)| *at).collect()
    }

    pub fn lock_of(&self, at: TaskRef) -> Option<&str> {
        match self.entries.get(&at)?.gates.first()? {
            GateKey::Lock(_, key) => Some(key),
            _ => None,
        }
    }

    pub fn queue_named(&self, namespace: &str, name: &str) -> Option<usize> {
        self.queue_numbers.get(namespace)?.get(name).copied()
    }

    pub fn queue_of(&mut self, namespace: &str, name: &str) -> usize {
        self.queue_named(namespace, name).unwrap_or_else(|| {
            let number = self.queues.len();
            self.queues.push(Queue::new(namespace, name));
            self.queue_numbers.entry(namespace.into()).or_default().insert(name.into(), number);
            number
        })
    }
}

impl Leader {
    /// The names of the namespace's queues that have a task or a worker.
    pub(crate) fn busy_queues<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a str> {
        let active = self.line.active_queues.iter().map(|number| &self.line.queues[*number]);
        let with_tasks =
            active.filter(|queue| queue.seated > 0).map(|it| (&it.namespace, &it.name));
        let served = self.state.workers.values().map(|it| (&it.info.namespace, &it.info.queue));
        with_tasks.chain(served).filter(move |(of, _)| *of == namespace).map(|(_, name)| &**name)
    }

    /// Has the queue's topic created. That waits for a worker or a ready task, since a topic is costly.
    pub(crate) fn open_queue(&mut self, namespace: &str, name: &str) {
        let number = self.line.queue_of(namespace, name);
        if !std::mem::replace(&mut self.line.queues[number].is_open, true) {
            let (namespace, queue) = (namespace.into(), name.into());
            self.outbox.immediate.push(Effect::OpenQueue { namespace, queue });
        }
    }

    pub(crate) fn queue_served_by(&mut self, worker: WorkerId) -> usize {
        let info = &self.state.workers[&worker].info;
        self.line.queue_of(&info.namespace, &info.queue)
    }

    /// Seats the untouched tasks of a stage that have come into its window since its `fresh` mark
    /// was at `before`, or all that are in the window.
    pub(crate) fn seat_window(&mut self, run: RunId, number: usize, before: Option<u32>) {
        let stage =
            self.state.runs.get(&run).and_then(|run| run.progress.as_ref()?.stages.get(number));
        let Some((phase, fresh, tasks)) =
            stage.map(|stage| (stage.phase, stage.fresh, stage.tasks))
        else {
            return;
        };
        let from = before.map_or(fresh, |before| before.saturating_add(WINDOW));
        for index in from..tasks.min(fresh.saturating_add(WINDOW)) {
            self.seat_as(
                TaskRef { run, task: TaskId::new(number, phase, index) },
                None,
                index >= WINDOW,
            );
        }
    }

    /// Puts a waiting or running task where its state says that it belongs.
    pub(crate) fn seat(&mut self, at: TaskRef) {
        self.seat_as(at, None, false);
    }

    fn seat_as(&mut self, at: TaskRef, before: Option<&Entry>, was_held: bool) {
        let Some((run, stage)) = self.state.stage_of(at) else { return };
        let state = stage.task_state(at.task.phase(), at.task.index());
        let waits = state == RunState::Queued && run.verdict().is_none();
        if !(waits || state == RunState::Running) || self.line.entries.contains_key(&at) {
            return;
        }
        let (definition, now) = (run.definition.clone(), self.now.wall);
        let (waiting, attempts) = stage.waiting(at.task.index());
        let plan = definition.plan(at.task.stage());
        let keys = gates::Keys::of(run, stage, at.task);
        let class =
            self.class_of(&definition, stage, at.task, keys.hash.as_deref(), &waiting, attempts);
        let waited_its_turn =
            run.progress.as_ref().is_some_and(|p| p.held > 0 && p.since == waiting.since_us);
        let is_orphan = !stage.targets.is_empty() && class.target.is_none();
        let queue = self.line.queue_of(&definition.namespace, plan.queue);
        let gates = self.gates_of(&definition, queue, keys);
        let is_stranded =
            || gates.iter().any(GateKey::is_shared) && self.able(queue, &class).next().is_none();
        let place = match self.state.jobs.get(&definition.job) {
            _ if !waits => Place::Running,
            _ if is_orphan => Place::NoWorker,
            _ if waiting.since_us > now => Place::Backoff,
            Some(job) if job.pause_note.is_some() => Place::JobPaused,
            _ if self.state.queue_pause(&definition.namespace, plan.queue).is_some() => {
                Place::QueuePaused
            }
            _ if (class.is_targeted && class.target.is_none()) || is_stranded() => Place::NoWorker,
            _ => Place::Gate,
        };
        let under_way = before.filter(|old| {
            matches!(old.place, Place::Gate | Place::LockOutside | Place::Ready { .. })
        });
        // A new leader goes on with a `lock_timeout` from what the journal says. A wait that begins
        // well after that, as when a pause is lifted, goes on record.
        let is_timed = place == Place::Gate
            && definition.spec.lock_timeout.is_some()
            && waiting.lock_holder.is_empty()
            && stage.tasks <= WINDOW;
        let on_record = waiting.since_us.max(waiting.lock_retry_us);
        let entered = match under_way {
            Some(old) => old.entered,
            None if is_timed && self.line.is_inheriting => on_record.min(now),
            None => now,
        };
        if is_timed && entered.saturating_sub(on_record) > SECOND {
            let waiting = Some(Waiting { lock_retry_us: entered, ..waiting.clone() });
            let (run, task, state) = (at.run.0, at.task.0, RunState::Queued.into());
            let event = TaskSettled { run, task, state, waiting, ..<_>::default() };
            self.record(Kind::TaskSettled(Box::new(event)));
        }
        let entry = Entry {
            rank: Rank { priority: Reverse(definition.spec.priority), since: waiting.since_us, at },
            entered,
            offered_before: under_way.and_then(|old| match old.place {
                Place::Ready { offered } => Some(offered),
                _ => None,
            }),
            queued_in: 0,
            held: was_held
                || waited_its_turn
                || waiting.lock_retry_us != 0
                || before.is_some_and(|old| {
                    old.held
                        || matches!(old.place, Place::JobPaused | Place::QueuePaused | Place::Gate)
                }),
            alarm: (place == Place::Backoff)
                .then(|| self.timers.set(class.fast, waiting.since_us, Timer::Task(at))),
            is_ahead: self.ahead.is_acting,
            lock_retry: if waiting.lock_holder.is_empty() { 0 } else { waiting.lock_retry_us },
            passed: 0,
            definition,
            queue,
            class: Arc::new(class),
            place,
            gates,
        };
        self.line.queues[queue].seated += 1;
        self.line.active_queues.insert(queue);
        if let Some(pause) = entry.pause() {
            self.line.paused.entry(pause).or_default().insert((entry.rank.since, at));
        }
        self.line.entries.insert(at, entry);
        match place {
            Place::Running => self.hold_gates(at),
            Place::Gate => self.move_on(at),
            Place::NoWorker if is_orphan => self.line.orphans.push(at),
            Place::NoWorker => drop(self.line.stranded.insert(at)),
            _ => {}
        }
    }

    /// Takes a task out of line, and frees whatever it holds.
    pub(crate) fn unseat(&mut self, at: TaskRef) {
        self.take_entry(at);
    }

    fn take_entry(&mut self, at: TaskRef) -> Option<Entry> {
        let entry = self.line.entries.remove(&at)?;
        self.timers.cancel(entry.alarm);
        self.line.leave_gates(&entry);
        self.line.stranded.remove(&at);
        if let Some(pause) = entry.pause()
            && let Some(tasks) = self.line.paused.get_mut(&pause)
            && tasks.remove(&(entry.rank.since, at))
            && tasks.is_empty()
        {
            self.line.paused.remove(&pause);
        }
        self.line.running_fast.remove(&at);
        let queue = &mut self.line.queues[entry.queue];
        queue.seated -= 1;
        queue.remove(&entry);
        Some(entry)
    }

    /// Seats tasks anew, after a change to something that decides where they wait. Offers already
    /// out for them lapse with their place, which is how a pause or a lower limit takes hold at once.
    pub(crate) fn reseat(&mut self, chosen: impl Fn(&Entry) -> bool) {
        let tasks = self.line.entries.iter().filter(|(_, entry)| chosen(entry));
        self.reseat_tasks(tasks.map(|(at, _)| *at).collect());
    }

    fn reseat_tasks(&mut self, tasks: Vec<TaskRef>) {
        let entries: Vec<Entry> = tasks.into_iter().filter_map(|at| self.take_entry(at)).collect();
        entries.iter().for_each(|entry| self.seat_as(entry.rank.at, Some(entry), false));
    }

    /// The task's timer has gone off.
    pub(crate) fn wake_task(&mut self, at: TaskRef) {
        self.open_gates();
        let Some(entry) = self.line.entries.get(&at) else { return };
        match entry.place {
            Place::Backoff => self.reseat_tasks(vec![at]),
            Place::LockOutside => self.move_on(at),
            Place::Gate if entry.passed == 0 => {
                let span = format_duration(entry.definition.spec.lock_timeout.micros());
                let key = self.line.lock_of(at).unwrap_or_default();
                self.give_up(
                    at,
                    RunState::Failed,
                    format!("lock {key} was not free within {span}"),
                );
            }
            _ => {}
        }
    }

    /// True if there was any.
    pub(crate) fn skip_orphans(&mut self) -> bool {
        let orphans = std::mem::take(&mut self.line.orphans);
        for at in &orphans {
            if self.line.entries.get(at).is_some_and(|entry| entry.place == Place::NoWorker) {
                self.give_up(*at, RunState::Skipped, "its worker has left".into());
            }
        }
        !orphans.is_empty()
    }
}
