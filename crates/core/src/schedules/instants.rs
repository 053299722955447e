//! The instants of a job's schedules.

use std::sync::Arc;

use duely_proto::v1::Schedule;
use duely_spec::Timetable;

use crate::state::{Definition, Job, State};
use crate::time::{Span, Time};

/// A schedule that has been read. None is kept between a job's instants, to save memory.
pub(crate) struct Instants {
    pub definition: Arc<Definition>,
    /// Which of its job's schedules it is.
    pub index: usize,
    /// How long after each instant its run is due.
    pub jitter: Span,
    timetable: Timetable,
}

/// An instant, and when its run is due.
#[derive(Clone, Copy)]
pub(crate) struct Firing {
    pub instant: Time,
    pub due: Time,
}

impl Instants {
    /// One for each of the job's schedules. The error says why the job is broken on this master.
    pub fn of(state: &State, job: &Job) -> Result<Vec<Instants>, Box<str>> {
        let definition = job.current();
        let read = |index| Instants::anchored(state, definition.clone(), index, job.anchor);
        (0..definition.spec.all_schedules().len()).map(read).collect()
    }

    pub(super) fn anchored(
        state: &State,
        definition: Arc<Definition>,
        index: usize,
        anchor: Time,
    ) -> Result<Instants, Box<str>> {
        let schedule = &definition.spec.all_schedules()[index];
        let days = state.days(&definition.namespace, &schedule.calendar);
        let timetable =
            Timetable::with_days(schedule, anchor.0, days).map_err(|it| it.to_string())?;
        Ok(Instants { jitter: definition.jitter(index), definition, index, timetable })
    }

    pub fn schedule(&self) -> &Schedule {
        &self.definition.spec.all_schedules()[self.index]
    }

    /// Every instant up to this one is accounted for.
    pub fn cursor(&self, job: &Job) -> Time {
        job.cursor(self.index).at
    }

    /// The schedule's first firing after `cursor`.
    pub fn next_firing(&self, job: &Job, cursor: Time) -> Option<Firing> {
        let from = Time(cursor.0.checked_add(1)?);
        let instant = match self.definition.after_last() {
            None => self.after(cursor)?,
            // The next is not known until the one before has ended.
            Some(_) if cursor > self.cursor(job) || !job.tally.active.is_empty() => return None,
            Some(period) => {
                let earliest = job.last_end.if_set().map_or(from, |end| from.max(end + period));
                Time(self.timetable.earliest(earliest.0)?)
            }
        };
        Some(Firing { instant, due: instant + self.jitter })
    }

    pub(super) fn after(&self, time: Time) -> Option<Time> {
        self.timetable.next_after(time.0).map(Time)
    }

    /// How many instants lie after `from` and up to `until`, and the last of them.
    pub fn count_between(&self, from: Time, until: Time) -> (u64, Option<Time>) {
        let (count, last) = self.timetable.count_between(from.0, until.0);
        (count, last.map(Time))
    }

    /// The next instant after `cursor`, if the calendar excludes it.
    pub fn excluded_next(&self, cursor: Time) -> Option<Time> {
        self.timetable.excluded_next(cursor.0).map(Time)
    }
}
