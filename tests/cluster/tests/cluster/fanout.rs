//! Shards, broadcasts and maps.

use std::collections::BTreeSet;

use duely_harness::Cluster;
use serde_json::{Value, json};

use crate::work::{Work, rows, text, words};

#[test]
fn shards_spread_retry_alone_and_stay_finished_when_workers_restart() {
    let cluster = Cluster::new().staffed(1, 3, 8);
    cluster.jobs(
        r#"
- name: spread
  mode: sharded
  shards: 6
  retry: {attempts: 2, backoff: 10ms}
  run:
    shell: |
      echo $DUELY_SHARD/$DUELY_SHARDS $DUELY_ATTEMPT $DUELY_WORKER >> out
      sh hold go
      [ $DUELY_SHARD.$DUELY_ATTEMPT != 4.1 ] && echo $((DUELY_SHARD * 10)) > $DUELY_RESULT_FILE
- {name: auto, mode: sharded, shards: auto, run: {shell: echo $DUELY_SHARD/$DUELY_SHARDS >> auto}}
"#,
    );
    let run = cluster.run("spread", &[]);
    let started = cluster.wait_lines("out", 6);
    let mut workers: Vec<_> = started.iter().map(|line| words::<3>(line)[2]).collect();
    workers.sort_unstable();
    assert_eq!(workers, ["w1", "w1", "w2", "w2", "w3", "w3"]);
    cluster.release("go");
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], json!([0, 10, 20, 30, 40, 50]));
    let attempts = cluster.sorted("out");
    let without_worker: Vec<_> = attempts.iter().map(|line| &line[..5]).collect();
    assert_eq!(without_worker, ["0/6 1", "1/6 1", "2/6 1", "3/6 1", "4/6 1", "4/6 2", "5/6 1"]);

    cluster.wait_state(&cluster.run("auto", &[]), "succeeded");
    for name in ["w1", "w2", "w3"] {
        let worker = cluster.node(name);
        worker.term();
        worker.wait();
        worker.restart();
    }
    cluster.hire("w4", 8, &[]);
    cluster.wait_workers(4);
    cluster.wait_state(&cluster.run("auto", &[]), "succeeded");
    assert_eq!(cluster.sorted("auto"), ["0/3", "0/4", "1/3", "1/4", "2/3", "2/4", "3/4"]);
    assert_eq!(cluster.sorted("out"), attempts);
}

#[test]
fn only_a_dead_workers_shard_runs_again_and_its_broadcast_copy_is_let_go() {
    let cluster = Cluster::new().staffed(2, 3, 4);
    cluster.jobs(
        "
- name: shards
  mode: sharded
  shards: 3
  lost_after: 8s
  run: {shell: sh span shards $DUELY_TASK_KEY sh hold go}
- {name: everywhere, mode: broadcast, lost_after: 8s, run: {shell: sh span copies - sh hold go}}
",
    );
    let runs = [cluster.run("shards", &[]), cluster.run("everywhere", &[])];
    cluster.wait_starts("shards", 3);
    cluster.wait_starts("copies", 3);
    let doomed = cluster.marks("shards").remove(0);
    cluster.node(&doomed.worker).kill9();
    cluster.fail_over();
    assert_eq!(cluster.wait_starts("shards", 4)[3], doomed.label);
    cluster.release("go");
    for run in &runs {
        cluster.wait_state(run, "succeeded");
    }
    assert_eq!(cluster.starts("shards").len(), 4);
    let mut copies = cluster.marks("copies");
    copies.retain(|mark| mark.is_start);
    copies.sort_by(|a, b| a.worker.cmp(&b.worker));
    assert_eq!(copies.iter().map(|mark| &mark.worker).collect::<Vec<_>>(), ["w1", "w2", "w3"]);
    let tasks = cluster.tasks(&runs[1]);
    assert_eq!(tasks.iter().filter(|task| task.ends_with("skipped")).count(), 1, "{tasks:?}");
}

/// The numbers in a file, sorted.
fn numbers(cluster: &Cluster, file: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = cluster.lines(file).iter().map(|n| n.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// The input of a reduce that copied it to the file `outcomes`.
fn outcomes(cluster: &Cluster) -> Vec<Value> {
    cluster.lines("outcomes").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_split_that_dies_half_way_doubles_no_item() {
    let cluster = Cluster::new().staffed(2, 2, 4);
    cluster.jobs(
        r#"
- name: sum
  mode: map_reduce
  map: {batch: 400}
  lost_after: 8s
  retry: {attempts: 2, backoff: 10ms}
  run:
    shell: |
      case $DUELY_PHASE.$DUELY_ATTEMPT in
        split.1) seq 100001 130000 > $DUELY_ITEMS_FILE; exit 1 ;;
        split.2) seq 200001 230000 > $DUELY_ITEMS_FILE; echo $DUELY_WORKER >> splitter; sh hold never ;;
        split.*) seq 1 2500 > $DUELY_ITEMS_FILE ;;
        map.*) wc -l < $DUELY_INPUT_FILE >> batches
               cat $DUELY_INPUT_FILE >> mapped
               sed 's/$/0/' $DUELY_INPUT_FILE > $DUELY_RESULT_FILE ;;
        reduce.*) cp $DUELY_INPUT_FILE outcomes; echo '"done"' > $DUELY_RESULT_FILE ;;
      esac
"#,
    );
    let run = cluster.run("sum", &[]);
    let splitter = cluster.wait_lines("splitter", 1).remove(0);
    cluster.fail_over();
    cluster.node(&splitter).kill9();
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], "done");
    assert_eq!(numbers(&cluster, "batches"), [100, 400, 400, 400, 400, 400, 400]);
    assert!(numbers(&cluster, "mapped").into_iter().eq(1..=2500));
    let wanted = (1..=2500).map(|n| json!({"item": n, "state": "succeeded", "result": n * 10}));
    assert_eq!(outcomes(&cluster), wanted.collect::<Vec<_>>());
}

#[test]
fn a_map_goes_on_when_the_leader_and_a_worker_die_in_its_middle() {
    let cluster = Cluster::new().staffed(2, 2, 2);
    cluster.jobs(
        r#"
- name: echo
  mode: map_reduce
  lost_after: 8s
  run:
    shell: |
      case $DUELY_PHASE in
        split) seq 1 40 > $DUELY_ITEMS_FILE ;;
        map) item=$(cat $DUELY_INPUT_FILE)
             [ $item -le 20 ] || sh span held $item sh hold go
             echo $item >> mapped; echo $item > $DUELY_RESULT_FILE ;;
        reduce) cp $DUELY_INPUT_FILE outcomes ;;
      esac
"#,
    );
    let run = cluster.run("echo", &[]);
    cluster.wait_starts("held", 4);
    cluster.node("w1").kill9();
    cluster.fail_over();
    cluster.release("go");
    cluster.wait_state(&run, "succeeded");
    assert!(numbers(&cluster, "mapped").into_iter().eq(1..=40));
    assert_eq!(cluster.starts("held").len(), 22, "only the dead worker's two items start twice");
    let wanted = (1..=40).map(|n| json!({"item": n, "state": "succeeded", "result": n}));
    assert_eq!(outcomes(&cluster), wanted.collect::<Vec<_>>());
}

#[test]
fn max_failed_decides_and_retry_reruns_only_the_failed_items_under_their_keys() {
    let cluster = Cluster::new().staffed(1, 1, 8);
    cluster.jobs(
        r#"
- &job
  name: strict
  mode: map_reduce
  map: {max_failed: 1}
  run:
    shell: |
      case $DUELY_PHASE in
        split) echo split >> $DUELY_JOB.phases; seq 1 6 > $DUELY_ITEMS_FILE ;;
        map) item=$(cat $DUELY_INPUT_FILE)
             echo $item $DUELY_TASK_KEY >> $DUELY_JOB
             [ $((item % 3)) != 0 ] || [ -e mended ] ;;
        reduce) echo reduce >> $DUELY_JOB.phases; cp $DUELY_INPUT_FILE outcomes ;;
      esac
- {<<: *job, name: lenient, map: {max_failed: 2}}
- {name: empty, mode: map, run: {shell: "true"}}
"#,
    );
    cluster.wait_state(&cluster.run("lenient", &[]), "succeeded");
    let failed = outcomes(&cluster).into_iter().filter(|outcome| outcome["state"] == "failed");
    assert_eq!(failed.map(|outcome| outcome["item"].clone()).collect::<Vec<_>>(), [3, 6]);
    let empty = cluster.wait_state(&cluster.run("empty", &[]), "succeeded");
    assert_eq!(empty["result"], json!({"items": 0, "failed": 0}));

    let run = cluster.run("strict", &[]);
    let failed = cluster.wait_state(&run, "failed");
    assert!(text(&failed["reason"]).contains("2 of 6 items failed"), "{failed}");
    let tasks = cluster.duely_json(&["tasks", &run, "--state", "failed"]);
    let keys: BTreeSet<_> = rows(&tasks).iter().map(|task| text(&task["key"])).collect();
    assert_eq!(cluster.lines("strict.phases"), ["split"]);

    cluster.release("mended");
    cluster.duely(&["retry", &run, "--wait"]).ok();
    let lines = cluster.lines("strict");
    assert_eq!(lines.len(), 8);
    assert!(lines[6..].iter().all(|line| lines[..6].contains(line)), "{lines:?}");
    assert_eq!(lines[6..].iter().map(|line| words::<2>(line)[1]).collect::<BTreeSet<_>>(), keys);
    assert_eq!(cluster.lines("strict.phases"), ["split", "reduce"]);
    let states: Vec<_> = outcomes(&cluster).iter().map(|each| each["state"].clone()).collect();
    assert_eq!(states, ["succeeded"; 6]);
}

/// Maps `items` numbered items of `padding` more bytes each, and checks the outcome of every one.
fn map_many(items: usize, padding: usize, batch: usize) {
    let cluster = Cluster::new().staffed(1, 2, 2);
    let pad = "x".repeat(padding);
    cluster.write("items", (0..items).map(|n| format!("[{n},\"{pad}\"]\n")).collect::<String>());
    cluster.jobs(&format!(
        r#"
- name: many
  mode: map_reduce
  map: {{batch: {batch}}}
  run:
    shell: |
      case $DUELY_PHASE in
        split) cat items > $DUELY_ITEMS_FILE ;;
        map) sed 's/^.//; s/,.*//' $DUELY_INPUT_FILE > $DUELY_RESULT_FILE ;;
        reduce) cp $DUELY_INPUT_FILE outcomes ;;
      esac
"#
    ));
    cluster.duely(&["run", "many", "--wait"]).ok();
    let lines = cluster.lines("outcomes");
    assert_eq!(lines.len(), items);
    for (n, line) in lines.iter().enumerate() {
        let wanted = json!({"item": [n, pad], "state": "succeeded", "result": n});
        assert!(serde_json::from_str::<Value>(line).unwrap() == wanted, "item {n}: {line:.80}");
    }
}

#[test]
fn items_and_batches_far_larger_than_a_kafka_message_arrive_whole() {
    map_many(120, 60_000, 50);
}

#[test]
#[ignore = "slow: make test-long"]
fn one_run_holds_a_million_items() {
    map_many(1_000_000, 20, 1000);
}
