//! Whole days in a time zone.

use std::ops::Range;

use duely_schedule::Zone;
use jiff::civil::Date;

use crate::error::clip;
use crate::parse_time_in;

/// The times that make up a day such as `2030-01-31`, in the named zone or else in UTC.
pub fn parse_day(text: &str, zone: &str) -> Result<Range<i64>, String> {
    let zone = if zone.is_empty() { Ok(Zone::UTC) } else { Zone::named(zone) };
    let zone = zone.map_err(|cause| cause.to_string())?;
    let day = Date::strptime("%F", text.trim()).and_then(|day| Ok((day, day.tomorrow()?)));
    let (day, next) =
        day.map_err(|_| format!("`{}` is not a day such as 2030-01-31", clip(text)))?;
    Ok(parse_time_in(&day.to_string(), &zone)?..parse_time_in(&next.to_string(), &zone)?)
}
