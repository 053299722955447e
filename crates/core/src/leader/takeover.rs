//! Deriving timers and waiting tasks from the state, the most urgent first.
//!
//! Reading every schedule and run would keep a new leader of a million from starting anything for
//! seconds. It takes up at once only what may hold a permit, and the rest a slice at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use duely_proto::store::event::Kind;
use rand::Rng;

use crate::ahead::{MOST_AHEAD, Timing};
use crate::context::{Change, Context};
use crate::queues::Queues;
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::state::{JobId, Place};
use crate::steps::Waits;
use crate::tasks::Tasks;
use crate::time::{Clocks, Mono, Span, Time};
use crate::workers::Workers;

/// Far longer than the jobs take.
const SOON: Span = Span::secs(60);
/// Under a millisecond's work.
const JOBS_A_PASS: usize = 100;
/// So many timers cost as much as one run of a backlog.
const TIMERS_A_RUN: usize = 4;
/// For this long, workers are coming back and need the processor more. So the leader rests between
/// slices, unless a timer that it has yet to set is about due.
const RETURNING: Span = Span::millis(150);
const REST: Span = Span::millis(10);

/// The pages of one lane's runs that lack their timers, the one with the earliest first.
type Pages = BinaryHeap<Reverse<(Time, u64)>>;

/// What a new leader has yet to take up, beside the backlog that `tasks` keeps.
pub(super) struct Takeover {
    /// The next is last.
    jobs: Vec<JobId>,
    /// Of the batch lane and the fast lane.
    pages: [Pages; 2],
    /// `None` before the first slice of the backlog.
    next_slice: Option<Mono>,
    began: Mono,
    /// On the wall clock, so that a step of it which makes timers due also ends the rest.
    rest_began: Option<Time>,
}

impl Takeover {
    pub fn begin(
        cx: &mut Context,
        runs: &mut Runs,
        waits: &mut Waits,
        tasks: &mut Tasks,
    ) -> Takeover {
        if cx.state().identity == 0 {
            let identity = cx.rng().next_u64().max(1);
            cx.record(Kind::Founded(identity));
        }
        let (state, soon) = (cx.state().clone(), cx.wall() + SOON);
        let mut lines = state.agenda.lines().clone();
        for (id, run) in state.agenda.decoded().map(|id| (id, &state.runs[&id])) {
            if let Some(it) = run.queued() {
                lines.insert(Place::new((id, &run.definition), it.stage, it.priority, it.since));
            } else {
                waits.wind(cx, id);
                runs.adopt(cx, id, run, Change::RunInherited(id));
            }
        }
        tasks.inherit(lines);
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
        let pages = [false, true].map(|is_fast| state.agenda.pages(is_fast).map(Reverse).collect());
        Takeover { jobs, pages, next_slice: None, began: cx.mono(), rest_began: None }
    }

    pub fn is_done(&self, tasks: &Tasks) -> bool {
        self.has_set_timers() && !tasks.is_taking_up()
    }

    fn has_set_timers(&self) -> bool {
        self.jobs.is_empty() && self.pages.iter().all(Pages::is_empty)
    }

    pub fn next_work(&self, tasks: &Tasks, now: Clocks) -> Option<Mono> {
        let rested = self.rest_end(now.wall).map_or(now.mono, |end| now.mono_at(end));
        match self.has_set_timers() {
            true => tasks.is_taking_up().then(|| self.next_slice.unwrap_or(rested).max(rested)),
            false => Some(rested),
        }
    }

    /// `None` unless it rests now.
    pub fn rest_end(&self, now: Time) -> Option<Time> {
        self.rest_began.filter(|began| (*began..*began + REST).contains(&now)).map(|it| it + REST)
    }

    /// Call this after each slice.
    pub fn rest_if_early(&mut self, cx: &Context) {
        let job = self.jobs.last().and_then(|id| cx.state().jobs.get(id)?.next_due.if_set());
        let runs = self.pages.iter().filter_map(Pages::peek).map(|Reverse((time, _))| *time);
        let can_wait = runs.chain(job).all(|due| due > cx.wall() + REST + MOST_AHEAD);
        self.rest_began = (can_wait && cx.mono() - self.began < RETURNING).then(|| cx.wall());
    }

    /// Sets the timers of the next slice of jobs and runs.
    pub fn set_timers(
        &mut self,
        cx: &mut Context,
        schedules: &mut Schedules,
        runs: &mut Runs,
        waits: &mut Waits,
    ) {
        for id in self.jobs.drain(self.jobs.len().saturating_sub(JOBS_A_PASS)..).rev() {
            schedules.reload(cx, runs, id);
        }
        if self.jobs.is_empty() {
            self.jobs = Vec::new();
        }
        for (pages, is_fast) in self.pages.iter_mut().zip([false, true]) {
            let mut left = TIMERS_A_RUN * cx.config().takeover_slice;
            while left > 0
                && let Some(Reverse((_, page))) = pages.pop()
            {
                left = left.saturating_sub(set_timers_of(cx, runs, waits, page, is_fast).max(1));
            }
            // Runs must fall due in order, so no timer goes off before one that is not set yet.
            cx.hold_timers_after(is_fast, pages.peek().map(|Reverse((time, _))| *time));
            if pages.is_empty() {
                *pages = Pages::new();
            }
        }
    }

    /// Takes up the next slice of the runs that wait for a start.
    pub fn take_up_backlog(
        &mut self,
        cx: &mut Context,
        runs: &mut Runs,
        (tasks, queues, workers): (&mut Tasks, &mut Queues, &Workers),
    ) {
        if !tasks.is_taking_up() || self.next_slice.is_some_and(|next| next > cx.mono()) {
            return;
        }
        // A run that has expired must not start while its timer, which is a fast one, is held.
        let is_held = self.pages[1].peek().is_some_and(|Reverse((time, _))| *time <= cx.wall());
        // What has been put behind the backlog must not keep it from ever ending.
        let slice = if is_held { 0 } else { cx.config().takeover_slice + tasks.take_held_back() };
        for _ in 0..slice {
            let Some(id) = tasks.call_inherited(cx.state()) else { break };
            cx.pack_again(id);
            let Some(run) = cx.state().runs.get(&id).cloned() else { continue };
            // An operator may have ended it, and retried it since.
            if run.progress.is_some() {
                runs.adopt(cx, id, &run, Change::RunRead(id));
                tasks.take_up(cx, queues, workers, id);
            }
            if runs.without_worker().contains(&id) {
                runs.advance(cx, workers, id, Timing::WhenDue);
            }
        }
        let next = cx.mono() + Span(cx.config().takeover_pause);
        if self.next_slice.replace(next).is_none() && tasks.is_taking_up() {
            runs.assume_decided_ahead(cx);
        }
    }
}

/// Gives how many of the page's runs are of the lane and need a timer. A packed run stays packed.
fn set_timers_of(
    cx: &mut Context,
    runs: &mut Runs,
    waits: &mut Waits,
    page: u64,
    is_fast: bool,
) -> usize {
    let all = cx.state().runs.clone();
    let own = all.page(page).filter(|(_, run)| run.definition.is_fast() == is_fast);
    let mut count = 0;
    for (id, run) in own.filter(|(_, run)| run.timer().is_some()) {
        count += 1;
        if run.progress.is_some() {
            waits.wind(cx, id);
        } else if !runs.has_taken_up(id, run) {
            runs.adopt(cx, id, run, Change::RunInherited(id));
        }
    }
    count
}
