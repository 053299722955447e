use duely_proto::v1::{Calendar, Schedule};
use duely_spec::{Timetable, describe, format_time, jitter, parse_time};
use proptest::prelude::*;

use crate::{job, seeded};

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;

fn at(time: &str) -> i64 {
    parse_time(&format!("{time}Z")).unwrap()
}

fn schedule(fields: &str) -> Schedule {
    job(&format!("schedule: {{{fields}}}")).schedule.unwrap()
}

/// No weekends and not Monday 9 March 2026, but Saturday 14 March.
fn workdays() -> Calendar {
    Calendar {
        name: "workdays".into(),
        exclude_weekdays: vec!["sat".into(), "Sunday".into()],
        exclude_dates: vec!["2026-03-09".into()],
        include_dates: vec!["2026-03-14".into()],
    }
}

/// Anchored at noon on Friday 6 March 2026.
fn timetable(fields: &str) -> Timetable {
    let calendar = fields.contains("calendar").then(workdays);
    Timetable::new(&schedule(fields), at("2026-03-06T12:00"), calendar.as_ref()).unwrap()
}

fn instants(timetable: &Timetable, after: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(timetable.next_after(after), |&at| timetable.next_after(at))
}

/// Up to six instants after the anchor, as day and time.
fn first(fields: &str) -> String {
    let timetable = timetable(fields);
    let times = instants(&timetable, at("2026-03-06T12:00")).take(6);
    times.map(|at| format_time(at)[8..16].to_owned()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_kind_keeps_to_its_start_and_end() {
    assert_eq!(first("every: 90m, end: 2026-03-06 15:00"), "06T13:30 06T15:00");
    assert_eq!(first("every: 1d, start: 2026-03-08 01:00, end: 2026-03-09"), "08T01:00 09T01:00");
    assert_eq!(first("cron: '@daily', start: 2026-03-10, end: 2026-03-11"), "10T00:00 11T00:00");
    assert_eq!(first("at: 2026-03-20 08:00"), "20T08:00");
    assert_eq!(first("after_last: 1h"), "");
    assert_eq!(timetable("every: 1h").next_after(0), Some(at("2026-03-06T13:00")));
    assert_eq!(
        timetable("every: 1h").next_after(at("2027-01-01T00:20")),
        Some(at("2027-01-01T01:00"))
    );
}

#[test]
fn a_calendar_removes_days_in_the_schedules_zone() {
    let mornings = "cron: '0 7 * * *', timezone: Asia/Tokyo, calendar: c";
    assert_eq!(first(mornings), "09T22:00 10T22:00 11T22:00 12T22:00 13T22:00 15T22:00");
    assert_eq!(
        timetable(mornings).excluded_next(at("2026-03-06T12:00")),
        Some(at("2026-03-06T22:00"))
    );
    assert_eq!(timetable(mornings).excluded_next(at("2026-03-09T12:00")), None);
    assert_eq!(first("cron: '0 0 * * sat', calendar: c"), "14T00:00");

    let pauses = timetable("after_last: 1h, start: 2026-03-06, end: 2026-03-14, calendar: c");
    assert_eq!(pauses.earliest(0), Some(at("2026-03-06T00:00")));
    assert_eq!(pauses.earliest(at("2026-03-07T05:00")), Some(at("2026-03-10T00:00")));
    assert_eq!(pauses.earliest(at("2026-03-15T00:00")), None);
}

#[test]
fn a_missing_calendar_or_zone_is_a_refusal() {
    let mut schedule = schedule("every: 1h, calendar: gone");
    assert_eq!(Timetable::new(&schedule, 0, None).unwrap_err().field, "schedule.calendar");
    schedule.timezone = "Mars/Olympus".into();
    let refusal = Timetable::new(&schedule, 0, Some(&workdays())).unwrap_err();
    assert_eq!(refusal.field, "schedule.timezone");
}

#[test]
fn long_ranges_are_counted_exactly() {
    let (after, until) = (at("2026-03-06T12:00"), at("2036-03-06T12:00"));
    let seconds = ((until - after) / SECOND) as u64;
    assert_eq!(timetable("every: 1s").count_between(after, until + 1), (seconds, Some(until)));
    let busy = timetable("cron: '* * * * * *', calendar: c");
    let friday = (43_199, Some(at("2026-03-06T23:59:59")));
    assert_eq!(busy.count_between(after, after + 72 * HOUR), friday);
    assert_eq!(busy.count_between(i64::MAX, i64::MIN), (0, None));
    assert_eq!(timetable("at: 2030-01-01").count_between(i64::MIN, i64::MAX).0, 1);
}

#[test]
fn jitter_is_stable_and_spread() {
    assert_eq!(jitter("default", "settle", HOUR), 2_378_195_284);
    assert_eq!(jitter("default", "settle", 0), 0);
    let mut buckets = [0; 10];
    (0..1000).for_each(|n| buckets[jitter("default", &format!("job-{n}"), 10) as usize] += 1);
    assert!(buckets.iter().all(|count| (60..140).contains(count)), "{buckets:?}");
}

#[test]
fn words() {
    let words = |fields| describe(&schedule(fields));
    assert_eq!(words("cron: 0 2 * * *, timezone: asia/tokyo"), "at 02:00 every day (Asia/Tokyo)");
    assert_eq!(words("after_last: 30s, jitter: 5s"), "30s after the last run ends, up to 5s later");
    assert_eq!(words("every: 90s, start: 2030-01-01"), "every 1m30s, from 2030-01-01T00:00:00Z");
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn counting_agrees_with_stepping(
        kind in prop::sample::select(vec!["every: 97m", "every: 1d", "cron: '30 0-2,23 * * *'", "cron: '@daily'"]),
        zone in prop::sample::select(vec!["UTC", "America/Havana", "Asia/Kathmandu"]),
        extra in prop::sample::select(vec!["", "calendar: c", "calendar: c, start: 2026-03-05, end: 2026-03-12"]),
        (from, length) in (0..400i64, 0..300i64),
    ) {
        let timetable = timetable(&format!("{kind}, timezone: {zone}, {extra}"));
        let after = at("2026-03-01T00:00") + from * HOUR;
        let until = after + length * HOUR;
        let stepped: Vec<_> = instants(&timetable, after).take_while(|&at| at <= until).collect();
        let expected = (stepped.len() as u64, stepped.last().copied());
        prop_assert_eq!(timetable.count_between(after, until), expected);
    }
}
