//! Five cron fields as Kubernetes reads them, and the same times in Duely's dialects.

use std::collections::BTreeSet;

use duely_proto::time::SECOND;
use duely_schedule::{Cron, Dialect, Zone};
use jiff::Timestamp;

use crate::error::clip;

const MINUTE: i64 = 60 * SECOND;
const DAY: i64 = 24 * 60 * MINUTE;
/// The start of 2030 and 28 years from then, which hold every layout that a year can have.
const SAMPLE: std::ops::Range<i64> = 21_915 * DAY..32_142 * DAY;

struct Bounds {
    name: &'static str,
    least: u32,
    most: u32,
    words: &'static str,
}

const BOUNDS: [Bounds; 5] = [
    Bounds { name: "minute", least: 0, most: 59, words: "" },
    Bounds { name: "hour", least: 0, most: 23, words: "" },
    Bounds { name: "day of the month", least: 1, most: 31, words: "" },
    Bounds {
        name: "month",
        least: 1,
        most: 12,
        words: "jan feb mar apr may jun jul aug sep oct nov dec",
    },
    Bounds { name: "day of the week", least: 0, most: 6, words: "sun mon tue wed thu fri sat" },
];
const WEEKDAY: usize = 4;

#[derive(Default)]
struct Field {
    values: BTreeSet<u32>,
    /// It has a `*` or `?` with no step over 1. Only such a day field leaves the choice to the other.
    is_open: bool,
    /// Its items, in a form that means the same in `cron` and `spring`.
    items: Vec<String>,
}

pub(super) struct Expression([Field; 5]);

impl Bounds {
    fn value(&self, text: &str) -> Result<u32, String> {
        let Bounds { least, most, words, .. } = *self;
        let mut named = words.split_whitespace().zip(least..);
        let named = named.find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| value);
        (named.or(text.parse().ok()).filter(|value| (least..=most).contains(value)))
            .ok_or_else(|| format!("`{}` must be from {least} to {most} in Kubernetes", clip(text)))
    }

    /// With `spells_out`, the item is written with no `*`.
    fn add(&self, field: &mut Field, item: &str, spells_out: bool) -> Result<(), String> {
        let (range, step) = item.split_once('/').map_or((item, None), |(a, b)| (a, Some(b)));
        let stride = step.map_or(Ok(1), str::parse::<usize>).ok().filter(|stride| *stride > 0);
        let stride = stride.ok_or_else(|| format!("`{}` needs a step of 1 or more", clip(item)))?;
        let (first, last) = range.split_once('-').map_or((range, None), |(a, b)| (a, Some(b)));
        let is_star = matches!(first, "*" | "?");
        let low = if is_star { self.least } else { self.value(first)? };
        let high = match last {
            Some(last) if !is_star => self.value(last)?,
            _ if is_star || step.is_some() => self.most,
            _ => low,
        };
        if high < low {
            return Err(format!("`{}` runs backwards, which Kubernetes refuses", clip(range)));
        }
        field.values.extend((low..=high).step_by(stride));
        field.is_open |= is_star && stride == 1;
        let step = step.map(|_| format!("/{stride}")).unwrap_or_default();
        field.items.push(match last {
            _ if stride > (high - low) as usize && low != high => low.to_string(),
            _ if is_star && !spells_out => format!("*{step}"),
            Some(_) if !is_star && low != high => format!("{}{step}", range.replace('+', "")),
            _ if low == high => first.replace('+', ""),
            _ => format!("{low}-{high}{step}"),
        });
        Ok(())
    }

    fn read(&self, text: &str, spells_out: bool) -> Result<Field, String> {
        let mut field = Field::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let added = self.add(&mut field, item, spells_out);
            added.map_err(|cause| format!("the {}: {cause}", self.name))?;
        }
        if field.values.is_empty() {
            return Err(format!("the {} has no value", self.name));
        }
        if field.is_open {
            field.items = vec!["*".into()];
        }
        Ok(field)
    }
}

impl Expression {
    pub fn read(text: &str) -> Result<Expression, String> {
        let words: Vec<&str> = text.split_whitespace().take(7).collect();
        let words: [&str; 5] = words.try_into().map_err(|_| {
            "expected 5 fields (minute, hour, day of month, month, day of week), or a macro such \
             as @daily"
        })?;
        let read = |at: usize, spells_out| BOUNDS[at].read(words[at], spells_out);
        // Duely takes a day field that starts with `*` for an open one, whatever its step.
        let is_either = !read(2, false)?.is_open && !read(WEEKDAY, false)?.is_open;
        let (day, weekday) = (read(2, is_either)?, read(WEEKDAY, is_either)?);
        Ok(Expression([read(0, false)?, read(1, false)?, day, read(3, false)?, weekday]))
    }

    fn fields(&self) -> [String; 5] {
        self.0.each_ref().map(|field| field.items.join(","))
    }

    pub fn as_cron(&self) -> String {
        self.fields().join(" ")
    }

    /// Expressions that together fire as this one does, also when clocks change. Spring needs both
    /// day fields to match, so it takes two where either is enough.
    pub fn as_spring(&self) -> Vec<String> {
        let [minute, hour, day, month, mut weekday] = self.fields();
        // Spring's week starts on Monday, and ends with `SUN`.
        if weekday.contains("*/") || weekday.to_ascii_lowercase().contains("sun") {
            weekday = Vec::from_iter(self.0[WEEKDAY].values.iter().map(u32::to_string)).join(",");
        }
        let with = |day: &str, weekday: &str| format!("0 {minute} {hour} {day} {month} {weekday}");
        match self.0[2].is_open || self.0[WEEKDAY].is_open {
            true => vec![with(&day, &weekday)],
            false => vec![with(&day, "*"), with("*", &weekday)],
        }
    }

    /// Whether Duely's rules for changes of the clock give other times than Kubernetes's.
    pub fn differs_in(&self, cron: &Cron, zone: &Zone) -> bool {
        let springs = self.as_spring();
        let springs = springs.iter().flat_map(|text| Cron::parse(text, Dialect::Spring));
        let springs = Vec::from_iter(springs);
        let start = Timestamp::from_microsecond(SAMPLE.start).unwrap_or_default();
        let changes = zone.time_zone().following(start).map(|it| it.timestamp().as_microsecond());
        changes.take_while(|at| SAMPLE.contains(at)).any(|at| {
            let count = |cron: &Cron| cron.count_between(zone, at - 1, at + 60 * MINUTE - 1).0;
            Some(count(cron)) != springs.iter().map(count).max()
        })
    }

    /// The shortest and the longest time from one instant to the next, on a clock that never changes.
    pub fn gaps(&self) -> (i64, i64) {
        let [minutes, hours, ..] = &self.0;
        let of_hour = |hour: u32| minutes.values.iter().map(move |minute| hour * 60 + minute);
        let times = hours.values.iter().copied().flat_map(of_hour);
        let times = Vec::from_iter(times.map(|minute| i64::from(minute) * MINUTE));
        let spread = times.last().zip(times.first()).map_or(0, |(last, first)| last - first);
        let overnight = self.day_gaps().into_iter().map(|days| days - spread);
        let gaps: BTreeSet<i64> =
            times.windows(2).map(|it| it[1] - it[0]).chain(overnight).collect();
        (gaps.first().copied().unwrap_or(DAY), gaps.last().copied().unwrap_or(DAY))
    }

    fn day_gaps(&self) -> BTreeSet<i64> {
        let days = self.fields()[2..].join(" ");
        let cron = Cron::parse(&format!("0 0 {days}"), Dialect::Unix);
        let repeats_weekly = self.0[2].is_open && self.0[3].is_open;
        let end = if repeats_weekly { SAMPLE.start + 15 * DAY } else { SAMPLE.end };
        let next =
            |at: &i64| cron.as_ref().ok()?.next_after(&Zone::UTC, *at).filter(|at| *at < end);
        let all = Vec::from_iter(std::iter::successors(next(&SAMPLE.start), next));
        all.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}
