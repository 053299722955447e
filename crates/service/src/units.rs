//! Values with units, fit for clap's `value_parser`.

use std::time::Duration;

use duely_units::{Error, LONGEST_DURATION, Rounding};

/// Reads `500ms`, `90s`, `1.5h`, `1h30m`, `7d` or `2w`, in any letter case. Only 0 needs no unit.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let micros = read(text, duely_units::duration, "such as 500ms, 90s, 1h30m or 7d")?;
    if micros > LONGEST_DURATION {
        return Err("it is over the limit of 100 years".into());
    }
    Ok(Duration::from_micros(micros))
}

/// Reads a number of bytes: `4096`, `64KiB`, `1.5GiB`, or `10MB` in powers of 1,000.
pub fn parse_size(text: &str) -> Result<u64, String> {
    read(text, duely_units::size, "such as 4096, 64KiB or 2GiB")
}

type Parser = fn(&str, Rounding) -> Result<u64, Error>;

fn read(text: &str, parse: Parser, examples: &str) -> Result<u64, String> {
    match parse(&text.to_ascii_lowercase(), Rounding::Nearest) {
        Ok(value) if value < 1 << 62 => Ok(value),
        Ok(_) | Err(Error::TooLarge) => Err("it is too large".into()),
        Err(Error::NoUnit) => Err(format!("it needs a unit, {examples}")),
        Err(Error::UnknownUnit(unit)) => {
            Err(format!("{unit:?} is not a unit; use a value {examples}"))
        }
        Err(Error::NoNumber | Error::CapitalM) => {
            Err(format!("expected a number and a unit, {examples}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        for (text, ms) in [("0", 0), ("90s", 90_000), (" 1H 30M ", 5_400_000), ("1.5s", 1_500)] {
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
                Ok(span) => prop_assert!(span.as_micros() <= u128::from(LONGEST_DURATION)),
                Err(reason) => prop_assert!(!reason.is_empty()),
            }
        }
    }
}
