//! The instants of a job's schedule.

use std::sync::Arc;

use duely_proto::v1::schedule;
use duely_spec::Timetable;

use crate::state::{Definition, Job, State};
use crate::time::{Span, Time};

/// A schedule that has been read. None is kept between a job's instants, to save memory.
pub(crate) struct Instants {
    pub definition: Arc<Definition>,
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

pub(crate) fn jitter(definition: &Definition) -> Span {
    match Span::of(definition.spec.schedule.as_ref().and_then(|schedule| schedule.jitter)) {
        Span::ZERO => Span::ZERO,
        most => Span(duely_spec::jitter(&definition.namespace, &definition.spec.name, most.0)),
    }
}

/// The period of an `after_last` schedule.
pub(super) fn after_last(definition: &Definition) -> Option<Span> {
    match definition.spec.schedule.as_ref()?.kind.as_ref()? {
        schedule::Kind::AfterLast(period) => Some(Span::of(*period)),
        _ => None,
    }
}

impl Instants {
    /// `None` for a job without a schedule. The error says why the job is broken on this master.
    pub fn of(state: &State, job: &Job) -> Option<Result<Instants, Box<str>>> {
        Instants::anchored(state, job, job.anchor)
    }

    pub(super) fn anchored(
        state: &State,
        job: &Job,
        anchor: Time,
    ) -> Option<Result<Instants, Box<str>>> {
        let definition = job.current();
        let schedule = definition.spec.schedule.as_ref()?;
        let days = state.days(&definition.namespace, &schedule.calendar);
        Some(match Timetable::with_days(schedule, anchor.0, days) {
            Ok(timetable) => Ok(Instants { jitter: jitter(&definition), definition, timetable }),
            Err(cause) => Err(cause.to_string().into()),
        })
    }

    /// The job's first firing after `cursor`.
    pub fn next_firing(&self, job: &Job, cursor: Time) -> Option<Firing> {
        let from = Time(cursor.0.checked_add(1)?);
        let instant = match after_last(&self.definition) {
            None => self.after(cursor)?,
            // The next is not known until the one before has ended.
            Some(_) if cursor > job.cursor || !job.tally.active.is_empty() => return None,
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
    pub(super) fn count_between(&self, from: Time, until: Time) -> (u64, Option<Time>) {
        let (count, last) = self.timetable.count_between(from.0, until.0);
        (count, last.map(Time))
    }

    /// The next instant after `cursor`, if the calendar excludes it.
    pub fn excluded_next(&self, cursor: Time) -> Option<Time> {
        self.timetable.excluded_next(cursor.0).map(Time)
    }
}
