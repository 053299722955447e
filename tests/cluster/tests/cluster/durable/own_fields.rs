//! A step's own `lock`, `limit` and `stall_timeout`.

use duely_harness::Cluster;
use serde_json::json;

use crate::everyday::{assert_has, column, json, text};
use crate::work::Work;

#[test]
fn a_steps_lock_limit_and_stall_timeout_replace_the_jobs() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        "
- name: post
  lock: general
  limit: closed
  steps:
    - {name: book, lock: 'ledger/{account}', limit: db, run: {shell: sh span out book sh hold go}}
    - {name: pause, after: book, wait_for: resume}
    - {name: tell, after: pause, run: {shell: sh span told tell sh hold end}}
- name: hasty
  lock_timeout: 500ms
  steps: [{name: book, lock: ledger/7, run: {handler: noop}}]
- name: quiet
  stall_timeout: 1h
  steps: [{name: hang, stall_timeout: 1s, run: {shell: sh hold never}}]
",
    );
    json(&cluster, "limit set closed 0");
    json(&cluster, "limit set db 0");
    let runs = [(); 2].map(|()| cluster.run("post", &["--param", "account=7"]));
    assert_has(text(&cluster.wait_why(&runs[0], "limit")["sentence"]), &["db"]);
    json(&cluster, "limit set db 5");
    cluster.wait_starts("out", 1);
    assert_has(text(&cluster.wait_why(&runs[1], "lock")["sentence"]), &["ledger/7"]);
    assert_eq!(column(&json(&cluster, "locks"), "key"), ["ledger/7"]);
    let hasty = cluster.wait_state(&cluster.run("hasty", &[]), "failed");
    assert_has(text(&hasty["steps"][0]["error"]), &["not free within"]);

    // A wait takes neither the job's lock nor its limit, and a step with none of its own takes both.
    cluster.release("go");
    cluster.wait_runs("post", "waiting", 2);
    assert!(cluster.marks("out").iter().all(|mark| mark.token > 0));
    assert_eq!(json(&cluster, "locks"), json!([]));
    cluster.duely(&["signal", &runs[0], "resume"]).ok();
    assert_has(text(&cluster.wait_why(&runs[0], "limit")["sentence"]), &["closed"]);
    json(&cluster, "limit set closed none");
    cluster.wait_starts("told", 1);
    assert_eq!(column(&json(&cluster, "locks"), "key"), ["general"]);
    cluster.release("end");

    let quiet = cluster.wait_state(&cluster.run("quiet", &[]), "failed");
    assert_eq!(quiet["attempts"][0]["state"], "stalled");
}
