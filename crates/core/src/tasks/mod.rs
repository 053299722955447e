//! Where each unfinished task waits.
//!
//! A task gets an entry, passes its gates in order, and is then ready for a claim. None of this is
//! stored: a task's rank and its gates follow from the journalled state, so a new leader derives
//! the same order, and a permit cannot outlive its task.

mod adaptive;
mod entries;
mod entry;
mod inherited;
mod keys;
mod named_locks;
mod passing;
mod placing;
mod settle;
mod shards;
mod traits;

use std::collections::{BTreeMap, BTreeSet};

use adaptive::Rounds;
use duely_proto::v1::RunState;
use duely_proto::{RunId, TaskId};
use entries::Entries;
use entry::{Arrival, WINDOW};
pub(crate) use entry::{Entry, Pause, Status};
use inherited::Inherited;
use named_locks::NamedLocks;
pub(crate) use named_locks::{LockStep, NamedLock};
pub(crate) use settle::{give_up, settle};
use shards::Spread;
use traits::KnownTraits;

use crate::ahead::Timing;
use crate::context::Context;
use crate::gates::Gates;
use crate::queues::Queues;
use crate::state::{Lines, State, TaskRef};
use crate::time::{Span, Time};
use crate::workers::Workers;

#[derive(Default)]
pub(crate) struct Tasks {
    entries: Entries,
    known_traits: KnownTraits,
    inherited: Inherited,
    gates: Gates,
    named_locks: NamedLocks,
    rounds: Rounds,
    spread: Spread,
    /// How many passes over the gates there have been. It wraps.
    passes: u32,
    /// Those that [depended on workers](Entry::depends_on_workers) when they were added.
    dependent_on_workers: BTreeSet<TaskRef>,
    // The rest index the entries by their status.
    /// By the time from which they have waited.
    paused: BTreeMap<Pause, BTreeSet<(Time, TaskRef)>>,
    without_worker: BTreeSet<TaskRef>,
    orphaned: BTreeSet<TaskRef>,
    running_fast: BTreeSet<TaskRef>,
}

/// What a task's wait came to.
pub(crate) struct Start {
    pub offered: Time,
    /// How long something other than a want of slots kept it waiting.
    pub held: Span,
    pub has_lock: bool,
    /// It was made ready ahead of its time, which is `offered`.
    pub is_ahead: bool,
}

impl Tasks {
    pub fn get(&self, at: TaskRef) -> Option<&Entry> {
        self.entries.get(&at)
    }

    pub fn of_run(&self, run: RunId) -> impl Iterator<Item = &Entry> {
        self.entries.of_run(run)
    }

    pub fn gates(&self) -> &Gates {
        &self.gates
    }

    pub fn paused(&self) -> &BTreeMap<Pause, BTreeSet<(Time, TaskRef)>> {
        &self.paused
    }

    pub fn without_worker(&self) -> impl Iterator<Item = &Entry> {
        self.without_worker.iter().filter_map(|at| self.entries.get(at))
    }

    pub fn running_fast(&self) -> &BTreeSet<TaskRef> {
        &self.running_fast
    }

    /// The locks that the task's handler holds or waits for.
    pub fn named_locks(&self, at: TaskRef) -> impl Iterator<Item = &NamedLock> {
        self.named_locks.of(at)
    }

    pub fn stage_opened(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        run: RunId,
        stage: usize,
        timing: Timing,
    ) {
        let arrival = if timing == Timing::Ahead { Arrival::Ahead } else { Arrival::New };
        for at in window(cx, run, stage, None) {
            self.add(cx, queues, workers, at, arrival_at(at, arrival));
        }
    }

    /// Takes up the tasks of a run that was reopened, or that an earlier leader left.
    pub fn adopt(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        id: RunId,
        is_inherited: bool,
    ) {
        let arrival = if is_inherited { Arrival::Inherited } else { Arrival::New };
        self.add_run(cx, queues, workers, id, arrival);
        for at in cx.state().runs.get(&id).into_iter().flat_map(|run| run.running_tasks(id)) {
            self.named_locks.adopt(cx, &mut self.gates, at);
        }
    }

    /// Keeps the backlog that an earlier leader left, to be taken up a run at a time.
    pub fn inherit(&mut self, lines: Lines) {
        self.inherited = Inherited::new(lines);
    }

    /// Whether some tasks that wait for a start have no entry yet.
    pub fn is_taking_up(&self) -> bool {
        !self.inherited.is_empty()
    }

    /// How many runs have been put behind that backlog since this was last asked.
    pub fn take_held_back(&mut self) -> usize {
        self.inherited.take_added()
    }

    /// The next run to [take up](Tasks::take_up). It may have ended since.
    pub fn call_inherited(&mut self, state: &State) -> Option<RunId> {
        self.inherited.call_next(state)
    }

    pub fn take_up(&mut self, cx: &mut Context, queues: &mut Queues, workers: &Workers, id: RunId) {
        self.add_run(cx, queues, workers, id, self.inherited.arrival());
    }

    fn add_run(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        id: RunId,
        arrival: Arrival,
    ) {
        let Some(run) = cx.state().runs.get(&id).cloned() else { return };
        for (number, stage) in run.stages().filter(|(_, stage)| stage.opened) {
            for index in stage.open.keys() {
                let at = TaskRef { run: id, task: TaskId::new(number, stage.phase, *index) };
                self.add(cx, queues, workers, at, arrival);
            }
            for at in window(cx, id, number, None) {
                self.add(cx, queues, workers, at, arrival_at(at, arrival));
            }
        }
    }

    /// `fresh` is its stage's mark from before it was settled.
    pub fn task_settled(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        at: TaskRef,
        fresh: u32,
    ) {
        self.named_locks.forget(&mut self.gates, at);
        self.remove(cx, queues, at);
        self.add(cx, queues, workers, at, Arrival::New);
        self.slide_window(cx, queues, workers, at, fresh);
    }

    /// Adds the tasks that have come into the window of `at`'s stage since its mark was `fresh`.
    pub fn slide_window(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        at: TaskRef,
        fresh: u32,
    ) {
        for at in window(cx, at.run, at.task.stage(), Some(fresh)) {
            self.add(cx, queues, workers, at, Arrival::FromBeyondWindow);
        }
    }

    /// Removes those tasks of a stopping or ended run that have no attempt or pod running.
    pub fn drop_waiting(&mut self, cx: &mut Context, queues: &mut Queues, run: RunId) {
        let is_busy = |at: &TaskRef| {
            let task = cx.state().task(*at);
            task.is_some_and(|task| task.attempt.is_some() || task.left_pod().is_some())
        };
        let waiting = self.of_run(run).map(|entry| entry.rank.at).filter(|at| !is_busy(at));
        for at in waiting.collect::<Vec<_>>() {
            self.remove(cx, queues, at);
        }
    }

    /// Skips a copy of a broadcast whose worker has left. True if there was one.
    pub fn skip_orphan(&mut self, cx: &mut Context) -> bool {
        let orphan = self.orphaned.pop_first();
        orphan.map(|at| give_up(cx, at, RunState::Skipped, "its worker has left".into())).is_some()
    }

    /// Turns a ready task into a running one.
    pub fn start(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        at: TaskRef,
    ) -> Option<Start> {
        let entry = self.entries.get_mut(&at)?;
        let ready = entry.ready()?;
        queues.remove_ready(entry.queue, &entry.class, ready.clone());
        entry.status = Status::Running;
        if entry.class.fast {
            self.running_fast.insert(at);
        }
        for key in entry.take_spent_gates() {
            self.gates.spend(cx, workers, &key, at);
        }
        entry.pass_all();
        let held = if entry.was_held { ready.offered - entry.rank.since } else { Span::ZERO };
        let (held, has_lock) = (held.max(Span::ZERO), entry.lock().is_some());
        Some(Start { offered: ready.offered, held, has_lock, is_ahead: entry.is_ahead })
    }
}

/// The untouched tasks that have come into a stage's window since its `fresh` mark was at `before`,
/// or else all that are in it.
fn window(
    cx: &Context,
    run: RunId,
    number: usize,
    before: Option<u32>,
) -> impl Iterator<Item = TaskRef> + use<> {
    let stage = cx.state().runs.get(&run).and_then(|run| run.progress.as_ref()?.stages.get(number));
    let (phase, fresh, tasks) = stage.map(|it| (it.phase, it.fresh, it.tasks)).unwrap_or_default();
    let from = before.map_or(fresh, |before| before.saturating_add(WINDOW));
    (from..tasks.min(fresh.saturating_add(WINDOW)))
        .map(move |index| TaskRef { run, task: TaskId::new(number, phase, index) })
}

fn arrival_at(at: TaskRef, within_first_window: Arrival) -> Arrival {
    if at.task.index() < WINDOW { within_first_window } else { Arrival::FromBeyondWindow }
}
