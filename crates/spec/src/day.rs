//! Whole days and hours in a time zone.

use std::ops::Range;

use duely_proto::time::SECOND;
use duely_schedule::{END_OF_TIME, Zone};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::error::clip;
use crate::parse_time_in;

const HOUR: i64 = 3600 * SECOND;

/// A part of the calendar, as local clocks show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Hour,
    Day,
}

/// The times that make up the hour or the day in which `time_us` lies. An empty or unknown zone
/// is UTC.
///
/// When the clocks change, a day is longer or shorter. An hour that they show twice is two hours,
/// and one in which they change by less than an hour is divided there.
pub fn period_around(period: Period, time_us: i64, zone: &str) -> Range<i64> {
    let zone = if zone.is_empty() { Ok(Zone::UTC) } else { Zone::named(zone) };
    let (zone, at) = (zone.unwrap_or(Zone::UTC), time_us.clamp(0, END_OF_TIME));
    let around = match period {
        Period::Hour => hour_around(at, zone.time_zone()),
        Period::Day => day_around(at, zone.time_zone()),
    };
    // Only a time that jiff cannot hold has none, and `at` is well within its range.
    around.unwrap_or(at..at + 1)
}

fn hour_around(at: i64, zone: &TimeZone) -> Option<Range<i64>> {
    let offset = zone.to_offset(Timestamp::from_microsecond(at).ok()?).seconds();
    let start = at - (at + i64::from(offset) * SECOND).rem_euclid(HOUR);
    let next = zone.following(Timestamp::from_microsecond(start).ok()?).next();
    let change = next.map_or(i64::MAX, |it| it.timestamp().as_microsecond());
    Some(if change <= at { change..start + HOUR } else { start..change.min(start + HOUR) })
}

fn day_around(at: i64, zone: &TimeZone) -> Option<Range<i64>> {
    let today = zone.to_datetime(Timestamp::from_microsecond(at).ok()?).date();
    let midnight = |day: Date| Some(zone.to_timestamp(day.at(0, 0, 0, 0)).ok()?.as_microsecond());
    let times_of = |day: Date| Some(midnight(day)?..midnight(day.tomorrow().ok()?)?);
    // Clocks that jump across midnight show, for a while, the date of a neighbouring day.
    let days = [Some(today), today.tomorrow().ok(), today.yesterday().ok()];
    days.into_iter().flatten().filter_map(times_of).find(|times| times.contains(&at))
}

/// The times that make up a day such as `2030-01-31`, in the named zone or else in UTC.
pub fn parse_day(text: &str, zone: &str) -> Result<Range<i64>, String> {
    let zone = if zone.is_empty() { Ok(Zone::UTC) } else { Zone::named(zone) };
    let zone = zone.map_err(|cause| cause.to_string())?;
    let day = Date::strptime("%F", text.trim()).and_then(|day| Ok((day, day.tomorrow()?)));
    let (day, next) =
        day.map_err(|_| format!("`{}` is not a day such as 2030-01-31", clip(text)))?;
    Ok(parse_time_in(&day.to_string(), &zone)?..parse_time_in(&next.to_string(), &zone)?)
}
