//! `duely rerun` and `duely graph`.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::json;

use super::needs::{backfill, ended, wait_needs};
use crate::everyday::{assert_has, column, duely, json, millis, runs, text};
use crate::work::{Work, rows};

/// `report` needs `extract` and `rates`, and triggers `publish`. `extract` waits for the file `go`,
/// and fails while there is a file `broken`.
fn warehouse(masters: usize) -> Cluster {
    let cluster = Cluster::new().staffed(masters, 1, 4);
    let [one, two] = ["0 1 * * *", "0 2 * * *"].map(|cron| ended(cron, "Europe/Berlin"));
    cluster.jobs(&format!(
        "
- {{name: extract, {one}, run: {{shell: sh hold go && test ! -e broken}}}}
- {{name: rates, {one}, run: {{handler: noop}}}}
- {{name: report, {two}, needs: [extract, rates], run: {{shell: echo $DUELY_DUE_MS >> reports}}}}
- {{name: publish, trigger: {{job: report}}, run: {{handler: noop}}}}
- {{name: unrelated, run: {{handler: noop}}}}
"
    ));
    cluster
}

#[test]
fn a_rerun_shows_its_plan_and_creates_nothing_until_it_is_agreed_to() {
    let cluster = warehouse(1);
    let plan = json(&cluster, "rerun extract --day 2025-12-01 --dry-run")["runs"].clone();
    assert_eq!(column(&plan, "job"), ["extract", "report", "publish"]);
    assert_eq!(plan[0]["due"], "2025-12-01T00:00:00.000000Z");
    assert_eq!([&plan[1]["after"], &plan[2]["due"]], [&json!(["extract"]), &json!(null)]);

    let asked = duely(&cluster, "rerun extract --day 2025-12-01");
    assert_has(&asked.stdout, &["2025-12-01T01:00:00Z", "each success of report starts it"]);
    assert_has(&asked.fails(1), &["Create 2 runs of 2 jobs", "add --yes"]);
    for (line, code, cause) in [
        ("rerun extract --yes", 2, "--day"),
        ("rerun extract --day 1/12/2025 --yes", 1, "is not a day"),
        ("rerun extract --day 2999-01-01 --yes", 1, "no instant"),
        ("rerun absent --day 2025-12-01 --yes", 1, "absent"),
        ("graph absent", 1, "absent"),
    ] {
        assert_has(&duely(&cluster, line).fails(code), &[cause]);
    }
    assert_eq!(json(&cluster, "runs"), json!([]));
}

#[test]
fn a_rerun_gives_each_run_that_day_and_no_old_success_lets_one_start_early() {
    let cluster = warehouse(2);
    cluster.release("go");
    let [_, rates, _] =
        ["extract", "rates", "report"].map(|job| backfill(&cluster, job, "2025-12-01"));
    cluster.wait_runs("publish", "succeeded", 1);
    std::fs::remove_file(cluster.dir().join("go")).unwrap();

    let made = json(&cluster, "rerun extract --day 2025-12-01 -p why=fix --yes")["runs"].clone();
    let [extract, report] = [0, 1].map(|row| text(&made[row]["id"]));
    cluster.fail_over();
    wait_needs(&cluster, report, "of job extract");
    assert_eq!(cluster.lines("reports").len(), 1);
    cluster.release("go");

    let report = cluster.wait_state(report, "succeeded");
    let upstream = rows(&report["upstream"]);
    assert!(upstream.contains(&json!(extract)) && upstream.contains(&json!(rates)), "{report:#}");
    let due = millis(&made[1]["due"]).to_string();
    assert_eq!(cluster.lines("reports"), [due.clone(), due]);
    let published = json!({"state": "succeeded", "due": made[1]["due"], "params": {"why": "fix"}});
    cluster.wait_row(&["runs", "--job", "publish"], published);
    assert_eq!(runs(&cluster, "--job rates").len(), 1);
    cluster.wait_row(&["audit", "--action", "job.rerun"], json!({"subject": "extract"}));
}

#[test]
fn a_rerun_replaces_the_run_that_still_waits_so_that_the_day_runs_once() {
    let cluster = warehouse(1);
    cluster.release("go");
    backfill(&cluster, "rates", "2025-12-01");
    let [old, other_day] = ["2025-12-01", "2025-12-02"].map(|it| backfill(&cluster, "report", it));
    let plan = duely(&cluster, "rerun extract --day 2025-12-01 --dry-run").ok();
    assert_has(&plan, &[&format!("it replaces {old}, which waits for its needs")]);
    wait_needs(&cluster, &old, "a run of job extract");

    let made = json(&cluster, "rerun extract --day 2025-12-01 --yes --wait")["runs"].clone();
    let reason = format!("{} runs its day again", text(&made[1]["id"]));
    assert_eq!(cluster.wait_state(&old, "cancelled")["reason"], reason);
    assert_eq!(cluster.lines("reports").len(), 1);
    wait_needs(&cluster, &other_day, "a run of job extract");
}

#[test]
fn waiting_for_a_rerun_ends_at_its_first_failure_which_the_graph_shows() {
    let cluster = warehouse(1);
    cluster.release("go");
    cluster.release("broken");
    let error = duely(&cluster, "rerun extract --day 2025-12-01 --yes --wait").fails(1);
    assert_has(&error, &["of job extract ended as failed", "duely retry r-"]);

    let states = |day: &str| {
        let table = duely(&cluster, &format!("graph report --day {day}")).ok();
        let state = |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" ");
        Vec::from_iter(table.lines().skip(1).map(state))
    };
    eventually("the graph to have the failure", PATIENCE, || {
        let states = states("2025-12-01");
        let is_shown = states == ["extract failed", "rates none", "report queued", "publish none"];
        is_shown.then_some(()).ok_or(format!("{states:?}"))
    });
    assert_eq!(states("2025-12-02"), ["extract none", "rates none", "report none", "publish none"]);
    assert_has(&duely(&cluster, "graph").ok(), &["extract (same day)", "report (trigger)"]);
    assert_eq!(rows(&json(&cluster, "graph")["edges"]).len(), 3);
}
