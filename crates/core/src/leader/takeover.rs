//! Deriving timers and waiting tasks from the state, the most urgent first.
//!
//! Reading every schedule would keep a new leader of a million jobs from starting anything for
//! seconds. It takes up at once only what is under way or soon due, and the rest a slice at a time.

use std::ops::RangeInclusive;

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use rand::Rng;

use crate::context::{Change, Context};
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::state::{JobId, Run};
use crate::steps::Waits;
use crate::time::{Span, Time};

/// Far longer than the rest takes.
const SOON: Span = Span::secs(60);
/// Each is under a millisecond's work.
const JOBS_A_PASS: usize = 100;
const RUNS_A_PASS: usize = 2_000;

/// What a new leader has yet to take up.
#[derive(Default)]
pub(super) struct Takeover {
    /// The next is last.
    jobs: Vec<JobId>,
    /// Of these, those that are due after `soon`, or that wait until after it.
    runs: Option<RangeInclusive<RunId>>,
    soon: Time,
}

impl Takeover {
    pub fn begin(cx: &mut Context, runs: &mut Runs, waits: &mut Waits) -> Takeover {
        if cx.state().identity == 0 {
            let identity = cx.rng().next_u64().max(1);
            cx.record(Kind::Founded(identity));
        }
        let (state, soon) = (cx.state().clone(), cx.wall() + SOON);
        for (id, run) in state.runs.iter().filter(|(_, run)| !can_wait(run, soon)) {
            adopt(cx, runs, waits, id, run);
        }
        // The last leader's times only set the order: this one reads each schedule for itself.
        let (mut jobs, mut urgent) = (Vec::with_capacity(state.jobs.len()), Vec::new());
        for (id, job) in &state.jobs {
            match job.next_due.if_set() {
                Some(due) if due <= soon => urgent.push((due, *id)),
                _ => jobs.push(*id),
            }
        }
        urgent.sort_unstable();
        jobs.extend(urgent.into_iter().rev().map(|(_, id)| id));
        let runs = state.runs.iter().next_back().map(|(last, _)| RunId::MIN..=last);
        Takeover { jobs, runs, soon }
    }

    pub fn is_done(&self) -> bool {
        self.jobs.is_empty() && self.runs.is_none()
    }

    /// Takes up the next slice.
    pub fn proceed(
        &mut self,
        cx: &mut Context,
        schedules: &mut Schedules,
        runs: &mut Runs,
        waits: &mut Waits,
    ) {
        if self.is_done() {
            return;
        }
        for id in self.jobs.drain(self.jobs.len().saturating_sub(JOBS_A_PASS)..).rev() {
            schedules.reload(cx, runs, id);
        }
        if let Some(range) = self.runs.take() {
            let (all, last) = (cx.state().runs.clone(), *range.end());
            let mut rest = all.between(*range.start(), last);
            for (id, run) in rest.by_ref().take(RUNS_A_PASS) {
                if can_wait(run, self.soon) && (run.is_waiting() || !runs.has_timer(id)) {
                    adopt(cx, runs, waits, id, run);
                }
            }
            self.runs = rest.next().map(|(next, _)| next..=last);
        }
        if self.is_done() {
            // This frees the list of jobs.
            *self = Takeover::default();
        }
    }
}

/// Whether the run needs nothing of the leader until after `soon`.
fn can_wait(run: &Run, soon: Time) -> bool {
    match run.summary() {
        Some(summary) => summary.deadline.if_set().is_none_or(|deadline| deadline > soon),
        None => run.progress.is_none() && run.due > soon,
    }
}

/// A packed run needs only its timer, and stays packed.
fn adopt(cx: &mut Context, runs: &mut Runs, waits: &mut Waits, id: RunId, run: &Run) {
    if run.progress.is_some() {
        waits.wind(cx, id);
    }
    if run.summary().is_none() {
        runs.adopt(cx, id, run, Change::RunInherited(id));
    }
}
