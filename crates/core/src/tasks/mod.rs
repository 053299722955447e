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
mod settle;
mod shards;
mod traits;

use std::collections::{BTreeMap, BTreeSet};

use adaptive::Rounds;
use duely_proto::v1::RunState;
use duely_proto::wire;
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
use crate::context::{Change, Context, Timer};
use crate::gates::{GateKey, Gates};
use crate::queues::Queues;
use crate::state::{JobId, Lines, Run, State, TaskRef, Worker, WorkerId};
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

    pub fn jobs_changed(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        jobs: &BTreeSet<JobId>,
    ) {
        for deleted in jobs.iter().filter(|job| !cx.state().jobs.contains_key(*job)) {
            self.gates.forget(&GateKey::rate(*deleted, None));
        }
        // Applying a job that has no task must not cost a look at those of all the others.
        let is_idle = |job| cx.state().jobs.get(job).is_some_and(|it| it.tally.activated() == 0);
        if jobs.iter().all(is_idle) {
            return;
        }
        self.inherited.outdate();
        let tasks = self.select(|entry| jobs.contains(&entry.definition.job));
        self.reconsider(cx, queues, workers, tasks);
    }

    pub fn queue_changed(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        namespace: &str,
        queue: &str,
    ) {
        self.inherited.outdate();
        let Some(queue) = queues.find(namespace, queue) else { return };
        self.reconsider(cx, queues, workers, self.select(|entry| entry.queue == queue));
    }

    pub fn maintenance_set(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        namespace: &str,
    ) {
        self.inherited.outdate();
        let is_on = cx.state().maintenance(namespace).is_some();
        let moves = |entry: &Entry| match entry.status {
            Status::Paused(Pause::Maintenance(_)) => !is_on,
            Status::Paused(_) | Status::Backoff => false,
            _ => is_on && !entry.is_under_way(),
        };
        let tasks = self.select(|it| &*it.definition.namespace == namespace && moves(it));
        self.reconsider(cx, queues, workers, tasks);
    }

    pub fn workers_changed(&mut self, cx: &mut Context, queues: &mut Queues, workers: &Workers) {
        self.inherited.outdate();
        let depends = |at: &TaskRef| self.entries[at].depends_on_workers();
        let tasks = self.dependent_on_workers.iter().copied().filter(depends).collect();
        self.reconsider(cx, queues, workers, tasks);
    }

    /// After a gate has shrunk, those who passed it but have not started ask again.
    pub fn gate_changed(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        key: GateKey,
    ) {
        if let GateKey::Limit(limit) = &key {
            self.rounds.forget(&limit.namespace, &limit.name);
        }
        let holders = self.gates.resize(cx, workers, key);
        self.reconsider(cx, queues, workers, holders);
    }

    /// Moves the task's limit, if that is adaptive and this end of an attempt calls for it.
    pub fn limit_tried(&mut self, cx: &mut Context, attempt: (TaskRef, Time), was_throttled: bool) {
        self.rounds.take(cx, (&self.entries, &self.gates), attempt, was_throttled);
    }

    /// Takes a worker's list of the named locks that its attempts hold or wait for.
    pub fn take_locks(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        worker: WorkerId,
        list: &wire::NamedLocks,
    ) {
        let claims = cx.state().workers[&worker].claims.clone();
        let listed = list.locks.iter().map(|lock| lock.id).collect();
        for at in claims.values() {
            self.named_locks.release_unlisted(cx, &mut self.gates, *at, (&listed, list.as_of));
        }
        for lock in &list.locks {
            let Some(at) = claims.get(&lock.claim) else { continue };
            let awaited = self.named_locks.take_listed(cx, &mut self.gates, workers, *at, lock);
            // A holder that has not started may be waiting for this very handler's slot.
            let holders = awaited.and_then(|key| self.gates.usage(&key)).map(|it| &it.holders);
            let unstarted =
                holders.into_iter().flatten().filter(|at| cx.state().attempt(**at).is_none());
            let unstarted = unstarted.copied().collect();
            self.reconsider(cx, queues, workers, unstarted);
        }
    }

    /// A left pod keeps its lock until it gets a slot, so handlers that wait for that lock must not
    /// fill every slot that it could have.
    pub fn make_room_for_pods(&mut self, cx: &mut Context, workers: &Workers) {
        let is_shut_out = |holder: TaskRef| {
            let Some(entry) = self.entries.get(&holder).filter(|it| it.awaits_adoption()) else {
                return false;
            };
            let (definition, class) = (&entry.definition, &entry.class);
            let is_full = |worker: &Worker| {
                let kept = if class.fast { 0 } else { worker.info.fast_slots };
                let waiting = worker.claims.values().filter(|at| self.named_locks.waits(**at));
                waiting.count() as u32 + kept >= worker.info.slots
            };
            let queue = definition.plan(holder.task.stage()).queue;
            let mut able = workers.able(cx.state(), &definition.namespace, queue, class).peekable();
            able.peek().is_some() && able.all(|(worker, _)| is_full(worker))
        };
        if let Some(wait) = self.named_locks.last_wait_for(&self.gates, is_shut_out) {
            self.named_locks.refuse_for_pod(cx, &mut self.gates, workers, wait);
        }
    }

    pub fn forget_idle_keys(&mut self, cx: &mut Context) {
        self.gates.forget_idle_keys(cx);
        self.known_traits.keep_at_most(self.entries.len());
    }

    pub fn refill_gates(&mut self, cx: &Context) {
        self.gates.refill(cx.wall());
    }

    /// See [`Gates::confirm`].
    pub fn confirm_permits(&mut self, cx: &mut Context, workers: &Workers, lined_up: Time) {
        self.gates.confirm(cx, workers, lined_up);
    }

    /// Whether the task's start was decided ahead, on a permit that another should have had first.
    pub fn has_overtaken(&self, cx: &Context, at: TaskRef) -> bool {
        self.entries.get(&at).zip(cx.state().attempt(at)).is_some_and(|(entry, attempt)| {
            Time(attempt.granted_us) == entry.rank.since
                && !entry.has_left_pod
                && self.gates.is_owed(&entry.gates, entry.rank)
        })
    }

    /// Lets waiters through wherever there is room. If it announces a change, call it again.
    pub fn open_gates(&mut self, cx: &mut Context, queues: &mut Queues, workers: &Workers) {
        let mut crowded = Vec::new();
        loop {
            if let Some((key, holders)) = self.gates.next_crowded(cx, workers) {
                let (started, ready): (Vec<_>, _) =
                    holders.into_iter().partition(|at| cx.state().attempt(*at).is_some());
                self.reconsider(cx, queues, workers, ready);
                if started.is_empty() {
                    self.gates.look_again(vec![key]);
                } else {
                    cx.announce(Change::PermitsWanted(started));
                    crowded.push(key);
                }
                continue;
            }
            let Some((key, passed)) = self.gates.open_next(cx, workers) else { break };
            for at in passed {
                let Some(entry) = self.entries.get_mut(&at) else { continue };
                if entry.status == Status::Running {
                    self.named_locks.grant(cx, &mut self.gates, workers, at, &key);
                    continue;
                }
                entry.passed += 1;
                if entry.queued_in != self.passes {
                    (entry.was_held, entry.offered) = (true, Time::UNSET);
                }
                self.move_on(cx, queues, at);
            }
        }
        self.gates.look_again(crowded);
        self.passes = self.passes.wrapping_add(1);
    }

    /// The task's timer has gone off.
    pub fn wake(&mut self, cx: &mut Context, queues: &mut Queues, workers: &Workers, at: TaskRef) {
        // A lock that has just come free is not waited for in vain. But tasks that fall due
        // together must all be in line before one passes.
        if self.entries.get(&at).is_some_and(|entry| entry.status != Status::Backoff) {
            self.open_gates(cx, queues, workers);
        }
        let Some(entry) = self.entries.get(&at) else { return };
        if entry.status == Status::Backoff {
            self.reconsider(cx, queues, workers, vec![at]);
        } else if entry.status == Status::LockHeldOutside {
            self.move_on(cx, queues, at);
        } else if let Some(gate) = entry.gate().map(GateKey::gate)
            && let Some(timeout) = gate.timeout(&entry.definition)
        {
            let (kind, name) = gate.shared_as().unwrap_or_default();
            give_up(
                cx,
                at,
                RunState::Failed,
                format!("{kind} {name} was not free within {timeout}"),
            );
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

    fn select(&self, is_chosen: impl Fn(&Entry) -> bool) -> Vec<TaskRef> {
        self.entries.values().filter(|entry| is_chosen(entry)).map(|entry| entry.rank.at).collect()
    }

    /// Works out anew where tasks wait. An offer that is out for one lapses with its place, which
    /// is how a pause or a lower limit takes hold at once.
    fn reconsider(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        tasks: Vec<TaskRef>,
    ) {
        let entries: Vec<Entry> =
            tasks.into_iter().filter_map(|at| self.remove(cx, queues, at)).collect();
        for old in &entries {
            // There may be a million, so none stays decoded, here or in a clone of the state.
            cx.pack_again(old.rank.at.run);
            self.add(cx, queues, workers, old.rank.at, Arrival::Again(old));
            cx.pack_again(old.rank.at.run);
        }
    }

    /// Puts a waiting or running task where its state says that it belongs.
    fn add(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        at: TaskRef,
        arrival: Arrival,
    ) {
        if self.entries.contains_key(&at) {
            return;
        }
        let is_new = !matches!(arrival, Arrival::Again(_));
        if is_new && cx.state().runs.get(&at.run).is_some_and(Run::is_packed) {
            cx.announce(Change::RunRead(at.run));
        }
        let sources = (workers, &mut self.spread, &mut self.known_traits);
        let entry = Entry::new(cx, queues, sources, at, arrival);
        let Some(mut entry) = entry.filter(|it| !self.inherited.holds_back(it)) else { return };
        queues.task_added(entry.queue);
        self.dependent_on_workers.extend(entry.depends_on_workers().then_some(at));
        entry.pass_ahead(cx, &mut self.gates, workers);
        let status = entry.status;
        match status {
            Status::Paused(pause) => {
                self.paused.entry(pause).or_default().insert((entry.rank.since, at));
            }
            Status::NoWorker => drop(self.without_worker.insert(at)),
            Status::Orphaned => drop(self.orphaned.insert(at)),
            Status::Running => self.running_fast.extend(entry.class.fast.then_some(at)),
            _ => {}
        }
        if entry.is_under_way() {
            entry.take_spent_gates();
            entry.gates.iter().for_each(|key| self.gates.hold(key, at));
            entry.pass_all();
        }
        self.entries.insert(at, entry);
        if status == Status::AtGate {
            self.move_on(cx, queues, at);
        }
    }

    /// Takes a task's entry out, and frees whatever it holds.
    fn remove(&mut self, cx: &mut Context, queues: &mut Queues, at: TaskRef) -> Option<Entry> {
        let entry = self.entries.remove(&at)?;
        self.dependent_on_workers.remove(&at);
        cx.cancel_timer(entry.timer);
        if self.gates.is_ahead(at) && cx.state().attempt(at).is_none() {
            self.gates.give_back(at);
        }
        for key in entry.gates[..entry.passed.into()].iter().chain(entry.gate()) {
            self.gates.leave(key, &entry.turn, entry.rank);
        }
        queues.task_removed(entry.queue);
        if let Some(ready) = entry.ready() {
            queues.remove_ready(entry.queue, &entry.class, ready);
        }
        match entry.status {
            Status::Paused(pause) => {
                let tasks = self.paused.entry(pause).or_default();
                tasks.remove(&(entry.rank.since, at));
                if tasks.is_empty() {
                    self.paused.remove(&pause);
                }
            }
            Status::NoWorker => drop(self.without_worker.remove(&at)),
            Status::Orphaned => drop(self.orphaned.remove(&at)),
            Status::Running => drop(self.running_fast.remove(&at)),
            _ => {}
        }
        Some(entry)
    }

    /// Sends a task that is new, or has passed a gate, to its next gate or to its queue.
    fn move_on(&mut self, cx: &mut Context, queues: &mut Queues, at: TaskRef) {
        let Some(entry) = self.entries.get_mut(&at) else { return };
        cx.cancel_timer(entry.timer.take());
        let mut wake_at = Some(entry.lock_retry).filter(|at| entry.passed > 0 && *at > cx.wall());
        if wake_at.is_some() {
            entry.status = Status::LockHeldOutside;
        } else if let Some(key) = entry.gates.get(usize::from(entry.passed)) {
            wake_at = key.gate().timeout(&entry.definition).map(|timeout| entry.entered + timeout);
            self.gates.wait(key, &entry.turn, entry.rank);
            (entry.status, entry.queued_in) = (Status::AtGate, self.passes);
        } else {
            entry.status = Status::Ready { offered: entry.offered.if_set().unwrap_or(cx.wall()) };
            entry
                .ready()
                .into_iter()
                .for_each(|it| queues.add_ready(entry.queue, &entry.class, it));
        }
        entry.timer =
            wake_at.map(|time| cx.set_timer(entry.class.fast, time, Timer::TaskWaited(at)));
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
