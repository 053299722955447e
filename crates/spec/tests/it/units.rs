use duely_spec::{format_duration, format_time, parse_duration, parse_time};
use proptest::prelude::*;

use crate::{job, seeded};

#[test]
fn durations() {
    for (text, written) in [
        ("90s", "1m30s"),
        (" 1H 30 min ", "1h30m"),
        ("1.5h", "1h30m"),
        ("0.5s", "500ms"),
        ("1 week", "7d"),
        ("0", "0s"),
    ] {
        assert_eq!(format_duration(parse_duration(text).unwrap()), written);
    }
    for text in ["", "90", "s", "-1s", "1h30", "1..5s", "1y", "1M", "99999999999999d"] {
        assert!(parse_duration(text).unwrap_err().contains("is not a duration"), "{text}");
    }
}

#[test]
fn times() {
    for text in ["2030-01-31T09:00:00Z", "2030-01-31 17:00+08:00", "2030-01-31t09:00z"] {
        assert_eq!(format_time(parse_time(text).unwrap()), "2030-01-31T09:00:00Z");
    }
    assert!(parse_time("2030-01-31T09:00").unwrap_err().contains("has no offset"));
    assert!(parse_time("01/02/2030").unwrap_err().contains("not a valid time"));
    assert!(parse_time("1969-01-01T00:00Z").unwrap_err().contains("1970"));
}

#[test]
fn rates_and_sizes() {
    assert_eq!(job("rate: 30/min, memory: 1.5gi"), job("rate: 30 / 60s, memory: 1536MiB"));
    assert_eq!(job("memory: 2GB").memory, 2_000_000_000);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn text_forms_are_exact(span in 0..i64::MAX, time in 0..250_000_000_000_000_000i64) {
        prop_assert_eq!(parse_duration(&format_duration(span)), Ok(span));
        prop_assert_eq!(parse_time(&format_time(time)), Ok(time));
    }
}
