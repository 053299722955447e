//! Steps in code, on a worker that consumes from Kafka.

use duely_harness::{Cluster, PATIENCE, binary, eventually};
use serde_json::{Value, json};

use crate::work::{Work, text};

/// With the conformance sample, whose handler `script` does the operations in its input.
fn cluster(masters: usize) -> Cluster {
    let cluster = Cluster::new().staffed(masters, 0, 0);
    cluster.worker_from(cluster.command(binary("duely-sample-worker")), "w1", &["--slots", "2"]);
    cluster.jobs("- {name: script, run: {handler: script}}");
    cluster
}

fn start(cluster: &Cluster, file: &str, ops: Value) -> String {
    cluster.submit("script", [json!({"input": {"file": file, "ops": ops}})]).remove(0)
}

/// The steps whose functions have begun, in order.
fn ran(cluster: &Cluster, file: &str) -> Vec<String> {
    let name = |line: &String| Some(line.strip_prefix("run ")?.split(' ').next()?.to_owned());
    cluster.lines(file).iter().filter_map(name).collect()
}

/// The CLI gives a result as JSON, or as its text.
fn result(run: &Value) -> Value {
    let parse = |json: &str| serde_json::from_str(json).unwrap();
    run["result"].as_str().map_or_else(|| run["result"].clone(), parse)
}

#[test]
fn steps_sleeps_a_child_and_undoing_go_on_across_a_failover() {
    let cluster = cluster(2);
    let child = json!({"file": "child", "ops": [{"op": "step", "name": "bill", "value": 7}]});
    let order = json!([
        {"op": "step", "name": "charge", "bytes": 100_000, "length": true},
        {"op": "sleep", "name": "nap", "ms": 300},
        {"op": "step", "name": "pack", "gate": "packed", "value": "box"},
        {"op": "call", "name": "invoice", "job": "script", "input": child},
    ]);
    let order = start(&cluster, "order", order);
    let work =
        json!([{"op": "step", "name": "book"}, {"op": "sleep", "name": "nap", "ms": 3_600_000}]);
    let undo =
        json!([{"op": "sleep", "name": "cool", "ms": 300}, {"op": "step", "name": "refund"}]);
    let trip = start(&cluster, "trip", json!([{"op": "try", "ops": work, "catch": undo}]));
    cluster.wait_state(&trip, "waiting");
    eventually("the step to run", PATIENCE, || ran(&cluster, "order") == ["charge", "pack"]);

    // The step ends while there is no leader, so the next one must get its report.
    cluster.leader().kill9();
    cluster.release("order.packed");
    cluster.leader();
    cluster.duely(&["cancel", &trip]).ok();

    let ended = cluster.wait_state(&order, "succeeded");
    assert_eq!(result(&ended), json!([100_000, null, "box", [7]]));
    assert_eq!(ran(&cluster, "order"), ["charge", "pack"]);
    assert_eq!(ran(&cluster, "child"), ["bill"]);
    cluster.wait_state(&trip, "cancelled");
    assert_eq!(ran(&cluster, "trip"), ["book", "refund"]);
}

#[test]
fn a_run_replays_10_000_steps_and_the_next_fails_with_the_limit() {
    let cluster = cluster(1);
    // In branches, so that the steps share their commits.
    let step = |branch| json!({"op": "step", "name": format!("s{branch}")});
    let branches: Vec<_> = (0..99).map(|branch| vec![step(branch); 101]).collect();
    let ops = json!([
        {"op": "all", "branches": branches},
        {"op": "wait", "name": "go"},
        {"op": "sleep", "name": "one-more", "ms": 0},
    ]);
    let run = start(&cluster, "many", ops);
    eventually("9,999 steps", 3 * PATIENCE, || ran(&cluster, "many").len() >= 9_999);
    cluster.wait_state(&run, "waiting");
    cluster.duely(&["signal", &run, "go"]).ok();
    let failed = cluster.wait_state(&run, "failed");
    let reason = text(&failed["reason"]).replace(',', "");
    assert!(reason.contains("one-more") && reason.contains("10000"), "{reason}");
    assert_eq!(ran(&cluster, "many").len(), 9_999);
}
