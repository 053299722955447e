use duely_schedule::{Cron, Days, Dialect, END_OF_TIME, Zone};

use crate::{micros, parse};

/// `times` holds a starting point and the instants that follow it.
#[track_caller]
fn check(text: &str, zone: &str, times: &str) {
    let (cron, zone) = (parse(text).unwrap(), Zone::named(zone).unwrap());
    let times: Vec<&str> = times.split_whitespace().collect();
    for pair in times.windows(2) {
        let expected = (pair[1] != "never").then(|| micros(pair[1]));
        assert_eq!(cron.next_after(&zone, micros(pair[0])), expected, "{text} after {}", pair[0]);
    }
}

/// The days of a month on which the two day fields match.
fn days(fields: &str, month: &str) -> Vec<i64> {
    let (day, weekday) = fields.split_once(' ').unwrap();
    let cron = parse(&format!("0 0 0 {day} {} {weekday}", &month[5..])).unwrap();
    let first = micros(&format!("{month}-01T00:00"));
    std::iter::successors(Some(first - 1), |&at| cron.next_after(&Zone::UTC, at))
        .skip(1)
        .map(|at| (at - first) / 86_400_000_000 + 1)
        .take_while(|&day| day <= 31)
        .collect()
}

#[test]
fn a_match_in_a_gap_fires_once_at_the_transition() {
    let york = "America/New_York";
    check("30 2 * * *", york, "2025-03-08T12:00 2025-03-09T07:00 2025-03-10T06:30");
    check("*/20 2,3 * * *", york, "2025-03-09T00:00 2025-03-09T07:00 2025-03-09T07:20");
    check("0 0 * * *", "America/Santiago", "2025-09-06T12:00 2025-09-07T04:00 2025-09-08T03:00");
    // Samoa left out 30 December 2011.
    check("0 9 * * *", "Pacific/Apia", "2011-12-29T19:00 2011-12-30T10:00 2011-12-30T19:00");
}

#[test]
fn only_an_interval_fires_in_both_passes() {
    check("30 1 * * *", "America/New_York", "2025-11-01T12:00 2025-11-02T05:30 2025-11-03T06:30");
    check("30 1 * * *", "America/New_York", "2025-11-02T06:10 2025-11-03T06:30");
    let hourly = "2025-11-02T07:30 2025-11-02T08:00 2025-11-02T09:00 2025-11-02T10:00";
    check("0 * * * *", "America/Los_Angeles", hourly);
    let last_day = "2025-10-26T00:00 2025-10-26T00:15 2025-10-26T01:15 never";
    check("0 15 1-2 26 10 ? 2025", "Europe/Berlin", last_day);
}

#[test]
fn leap_days_years_and_the_end_of_time() {
    check("0 0 29 2 *", "UTC", "2096-03-01T00:00 2104-02-29T00:00");
    check("0 0 0 1 1 ? 2030/85", "UTC", "2026-01-01T00:00 2030-01-01T00:00 2115-01-01T00:00 never");
    let (cron, zone) = (parse("* * * * * *").unwrap(), Zone::named("Europe/Paris").unwrap());
    assert_eq!(cron.next_after(&zone, i64::MIN), Some(0));
    assert_eq!(cron.next_after(&zone, END_OF_TIME - 1), Some(END_OF_TIME));
    assert_eq!(cron.next_after(&zone, i64::MAX), None);
}

#[test]
fn day_fields() {
    // August 2026 starts on a Saturday; May 2026 ends on a Sunday.
    assert_eq!(days("13 FRI", "2026-08"), [7, 13, 14, 21, 28]);
    assert_eq!(days("*/2 FRI", "2026-08"), [7, 21]);
    assert_eq!(days("* 7", "2026-08"), days("? 1", "2026-08"));
    assert_eq!(days("* sat-mon", "2026-08")[..4], [1, 2, 3, 8]);
    assert_eq!(days("? L", "2026-08"), [1, 8, 15, 22, 29]);
    assert_eq!(days("* 1#5,friL", "2026-08"), [28, 31]);
    assert_eq!(days("1W,9W,15W ?", "2026-08"), [3, 10, 14]);
    assert_eq!(days("L,L-4 ?", "2026-02"), [24, 28]);
    assert_eq!(days("LW,L-7W ?", "2026-05"), [25, 29]);
    assert_eq!(days("31W,2 ?", "2026-04"), [2]);
    assert_eq!(days("28-3/3 ?", "2026-08"), [3, 28, 31]);
}

#[test]
fn spellings_of_one_expression() {
    assert_eq!(parse(" @Daily\t"), parse("0 0 0 * * *"));
    assert_eq!(parse("0 0 * january-Mar monday"), parse("00 0 * 1,2,3 1"));
    assert_eq!(Cron::parse("0 0 ? * 1", Dialect::Unix), parse("0 0 * * 1"));
    assert_eq!(size_of::<Cron>(), 56);
}

#[test]
fn refusals_name_the_cause() {
    for (text, cause) in [
        ("", "empty"),
        ("* * * *", "found 4"),
        ("61 * * * *", "the minute field `61`: `61` must be a number from 0 to 59"),
        ("*/90 * * * *", "every: 90m"),
        ("1,,2 * * * *", "minute"),
        ("+1 * * * *", "minute"),
        ("0 0 * * frü", "a name such as SUN"),
        ("0 0 3-5W * *", "before `W`"),
        ("0 0 31 6 *", "never fires"),
        ("0 0 0 29 2 ? 2027", "never fires"),
        ("0 0 0 ? * ?", "exactly one"),
        ("0 0 0 ? * 0", "from 1 to 7"),
        ("0 0 0 1 1 ? 2040-2030", "2040 is after 2030"),
        ("@reboot", "no boot"),
        ("CRON_TZ=UTC 0 0 * * *", "`timezone`"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn words() {
    for (text, words) in [
        ("* * * * * *", "every second"),
        ("*/10 * * * * *", "every 10 seconds"),
        ("* * * * *", "every minute"),
        ("30 * * * * *", "at second 30 of every minute"),
        ("* 5 * * * *", "every second of minute 5 of every hour"),
        ("*/25 * * * *", "at minutes 0, 25 and 50 of every hour"),
        ("*/5 9-17 * * 1-5", "every 5 minutes from 09:00 to 17:59 on Monday to Friday"),
        ("@hourly", "every hour"),
        ("0 */2 * * *", "every 2 hours"),
        ("0 9-17 * * *", "every hour from 09:00 to 17:00"),
        ("0 2,14 * * *", "at 02:00 and 14:00 every day"),
        ("0 0 1,15 * 0", "at 00:00 on days 1 and 15 of the month and also on Sunday"),
        ("0 0 1-31 * 0", "at 00:00 every day"),
        ("5 0 12 LW 3 ? 2030", "at 12:00:05 on the last weekday of the month in March in 2030"),
        ("0 0 8 ? * 6#3", "at 08:00 on the third Friday of the month"),
    ] {
        assert_eq!(parse(text).unwrap().describe(), words);
    }
}

#[test]
fn zones_take_any_case_and_suggest() {
    assert_eq!(Zone::named("asia/SHANGHAI").unwrap().name(), "Asia/Shanghai");
    for typo in ["Europe/Berlni", "berlin", "Asia/Berlin"] {
        assert!(Zone::named(typo).unwrap_err().to_string().ends_with("mean `Europe/Berlin`?"));
    }
    for name in ["UTC+8", "", "Etc/Unknown", "../etc/passwd"] {
        assert!(Zone::named(name).unwrap_err().to_string().contains("IANA"), "{name}");
    }
}

#[test]
fn an_included_date_overrides_the_exclusions() {
    // Day 0 is a Thursday.
    let days = Days::new(0b100_0001, vec![4, 1], vec![3]);
    assert_eq!((0..7).filter(|&day| days.allows(day)).collect::<Vec<_>>(), [0, 3, 5, 6]);
    assert!(!days.is_weekly_from(4) && days.is_weekly_from(5));
}
