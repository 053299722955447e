//! Standbys take the key from a leader that is gone or silent, and from no other.

use duely_harness::{
    Certificates, Cluster, Kafka, KafkaOptions, Node, PATIENCE, Process, Proxy, cached, eventually,
    free_port, now_ms, shared_etcd,
};
use serde_json::Value;

use crate::ticks::wait_past;

/// Long enough for any verdict, and for a lease to end.
const A_WHILE_MS: i64 = 3_000;

/// On an overloaded machine a lease can end first, or a healthy leader really be silent.
fn in_one_of_three_tries(holds: impl Fn() -> bool) {
    assert!((0..3).any(|_| holds()));
}

/// Waits until the leader is known, and the standbys have had time to hear from it.
fn settled(cluster: &Cluster, masters: usize) -> Node {
    eventually("every master to be listed", PATIENCE, || {
        status(cluster)["masters"].as_array().is_some_and(|all| all.len() == masters)
    });
    let leader = cluster.leader();
    wait_past(now_ms() + 500);
    leader
}

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.duely(&["status", "-o", "json"]).stdout).unwrap_or_default()
}

/// Waits for a leader that has taken over from `old`, and gives the cause.
fn cause_of_takeover(cluster: &Cluster, old: &Node) -> String {
    eventually("a takeover", PATIENCE, || {
        let takeover = status(cluster)["takeover"].take();
        takeover["cause"].as_str().filter(|_| takeover["from"] == old.name()).map(String::from)
    })
}

fn stays_in_its_epoch(cluster: &Cluster, harm: impl FnOnce()) -> bool {
    let epoch = || eventually("an epoch", PATIENCE, || status(cluster).get("epoch").cloned());
    let before = epoch();
    harm();
    wait_past(now_ms() + A_WHILE_MS);
    epoch() == before
}

#[test]
fn one_of_two_standbys_replaces_a_killed_leader_and_says_why() {
    in_one_of_three_tries(|| {
        let cluster = Cluster::new();
        let masters = ["m1", "m2", "m3"].map(|name| cluster.master(name, &[]));
        let old = settled(&cluster, 3);
        old.kill9();
        if cause_of_takeover(&cluster, &old) != "gone" {
            return false;
        }
        let new = cluster.leader();
        new.wait_log(&format!("from=\"{}\" cause=\"gone\"", old.name()));
        let text = cluster.duely(&["status"]).stdout;
        assert!(text.contains(&format!("from {}, whose process had ended", old.name())), "{text}");
        let series = r#"duely_takeovers_total{partition="0",cause="gone"}"#;
        let live = masters.iter().filter(|master| master.is_running());
        assert_eq!(live.map(|master| master.metric(series).unwrap()).sum::<f64>(), 1.0);
        true
    });
}

#[test]
fn a_frozen_leader_is_replaced_and_leaves_the_key_alone_when_it_thaws() {
    in_one_of_three_tries(|| {
        let cluster = Cluster::new();
        let _masters = ["m1", "m2"].map(|name| cluster.master(name, &[]));
        let old = settled(&cluster, 2);
        old.stop();
        let new = cluster.leader();
        let key = format!("/{}/leader/0", cluster.name());
        let revision = || cluster.etcdctl(&["get", &key, "-w", "json"]).json()["kvs"].take();
        let taken = revision();
        old.cont();
        old.wait_log("not leading");
        let is_kept = stays_in_its_epoch(&cluster, || ()) && revision() == taken;
        is_kept && new.name() != old.name() && cause_of_takeover(&cluster, &old) == "silent"
    });
}

#[test]
fn a_lone_master_that_restarts_at_once_does_not_wait_for_its_old_lease() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    settled(&cluster, 1);
    // However long the start takes, the lease is still there.
    let key = format!("/{}/leader/0", cluster.name());
    let lease = cluster.etcdctl(&["get", &key, "-w", "json"]).json()["kvs"][0]["lease"].take();
    let lease = format!("{:x}", lease.as_i64().unwrap());
    let mut renew = cluster.command(cached("bin/etcdctl"));
    renew.args(["--endpoints", &shared_etcd(), "lease", "keep-alive", &lease]);
    let renewing = Process::spawn("keep-alive", renew, cluster.dir());
    renewing.wait_log("keepalived");
    master.restart();
    master.wait_log("took the lead");
    assert_eq!(cause_of_takeover(&cluster, &master), "gone");
}

#[test]
fn every_partition_of_a_killed_master_is_taken_over_tls() {
    in_one_of_three_tries(|| {
        let (cluster, own) = (Cluster::new(), Certificates::generate());
        cluster.set_env("DUELY_TLS_CA", &own.ca());
        let flags = ["--tls-cert", &own.cert(), "--tls-key", &own.key(), "--partitions", "4"];
        let [old, new] = ["m1", "m2"].map(|name| cluster.master(name, &flags));
        let leads = |index: usize| {
            let status = status(&cluster);
            status["masters"][index]["leads"].as_array().map_or(0, Vec::len)
        };
        eventually("the leaders to spread", 2 * PATIENCE, || leads(0) == 2 && leads(1) == 2);
        settled(&cluster, 2);
        old.kill9();
        eventually("one master to lead all", PATIENCE, || leads(0) == 4);
        new.log().matches("cause=\"gone\"").count() == 2
    });
}

/// Standbys know the leader only by the address of the proxy.
fn behind_a_proxy(start: impl Fn(&Cluster, &[&str]) -> Node) -> (Cluster, Proxy) {
    let (cluster, address) = (Cluster::new(), format!("127.0.0.1:{}", free_port()));
    let proxy = Proxy::to(&address);
    start(&cluster, &["--listen", &address, "--advertise", proxy.address()]);
    assert_eq!(cluster.leader().name(), "m1");
    cluster.master("m2", &[]).wait_ready();
    settled(&cluster, 2);
    (cluster, proxy)
}

fn outlasts_a_cut_and_refusals(start: impl Fn(&Cluster, &[&str]) -> Node) {
    in_one_of_three_tries(|| {
        let (cluster, proxy) = behind_a_proxy(&start);
        let (leader, standby) = (cluster.node("m1"), cluster.node("m2"));
        proxy.stall();
        wait_past(now_ms() + A_WHILE_MS);
        drop(proxy);
        wait_past(now_ms() + A_WHILE_MS);
        leader.metric("duely_leader") == Some(1.0) && !standby.log().contains("took the lead")
    });
}

#[test]
fn an_idle_leader_stays_though_a_standby_is_cut_off_and_then_refused() {
    outlasts_a_cut_and_refusals(|cluster, flags| cluster.master("m1", flags));
}

#[test]
#[ignore = "builds the last release: make test-long"]
fn so_does_an_idle_leader_of_the_last_release() {
    outlasts_a_cut_and_refusals(|cluster, flags| {
        cluster.master_from(cluster.command(cached("released").join("duely-master")), "m1", flags)
    });
}

#[test]
#[ignore = "slow: make test-long"]
fn an_outage_of_kafka_takes_no_key_from_the_leader() {
    let kafka = Kafka::with(KafkaOptions { proxied: true, ..KafkaOptions::default() });
    let cluster = Cluster::on(&shared_etcd(), &kafka.brokers());
    let masters = ["m1", "m2"].map(|name| cluster.master(name, &[]));
    settled(&cluster, 2);
    kafka.proxies()[0].cut();
    wait_past(now_ms() + A_WHILE_MS);
    kafka.proxies()[0].restore();
    settled(&cluster, 2);
    for log in masters.map(|master| master.log()) {
        assert!(!log.contains("\"gone\"") && !log.contains("\"silent\""), "{log}");
    }
}

#[test]
fn a_standby_that_was_frozen_leaves_the_leader_alone() {
    in_one_of_three_tries(|| {
        let cluster = Cluster::new();
        let masters = ["m1", "m2"].map(|name| cluster.master(name, &[]));
        let leader = settled(&cluster, 2);
        let standby = masters.iter().find(|master| master.name() != leader.name()).unwrap();
        stays_in_its_epoch(&cluster, || {
            standby.stop();
            wait_past(now_ms() + A_WHILE_MS);
            standby.cont();
        })
    });
}
