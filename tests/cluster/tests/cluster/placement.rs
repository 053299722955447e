//! Which worker gets a task.

use std::collections::{BTreeMap, BTreeSet};

use duely_harness::Cluster;
use serde_json::json;

use crate::work::{Work, words};

#[test]
fn a_task_waits_for_a_worker_that_may_run_it_and_spends_no_attempt() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    cluster.worker("no-shell", &[]);
    cluster.jobs(
        r#"
- {name: any, run: &say {shell: echo $DUELY_JOB $DUELY_WORKER $DUELY_ATTEMPT >> out}}
- {name: labelled, placement: {labels: {gpu: "yes"}}, run: *say}
- {name: named, placement: {worker: chosen}, run: *say}
- {name: elsewhere, queue: other, run: *say}
- {name: nothing, run: {handler: noop}}
"#,
    );
    let runs = ["any", "labelled", "named", "elsewhere"].map(|job| cluster.run(job, &[]));
    cluster.wait_state(&cluster.run("nothing", &[]), "succeeded");
    cluster.wait_why(&runs[0], "no_handler");
    cluster.hire("plain", 4, &["--label", "gpu=no"]);
    cluster.wait_state(&runs[0], "succeeded");
    cluster.wait_why(&runs[1], "placement");
    cluster.wait_why(&runs[2], "placement");
    cluster.wait_why(&runs[3], "no_worker");

    cluster.hire("fancy", 4, &["--label", "gpu=yes"]);
    cluster.hire("chosen", 4, &[]);
    cluster.hire("apart", 4, &["--queue", "other"]);
    for run in &runs {
        cluster.wait_state(run, "succeeded");
    }
    let wanted = ["any plain 1", "elsewhere apart 1", "labelled fancy 1", "named chosen 1"];
    assert_eq!(cluster.sorted("out"), wanted);
}

/// Runs a task for each of 40 keys, and gives each key's worker.
fn homes(cluster: &Cluster) -> BTreeMap<String, String> {
    let run = cluster.run("sticky", &[]);
    cluster.wait_state(&run, "succeeded");
    let home = |line: &String| words::<2>(line).map(String::from).into();
    let homes: BTreeMap<_, _> = cluster.lines(&run).iter().map(home).collect();
    assert_eq!(homes.len(), 40);
    homes
}

#[test]
fn a_hash_moves_only_the_keys_of_a_worker_that_comes_or_goes_and_rehashes_on_retry() {
    let cluster = Cluster::new().staffed(2, 3, 4);
    cluster.jobs(
        r#"
- name: sticky
  mode: map
  placement: {hash: "{item}"}
  run:
    shell: |
      case $DUELY_PHASE in
        split) seq 1 40 > $DUELY_ITEMS_FILE ;;
        map) echo $(cat $DUELY_INPUT_FILE) $DUELY_WORKER >> $DUELY_RUN_ID ;;
      esac
- name: flaky
  placement: {hash: "{account}"}
  retry: {attempts: 2, backoff: 10ms}
  run: {shell: 'echo $DUELY_WORKER >> flaky; [ $DUELY_ATTEMPT = 2 ]'}
"#,
    );
    let first = homes(&cluster);
    assert_eq!(first.values().collect::<BTreeSet<_>>().len(), 3);
    let run = cluster.submit("flaky", [json!({"params": {"account": "7"}})]).remove(0);
    cluster.wait_state(&run, "succeeded");
    let tries = cluster.lines("flaky");
    assert!(tries[0] == first["7"] && tries[1] != first["7"], "{tries:?}");

    cluster.fail_over();
    cluster.hire("w4", 4, &[]);
    cluster.wait_workers(4);
    let second = homes(&cluster);
    let moved: Vec<_> = second.iter().filter(|(key, home)| first[*key] != **home).collect();
    assert!((1..20).contains(&moved.len()), "{moved:?}");
    assert!(moved.iter().all(|(_, home)| *home == "w4"), "{moved:?}");

    cluster.node("w4").kill9();
    assert_eq!(homes(&cluster), first);
}
