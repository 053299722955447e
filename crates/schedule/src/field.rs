//! The grammar of one field of an expression. The text is already in upper case.

use std::sync::Arc;

use crate::cron::{Dialect, EVERY_WEEK, FIRST_YEAR, LAST_WEEK, LAST_YEAR, MonthDays};
use crate::describe::{MONTHS, WEEKDAYS};
use crate::error::Error;

pub(crate) struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    /// The count of distinct values, where a range wraps around.
    cycle: u32,
    /// The names of `min` and the values after it.
    names: &'static [&'static str],
}

pub(crate) const SECONDS: Field = Field { name: "second", min: 0, max: 59, cycle: 60, names: &[] };
pub(crate) const MINUTES: Field = Field { name: "minute", ..SECONDS };
pub(crate) const HOURS: Field = Field { name: "hour", min: 0, max: 23, cycle: 24, names: &[] };
const DAYS: Field = Field { name: "day-of-month", min: 1, max: 31, cycle: 31, names: &[] };
pub(crate) const MONTH: Field = Field { name: "month", min: 1, max: 12, cycle: 12, names: &MONTHS };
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

impl Field {
    fn each_item(
        &self,
        text: &str,
        each: impl FnMut(&str) -> Result<(), String>,
    ) -> Result<(), Error> {
        let refuse = |cause| Error::Field { field: self.name, text: text.to_owned(), cause };
        text.split(',').try_for_each(each).map_err(refuse)
    }

    pub fn set(&self, text: &str, dialect: Dialect) -> Result<u64, Error> {
        let mut set = 0;
        self.each_item(text, |item| self.range(item, dialect, |value| set |= 1 << value))?;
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
    fn range(&self, item: &str, dialect: Dialect, mut add: impl FnMut(u32)) -> Result<(), String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(step, dialect)?)),
            None => (item, None),
        };
        let (low, high) = match dialect {
            Dialect::Unix | Dialect::Quartz => self.bounds(range, step.is_some())?,
            Dialect::Spring => self.spring_bounds(range, step.is_some())?,
        };
        if high < low && self.name == YEARS.name {
            return Err(format!("{low} is after {high}"));
        }
        let high = match step {
            // Quartz takes a step of 0 to mean the first value, but after `*` to mean every value.
            Some(0) if !matches!(range, "*" | "") => low,
            _ if high < low => high + self.cycle,
            _ => high,
        };
        for value in (low..=high).step_by(step.unwrap_or(1).max(1) as usize) {
            add(self.min + (value - self.min) % self.cycle);
        }
        Ok(())
    }

    fn bounds(&self, range: &str, has_step: bool) -> Result<(u32, u32), String> {
        Ok(match (range, range.split_once('-'), has_step) {
            ("*" | "?", ..) | ("", _, true) => (self.min, self.max),
            (_, Some((low, high)), _) => (self.value(low)?, self.value(high)?),
            (_, None, true) => (self.value(range)?, self.max),
            (_, None, false) => self.value(range).map(|value| (value, value))?,
        })
    }

    /// Spring's week runs from Monday, so `SUN` is 7, except at the start of a range.
    fn spring_bounds(&self, range: &str, has_step: bool) -> Result<(u32, u32), String> {
        let (mut low, mut high) = self.bounds(range, has_step)?;
        if self.name == UNIX_WEEKDAY.name {
            match range.split_once('-') {
                Some((_, last)) if last.starts_with("SUN") => (low, high) = (low % 7, 7),
                Some(_) => low %= 7,
                None if range.starts_with("SUN") => (low, high) = (7, 7),
                None if matches!(range, "*" | "?" | "") => low = 1,
                None => {}
            }
        }
        if high < low {
            return Err("a range does not wrap around in Spring; write two, as in 22-23,0-2".into());
        }
        Ok((low, high))
    }

    fn step(&self, text: &str, dialect: Dialect) -> Result<u32, String> {
        let (min, max) = match dialect {
            Dialect::Unix => (1, self.cycle),
            Dialect::Quartz => (0, self.cycle),
            Dialect::Spring => (1, i32::MAX as u32),
        };
        number(text, min, max).map_err(|cause| {
            format!("the step {cause}; for a longer interval, write for example `every: 90m`")
        })
    }
}

fn number(text: &str, min: u32, max: u32) -> Result<u32, String> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    (text.parse().ok().filter(|value| digits && (min..=max).contains(value)))
        .ok_or_else(|| format!("`{text}` must be a number from {min} to {max}"))
}

pub(crate) fn month_days(text: &str, dialect: Dialect) -> Result<MonthDays, Error> {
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
            (None, false) => DAYS.range(day, dialect, |day| days.plain |= 1 << day)?,
            (None, true) => {
                let day = DAYS.value(day).map_err(|cause| format!("before `W`, {cause}"))?;
                days.near |= 1 << day;
            }
        }
        Ok(())
    })?;
    Ok(days)
}

pub(crate) fn weekdays(text: &str, dialect: Dialect) -> Result<[u8; 7], Error> {
    let field = if dialect == Dialect::Quartz { QUARTZ_WEEKDAY } else { UNIX_WEEKDAY };
    let mut weekdays = [0; 7];
    let mut add = |day: u32, weeks: u8| weekdays[(day - field.min) as usize % 7] |= weeks;
    // Alone, `L` is the week's last day.
    let text = if text == "L" && dialect != Dialect::Spring { "SAT" } else { text };
    field.each_item(text, |item| {
        if item == "L" {
            return Err("here `L` needs a day before it, as in `FRIL`".to_owned());
        } else if let Some((day, week)) = item.split_once('#') {
            let week = number(week, 1, 5).map_err(|cause| format!("after `#`, {cause}"))?;
            add(field.value(day)?, 1 << (week - 1));
        } else if let Some(day) = item.strip_suffix('L') {
            add(field.value(day)?, LAST_WEEK);
        } else {
            field.range(item, dialect, |day| add(day, EVERY_WEEK))?;
        }
        Ok(())
    })?;
    Ok(weekdays)
}

pub(crate) fn years(text: &str) -> Result<Option<Arc<[u64; 4]>>, Error> {
    if text == "*" {
        return Ok(None);
    }
    let mut years = [0; 4];
    YEARS.each_item(text, |item| {
        YEARS.range(item, Dialect::Quartz, |year| {
            let bit = (year - FIRST_YEAR) as usize;
            years[bit / 64] |= 1 << (bit % 64);
        })
    })?;
    Ok(Some(Arc::new(years)))
}
