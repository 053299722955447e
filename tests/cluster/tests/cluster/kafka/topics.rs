//! Messages and topics that others have made, and topics that are short of replicas.

use duely_harness::{Cluster, Kafka, KafkaOptions, PATIENCE, eventually, shared_etcd};

use super::{JOB, submission, wait_finding};
use crate::everyday::{master_only, wait_runs};

#[test]
fn a_submission_in_any_codec_is_taken() {
    let cluster = master_only();
    cluster.apply(JOB);
    for codec in ["zstd", "gzip", "snappy", "lz4", "none"] {
        let settings = [("compression.type", codec)];
        cluster.kafka().produce_with(&settings, &cluster.topic("submit.0"), 0, &[&submission()]);
    }
    wait_runs(&cluster, "", 5);
}

#[test]
fn status_names_a_topic_with_partitions_that_nothing_reads() {
    let cluster = Cluster::new();
    let (submit, results) = (cluster.topic("submit.0"), cluster.topic("results.0"));
    cluster.kafka().create_partitions(&submit, 3);
    cluster.master("m1", &[]);
    wait_finding(&cluster, "warning", &[&format!("{submit} has 3 partitions, but must have one")]);

    cluster.kafka().produce(&submit, 2, &[&submission()]);
    cluster.kafka().create_partitions(&results, 2);
    wait_finding(&cluster, "error", &[&submit, "unread in the others: 1"]);
    wait_finding(&cluster, "warning", &[&format!("{results} has 2 partitions")]);
}

#[test]
fn status_warns_of_too_few_replicas_once_the_second_broker_is_back() {
    let kafka = Kafka::with(KafkaOptions { nodes: 2, controllers: 1, ..<_>::default() });
    kafka.node(1).term();
    kafka.node(1).wait();
    let cluster = Cluster::on(&shared_etcd(), &kafka.brokers());
    cluster.master("m1", &[]).wait_ready();
    kafka.restart();
    let journal = cluster.topic("journal.0");
    wait_finding(&cluster, "warning", &["too few replicas, 1 instead of 2", &journal]);

    // One replica is no fault where it was asked for.
    let master = cluster.master("m1", &["--replication", "1"]);
    assert_eq!(master.wait_ready().metric(r#"duely_backend_problems{kind="replicas"}"#), Some(0.0));

    let cluster = Cluster::on(&shared_etcd(), &kafka.brokers());
    let master = cluster.master("m1", &[]);
    master.wait_ready();
    kafka.node(1).term();
    wait_finding(&cluster, "warning", &["has 1 of its 2 replicas in sync"]);
    kafka.node(1).wait();
    kafka.restart();
    eventually("the warning to end", PATIENCE, || {
        master.metric(r#"duely_backend_problems{kind="replicas"}"#) == Some(0.0)
    });
}
