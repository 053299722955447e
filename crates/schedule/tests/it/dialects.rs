//! Spring's dialect, and expressions that were written for another scheduler.

use duely_schedule::Dialect::{Quartz, Spring, Unix};
use duely_schedule::{Cron, Dialect, Zone};

#[track_caller]
fn words(text: &str, dialect: Dialect) -> String {
    Cron::parse(text, dialect).unwrap().describe()
}

#[test]
fn spring_needs_both_day_fields_and_starts_its_week_on_monday() {
    for (days, expected) in [
        ("1-7 * MON", "on days 1 to 7 of the month, but only on Monday"),
        ("? * 2-6", "on Tuesday to Saturday"),
        ("* * */2", "on Monday, Wednesday, Friday and Sunday"),
        ("* * 0/3", "on Wednesday, Saturday and Sunday"),
        ("* * SUN/2", "on Sunday"),
        ("* * fri-sun", "on Friday to Sunday"),
        ("* * SUN-TUE", "on Monday, Tuesday and Sunday"),
        ("? * 7-7", "every day"),
        ("? * 5L", "on the last Friday of the month"),
    ] {
        assert_eq!(words(&format!("0 0 0 {days}"), Spring), format!("at 00:00 {expected}"));
    }
    assert_eq!(words("@weekly", Spring), words("@weekly", Unix));
    assert_eq!(words("0 */90 * * * *", Spring), "every hour");
}

#[test]
fn spring_follows_the_wall_clock_on_the_days_when_it_changes() {
    let berlin = Zone::named("Europe/Berlin").unwrap();
    let cron = Cron::parse("0 30 2 * * *", Spring).unwrap();
    let at = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_microsecond();
    for (after, next) in [
        ("2030-03-30T01:30Z", "2030-04-01T00:30Z"),
        ("2030-10-26T00:30Z", "2030-10-27T00:30Z"),
        ("2030-10-27T00:30Z", "2030-10-27T01:30Z"),
    ] {
        assert_eq!(cron.next_after(&berlin, at(after)), Some(at(next)), "{after}");
        assert_eq!(cron.count_between(&berlin, at(after), at(next)), (1, Some(at(next))));
    }
    let only_in_gaps = Cron::parse("0 30 2 ? 3 0L", Spring).unwrap();
    assert_eq!(only_in_gaps.next_after(&berlin, at("2030-01-01T00:00Z")), None);
}

#[test]
fn quartz_takes_a_step_of_zero() {
    assert_eq!(words("0 0/0 5-9/0 * * ?", Quartz), "at 05:00 every day");
    assert_eq!(words("0 */0 * * * ?", Quartz), "every minute");
}

#[test]
fn a_warning_names_the_dialect_and_what_to_write() {
    for (dialect, text, source, instead) in [
        (Unix, "0 12 * * ? *", "EventBridge", r#"`quartz: "0 0 12 * * ? *"`"#),
        (Unix, "0 8 ? * 2 *", "EventBridge", r#"`quartz: "0 0 8 ? * 2 *"`"#),
        (Unix, "? 3 * * *", "outside the day fields", r#"`cron: "* 3 * * *"`"#),
        (Unix, "0 0 0 1-7 * MON", "Spring", r#"`spring: "0 0 0 1-7 * MON"`"#),
        (Unix, "0 0 0 * * */2", "Spring", r#"`spring: "0 0 0 * * */2"`"#),
        (Unix, "0 15 10 ? * 2-6", "Quartz", r#"`quartz: "0 15 10 ? * 2-6"`"#),
        (Unix, "0 15 10 ? * 6L", "Quartz", r#"`quartz: "0 15 10 ? * 6L"`"#),
        (Quartz, "0 0 9 ? * MON-FRI/2", "Quartz", r#"`quartz: "0 0 9 ? * MON-FRI"`"#),
        (Quartz, "0 0 9 1 jan/3 ?", "Quartz", r#"`quartz: "0 0 9 1 JAN ?"`"#),
        (Quartz, "0 0 9 ? * MONDAY-FRIDAY", "Quartz", r#"`quartz: "0 0 9 ? * MON"`"#),
        (Quartz, "0 0 9 ? * MON,FRI#2", "Quartz", r#"`quartz: "0 0 9 ? * 2#2"`"#),
        (Spring, "0 */90 * * * *", "Spring", "`every: 90m`"),
    ] {
        let warning = Cron::warning(text, dialect).unwrap_or_default();
        assert!(warning.contains(source) && warning.contains(instead), "{text}: {warning}");
    }
}

#[test]
fn what_has_one_meaning_gets_no_warning() {
    for text in ["@daily", "0 0 1-7 * MON", "0 0 ? * 1", "0 0 9 ? * MON-FRI", "0 0 9 * * 2-6"] {
        assert_eq!(Cron::warning(text, Unix), None, "{text}");
    }
    assert_eq!(Cron::warning("0 0 9 ? * 2-6/2", Quartz), None);
    assert_eq!(Cron::warning("0 0 0 1-7 * MON", Spring), None);
}

#[test]
fn a_warning_leaves_the_meaning_as_it_was() {
    assert_eq!(words("0 12 * * ? *", Unix), "at minute 12 of every hour");
    assert_eq!(words("0 0 9 ? * MON-FRI/2", Quartz), "at 09:00 on Monday, Wednesday and Friday");
}

#[test]
fn a_refusal_names_the_true_cause() {
    for (dialect, text, parts) in [
        (Unix, "H 3 * * *", ["Jenkins", r#""0 3 * * *""#]),
        (Unix, "H/15 H(1-4) H * *", ["Jenkins", r#""*/15 1 1 * *""#]),
        (Unix, "rate(5 minutes)", ["EventBridge", "`every: 5m`"]),
        (Unix, "cron(0 12 * * ? *)", ["EventBridge", r#"quartz: "0 0 12 * * ? *""#]),
        (Unix, "0 18 ? * MON-FRI *", ["EventBridge", r#"quartz: "0 0 18 ? * MON-FRI *""#]),
        (Quartz, "0 12 * * ? *", ["EventBridge", r#"quartz: "0 0 12 * * ? *""#]),
        (Unix, "0 9, 17 * * *", ["a space", "`0 9,17 * * *`"]),
        (Unix, "0 9 * * MON - FRI", ["a space", "`0 9 * * MON-FRI`"]),
        (Unix, "0 9 * * * Europe/Berlin", ["time zone", "`timezone: Europe/Berlin`"]),
        (Unix, "@daily UTC", ["time zone", r#"`cron: "@daily"`"#]),
        (Quartz, "0 0 9 * * ? PST", ["time zone", "`timezone`"]),
        (Unix, "0 9 * * * # each morning", ["comment", r#""0 9 * * *""#]),
        (Unix, "0 9 * * * /bin/report", ["command", "`run`"]),
        (Unix, "0 9 * * 1\u{2013}5", ["U+2013", "ASCII"]),
        (Unix, "*-*-* 02:00:00", ["systemd", "cron"]),
        (Unix, "0 0 9 * * ? 2030", ["found 7", r#"quartz: "0 0 9 * * ? 2030""#]),
        (Quartz, "0 0 9 * * MON", ["Spring", r#"spring: "0 0 9 * * MON""#]),
        (Spring, "0 9 * * *", ["found 5", r#"cron: "0 9 * * *""#]),
        (Spring, "0 0 22-2 * * *", ["hour", "does not wrap"]),
    ] {
        let error = Cron::parse(text, dialect).unwrap_err().to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{text}: {error}");
    }
}
