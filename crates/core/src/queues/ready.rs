//! The ready tasks of one class, in the order in which claims get them: the highest priority first,
//! then jobs in rotation, then a job's keys in rotation, then the oldest task.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::placement::Rank;
use crate::state::{JobId, TaskRef};
use crate::time::Time;
use crate::turns::{FairLine, Line, Position, Turn};

/// A task that has passed its gates.
#[derive(Clone)]
pub(crate) struct ReadyTask {
    pub rank: Rank,
    pub turn: Turn,
    pub offered: Time,
}

#[derive(Default)]
pub(crate) struct ReadyTasks {
    line: FairLine,
    /// How many were offered at each time.
    by_age: BTreeMap<Time, u32>,
}

impl ReadyTasks {
    pub fn len(&self) -> usize {
        self.line.len()
    }

    /// When the task that has been ready for longest was offered.
    pub fn oldest(&self) -> Option<Time> {
        self.by_age.first_key_value().map(|(offered, _)| *offered)
    }

    /// Each job's first task, in the order of the rotation.
    pub fn firsts(&self) -> impl Iterator<Item = (Position, JobId, TaskRef)> {
        self.line.firsts().filter_map(|(position, turn, rank)| Some((position, turn.job?, rank.at)))
    }

    /// How many tasks go before this one, counted up to `most`.
    pub fn ahead_of(&self, turn: &Turn, rank: Rank, most: usize) -> usize {
        self.line.ahead_of(turn, rank, most)
    }

    /// `last` is the highest number in the queue's rotation.
    pub(super) fn insert(&mut self, ReadyTask { rank, turn, offered }: ReadyTask, last: &mut u64) {
        self.line.sharing(last, |line| line.insert(&turn, rank));
        *self.by_age.entry(offered).or_default() += 1;
    }

    pub(super) fn remove(&mut self, ReadyTask { rank, turn, offered }: ReadyTask, last: &mut u64) {
        if self.line.sharing(last, |line| line.remove(&turn, rank))
            && let Entry::Occupied(mut count) = self.by_age.entry(offered)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
