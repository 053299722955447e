//! Waiting tasks that take turns: by job, and within a job by the key of its `fair`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::placement::Rank;
use crate::ranks::Ranks;
use crate::state::{JobId, Name};

/// Whose turn a task takes. The default is one turn for all, which is first come, first served.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Turn {
    pub job: Option<JobId>,
    pub key: Option<Name>,
}

/// Tasks in the order in which they are served.
pub(crate) trait Line: Default {
    fn insert(&mut self, turn: &Turn, rank: Rank);
    /// False if it was not there.
    fn remove(&mut self, turn: &Turn, rank: Rank) -> bool;
    fn first(&self) -> Option<(Turn, Rank)>;
    fn len(&self) -> usize;
    /// How many go before this task, counted up to `most`.
    fn ahead_of(&self, turn: &Turn, rank: Rank, most: usize) -> usize;
}

impl Line for Ranks {
    fn insert(&mut self, _: &Turn, rank: Rank) {
        self.add(rank);
    }

    fn remove(&mut self, _: &Turn, rank: Rank) -> bool {
        self.take(&rank)
    }

    fn first(&self) -> Option<(Turn, Rank)> {
        self.iter().next().map(|rank| (Turn::default(), *rank))
    }

    fn len(&self) -> usize {
        self.count()
    }

    fn ahead_of(&self, _: &Turn, rank: Rank, most: usize) -> usize {
        self.iter().take(most).take_while(|other| **other < rank).count()
    }
}

/// The part of a [`Turn`] that one level goes by.
pub(crate) trait Taker: Clone + Ord {
    fn of(turn: &Turn) -> Self;
    fn put_into(&self, turn: Turn) -> Turn;
}

impl Taker for Option<JobId> {
    fn of(turn: &Turn) -> Self {
        turn.job
    }

    fn put_into(&self, turn: Turn) -> Turn {
        Turn { job: *self, ..turn }
    }
}

impl Taker for Option<Name> {
    fn of(turn: &Turn) -> Self {
        turn.key.clone()
    }

    fn put_into(&self, turn: Turn) -> Turn {
        Turn { key: self.clone(), ..turn }
    }
}

/// A line's place in the rotation. Lower goes first.
pub(crate) type Position = (Reverse<i32>, u64);

/// The highest priority goes first. Within one, each taker's line gives one task in turn.
pub(crate) struct Turns<T, L> {
    /// No line is empty.
    lines: BTreeMap<(Reverse<i32>, T), (u64, L)>,
    rotation: BTreeMap<Position, T>,
    last: u64,
    len: usize,
}

/// Jobs take turns, and so do the keys within each.
pub(crate) type FairLine = Turns<Option<JobId>, Turns<Option<Name>, Ranks>>;

impl<T, L> Default for Turns<T, L> {
    fn default() -> Self {
        Turns { lines: BTreeMap::new(), rotation: BTreeMap::new(), last: 0, len: 0 }
    }
}

impl<T: Taker, L: Line> Turns<T, L> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Each line's first task, in the order of the rotation.
    pub fn firsts(&self) -> impl Iterator<Item = (Position, Turn, Rank)> {
        self.rotation.iter().filter_map(|(position, taker)| {
            let (turn, rank) = self.lines.get(&(position.0, taker.clone()))?.1.first()?;
            Some((*position, taker.put_into(turn), rank))
        })
    }

    pub fn pop_first(&mut self) -> Option<Rank> {
        let (turn, rank) = self.first()?;
        self.remove(&turn, rank).then_some(rank)
    }

    /// Lets several of these share one rotation, whose highest number is `last`.
    pub fn sharing<R>(&mut self, last: &mut u64, change: impl FnOnce(&mut Self) -> R) -> R {
        self.last = *last;
        let changed = change(self);
        *last = self.last;
        changed
    }
}

impl<T: Taker, L: Line> Line for Turns<T, L> {
    fn insert(&mut self, turn: &Turn, rank: Rank) {
        let (_, line) = self.lines.entry((rank.priority, T::of(turn))).or_insert_with(|| {
            self.last += 1;
            self.rotation.insert((rank.priority, self.last), T::of(turn));
            (self.last, L::default())
        });
        self.len -= line.len();
        line.insert(turn, rank);
        self.len += line.len();
    }

    /// The task's line goes to the back of the rotation.
    fn remove(&mut self, turn: &Turn, rank: Rank) -> bool {
        let key = (rank.priority, T::of(turn));
        let Some((number, line)) = self.lines.get_mut(&key) else { return false };
        if !line.remove(turn, rank) {
            return false;
        }
        self.len -= 1;
        self.rotation.remove(&(rank.priority, *number));
        if line.len() == 0 {
            self.lines.remove(&key);
        } else {
            self.last += 1;
            *number = self.last;
            self.rotation.insert((rank.priority, self.last), key.1);
        }
        true
    }

    fn first(&self) -> Option<(Turn, Rank)> {
        self.firsts().next().map(|(_, turn, rank)| (turn, rank))
    }

    fn len(&self) -> usize {
        self.len
    }

    fn ahead_of(&self, turn: &Turn, rank: Rank, most: usize) -> usize {
        let key = (rank.priority, T::of(turn));
        let Some((own_number, own)) = self.lines.get(&key) else { return 0 };
        // Each line of the same priority gets one start for each of this line's.
        let rounds = own.ahead_of(turn, rank, most);
        let others = self.lines.iter().take(most).take_while(|((it, _), _)| *it <= rank.priority);
        let before = others.map(|(other, (number, line))| match other {
            _ if *other == key => rounds,
            (priority, _) if *priority < rank.priority => line.len(),
            _ => line.len().min(rounds + usize::from(number < own_number)),
        });
        before.sum::<usize>().max(rounds).min(most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::TaskRef;
    use crate::time::Time;

    #[test]
    fn priority_comes_first_then_jobs_then_keys_and_each_task_knows_how_many_are_ahead() {
        let task = |(run, (job, key, priority)): (u64, (u32, &str, i32))| {
            let at = TaskRef::new(run, 0);
            let turn = Turn { job: Some(JobId(job)), key: Some(key.into()) };
            (turn, Rank { priority: Reverse(priority), since: Time(0), at })
        };
        let tasks = [(1, "a", 0), (1, "a", 0), (1, "b", 0), (2, "a", 0), (3, "a", 5)];
        let tasks = Vec::from_iter((0..).zip(tasks).map(task));
        let mut line = FairLine::default();
        tasks.iter().for_each(|(turn, rank)| line.insert(turn, *rank));
        let ahead =
            Vec::from_iter(tasks.iter().map(|(turn, rank)| line.ahead_of(turn, *rank, 100)));
        assert_eq!(ahead, [1, 4, 3, 2, 0]);
        let served = std::iter::from_fn(|| line.pop_first()).map(|rank| rank.at.run.0);
        assert_eq!(Vec::from_iter(served), [4, 0, 3, 2, 1]);
    }
}
