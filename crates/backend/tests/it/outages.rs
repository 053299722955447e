//! Services that die, freeze and come back.

use std::collections::BTreeSet;
use std::time::Instant;

use duely_backend::{Backend, BackendArgs, Error, Renewal};
use duely_harness::{
    Etcd, EtcdOptions, Kafka, KafkaOptions, PATIENCE, Proxy, eventually, shared_etcd, shared_kafka,
    unique_name,
};

use crate::support::*;

fn connect(etcd: &str, kafka: &str) -> Backend {
    BackendArgs::new(etcd, kafka, &unique_name()).connect().unwrap()
}

/// Each outage of the service at `address` took one line, and its end another.
fn assert_logged_in_pairs(address: &str) {
    let lines = logged(address);
    assert!(!lines.is_empty() && lines.len().is_multiple_of(2), "{lines:#?}");
    for pair in lines.chunks(2) {
        assert!(
            pair[0].contains("is unreachable") && pair[1].contains("is reachable"),
            "{lines:#?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn clients_ride_out_the_death_of_kafka_and_notice_its_wipe() {
    logged("");
    let kafka = Kafka::start();
    let backend = healthy(connect(&shared_etcd(), &kafka.brokers()));
    let (journal, queue) = (journal(&backend).await, queue(&backend, 1).await);
    let writer = backend.topics.writer().unwrap();
    let mut reader = backend.topics.reader(&journal, 0).unwrap();
    let mut consumer = TestMember::join(&backend, &queue);
    write(&backend, &journal, 0, 0..2).await;
    write(&backend, &queue, 0, 0..2).await;
    writer.send_tracked(&journal, 0, b"2").unwrap().await.unwrap();
    assert_eq!(numbers(&read(&mut *reader, 3)), [0, 1, 2]);
    assert_eq!(consumer.take(2), [0, 1]);
    consumer.member.commit(0, 2);

    kafka.kill();
    let outage = eventually("the outage", PATIENCE, || backend.health().kafka);
    assert!(
        outage.starts_with(&format!("Kafka at {} is unreachable", kafka.brokers())),
        "{outage}"
    );
    assert_eq!(reader.poll(TICK), Ok(Vec::new()));

    let mut args =
        BackendArgs::new(&shared_etcd(), &kafka.brokers().replace("127.0.0.1", "localhost"), "x");
    args.kafka_option = ["message.timeout.ms=300", "queue.buffering.max.messages=1"]
        .map(|o| o.parse().unwrap())
        .into();
    let hasty = args.connect().unwrap().topics.writer().unwrap();
    let delivery = hasty.send_tracked(&journal, 0, b"lost").unwrap();
    assert_eq!(
        hasty.send(&journal, 0, b"refused"),
        Err(Error::QueueFull { topic: journal.clone() })
    );
    assert!(matches!(hasty.failed().await, Error::Undelivered { .. }));
    assert_eq!(delivery.await.err(), hasty.failure());
    assert_eq!(hasty.flush().await.err(), hasty.failure());

    kafka.restart();
    let backend = healthy(backend);
    writer.send(&journal, 0, b"3").unwrap();
    writer.send(&queue, 0, b"2").unwrap();
    writer.flush().await.unwrap();
    assert_eq!(numbers(&read(&mut *reader, 1)), [3]);
    // The member may have lost its partition meanwhile, and then sees records again.
    eventually("the new record", PATIENCE, || numbers(&consumer.poll(9).records).contains(&2));
    assert_logged_in_pairs(&format!("Kafka at {}", kafka.brokers()));

    kafka.wipe();
    let backend = healthy(backend);
    crate::support::journal(&backend).await;
    crate::support::queue(&backend, 1).await;
    assert_eq!(read_error(&mut *reader), Error::PastEnd { topic: journal, offset: 4, end: 0 });
    consumer.wait_lag(0);
    write(&backend, &queue, 0, 7..8).await;
    eventually("the new log's record", PATIENCE, || {
        numbers(&consumer.poll(9).records).contains(&7)
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn etcd_may_start_late_stall_and_be_wiped() {
    logged("");
    let etcd = Etcd::start();
    let proxy = Proxy::to(&etcd.urls());
    proxy.cut();
    let backend = connect(&proxy.url(), &shared_kafka());
    assert!(!backend.health().is_ok());
    eventually("the log line", PATIENCE, || !logged(&proxy.url()).is_empty());
    assert!(matches!(backend.coordinator.grant(LONG).await, Err(Error::Unavailable { .. })));

    proxy.restore();
    let backend = healthy(backend);
    let (coordinator, key) = (backend.coordinator.clone(), backend.names.leader(0));
    let lease = patiently(async || coordinator.grant(LONG).await).await;
    let start = Instant::now();
    let stall = async {
        tokio::time::sleep(4 * TICK).await;
        proxy.stall();
    };
    tokio::join!(coordinator.wait_change(&key, None, PATIENCE), stall);
    assert!(start.elapsed() < PATIENCE, "the wait did not notice the outage");
    assert_eq!(coordinator.renew(lease).await, Renewal::Unreachable);
    eventually("the outage", PATIENCE, || backend.health().etcd);

    etcd.wipe();
    proxy.restore();
    let _backend = healthy(backend);
    assert_eq!(coordinator.put(&key, b"", lease).await, Err(Error::LeaseGone));
    assert_logged_in_pairs(&proxy.url());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn any_one_etcd_member_may_freeze_and_history_may_be_compacted() {
    let etcd = Etcd::with(EtcdOptions { nodes: 3, ..EtcdOptions::default() });
    let backend = healthy(connect(&etcd.urls(), &shared_kafka()));
    let (coordinator, key) = (&backend.coordinator, backend.names.leader(0));
    let lease = patiently(async || coordinator.grant(LONG).await).await;
    for index in 0..3 {
        etcd.node(index).stop();
        let deadline = Instant::now() + PATIENCE;
        while coordinator.renew(lease).await != Renewal::Alive {
            assert!(Instant::now() < deadline, "no renewal without member {index}");
        }
        patiently(async || coordinator.put(&key, &[index as u8], lease).await).await;
        etcd.node(index).cont();
    }

    // A put that a frozen member held may land at any time from now on, and would rightly end a
    // wait. So the key to watch is another, and is written in the one way that cannot repeat.
    let key = backend.names.leader(1);
    patiently(async || coordinator.create(&key, b"", lease).await).await;
    let seen = patiently(async || coordinator.get(&key).await).await.unwrap().revision;
    for _ in 0..3 {
        patiently(async || coordinator.put(&backend.names.master("m"), b"", lease).await).await;
    }
    eventually("a compaction", PATIENCE, || {
        let answer = etcd.ctl(&["compact", &(seen.0 + 3).to_string()]);
        answer.code == 0 || answer.stderr.contains("has been compacted")
    });
    // A watch from the compacted revision would end at once, each time.
    let waits = async {
        while tokio::time::timeout(20 * TICK, coordinator.wait_change(&key, Some(seen), LONG))
            .await
            .is_ok()
        {}
    };
    tokio::time::timeout(PATIENCE, waits).await.expect("a wait that lasts");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn three_brokers_replicate_and_lose_nothing_with_any_one() {
    // A dead broker keeps its partitions until its session ends.
    let properties = ["broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=500"];
    let properties = properties.map(String::from).into();
    let kafka = Kafka::with(KafkaOptions { nodes: 3, properties, ..KafkaOptions::default() });
    let backend = healthy(connect(&shared_etcd(), &kafka.brokers()));
    // Each broker leads one of these.
    let topic = queue(&backend, 3).await;
    assert_eq!(kafka.client().config(&topic)["min.insync.replicas"], "2");
    let mut reader = backend.topics.reader(&topic, 0).unwrap();
    let mut consumer = TestMember::join(&backend, &topic);
    consumer.wait_owned(3);

    let writer = backend.topics.writer().unwrap();
    for number in 0..300 {
        for partition in 0..3 {
            writer.send(&topic, partition, number.to_string().as_bytes()).unwrap();
        }
        match number {
            100 => writer.flush().await.unwrap(),
            150 => kafka.node(0).kill9(),
            _ => {}
        }
    }
    writer.flush().await.unwrap();
    assert_eq!(numbers(&read(&mut *reader, 300)), Vec::from_iter(0..300));
    eventually("every record, some perhaps twice", PATIENCE, || {
        let records = consumer.poll(1000).records.iter();
        records.map(|r| (r.partition, r.offset)).collect::<BTreeSet<_>>().len() == 900
    });
    let lags = patiently(async || backend.topics.group_lag(&topic).await).await;
    assert!(lags.iter().all(|lag| lag.offsets.end == 300), "{lags:?}");
}
