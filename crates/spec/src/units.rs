//! The text forms of durations, times, rates and sizes.

use duely_proto::time::{MILLI, SECOND};
use duely_schedule::{END_OF_TIME, Zone};
use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::error::clip;

const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// Each unit's length and spellings. The first spelling is the one that is written.
const UNITS: [(i64, &[&str]); 7] = [
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MILLI, &["ms"]),
    (1, &["us", "µs"]),
];

/// Writes a duration exactly: `1h30m`, `500ms`, `2d`.
pub fn format_duration(micros: i64) -> String {
    let mut text = String::from(if micros < 0 { "-" } else { "" });
    let mut rest = micros.unsigned_abs();
    for (length, names) in &UNITS[1..] {
        let length = length.unsigned_abs();
        if rest >= length {
            text += &format!("{}{}", rest / length, names[0]);
            rest %= length;
        }
    }
    if micros == 0 { "0s".to_owned() } else { text }
}

/// Reads a duration such as `90s`, `1h30m`, `1.5h`, `500ms` or `2 days`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<i64, String> {
    let refuse = |cause: &str| format!("`{}` is not a duration: {cause}", clip(text));
    let form = || refuse("write a number and a unit, such as 500ms, 90s, 1h30m or 2d");
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(0);
    }
    let mut total = 0i64;
    loop {
        let (number, after) = split_number(rest);
        let end = after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len());
        let unit = &after[..end];
        if unit == "M" && !number.is_empty() {
            return Err(refuse("`M` could be minutes or months; write `m`, or a number of days"));
        }
        let is_unit = |name: &&str| name.eq_ignore_ascii_case(unit);
        let (length, _) = UNITS.iter().find(|unit| unit.1.iter().any(is_unit)).ok_or_else(form)?;
        let part = scale(number, length.unsigned_abs()).ok_or_else(form)?;
        total = (i64::try_from(part).ok().and_then(|part| total.checked_add(part)))
            .ok_or_else(|| refuse("it is too long"))?;
        rest = after[end..].trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

/// A decimal number times `unit`, rounded down, with no floating point.
fn scale(number: &str, unit: u64) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.saturating_mul(unit.into()) / 10u128.checked_pow(fraction.len().try_into().ok()?)?)
}

/// Writes a time in RFC 3339, in UTC, with a fraction of a second only if it has one.
pub fn format_time(micros: i64) -> String {
    let nearest = if micros < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_microsecond(micros).unwrap_or(nearest).to_string()
}

/// Reads an RFC 3339 time, which has `Z` or an offset. The seconds may be left out.
pub fn parse_time(text: &str) -> Result<i64, String> {
    read_time(text, None)
}

/// Like [`parse_time`], but a time or a date with no offset is read in `zone`. One that the
/// clocks pass twice is the first, and one in a gap moves forward by the gap's length.
pub fn parse_time_in(text: &str, zone: &Zone) -> Result<i64, String> {
    read_time(text, Some(zone))
}

fn read_time(text: &str, zone: Option<&Zone>) -> Result<i64, String> {
    let (shown, text) = (clip(text), text.trim());
    let time = match (text.parse::<Timestamp>(), text.parse::<DateTime>(), zone) {
        (Ok(time), ..) => Some(time),
        (_, Ok(wall), Some(zone)) if !text.contains('[') => {
            zone.time_zone().to_timestamp(wall).ok()
        }
        (_, Ok(wall), _) => {
            return Err(format!("`{shown}` has no offset: write {wall}Z for UTC, or {wall}+08:00"));
        }
        _ => return Err(format!("`{shown}` is not a valid time such as 2030-01-31T09:00:00Z")),
    };
    (time.map(Timestamp::as_microsecond).filter(|at| (0..=END_OF_TIME).contains(at)))
        .ok_or_else(|| format!("`{shown}` is not within the years 1970 to 9998"))
}

/// Reads `2000/s` or `5/10m` as a count and a duration.
pub(crate) fn parse_rate(text: &str) -> Result<(u32, i64), String> {
    let read = || {
        let (count, per) = text.split_once('/')?;
        let one = if per.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        Some((count.trim().parse().ok()?, parse_duration(&format!("{one}{per}")).ok()?))
    };
    read().ok_or_else(|| format!("`{}` is not a rate such as 2000/s, 30/m or 5/10s", clip(text)))
}

pub(crate) fn format_rate(count: u32, per: i64) -> String {
    match UNITS[1..].iter().find(|(length, _)| *length == per) {
        Some((_, names)) => format!("{count}/{}", names[0]),
        None => format!("{count}/{}", format_duration(per)),
    }
}

const PREFIXES: [&str; 4] = ["K", "M", "G", "T"];

/// Reads a count of bytes: `512MiB` and `512Mi` are powers of 1,024, `2GB` and `2G` of 1,000.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = split_number(text.trim());
    let unit = unit.to_ascii_uppercase();
    let unit = unit.strip_suffix('B').unwrap_or(&unit);
    let (prefix, base) = unit.strip_suffix('I').map_or((unit, 1000u64), |prefix| (prefix, 1024));
    let power = PREFIXES.iter().zip(1..).find(|(known, _)| **known == prefix).map(|(_, n)| n);
    (power.or(unit.is_empty().then_some(0)))
        .and_then(|power| scale(number, base.pow(power))?.try_into().ok())
        .ok_or_else(|| format!("`{}` is not a size such as 512MiB or 2GB", clip(text)))
}

pub(crate) fn format_size(bytes: u64) -> String {
    for (power, prefix) in (1..5).zip(PREFIXES).rev() {
        for (base, suffix) in [(1024u64, "iB"), (1000, "B")] {
            if bytes.is_multiple_of(base.pow(power)) {
                return format!("{}{prefix}{suffix}", bytes / base.pow(power));
            }
        }
    }
    format!("{bytes}B")
}
