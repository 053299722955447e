//! The standing claims of direct workers, which wait here until there is a task for them.
//!
//! Thousands of workers may wait on one queue, so a pass does not ask them all. It asks those that
//! have just claimed, and then the others in turn until each newly ready task has had its chance.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::state::WorkerId;

/// The direct workers of one queue that have a standing claim.
#[derive(Default)]
pub(super) struct Standing {
    workers: BTreeSet<WorkerId>,
    /// Those that have claimed since the last pass.
    new: BTreeSet<WorkerId>,
    /// Whose turn it was last.
    last: Option<WorkerId>,
    /// How many tasks the queue had made ready by the last pass. `None` asks for a full pass.
    seen: Option<u64>,
}

impl Standing {
    pub fn add(&mut self, id: WorkerId) {
        self.workers.insert(id);
        self.new.insert(id);
    }

    pub fn remove(&mut self, id: WorkerId) {
        self.workers.remove(&id);
        self.new.remove(&id);
    }

    /// Has the next pass ask everyone, since a worker may have come to suit a task that waits.
    pub fn ask_all(&mut self) {
        self.seen = None;
    }

    /// Calls `serve`, which gives a worker one task if it can, for as long as that may succeed.
    /// `made_ready` counts every task that the queue has had ready.
    pub fn pass(&mut self, made_ready: u64, mut serve: impl FnMut(WorkerId) -> Served) {
        let mut owed = self.seen.replace(made_ready).map_or(u64::MAX, |seen| made_ready - seen);
        let (mut new, mut misses) = (Vec::from_iter(std::mem::take(&mut self.new)), 0);
        while owed > 0
            && misses < self.workers.len()
            && let Some(id) = self.next()
        {
            match serve(id) {
                Served::NothingReady => return,
                Served::NotThisWorker => misses += 1,
                Served::Task { has_more_claims } => {
                    (owed, misses) = (owed - 1, 0);
                    if !has_more_claims {
                        self.workers.remove(&id);
                    }
                }
            }
            self.last = Some(id);
        }
        // A new claim may also suit a task that has been ready for longer.
        while !new.is_empty() {
            new.retain(|id| match serve(*id) {
                Served::Task { has_more_claims: true } => true,
                Served::Task { has_more_claims: false } => {
                    self.workers.remove(id);
                    false
                }
                Served::NothingReady | Served::NotThisWorker => false,
            });
        }
    }

    fn next(&self) -> Option<WorkerId> {
        let from = self.last.map_or(Bound::Unbounded, Bound::Excluded);
        self.workers.range((from, Bound::Unbounded)).next().or(self.workers.first()).copied()
    }
}

/// What came of asking one worker.
pub(super) enum Served {
    Task { has_more_claims: bool },
    NotThisWorker,
    NothingReady,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a pass in which `ready` tasks suit every worker but the first, and gives who was asked.
    fn asked(standing: &mut Standing, made_ready: u64, mut ready: u32) -> Vec<u64> {
        let mut asked = Vec::new();
        standing.pass(made_ready, |WorkerId(id)| {
            asked.push(id);
            if id == 1 || ready == 0 {
                return Served::NotThisWorker;
            }
            ready -= 1;
            Served::Task { has_more_claims: true }
        });
        asked
    }

    #[test]
    fn workers_take_turns_and_a_task_that_suits_none_does_not_have_all_asked_again() {
        let mut standing = Standing::default();
        (1..=4).for_each(|id| standing.add(WorkerId(id)));
        asked(&mut standing, 0, 0);
        assert_eq!(asked(&mut standing, 2, 2), [1, 2, 3]);
        assert_eq!(asked(&mut standing, 3, 1), [4]);
        assert_eq!(asked(&mut standing, 4, 0), [1, 2, 3, 4]);
        assert!(asked(&mut standing, 4, 0).is_empty());
        standing.ask_all();
        assert_eq!(asked(&mut standing, 4, 0), [1, 2, 3, 4]);
    }
}
