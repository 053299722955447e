//! Warnings about job files, from `next`, `apply` and the editor's check.

use duely_harness::Cluster;
use serde_json::{Value, json};

use crate::everyday::{assert_has, column, duely, json, master_only, piped};

const FILE: &str = "\
- name: report
  schedule: {cron: '0 15 10 ? * 2-6'}
  run: {handler: noop}
  on_failure: {http: {url: 'http://127.0.0.1:1/', body: '${job} ${oops}'}}
- name: gone
  schedule: {at: 2020-01-01}
  run: {handler: noop}
";

fn check(cluster: &Cluster, text: &str) -> Value {
    cluster.leader().post("/v1/rpc/CheckJobs", &json!({"text": text}).to_string()).json()
}

#[test]
fn next_reads_spring_and_warns_of_another_dialect() {
    let offline = Cluster::embedded();
    let next = |flag| {
        let after = ["--after", "2030-01-01", "--count", "2", "-o", "json"];
        offline.duely(&[&["next", flag, "0 0 0 1-7 * MON"], &after[..]].concat())
    };
    let spring = next("--spring");
    assert_eq!(
        spring.json(),
        json!(["2030-01-07T00:00:00.000000Z", "2030-02-04T00:00:00.000000Z"])
    );
    assert_eq!(spring.stderr, "");
    let cron = next("--cron");
    assert_eq!(cron.json()[0], "2030-01-02T00:00:00.000000Z");
    assert_has(&cron.stderr, &["warning:", "Spring", r#"`spring: "0 0 0 1-7 * MON"`"#]);
    assert_has(&offline.duely(&["next", "--cron", "H 3 * * *"]).fails(1), &["Jenkins"]);
}

#[test]
fn each_warning_reaches_the_command_the_api_and_the_editor_once() {
    let cluster = master_only();
    let applied = piped(&cluster, "apply -f -", FILE);
    assert_eq!(applied.stderr.lines().count(), 3, "{applied}");
    assert_has(&applied.stderr, &["<stdin>:2:", "Quartz", "<stdin>:4:", "${oops}", "never fire"]);
    assert_has(&applied.ok(), &["2 created"]);

    let checked = check(&cluster, FILE);
    let warnings = checked["warnings"].as_array().unwrap();
    assert_eq!(Vec::from_iter(warnings.iter().map(|it| &it["line"])), [2, 4, 6]);
    assert_eq!(
        column(&checked["warnings"], "field"),
        ["schedule.cron", "on_failure.http.body", "schedule"]
    );

    let request = json!({"jobs": [checked["jobs"][0]["spec"], checked["jobs"][1]["spec"]]});
    let answer = cluster.leader().post("/v1/rpc/Apply", &request.to_string()).json();
    assert_eq!(answer["warnings"].as_array().unwrap().len(), 3, "{answer}");
}

#[test]
fn the_preview_of_a_stored_job_counts_from_its_anchor() {
    let cluster = master_only();
    let job =
        |period| format!("{{name: a, schedule: {{every: {period}}}, run: {{handler: noop}}}}");
    cluster.apply(&job("1d"));
    let stored = cluster.leader().get("/v1/jobs/a").json();
    assert!(stored["next"][0].is_string());
    assert_eq!(check(&cluster, &job("1d"))["jobs"][0]["next"][0], stored["next"][0]);
    // Another period starts anew, so its second half-day falls after the stored first day.
    assert_ne!(check(&cluster, &job("12h"))["jobs"][0]["next"][1], stored["next"][0]);
}

#[test]
fn every_mistake_of_a_file_is_listed() {
    let text = "name: a\nrun: {shell: ''}\ntimout: 1m\nretry: {backoff: soon}\nqueue: a.b\n";
    let errors = piped(&Cluster::embedded(), "apply -f -", text).fails(1);
    assert_has(&errors, &["4 mistakes", "<stdin>:2:", "<stdin>:3:", "<stdin>:4:", "<stdin>:5:"]);
}

#[test]
fn an_export_says_paused_and_names_what_it_leaves_out() {
    let cluster = master_only();
    piped(&cluster, "apply -f - --owner team", "{name: a, run: {shell: x}, stateful: true}").ok();
    duely(&cluster, "job pause a --note repairs").ok();
    let export = duely(&cluster, "export");
    assert_has(&export.stderr, &["owner `team`", "pause note \"repairs\"", "state", "(job a)"]);
    let elsewhere = master_only();
    elsewhere.apply(&export.ok());
    assert_eq!(json(&elsewhere, "job list")[0]["paused"], true);
    assert_eq!(json(&cluster, "export")["jobs"][0]["paused"], true);
}

#[test]
fn an_empty_crontab_gives_nothing_to_prune_with() {
    let import = piped(&Cluster::embedded(), "import crontab -", "");
    assert_eq!(import.stdout, "");
    assert_has(&import.fails(1), &["empty"]);
}

#[test]
fn another_schedulers_expression_is_named_with_what_to_write() {
    let offline = Cluster::embedded();
    for (flag, text, code, words) in [
        ("--cron", "0 12 * * ? *", 0, ["EventBridge", r#"quartz: "0 0 12 * * ? *""#]),
        ("--cron", "0 15 10 ? * 2-6", 0, ["Quartz", r#"quartz: "0 15 10 ? * 2-6""#]),
        ("--quartz", "0 0 9 ? * MON-FRI/2", 0, ["Quartz", r#"quartz: "0 0 9 ? * MON-FRI""#]),
        ("--cron", "H/15 * * * *", 1, ["Jenkins", r#"cron: "*/15 * * * *""#]),
        ("--cron", "rate(5 minutes)", 1, ["EventBridge", "every: 5m"]),
        ("--cron", "cron(0 12 * * ? *)", 1, ["EventBridge", "0 0 12 * * ? *"]),
        ("--cron", "0 9, 17 * * *", 1, ["a space", "0 9,17 * * *"]),
        ("--cron", "0 9 * * * Europe/Oslo", 1, ["time zone", "timezone: Europe/Oslo"]),
        ("--cron", "0 9 * * * # daily", 1, ["a comment", r#"cron: "0 9 * * *""#]),
    ] {
        let next = offline.duely(&["next", flag, text]);
        assert_eq!(next.code, code, "{next}");
        assert_has(&next.stderr, &words);
    }
    assert_eq!(offline.duely(&["next", "--quartz", "0 0/0 9 ? * *"]).code, 0);
    let pasted = piped(&offline, "apply -f -", "name: a\nrun:\u{a0}{shell: x}\n");
    assert_has(&pasted.fails(1), &["no-break space"]);
}

#[test]
fn jitter_that_leaves_the_bounds_gets_a_warning() {
    let file = "
calendars: [{name: workdays, exclude_weekdays: [sat, sun]}]
jobs:
- {name: a, run: {handler: noop}, schedule: {cron: '0 * * * *', jitter: 50m, end: '2131-03-01 12:00:01'}}
- {name: b, run: {handler: noop}, schedule: {cron: '59 59 23 * * *', jitter: 50m, calendar: workdays}}
- {name: c, run: {handler: noop}, schedule: {cron: '0 12 * * *', jitter: 50m, calendar: workdays}}
";
    let applied = piped(&master_only(), "apply -f -", file);
    let warnings = Vec::from_iter(applied.stderr.lines());
    assert_eq!((applied.code, warnings.len()), (0, 2), "{applied}");
    assert_has(warnings[0], &["2131-03-01T12:00:00Z", "apply before jitter"]);
    assert_has(warnings[1], &["23:59:59Z", "apply before jitter"]);
}
