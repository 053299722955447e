//! A broker whose policy refuses topic settings. The cluster's name picks the policy's rules.

use duely_harness::{Cluster, PATIENCE, eventually};

use super::{run_a_job, wait_finding, wait_unready};
use crate::everyday::assert_has;

pub fn tuning_that_is_refused_is_left_out(cluster: &Cluster) {
    let name = format!("fixed-{}", cluster.name());
    // Duely makes the other topics, and has to correct this one.
    let journal = format!("{name}.journal.0");
    cluster.kafka().create_partitions(&journal, 1);
    cluster.master("m1", &["--cluster", &name, "--log-retention", "1d"]).wait_ready();
    run_a_job(cluster, &["--cluster", &name]);
    for topic in [journal, format!("{name}.submit.0")] {
        let config = cluster.kafka().config(&topic);
        assert_eq!(config["retention.ms"], "-1");
        assert_eq!(config["message.timestamp.type"], "LogAppendTime");
    }
    let words = [".logs.0", "retention.ms is 604800000", "This plan keeps records for a week"];
    wait_finding(cluster, "warning", &words);
}

pub fn an_unsafe_topic_is_refused_in_the_brokers_words(cluster: &Cluster) {
    let name = format!("capped-{}", cluster.name());
    let master = cluster.master("m1", &["--cluster", &name]);
    let words = "Kafka refused: This plan keeps records for a week";
    wait_unready(&master, &["cannot create topic", words]);
    assert_has(&cluster.duely(&["status"]).to_string(), &[words]);

    cluster.kafka().create_partitions(&format!("{name}.layout"), 1);
    wait_unready(&master, &["cannot set retention.ms=-1", words]);

    // Where only the smallest segments are refused, Duely takes larger ones.
    cluster.master("m1", &[]).wait_ready();
    eventually("larger segments", PATIENCE, || {
        let config = cluster.kafka().config(&cluster.topic("results.0"));
        config["segment.ms"] == "600000" && config["segment.bytes"] == "67108864"
    });
}
