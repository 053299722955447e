//! etcd or Kafka is unreachable, at the start and later.

use duely_harness::{
    Cluster, Kafka, KafkaOptions, Node, PATIENCE, Proxy, eventually, now_ms, shared_etcd,
    shared_kafka,
};

use crate::ticks::{Ticks, WORKER, wait_past};

/// Waits until the nodes report the outage, and checks that each says so once, however often it
/// tries. `count` is the number of outages so far.
fn wait_reported(nodes: &[Node], service: &str, count: usize) {
    for node in nodes {
        eventually(&format!("{}'s /readyz to name {service}", node.name()), PATIENCE, || {
            let ready = node.get("/readyz");
            if ready.status == 503 && ready.body.contains(service) {
                Ok(())
            } else {
                Err(ready.body)
            }
        });
        assert_eq!(node.get("/healthz").status, 200);
    }
    wait_past(now_ms() + 3_000);
    for node in nodes {
        let log = node.log();
        let complaint = |line: &&str| line.contains("WARN") || line.contains("ERROR");
        let lines = log.lines().filter(complaint).filter(|line| line.contains(service));
        let outages = lines.filter(|line| !line.contains("lease"));
        assert_eq!(outages.count(), count, "{log}");
    }
}

fn start(cluster: &Cluster) -> [Node; 2] {
    [cluster.master("m1", &[]), cluster.worker("w1", WORKER)]
}

fn wait_ready(nodes: &[Node]) {
    nodes.iter().for_each(|node| _ = node.wait_ready());
}

#[test]
fn without_etcd_a_process_says_so_once_keeps_scheduling_and_recovers() {
    let etcd = Proxy::to(&shared_etcd());
    etcd.cut();
    let cluster = Cluster::on(&etcd.url(), &shared_kafka());
    let nodes = start(&cluster);
    wait_reported(&nodes, "etcd", 1);
    etcd.restore();
    wait_ready(&nodes);
    let ticks = Ticks::apply(&cluster, 2, 250);
    ticks.wait_unbroken();

    etcd.cut();
    wait_reported(&nodes, "etcd", 2);
    ticks.wait_unbroken();
    etcd.restore();
    wait_ready(&nodes);

    // The election works again.
    cluster.master("m2", &[]).wait_ready();
    cluster.leader().kill9();
    ticks.wait_unbroken();
}

#[test]
fn without_kafka_a_process_says_so_once_and_recovers() {
    let kafka = Kafka::with(KafkaOptions { proxied: true, ..KafkaOptions::default() });
    let broker = &kafka.proxies()[0];
    broker.cut();
    let cluster = Cluster::on(&shared_etcd(), &kafka.brokers());
    let nodes = start(&cluster);
    wait_reported(&nodes, "Kafka", 1);
    broker.restore();
    wait_ready(&nodes);
    let ticks = Ticks::apply(&cluster, 2, 500);
    ticks.wait_unbroken();

    broker.cut();
    wait_reported(&nodes, "Kafka", 2);
    // Long enough for the leader to give its last write up.
    nodes[0].wait_log("not leading");
    broker.restore();
    wait_ready(&nodes);
    ticks.wait_unbroken();
}
