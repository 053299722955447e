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
    assert_has(&export.ok(), &["paused: true"]);
    assert_eq!(json(&cluster, "export")["jobs"][0]["paused"], true);
}

#[test]
fn an_empty_crontab_gives_nothing_to_prune_with() {
    let import = piped(&Cluster::embedded(), "import crontab -", "");
    assert_eq!(import.stdout, "");
    assert_has(&import.fails(1), &["empty"]);
}
