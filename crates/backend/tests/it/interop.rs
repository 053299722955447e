//! Agreement with the tools and other clients of Kafka and etcd.

use std::collections::BTreeMap;

use duely_backend::{Lock, Offsets};
use duely_harness::{
    KafkaClient, PATIENCE, Process, etcdctl, eventually, output, shared_etcd, shared_kafka,
};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn etcdctl_lock_and_ours_exclude_each_other() {
    let (fixture, dir) = (Fixture::shared(), tempfile::tempdir().unwrap());
    let (etcd, name) = (&fixture.coordinator, fixture.names.lock("shop", "budget/42"));
    let lease = patiently(async || etcd.grant(LONG).await).await;
    let try_lock = async || patiently(async || etcd.try_lock(&name, "attempt", lease).await).await;
    assert_eq!(try_lock().await, Lock::Held);

    let mut command = etcdctl(&shared_etcd());
    command.args(["lock", &name]);
    let outsider = Process::spawn("etcdctl", command, dir.path());
    eventually("etcdctl to queue", PATIENCE, || {
        let mut keys = etcdctl(&shared_etcd());
        keys.args(["get", "--prefix", "--keys-only", &name]);
        output(keys, b"").stdout.matches(&name).count() == 2
    });
    assert_eq!(try_lock().await, Lock::Held);
    assert!(!outsider.log().contains(&name), "etcdctl got a lock that we hold");

    etcd.unlock(&name, "attempt", lease).await.unwrap();
    outsider.wait_log(&name);
    let Lock::Busy(holder) = try_lock().await else { panic!("we got a lock that etcdctl holds") };
    assert!(outsider.log().contains(&holder.key));
    outsider.interrupt();
    outsider.wait();
    assert_eq!(try_lock().await, Lock::Held);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn kafkas_group_tool_reports_our_lag() {
    let fixture = Fixture::shared();
    let topic = queue(&fixture, 2).await;
    write(&fixture, &topic, 1, 0..10).await;
    let mut consumer = TestMember::join(&fixture, &topic);
    consumer.wait_owned(2);
    consumer.member.commit(1, 3);
    consumer.wait_lag(7);
    eventually("the tool to agree", PATIENCE, || {
        let lags = KafkaClient::new(&shared_kafka()).group_lag(&topic);
        if lags == BTreeMap::from([(0, Some(0)), (1, Some(7))]) {
            Ok(())
        } else {
            Err(format!("{lags:?}"))
        }
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_topic_made_by_someone_else_is_made_safe_and_keeps_its_tuning() {
    let fixture = Fixture::shared();
    let name = fixture.names.journal(0);
    let admin: AdminClient<_> =
        ClientConfig::new().set("bootstrap.servers", shared_kafka()).create().unwrap();
    let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1));
    let topic = topic.set("cleanup.policy", "compact").set("segment.bytes", "7000000");
    admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();

    let config = KafkaClient::new(&shared_kafka()).config(&journal(&fixture).await);
    assert_eq!(config["cleanup.policy"], "delete");
    assert_eq!(config["retention.ms"], "-1");
    assert_eq!(config["message.timestamp.type"], "LogAppendTime");
    assert_eq!(config["segment.bytes"], "7000000");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn readers_and_consumers_pass_aborted_transactions_and_reach_the_end() {
    let fixture = Fixture::shared();
    let topic = journal(&fixture).await;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", shared_kafka()).set("transactional.id", &topic);
    let producer: BaseProducer = config.create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (payload, commit) in [("1", false), ("2", true), ("3", false)] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to(&topic).payload(payload)).unwrap();
        producer.flush(PATIENCE).unwrap();
        let end = if commit { Producer::commit_transaction } else { Producer::abort_transaction };
        end(&producer, PATIENCE).unwrap();
    }
    let mut reader = fixture.topics.reader(&topic, 0).unwrap();
    let mut records = Vec::new();
    eventually("the reader to pass three records and three markers", PATIENCE, || {
        records.extend(reader.poll(TICK).unwrap());
        if reader.position() == 6 { Ok(()) } else { Err(reader.position()) }
    });
    assert_eq!(numbers(&records), [2]);
    assert_eq!(fixture.topics.offsets(&topic).await.unwrap().end, 6);

    // A transaction that is still open lies beyond the end.
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to(&topic).payload("4")).unwrap();
    producer.flush(PATIENCE).unwrap();
    let unread = patiently(async || fixture.topics.extents(&topic).await).await;
    assert_eq!(unread, [Offsets { start: 0, end: 6 }]);
    let mut consumer = fixture.topics.consumer(&topic, &unread).unwrap();
    let mut records = Vec::new();
    let mut wait_for = |end: u64| {
        eventually("the consumer to reach the end", PATIENCE, || {
            records.extend(consumer.poll(TICK).unwrap());
            consumer.positions() == [end]
        });
        numbers(&records)
    };
    assert_eq!(wait_for(6), [2]);
    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(wait_for(8), [2, 4]);
}
