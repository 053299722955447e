//! `deadline` and `on_late`.

use duely_harness::{Cluster, now_ms};
use serde_json::{Value, json};

use crate::everyday::{assert_has, column, duely, json, millis, rfc3339, text, wait_runs};
use crate::work::Work;

const JOBS: &str = "
- {name: alert, run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}}
- {name: stuck, queue: empty, deadline: 1s, on_late: {job: alert}, run: {handler: noop}}
- {name: slow, deadline: 1s, on_late: {job: alert}, run: {shell: sh hold go}}
- {name: failing, deadline: 1s, on_late: {job: alert}, run: {shell: exit 1}}
";

/// The input of the alert about this run.
#[track_caller]
fn wait_alert(cluster: &Cluster, run: &str) -> Value {
    let wanted = json!({"parent": run, "state": "succeeded"});
    cluster.wait_row(&["runs", "--job", "alert", "--limit", "0"], wanted)["result"].clone()
}

/// How many alerts each of these runs has, once every deadline up to `time` has passed. Deadlines
/// pass in order, so the alert about a later run shows that.
#[track_caller]
fn alerts_after<const N: usize>(cluster: &Cluster, time: i64, runs: [&str; N]) -> [usize; N] {
    wait_alert(cluster, &cluster.run("stuck", &["--at", &rfc3339(time)]));
    let alerts = json(cluster, "runs --job alert --limit 0");
    runs.map(|run| column(&alerts, "parent").into_iter().filter(|parent| *parent == run).count())
}

#[test]
fn on_late_fires_once_whether_the_run_never_started_still_runs_or_has_failed() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(JOBS);
    let [stuck, slow, failing] = ["stuck", "slow", "failing"].map(|job| cluster.run(job, &[]));
    let told = wait_alert(&cluster, &stuck);
    assert_eq!([&told["job"], &told["state"]], ["stuck", "queued"]);
    assert_has(text(&told["reason"]), &["empty"]);
    assert_eq!(cluster.wait_state(&stuck, "queued")["late"], true);
    assert_has(&duely(&cluster, &format!("show {stuck}")).ok(), &["unfinished at its deadline"]);
    cluster.wait_row(&["audit", "--action", "run.late"], json!({"subject": stuck}));

    // Neither ending late nor failing again makes a run late a second time.
    wait_alert(&cluster, &slow);
    cluster.release("go");
    assert_eq!(cluster.wait_state(&slow, "succeeded")["late"], true);
    wait_alert(&cluster, &failing);
    cluster.wait_state(&failing, "failed");
    duely(&cluster, &format!("retry {failing} --wait")).fails(1);
    assert_eq!(
        alerts_after(&cluster, now_ms(), [&stuck, &slow, &failing].map(|it| &it[..])),
        [1; 3]
    );
}

#[test]
fn a_failover_neither_loses_nor_repeats_on_late() {
    let cluster = Cluster::new().staffed(2, 1, 4);
    cluster.jobs(JOBS);
    let before = cluster.run("stuck", &[]);
    wait_alert(&cluster, &before);
    let during = cluster.run("stuck", &[]);
    cluster.fail_over();
    wait_alert(&cluster, &during);
    assert_eq!(alerts_after(&cluster, now_ms(), [&before[..], &during[..]]), [1, 1]);
}

#[test]
fn a_run_that_ends_in_time_is_not_late_but_a_skipped_instant_is() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(JOBS);
    // If a loaded machine takes too long to end the two runs, this starts over with more time.
    let end_early = |seconds: i64| {
        let due = now_ms() + 1000 * seconds;
        let [marked, cancelled] = [(); 2].map(|()| cluster.run("stuck", &["--at", &rfc3339(due)]));
        duely(&cluster, &format!("mark {marked} succeeded")).ok();
        duely(&cluster, &format!("cancel {cancelled}")).ok();
        (now_ms() < due).then_some((due, marked, cancelled))
    };
    let (due, marked, cancelled) = [1, 8, 32].into_iter().find_map(end_early).expect("time enough");
    assert_eq!(alerts_after(&cluster, due + 1, [&marked[..], &cancelled[..]]), [0, 0]);

    let late = "deadline: 100ms, on_late: {job: alert}";
    cluster.jobs(&format!(
        "- {{name: often, queue: empty, schedule: {{every: 500ms}}, {late}, run: {{handler: noop}}}}"
    ));
    let skipped = wait_runs(&cluster, "--job often --state skipped", 1).remove(0);
    let told = wait_alert(&cluster, text(&skipped["id"]));
    assert_eq!(told["state"], "skipped");
    assert_eq!(millis(&told["due"]), millis(&skipped["due"]));
}
