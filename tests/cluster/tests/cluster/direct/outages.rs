//! A direct worker's masters lose Kafka or etcd, or are all down.

use duely_harness::{
    Cluster, Kafka, KafkaOptions, Process, Proxy, etcdctl, now_ms, shared_etcd, shared_kafka,
};
use serde_json::json;

use super::sample::{Held, Lock, assert_works, joined, lock_keys, masters, run_with};
use crate::everyday::column;
use crate::ticks::wait_past;
use crate::work::Work;

/// Longer than the default `lost_after`.
const LOST_MS: i64 = 9_000;

fn handlers_outlive_a_kafka_outage(outage_ms: i64) {
    let kafka = Kafka::with(KafkaOptions { proxied: true, ..KafkaOptions::default() });
    let cluster = Cluster::on(&shared_etcd(), &kafka.brokers());
    masters::<2>(&cluster);
    let _worker = joined(&cluster, "w1", &[]);
    let held = Held::of_each_kind(&cluster);
    let brief = Held::start(&cluster, "brief", Lock::OfJob);
    let keys = lock_keys(&cluster);

    kafka.proxies()[0].cut();
    let began = now_ms();
    // Its result has nowhere to go but the worker's memory.
    brief.go();
    brief.wait_event("done");
    wait_past(began + outage_ms);
    let kept = lock_keys(&cluster);
    assert!(kept.len() >= 2 && kept.iter().all(|key| keys.contains(key)), "{keys:?}, {kept:?}");
    kafka.proxies()[0].restore();

    brief.finish_undisturbed();
    assert_works(&cluster);
    held.iter().for_each(Held::finish_undisturbed);
}

#[test]
fn handlers_outlive_a_kafka_outage_that_is_longer_than_lost_after() {
    handlers_outlive_a_kafka_outage(LOST_MS);
}

#[test]
#[ignore = "slow: make test-long"]
fn handlers_outlive_a_minute_without_kafka() {
    handlers_outlive_a_kafka_outage(60_000);
}

#[test]
fn without_etcd_only_the_handlers_that_hold_a_lock_stop() {
    let etcd = Proxy::to(&shared_etcd());
    let cluster = Cluster::on(&etcd.url(), &shared_kafka());
    masters::<1>(&cluster);
    let _worker = joined(&cluster, "w1", &[]);
    let [plain, locked @ ..] = Held::of_each_kind(&cluster);

    etcd.cut();
    let began = now_ms();
    locked.iter().for_each(|held| held.wait_event("stopped"));
    assert_works(&cluster);
    wait_past(began + LOST_MS);
    plain.finish_undisturbed();

    etcd.restore();
    for held in &locked {
        held.go();
        let run = cluster.wait_state(&held.run, "succeeded");
        assert_eq!(column(&run["attempts"], "state"), ["lost", "succeeded"]);
    }
}

#[test]
fn with_every_master_down_a_result_is_kept_and_a_running_handler_stops() {
    let cluster = Cluster::new();
    let [master] = masters(&cluster);
    let _worker = joined(&cluster, "w1", &[]);
    let [brief, long] = ["brief", "long"].map(|name| Held::start(&cluster, name, Lock::None));

    master.kill9();
    brief.go();
    long.wait_event("stopped");
    master.restart();

    brief.finish_undisturbed();
    long.go();
    let run = cluster.wait_state(&long.run, "succeeded");
    assert_eq!(column(&run["attempts"], "state"), ["lost", "succeeded"]);
}

#[test]
fn a_handler_stops_when_its_lock_key_is_deleted() {
    let cluster = Cluster::new();
    masters::<1>(&cluster);
    let _worker = joined(&cluster, "w1", &[]);
    let [plain, locked @ ..] = Held::of_each_kind(&cluster);
    let prefix = format!("/{}/locks/", cluster.name());
    assert_eq!(cluster.etcdctl(&["del", "--prefix", &prefix]).ok().trim(), "2");
    locked.iter().for_each(|held| held.wait_event("stopped"));
    plain.finish_undisturbed();
}

#[test]
fn a_named_lock_waits_for_a_holder_outside_duely() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let _worker = joined(&cluster, "w1", &[]);
    let mut outsider = etcdctl(&shared_etcd());
    outsider.current_dir(cluster.dir());
    outsider.args(["lock", &format!("/{}/locks/default/ledger", cluster.name()), "--", "sh", "-c"]);
    outsider.arg("echo taken >> out; sh hold outsider; echo given back >> out");
    let _outsider = Process::spawn("outsider", outsider, cluster.dir());
    cluster.wait_lines("out", 1);

    cluster.jobs("- {name: hold, run: {handler: hold}}");
    run_with(&cluster, "hold", json!({"file": "out", "lock": "ledger"}));
    cluster.wait_lines("out", 2);
    // Time enough to take the lock, were it free.
    wait_past(now_ms() + 1_500);
    cluster.release("outsider");
    let lines = cluster.wait_lines("out", 4);
    assert_eq!(lines[..3], ["taken", "started", "given back"]);
    assert!(lines[3].starts_with("locked "), "{lines:?}");
}
