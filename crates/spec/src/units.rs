//! The text forms of durations, times, rates and sizes.

use duely_schedule::{END_OF_TIME, Zone};
use duely_units::{Error, Rounding, SIZE_UNITS, TIME_UNITS};
use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::error::clip;

/// Writes a duration exactly: `1h30m`, `500ms`, `2d`.
pub fn format_duration(micros: i64) -> String {
    let mut text = String::from(if micros < 0 { "-" } else { "" });
    let mut rest = micros.unsigned_abs();
    for (length, names) in &TIME_UNITS[1..] {
        if rest >= *length {
            text += &format!("{}{}", rest / length, names[0]);
            rest %= length;
        }
    }
    if micros == 0 { "0s".to_owned() } else { text }
}

/// Reads a duration such as `90s`, `1h30m`, `1.5h`, `500ms` or `2 days`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<i64, String> {
    let cause = match duely_units::duration(text, Rounding::Down).map(i64::try_from) {
        Ok(Ok(micros)) => return Ok(micros),
        Ok(Err(_)) | Err(Error::TooLarge) => "it is too long",
        Err(Error::CapitalM) => "`M` could be minutes or months; write `m`, or a number of days",
        Err(_) => "write a number and a unit, such as 500ms, 90s, 1h30m or 2d",
    };
    Err(format!("`{}` is not a duration: {cause}", clip(text)))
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
pub fn parse_rate(text: &str) -> Result<(u32, i64), String> {
    let read = || {
        let (count, per) = text.split_once('/')?;
        let one = if per.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        Some((count.trim().parse().ok()?, parse_duration(&format!("{one}{per}")).ok()?))
    };
    read().ok_or_else(|| format!("`{}` is not a rate such as 2000/s, 30/m or 5/10s", clip(text)))
}

/// Writes a rate as [`parse_rate`] reads it.
pub fn format_rate(count: u32, per: i64) -> String {
    match TIME_UNITS[1..].iter().find(|(length, _)| Ok(*length) == per.try_into()) {
        Some((_, names)) => format!("{count}/{}", names[0]),
        None => format!("{count}/{}", format_duration(per)),
    }
}

/// Reads a count of bytes: `512MiB` and `512Mi` are powers of 1,024, `2GB` and `2G` of 1,000.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    // Read as a sum, `2 048MiB` would be 48 MiB and 2 bytes.
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let is_one_number = !text.trim().trim_start_matches(is_digit).contains(is_digit);
    (duely_units::size(text, Rounding::Down).ok().filter(|_| is_one_number))
        .ok_or_else(|| format!("`{}` is not a size such as 512MiB or 2GB", clip(text)))
}

pub(crate) fn format_size(bytes: u64) -> String {
    let [.., byte] = SIZE_UNITS;
    let mut units = SIZE_UNITS.into_iter();
    let (size, names) = units.find(|(size, _)| bytes.is_multiple_of(*size)).unwrap_or(byte);
    format!("{}{}", bytes / size, names[0])
}
