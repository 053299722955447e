//! Runs that wait for a start, in lines that a new leader can read from the front.
//!
//! A line holds only runs that differ in nothing but their wait, as far as a queue's order goes. So
//! its first run tells whether any in it could be ahead of some other task.

use std::cmp::Reverse;
use std::ops::Bound::{Excluded, Unbounded};

use duely_proto::RunId;
use imbl::{OrdMap, OrdSet};

use super::definition::Definition;
use super::ids::{JobId, Name};
use crate::time::Time;

/// A namespace and one of its queues.
pub(crate) type QueueName = (Name, Name);
/// Whose line it is. Jobs with a lock or a shared limit have none of their own, since they may wait
/// for each other.
pub(crate) type Owner = Option<JobId>;

/// Within a queue, lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Level {
    pub queue: QueueName,
    is_batch: bool,
    priority: Reverse<i32>,
}

impl Level {
    fn highest(queue: QueueName) -> Level {
        Level { queue, is_batch: false, priority: Reverse(i32::MAX) }
    }

    fn lowest(queue: QueueName) -> Level {
        Level { queue, is_batch: true, priority: Reverse(i32::MIN) }
    }
}

/// Where a run stands, for one of its tasks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub level: Level,
    pub owner: Owner,
    since: Time,
    pub run: RunId,
}

impl Place {
    pub fn new(
        (run, definition): (RunId, &Definition),
        stage: usize,
        priority: i32,
        since: Time,
    ) -> Place {
        let queue = (definition.namespace.clone(), definition.plan(stage).queue.into());
        let level = Level { queue, is_batch: !definition.is_fast(), priority: Reverse(priority) };
        let mut plans = (0..definition.stages()).map(|stage| definition.plan(stage));
        let shares = plans.any(|plan| !plan.lock.is_empty() || !plan.limit.is_empty());
        Place { level, owner: (!shares).then_some(definition.job), since, run }
    }

    /// As at a gate.
    fn rank(&self) -> (Reverse<i32>, Time, RunId) {
        (self.level.priority, self.since, self.run)
    }
}

/// No level or line is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lines(OrdMap<Level, OrdMap<Owner, OrdSet<(Time, RunId)>>>);

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// False if it was there.
    pub fn insert(&mut self, Place { level, owner, since, run }: Place) -> bool {
        let line = self.0.entry(level).or_default().entry(owner).or_default();
        line.insert((since, run)).is_none()
    }

    pub fn remove(&mut self, Place { level, owner, since, run }: &Place) {
        let Some(lines) = self.0.get_mut(level) else { return };
        let Some(line) = lines.get_mut(owner) else { return };
        line.remove(&(*since, *run));
        if line.is_empty() {
            lines.remove(owner);
        }
        if lines.is_empty() {
            self.0.remove(level);
        }
    }

    /// Whether its queue has a run of a faster lane or a higher priority.
    pub fn has_above(&self, level: &Level) -> bool {
        self.0.range(Level::highest(level.queue.clone())..level.clone()).next().is_some()
    }

    /// The first run that is ahead of this place in its own line. At a gate, so is one in any other
    /// line of its owner.
    pub fn first_ahead_of(&self, place: &Place, is_gated: bool) -> Option<Place> {
        let first = match is_gated {
            false => self.first(&place.level, place.owner),
            true => {
                let namespace = &place.level.queue.0;
                let from = self.0.range(Level::highest((namespace.clone(), "".into()))..);
                let levels = from.take_while(|(level, _)| level.queue.0 == *namespace);
                levels.filter_map(|(it, _)| self.first(it, place.owner)).min_by_key(Place::rank)
            }
        };
        first.filter(|first| first.rank() < place.rank())
    }

    /// The highest level of the queue that comes after this one, going round.
    pub fn level_after(&self, queue: Option<QueueName>) -> Option<&Level> {
        let later = |queue| self.0.range((Excluded(Level::lowest(queue)), Unbounded)).next();
        queue.and_then(later).map(|(level, _)| level).or_else(|| self.0.keys().next())
    }

    /// The first run of the level's line that comes after this owner's, going round.
    pub fn first_after(&self, level: &Level, owner: Option<Owner>) -> Option<Place> {
        let lines = self.0.get(level)?;
        let later = owner.and_then(|owner| lines.range((Excluded(owner), Unbounded)).next());
        self.first(level, *later.map(|(owner, _)| owner).or_else(|| lines.keys().next())?)
    }

    fn first(&self, level: &Level, owner: Owner) -> Option<Place> {
        let &(since, run) = self.0.get(level)?.get(&owner)?.get_min()?;
        Some(Place { level: level.clone(), owner, since, run })
    }
}
