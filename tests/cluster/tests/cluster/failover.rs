//! Masters die, freeze and restart while jobs are due.

use duely_harness::{Cluster, PATIENCE, eventually, now_ms};

use crate::ticks::{HELD, Ticks, WORKER, wait_past};

fn with_masters(names: &[&str]) -> Cluster {
    let cluster = Cluster::new();
    for name in names {
        cluster.master(name, &[]);
    }
    cluster.worker("w1", WORKER);
    for name in names {
        cluster.node(name).wait_ready();
    }
    cluster
}

#[test]
fn every_instant_runs_once_through_a_killed_and_then_a_frozen_leader() {
    let cluster = with_masters(&["m1", "m2", "m3"]);
    cluster.worker("w2", WORKER);
    let ticks = Ticks::apply(&cluster, 50, 1000);
    ticks.wait_unbroken();

    cluster.leader().kill9();
    ticks.wait_unbroken();

    let frozen = cluster.leader();
    frozen.stop();
    ticks.wait_unbroken();
    frozen.cont();
    frozen.wait_log("not leading");
    ticks.wait_unbroken();

    // It is a sound standby again.
    let last = cluster.leader();
    if last.name() != frozen.name() {
        last.kill9();
    }
    ticks.wait_unbroken();
    assert_eq!(cluster.leader().name(), frozen.name());
}

#[test]
fn a_leader_hands_over_on_sigterm() {
    let cluster = with_masters(&["m1", "m2"]);
    let ticks = Ticks::apply(&cluster, 2, 200);
    ticks.wait_unbroken();

    let old = cluster.leader();
    old.term();
    assert_eq!(old.wait().code(), Some(0));
    // It gave its keys up, and did not leave them to expire.
    let keys = cluster.etcdctl(&["get", "--prefix", &format!("/{}/", cluster.name())]).ok();
    assert!(!keys.contains(old.address()), "{keys}");
    ticks.wait_unbroken();
    assert_ne!(cluster.leader().name(), old.name());
}

#[test]
fn a_leader_whose_key_is_deleted_takes_it_back_and_goes_on() {
    let cluster = with_masters(&["m1"]);
    let ticks = Ticks::apply(&cluster, 1, 200);
    let key = format!("/{}/leader/0", cluster.name());
    eventually("the key to be deleted", PATIENCE, || {
        cluster.etcdctl(&["del", &key]).ok().trim() == "1"
    });
    eventually("the key to be back", PATIENCE, || {
        cluster.etcdctl(&["get", &key]).ok().contains(cluster.node("m1").address())
    });
    ticks.wait_unbroken();
}

fn a_job_outlasts_the_absence_of_masters(absence_ms: i64, lost_after: &str) {
    let cluster = with_masters(&["m1", "m2"]);
    cluster.apply(&format!("{{name: held, lost_after: {lost_after}, run: {{shell: '{HELD}'}}}}"));
    let run = cluster.run("held", &[]);
    cluster.wait_lines("out", 1);

    let masters = [cluster.node("m1"), cluster.node("m2")];
    masters.iter().for_each(|master| master.kill9());
    wait_past(now_ms() + absence_ms);
    cluster.write("release", "");
    cluster.wait_lines("out", 2);

    masters.iter().for_each(|master| master.restart());
    assert_eq!(cluster.wait_state(&run, "succeeded")["attempt_count"], 1);
    assert_eq!(cluster.lines("out"), ["start 1 w1", "end"]);
}

#[test]
fn a_job_finishes_once_though_all_masters_are_down_for_longer_than_lost_after() {
    a_job_outlasts_the_absence_of_masters(8_000, "6s");
}

#[test]
#[ignore = "slow: make test-long"]
fn a_job_finishes_once_though_all_masters_are_down_for_a_minute() {
    a_job_outlasts_the_absence_of_masters(60_000, "8s");
}
