//! Kafka as users have it: compressed, managed, behind OAuth, short of brokers, or damaged.

mod damage;
mod managed;
mod oauth;
mod topics;

use duely_client::v1::submit_message::Kind;
use duely_client::{NewRun, v1};
use duely_harness::{Cluster, Kafka, KafkaOptions, Node, PATIENCE, eventually, shared_etcd};
use prost::Message;
use serde_json::Value;

const JOB: &str = "{name: hello, run: {handler: noop}}";

/// One test, because a broker is slow to start. This one also recompresses all that it is sent.
#[test]
fn a_broker_with_a_topic_policy_oauth_and_zstd() {
    let properties = vec!["compression.type=zstd".into()];
    let options = KafkaOptions { oauth: true, topic_policy: true, properties, ..<_>::default() };
    let kafka = Kafka::with(options);
    let plain = || Cluster::on(&shared_etcd(), kafka.client().brokers());
    managed::tuning_that_is_refused_is_left_out(&plain());
    managed::an_unsafe_topic_is_refused_in_the_brokers_words(&plain());
    oauth::oidc_signs_in(&Cluster::on(&shared_etcd(), &kafka.brokers()));
    oauth::a_token_command_signs_in(&Cluster::on(&shared_etcd(), &kafka.brokers()));
    damage::a_damaged_record_is_named_and_never_skipped(&plain(), &kafka);
}

/// A message for the `submit` topic that is worth compressing.
fn submission() -> Vec<u8> {
    let run = NewRun::of("hello").input_text("a".repeat(2000));
    v1::SubmitMessage { kind: Some(Kind::Submit(run.into())), ..<_>::default() }.encode_to_vec()
}

/// Starts a worker with these flags, and runs a job on it.
fn run_a_job(cluster: &Cluster, flags: &[&str]) {
    let worker = cluster.worker("w1", flags);
    cluster.apply(JOB);
    cluster.wait_state(&cluster.run("hello", &[]), "succeeded");
    eventually("the worker to join its group", PATIENCE, || {
        worker.metric("duely_worker_partitions").is_some_and(|partitions| partitions > 0.0)
    });
}

/// Waits until `duely status` has a finding of this level with all these words.
#[track_caller]
fn wait_finding(cluster: &Cluster, level: &str, words: &[&str]) {
    eventually(&format!("a finding with {words:?}"), PATIENCE, || {
        let status = cluster.duely(&["status", "-o", "json"]);
        let json: Value = serde_json::from_str(&status.stdout).unwrap_or_default();
        let found = json["findings"].as_array().into_iter().flatten().any(|finding| {
            let sentence = finding["sentence"].as_str().unwrap_or_default();
            finding["level"] == level && words.iter().all(|word| sentence.contains(word))
        });
        if found { Ok(()) } else { Err(status) }
    });
}

/// Waits until `/readyz` fails with all these words.
#[track_caller]
fn wait_unready(node: &Node, words: &[&str]) {
    eventually(&format!("/readyz to say {words:?}"), PATIENCE, || {
        let ready = node.get("/readyz");
        let found = ready.status == 503 && words.iter().all(|word| ready.body.contains(word));
        if found { Ok(()) } else { Err(ready.body) }
    });
}
