//! Workers that are told to stop.

use duely_harness::{Node, PATIENCE, eventually};

use crate::handlers::{apply_shell, endings, started, wait_dead};
use crate::ticks::HELD;

#[test]
fn a_draining_worker_leaves_its_group_at_once_and_finishes_what_it_has() {
    let (cluster, worker) = started(&["--allow-shell", "--drain-timeout", "5m"]);
    apply_shell(&cluster, "", HELD);
    let first = cluster.run("job", &[]);
    cluster.wait_lines("out", 1);
    let has_all = |node: &Node| node.metric("duely_worker_partitions") == Some(24.0);
    eventually("the worker to join its group", PATIENCE, || has_all(&worker));

    worker.term();
    let heir = cluster.worker("heir", &[]);
    eventually("another worker to get every partition", PATIENCE, || has_all(&heir));
    let ready = worker.get("/readyz");
    assert_eq!(
        (ready.status, ready.body.trim(), worker.get("/healthz").status),
        (503, "draining", 200)
    );
    assert_eq!(worker.metric("kafka_consumer_lag"), Some(0.0));
    let second = cluster.run("job", &[]);
    cluster.write("release", "");
    assert_eq!(worker.wait().code(), Some(0));
    assert_eq!(endings(&cluster.wait_state(&first, "succeeded")), ["succeeded"]);

    cluster.worker("w2", &["--allow-shell"]);
    cluster.wait_state(&second, "succeeded");
    assert_eq!(cluster.lines("out"), ["start 1 w1", "end", "start 1 w2", "end"]);
}

#[test]
fn what_the_drain_interrupts_is_rerun_from_its_checkpoint_without_spending_a_retry() {
    let (cluster, worker) =
        started(&["--allow-shell", "--drain-timeout", "200ms", "--kill-grace", "1m"]);
    let script = r#"[ $DUELY_ATTEMPT = 1 ] || exec cp $DUELY_CHECKPOINT_FILE out
        trap 'echo saved > $DUELY_CHECKPOINT_FILE; exit 0' TERM
        sh -c 'echo $$ >> pids; exec sleep 300' & wait"#;
    apply_shell(&cluster, "retry: {attempts: 1}", script);
    let run = cluster.run("job", &[]);
    let pids = cluster.wait_lines("pids", 1);
    cluster.duely(&["worker", "drain", "w1"]).ok();
    assert_eq!(worker.wait().code(), Some(0));
    wait_dead(&pids);
    cluster.worker("w2", &["--allow-shell"]);
    assert_eq!(endings(&cluster.wait_state(&run, "succeeded")), ["interrupted", "succeeded"]);
    assert_eq!(cluster.lines("out"), ["saved"]);
}

#[test]
fn with_no_master_a_worker_still_drains_and_its_result_is_kept() {
    let (cluster, worker) = started(&["--allow-shell", "--drain-timeout", "5m"]);
    apply_shell(&cluster, "", HELD);
    let run = cluster.run("job", &[]);
    cluster.wait_lines("out", 1);
    cluster.node("m1").kill9();
    worker.term();
    cluster.write("release", "");
    assert_eq!(worker.wait().code(), Some(0));
    cluster.master("m1", &[]);
    assert_eq!(endings(&cluster.wait_state(&run, "succeeded")), ["succeeded"]);
}

#[test]
fn a_rolling_restart_of_everything_runs_each_task_once() {
    let flags = ["--allow-shell", "--slots", "2", "--drain-timeout", "5m"];
    let (cluster, _) = started(&flags);
    cluster.worker("w2", &flags);
    cluster.master("m2", &[]);
    apply_shell(&cluster, "mode: sharded\nshards: 120", "echo $DUELY_SHARD >> out; sleep 0.1");
    let run = cluster.run("job", &[]);
    for (round, name) in ["m1", "w1", "m2", "w2"].into_iter().enumerate() {
        cluster.wait_lines("out", 10 + 25 * round);
        let node = cluster.node(name);
        node.wait_ready().term();
        assert_eq!(node.wait().code(), Some(0));
        node.restart();
        node.wait_ready();
    }
    cluster.wait_state(&run, "succeeded");
    let mut shards: Vec<u32> =
        cluster.lines("out").iter().map(|line| line.parse().unwrap()).collect();
    shards.sort_unstable();
    assert_eq!(shards, (0..120).collect::<Vec<_>>());
}
