//! Paces the runs that other runs lead to, for jobs with branches.
//!
//! Such a run can end with no attempt, and lead to more at once. Unpaced, a cycle of follow-ups
//! that multiply would never let the leader do anything else.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::RunId;

use crate::state::JobId;
use crate::time::{Mono, Span};

const PERIOD: Span = Span::millis(10);
/// For each job.
const RUNS_A_PERIOD: usize = 100;

#[derive(Default)]
pub(crate) struct Chains {
    period_ends: Option<Mono>,
    /// How many of each job's runs have gone on in this period.
    passed: BTreeMap<JobId, usize>,
    /// No job has an empty set.
    put_off: BTreeMap<JobId, BTreeSet<RunId>>,
}

impl Chains {
    /// Whether the run may go on now. If not, `release` gives it later.
    pub fn lets_pass(&mut self, now: Mono, job: JobId, id: RunId) -> bool {
        self.period_ends.get_or_insert(now + PERIOD);
        let passed = self.passed.entry(job).or_default();
        if *passed == RUNS_A_PERIOD {
            self.put_off.entry(job).or_default().insert(id);
            return false;
        }
        *passed += 1;
        true
    }

    /// Begins a new period if it is time, and gives the oldest runs of each job.
    pub fn release(&mut self, now: Mono) -> Vec<RunId> {
        if self.period_ends.is_none_or(|end| now < end) {
            return Vec::new();
        }
        self.passed.clear();
        let mut released = Vec::new();
        self.put_off.retain(|job, runs| {
            self.passed.insert(*job, runs.len().min(RUNS_A_PERIOD));
            released.extend(std::iter::from_fn(|| runs.pop_first()).take(RUNS_A_PERIOD));
            !runs.is_empty()
        });
        self.period_ends = (!released.is_empty()).then(|| now + PERIOD);
        released
    }

    pub fn next_release(&self) -> Option<Mono> {
        self.period_ends.filter(|_| !self.put_off.is_empty())
    }

    /// How many of the job's runs are put off, if this is one of them.
    pub fn put_off_with(&self, job: JobId, id: RunId) -> Option<usize> {
        self.put_off.get(&job).filter(|runs| runs.contains(&id)).map(BTreeSet::len)
    }

    pub fn forget(&mut self, job: JobId, id: RunId) {
        if self.put_off.get_mut(&job).is_some_and(|runs| runs.remove(&id) && runs.is_empty()) {
            self.put_off.remove(&job);
        }
    }
}
