//! Masters die and freeze under a direct worker.

use duely_harness::{Cluster, Node, Process, binary, now_ms};
use serde_json::json;

use super::sample::{Held, Lock, assert_works, joined, lock_keys, masters};
use crate::everyday::column;
use crate::ticks::{Ticks, WORKER, wait_past};
use crate::work::Work;

/// Longer than a worker's lease, and than a lock may go unconfirmed.
const LEASE_MS: i64 = 8_000;

/// Runs a handler of each kind on a worker that knows `servers`, and does the harm meanwhile.
fn handlers_outlive(cluster: &Cluster, servers: &str, harm: impl FnOnce()) {
    let _worker = joined(cluster, "w1", &[("DUELY_SERVER", servers)]);
    let held = Held::of_each_kind(cluster);
    let keys = lock_keys(cluster);
    assert_eq!(keys.len(), 2);
    cluster.jobs("- {name: rival, lock: named, run: {handler: noop}}");
    let rival = cluster.run("rival", &[]);

    harm();
    let harmed = now_ms();
    assert_works(cluster);
    wait_past(harmed + LEASE_MS);
    assert_eq!(lock_keys(cluster), keys);
    cluster.wait_why(&rival, "lock");
    held.iter().for_each(Held::finish_undisturbed);
    cluster.wait_state(&rival, "succeeded");
}

fn addresses(masters: &[Node]) -> String {
    Vec::from_iter(masters.iter().map(Node::address)).join(",")
}

#[test]
fn handlers_outlive_a_failover_behind_their_gateway() {
    let cluster = Cluster::new();
    let [leader, standby] = masters(&cluster);
    handlers_outlive(&cluster, standby.address(), || leader.kill9());
}

#[test]
fn a_worker_returns_to_its_gateway_when_the_leader_freezes() {
    let cluster = Cluster::new();
    let [leader, standby] = masters(&cluster);
    let servers = addresses(&[standby.clone(), leader.clone()]);
    let worker = joined(&cluster, "w1", &[("DUELY_SERVER", &servers)]);
    leader.stop();
    worker.wait_log("the leader has changed");
    assert_works(&cluster);
    let log = worker.log();
    let (_, later) = log.split_once("the leader has changed").unwrap();
    let next = later.lines().skip(1).find(|line| line.contains("gateway=")).unwrap();
    assert!(next.contains(standby.address()), "{log}");
}

/// The worker's other master is down until the harm, so the leader holds the stream.
fn handlers_outlive_their_gateway(harm: fn(&Process)) {
    let cluster = Cluster::new();
    let both = masters::<2>(&cluster);
    both[1].kill9();
    handlers_outlive(&cluster, &addresses(&both), || {
        both[1].restart();
        both[1].wait_ready();
        harm(&both[0]);
    });
}

#[test]
fn handlers_outlive_the_death_of_the_leader_that_holds_their_stream() {
    handlers_outlive_their_gateway(Process::kill9);
}

#[test]
fn handlers_outlive_the_handover_of_the_leader_that_holds_their_stream() {
    handlers_outlive_their_gateway(Process::term);
}

#[test]
fn handlers_outlive_the_death_of_the_standby_that_holds_their_stream() {
    let cluster = Cluster::new();
    let [_leader, standbys @ ..] = masters::<3>(&cluster);
    standbys[1].kill9();
    handlers_outlive(&cluster, &addresses(&standbys), || {
        standbys[1].restart();
        standbys[1].wait_ready();
        standbys[0].kill9();
    });
}

#[test]
fn a_handler_outlives_the_freezing_of_the_leader_that_holds_its_stream() {
    let cluster = Cluster::new();
    let both = masters::<2>(&cluster);
    both[1].kill9();
    let _worker = joined(&cluster, "w1", &[("DUELY_SERVER", &addresses(&both))]);
    let held = Held::start(&cluster, "plain", Lock::None);
    both[1].restart();
    both[1].wait_ready();
    both[0].stop();
    assert_works(&cluster);
    both[0].cont();
    both[0].wait_log("not leading");
    held.finish_undisturbed();
}

#[test]
fn every_instant_runs_once_on_both_kinds_of_worker_through_a_failover() {
    let cluster = Cluster::new();
    masters::<2>(&cluster);
    let mut direct = cluster.command(binary("duely-worker"));
    direct.args(["--name", "direct", "--server", &cluster.servers()]).args(WORKER);
    let direct = Process::spawn("direct", direct, cluster.dir());
    let ticks = Ticks::apply(&cluster, 10, 500);
    ticks.wait_unbroken();
    cluster.fail_over();
    ticks.wait_unbroken();

    cluster.worker("consuming", WORKER);
    cluster.wait_workers(2);
    ticks.wait_unbroken();
    direct.term();
    assert_eq!(direct.wait().code(), Some(0));
    ticks.wait_unbroken();
}

#[test]
fn the_locks_and_tasks_of_a_killed_worker_pass_on() {
    let cluster = Cluster::new();
    masters::<1>(&cluster);
    let doomed = joined(&cluster, "w1", &[]);
    let held = Held::of_each_kind(&cluster);
    doomed.kill9();
    let _heir = joined(&cluster, "w2", &[]);
    held.iter().for_each(Held::go);
    for held in &held {
        let run = cluster.wait_state(&held.run, "succeeded");
        assert_eq!(column(&run["attempts"], "state"), ["lost", "succeeded"]);
        assert_eq!(column(&run["attempts"], "worker"), ["w1", "w2"]);
    }
    let lines = cluster.lines("named");
    let tokens = lines.iter().filter_map(|line| line.strip_prefix("locked ")?.parse::<u64>().ok());
    assert!(matches!(Vec::from_iter(tokens)[..], [first, second] if first < second), "{lines:?}");
    assert_eq!(cluster.duely_json(&["locks"]), json!([]));
}
