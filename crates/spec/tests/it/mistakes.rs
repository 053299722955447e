//! Every mistake of a file is reported, once, and none that only follows from another.

use duely_spec::parse;

/// Each error's line and field.
#[track_caller]
fn mistakes(text: &str) -> String {
    let errors = parse("f", text.as_bytes()).unwrap_err();
    errors.iter().map(|it| format!("{} {}", it.line, it.field)).collect::<Vec<_>>().join(", ")
}

#[test]
fn mistakes_of_reading_and_of_rules_come_together() {
    let text = "\
name: a b
timezone: UTC
schedule:
  cron: 61 * * * *
  timezone: Mars/Olympus
timout: 1m
run:
  http:
    url: ftp://h
    headers: {a b: c, d: [e]}
retry: {attempts: 0, backoff: soon}
queue: a.b
queue: c
";
    assert_eq!(
        mistakes(text),
        "1 name, 2 timezone, 4 schedule.cron, 5 schedule.timezone, 6 timout, 9 run.http.url, \
         10 run.http.headers.a b, 10 run.http.headers.d, 11 retry.attempts, 11 retry.backoff, \
         12 queue, 13 queue"
    );
}

#[test]
fn every_step_date_and_document_is_looked_at() {
    let text = "\
defaults: {timeout: soon, lane: slow}
calendars:
- {name: c, exclude_weekdays: [x], exclude_dates: [a, 2030-01-01, b]}
jobs:
- name: a
  steps:
  - text
  - {name: t, run: {shell: ''}, timeout: 0s}
  - {name: u, run: {shell: x}, after: [v, w]}
---
{name: [}
";
    assert_eq!(
        mistakes(text),
        "1 defaults.timeout, 1 defaults.lane, 3 exclude_weekdays[0], 3 exclude_dates[0], \
         3 exclude_dates[2], 7 steps[0], 8 steps[1].run.shell, 8 steps[1].timeout, \
         9 steps[2].after[0], 9 steps[2].after[1], 11 "
    );
}

#[test]
fn what_only_follows_from_a_mistake_is_not_reported() {
    for (fields, field) in [
        ("command: x", "command"),
        ("stesp: []", "stesp"),
        ("run: x", "run"),
        ("run: {shel: x, env: {A: b}}", "run.shel"),
        ("run: {http: {ulr: 'http://h'}}", "run.http.ulr"),
        ("run: {shell: x}, schedule: {every: often}", "schedule.every"),
        ("run: {shell: x}, mode: shraded, shards: 2", "mode"),
        ("run: {shell: x}, mode: mop, map: {batch: 1}, lock: '{item}'", "mode"),
        ("run: {shell: x}, lock: {a}, lock_timeout: 1s", "lock"),
    ] {
        assert_eq!(mistakes(&format!("{{name: a, {fields}}}")), format!("1 {field}"));
    }
}

#[test]
fn a_no_break_space_is_blamed_on_its_own_line() {
    for (text, line, column) in [
        ("name:\u{a0}a\nrun: {shell: x}\n", 1, 6),
        ("name: a\nrun:\n  shell:\u{a0}x\n", 3, 9),
        ("name: a\ntimeout:\u{a0}1m\nrun: {shell: x}\n", 2, 9),
        ("name: a\nrun: {shell:\u{a0}x}\n", 2, 13),
        ("name: a\nrun:\n\u{a0}\u{a0}shell: x\n", 3, 1),
    ] {
        let [error] = &parse("f", text.as_bytes()).unwrap_err()[..] else { panic!("{text}") };
        assert_eq!((error.line, error.column), (line, column), "{text}");
        assert!(error.cause.starts_with("this is a no-break space"), "{error}");
    }
    assert_eq!(mistakes("name:\u{a0}a\nrun: {shell: x}\ntimout: 1m"), "1 , 3 timout");
}
