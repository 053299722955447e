//! Renaming a job, a job that pauses itself, and a large apply.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::Value;

const JOBS: &str = r#"jobs:
  - name: load
    stateful: true
    trigger: {event: stocked}
    run: {shell: 'case $DUELY_PARAMS in *fail*) exit 1; esac'}
  - {name: report, run: {handler: noop}, needs: [{job: load}]}
"#;

fn rows(cluster: &Cluster, args: &[&str]) -> Vec<Value> {
    cluster.duely_json(args).as_array().unwrap().clone()
}

/// What history has under a name: runs, tagged runs, attempts and events.
fn history_of(cluster: &Cluster, job: &str) -> [usize; 4] {
    let lists: [&[&str]; 4] = [&["runs"], &["runs", "--tag", "day=1"], &["attempts"], &["events"]];
    lists.map(|list| {
        let rows = rows(cluster, &[list, &["--job", job]].concat());
        let name =
            |row: &Value| row.get("job").unwrap_or_else(|| &row["outcomes"][0]["job"]).clone();
        assert!(rows.iter().all(|row| name(row) == job), "{rows:?}");
        rows.len()
    })
}

#[track_caller]
fn assert_history_has_moved(cluster: &Cluster) {
    eventually("history under the new name", PATIENCE, || {
        history_of(cluster, "ingest") == [3, 1, 3, 1]
    });
    assert_eq!(history_of(cluster, "load"), [0; 4]);
}

#[test]
fn a_renamed_job_keeps_its_history_through_a_rebuild_and_a_restore() {
    let cluster = Cluster::new();
    let first = cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell"]);
    cluster.leader();
    cluster.apply(JOBS);
    cluster.wait_state(&cluster.run("load", &["--tag", "day=1"]), "succeeded");
    let failed = cluster.run("load", &["--param", "fail=1"]);
    cluster.wait_state(&failed, "failed");
    cluster.duely(&["emit", "stocked"]).ok();
    eventually("the event's run", PATIENCE, || history_of(&cluster, "load") == [3, 1, 3, 1]);

    assert!(
        cluster.duely(&["job", "rename", "load", "report"]).fails(1).contains("exists already")
    );
    assert_eq!(
        cluster.duely_json(&["job", "rename", "load", "ingest"])["affected_jobs"][0],
        "report"
    );
    cluster.apply("{name: load, run: {handler: noop}}");
    assert_history_has_moved(&cluster);
    cluster.wait_state(&cluster.run("report", &[]), "succeeded");
    for figures in ["latency", "trends"] {
        let table = cluster.duely(&[figures, "--by", "job"]).ok();
        assert!(table.contains("\ningest ") && !table.contains("\nload "), "{table}");
    }

    cluster.master("m2", &[]).wait_ready();
    first.term();
    first.wait();
    cluster.leader();
    assert_history_has_moved(&cluster);

    let file = cluster.dir().join("duely.backup").display().to_string();
    cluster.duely(&["backup", &file]).ok();
    let target = Cluster::embedded();
    target.serve(&["--insecure", "--allow-shell"]);
    target.leader();
    target.duely(&["restore", &file]).ok();
    assert_history_has_moved(&target);
    assert_eq!(target.duely_json(&["retry", &failed])["job"], "ingest");
}

#[test]
fn a_job_that_keeps_failing_pauses_itself_and_says_so() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell"]);
    cluster.leader();
    cluster.apply(
        "{name: a, schedule: {every: 200ms}, run: {shell: exit 3}, pause_after_failures: 2}",
    );
    eventually("its pause", PATIENCE, || {
        cluster.duely_json(&["job", "get", "a"])["self_paused"] == true
    });
    let failed = rows(&cluster, &["runs", "--job", "a", "--state", "failed"]);
    let why = cluster.duely(&["why", "a"]).ok();
    assert!(failed.len() == 2 && why.contains(failed[0]["id"].as_str().unwrap()), "{why}");
    assert!(cluster.duely(&["status"]).stdout.contains("Job a has paused itself"));
    assert!(cluster.duely(&["audit"]).ok().contains("2 runs failed in a row"));
    let series = r#"duely_jobs_self_paused{namespace="default"}"#;
    eventually("the metric", PATIENCE, || master.metric(series) == Some(1.0));
}

#[test]
fn a_large_apply_is_whole_on_the_next_leader() {
    let cluster = Cluster::new();
    let first = cluster.master("m1", &[]);
    cluster.leader();
    cluster.master("m2", &[]).wait_ready();
    let apply = |numbers: std::ops::Range<u32>| {
        let job =
            |n| format!("- {{name: j{n}, run: {{handler: noop}}, schedule: {{every: 24h}}}}\n");
        let file =
            cluster.write("many.yaml", format!("jobs:\n{}", String::from_iter(numbers.map(job))));
        let told = cluster.duely(&["apply", "-f", &file, "--owner", "git", "--prune"]).ok();
        told.lines().last().unwrap().to_owned()
    };
    assert_eq!(apply(0..1_100), "1100 created.");
    assert_eq!(apply(1_000..1_300), "200 created, 1000 deleted, 100 unchanged.");
    first.kill9();
    cluster.leader();
    assert_eq!(apply(1_000..1_300), "300 unchanged.");
    let entries = |action| rows(&cluster, &["audit", "--action", action, "--limit", "0"]).len();
    eventually("the audit trail", PATIENCE, || {
        (entries("jobs.apply"), entries("job.delete")) == (2, 1_000)
    });
}
