//! A queue's consumer lag is its backlog, whichever kinds of worker serve it.

use duely_harness::{Cluster, PATIENCE, Process, binary, eventually};
use serde_json::json;

use crate::work::Work;

/// Waits until both Duely and Kafka's own tool give this lag.
#[track_caller]
fn wait_lag(cluster: &Cluster, lag: u64) {
    cluster.wait_row(&["queues"], json!({"name": "default", "backlog": lag, "lag": lag}));
    eventually(&format!("Kafka's tool to show a lag of {lag}"), 3 * PATIENCE, || {
        let lags = cluster.kafka().group_lag(&cluster.topic("dispatch.default.default"));
        let sum: Option<u64> = lags.values().copied().sum();
        if !lags.is_empty() && sum == Some(lag) { Ok(()) } else { Err(format!("{lags:?}")) }
    });
}

#[test]
fn lag_is_the_backlog_with_no_worker_with_direct_workers_and_with_both_kinds() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    cluster.jobs("- {name: held, run: {shell: sh span out $DUELY_RUN_ID sh hold $DUELY_RUN_ID}}");
    let runs = cluster.submit("held", vec![json!({}); 30]);
    let finish = |count: usize| runs[..count].iter().for_each(|run| cluster.release(run));
    wait_lag(&cluster, 30);

    let mut direct = cluster.command(binary("duely-worker"));
    direct.args(["--server", &cluster.servers(), "--allow-shell", "--slots", "2"]);
    let direct = Process::spawn("direct", direct, cluster.dir());
    finish(5);
    wait_lag(&cluster, 30 - 5 - 2);

    let consuming = cluster.hire("consuming", 1, &[]);
    cluster.wait_starts("out", 8);
    finish(15);
    wait_lag(&cluster, 30 - 15 - 3);

    // The group is empty again, and a new leader has to commit for it.
    consuming.term();
    cluster.wait_row(&["workers"], json!({"name": "consuming", "state": "draining"}));
    finish(20);
    assert_eq!(consuming.wait().code(), Some(0));
    cluster.fail_over();
    wait_lag(&cluster, 30 - 20 - 2);

    finish(30);
    cluster.wait_runs("held", "succeeded", 30);
    wait_lag(&cluster, 0);
    direct.term();
    direct.wait();
    cluster.submit("held", vec![json!({}); 4]);
    wait_lag(&cluster, 4);
}
