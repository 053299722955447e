//! Reads durations and sizes, for job files and for the programs' settings. No number passes
//! through floating point. Each caller words the errors for its own users.

const SECOND: u64 = 1_000_000;
const DAY: u64 = 86_400 * SECOND;

/// Each unit's length in microseconds, and its spellings. The first spelling is the one to write.
pub const TIME_UNITS: [(u64, &[&str]); 7] = [
    (7 * DAY, &["w", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1_000, &["ms"]),
    (1, &["us", "µs"]),
];

/// Each unit's bytes, and its spellings. The first spelling is the one to write.
pub const SIZE_UNITS: [(u64, &[&str]); 9] = [
    (1 << 40, &["TiB", "Ti"]),
    (1_000_000_000_000, &["TB", "T"]),
    (1 << 30, &["GiB", "Gi"]),
    (1_000_000_000, &["GB", "G"]),
    (1 << 20, &["MiB", "Mi"]),
    (1_000_000, &["MB", "M"]),
    (1 << 10, &["KiB", "Ki"]),
    (1_000, &["KB", "K"]),
    (1, &["B", ""]),
];

/// A hundred years, in microseconds: sums of times and durations stay far from overflow.
pub const LONGEST_DURATION: u64 = 36_500 * DAY;

/// What becomes of a fraction of a microsecond or of a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Down,
    Nearest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    NoNumber,
    NoUnit,
    UnknownUnit(String),
    /// A duration has `M`, which could be minutes or months.
    CapitalM,
    TooLarge,
}

/// Reads `90s`, `1h30m`, `1.5h` or `2 days` as microseconds. Only 0 needs no unit.
pub fn duration(text: &str, rounding: Rounding) -> Result<u64, Error> {
    sum(text, rounding, |unit| match unit {
        "M" => Err(Error::CapitalM),
        _ => look_up(&TIME_UNITS, unit),
    })
}

/// Reads `4096`, `64KiB` or `1.5GB` as bytes.
pub fn size(text: &str, rounding: Rounding) -> Result<u64, Error> {
    sum(text, rounding, |unit| look_up(&SIZE_UNITS, unit))
}

fn look_up(units: &[(u64, &[&str])], unit: &str) -> Result<u64, Error> {
    let is_unit = |name: &&str| name.eq_ignore_ascii_case(unit);
    match units.iter().find(|(_, names)| names.iter().any(is_unit)) {
        Some((length, _)) => Ok(*length),
        None if unit.is_empty() => Err(Error::NoUnit),
        None => Err(Error::UnknownUnit(unit.to_owned())),
    }
}

/// Adds up a row of numbers, each followed by its unit.
fn sum(
    text: &str,
    rounding: Rounding,
    length_of: fn(&str) -> Result<u64, Error>,
) -> Result<u64, Error> {
    let (mut rest, mut total) = (text.trim(), 0u64);
    if rest == "0" {
        return Ok(0);
    }
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
            return Err(Error::NoNumber);
        }
        let part = multiply(whole, fraction, length_of(unit)?, rounding);
        total = part.and_then(|part| total.checked_add(part)).ok_or(Error::TooLarge)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// `whole.fraction` times `unit`. Both parts hold only digits.
fn multiply(whole: &str, fraction: &str, unit: u64, rounding: Rounding) -> Option<u64> {
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    // Long multiplication from the last digit, in halves, so that the result can be rounded.
    let add_digit = |carry, digit: u8| (u64::from(digit - b'0') * 2 * unit + carry) / 10;
    let halves = fraction.bytes().rev().fold(0, add_digit);
    whole.checked_mul(unit)?.checked_add((halves + u64::from(rounding == Rounding::Nearest)) / 2)
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::Rounding::{Down, Nearest};
    use super::*;

    #[test]
    fn fractions_are_exact_and_round_as_asked() {
        assert_eq!(duration(".5s 1.ms", Down), Ok(501_000));
        assert_eq!(duration(&format!("0.{}4m", "3".repeat(60)), Down), Ok(20 * SECOND));
        assert_eq!([Down, Nearest].map(|to| duration("1.5us", to)), [Ok(1), Ok(2)]);
        assert_eq!([Down, Nearest].map(|to| size("1.7ki", to)), [Ok(1740), Ok(1741)]);
    }

    #[test]
    fn each_slip_has_its_own_error() {
        for (text, error) in [
            ("1..5s", Error::NoNumber),
            ("1h30", Error::NoUnit),
            ("1y", Error::UnknownUnit("y".into())),
            ("1M", Error::CapitalM),
            ("99999999999999999999999d", Error::TooLarge),
        ] {
            assert_eq!(duration(text, Down), Err(error));
        }
    }
}
