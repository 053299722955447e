//! The manual's recipe for a report that needs three teams' jobs, with its own file and commands.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::needs::{backfill, wait_needs};
use super::sections::blocks;
use crate::everyday::{assert_has, duely, millis, text};
use crate::work::{Work, rows};

const HEADING: &str = "A nightly report that needs three teams' jobs";
const MONDAY: &str = "2025-12-01";

fn write_script(cluster: &Cluster, name: &str, body: &str) {
    let path = cluster.write(name, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn the_report_waits_for_three_loads_pages_once_and_is_run_again() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    write_script(
        &cluster,
        "load.sh",
        r#"echo "$1" >> "done-$DUELY_DUE_MS"; test ! -e "$1.broken""#,
    );
    write_script(&cluster, "report.sh", r#"echo report >> "done-$DUELY_DUE_MS""#);
    write_script(&cluster, "page.sh", r#"cp "$DUELY_INPUT_FILE" "$DUELY_RESULT_FILE""#);
    cluster.apply(&blocks("dependencies.md", HEADING, "yaml")[0]);
    let commands = blocks("dependencies.md", HEADING, "sh").concat();
    let commands = Vec::from_iter(commands.lines().map(|it| it.strip_prefix("duely ").unwrap()));
    let [why, graph, rerun] = commands[..] else { panic!("not three commands: {commands:?}") };

    cluster.release("payments.broken");
    let [orders, payments, stock] =
        ["orders", "payments", "stock"].map(|job| backfill(&cluster, job, MONDAY));
    for (run, state) in [(&orders, "succeeded"), (&payments, "failed"), (&stock, "succeeded")] {
        cluster.wait_state(run, state);
    }
    // Unlike a backfill, this run has a deadline, which has long passed.
    let report = cluster.run("report", &["--at", "2025-12-01T06:00:00+01:00"]);
    let failure = format!("Run {payments} of job payments ended as failed");
    wait_needs(&cluster, &report, &failure);
    assert_has(&duely(&cluster, why).ok(), &[&failure]);
    let paged = json!({"parent": report, "state": "succeeded"});
    let page = cluster.wait_row(&["runs", "--job", "page"], paged);
    assert_has(text(&page["result"]["reason"]), &["It waits for a run of job"]);
    eventually("the graph to have the failure", PATIENCE, || {
        let table = duely(&cluster, graph).ok();
        let is_failure = |line: &str| line.starts_with("payments") && line.contains("failed");
        let is_shown = table.lines().any(is_failure);
        is_shown.then_some(()).ok_or(table)
    });

    std::fs::remove_file(cluster.dir().join("payments.broken")).unwrap();
    duely(&cluster, &format!("retry {payments}")).ok();
    let report = cluster.wait_state(&report, "succeeded");
    assert_eq!(rows(&report["upstream"]).len(), 3);

    assert_has(&duely(&cluster, rerun).ok(), &["Created 2 runs of 2 jobs"]);
    let executions = |run: &Value| cluster.lines(&format!("done-{}", millis(&run["due"]))).len();
    let [orders, payments] = [&orders, &payments].map(|run| cluster.wait_state(run, "succeeded"));
    assert_eq!([&orders, &payments, &report].map(executions), [1, 3, 2]);
    let pages = cluster.duely_json(&["runs", "--job", "page"]);
    assert_eq!(rows(&pages).iter().filter(|page| page["parent"] == report["id"]).count(), 1);
}
