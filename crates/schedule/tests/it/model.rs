//! Random expressions against a model that looks at every minute, or at every day.

use duely_schedule::{Cron, Dialect, Zone};
use jiff::civil::{Date, DateTime, date};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::micros;

const MINUTE: i64 = 60_000_000;
const DAY: i64 = 1440 * MINUTE;

/// A zone, and a moment within a day of one of its transitions.
const TRANSITIONS: [(&str, &str); 8] = [
    ("America/New_York", "2026-03-08T07:00"),
    ("America/New_York", "2061-11-06T06:00"),
    ("America/Santiago", "2026-09-06T04:00"),
    ("America/Havana", "2026-11-01T05:00"),
    ("Australia/Lord_Howe", "2026-04-04T15:00"),
    ("Australia/Lord_Howe", "2026-10-03T15:30"),
    ("Antarctica/Troll", "2026-10-25T01:00"),
    ("Pacific/Apia", "2011-12-30T10:00"),
];

/// A field's text, and the values that it means.
fn field(size: i8) -> impl Strategy<Value = (String, Vec<i8>)> {
    let value = move || prop_oneof![0..4i8, 0..size];
    prop_oneof![
        (1..size).prop_map(move |n| (format!("*/{n}"), (0..size).step_by(n as usize).collect())),
        (value(), value()).prop_map(|(a, b)| (format!("{a},{b}"), vec![a, b])),
        (value(), value()).prop_map(|(a, b)| (format!("{b},{a}"), vec![a, b])),
        (value(), 0..size, 1..5usize).prop_map(move |(a, length, n)| {
            let values = (a..=a + length).step_by(n).map(|value| value % size).collect();
            (format!("{a}-{}/{n}", (a + length) % size), values)
        }),
    ]
}

fn instants(cron: &Cron, zone: &Zone, after: i64, until: i64) -> Vec<i64> {
    let all = std::iter::successors(Some(after), |&at| cron.next_after(zone, at));
    all.skip(1).take_while(|&at| at <= until).collect()
}

/// The Monday to Friday of the month that is closest to its day `target`.
fn nearest_weekday(month: Date, target: i8) -> Option<i8> {
    let days = 1..=month.days_in_month();
    let is_weekday =
        |day: &i8| date(month.year(), month.month(), *day).weekday().to_monday_one_offset() <= 5;
    days.contains(&target)
        .then(|| days.filter(is_weekday).min_by_key(|day| (day - target).abs()))?
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn times_around_transitions(
        (minute, minutes) in field(60),
        (hour, hours) in field(24),
        (zone, transition) in prop::sample::select(&TRANSITIONS[..]),
        before in prop_oneof![-90..90i64, 0..1440i64],
        length in 0..2000i64,
    ) {
        let text = format!("{minute} {hour} * * *");
        let (cron, zone) = (Cron::parse(&text, Dialect::Unix).unwrap(), Zone::named(zone).unwrap());
        let both_passes = minute.contains('/') || hour.contains('/');
        let matches = |wall: DateTime| minutes.contains(&wall.minute()) && hours.contains(&wall.hour());
        let wall_at = |at| zone.time_zone().to_datetime(Timestamp::from_microsecond(at).unwrap());
        let after = micros(transition) - before * MINUTE;
        let until = after + length * MINUTE;

        // The clock fires for each reading that it reaches or jumps over for the first time.
        let start = after - 200 * MINUTE;
        let mut highest = wall_at(start);
        let mut expected = Vec::new();
        for at in (start + MINUTE..=until).step_by(MINUTE as usize) {
            let wall = wall_at(at);
            let mut fires = both_passes && matches(wall);
            while highest < wall {
                highest = highest.checked_add(SignedDuration::from_mins(1)).unwrap();
                fires |= matches(highest);
            }
            if fires && at > after {
                expected.push(at);
            }
        }
        let count = (expected.len() as u64, expected.last().copied());
        prop_assert_eq!(cron.count_between(&zone, after, until), count);
        prop_assert_eq!(instants(&cron, &zone, after, until), expected);
    }

    #[test]
    fn dates(
        (day_form, n) in (0..5, 1..=30i8),
        (weekday_form, weekday, week) in (0..4, 0..=7i8, 1..=5i8),
        year in 2090..2110i16,
    ) {
        let day_text = [format!("*/{n}"), format!("{n}"), format!("L-{n}"), format!("{n}W"), format!("L-{n}W")];
        let weekday_text = ["*".into(), format!("{weekday}"), format!("{weekday}L"), format!("{weekday}#{week}")];
        let text = format!("0 0 {} * {}", day_text[day_form as usize], weekday_text[weekday_form as usize]);
        let first = micros(&format!("{year}-01-01T00:00"));
        let mut expected = Vec::new();
        let mut on = date(year, 1, 1);
        for index in 0..365 {
            let (day, length) = (on.day(), on.days_in_month());
            let by_date = match day_form {
                0 => (day - 1) % n == 0,
                1 => day == n,
                2 => day == length - n,
                3 => nearest_weekday(on, n) == Some(day),
                _ => nearest_weekday(on, length - n) == Some(day),
            };
            let same_day = on.weekday().to_sunday_zero_offset() == weekday % 7;
            let by_weekday = match weekday_form {
                0 => true,
                1 => same_day,
                2 => same_day && day + 7 > length,
                _ => same_day && (day - 1) / 7 + 1 == week,
            };
            let both = day_form == 0 || weekday_form == 0;
            if if both { by_date && by_weekday } else { by_date || by_weekday } {
                expected.push(first + index * DAY);
            }
            on = on.tomorrow().unwrap();
        }
        let (after, until) = (first - 1, first + 364 * DAY);
        let cron = Cron::parse(&text, Dialect::Unix).ok();
        let found = cron.as_ref().map(|cron| instants(cron, &Zone::UTC, after, until));
        let count = cron.map_or(0, |cron| cron.count_between(&Zone::UTC, after, until).0);
        prop_assert_eq!(count, expected.len() as u64);
        prop_assert_eq!(found.unwrap_or_default(), expected);
    }

    #[test]
    fn whatever_parses_fires_and_has_words(
        fields in prop::collection::vec(
            prop::sample::select(vec![
                "*", "*", "*", "?", "1", "2", "7", "31", "L", "LW", "5L", "2#5", "*/7", "5-2", "3/2",
                "1-3,9", "", "-", "/", "#", "W", "é", "99999999999", "FEB", "sun",
            ]),
            5..8,
        ),
        quartz: bool,
    ) {
        let dialect = if quartz { Dialect::Quartz } else { Dialect::Unix };
        match Cron::parse(&fields.join(" "), dialect) {
            Ok(cron) => prop_assert!(cron.next_after(&Zone::UTC, -1).is_some() && !cron.describe().is_empty()),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}

#[test]
fn counts_three_days_of_seconds_across_a_transition() {
    let cron = Cron::parse("* * * * * *", Dialect::Unix).unwrap();
    let zone = Zone::named("Europe/Berlin").unwrap();
    for start in ["2026-03-28T00:00", "2026-10-24T00:00"] {
        let (after, until) = (micros(start), micros(start) + 3 * DAY);
        assert_eq!(cron.count_between(&zone, after, until + 999_999), (259_200, Some(until)));
    }
}
