//! Jobs that a worker's code declares: owners, rolling deploys, files and pauses.

use duely_harness::{Cluster, PATIENCE, Process, eventually, now_ms};
use serde_json::{Value, json};

use super::sample::{joined, masters, sample};
use crate::everyday::{assert_has, column, master_only, millis, piped, runs};
use crate::work::Work;

const OLD: &str = r#"{"name": "report", "description": "old"}"#;
const NEW: &str = r#"{"name": "report", "description": "new"}"#;
const FILE: &str = "{name: report, description: file, run: {handler: noop}}";

#[track_caller]
fn replica(cluster: &Cluster, name: &str, job: &str) -> Process {
    joined(cluster, name, &[("SAMPLE_JOB", job)])
}

/// Starts a sample that must be refused, and returns what it printed.
#[track_caller]
fn refusal(cluster: &Cluster, name: &str, env: &[(&str, &str)]) -> String {
    let worker = sample(cluster, name, env);
    assert!(!worker.wait().success());
    worker.log()
}

fn report(cluster: &Cluster) -> Value {
    cluster.leader().get("/v1/jobs/report").json()
}

#[track_caller]
fn assert_report(cluster: &Cluster, description: &str, version: u32) {
    let job = report(cluster);
    let found = (&job["spec"]["description"], &job["version"]);
    assert_eq!(found, (&json!(description), &json!(version)), "{job}");
}

#[test]
fn old_and_new_replicas_do_not_undo_each_other() {
    let cluster = Cluster::new();
    masters::<2>(&cluster);
    let _old = [replica(&cluster, "old1", OLD), replica(&cluster, "old2", OLD)];
    assert_report(&cluster, "old", 1);
    let _new = replica(&cluster, "new1", NEW);
    assert_report(&cluster, "new", 2);

    // An old replica is started again in the middle of the deploy.
    let _late = replica(&cluster, "old3", OLD);
    assert_report(&cluster, "new", 2);

    // Every replica says hello again, in any order. Each has been welcomed once it has run a copy.
    cluster.fail_over();
    cluster.wait_workers(4);
    cluster.jobs("- {name: all, mode: broadcast, run: {handler: noop}}");
    cluster.wait_state(&cluster.run("all", &[]), "succeeded");
    assert_report(&cluster, "new", 2);
}

#[test]
fn a_deploy_that_is_rolled_back_brings_the_old_job_back() {
    let cluster = master_only();
    let stop = |replica: Process| {
        replica.term();
        assert!(replica.wait().success());
    };
    let old = replica(&cluster, "old1", OLD);
    let new = replica(&cluster, "new1", NEW);
    stop(old);
    let _again = replica(&cluster, "old2", OLD);
    stop(new);
    eventually("the old job", PATIENCE, || report(&cluster)["spec"]["description"] == "old");
    assert_report(&cluster, "old", 3);
}

#[test]
fn a_rolling_deploy_neither_skips_nor_doubles_an_instant() {
    const PERIOD_MS: i64 = 200;
    let job = |release: u32| {
        let schedule = json!({"every": format!("{PERIOD_MS}ms")});
        json!({"name": "report", "description": release.to_string(), "schedule": schedule,
               "overlap": "allow", "misfire_after": "1h"})
        .to_string()
    };
    let cluster = master_only();
    let mut current = replica(&cluster, "release0", &job(0));
    for release in 1..=3 {
        let next = replica(&cluster, &format!("release{release}"), &job(release));
        current.term();
        assert!(current.wait().success());
        current = next;
        let deployed = now_ms();
        eventually("a run after the deploy", PATIENCE, || {
            runs(&cluster, "--state succeeded").iter().any(|run| millis(&run["due"]) > deployed)
        });
    }
    assert_report(&cluster, "3", 4);

    let until = now_ms();
    let dues = eventually("every run so far to succeed", PATIENCE, || {
        let mut all = runs(&cluster, "");
        all.retain(|run| millis(&run["due"]) < until);
        all.dedup_by_key(|run| run["id"].clone());
        let dues = Vec::from_iter(all.iter().map(|run| millis(&run["due"])));
        all.iter().all(|run| run["state"] == "succeeded").then_some(dues)
    });
    assert!(dues.windows(2).all(|pair| pair[1] - pair[0] == PERIOD_MS), "{dues:?}");
}

#[test]
fn a_file_and_code_never_overwrite_each_other_in_silence() {
    let cluster = master_only();
    cluster.apply(FILE);
    let overruled = replica(&cluster, "w1", OLD);
    overruled.wait_log("belongs to a file");
    eventually("a finding", PATIENCE, || {
        let status = cluster.duely(&["status", "-o", "json"]).json();
        column(&status["findings"], "cause").contains(&"declaration").then_some(()).ok_or(status)
    });
    assert_report(&cluster, "file", 1);

    let _worker = joined(&cluster, "w2", &[("SAMPLE_JOB", OLD), ("SAMPLE_TAKE_OVER", "1")]);
    assert_report(&cluster, "old", 2);
    assert_eq!(report(&cluster)["owner"], "sample");

    for apply in ["apply -f -", "apply -f - --owner sample"] {
        assert_has(&piped(&cluster, apply, FILE).fails(1), &["report", "sample", "force"]);
    }
    // Nor does a file of the same owner prune it.
    piped(&cluster, "apply -f - --owner sample --prune", "{name: other, run: {handler: noop}}")
        .ok();
    assert_report(&cluster, "old", 2);

    piped(&cluster, "apply -f - --force", FILE).ok();
    assert_report(&cluster, "file", 3);
}

#[test]
fn one_application_does_not_overwrite_the_job_of_another() {
    let cluster = master_only();
    let _shop = joined(&cluster, "w1", &[("SAMPLE_JOB", OLD), ("SAMPLE_OWNER", "shop")]);
    let bank = [("SAMPLE_JOB", NEW), ("SAMPLE_OWNER", "bank")];
    assert_has(&refusal(&cluster, "w2", &bank), &["report", "shop"]);
    assert_report(&cluster, "old", 1);

    let _bank = joined(&cluster, "w3", &[bank[0], bank[1], ("SAMPLE_TAKE_OVER", "1")]);
    assert_report(&cluster, "new", 2);
    assert_eq!(report(&cluster)["owner"], "bank");
}

#[test]
fn a_start_never_lifts_a_pause() {
    let cluster = master_only();
    let _old = replica(&cluster, "w1", OLD);
    cluster.duely(&["job", "pause", "report", "--note", "bad data"]).ok();
    let _same = replica(&cluster, "w2", OLD);
    let _new = replica(&cluster, "w3", NEW);
    assert_report(&cluster, "new", 2);

    let _eager = replica(&cluster, "w4", r#"{"name": "report", "paused": false}"#);
    let job = report(&cluster);
    assert_eq!((&job["paused"], &job["pause_note"]), (&json!(true), &json!("bad data")));
}

#[test]
fn a_declaration_is_in_the_audit_trail_and_within_the_quota() {
    let cluster = master_only();
    cluster.duely(&["namespace", "set", "default", "--max-jobs", "1"]).ok();
    let _first = replica(&cluster, "w1", OLD);
    cluster.wait_row(&["audit"], json!({"action": "job.apply"}));

    let over = sample(&cluster, "w2", &[("SAMPLE_JOB", r#"{"name": "second"}"#)]);
    over.wait_log("quota");
    assert_eq!(cluster.leader().get("/v1/jobs/second").status, 404);
}

#[test]
fn a_job_that_starts_paused_stays_resumed() {
    const PAUSED: &str = r#"{"name": "report", "paused": true}"#;
    let cluster = master_only();
    let _first = replica(&cluster, "w1", PAUSED);
    assert_eq!(report(&cluster)["paused"], true);
    cluster.duely(&["job", "resume", "report"]).ok();
    let _second = replica(&cluster, "w2", PAUSED);
    assert_eq!(report(&cluster)["paused"], false);
}

#[test]
fn a_deleted_job_comes_back_at_the_next_start_and_the_operator_is_told_so() {
    let cluster = master_only();
    let _first = replica(&cluster, "w1", OLD);
    let deleted = cluster.duely(&["job", "delete", "report"]);
    assert_has(&deleted.stderr, &["sample"]);
    assert_eq!(cluster.leader().get("/v1/jobs/report").status, 404);
    let _second = replica(&cluster, "w2", OLD);
    assert_eq!(report(&cluster)["declared"], true);
}
