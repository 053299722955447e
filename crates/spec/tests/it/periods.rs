//! The hour and the day around a time.

use duely_spec::{Period, parse_day, parse_time, period_around};
use proptest::prelude::*;

use crate::seeded;

const MINUTE: i64 = 60_000_000;

#[test]
fn hours_and_days_follow_the_local_clocks() {
    use Period::{Day, Hour};
    for (period, zone, at, start, minutes) in [
        (Day, "", "2026-03-06T23:59:59Z", "2026-03-06T00:00Z", 24 * 60),
        (Day, "Mars/Olympus", "2026-03-06T00:00Z", "2026-03-06T00:00Z", 24 * 60),
        (Day, "Asia/Kolkata", "2026-03-06T19:00Z", "2026-03-07T00:00+05:30", 24 * 60),
        (Day, "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-29T00:00+01:00", 23 * 60),
        (Day, "Europe/Berlin", "2026-10-25T12:00Z", "2026-10-25T00:00+02:00", 25 * 60),
        // This day had no midnight.
        (Day, "America/Sao_Paulo", "2018-11-04T12:00Z", "2018-11-04T01:00-02:00", 23 * 60),
        (Hour, "", "2026-03-06T12:59:59Z", "2026-03-06T12:00Z", 60),
        (Hour, "Asia/Kolkata", "2026-03-06T12:15Z", "2026-03-06T17:00+05:30", 60),
        (Hour, "Asia/Kathmandu", "2026-03-06T12:15Z", "2026-03-06T18:00+05:45", 60),
        (Hour, "Europe/Berlin", "2026-10-25T02:30+02:00", "2026-10-25T02:00+02:00", 60),
        (Hour, "Europe/Berlin", "2026-10-25T02:30+01:00", "2026-10-25T02:00+01:00", 60),
        // Here the clocks go from 02:00 to 02:30.
        (Hour, "Australia/Lord_Howe", "2025-10-05T02:45+11:00", "2025-10-05T02:30+11:00", 30),
    ] {
        let (start, found) = (parse_time(start).unwrap(), parse_time(at).unwrap());
        assert_eq!(
            period_around(period, found, zone),
            start..start + minutes * MINUTE,
            "{at} {zone}"
        );
    }
}

#[test]
fn a_day_is_the_one_that_its_date_names() {
    let day = parse_day("2026-10-25", "Europe/Berlin").unwrap();
    assert_eq!(period_around(Period::Day, day.end - 1, "Europe/Berlin"), day);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn periods_divide_time_with_no_gap_or_overlap(
        period in prop::sample::select(vec![Period::Hour, Period::Day]),
        (zone, change) in prop::sample::select(vec![
            ("Europe/Berlin", "2026-10-25T01:00Z"),
            ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
            ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
            ("America/St_Johns", "2006-10-29T02:31Z"),
            ("Pacific/Apia", "2011-12-30T10:00Z"),
        ]),
        offset in -180 * MINUTE..180 * MINUTE,
    ) {
        let at = parse_time(change).unwrap() + offset;
        let around = period_around(period, at, zone);
        prop_assert!(around.contains(&at) && around.end - around.start >= MINUTE);
        prop_assert_eq!(period_around(period, around.end, zone).start, around.end);
        prop_assert_eq!(period_around(period, around.start - 1, zone).end, around.start);
    }
}
