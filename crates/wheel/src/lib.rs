//! A timing wheel that is told the time, in Unix microseconds.
//!
//! There are three levels (1,000 slots of a second, 60 of a minute and 24 of an hour) and an
//! overflow that is ordered by hour. A slot is an unordered list, so inserting and cancelling are
//! O(1). The entries of this second and the next are kept sorted, and fire at their own
//! microsecond.
//!
//! The seconds level reaches a quarter of an hour ahead, so a minute's or an hour's slot has that
//! long to move down. It moves a few entries in each call of [`Wheel::pop_due`], and the top of
//! the hour costs no more than any other moment.
//!
//! An entry takes 24 bytes and an `Option<T>`.
//!
//! ```
//! let mut wheel = duely_wheel::Wheel::new(0);
//! wheel.insert(1_500_000, "ring");
//! assert_eq!(wheel.pop_due(1_499_999), None);
//! assert_eq!(wheel.pop_due(1_500_000), Some((1_500_000, "ring")));
//! ```

mod level;
mod slab;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use level::Level;
use slab::{NIL, Slab};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// Slots that end within this time are sorted.
const SORTED_AHEAD: i64 = 2 * SECOND;
/// How far ahead the seconds level takes entries.
const REACH: i64 = SORTED_AHEAD + 1000 * SECOND;

/// Moves made by a call that returns an entry. An entry moves four times at most, so cascading
/// keeps up with firing even if the wheel is never idle.
const MOVES_WHEN_BUSY: usize = 8;
/// Moves made by a call that finds nothing due.
const MOVES_WHEN_IDLE: usize = 1024;
/// The rest between two idle calls while cascading is owed.
const CASCADE_PAUSE: i64 = 500;

/// Names one entry. It stops matching once the entry has fired or was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    /// The index plus one, so that `Option<Handle>` takes eight bytes too.
    position: NonZeroU32,
    generation: u32,
}

/// Values that come out at their time.
pub struct Wheel<T> {
    entries: Slab<T>,
    /// The imminent entries, by time and serial. After the clock steps back it also takes those
    /// that the levels have passed.
    sorted: BTreeMap<(i64, u64), u32>,
    levels: [Level; 4],
    now: i64,
    serial: u64,
}

impl<T> Wheel<T> {
    /// An empty wheel at the time `now`.
    pub fn new(now: i64) -> Self {
        let levels = [
            Level::ring(1000, SECOND, SORTED_AHEAD - SECOND),
            Level::ring(60, MINUTE, REACH - MINUTE),
            Level::ring(24, HOUR, REACH),
            Level::overflow(HOUR, REACH + 24 * HOUR),
        ];
        let mut wheel =
            Wheel { entries: Slab::new(), sorted: BTreeMap::new(), levels, now, serial: 0 };
        wheel.turn();
        wheel
    }

    /// How many entries wait.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether no entry waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a value that is due at `at`. A time in the past is due at once.
    pub fn insert(&mut self, at: i64, value: T) -> Handle {
        self.serial += 1;
        let index = self.entries.add(at, self.serial, value);
        self.place(index, self.levels.len());
        Handle { position: NonZeroU32::MIN.saturating_add(index), generation: self.serial as u32 }
    }

    /// Takes an entry out, unless it has already fired or was cancelled.
    pub fn cancel(&mut self, handle: Handle) -> Option<T> {
        let index = handle.position.get() - 1;
        let entry = self.entries.get(index)?;
        if entry.value.is_none() || entry.serial as u32 != handle.generation {
            return None;
        }
        let (at, serial, prev, next) = (entry.at, entry.serial, entry.prev, entry.next);
        self.entries.unlink(index);
        if prev == NIL {
            // An entry does not store where it is: with no predecessor it heads a slot or is sorted.
            match self.levels.iter_mut().find(|level| level.head(level.tick(at)) == index) {
                Some(level) => level.set_head(level.tick(at), next),
                None => drop(self.sorted.remove(&(at, serial))),
            }
        }
        self.entries.remove(index)
    }

    /// Takes the earliest entry whose time is at or before `now`; equal times come out in the
    /// order of insertion.
    ///
    /// A call moves a bounded number of entries between levels, provided that the caller wakes at
    /// [`next_wake`](Self::next_wake). After a jump of the clock it also moves the slots that may
    /// hold the earliest entry.
    pub fn pop_due(&mut self, now: i64) -> Option<(i64, T)> {
        self.now = now;
        while let Some(level) = self.level_in_the_way() {
            self.move_down(level);
        }
        let due = self.sorted.first_entry().filter(|first| first.key().0 <= now);
        let due = due.map(|first| first.remove_entry());
        self.cascade(if due.is_some() { MOVES_WHEN_BUSY } else { MOVES_WHEN_IDLE });
        self.turn();
        let ((at, _), index) = due?;
        Some((at, self.entries.remove(index)?))
    }

    /// When to call [`pop_due`](Self::pop_due) next: never later than the earliest entry, and
    /// earlier when entries have to move down first. Once `pop_due(now)` has returned `None`, it
    /// is later than `now`.
    pub fn next_wake(&self) -> Option<i64> {
        let rested = self.now.saturating_add(CASCADE_PAUSE);
        let wake = |level: &Level| Some(level.cascade_at()?.max(rested).min(level.start()?));
        self.levels.iter().filter_map(wake).chain(self.first_sorted()).min()
    }

    fn first_sorted(&self) -> Option<i64> {
        self.sorted.first_key_value().map(|((at, _), _)| *at)
    }

    /// The level whose first slot may hold a due entry that precedes all the sorted ones.
    fn level_in_the_way(&self) -> Option<usize> {
        let starts = self.levels.iter().zip(0..);
        let (start, level) = starts.filter_map(|(level, n)| Some((level.start()?, n))).min()?;
        (start <= self.now && self.first_sorted().is_none_or(|at| start <= at)).then_some(level)
    }

    /// Makes up to `moves` of the moves that are owed, the lowest level's first.
    fn cascade(&mut self, moves: usize) {
        for _ in 0..moves {
            let owes = |level: &Level| level.cascade_at().is_some_and(|at| at <= self.now);
            let Some(level) = self.levels.iter().position(owes) else { return };
            self.move_down(level);
        }
    }

    fn turn(&mut self) {
        let mut below = self.now.saturating_add(SORTED_AHEAD);
        for level in &mut self.levels {
            below = level.turn(below);
        }
    }

    /// Moves one entry of a level's first slot to a lower level.
    fn move_down(&mut self, from: usize) {
        if from > 0 {
            self.turn();
        }
        let level = &mut self.levels[from];
        let Some(tick) = level.first() else { return };
        let index = level.head(tick);
        self.entries.unlink(index);
        level.set_head(tick, self.entries[index].next);
        self.place(index, from);
    }

    /// Files an entry in the first of the lowest `levels` levels that covers it, or else sorts it.
    fn place(&mut self, index: u32, levels: usize) {
        let at = self.entries[index].at;
        for level in &mut self.levels[..levels] {
            let tick = level.tick(at);
            if level.has_passed(tick) {
                break;
            }
            if level.covers(tick) {
                self.entries.link(index, level.head(tick));
                level.set_head(tick, index);
                return;
            }
        }
        self.entries.link(index, NIL);
        self.sorted.insert((at, self.entries[index].serial), index);
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel").field("now", &self.now).field("len", &self.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_and_a_handle_are_small() {
        assert_eq!(size_of::<slab::Entry<std::num::NonZeroU64>>(), 32);
        assert_eq!(size_of::<Option<Handle>>(), 8);
    }

    #[test]
    fn a_crowded_hour_is_sorted_before_it_is_due_and_never_all_at_once() {
        let (due, count) = (48 * HOUR, 20_000);
        let mut wheel = Wheel::new(0);
        for n in 0..count {
            wheel.insert(due, n);
        }
        while let Some(now) = wheel.next_wake().filter(|&now| now < due) {
            let before = wheel.sorted.len();
            assert_eq!(wheel.pop_due(now), None);
            assert!(wheel.sorted.len() - before <= MOVES_WHEN_IDLE);
            assert!(wheel.sorted.is_empty() || now >= due - SORTED_AHEAD);
        }
        assert_eq!(wheel.sorted.len(), count);
    }
}
