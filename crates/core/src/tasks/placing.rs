//! Giving a task its entry and its place, and placing it anew when something has changed.

use std::collections::BTreeSet;

use super::Tasks;
use super::entry::{Arrival, Entry, Pause, Status};
use crate::context::{Change, Context, Timer};
use crate::gates::GateKey;
use crate::queues::Queues;
use crate::state::{JobId, Run, TaskRef};
use crate::workers::Workers;

impl Tasks {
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

    fn select(&self, is_chosen: impl Fn(&Entry) -> bool) -> Vec<TaskRef> {
        self.entries.values().filter(|entry| is_chosen(entry)).map(|entry| entry.rank.at).collect()
    }

    /// Works out anew where tasks wait. An offer that is out for one lapses with its place, which
    /// is how a pause or a lower limit takes hold at once.
    pub(super) fn reconsider(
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
    pub(super) fn add(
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
    pub(super) fn remove(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        at: TaskRef,
    ) -> Option<Entry> {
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
    pub(super) fn move_on(&mut self, cx: &mut Context, queues: &mut Queues, at: TaskRef) {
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
