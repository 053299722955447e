//! The grammar of both dialects.

use std::sync::Arc;

use crate::cron::{EVERY_WEEK, FIRST_YEAR, LAST_WEEK, LAST_YEAR, MonthDays};
use crate::describe::{MONTHS, WEEKDAYS};
use crate::{Cron, Dialect, Error};

/// Room for every value of every field, written out.
const MAX_LENGTH: usize = 2048;

struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    /// The count of distinct values, where a range wraps around.
    cycle: u32,
    /// The names of `min` and the values after it.
    names: &'static [&'static str],
}

const SECONDS: Field = Field { name: "second", min: 0, max: 59, cycle: 60, names: &[] };
const MINUTES: Field = Field { name: "minute", ..SECONDS };
const HOURS: Field = Field { name: "hour", min: 0, max: 23, cycle: 24, names: &[] };
const DAYS: Field = Field { name: "day-of-month", min: 1, max: 31, cycle: 31, names: &[] };
const MONTH: Field = Field { name: "month", min: 1, max: 12, cycle: 12, names: &MONTHS };
const UNIX_WEEKDAY: Field =
    Field { name: "day-of-week", min: 0, max: 7, cycle: 7, names: &WEEKDAYS };
const QUARTZ_WEEKDAY: Field = Field { min: 1, ..UNIX_WEEKDAY };
const YEARS: Field = Field {
    name: "year",
    min: FIRST_YEAR,
    max: LAST_YEAR,
    cycle: LAST_YEAR - FIRST_YEAR + 1,
    names: &[],
};

impl Cron {
    /// Parses an expression, in any letter case. One that can never fire is refused.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Cron, Error> {
        if text.len() > MAX_LENGTH {
            return Err(Error::Form(format!("the expression is over {MAX_LENGTH} bytes long")));
        }
        let text = expand_macro(text.trim(), dialect)?.to_ascii_uppercase();
        let [second, minute, hour, day, month, weekday, year] = split(&text, dialect)?;
        let is_open = |field: &str| field.starts_with(['*', '?']);
        let is_interval = |field: &&str| field.contains(['*', '?', '-', '/']);
        let cron = Cron {
            seconds: SECONDS.set(second)?,
            minutes: MINUTES.set(minute)?,
            hours: HOURS.set(hour)? as u32,
            days: month_days(day)?,
            months: MONTH.set(month)? as u16,
            weekdays: weekdays(weekday, dialect)?,
            years: years(year)?,
            either_day: !is_open(day) && !is_open(weekday),
            both_passes: [second, minute, hour].iter().any(is_interval),
        };
        if cron.can_fire() { Ok(cron) } else { Err(Error::NeverFires) }
    }
}

fn expand_macro(text: &str, dialect: Dialect) -> Result<&str, Error> {
    let Some(name) = text.strip_prefix('@') else { return Ok(text) };
    let cause = match name.to_ascii_lowercase().as_str() {
        _ if dialect == Dialect::Quartz => "a Quartz expression has no macros; use `cron`",
        "yearly" | "annually" => return Ok("0 0 1 1 *"),
        "monthly" => return Ok("0 0 1 * *"),
        "weekly" => return Ok("0 0 * * 0"),
        "daily" | "midnight" => return Ok("0 0 * * *"),
        "hourly" => return Ok("0 * * * *"),
        "reboot" => "a cluster has no boot; start the job with `duely run`",
        name if name.starts_with("every") => "write a fixed rate as `every: 90s`",
        _ => "the macros are @yearly, @annually, @monthly, @weekly, @daily, @midnight and @hourly",
    };
    Err(Error::Form(format!("`{text}` is not supported: {cause}")))
}

/// All seven fields, with those that were left out filled in.
fn split(text: &str, dialect: Dialect) -> Result<[&str; 7], Error> {
    let given: Vec<&str> = text.split_whitespace().collect();
    let refuse = |cause: &str| Err(Error::Form(cause.to_owned()));
    let skipped = match (dialect, given.len()) {
        (_, 0) => return refuse("the expression is empty"),
        _ if given[0].contains("TZ=") => return refuse("give the zone as `timezone`, not `TZ=`"),
        (Dialect::Unix, 5) => 1,
        (_, 6) | (Dialect::Quartz, 7) => 0,
        (Dialect::Unix, count) => {
            let hint = if count == 7 { "; for a year, use `quartz`" } else { "" };
            return refuse(&format!(
                "expected 5 fields (minute, hour, day of month, month, day of week), \
                 or 6 with seconds first, but found {count}{hint}"
            ));
        }
        (Dialect::Quartz, count) => {
            return refuse(&format!(
                "expected 6 fields (second, minute, hour, day of month, month, day of week), \
                 or 7 with the year last, but found {count}"
            ));
        }
    };
    let mut fields = ["0", "*", "*", "*", "*", "*", "*"];
    fields[skipped..skipped + given.len()].copy_from_slice(&given);
    let one_day_is_open = (fields[3] == "?") != (fields[5] == "?");
    if dialect == Dialect::Quartz && !(one_day_is_open && text.matches('?').count() == 1) {
        return refuse(
            "exactly one of day of month and day of week must be `?`, and no other field",
        );
    }
    Ok(fields)
}

impl Field {
    fn each_item(
        &self,
        text: &str,
        each: impl FnMut(&str) -> Result<(), String>,
    ) -> Result<(), Error> {
        let refuse = |cause| Error::Field { field: self.name, text: text.to_owned(), cause };
        text.split(',').try_for_each(each).map_err(refuse)
    }

    fn set(&self, text: &str) -> Result<u64, Error> {
        let mut set = 0;
        self.each_item(text, |item| self.range(item, |value| set |= 1 << value))?;
        Ok(set)
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let is_named = |name: &&str| {
            text.len() >= 3 && name.get(..text.len()).is_some_and(|s| s.eq_ignore_ascii_case(text))
        };
        if let Some(position) = self.names.iter().position(is_named) {
            return Ok(self.min + position as u32);
        }
        number(text, self.min, self.max).map_err(|cause| match self.names.first() {
            Some(name) => format!("{cause}, or a name such as {}", name[..3].to_uppercase()),
            None => cause,
        })
    }

    /// Adds the values of `*`, `a` or `a-b`, each with or without `/step`.
    fn range(&self, item: &str, mut add: impl FnMut(u32)) -> Result<(), String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(step)?)),
            None => (item, None),
        };
        let (low, high) = match (range, range.split_once('-'), step) {
            ("*" | "?", ..) | ("", _, Some(_)) => (self.min, self.max),
            (_, Some((low, high)), _) => (self.value(low)?, self.value(high)?),
            (_, None, Some(_)) => (self.value(range)?, self.max),
            (_, None, None) => self.value(range).map(|value| (value, value))?,
        };
        if high < low && self.name == YEARS.name {
            return Err(format!("{low} is after {high}"));
        }
        let high = if high < low { high + self.cycle } else { high };
        for value in (low..=high).step_by(step.unwrap_or(1) as usize) {
            add(self.min + (value - self.min) % self.cycle);
        }
        Ok(())
    }

    fn step(&self, text: &str) -> Result<u32, String> {
        number(text, 1, self.cycle).map_err(|cause| {
            format!("the step {cause}; for a longer interval, write for example `every: 90m`")
        })
    }
}

fn number(text: &str, min: u32, max: u32) -> Result<u32, String> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    (text.parse().ok().filter(|value| digits && (min..=max).contains(value)))
        .ok_or_else(|| format!("`{text}` must be a number from {min} to {max}"))
}

fn month_days(text: &str) -> Result<MonthDays, Error> {
    let mut days = MonthDays::default();
    DAYS.each_item(text, |item| {
        let (day, near) = item.strip_suffix('W').map_or((item, false), |day| (day, true));
        let back = match day.strip_prefix("L-") {
            Some(back) => Some(number(back, 0, 30)?),
            None => (day == "L").then_some(0),
        };
        match (back, near) {
            (Some(back), false) => days.from_end |= 1 << back,
            (Some(back), true) => days.near_from_end |= 1 << back,
            (None, false) => DAYS.range(day, |day| days.plain |= 1 << day)?,
            (None, true) => {
                let day = DAYS.value(day).map_err(|cause| format!("before `W`, {cause}"))?;
                days.near |= 1 << day;
            }
        }
        Ok(())
    })?;
    Ok(days)
}

fn weekdays(text: &str, dialect: Dialect) -> Result<[u8; 7], Error> {
    let field = if dialect == Dialect::Unix { UNIX_WEEKDAY } else { QUARTZ_WEEKDAY };
    let mut weekdays = [0; 7];
    let mut add = |day: u32, weeks: u8| weekdays[(day - field.min) as usize % 7] |= weeks;
    // Alone, `L` is the week's last day.
    field.each_item(if text == "L" { "SAT" } else { text }, |item| {
        if item == "L" {
            return Err("in a list, `L` needs a day before it, as in `FRIL`".to_owned());
        } else if let Some((day, week)) = item.split_once('#') {
            let week = number(week, 1, 5).map_err(|cause| format!("after `#`, {cause}"))?;
            add(field.value(day)?, 1 << (week - 1));
        } else if let Some(day) = item.strip_suffix('L') {
            add(field.value(day)?, LAST_WEEK);
        } else {
            field.range(item, |day| add(day, EVERY_WEEK))?;
        }
        Ok(())
    })?;
    Ok(weekdays)
}

fn years(text: &str) -> Result<Option<Arc<[u64; 4]>>, Error> {
    if text == "*" {
        return Ok(None);
    }
    let mut years = [0; 4];
    YEARS.each_item(text, |item| {
        YEARS.range(item, |year| {
            let bit = (year - FIRST_YEAR) as usize;
            years[bit / 64] |= 1 << (bit % 64);
        })
    })?;
    Ok(Some(Arc::new(years)))
}
