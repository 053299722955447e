//! A parsed expression, and its matches on a wall clock that knows no zone.
//!
//! Wall-clock times here are seconds since 1970-01-01T00:00 on that clock.

use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::Offset;

use crate::zone::timestamp;
use crate::{DAY_SECONDS, Error, bits, parse, warnings};

pub(crate) const FIRST_YEAR: u32 = 1970;
pub(crate) const LAST_YEAR: u32 = 2199;
/// In a byte of `Cron::weekdays`: the first to the fifth such weekday of the month, so all.
pub(crate) const EVERY_WEEK: u8 = 0b1_1111;
/// In a byte of `Cron::weekdays`: the last such weekday of the month.
pub(crate) const LAST_WEEK: u8 = 0b10_0000;

/// The grammar of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Five fields, six with seconds first, or a macro such as `@daily`. Sunday is 0 or 7.
    Unix,
    /// Six fields, or seven with the year last. Sunday is 1, and one day field is `?`.
    Quartz,
    /// Six fields, or a macro. Sunday is 0 or 7, and both day fields must match. It fires whenever
    /// the wall clock matches, even on the days when clocks change.
    Spring,
}

impl Dialect {
    /// The field of a schedule that holds an expression of this dialect.
    pub fn field(self) -> &'static str {
        match self {
            Dialect::Unix => "cron",
            Dialect::Quartz => "quartz",
            Dialect::Spring => "spring",
        }
    }

    /// The expression as a job file has it: `` `cron: "0 2 * * *"` ``.
    pub(crate) fn quote(self, text: &str) -> String {
        let fields: Vec<&str> = text.split_whitespace().collect();
        format!("`{}: \"{}\"`", self.field(), fields.join(" "))
    }
}

/// A cron expression that fires at least once. It takes 56 bytes, unless it names years.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron {
    pub(crate) seconds: u64,
    pub(crate) minutes: u64,
    pub(crate) hours: u32,
    /// Bit 1 is January.
    pub(crate) months: u16,
    pub(crate) days: MonthDays,
    /// From Sunday, which of the month's such weekdays match: bit 0 is the first.
    pub(crate) weekdays: [u8; 7],
    /// Bit 0 is `FIRST_YEAR`; `None` is every year.
    pub(crate) years: Option<Arc<[u64; 4]>>,
    /// One day field is enough for a match.
    pub(crate) either_day: bool,
    /// It also fires in the second pass through a repeated hour.
    pub(crate) both_passes: bool,
    /// A match among the times that the clocks skip fires when they change.
    pub(crate) fires_for_gap: bool,
}

/// The day-of-month field. Each member has bit `n` for the form that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MonthDays {
    /// `n`
    pub plain: u32,
    /// `L-n`
    pub from_end: u32,
    /// `nW`
    pub near: u32,
    /// `L-nW`
    pub near_from_end: u32,
}

impl Cron {
    /// Parses an expression, in any letter case. One that can never fire is refused.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Cron, Error> {
        parse::parse(text, dialect)
    }

    /// Why a valid expression may not mean what its author intended, and what to write instead.
    pub fn warning(text: &str, dialect: Dialect) -> Option<String> {
        warnings::warning(text, dialect)
    }

    /// Whether any date matches.
    pub(crate) fn can_fire(&self) -> bool {
        self.every_month().any(|first| self.days_of(first) != 0)
    }

    /// Whether both match the same dates.
    pub(crate) fn has_same_dates(&self, other: &Cron) -> bool {
        self == other || self.every_month().all(|first| self.days_of(first) == other.days_of(first))
    }

    /// The first days of enough months: 28 years hold every layout that a month can have.
    fn every_month(&self) -> impl Iterator<Item = Date> {
        let years = if self.years.is_some() { FIRST_YEAR..=LAST_YEAR } else { 2000..=2027 };
        years.flat_map(|year| (1..=12).flat_map(move |month| Date::new(year as i16, month, 1)))
    }

    pub(crate) fn has_year(&self, year: u32) -> bool {
        self.years.as_ref().is_none_or(|years| {
            let bit = year.wrapping_sub(FIRST_YEAR) as usize;
            years.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
        })
    }

    /// The matching days of the month that starts on `first`; bit 1 is that day.
    fn days_of(&self, first: Date) -> u64 {
        if self.months >> first.month() & 1 == 0 || !self.has_year(first.year() as u32) {
            return 0;
        }
        let length = first.days_in_month() as u32;
        let first_weekday = first.weekday().to_sunday_zero_offset() as u32;
        let nearest_weekday = |day: u32| match (first_weekday + day - 1) % 7 {
            6 if day == 1 => 3,
            6 => day - 1,
            0 if day == length => day - 2,
            0 => day + 1,
            _ => day,
        };
        let from_end = |set: u32| bits(set).filter(|&back| back < length).map(|back| length - back);
        let near = bits(self.days.near).filter(|&day| day <= length);
        let by_date = (near.chain(from_end(self.days.near_from_end)).map(nearest_weekday))
            .chain(from_end(self.days.from_end))
            .fold(u64::from(self.days.plain), |set, day| set | 1 << day);

        let mut by_weekday = 0u64;
        for (weekday, &weeks) in (0..).zip(&self.weekdays) {
            let day = 1 + (weekday + 7 - first_weekday) % 7;
            for week in 0..5 {
                by_weekday |= u64::from(weeks >> week & 1) << (day + 7 * week);
            }
            if weeks & LAST_WEEK != 0 {
                by_weekday |= 1 << (day + (length - day) / 7 * 7);
            }
        }
        let days = if self.either_day { by_date | by_weekday } else { by_date & by_weekday };
        days & ((2 << length) - 2)
    }

    /// The matching dates from `day` on, in days since 1970-01-01.
    fn days_from(&self, day: i64) -> impl Iterator<Item = i64> {
        let date = Offset::UTC.to_datetime(timestamp(day * DAY_SECONDS)).date();
        // A month is its first date and the number of the day before that.
        let this_month = (date.first_of_month(), day - i64::from(date.day()));
        let months = std::iter::successors(Some(this_month), |&(first, base)| {
            let next = first.last_of_month().tomorrow().ok()?;
            let ended = self.years.is_some() && next.year() as u32 > LAST_YEAR;
            (!ended).then(|| (next, base + i64::from(first.days_in_month())))
        });
        months.flat_map(move |(first, base)| {
            let days = self.days_of(first) & (u64::MAX << (day - base).max(0));
            bits(days).map(move |day| base + i64::from(day))
        })
    }

    fn times_a_day(&self) -> u32 {
        self.hours.count_ones() * self.minutes.count_ones() * self.seconds.count_ones()
    }

    /// How many of a day's matching times are before its second `time`.
    fn rank(&self, time: i64) -> u32 {
        let (mut rank, mut on_match) = (0, true);
        let hours = u64::from(self.hours);
        for (set, at) in
            [(hours, time / 3600), (self.minutes, time / 60 % 60), (self.seconds, time % 60)]
        {
            rank *= set.count_ones();
            if on_match {
                rank += (set & ((1 << at) - 1)).count_ones();
                on_match = set >> at & 1 == 1;
            }
        }
        rank
    }

    /// The second of the day of the matching time that has this rank.
    fn time_of(&self, rank: u32) -> i64 {
        let nth = |set: u64, n: u32| i64::from(bits(set).nth(n as usize).unwrap_or(0));
        let (seconds, minutes) = (self.seconds.count_ones(), self.minutes.count_ones());
        nth(self.hours.into(), rank / seconds / minutes) * 3600
            + nth(self.minutes, rank / seconds % minutes) * 60
            + nth(self.seconds, rank % seconds)
    }

    /// The first match at or after the wall-clock time `from`.
    pub(crate) fn first_from(&self, from: i64) -> Option<i64> {
        let today = from.div_euclid(DAY_SECONDS);
        let rank = self.rank(from.rem_euclid(DAY_SECONDS));
        let day = self.days_from(today + i64::from(rank == self.times_a_day())).next()?;
        Some(day * DAY_SECONDS + self.time_of(if day == today { rank } else { 0 }))
    }

    /// How many wall-clock times in `from..to` match, and the last of them.
    pub(crate) fn count_in(&self, from: i64, to: i64) -> (u64, Option<i64>) {
        let (mut count, mut last) = (0, None);
        let days = self.days_from(from.div_euclid(DAY_SECONDS)).map(|day| day * DAY_SECONDS);
        for midnight in days.take_while(|&midnight| midnight < to) {
            let [low, high] = [from, to].map(|at| self.rank((at - midnight).clamp(0, DAY_SECONDS)));
            if low < high {
                count += u64::from(high - low);
                last = Some((midnight, high - 1));
            }
        }
        (count, last.map(|(midnight, rank)| midnight + self.time_of(rank)))
    }
}
