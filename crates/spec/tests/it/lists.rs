//! Several schedules, and several follow-ups.

use duely_proto::v1::FollowUp;
use duely_spec::{Invalid, to_yaml, validate, warnings};

use crate::{job, jobs, refusal, refused_once, warned};

#[test]
fn a_wrong_item_is_refused_once_with_its_index() {
    let many = format!("on_finish: [{}]", "{job: b}, ".repeat(101));
    refused_once(&[
        ("schedule: {every: 1h}, schedules: [{every: 2h}]", "schedules: a job has `schedule` or"),
        ("schedules: {every: 1h}", "schedules: expected a list"),
        ("schedules: [{every: 1h}, {cron: '61 * * * *'}]", "schedules[1].cron: "),
        ("schedules: [{every: 1h}, {every: often}]", "schedules[1].every: `often` is not"),
        ("schedules: [{after_last: 1h}]", "schedules[0].after_last: must be the job's only"),
        ("schedule: {every: 1h, params: {'a b': c}}", "schedule.params.a b: `a b` is not"),
        ("on_success: [{job: b}, {job: a}]", "on_success[1].job: a job that follows itself"),
        ("on_success: [{job: b}, c]", "on_success[1]: expected a mapping"),
        ("on_failure: [{http: {ulr: 'http://h'}}]", "on_failure.http.ulr: unknown field"),
        (many.as_str(), "on_finish: there are 101, and the limit is 100"),
    ]);
    let found = refusal("name: a\nrun: {shell: x}\non_failure:\n  - retry: {}\n    job: b\n");
    assert!(found.starts_with("jobs.yaml:4:5: on_failure.retry: "), "{found}");
    let found = refusal("name: a\nrun: {shell: x}\non_failure:\n  - job: b\n    queue: q\n");
    assert!(found.starts_with("jobs.yaml:5:5: on_failure.queue: "), "{found}");
}

#[test]
fn one_follow_up_is_stored_as_the_first_release_stored_it() {
    let one = job("on_success: [{job: b}]");
    assert_eq!(one, job("on_success: {job: b}"));
    assert!(one.on_success.is_some() && one.more_on_success.is_empty());
    assert!(to_yaml(&one).ends_with("on_success:\n  job: b\n"));
    assert_eq!(job("on_success: []"), job(""));

    let mut two = job("on_success: [{job: b}, {job: c}]");
    assert_eq!((&two.on_success, two.more_on_success.len()), (&one.on_success, 1));
    two.on_success = None::<Box<FollowUp>>;
    assert_eq!(validate(&two).unwrap_err().to_string(), "more_on_success: needs `on_success`");
}

#[test]
fn defaults_apply_to_each_item() {
    let merged = jobs(
        "
defaults:
  run: {shell: x}
  schedule: {cron: '@daily', timezone: Asia/Tokyo, params: {p: 1}}
  on_failure: [{job: page}, {job: log}]
jobs:
  - {name: page, schedules: [{every: 1h, timezone: UTC}, {params: {q: 2}}]}
  - {name: log, schedule: null, schedules: [{every: 1h}]}
---
defaults: {run: {shell: x}, schedules: [{every: 1h}, {every: 2h}]}
jobs: [{name: a}, {name: b, schedule: {every: 3h}}]
",
    );
    let expected = jobs(
        "
- name: page
  run: {shell: x}
  schedules: [{every: 1h, timezone: UTC, params: {p: 1}}, {cron: '@daily', timezone: Asia/Tokyo, params: {p: 1, q: 2}}]
  on_failure: {job: log}
- {name: log, run: {shell: x}, schedules: [{every: 1h}], on_failure: {job: page}}
- {name: a, run: {shell: x}, schedules: [{every: 1h}, {every: 2h}]}
- {name: b, run: {shell: x}, schedule: {every: 3h}}
",
    );
    assert_eq!(merged, expected);
}

#[test]
fn a_warning_names_its_item() {
    let dialect = "schedules: [{every: 1h}, {cron: '0 15 10 ? * 2-6'}]";
    assert!(warned(dialect).starts_with("schedules[1].cron: "));
    assert_eq!(
        warned("schedules: [{every: 1h}, {every: 1h, params: {p: 1}}, {every: 60m}]"),
        "schedules[2]: it is the same as `schedules[0]`, so each instant runs twice"
    );
    let late = "deadline: 1h, on_late: [{job: b}, {http: {url: 'http://h/${raeson}'}}]";
    assert!(warned(late).starts_with("on_late[1].http.url: `${raeson}` is not known"));

    let remark = || Invalid { field: "schedule.jitter".into(), cause: String::new() };
    assert_eq!(warnings::in_schedule(&job(dialect), 1, remark()).field, "schedules[1].jitter");
    assert_eq!(warnings::in_schedule(&job("schedule: {every: 1h}"), 0, remark()), remark());
}
