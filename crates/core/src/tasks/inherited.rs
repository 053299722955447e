//! The runs of a backlog that a new leader has yet to take up.
//!
//! They are taken up from the front of their lines, and any task that one of them could be ahead of
//! is put in those lines too. So no task that has an entry is behind one that has none.

use std::collections::BTreeMap;

use duely_proto::RunId;

use super::entry::{Arrival, Entry, Status};
use crate::state::{Lines, Owner, Place, QueueName, State};

#[derive(Default)]
pub(super) struct Inherited {
    lines: Lines,
    /// Queues take turns, and so do the lines of each one's highest level.
    last_queue: Option<QueueName>,
    last_owners: BTreeMap<QueueName, Owner>,
    /// The place whose turn it is.
    called: Option<Place>,
    /// How many runs have been put in the lines since this was last asked.
    added: usize,
    /// A pause may have been lifted, or a worker have come, since the takeover began.
    is_outdated: bool,
}

impl Inherited {
    pub fn new(lines: Lines) -> Inherited {
        Inherited { lines, ..Inherited::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn take_added(&mut self) -> usize {
        std::mem::take(&mut self.added)
    }

    pub fn outdate(&mut self) {
        self.is_outdated = true;
    }

    /// A `lock_timeout` must not count the time for which a task was kept from its lock.
    pub fn arrival(&self) -> Arrival<'static> {
        if self.is_outdated { Arrival::New } else { Arrival::Inherited }
    }

    /// Takes the next run out of the lines.
    pub fn call_next(&mut self, state: &State) -> Option<RunId> {
        let Some(level) = self.lines.level_after(self.last_queue.take()) else {
            *self = Inherited::default();
            return None;
        };
        let queue = level.queue.clone();
        let mut place = self.lines.first_after(level, self.last_owners.get(&queue).copied())?;
        self.last_owners.insert(queue.clone(), place.owner);
        self.last_queue = Some(queue);
        let is_gated = place.owner.is_none_or(|job| {
            let spec = state.jobs.get(&job).map(|job| job.spec());
            spec.is_some_and(|it| it.concurrency > 0 || it.per_worker > 0 || it.rate.is_some())
        });
        // One that is ahead at a gate goes in its stead, whatever its own queue holds. Otherwise the
        // fast lane and a higher priority could wait for each other.
        if is_gated && let Some(ahead) = self.lines.first_ahead_of(&place, true) {
            place = ahead;
        }
        self.lines.remove(&place);
        Some(self.called.insert(place).run)
    }

    /// Puts the run of a task that is about to ask for its gates in the lines, if it must wait there.
    pub fn holds_back(&mut self, entry: &Entry) -> bool {
        if self.lines.is_empty() || entry.status != Status::AtGate || entry.is_under_way() {
            return false;
        }
        let (rank, at) = (entry.rank, entry.rank.at);
        let run = (at.run, &*entry.definition);
        let place = Place::new(run, at.task.stage(), rank.priority.0, rank.since);
        let is_behind = self.called.as_ref() != Some(&place)
            && (self.lines.has_above(&place.level)
                || self.lines.first_ahead_of(&place, entry.holds_gates()).is_some());
        if is_behind {
            self.added += usize::from(self.lines.insert(place));
        }
        is_behind
    }
}
