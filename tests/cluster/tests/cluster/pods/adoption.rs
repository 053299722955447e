//! Pods go on while their workers are replaced.

use duely_harness::{PATIENCE, eventually};
use serde_json::json;

use super::Site;
use crate::work::{Work, text};

const LEFT: &str = "A worker must adopt it";

#[test]
#[ignore = "slow: make test-long"]
fn a_pod_outlives_a_kill_a_failover_a_drain_and_a_freeze_with_its_lock_and_token() {
    let site = Site::new();
    let cluster = &site.cluster;
    cluster.master("m2", &[]);
    cluster.worker("bystander", &[]);
    let first = site.worker("w1", &[]);
    let run = site.hold("long", json!({"lock": "ledger", "retry": {"lost": 0}}));
    cluster.apply("{name: next, lock: ledger, priority: 9, run: {handler: noop}}");
    let next = cluster.run("next", &[]);

    first.kill9();
    assert_eq!(site.wait_said(&run, LEFT), "no_handler");
    cluster.fail_over();
    cluster.wait_why(&next, "lock");

    let second = site.direct_worker("w2", &["--drain-timeout", "100ms"]);
    site.wait_said(&run, "running on worker w2");
    site.wait_log(&run, "adopted Job duely/");
    second.term();
    assert!(second.wait().success());
    site.wait_said(&run, LEFT);

    let third = site.worker("w3", &[]);
    eventually("w3 to adopt it", PATIENCE, || {
        third.wait_ready().metric("duely_worker_adopted_pods_total") == Some(1.0)
    });
    third.stop();
    site.worker("w4", &[]);
    site.wait_said(&run, "running on worker w4");
    // It wakes to find that its attempt has ended, and must not take that for a cancel.
    third.cont();
    third.wait_log("attempt ended");
    cluster.wait_why(&next, "lock");

    site.release("long", "go");
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], 7);
    cluster.wait_state(&next, "succeeded");
    assert_eq!(site.endings(&run), ["lost", "interrupted", "lost", "succeeded"]);
    assert_eq!(cluster.lines("long"), ["start 1"]);
    for attempt in site.attempts(&run) {
        assert_eq!(attempt["fencing_token"].to_string().trim_matches('"'), "1", "{attempt}");
    }
    site.wait_log(&run, "first\nlast\n");
    assert_eq!(site.jobs_of(&run).len(), 1);
}

#[test]
#[ignore = "slow: make test-long"]
fn what_becomes_of_a_pod_while_no_worker_follows_it_is_found_by_the_next() {
    let site = Site::new();
    let cluster = &site.cluster;
    let first = site.worker("w1", &["--pod-keep", "0s"]);
    let hold = |name: &str, fields| {
        site.release(name, "exit");
        site.hold(name, fields)
    };
    let finished = hold("finished", json!({}));
    let cancelled = hold("cancelled", json!({}));
    let deleted = hold("deleted", json!({}));
    let once = hold("once", json!({"retry": {"lost": 0}}));
    let late = hold("late", json!({"timeout": "20s"}));
    first.kill9();

    site.release("finished", "go");
    site.delete_job(&deleted);
    site.delete_job(&once);
    site.wait_said(&cancelled, LEFT);
    cluster.duely(&["cancel", &cancelled]).ok();
    assert_eq!(site.wait_said(&cancelled, "waiting for its pod to go"), "stopping");
    // Kubernetes keeps the timeout by itself.
    assert_eq!(cluster.wait_lines("late", 2), ["start", "term"]);
    assert_eq!(cluster.lines("cancelled"), ["start"]);

    site.direct_worker("w2", &[]);
    assert_eq!(cluster.wait_state(&finished, "succeeded")["result"], 7);
    assert_eq!(cluster.lines("finished"), ["start"]);
    site.wait_cancelled(&cancelled);
    assert_eq!(cluster.lines("cancelled"), ["start", "term"]);
    site.fails_with(&late, "timed out after 20s");
    let last = site.fails_with(&once, "there is no Job duely/");
    assert_eq!(text(&last["state"]), "lost");
    assert_eq!(cluster.wait_lines("deleted", 3), ["start", "term", "start"]);
    site.release("deleted", "go");
    cluster.wait_state(&deleted, "succeeded");
    assert_eq!(site.endings(&deleted), ["lost", "lost", "succeeded"]);
}

#[test]
#[ignore = "slow: make test-long"]
fn a_pod_that_passed_its_longest_age_with_no_worker_is_deleted_by_its_adopter() {
    let site = Site::new();
    let cluster = &site.cluster;
    let first = site.worker("w1", &[]);
    let run = site.hold("long", json!({"lock": "ledger"}));
    cluster.apply("{name: next, lock: ledger, run: {handler: noop}}");
    let next = cluster.run("next", &[]);
    first.kill9();
    site.wait_said(&run, LEFT);
    // A new attempt would have this long, but the pod has had more.
    cluster.duely(&["namespace", "set", "default", "--max-attempt-age", "5s"]).ok();
    site.worker("w2", &[]);
    assert_eq!(cluster.wait_lines("long", 2)[1], "term");
    cluster.wait_why(&next, "lock");
    site.release("long", "exit");
    site.fails_with(&run, "max_attempt_age of 5s");
    assert_eq!(site.endings(&run), ["lost", "timed_out"]);
    cluster.wait_state(&next, "succeeded");
}
