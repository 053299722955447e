//! An expression in plain words. They come from the parsed sets, so they say what will happen:
//! `*/25` is "at minutes 0, 25 and 50", not "every 25 minutes".

use crate::cron::{EVERY_WEEK, FIRST_YEAR, LAST_YEAR};
use crate::{Cron, bits};

pub(crate) const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKS: [&str; 6] = ["first", "second", "third", "fourth", "fifth", "last"];

/// Up to this many times of day are listed one by one.
const LISTED_TIMES: u32 = 4;

impl Cron {
    /// The expression in words, starting in lower case: "at 02:30 on Monday to Friday".
    pub fn describe(&self) -> String {
        let listed = self.listed_times();
        let daily = listed.is_some();
        let mut text = listed.unwrap_or_else(|| self.recurring_times());
        match self.days_in_words() {
            Some(days) => text += &format!(" on {days}"),
            None if daily => text += " every day",
            None => {}
        }
        if self.months.count_ones() < 12 {
            let month = |month: u32| MONTHS[month as usize - 1].to_owned();
            text += &format!(" in {}", runs(bits(self.months), month));
        }
        if self.years.is_some() {
            let years = (FIRST_YEAR..=LAST_YEAR).filter(|&year| self.has_year(year));
            text += &format!(" in {}", runs(years, |year| year.to_string()));
        }
        text
    }

    fn listed_times(&self) -> Option<String> {
        let count = self.hours.count_ones() * self.minutes.count_ones() * self.seconds.count_ones();
        if count > LISTED_TIMES {
            return None;
        }
        let mut times = Vec::new();
        for hour in bits(self.hours) {
            for minute in bits(self.minutes) {
                times.extend(bits(self.seconds).map(|second| match self.seconds {
                    1 => format!("{hour:02}:{minute:02}"),
                    _ => format!("{hour:02}:{minute:02}:{second:02}"),
                }));
            }
        }
        Some(format!("at {}", list(times)))
    }

    fn recurring_times(&self) -> String {
        let hours = u64::from(self.hours);
        let on_the_hour = self.seconds == 1 && self.minutes == 1;
        if on_the_hour {
            return every(hours, 24, "hour").unwrap_or_else(|| {
                let lead = if is_one_run(hours) { "every hour from" } else { "on the hour at" };
                format!("{lead} {}", runs(bits(hours), |hour| format!("{hour:02}:00")))
            });
        }
        // Each unit is a rate ("every 5 minutes") or a choice ("at minutes 3 and 9").
        let mut text = String::new();
        let mut is_rate = false;
        for (set, size, unit) in [(self.seconds, 60, "second"), (self.minutes, 60, "minute")] {
            let rate = every(set, size, unit);
            let is_full = set.count_ones() == size;
            match (text.is_empty(), &rate) {
                _ if unit == "second" && set == 1 => continue,
                (true, Some(rate)) => text += rate,
                (true, None) => text += &format!("at {}", numbered(set, unit)),
                (false, _) if is_full && is_rate => {}
                (false, _) if is_full => text += " of every minute",
                (false, _) => text += &format!(" of {}", numbered(set, unit)),
            }
            is_rate = rate.is_some() && (is_full || !text.contains(" of "));
        }
        if hours.count_ones() == 24 {
            text + if is_rate { "" } else { " of every hour" }
        } else if is_one_run(hours) {
            let (first, last) = (hours.trailing_zeros(), hours.ilog2());
            let each = if is_rate { "" } else { " of every hour" };
            format!("{text}{each} from {first:02}:00 to {last:02}:59")
        } else {
            format!("{text} {} {}", if is_rate { "during" } else { "of" }, numbered(hours, "hour"))
        }
    }

    fn days_in_words(&self) -> Option<String> {
        match (self.dates_in_words(), self.weekdays_in_words()) {
            (Some(dates), Some(weekdays)) if self.either_day => {
                Some(format!("{dates} and also on {weekdays}"))
            }
            (Some(dates), Some(weekdays)) => Some(format!("{dates}, but only on {weekdays}")),
            _ if self.either_day => None,
            (dates, weekdays) => dates.or(weekdays),
        }
    }

    fn dates_in_words(&self) -> Option<String> {
        if self.days.plain.count_ones() == 31 {
            return None;
        }
        let from_end = |back: u32| match back {
            0 => "the last day".to_owned(),
            1 => "the day before the last day".to_owned(),
            _ => format!("the day {back} days before the last day"),
        };
        let mut parts = Vec::new();
        if self.days.plain != 0 {
            parts.push(numbered(self.days.plain.into(), "day"));
        }
        parts.extend(bits(self.days.near).map(|day| format!("the weekday nearest day {day}")));
        parts.extend(bits(self.days.from_end).map(from_end));
        parts.extend(bits(self.days.near_from_end).map(|back| match back {
            0 => "the last weekday".to_owned(),
            _ => format!("the weekday nearest {}", from_end(back)),
        }));
        Some(format!("{} of the month", list(parts)))
    }

    fn weekdays_in_words(&self) -> Option<String> {
        let name = |day: u32| WEEKDAYS[day as usize % 7].to_owned();
        let weeks = |day: u32| self.weekdays[day as usize % 7];
        let is_weekly = |day: &u32| weeks(*day) & EVERY_WEEK == EVERY_WEEK;
        let weekly: Vec<u32> = (1..=7).filter(is_weekly).collect();
        if weekly.len() == 7 {
            return None;
        }
        let mut parts = Vec::new();
        if !weekly.is_empty() {
            parts.push(runs(weekly.into_iter(), name));
        }
        for day in (1..=7).filter(|day| weeks(*day) != 0 && !is_weekly(day)) {
            let which = list(bits(weeks(day)).map(|week| WEEKS[week as usize].into()).collect());
            parts.push(format!("the {which} {} of the month", name(day)));
        }
        Some(list(parts))
    }
}

/// "every 5 minutes", if the set is that: from zero, at a step that divides the cycle.
fn every(set: u64, size: u32, unit: &str) -> Option<String> {
    let step = bits(set).nth(1).filter(|step| size.is_multiple_of(*step))?;
    bits(set).eq((0..size).step_by(step as usize)).then(|| match step {
        1 => format!("every {unit}"),
        _ => format!("every {step} {unit}s"),
    })
}

fn is_one_run(set: u64) -> bool {
    set.ilog2() - set.trailing_zeros() + 1 == set.count_ones()
}

/// "minute 5", or "minutes 1 to 4 and 9".
fn numbered(set: u64, unit: &str) -> String {
    let plural = if set.count_ones() == 1 { "" } else { "s" };
    format!("{unit}{plural} {}", runs(bits(set), |value| value.to_string()))
}

/// Rising values as a list, with three or more in a row as "a to b".
fn runs(values: impl Iterator<Item = u32>, name: impl Fn(u32) -> String) -> String {
    let values: Vec<u32> = values.collect();
    let parts = values.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{} to {}", name(*first), name(*last))],
        _ => run.iter().map(|&value| name(value)).collect(),
    });
    list(parts.collect())
}

fn list(mut parts: Vec<String>) -> String {
    let last = parts.pop().unwrap_or_default();
    if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
}
