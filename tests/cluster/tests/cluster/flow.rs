//! Queues: pauses, fairness, lanes, offers and lag.

use std::time::{Duration, Instant};

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::json;

use crate::work::{Work, rows};

#[test]
fn a_paused_queue_starts_nothing_across_a_failover_and_others_go_on() {
    let cluster = Cluster::new().staffed(2, 1, 1);
    cluster.hire("other", 1, &["--queue", "other"]);
    cluster.jobs(
        "
- {name: here, run: {shell: sh span out - sh hold go}}
- {name: there, queue: other, run: {handler: noop}}
",
    );
    let runs = cluster.submit("here", vec![json!({}); 3]);
    cluster.wait_starts("out", 1);
    cluster.wait_state(&cluster.run("there", &[]), "succeeded");
    cluster.duely(&["queue", "pause", "default"]).ok();
    cluster.release("go");
    cluster.wait_state(&runs[0], "succeeded");
    cluster.fail_over();
    cluster.wait_state(&cluster.run("there", &[]), "succeeded");
    cluster.wait_why(&runs[1], "queue_paused");
    cluster.wait_row(&["queues"], json!({"name": "default", "held": 2, "free_slots": 1, "lag": 0}));
    assert_eq!(cluster.starts("out").len(), 1);
    cluster.duely(&["queue", "resume", "default"]).ok();
    cluster.wait_runs("here", "succeeded", 3);
}

/// A periodic job keeps running, each time within a few turns, beside a map of this many items.
fn shares_the_queue_with_a_map_of(items: u32, every: &str, ticks: usize) {
    let cluster = Cluster::new().staffed(1, 1, 2);
    cluster.jobs(&format!(
        r#"
- name: flood
  mode: map
  run:
    shell: |
      case $DUELY_PHASE in
        split) seq {items} > $DUELY_ITEMS_FILE ;;
        map) echo >> mapped; sleep 0.1 ;;
      esac
"#
    ));
    let flood = cluster.run("flood", &[]);
    cluster.wait_lines("mapped", 1);
    cluster.jobs(&format!(
        "- {{name: tick, schedule: {{every: {every}}}, run: {{shell: echo >> ticks}}}}"
    ));
    eventually("the ticks", 5 * PATIENCE, || cluster.lines("ticks").len() >= ticks);
    let stage = cluster.wait_state(&flood, "running")["stages"][0].take();
    assert_eq!(stage["items"], items);
    assert!(stage["succeeded"].as_u64().unwrap() < u64::from(items / 2), "{stage}");
    cluster.duely(&["cancel", &flood]).ok();
    cluster.wait_row(&["queues"], json!({"backlog": 0, "lag": 0}));
}

#[test]
#[ignore = "slow: make test-long"]
fn a_map_of_200_000_items_does_not_starve_a_job_that_runs_every_minute() {
    shares_the_queue_with_a_map_of(200_000, "1m", 2);
}

#[test]
fn jobs_take_turns_and_the_fast_lane_has_its_own_slots() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    cluster.hire("w1", 2, &["--fast-slots", "1"]);
    cluster.jobs(
        "
- {name: a, run: &run {shell: sh span out $DUELY_JOB sh hold go}}
- {name: b, run: *run}
- {name: urgent, lane: fast, run: {shell: sh span out urgent true}}
",
    );
    cluster.submit("a", vec![json!({}); 5]);
    cluster.wait_starts("out", 1);
    cluster.submit("b", vec![json!({}); 2]);
    let urgent = cluster.wait_state(&cluster.run("urgent", &[]), "succeeded");
    assert_eq!(urgent["attempts"][0]["via_topic"], false);
    assert_eq!(cluster.starts("out"), ["a", "urgent"]);
    cluster.release("go");
    cluster.wait_runs("a", "succeeded", 5);
    assert_eq!(cluster.starts("out"), ["a", "urgent", "a", "b", "a", "b", "a", "a"]);
}

/// Three workers own most partitions and will not read them: two are busy, and one is dead. Gives
/// the longest that one of some tasks, run one after another, waited for the fourth.
fn longest_wait_for_the_only_free_worker(tasks: usize) -> f64 {
    let cluster = Cluster::new().staffed(1, 4, 1);
    cluster.jobs(
        "
- {name: block, run: {shell: sh span blocked - sh hold never}}
- {name: quick, run: {shell: echo $DUELY_WORKER >> out}}
",
    );
    cluster.submit("block", vec![json!({}); 2]);
    cluster.wait_starts("blocked", 2);
    let busy = cluster.marks("blocked");
    let mut free = ["w1", "w2", "w3", "w4"].to_vec();
    free.retain(|name| busy.iter().all(|mark| mark.worker != *name));
    cluster.node(free[0]).kill9();
    for _ in 0..tasks {
        cluster.duely(&["run", "quick", "--wait"]).ok();
    }
    assert_eq!(cluster.lines("out"), vec![free[1]; tasks]);
    eventually("the latency of every task", PATIENCE, || {
        let latency = cluster.duely_json(&["latency", "--by", "job"]);
        let row = rows(&latency["rows"]).iter().find(|row| row["name"] == "quick")?;
        row["lateness"]["max_ms"].as_f64().filter(|_| row["lateness"]["count"] == tasks)
    })
}

#[test]
fn a_free_worker_gets_a_task_whichever_partition_holds_its_offer() {
    longest_wait_for_the_only_free_worker(12);
}

#[test]
#[ignore = "slow: make test-long"]
fn no_ready_task_waits_a_second_while_a_worker_is_free() {
    let longest = longest_wait_for_the_only_free_worker(100);
    assert!(longest < 1000.0, "one waited {longest} ms");
}

/// Gives how long the lag took to be 0 once the last waiting task had started.
fn lag_follows_a_backlog() -> Duration {
    let cluster = Cluster::new().staffed(2, 2, 1);
    cluster.jobs("- {name: held, run: {shell: sh span out $DUELY_RUN_ID sh hold $DUELY_RUN_ID}}");
    let wait_lag = |lag: u64| {
        cluster.wait_row(&["queues"], json!({"backlog": lag, "lag": lag, "free_slots": 0}));
    };
    let by_kafkas_tool = |lag: u64| {
        eventually("Kafka's tool to agree", 3 * PATIENCE, || {
            let lags = cluster.kafka().group_lag(&cluster.topic("dispatch.default.default"));
            let sum: Option<u64> = lags.values().copied().sum();
            if !lags.is_empty() && sum == Some(lag) { Ok(()) } else { Err(format!("{lags:?}")) }
        });
    };
    let runs = cluster.submit("held", vec![json!({}); 30]);
    wait_lag(28);
    by_kafkas_tool(28);
    cluster.duely(&["cancel", &runs[29]]).ok();
    wait_lag(27);
    cluster.fail_over();
    wait_lag(27);

    runs[..27].iter().for_each(|run| cluster.release(run));
    cluster.wait_starts("out", 29);
    let last_start = Instant::now();
    wait_lag(0);
    let took = last_start.elapsed();
    by_kafkas_tool(0);
    took
}

#[test]
fn lag_is_the_backlog_even_while_every_slot_stays_busy() {
    lag_follows_a_backlog();
}

#[test]
#[ignore = "slow: make test-long"]
fn lag_is_back_at_0_within_5_seconds() {
    let took = lag_follows_a_backlog();
    assert!(took < Duration::from_secs(5), "it took {took:?}");
}
