//! Locks, limits and rates. Each is a gate with a capacity, its holders, and waiters in rank order.

use std::collections::BTreeSet;

use duely_proto::TaskId;
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::v1::Rate;
use duely_proto::wire::Phase;
use duely_spec::template;

use super::{Entry, Line, Place, Rank};
use crate::leader::{Leader, Timer};
use crate::state::{Definition, JobId, Name, Run, Stage, TaskRef};

/// A rate lets this much of its allowance build up, to cover the way from offer to grant.
const BURST: i64 = 50 * MILLI;

/// Gates are passed in this order, so that two tasks never wait for each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GateKey {
    /// By namespace and key.
    Lock(Name, Name),
    Concurrency(JobId),
    /// `per_worker` times the workers of this queue: more could not be claimed anyway.
    PerWorker(JobId, usize),
    Limit(Name, Name),
    /// Held only until the grant, which spends a token.
    Rate(JobId),
}

impl GateKey {
    /// Whether other jobs may be waiting at it.
    pub fn is_shared(&self) -> bool {
        matches!(self, GateKey::Lock(..) | GateKey::Limit(..))
    }

    pub fn needs_worker(&self) -> bool {
        self.is_shared() || matches!(self, GateKey::PerWorker(..))
    }
}

#[derive(Default)]
pub(crate) struct Gate {
    pub holders: BTreeSet<TaskRef>,
    pub waiters: BTreeSet<Rank>,
    refill_due: bool,
}

/// A task's lock, limit and placement key, filled in.
#[derive(Default)]
pub(super) struct Keys {
    lock: Option<String>,
    limit: Option<String>,
    pub hash: Option<String>,
}

impl Keys {
    pub fn of(run: &Run, stage: &Stage, task: TaskId) -> Keys {
        let spec = &run.definition.spec;
        let hash =
            run.definition.plan(task.stage()).placement.map_or("", |placement| &placement.hash);
        if spec.lock.is_empty() && spec.limit.is_empty() && hash.is_empty() {
            return Keys::default();
        }
        let params = run.params_with(run.extras().params);
        // A key that uses the item binds only the tasks that have one.
        let item = stage.keys.get(&task.index()).filter(|_| task.phase() == Phase::Map);
        let fill = |text: &str, of_item: Option<&String>| match text {
            "" => None,
            _ if template::uses_item(text) => of_item.filter(|key| !key.is_empty()).cloned(),
            _ => Some(template::render(text, &params, None).unwrap_or_else(|_| text.into())),
        };
        Keys {
            lock: fill(&spec.lock, item.map(|keys| &keys.lock)),
            limit: fill(&spec.limit, item.map(|keys| &keys.limit)),
            hash: fill(hash, item.map(|keys| &keys.hash)),
        }
    }
}

/// A job's rate, in nanoseconds.
struct Bucket {
    interval: i64,
    burst: i64,
    /// When the next start is paid for.
    paid: i64,
}

impl Bucket {
    fn tokens(&self, now: i64) -> i64 {
        if now < self.paid { 0 } else { ((now - self.paid) / self.interval + 1).min(self.burst) }
    }
}

impl Line {
    pub(super) fn leave_gates(&mut self, entry: &Entry) {
        let waits_at = usize::from(entry.place == Place::Gate);
        for key in entry.gates.iter().take(entry.passed + waits_at) {
            if let Some(gate) = self.gates.get_mut(key) {
                gate.holders.remove(&entry.rank.at);
                gate.waiters.remove(&entry.rank);
                self.stirred.insert(key.clone());
            }
        }
    }
}

impl Leader {
    /// A task's concurrency and rate follow its job's current version.
    pub(super) fn gates_of(
        &self,
        definition: &Definition,
        queue: usize,
        keys: Keys,
    ) -> Vec<GateKey> {
        let (job, namespace) = (definition.job, &definition.namespace);
        let current = self.state.jobs.get(&job).map(|job| job.spec());
        [
            keys.lock.map(|key| GateKey::Lock(namespace.clone(), key.into())),
            current.as_ref().filter(|spec| spec.concurrency > 0).map(|_| GateKey::Concurrency(job)),
            current
                .as_ref()
                .filter(|spec| spec.per_worker > 0)
                .map(|_| GateKey::PerWorker(job, queue)),
            keys.limit.map(|name| GateKey::Limit(namespace.clone(), name.into())),
            current.as_ref().filter(|spec| spec.rate.is_some()).map(|_| GateKey::Rate(job)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    pub(crate) fn capacity(&self, key: &GateKey) -> usize {
        let spec = |job| self.state.jobs.get(job).map(|job| job.spec());
        let capacity = match key {
            GateKey::Lock(..) => Some(1),
            GateKey::Concurrency(job) => spec(job).map(|spec| spec.concurrency as usize),
            GateKey::PerWorker(job, queue) => spec(job)
                .map(|spec| spec.per_worker as usize * self.live_workers(*queue).count().max(1)),
            GateKey::Limit(namespace, name) => {
                self.state.limit(namespace, name).map(|limit| limit as usize)
            }
            GateKey::Rate(job) => {
                self.bucket(*job).map(|bucket| bucket.tokens(self.nanos()) as usize)
            }
        };
        capacity.unwrap_or(usize::MAX)
    }

    /// Sends a task that has passed a gate, or has just been seated, to the next place.
    pub(super) fn move_on(&mut self, at: TaskRef) {
        let Some(entry) = self.line.entries.get_mut(&at) else { return };
        self.timers.cancel(entry.alarm.take());
        let (fast, now) = (entry.class.fast, self.now.wall);
        if entry.passed > 0 && entry.lock_retry > now {
            entry.place = Place::LockOutside;
            entry.alarm = Some(self.timers.set(fast, entry.lock_retry, Timer::Task(at)));
        } else if let Some(key) = entry.gates.get(entry.passed) {
            (entry.place, entry.queued_in) = (Place::Gate, self.line.passes);
            if let (GateKey::Lock(..), Some(span)) = (key, entry.definition.spec.lock_timeout) {
                let deadline = entry.entered.saturating_add(span.micros());
                entry.alarm = Some(self.timers.set(fast, deadline, Timer::Task(at)));
            }
            self.line.gates.entry(key.clone()).or_default().waiters.insert(entry.rank);
            self.line.stirred.insert(key.clone());
        } else {
            entry.place = Place::Ready { offered: entry.offered_before.unwrap_or(now) };
            self.line.queues[entry.queue].insert(entry);
        }
    }

    /// A running task holds its gates whatever their capacity now is.
    pub(super) fn hold_gates(&mut self, at: TaskRef) {
        let Some(entry) = self.line.entries.get_mut(&at) else { return };
        if entry.class.fast {
            self.line.running_fast.insert(at);
        }
        entry.gates.retain(|key| !matches!(key, GateKey::Rate(_)));
        entry.passed = entry.gates.len();
        for key in &entry.gates {
            self.line.gates.entry(key.clone()).or_default().holders.insert(at);
        }
    }

    /// Lets waiters through wherever there is room.
    pub(crate) fn open_gates(&mut self) {
        let pass = self.line.passes;
        while let Some(key) = self.line.stirred.pop_first() {
            let capacity = self.capacity(&key);
            while let Some(gate) =
                self.line.gates.get_mut(&key).filter(|gate| gate.holders.len() < capacity)
                && let Some(Rank { at, .. }) = gate.waiters.pop_first()
            {
                gate.holders.insert(at);
                if let Some(entry) = self.line.entries.get_mut(&at) {
                    entry.passed += 1;
                    if entry.queued_in < pass {
                        (entry.held, entry.offered_before) = (true, None);
                    }
                }
                self.move_on(at);
            }
            match self.line.gates.get(&key) {
                Some(gate) if !gate.waiters.is_empty() => {
                    if let GateKey::Rate(job) = key {
                        self.await_refill(job);
                    }
                }
                Some(gate) if gate.holders.is_empty() => drop(self.line.gates.remove(&key)),
                _ => {}
            }
        }
        self.line.passes += 1;
    }

    /// After a gate's capacity has changed, those who passed it but have not started ask again.
    pub(crate) fn resize_gate(&mut self, key: GateKey) {
        let capacity = self.capacity(&key);
        if let Some(gate) = self.line.gates.get(&key).filter(|gate| gate.holders.len() > capacity) {
            self.reseat_tasks(gate.holders.iter().copied().collect());
        }
        self.line.stirred.insert(key);
    }

    fn nanos(&self) -> i64 {
        self.now.wall.saturating_mul(1000)
    }

    fn bucket(&self, id: JobId) -> Option<Bucket> {
        let job = self.state.jobs.get(&id)?;
        let Rate { count, per } = job.spec().rate?;
        let per = per.map_or(SECOND, |per| per.micros()).saturating_mul(1000);
        let interval = (per / i64::from(count.max(1))).max(1);
        // A new leader goes on from the last start, so that a failover allows no extra burst.
        let last = || job.last_start.saturating_mul(1000).saturating_add(interval);
        let paid = self.line.buckets.get(&id).copied().unwrap_or_else(last);
        let paid = paid.min(self.nanos().saturating_add(interval));
        Some(Bucket { interval, burst: (BURST * 1000 / interval).max(1), paid })
    }

    /// The task has been granted.
    pub(super) fn spend_token(&mut self, at: TaskRef, job: JobId) {
        if let Some(Bucket { interval, burst, paid }) = self.bucket(job) {
            let paid = paid.max(self.nanos() - (burst - 1) * interval).saturating_add(interval);
            self.line.buckets.insert(job, paid);
        }
        if let Some(gate) = self.line.gates.get_mut(&GateKey::Rate(job)) {
            gate.holders.remove(&at);
        }
        self.await_refill(job);
    }

    fn await_refill(&mut self, job: JobId) {
        let (key, bucket) = (GateKey::Rate(job), self.bucket(job));
        let (Some(gate), Some(bucket)) = (self.line.gates.get_mut(&key), bucket) else { return };
        let taken = gate.holders.len() as i64;
        if !gate.refill_due && taken < bucket.burst {
            gate.refill_due = true;
            self.line.buckets.insert(job, bucket.paid);
            let at = bucket.paid.saturating_add(taken * bucket.interval) / 1000 + 1;
            // The gate is looked at once a second at least, in case the job's rate has changed.
            self.timers.set(true, at.min(self.now.wall + SECOND), Timer::Rate(job));
        }
    }

    pub(crate) fn refill(&mut self, job: JobId) {
        if let Some(gate) = self.line.gates.get_mut(&GateKey::Rate(job)) {
            gate.refill_due = false;
            self.line.stirred.insert(GateKey::Rate(job));
        }
    }
}
