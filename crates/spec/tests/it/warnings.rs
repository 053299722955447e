use duely_proto::v1::Calendar;
use duely_spec::{Source, Timetable, parse_time, warnings};

use crate::job;

const HOUR: i64 = 3_600_000_000;

/// The warnings on Friday 6 March 2026 at noon, with a calendar that excludes weekends.
fn of_schedule(fields: &str, offset: i64) -> String {
    let schedule = job(&format!("schedule: {{{fields}}}")).schedule.unwrap();
    let weekend = vec!["sat".into(), "sun".into()];
    let calendar = Calendar { name: "c".into(), exclude_weekdays: weekend, ..Calendar::default() };
    let now = parse_time("2026-03-06T12:00Z").unwrap();
    let calendar = fields.contains("calendar").then_some(&calendar);
    let timetable = Timetable::new(&schedule, now, calendar).unwrap();
    let warnings = warnings::of_timetable(&schedule, &timetable, now, offset);
    warnings.iter().map(ToString::to_string).collect()
}

#[test]
fn a_schedule_that_will_never_fire_says_why() {
    for (fields, cause) in [
        ("at: 2020-01-01", "its time, 2020-01-01T00:00:00Z, has passed"),
        ("after_last: 1m, end: 2026-01-01 00:00", "its `end`, 2026-01-01T00:00:00Z, has passed"),
        ("quartz: '0 0 0 1 1 ? 2025'", "all of its times have passed"),
        ("cron: '0 0 * * sat', calendar: c", "the calendar `c` excludes all of its days"),
        ("every: 7d, end: 2026-03-09", "no time left before its `end`"),
    ] {
        let found = of_schedule(fields, 0);
        assert!(
            found.starts_with("schedule: it will never fire") && found.contains(cause),
            "{found}"
        );
    }
    assert_eq!(of_schedule("after_last: 1m", 0) + &of_schedule("at: 2026-03-07", 0), "");
}

#[test]
fn the_end_and_the_calendar_apply_before_jitter() {
    let late = of_schedule("every: 1h, end: 2031-03-01 12:00", HOUR / 2);
    assert!(late.contains("2031-03-01T12:00:00Z to 2031-03-01T12:30:00Z, which is after `end`"));
    let excluded = of_schedule("cron: '45 * * * *', calendar: c", HOUR / 2);
    assert!(excluded.contains("2026-03-06T23:45:00Z to 2026-03-07T00:15:00Z, which is on a day"));
    assert_eq!(of_schedule("cron: '15 * * * *', calendar: c, end: 2030-01-01", HOUR / 2), "");
}

#[test]
fn warnings_have_their_lines() {
    let text = "\
name: a
secrets: [HOOK]
description: \u{a0}Copied
schedule: {cron: '0 15 10 ? * 2-6'}
run: {shell: x}
on_failure:
  http:
    url: ${secret.HOOK}/${param.p}
    headers: {A: '${secret.KEY}'}
    body: {text: '${job} failed: ${raeson} ${raeson} ${'}
";
    let (file, source) = Source::read("f", text.as_bytes()).unwrap();
    let located = warnings::of_job(&file.jobs[0]).into_iter().map(|it| source.locate(0, it));
    let all: Vec<_> = source.warnings().iter().cloned().chain(located).collect();
    assert_eq!(all.iter().map(|it| it.line).collect::<Vec<_>>(), [3, 4, 9, 10]);
    assert_eq!(
        all[3].to_string(),
        "f:10:5: on_failure.http.body: `${raeson}` is not known, so it is sent as it stands; \
         did you mean `reason`?"
    );
}
