//! Runs that are due, and wait for earlier runs of their job to end.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::RunId;
use duely_proto::v1::{Overlap, Trigger};

use crate::state::{JobId, Run, State};
use crate::time::Time;

/// Runs of one job that go in order of due time. A backfill does not wait for the job's other runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Series {
    Regular(JobId),
    Backfill(JobId),
}

impl Series {
    pub fn both(job: JobId) -> [Series; 2] {
        [Series::Regular(job), Series::Backfill(job)]
    }

    pub fn of(run: &Run) -> Series {
        let job = run.definition.job;
        if run.trigger == Trigger::Backfill { Series::Backfill(job) } else { Series::Regular(job) }
    }
}

#[derive(Default)]
pub(crate) struct WaitingRuns {
    /// No series has an empty set.
    runs: BTreeMap<Series, BTreeSet<(Time, RunId)>>,
    /// The series whose first run may be free to go.
    changed: BTreeSet<Series>,
}

impl WaitingRuns {
    pub fn len(&self, series: Series) -> usize {
        self.runs.get(&series).map_or(0, BTreeSet::len)
    }

    /// The next to go comes first.
    pub fn of(&self, series: Series) -> impl Iterator<Item = RunId> {
        self.runs.get(&series).into_iter().flatten().map(|(_, id)| *id)
    }

    pub(super) fn contains(&self, id: RunId, run: &Run) -> bool {
        self.runs.get(&Series::of(run)).is_some_and(|runs| runs.contains(&(run.due, id)))
    }

    /// Each series' first run, and how many it has.
    pub fn firsts(&self) -> impl Iterator<Item = (RunId, usize)> {
        self.runs.values().filter_map(|runs| Some((runs.first()?.1, runs.len())))
    }

    /// Takes a run that has fallen due, if it has to wait. False if it can be activated.
    pub(super) fn add_if_blocked(&mut self, state: &State, id: RunId, run: &Run) -> bool {
        let series = Series::of(run);
        let keeps_order = !matches!(run.trigger, Trigger::Submit | Trigger::Child | Trigger::Event)
            || run.definition.spec.stateful;
        let is_blocked = must_wait(state, run) || (keeps_order && self.runs.contains_key(&series));
        if is_blocked {
            self.runs.entry(series).or_default().insert((run.due, id));
            self.changed.insert(series);
        }
        is_blocked
    }

    pub(super) fn remove(&mut self, id: RunId, run: &Run) {
        let series = Series::of(run);
        if let Some(waiting) = self.runs.get_mut(&series)
            && waiting.remove(&(run.due, id))
            && waiting.is_empty()
        {
            self.runs.remove(&series);
        }
    }

    /// One of the job's runs has ended, or the job has changed.
    pub(super) fn recheck(&mut self, job: JobId) {
        self.changed.extend(Series::both(job).into_iter().filter(|it| self.runs.contains_key(it)));
    }

    /// Takes out a run that need wait no longer. Activate it before asking for the next.
    pub(super) fn take_unblocked(&mut self, state: &State) -> Option<RunId> {
        loop {
            let first = self.of(*self.changed.first()?).next();
            let first = first.and_then(|id| Some((id, state.runs.get(&id)?)));
            if let Some((id, run)) = first.filter(|(_, run)| !must_wait(state, run)) {
                self.remove(id, run);
                return Some(id);
            }
            self.changed.pop_first();
        }
    }
}

fn must_wait(state: &State, run: &Run) -> bool {
    let Some(job) = state.jobs.get(&run.definition.job) else { return false };
    match run.trigger {
        // A run keeps its version, and so may use the state after its job has given it up.
        _ if job.spec().stateful || run.definition.spec.stateful => job.tally.activated() > 0,
        Trigger::Backfill => job.tally.backfills.len() >= run.extras().parallel.max(1) as usize,
        Trigger::Schedule => job.spec().overlap() != Overlap::Allow && !job.tally.active.is_empty(),
        _ => false,
    }
}
