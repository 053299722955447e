//! Concurrency, rates and shared limits.

use duely_harness::{Cluster, now_ms};
use serde_json::json;

use crate::ticks::wait_past;
use crate::work::{Work, most_at_once, rows, text};

#[test]
fn concurrency_and_per_worker_hold_across_a_failover() {
    let cluster = Cluster::new().staffed(2, 2, 8);
    cluster.jobs(
        "
- {name: three, concurrency: 3, run: {shell: sh span three - sh hold go}}
- {name: pairs, per_worker: 2, run: {shell: sh span pairs - sh hold go}}
",
    );
    let three = cluster.submit("three", vec![json!({}); 12]);
    let pairs = cluster.submit("pairs", vec![json!({}); 12]);
    cluster.wait_starts("three", 3);
    cluster.wait_starts("pairs", 4);
    cluster.fail_over();
    cluster.wait_why(&three[11], "concurrency");
    cluster.wait_why(&pairs[11], "per_worker");
    cluster.release("go");
    cluster.wait_runs("three", "succeeded", 12);
    cluster.wait_runs("pairs", "succeeded", 12);
    assert_eq!(most_at_once(&cluster.marks("three")), 3);
    for worker in ["w1", "w2"] {
        assert_eq!(most_at_once(cluster.marks("pairs").iter().filter(|m| m.worker == worker)), 2);
    }
}

#[test]
fn a_shared_limit_changes_live_binds_two_jobs_and_pauses_at_zero() {
    let cluster = Cluster::new().staffed(2, 2, 8);
    cluster.jobs(
        r#"
- &job {name: a, limit: "encoder/{line}", run: {shell: sh span out - sh hold $DUELY_RUN_ID}}
- {<<: *job, name: b}
- {<<: *job, name: other, run: {handler: noop}}
"#,
    );
    let set = |value| cluster.duely(&["limit", "set", "encoder/news", value]).ok();
    let wait = |running: u32, waiting: u32| {
        let row = json!({"name": "encoder/news", "running": running, "waiting": waiting});
        cluster.wait_row(&["limit", "list"], row);
    };
    set("0");
    let runs = ["a", "b", "a", "b", "a"].map(|job| cluster.run(job, &["--param", "line=news"]));
    cluster.wait_state(&cluster.run("other", &["--param", "line=sport"]), "succeeded");
    cluster.wait_why(&runs[0], "limit");
    assert_eq!(cluster.starts("out").len(), 0);
    set("1");
    cluster.wait_starts("out", 1);
    wait(1, 4);
    // A congested service needs nothing but HTTP.
    let request = json!({"name": "encoder/news", "value": 3}).to_string();
    assert_eq!(cluster.leader().post("/v1/rpc/SetLimit", &request).status, 200);
    cluster.wait_starts("out", 3);

    set("1");
    cluster.fail_over();
    wait(3, 2);
    runs[..2].iter().for_each(|run| cluster.release(run));
    wait(1, 2);
    assert_eq!(cluster.starts("out").len(), 3);
    runs.iter().for_each(|run| cluster.release(run));
    cluster.wait_state(&runs[4], "succeeded");
    let marks = cluster.marks("out");
    assert_eq!((most_at_once(&marks), most_at_once(&marks[6..])), (3, 1), "{marks:?}");
}

#[test]
fn no_ending_leaks_a_lock_or_a_permit() {
    let cluster = Cluster::new().staffed(1, 2, 2);
    cluster.duely(&["limit", "set", "scarce", "1"]).ok();
    cluster.jobs(
        r#"
- &job
  name: held
  lock: one
  limit: scarce
  concurrency: 1
  lost_after: 8s
  retry: {lost: 0}
  run: {shell: sh span out $DUELY_RUN_ID sh hold go}
- {<<: *job, name: slow, timeout: 500ms, run: {shell: sh hold go}}
- {<<: *job, name: failing, run: {shell: exit 1}}
- {<<: *job, name: late, expires: 500ms}
"#,
    );
    let runs = cluster.submit("held", vec![json!({}); 5]);
    cluster.wait_starts("out", 1);
    cluster.wait_state(&cluster.run("late", &[]), "missed");
    cluster.duely(&["cancel", &runs[1]]).ok();
    cluster.duely(&["cancel", &runs[0]]).ok();
    cluster.wait_starts("out", 2);
    cluster.duely(&["mark", &runs[2], "failed"]).ok();
    cluster.wait_starts("out", 3);
    cluster.node(&cluster.marks("out")[2].worker).kill9();
    cluster.wait_state(&runs[3], "failed");
    cluster.wait_starts("out", 4);
    let rest = ["slow", "failing"].map(|job| cluster.run(job, &[]));
    cluster.duely(&["cancel", &runs[4]]).ok();
    assert_eq!(cluster.wait_state(&rest[0], "failed")["attempts"][0]["state"], "timed_out");
    cluster.wait_state(&rest[1], "failed");

    cluster.release("go");
    let last = cluster.run("held", &[]);
    cluster.wait_state(&last, "succeeded");
    let wanted = [&runs[0], &runs[2], &runs[3], &runs[4], &last].map(String::as_str);
    assert_eq!(cluster.starts("out"), wanted);
    assert!(cluster.marks("out").is_sorted_by_key(|mark| (mark.token, !mark.is_start)));
    cluster.wait_row(&["limit", "list"], json!({"name": "scarce", "running": 0, "waiting": 0}));
    assert_eq!(cluster.duely_json(&["locks"]), json!([]));
    let prefix = format!("/{}/locks/", cluster.name());
    assert_eq!(cluster.etcdctl(&["get", "--prefix", &prefix]).ok(), "");
}

#[test]
fn waiting_for_a_slot_spends_no_timeout_and_priority_goes_first() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(
        "
- {name: first, run: {shell: sh span out first sh hold go}}
- {name: low, priority: -1, run: &say {shell: sh span out $DUELY_JOB true}}
- {name: plain, run: *say}
- {name: high, priority: 5, run: *say}
- {name: brief, timeout: 2s, run: {handler: noop}}
",
    );
    cluster.run("first", &[]);
    cluster.wait_starts("out", 1);
    let runs = ["brief", "low", "plain", "high", "high"].map(|job| cluster.run(job, &[]));
    cluster.wait_why(&runs[0], "slots_full");
    wait_past(now_ms() + 2100);
    cluster.release("go");
    cluster.wait_state(&runs[1], "succeeded");
    assert_eq!(cluster.starts("out"), ["first", "high", "high", "plain", "low"]);
    let brief = cluster.wait_state(&runs[0], "succeeded");
    let states: Vec<_> = rows(&brief["attempts"]).iter().map(|each| text(&each["state"])).collect();
    assert_eq!(states, ["succeeded"]);
}
