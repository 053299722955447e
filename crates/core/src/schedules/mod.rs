//! Schedules: each instant becomes one run, or goes on record as skipped or missed.

mod backfill;
mod firing;
mod instants;
mod skips;

use std::collections::BTreeMap;

pub(crate) use backfill::backfill;
use duely_proto::store::JobWound;
use duely_proto::store::event::Kind;
use firing::{fire_ahead, fire_due, upcoming};
use instants::after_last;
pub(crate) use instants::{Instants, jitter};
pub(crate) use skips::{advance_cursor, skip_paused};

use crate::context::{Context, Timer, TimerHandle};
use crate::io::Notice;
use crate::runs::{Runs, look_at};
use crate::state::JobId;
use crate::time::Time;

#[derive(Default)]
pub(crate) struct Schedules {
    timers: BTreeMap<JobId, TimerHandle>,
    /// Why each of these jobs cannot fire here, such as a zone that this master does not know.
    broken: BTreeMap<JobId, Box<str>>,
}

fn read(cx: &Context, id: JobId) -> Option<Result<Instants, Box<str>>> {
    Instants::of(cx.state(), cx.state().jobs.get(&id)?)
}

impl Schedules {
    pub fn broken(&self) -> &BTreeMap<JobId, Box<str>> {
        &self.broken
    }

    /// Reads the job's schedule anew.
    pub fn reload(&mut self, cx: &mut Context, runs: &Runs, id: JobId) {
        self.broken.remove(&id);
        match read(cx, id) {
            Some(Ok(instants)) => return self.await_next(cx, runs, &instants),
            Some(Err(cause)) => {
                let current = cx.state().jobs[&id].current();
                let (namespace, job) = (current.namespace.to_string(), current.spec.name.clone());
                cx.notice(Notice::JobBroken { namespace, job, cause: cause.to_string() });
                self.broken.insert(id, cause);
            }
            None => {}
        }
        cx.cancel_timer(self.timers.remove(&id));
    }

    pub fn nearly_due(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        let Some(Ok(instants)) = read(cx, id) else { return };
        let Some(next) = upcoming(cx.state(), runs, &instants) else { return };
        match fire_ahead(cx, runs, &instants, next) {
            true => self.await_next(cx, runs, &instants),
            false => self.set_timer(cx, &instants, next.due, Timer::JobDue(id)),
        }
    }

    /// Accounts for some of the job's instants that are due. Its timer brings the rest.
    pub fn due(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        if let Some(Ok(instants)) = read(cx, id) {
            fire_due(cx, runs, &instants);
            self.await_next(cx, runs, &instants);
        }
    }

    /// Accounts for all of the job's instants that are due.
    pub fn catch_up(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        let Some(Ok(instants)) = read(cx, id) else { return };
        while upcoming(cx.state(), runs, &instants).is_some_and(|next| next.due <= cx.wall()) {
            fire_due(cx, runs, &instants);
            self.await_next(cx, runs, &instants);
        }
    }

    /// Accounts for the instants up to now under the schedule as it stands, so that a change to it
    /// neither loses one nor fires one in the past.
    pub fn prepare_for_change(&mut self, cx: &mut Context, runs: &mut Runs, id: JobId) {
        self.catch_up(cx, runs, id);
        let Some(job) = cx.state().jobs.get(&id) else { return };
        // An instant that has passed, but whose jitter has not, is still to come.
        let until = cx.wall() - jitter(&job.current());
        if job.pause_note.is_some() {
            skip_paused(cx, id);
        } else if job.cursor < until {
            advance_cursor(cx, id, until, None);
        }
    }

    /// An `after_last` schedule moves whenever one of its job's runs ends.
    pub fn run_ended(&mut self, cx: &mut Context, runs: &Runs, id: JobId) {
        if cx.state().jobs.get(&id).is_some_and(|job| after_last(&job.current()).is_some())
            && let Some(Ok(instants)) = read(cx, id)
        {
            self.await_next(cx, runs, &instants);
        }
    }

    /// Sets the job's timer for a little before its next run is due.
    fn await_next(&mut self, cx: &mut Context, runs: &Runs, instants: &Instants) {
        let id = instants.definition.job;
        let due = upcoming(cx.state(), runs, instants).map(|next| next.due);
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
