//! Passing gates ahead of time.
//!
//! A task takes all its permits ahead or none, and only if there is room for everyone who waits.
//! Until its time has come they are not its own: once a gate is short of room, all who hold it
//! ahead give it back, and line up at their time as if they had never gone ahead.

use std::collections::BTreeSet;

use super::ahead::Permits;
use super::gate::Allowance;
use super::key::GateKey;
use super::waiting::Gates;
use crate::context::Context;
use crate::placement::Rank;
use crate::state::TaskRef;
use crate::time::{Span, Time};
use crate::turns::Line;
use crate::workers::Workers;

/// A new leader counts a start that was taken back, and so waits one interval in vain. Only a rate
/// for which that is short is passed ahead.
const LONGEST_INTERVAL: Span = Span::secs(1);

impl Gates {
    /// Has a task that is not yet due hold its gates, if each has room to spare.
    pub fn take_ahead(
        &mut self,
        cx: &Context,
        workers: &Workers,
        keys: &[GateKey],
        (rank, is_fast): (Rank, bool),
    ) -> bool {
        let is_free = |key: &GateKey| {
            let is_slow = matches!(key.gate().allowance(cx.state(), workers),
                Allowance::Starts { count, per, .. } if per / count.max(1).into() > LONGEST_INTERVAL);
            !is_slow && self.demand(key) < self.capacity(cx.state(), workers, key, cx.wall())
        };
        let are_free = keys.iter().all(is_free);
        if are_free {
            keys.iter().for_each(|key| self.hold(key, rank.at));
            self.note_ahead(keys, (rank, is_fast));
        }
        are_free
    }

    /// The task holds these gates, and is not yet due.
    pub fn note_ahead(&mut self, keys: &[GateKey], (rank, is_fast): (Rank, bool)) {
        if !keys.is_empty() && !self.ahead.has_task(rank.at) {
            let permits = Permits { due: rank.since, is_fast, gates: keys.into(), unpaid: None };
            self.ahead.insert(rank.at, permits);
        }
    }

    /// Whether the task can still lose its permits. Its grant must not go meanwhile.
    pub fn is_ahead(&self, at: TaskRef) -> bool {
        self.ahead.has_task(at)
    }

    /// The task will not start on the permits that it took ahead, so its rate is not charged.
    pub fn give_back(&mut self, at: TaskRef) {
        if let Some(key) = self.ahead.remove(at).and_then(|permits| permits.unpaid) {
            self.release(&key, at);
        }
    }

    /// Lets the tasks that are due keep their permits. All in the batch lane who are due by
    /// `lined_up` have come to their gates.
    pub fn confirm(&mut self, cx: &mut Context, workers: &Workers, lined_up: Time) {
        for (is_fast, by) in [(true, cx.wall()), (false, lined_up)] {
            while let Some(at) = self.ahead.first_due(is_fast, by) {
                if let Some(key) = self.ahead.remove(at).and_then(|permits| permits.unpaid) {
                    self.pay(cx, workers, &key, at);
                }
            }
        }
    }

    /// If the gate that opens next is short of room, gives it with those who hold it ahead. It then
    /// stays shut until [`Gates::look_again`].
    pub fn next_crowded(
        &mut self,
        cx: &Context,
        workers: &Workers,
    ) -> Option<(GateKey, BTreeSet<TaskRef>)> {
        let key = self.changed.first().filter(|key| self.ahead.has_gate(key))?;
        if self.demand(key) <= self.capacity(cx.state(), workers, key, cx.wall()) {
            return None;
        }
        let key = self.changed.pop_first()?;
        let holders = self.ahead.recall(&key);
        Some((key, holders))
    }

    pub fn look_again(&mut self, keys: Vec<GateKey>) {
        self.changed.extend(keys);
    }

    /// Whether the first in line at one of these gates would have passed it before this task.
    pub fn is_owed(&self, keys: &[GateKey], rank: Rank) -> bool {
        let mut firsts = keys.iter().filter_map(|key| self.usage(key)?.waiters.first());
        firsts.any(|(_, first)| (first.since, first) < (rank.since, rank))
    }

    /// How many hold the gate or wait at it.
    fn demand(&self, key: &GateKey) -> usize {
        self.usage(key).map_or(0, |usage| usage.holders.len() + usage.waiters.len())
    }
}
