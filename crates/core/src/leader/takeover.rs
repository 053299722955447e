//! Deriving timers and lines from the state, the most urgent first.
//!
//! Reading every schedule would keep a new leader of a million jobs from starting anything for
//! seconds. It takes up at once only what is under way or soon due, and the rest a slice at a time.

use std::ops::RangeInclusive;

use duely_proto::RunId;
use duely_proto::time::SECOND;

use super::Leader;
use crate::state::JobId;

/// Far longer than the rest takes.
const SOON: i64 = 60 * SECOND;
/// Each is under a millisecond's work.
const JOBS_A_PASS: usize = 100;
const RUNS_A_PASS: usize = 2_000;

/// What a new leader has yet to take up.
#[derive(Default)]
pub(super) struct Inheritance {
    /// The next is last.
    jobs: Vec<JobId>,
    /// Of these, the pending runs that are due after `soon`.
    runs: Option<RangeInclusive<RunId>>,
    soon: i64,
}

impl Inheritance {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.runs.is_none()
    }
}

impl Leader {
    pub(super) fn inherit(&mut self) {
        let (state, soon) = (self.state.clone(), self.now.wall + SOON);
        self.line.is_inheriting = true;
        for (id, run) in state.runs.iter() {
            if run.progress.is_some() || run.due <= soon {
                self.adopt_run(id, run);
            }
        }
        self.line.is_inheriting = false;
        // The last leader's times only set the order: this one reads each schedule for itself.
        let (mut jobs, mut urgent) = (Vec::with_capacity(state.jobs.len()), Vec::new());
        for (id, job) in &state.jobs {
            match job.next_due {
                due @ 1.. if due <= soon => urgent.push((due, *id)),
                _ => jobs.push(*id),
            }
        }
        urgent.sort_unstable();
        jobs.extend(urgent.into_iter().rev().map(|(_, id)| id));
        let runs = state.runs.iter().next_back().map(|(last, _)| RunId::MIN..=last);
        self.inheritance = Inheritance { jobs, runs, soon };
        self.inherit_more();
    }

    pub(super) fn inherit_more(&mut self) {
        if self.inheritance.is_empty() {
            return;
        }
        let jobs = &mut self.inheritance.jobs;
        for id in jobs.split_off(jobs.len().saturating_sub(JOBS_A_PASS)).into_iter().rev() {
            self.set_clock(id);
        }
        if let Some(range) = self.inheritance.runs.take() {
            let (runs, last) = (self.state.runs.clone(), *range.end());
            let mut rest = runs.between(*range.start(), last);
            for (id, run) in rest.by_ref().take(RUNS_A_PASS) {
                let is_left = run.progress.is_none() && run.due > self.inheritance.soon;
                if is_left && !self.run_alarms.contains_key(&id) {
                    self.adopt_run(id, run);
                }
            }
            self.inheritance.runs = rest.next().map(|(next, _)| next..=last);
        }
        if self.inheritance.is_empty() {
            self.inheritance = Inheritance::default();
        }
    }
}
