//! The instants of a schedule, within its start, its end and its calendar.

use std::sync::Arc;

use duely_proto::limits::MIN_PERIOD_US;
use duely_proto::time::Micros;
use duely_proto::v1::schedule::Kind;
use duely_proto::v1::{Calendar, Schedule};
use duely_schedule::{Cron, Days, Dialect, END_OF_TIME, Zone};

use crate::calendar::calendar_days;
use crate::error::clip;
use crate::rules::{check_span, check_time};
use crate::{Invalid, format_duration, format_time};

/// A search ends after this many tries in a row on excluded weekdays, beyond the calendar's last
/// date: such a schedule only ever falls on those weekdays.
const CLOSED_TRIES: u32 = 1000;

/// When a schedule fires. Jitter is not applied: see [`jitter`].
#[derive(Clone, Debug)]
pub struct Timetable {
    pattern: Pattern,
    zone: Zone,
    /// The first and the last time that may fire.
    start: i64,
    end: i64,
    days: Option<Arc<Days>>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Cron(Cron),
    /// `start`, and each period after it.
    Every(i64),
    At(i64),
    AfterLast,
}

impl Timetable {
    /// `every` first fires one period after `anchor`, or at `start` if the schedule has one.
    /// A schedule that names a calendar is refused without it.
    pub fn new(
        schedule: &Schedule,
        anchor: i64,
        calendar: Option<&Calendar>,
    ) -> Result<Timetable, Invalid> {
        let days = calendar.map(calendar_days).transpose();
        let days = days.map_err(|invalid| Invalid::new("schedule.calendar", invalid))?;
        Timetable::with_days(schedule, anchor, days.map(Arc::new))
    }

    /// Like [`Timetable::new`], with the result of [`calendar_days`], which many can share.
    pub fn with_days(
        schedule: &Schedule,
        anchor: i64,
        days: Option<Arc<Days>>,
    ) -> Result<Timetable, Invalid> {
        if days.is_none() && !schedule.calendar.is_empty() {
            let cause = format!("there is no calendar `{}`", clip(&schedule.calendar));
            return Err(Invalid::new("schedule.calendar", cause));
        }
        let plain = Timetable::without_calendar(schedule, anchor);
        Ok(Timetable { days, ..plain.map_err(|invalid| invalid.within("schedule"))? })
    }

    pub(crate) fn without_calendar(schedule: &Schedule, anchor: i64) -> Result<Self, Invalid> {
        let zone = zone_of(schedule).map_err(|error| Invalid::new("timezone", error))?;
        let mut start = schedule.start.map_or(Ok(0), |time| check_time("start", time))?;
        let end = schedule.end.map_or(Ok(END_OF_TIME), |time| check_time("end", time))?;
        let cron = |field, text, dialect| {
            Cron::parse(text, dialect)
                .map(Pattern::Cron)
                .map_err(|error| Invalid::new(field, error))
        };
        let pattern = match &schedule.kind {
            Some(Kind::Cron(text)) => cron("cron", text, Dialect::Unix)?,
            Some(Kind::Quartz(text)) => cron("quartz", text, Dialect::Quartz)?,
            Some(Kind::Spring(text)) => cron("spring", text, Dialect::Spring)?,
            Some(Kind::At(time)) => Pattern::At(check_time("at", *time)?),
            Some(Kind::Every(period)) => {
                check_span("every", Some(*period), MIN_PERIOD_US)?;
                if schedule.start.is_none() {
                    start = anchor.clamp(0, END_OF_TIME) + period.micros();
                }
                Pattern::Every(period.micros())
            }
            Some(Kind::AfterLast(pause)) => {
                check_span("after_last", Some(*pause), MIN_PERIOD_US)?;
                Pattern::AfterLast
            }
            None => {
                return Err(Invalid::new(
                    "",
                    "needs one of cron, quartz, spring, every, after_last, at",
                ));
            }
        };
        Ok(Timetable { pattern, zone, start, end, days: None })
    }

    /// The first instant strictly after `after`. `after_last` has none.
    pub fn next_after(&self, after: i64) -> Option<i64> {
        self.first_allowed(after.checked_add(1)?, |from| self.instant_from(from))
    }

    /// The first moment at or after `from` that the start, the end and the calendar allow.
    pub fn earliest(&self, from: i64) -> Option<i64> {
        self.first_allowed(from, |from| Some(from.max(self.start)).filter(|&at| at <= self.end))
    }

    /// The instant that would come next after `after`, if the calendar is what removes it.
    pub fn excluded_next(&self, after: i64) -> Option<i64> {
        let days = self.days.as_ref()?;
        self.instant_from(after.checked_add(1)?).filter(|&at| !days.allows(self.zone.day_at(at).0))
    }

    /// How many instants lie in `(after, until]`, and the last of them. The cost grows with the
    /// days in the range at most, not with the instants.
    pub fn count_between(&self, after: i64, until: i64) -> (u64, Option<i64>) {
        let (mut from, until) = (after.saturating_add(1).max(self.start), until.min(self.end));
        let Some(days) = &self.days else { return self.count_within(from, until) };
        let (mut count, mut last) = (0, None);
        while let Some(at) = self.instant_from(from).filter(|&at| at <= until) {
            let (day, day_end) = self.zone.day_at(at);
            if days.allows(day) {
                let more;
                (more, last) = self.count_within(at, until.min(day_end - 1));
                count += more;
            }
            from = day_end;
        }
        (count, last)
    }

    /// Whether anything fires after `after`.
    pub(crate) fn fires_after(&self, after: i64) -> bool {
        match self.pattern {
            Pattern::AfterLast => self.earliest(after).is_some(),
            _ => self.next_after(after).is_some(),
        }
    }

    /// The first instant after `after` that a delay of `offset` takes past the end.
    pub(crate) fn delayed_past_end(&self, after: i64, offset: i64) -> Option<i64> {
        (self.end < END_OF_TIME).then(|| self.next_after(after.max(self.end - offset))).flatten()
    }

    /// The first instant after `after` that a delay of `offset` takes to an excluded day. It looks
    /// about a year ahead.
    pub(crate) fn delayed_to_excluded_day(&self, mut after: i64, offset: i64) -> Option<i64> {
        let days = self.days.as_ref()?;
        for _ in 0..366 {
            let at = self.next_after(after)?;
            let (day, day_end) = self.zone.day_at(at.saturating_add(offset));
            if !days.allows(day) {
                return Some(at);
            }
            after = at.max(day_end - offset - 1);
        }
        None
    }

    fn first_allowed(&self, mut from: i64, find: impl Fn(i64) -> Option<i64>) -> Option<i64> {
        let Some(days) = &self.days else { return find(from) };
        let mut tries = 0;
        while tries < CLOSED_TRIES {
            let at = find(from)?;
            let (day, day_end) = self.zone.day_at(at);
            if days.allows(day) {
                return Some(at);
            }
            tries += u32::from(days.is_weekly_from(day));
            from = day_end;
        }
        None
    }

    /// The first instant at or after `from`, whatever the calendar says.
    fn instant_from(&self, from: i64) -> Option<i64> {
        let from = Some(from.max(self.start)).filter(|&from| from <= self.end)?;
        let at = match self.pattern {
            Pattern::Cron(ref cron) => cron.next_after(&self.zone, from - 1)?,
            Pattern::Every(period) => from + (self.start - from).rem_euclid(period),
            Pattern::At(at) => at,
            Pattern::AfterLast => return None,
        };
        (from..=self.end).contains(&at).then_some(at)
    }

    /// Counts `from..=until`, which lies within the start and the end, whatever the calendar says.
    fn count_within(&self, from: i64, until: i64) -> (u64, Option<i64>) {
        if let Pattern::Cron(cron) = &self.pattern {
            return cron.count_between(&self.zone, from - 1, until);
        }
        match (self.instant_from(from).filter(|&first| first <= until), &self.pattern) {
            (None, _) => (0, None),
            (Some(first), Pattern::Every(period)) => {
                let more = (until - first) / period;
                (more as u64 + 1, Some(first + more * period))
            }
            (only, _) => (1, only),
        }
    }
}

pub(crate) fn zone_of(schedule: &Schedule) -> Result<Zone, duely_schedule::Error> {
    if schedule.timezone.is_empty() { Ok(Zone::UTC) } else { Zone::named(&schedule.timezone) }
}

/// A job's offset in `[0, max)`, or 0 if `max` is not positive. It is the same on every master
/// and in every release, so that neither a failover nor an upgrade moves a job.
pub fn jitter(namespace: &str, job: &str, max: i64) -> i64 {
    // FNV-1a, then SplitMix64's finaliser, which spreads names that differ in one digit.
    let bytes = namespace.bytes().chain([0]).chain(job.bytes());
    let mut hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((hash ^ hash >> 31) % max.max(1).unsigned_abs()) as i64
}

/// A schedule in words, starting in lower case: "at 02:00 every day (Asia/Shanghai)".
pub fn describe(schedule: &Schedule) -> String {
    let cron = |text: &str, dialect| {
        let words = Cron::parse(text, dialect).map(|cron| cron.describe());
        let zone = zone_of(schedule).map(|zone| zone.name().to_owned());
        let zone = zone.unwrap_or_else(|_| clip(&schedule.timezone));
        format!("{} ({zone})", words.unwrap_or_else(|_| format!("`{}`", clip(text))))
    };
    let mut text = match &schedule.kind {
        Some(Kind::Cron(text)) => cron(text, Dialect::Unix),
        Some(Kind::Quartz(text)) => cron(text, Dialect::Quartz),
        Some(Kind::Spring(text)) => cron(text, Dialect::Spring),
        Some(Kind::Every(period)) => format!("every {}", format_duration(period.micros())),
        Some(Kind::AfterLast(pause)) => {
            format!("{} after the last run ends", format_duration(pause.micros()))
        }
        Some(Kind::At(time)) => format!("once, at {}", format_time(time.micros())),
        None => return "on request".to_owned(),
    };
    for (word, time) in [("from", schedule.start), ("until", schedule.end)] {
        if time.is_some() {
            text += &format!(", {word} {}", format_time(time.micros()));
        }
    }
    if !schedule.calendar.is_empty() {
        text += &format!(", except on days that the calendar {} excludes", schedule.calendar);
    }
    if schedule.jitter.micros() > 0 {
        text += &format!(", up to {} later", format_duration(schedule.jitter.micros()));
    }
    text
}
