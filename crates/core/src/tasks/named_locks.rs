//! The locks that a handler takes and releases while it runs.
//!
//! They are the same gates as jobs' locks. A lock that is held is on record with its attempt. A wait
//! is not: the worker lists it again for each leader.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::{Lock, LockAnswer};
use duely_proto::limits;
use duely_proto::store::event::Kind;
use duely_proto::store::{LockChanged, StoredLock};
use duely_proto::wire::to_worker;

use crate::context::Context;
use crate::gates::{GateKey, Gates};
use crate::placement::Rank;
use crate::state::{TaskRef, WorkerId};
use crate::time::{Span, Time};
use crate::turns::Turn;
use crate::workers::Workers;

/// How many named locks one attempt may hold and wait for.
const MOST_LOCKS: usize = 64;

pub(crate) struct NamedLock {
    pub name: String,
    pub key: GateKey,
    pub step: LockStep,
    /// When it came to this step.
    pub since: Time,
    rank: Rank,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LockStep {
    Waiting,
    /// It is on record as held, and the worker's gateway has yet to take it in etcd.
    Granted,
    Held,
}

/// By task, and then by the worker's own number for the lock.
#[derive(Default)]
pub(super) struct NamedLocks(BTreeMap<TaskRef, BTreeMap<u64, NamedLock>>);

impl NamedLocks {
    pub fn of(&self, at: TaskRef) -> impl Iterator<Item = &NamedLock> {
        self.0.get(&at).into_iter().flat_map(BTreeMap::values)
    }

    pub fn waits(&self, at: TaskRef) -> bool {
        self.of(at).any(|lock| lock.step == LockStep::Waiting)
    }

    /// The newest run's wait for a lock whose holder `is_chosen`: its task, its id and that holder.
    pub fn last_wait_for(
        &self,
        gates: &Gates,
        is_chosen: impl Fn(TaskRef) -> bool,
    ) -> Option<(TaskRef, u64, TaskRef)> {
        let all = self.0.iter().flat_map(|(at, locks)| locks.iter().map(move |it| (*at, it)));
        let mut waits = all.filter(|(_, (_, lock))| lock.step == LockStep::Waiting).rev();
        waits.find_map(|(at, (id, lock))| {
            let holder = *gates.usage(&lock.key)?.holders.first()?;
            is_chosen(holder).then_some((at, *id, holder))
        })
    }

    /// Ends a wait that keeps the lock's holder, a left pod, from being adopted.
    pub fn refuse_for_pod(
        &mut self,
        cx: &mut Context,
        gates: &mut Gates,
        workers: &Workers,
        (at, id, holder): (TaskRef, u64, TaskRef),
    ) {
        let Some(lock) = self.0.get_mut(&at).and_then(|locks| locks.remove(&id)) else { return };
        gates.leave(&lock.key, &Turn::default(), lock.rank);
        let error = format!(
            "lock {}: waiting for it would be a deadlock, since the pod of run {} holds it and \
             cannot be adopted while every slot waits for a lock",
            lock.name, holder.run
        );
        answer(cx, workers, at, LockAnswer { id, fencing_token: 0, error });
    }

    /// Takes up the locks that the task's attempt holds on record.
    pub fn adopt(&mut self, cx: &Context, gates: &mut Gates, at: TaskRef) {
        for stored in cx.state().attempt(at).into_iter().flat_map(|attempt| &attempt.locks) {
            let lock = new_lock(cx, at, &stored.name, LockStep::Held);
            gates.hold(&lock.key, at);
            self.0.entry(at).or_default().insert(stored.id, lock);
        }
    }

    /// The task's attempt has ended, and with it the record of its locks.
    pub fn forget(&mut self, gates: &mut Gates, at: TaskRef) {
        for lock in self.0.remove(&at).unwrap_or_default().values() {
            gates.leave(&lock.key, &Turn::default(), lock.rank);
        }
    }

    /// Releases the task's locks whose numbers are below `as_of`, but for those that are `listed`.
    pub fn release_unlisted(
        &mut self,
        cx: &mut Context,
        gates: &mut Gates,
        at: TaskRef,
        (listed, as_of): (&BTreeSet<u64>, u64),
    ) {
        let Some(locks) = self.0.get_mut(&at) else { return };
        for (id, lock) in locks.extract_if(..as_of, |id, _| !listed.contains(id)) {
            gates.leave(&lock.key, &Turn::default(), lock.rank);
            if lock.step != LockStep::Waiting {
                let lock = Some(StoredLock { id, ..StoredLock::default() });
                cx.record(Kind::LockReleased(LockChanged { run: at.run.0, task: at.task.0, lock }));
            }
        }
    }

    /// Takes a lock from a worker's list. Gives its gate, if the task has begun to wait there.
    pub fn take_listed(
        &mut self,
        cx: &mut Context,
        gates: &mut Gates,
        workers: &Workers,
        at: TaskRef,
        listed: &Lock,
    ) -> Option<GateKey> {
        if let Some(known) = self.0.get_mut(&at).and_then(|locks| locks.get_mut(&listed.id)) {
            match (known.step, listed.fencing_token) {
                (LockStep::Waiting, _) => {}
                // The answer may have been lost with a link.
                (_, 0) => {
                    known.step = LockStep::Granted;
                    confirm(cx, workers, at, listed.id);
                }
                _ => known.step = LockStep::Held,
            }
            return None;
        } else if listed.fencing_token != 0 {
            return None;
        }
        let lock = new_lock(cx, at, &listed.name, LockStep::Waiting);
        if let Some(error) = self.objection(gates, at, &lock) {
            answer(cx, workers, at, LockAnswer { id: listed.id, fencing_token: 0, error });
            return None;
        }
        let key = lock.key.clone();
        gates.wait(&key, &Turn::default(), lock.rank);
        self.0.entry(at).or_default().insert(listed.id, lock);
        Some(key)
    }

    /// The running task has passed the gate of a lock that it waited for.
    pub fn grant(
        &mut self,
        cx: &mut Context,
        gates: &mut Gates,
        workers: &Workers,
        at: TaskRef,
        key: &GateKey,
    ) {
        let mut locks = self.0.get_mut(&at).into_iter().flatten();
        let Some((&id, lock)) = locks.find(|(_, lock)| lock.key == *key) else { return };
        (lock.step, lock.since) = (LockStep::Granted, cx.wall());
        let (name, fencing_token) = (lock.name.clone(), cx.state().last_fencing_token + 1);
        let lock = Some(StoredLock { id, name, fencing_token, since_us: cx.wall().0 });
        cx.record(Kind::LockTaken(LockChanged { run: at.run.0, task: at.task.0, lock }));
        confirm(cx, workers, at, id);

        // Those who wait for that lock now wait for this task, which may wait for one of them.
        let waits = self.0[&at].iter().filter(|(_, lock)| lock.step == LockStep::Waiting);
        let deadlocked =
            waits.filter_map(|(id, lock)| Some((*id, self.deadlock(gates, at, lock)?)));
        for (id, error) in deadlocked.collect::<Vec<_>>() {
            if let Some(lock) = self.0.get_mut(&at).and_then(|locks| locks.remove(&id)) {
                gates.leave(&lock.key, &Turn::default(), lock.rank);
            }
            answer(cx, workers, at, LockAnswer { id, fencing_token: 0, error });
        }
    }

    fn objection(&self, gates: &Gates, at: TaskRef, lock: &NamedLock) -> Option<String> {
        let name = &lock.name;
        let is_holder = gates.usage(&lock.key).is_some_and(|usage| usage.holders.contains(&at));
        if name.is_empty() || name.len() > limits::KEY || name.contains(char::is_control) {
            let most = limits::KEY;
            Some(format!("lock: its name must have 1 to {most} bytes, and no control character"))
        } else if is_holder || self.of(at).any(|other| other.key == lock.key) {
            Some(format!("lock {name}: this attempt holds it or waits for it already"))
        } else if self.of(at).count() >= MOST_LOCKS {
            Some(format!("lock {name}: an attempt may have {MOST_LOCKS} named locks at most"))
        } else {
            self.deadlock(gates, at, lock)
        }
    }

    /// Says so if the lock's holder waits, itself or through others, for a lock that `at` holds.
    fn deadlock(&self, gates: &Gates, at: TaskRef, wanted: &NamedLock) -> Option<String> {
        let holder = |lock: &NamedLock| gates.usage(&lock.key)?.holders.first().copied();
        let first = holder(wanted)?;
        let (mut seen, mut next) = (BTreeSet::from([first]), vec![first]);
        while let Some(task) = next.pop() {
            for awaited in self.of(task).filter(|lock| lock.step == LockStep::Waiting) {
                if holder(awaited) == Some(at) {
                    return Some(format!(
                        "lock {}: waiting for it would be a deadlock, since run {} holds it and \
                         cannot go on without lock {}, which this attempt holds",
                        wanted.name, first.run, awaited.name
                    ));
                }
                next.extend(holder(awaited).filter(|other| seen.insert(*other)));
            }
        }
        None
    }
}

fn new_lock(cx: &Context, at: TaskRef, name: &str, step: LockStep) -> NamedLock {
    let namespace = cx.state().runs[&at.run].definition.namespace.clone();
    // A handler that waits holds a slot, so it goes before every task that has not started.
    let rank = Rank { priority: Reverse(i32::MAX), since: cx.wall() + Span(i64::MIN / 2), at };
    let key = GateKey::lock(namespace, name.into());
    NamedLock { name: name.into(), key, step, since: cx.wall(), rank }
}

fn confirm(cx: &mut Context, workers: &Workers, at: TaskRef, id: u64) {
    let mut held = cx.state().attempt(at).into_iter().flat_map(|attempt| &attempt.locks);
    if let Some(fencing_token) = held.find(|lock| lock.id == id).map(|lock| lock.fencing_token) {
        cx.write_soon();
        answer(cx, workers, at, LockAnswer { id, fencing_token, error: String::new() });
    }
}

fn answer(cx: &mut Context, workers: &Workers, at: TaskRef, answer: LockAnswer) {
    if let Some(worker) = cx.state().attempt(at).map(|attempt| WorkerId(attempt.worker)) {
        workers.send_after_commit(cx, worker, to_worker::Kind::Lock(answer));
    }
}
