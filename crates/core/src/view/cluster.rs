//! Workers, queues, limits and locks.

use std::collections::BTreeMap;

use duely_proto::time::{Micros, duration, timestamp};
use duely_proto::v1::{self, WorkerState};

use crate::line::{Class, Gate, GateKey, Place, Queue};
use crate::{Leader, Now};

/// How many locks are listed.
const LOCKS: usize = 1_000;

impl Leader {
    pub fn workers(&self, namespace: &str, now: Now) -> Vec<v1::Worker> {
        let of_namespace =
            self.state.workers.iter().filter(|(_, worker)| worker.info.namespace == namespace);
        let mut workers: Vec<v1::Worker> = of_namespace
            .filter_map(|(id, worker)| {
                let (peer, info) = (self.peers.get(id)?, &*worker.info);
                let state = match () {
                    _ if peer.is_silent(now) => WorkerState::Silent,
                    _ if worker.draining => WorkerState::Draining,
                    _ if !peer.starved.is_empty() => WorkerState::Starved,
                    _ => WorkerState::Ready,
                };
                Some(v1::Worker {
                    name: info.name.clone(),
                    id: format!("{:016x}", info.id),
                    namespace: info.namespace.clone(),
                    queue: info.queue.clone(),
                    state: state.into(),
                    slots: info.slots,
                    fast_slots: info.fast_slots,
                    running: worker.claims.len() as u32,
                    handlers: info.handlers.clone(),
                    labels: info.labels.clone(),
                    clock_offset: Some(duration(peer.clock_offset)),
                    joined: Some(timestamp(worker.joined)),
                    last_seen: Some(timestamp(now.wall - (now.mono - peer.heard))),
                    reason: if peer.is_silent(now) { &peer.refusal } else { &peer.starved }.clone(),
                    version: info.version.clone(),
                })
            })
            .collect();
        workers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        workers
    }

    pub(super) fn queues_of<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (usize, &'a Queue)> {
        self.line.queues.iter().enumerate().filter(move |(_, queue)| queue.namespace == namespace)
    }

    /// The queues that are paused, or have had a task or a worker under this leader.
    pub fn queues(&self, namespace: &str, now: Now) -> Vec<v1::Queue> {
        let blank = |name: &str| v1::Queue {
            namespace: namespace.into(),
            name: name.into(),
            ..<_>::default()
        };
        let mut queues = BTreeMap::new();
        for (number, queue) in self.queues_of(namespace) {
            let mut view = blank(&queue.name);
            for (worker, peer) in self.workers_of(namespace, &queue.name) {
                view.running += worker.claims.len() as u64;
                view.workers += u32::from(peer.live);
                view.slots += if peer.live { worker.info.slots } else { 0 };
                view.free_slots += self.room(worker, peer).all + peer.claims.len() as u32;
            }
            for (class, bench) in &queue.benches {
                view.backlog += bench.ages.len() as u64;
                view.unservable += if self.able(number, class).next().is_none() {
                    bench.ages.len() as u64
                } else {
                    0
                };
            }
            let oldest = queue.benches.values().filter_map(|bench| bench.ages.first()).min();
            view.oldest_wait =
                Some(duration(oldest.map_or(0, |(offered, _)| (now.wall - offered).max(0))));
            view.held = queue.seated.saturating_sub(view.backlog + view.running);
            queues.insert(queue.name.as_str(), view);
        }
        // Tasks that were set aside for want of a worker are backlog too: it is what brings one.
        for (queue, _, since, tasks) in self.stranded(namespace) {
            let view = queues.entry(queue).or_insert_with(|| blank(queue));
            (view.backlog, view.unservable) = (view.backlog + tasks, view.unservable + tasks);
            view.held = view.held.saturating_sub(tasks);
            let oldest = view.oldest_wait.micros().max(now.wall - since);
            view.oldest_wait = Some(duration(oldest));
        }
        for (name, note) in
            self.state.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.paused_queues)
        {
            let view = queues.entry(name).or_insert_with(|| blank(name));
            (view.paused, view.pause_note) = (true, note.clone());
        }
        queues.into_values().collect()
    }

    /// Tasks that no worker can run and that are on no bench: their queue and class, the oldest's
    /// time, and how many there are.
    pub(super) fn stranded<'a>(&'a self, namespace: &'a str) -> Vec<(&'a str, Class, i64, u64)> {
        let mut groups = BTreeMap::new();
        let mut add = |queue: &'a str, class: &Class, since: i64| {
            let (oldest, tasks) = groups.entry((queue, class.clone())).or_insert((since, 0));
            (*oldest, *tasks) = (since.min(*oldest), *tasks + 1);
        };
        for entry in self.line.stranded.iter().filter_map(|at| self.line.entries.get(at)) {
            if &*entry.definition.namespace == namespace {
                add(&self.line.queues[entry.queue].name, &entry.class, entry.rank.since);
            }
        }
        for run in self.workerless.iter().filter_map(|id| self.state.run_in(namespace, *id)) {
            let stages =
                run.progress.iter().flat_map(|progress| progress.stages.iter().enumerate());
            let mut unopened = stages.filter(|(number, stage)| {
                !stage.opened && self.able_workers(&run.definition, *number).is_empty()
            });
            if let Some((number, _)) = unopened.next() {
                add(
                    run.definition.plan(number).queue,
                    &Class::of_stage(&run.definition, number),
                    run.due,
                );
            }
        }
        groups
            .into_iter()
            .map(|((queue, class), (since, tasks))| (queue, class, since, tasks))
            .collect()
    }

    pub fn limits(&self, namespace: &str) -> Vec<v1::Limit> {
        let set = self.state.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.limits);
        let limit =
            |name: &str, value| v1::Limit { name: name.into(), value, running: 0, waiting: 0 };
        let mut limits: BTreeMap<&str, v1::Limit> =
            set.map(|(name, value)| (&**name, limit(name, Some(*value)))).collect();
        for (key, gate) in &self.line.gates {
            if let GateKey::Limit(of, name) = key
                && &**of == namespace
            {
                let view = limits.entry(name).or_insert_with(|| limit(name, None));
                let running = gate
                    .holders
                    .iter()
                    .filter(|at| self.line.entries[at].place == Place::Running)
                    .count();
                (view.running, view.waiting) =
                    (running as u32, (gate.holders.len() - running + gate.waiters.len()) as u64);
            }
        }
        limits.into_values().collect()
    }

    fn lock_gates<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a str, &'a Gate)> {
        self.line.gates.iter().filter_map(move |(key, gate)| match key {
            GateKey::Lock(of, name) if &**of == namespace => Some((&**name, gate)),
            _ => None,
        })
    }

    /// The locks that are held, those with the longest lines first.
    pub fn locks(&self, namespace: &str) -> Vec<v1::Lock> {
        let mut gates: Vec<_> = self.lock_gates(namespace).collect();
        gates.sort_by_key(|(_, gate)| std::cmp::Reverse(gate.waiters.len()));
        let view = |(key, gate): (&str, &Gate)| {
            let holder = self.line.entries.get(gate.holders.first()?)?;
            let attempt = self.state.attempt(holder.rank.at);
            Some(v1::Lock {
                key: key.into(),
                run: holder.rank.at.run.to_string(),
                job: holder.definition.spec.name.clone(),
                worker: attempt.map(|attempt| self.state.worker_name(attempt)).unwrap_or_default(),
                fencing_token: attempt.map_or(0, |attempt| attempt.fencing_token),
                since: attempt.map(|attempt| timestamp(attempt.granted_us)),
                waiting: gate.waiters.len() as u64,
            })
        };
        gates.into_iter().filter_map(view).take(LOCKS).collect()
    }
}
