//! Which tasks are placed anew when a job, a queue, a gate or the set of workers changes.

use std::collections::BTreeSet;

use super::{Entry, Pause, Status, Tasks};
use crate::context::Context;
use crate::gates::GateKey;
use crate::queues::Queues;
use crate::state::{JobId, TaskRef};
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
}
