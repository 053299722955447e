//! Schedules: each instant becomes one run, or goes on record as skipped or missed.

mod backfill;
mod firing;
mod instants;
mod maintenance;
mod rerun;
mod skips;

use std::collections::BTreeMap;

pub(crate) use backfill::backfill;
use duely_proto::store::JobWound;
use duely_proto::store::event::Kind;
use firing::{fire_ahead, fire_due, upcoming};
use instants::Firing;
pub(crate) use instants::Instants;
pub(crate) use maintenance::are_of_maintenance;
pub(crate) use rerun::rerun;
use skips::advance_cursor;
pub(crate) use skips::skip_paused;

use crate::context::{Context, Timer, TimerHandle};
use crate::io::Notice;
use crate::runs::{Runs, look_again_at, look_at};
use crate::state::JobId;
use crate::time::Time;

#[derive(Default)]
pub(crate) struct Schedules {
    timers: BTreeMap<JobId, TimerHandle>,
    /// Why each of these jobs cannot fire here, such as a zone that this master does not know.
    broken: BTreeMap<JobId, Box<str>>,
}

/// None for a job that has been deleted.
fn read(cx: &Context, id: JobId) -> Result<Vec<Instants>, Box<str>> {
    cx.state().jobs.get(&id).map_or(Ok(Vec::new()), |job| Instants::of(cx.state(), job))
}

/// The first firing of any of a job's schedules.
fn earliest<'a>(cx: &Context, runs: &Runs, all: &'a [Instants]) -> Option<(&'a Instants, Firing)> {
    let next = all.iter().filter_map(|it| Some((it, upcoming(cx.state(), runs, it)?)));
    next.min_by_key(|(_, firing)| firing.due)
}

impl Schedules {
    pub fn broken(&self) -> &BTreeMap<JobId, Box<str>> {
        &self.broken
    }

    /// Reads the job's schedule anew.
    pub fn reload(&mut self, cx: &mut Context, runs: &Runs, id: JobId) {
        self.broken.remove(&id);
        match read(cx, id) {
            Ok(all) if all.is_empty() => {}
            Ok(all) => return self.await_next(cx, runs, &all),
            Err(cause) => {
                let current = cx.state().jobs[&id].current();
                let (namespace, job) = (current.namespace.to_string(), current.spec.name.clone());
                cx.notice(Notice::JobBroken { namespace, job, cause: cause.to_string() });
                self.broken.insert(id, cause);
            }
        }
        cx.cancel_timer(self.timers.remove(&id));
    }

    pub fn nearly_due(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        let all = read(cx, id).unwrap_or_default();
        let Some((instants, next)) = earliest(cx, runs, &all) else { return };
        if fire_ahead(cx, runs, instants, next) {
            return self.await_next(cx, runs, &all);
        }
        match look_again_at(&instants.definition, next.due, cx.wall()) {
            Some(at) => self.set_timer(cx, instants, at, Timer::JobNearlyDue(id)),
            None => self.set_timer(cx, instants, next.due, Timer::JobDue(id)),
        }
    }

    /// Accounts for some of the job's instants that are due. Its timer brings the rest.
    pub fn due(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        let all = read(cx, id).unwrap_or_default();
        all.iter().for_each(|instants| fire_due(cx, runs, instants));
        self.await_next(cx, runs, &all);
    }

    /// Accounts for all of the job's instants that are due.
    pub fn catch_up(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        let all = read(cx, id).unwrap_or_default();
        while let Some((instants, _)) =
            earliest(cx, runs, &all).filter(|(_, it)| it.due <= cx.wall())
        {
            fire_due(cx, runs, instants);
            self.await_next(cx, runs, &all);
        }
    }

    /// Accounts for the instants up to now under the schedules as they stand, so that a change to
    /// them neither loses one nor fires one in the past.
    pub fn prepare_for_change(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        self.catch_up(cx, runs, id);
        let Some(job) = cx.state().jobs.get(&id).cloned() else { return };
        if job.pause_note.is_some() {
            return skip_paused(cx, id);
        }
        for index in 0..job.spec().all_schedules().len().max(1) {
            // An instant that has passed, but whose jitter has not, is still to come.
            let until = cx.wall() - job.current().jitter(index);
            if job.cursor(index).at < until {
                advance_cursor(cx, (id, index), until, None);
            }
        }
    }

    /// An `after_last` schedule moves whenever one of its job's runs ends.
    pub fn run_ended(&mut self, cx: &mut Context, runs: &Runs, id: JobId) {
        if cx.state().jobs.get(&id).is_some_and(|job| job.current().after_last().is_some()) {
            self.await_next(cx, runs, &read(cx, id).unwrap_or_default());
        }
    }

    /// Sets the job's timer for a little before its next run is due.
    fn await_next(&mut self, cx: &mut Context, runs: &Runs, all: &[Instants]) {
        let Some(instants) = all.first() else { return };
        let id = instants.definition.job;
        let due = earliest(cx, runs, all).map(|(_, next)| next.due);
        match due {
            Some(due) if due > cx.wall() => {
                self.set_timer(
                    cx,
                    instants,
                    look_at(&instants.definition, due),
                    Timer::JobNearlyDue(id),
                );
            }
            Some(due) => self.set_timer(cx, instants, due, Timer::JobDue(id)),
            None => cx.cancel_timer(self.timers.remove(&id)),
        }
        let due = due.unwrap_or(Time::UNSET);
        if cx.state().jobs[&id].next_due != due {
            cx.record(Kind::JobWound(JobWound { id: id.0, due_us: due.0 }));
        }
    }

    fn set_timer(&mut self, cx: &mut Context, instants: &Instants, at: Time, timer: Timer) {
        let timer = cx.set_timer(instants.definition.is_fast(), at, timer);
        cx.cancel_timer(self.timers.insert(instants.definition.job, timer));
    }
}
