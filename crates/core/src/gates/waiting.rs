//! Who holds each gate, and who waits at it.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::StoredKey;
use duely_proto::store::event::Kind;

use super::ahead::TakenAhead;
use super::bucket::{Bucket, PaidUntil};
use super::gate::Allowance;
use super::key::GateKey;
use super::rate::Rate;
use crate::context::{Context, Timer};
use crate::placement::Rank;
use crate::state::{JobId, State, TaskRef};
use crate::time::{Span, Time};
use crate::turns::{FairLine, Line, Turn};
use crate::workers::Workers;

/// A gate with waiters is looked at this often at least, in case its rate has changed.
const LONGEST_REFILL: Span = Span::secs(1);

/// A key is kept for this long after its last start has been paid for, which covers any burst.
const IDLE: Span = Span::secs(1);
const KEYS_A_PASS: usize = 10_000;

/// A lock goes to whoever has waited longest.
fn turn_at(key: &GateKey, turn: &Turn) -> Turn {
    if key.gate().is_exclusive() { Turn::default() } else { turn.clone() }
}

#[derive(Default)]
pub(crate) struct Gates {
    /// Only the gates that have a holder or a waiter.
    usage: BTreeMap<GateKey, Usage>,
    /// Gates that may be able to let someone through.
    pub(super) changed: BTreeSet<GateKey>,
    pub(super) ahead: TakenAhead,
    buckets: BTreeMap<GateKey, PaidUntil>,
    refills: BTreeSet<(Time, GateKey)>,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub holders: BTreeSet<TaskRef>,
    pub waiters: FairLine,
    awaits_refill: bool,
}

impl Gates {
    pub fn usage(&self, key: &GateKey) -> Option<&Usage> {
        self.usage.get(key)
    }

    pub fn in_use(&self) -> impl Iterator<Item = (&GateKey, &Usage)> {
        self.usage.iter()
    }

    // These three pass over the other gates unread, since there may be one for each of a million keys.

    pub fn locks(&self) -> impl Iterator<Item = (&GateKey, &Usage)> {
        self.usage.iter().take_while(|(key, _)| matches!(key, GateKey::Lock(_)))
    }

    pub fn limits(&self) -> impl Iterator<Item = (&GateKey, &Usage)> {
        let from_first = self.usage.range(GateKey::limit("".into(), "".into())..);
        from_first.take_while(|(key, _)| matches!(key, GateKey::Limit(_)))
    }

    /// Those of its `concurrency` and its `rate`.
    pub fn of_job(&self, job: JobId) -> impl Iterator<Item = (&GateKey, &Usage)> {
        let gates = [GateKey::concurrency, GateKey::rate].into_iter();
        gates.flat_map(move |gate| self.usage.range(gate(job, None)..gate(JobId(job.0 + 1), None)))
    }

    /// How many tasks may hold the gate now.
    pub fn capacity(&self, state: &State, workers: &Workers, key: &GateKey, now: Time) -> usize {
        match key.gate().allowance(state, workers) {
            Allowance::Permits(permits) => permits,
            other => self.bucket(key, other, now).map_or(usize::MAX, |bucket| bucket.tokens()),
        }
    }

    pub fn wait(&mut self, key: &GateKey, turn: &Turn, rank: Rank) {
        self.usage.entry(key.clone()).or_default().waiters.insert(&turn_at(key, turn), rank);
        self.changed.insert(key.clone());
    }

    /// A running task holds its gates whatever their capacity now is.
    pub fn hold(&mut self, key: &GateKey, at: TaskRef) {
        self.usage.entry(key.clone()).or_default().holders.insert(at);
    }

    /// The task neither holds the gate nor waits at it any more.
    pub fn leave(&mut self, key: &GateKey, turn: &Turn, rank: Rank) {
        if let Some(usage) = self.usage.get_mut(key) {
            usage.holders.remove(&rank.at);
            usage.waiters.remove(&turn_at(key, turn), rank);
            self.changed.insert(key.clone());
        }
    }

    pub(super) fn release(&mut self, key: &GateKey, at: TaskRef) {
        if self.usage.get_mut(key).is_some_and(|usage| usage.holders.remove(&at)) {
            self.changed.insert(key.clone());
        }
    }

    /// The task has started, and so has used up its permit. One that is ahead pays at its time.
    pub fn spend(&mut self, cx: &mut Context, workers: &Workers, key: &GateKey, at: TaskRef) {
        let mut start = cx.wall();
        if let Some(permits) = self.ahead.get_mut(at) {
            (start, permits.unpaid) = (start.max(permits.due), Some(key.clone()));
            // The bucket must not go by the journal, which is about to have this start.
            let bucket = self.bucket(key, key.gate().allowance(cx.state(), workers), cx.wall());
            self.buckets.extend(bucket.map(|bucket| (key.clone(), bucket.paid())));
        } else {
            self.pay(cx, workers, key, at);
        }
        if let GateKey::Rate(rate @ Rate { job, key: Some(name) }) = key {
            let expires_us = (start + rate.interval(cx.state()).max(Span::MICRO)).0;
            let (job, key) = (job.0, name.to_string());
            cx.record(Kind::RateKeyPut(StoredKey { job, key, expires_us, ..<_>::default() }));
        }
    }

    pub(super) fn pay(&mut self, cx: &mut Context, workers: &Workers, key: &GateKey, at: TaskRef) {
        let allowance = key.gate().allowance(cx.state(), workers);
        // A rate that has been removed has no refill to come, at which its gate would be dropped.
        let Some(bucket) = self.bucket(key, allowance, cx.wall()) else {
            return self.release(key, at);
        };
        self.buckets.insert(key.clone(), bucket.spend());
        if let Some(usage) = self.usage.get_mut(key) {
            usage.holders.remove(&at);
        }
        self.await_refill(cx, workers, key);
    }

    /// Lets waiters through the next gate that has changed, and gives it with them.
    pub fn open_next(
        &mut self,
        cx: &mut Context,
        workers: &Workers,
    ) -> Option<(GateKey, Vec<TaskRef>)> {
        let key = self.changed.pop_first()?;
        let capacity = self.capacity(cx.state(), workers, &key, cx.wall());
        let mut passed = Vec::new();
        let Some(usage) = self.usage.get_mut(&key) else { return Some((key, passed)) };
        while usage.holders.len() < capacity
            && let Some(Rank { at, .. }) = usage.waiters.pop_first()
        {
            usage.holders.insert(at);
            passed.push(at);
        }
        if !usage.waiters.is_empty() {
            self.await_refill(cx, workers, &key);
        } else if usage.holders.is_empty() {
            self.usage.remove(&key);
            if let GateKey::Rate(Rate { job, key: Some(name) }) = &key
                && cx.state().rate_keys.get(*job, name).is_none()
            {
                self.buckets.remove(&key);
            }
        } else {
            // An emptied line still has its trees' roots, which are most of a key's memory.
            usage.waiters = FairLine::default();
        }
        Some((key, passed))
    }

    /// The gate's allowance has changed. Gives its holders, if they are now too many.
    pub fn resize(&mut self, cx: &Context, workers: &Workers, key: GateKey) -> Vec<TaskRef> {
        let capacity = self.capacity(cx.state(), workers, &key, cx.wall());
        let holders = self.usage.get(&key).map(|usage| &usage.holders);
        let too_many = holders.filter(|holders| holders.len() > capacity);
        let too_many = too_many.into_iter().flatten().copied().collect();
        self.changed.insert(key);
        too_many
    }

    /// Drops what is remembered of a gate that no longer exists.
    pub fn forget(&mut self, key: &GateKey) {
        self.buckets.remove(key);
    }

    /// Forgets some of the keys of rates whose last start has been paid for.
    pub fn forget_idle_keys(&mut self, cx: &mut Context) {
        let rate_keys = &cx.state().rate_keys;
        let last = rate_keys.expiring(cx.wall() - IDLE).take(KEYS_A_PASS).last();
        let Some(&(until, ..)) = last else { return };
        for (_, job, name) in rate_keys.expiring(until) {
            let key = GateKey::rate(*job, Some(name.clone()));
            if !self.usage.contains_key(&key) {
                self.buckets.remove(&key);
            }
        }
        cx.record(Kind::RateKeysExpired(until.0));
    }

    /// A [`Timer::GateRefilled`] has gone off.
    pub fn refill(&mut self, now: Time) {
        while self.refills.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, key)) = self.refills.pop_first()
        {
            if let Some(usage) = self.usage.get_mut(&key) {
                usage.awaits_refill = false;
                self.changed.insert(key);
            }
        }
    }

    fn bucket(&self, key: &GateKey, allowance: Allowance, now: Time) -> Option<Bucket> {
        let Allowance::Starts { count, per, last } = allowance else { return None };
        Some(Bucket::new(count, per, last, self.buckets.get(key).copied(), now))
    }

    fn await_refill(&mut self, cx: &mut Context, workers: &Workers, key: &GateKey) {
        if let Some(bucket) = self.bucket(key, key.gate().allowance(cx.state(), workers), cx.wall())
            && let Some(usage) = self.usage.get_mut(key).filter(|usage| !usage.awaits_refill)
            && let Some(at) = bucket.next_token(usage.holders.len())
        {
            usage.awaits_refill = true;
            self.buckets.insert(key.clone(), bucket.paid());
            let at = at.min(cx.wall() + LONGEST_REFILL);
            self.refills.insert((at, key.clone()));
            cx.set_timer(true, at, Timer::GateRefilled);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;

    use super::*;

    /// A job's one gate, with a task of each priority waiting at it.
    fn waiting(field: &str, priorities: &[i32]) -> (Context, Gates, GateKey, Vec<Rank>) {
        let (mut cx, mut gates) = (Context::empty(), Gates::default());
        cx.put_job(1, &format!("{{name: a, run: {{handler: h}}, {field}}}"));
        let definition = cx.state().jobs[&JobId(1)].current();
        let key = GateKey::of_task(cx.state(), &definition, "default", <_>::default()).remove(0);
        let rank = |(run, priority): (u64, &i32)| Rank {
            priority: Reverse(*priority),
            since: Time(0),
            at: TaskRef::new(run, 0),
        };
        let ranks: Vec<Rank> = (0..).zip(priorities).map(rank).collect();
        ranks.iter().for_each(|rank| gates.wait(&key, &Turn::default(), *rank));
        (cx, gates, key, ranks)
    }

    fn passing(cx: &mut Context, gates: &mut Gates) -> Vec<u64> {
        let passed = std::iter::from_fn(|| gates.open_next(cx, &Workers::default()));
        passed.flat_map(|(_, tasks)| tasks).map(|at| at.run.0).collect()
    }

    #[test]
    fn permits_go_by_rank_and_a_gate_that_nobody_uses_is_dropped() {
        let (mut cx, mut gates, key, ranks) = waiting("concurrency: 2", &[0, 0, 9]);
        assert_eq!(passing(&mut cx, &mut gates), [2, 0]);
        gates.leave(&key, &Turn::default(), ranks[2]);
        assert_eq!(passing(&mut cx, &mut gates), [1]);
        ranks.iter().for_each(|rank| gates.leave(&key, &Turn::default(), *rank));
        assert!(passing(&mut cx, &mut gates).is_empty());
        assert_eq!(gates.in_use().count(), 0);
    }

    #[test]
    fn a_rate_lets_the_next_task_pass_one_interval_after_the_last_start() {
        let (mut cx, mut gates, key, ranks) = waiting("rate: 2/s", &[0, 0]);
        assert_eq!(passing(&mut cx, &mut gates), [0]);
        gates.spend(&mut cx, &Workers::default(), &key, ranks[0].at);
        for (span, expected) in [(499, &[][..]), (2, &[1])] {
            cx.pass(Span::millis(span));
            while cx.next_due_timer().is_some() {
                gates.refill(cx.wall());
            }
            assert_eq!(passing(&mut cx, &mut gates), expected);
        }
    }
}
