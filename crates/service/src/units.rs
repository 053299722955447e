//! Values with units, fit for clap's `value_parser`.

use std::time::Duration;

const DAY_US: u64 = 86_400_000_000;
/// Keeps every duration far from overflow, as microseconds or when added to an instant.
const LONGEST_US: u64 = 36_500 * DAY_US;

/// Reads `500ms`, `90s`, `1.5h`, `1h30m`, `7d` or `2w`. Only 0 needs no unit.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let micros = sum(text, "such as 500ms, 90s, 1h30m or 7d", |unit| match unit {
        "us" => Some(1),
        "ms" => Some(1_000),
        "s" => Some(1_000_000),
        "m" | "min" => Some(60_000_000),
        "h" => Some(3_600_000_000),
        "d" => Some(DAY_US),
        "w" => Some(7 * DAY_US),
        _ => None,
    })?;
    if micros > LONGEST_US {
        return Err("it is over the limit of 100 years".into());
    }
    Ok(Duration::from_micros(micros))
}

/// Reads a number of bytes: `4096`, `64KiB`, `1.5GiB`, or `10MB` in powers of 1,000.
pub fn parse_size(text: &str) -> Result<u64, String> {
    sum(text, "such as 4096, 64KiB or 2GiB", |unit| match unit {
        "" | "b" => Some(1),
        "k" | "kb" => Some(1_000),
        "m" | "mb" => Some(1_000_000),
        "g" | "gb" => Some(1_000_000_000),
        "t" | "tb" => Some(1_000_000_000_000),
        "ki" | "kib" => Some(1 << 10),
        "mi" | "mib" => Some(1 << 20),
        "gi" | "gib" => Some(1 << 30),
        "ti" | "tib" => Some(1 << 40),
        _ => None,
    })
}

/// Adds up a row of numbers, each followed by a unit that `scale` knows.
fn sum(text: &str, examples: &str, scale: fn(&str) -> Option<u64>) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    if text == "0" {
        return Ok(0);
    }
    let (mut rest, mut total) = (text.as_str(), 0u64);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let number: f64 =
            number.parse().map_err(|_| format!("expected a number and a unit, {examples}"))?;
        let scale = scale(unit).ok_or_else(|| match unit {
            "" => format!("it needs a unit, {examples}"),
            _ => format!("{unit:?} is not a unit; use a value {examples}"),
        })?;
        let part = (number * scale as f64).round();
        total = (total.checked_add(part as u64).filter(|total| *total < 1 << 62))
            .ok_or("it is too large")?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        for (text, ms) in [("0", 0), ("90s", 90_000), (" 1H 30m ", 5_400_000), ("1.5s", 1_500)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for (text, bytes) in [("4096", 4096), ("64KiB", 65_536), ("1.5 MB", 1_500_000)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_duration_says_why() {
        for (text, cause) in [
            ("", "expected a number"),
            ("-5s", "expected a number"),
            ("90", "needs a unit"),
            ("3 fortnights", "\"fortnights\" is not a unit"),
            ("99999d", "100 years"),
            ("99999999999999999999999d", "too large"),
        ] {
            let error = parse_duration(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_parts_of_a_duration_add_up(d in 0..999u64, m in 0..999u64, ms in 0..9999u64) {
            let expected = Duration::from_millis((d * 1440 + m) * 60_000 + ms);
            prop_assert_eq!(parse_duration(&format!("{d}d{m}m{ms}ms")), Ok(expected));
        }

        #[test]
        fn any_text_gives_a_bounded_duration_or_a_reason(text in "[0-9.dhmsw é-]{0,24}") {
            match parse_duration(&text) {
                Ok(span) => prop_assert!(span.as_micros() <= u128::from(LONGEST_US)),
                Err(reason) => prop_assert!(!reason.is_empty()),
            }
        }
    }
}
