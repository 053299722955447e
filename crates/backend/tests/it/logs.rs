//! The contract of topics, writers and readers.

use std::time::Duration;

use duely_backend::{BackendArgs, Error, MAX_MESSAGE_BYTES, Offsets, Retention, TopicSpec};
use duely_harness::{PATIENCE, eventually, now_ms, shared_etcd, shared_kafka};
use futures::executor::block_on;

use crate::support::*;

contract!(
    records_come_back_in_order_from_any_offset,
    ensuring_grows_a_topic_and_never_shrinks_it,
    a_reader_waits_for_its_topic,
    trimming_is_exact_and_readers_never_skip,
    an_offset_past_the_end_is_an_error,
    the_size_limit_is_exact,
    old_records_expire,
    missing_and_misnamed_topics_are_refused,
);

async fn records_come_back_in_order_from_any_offset(fixture: &Fixture) {
    let topic = journal(fixture).await;
    let before = now_ms();
    write(fixture, &topic, 0, 0..5000).await;
    assert_eq!(fixture.topics.offsets(&topic).await, Ok(Offsets { start: 0, end: 5000 }));

    let mut reader = fixture.topics.reader(&topic, 1234).unwrap();
    let records = read(&mut *reader, 5000 - 1234);
    assert_eq!(numbers(&records), Vec::from_iter(1234..5000));
    assert!(records.iter().map(|record| record.offset).eq(1234..5000));
    assert!((before..=now_ms()).contains(&records[0].append_ms));
    assert_eq!(reader.poll(TICK), Ok(Vec::new()));
    assert_eq!(reader.position(), 5000);

    let writer = fixture.topics.writer().unwrap();
    writer.send_tracked(&topic, 0, b"").unwrap().await.unwrap();
    assert_eq!(read(&mut *reader, 1)[0].payload, "");
    assert_eq!(writer.failure(), None);
}

/// A process has its own records from their receipts, and those of others from a fetch.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_reader_that_also_writes_sees_the_same_journal_as_any_other() {
    let fixture = Fixture::shared();
    let topic = journal(&fixture).await;
    let args = BackendArgs::new(&shared_etcd(), &shared_kafka(), fixture.names.cluster());
    let other = healthy(args.connect().unwrap());
    let writers = [&*fixture, &other].map(|backend| backend.topics.writer().unwrap());
    let (mut reader, mut seen) = (fixture.topics.reader(&topic, 0).unwrap(), Vec::new());
    // Each round ends with another's record, which no receipt announces.
    for round in [&[0, 1][..], &[0, 0, 1, 0, 1], &[1], &[1, 0, 0, 0, 1]] {
        for (writer, number) in round.iter().zip(seen.len()..) {
            let delivery = writers[*writer].send_tracked(&topic, 0, number.to_string().as_bytes());
            delivery.unwrap().await.unwrap();
        }
        seen.extend(read(&mut *reader, round.len()));
    }
    assert_eq!(numbers(&seen), Vec::from_iter(0..13));
    assert_eq!(reader.poll(2 * TICK), Ok(Vec::new()));
    assert_eq!(read(&mut *other.topics.reader(&topic, 0).unwrap(), 13), seen);
}

async fn ensuring_grows_a_topic_and_never_shrinks_it(fixture: &Fixture) {
    let topic = fixture.names.dispatch("default", "mail");
    let ensure = async |count| ensure(fixture, &topic, count, Retention::Forever).await;
    assert_eq!(tokio::join!(ensure(2), ensure(2), ensure(2)), (2, 2, 2));
    write(fixture, &topic, 1, 0..3).await;
    assert_eq!(tokio::join!(ensure(4), ensure(4)), (4, 4));
    assert_eq!(ensure(1).await, 4);
    write(fixture, &topic, 3, 0..1).await;
    let lags = patiently(async || fixture.topics.group_lag(&topic).await).await;
    let lags: Vec<_> = lags.iter().map(|lag| (lag.partition, lag.committed, lag.lag())).collect();
    assert_eq!(lags, [(0, None, 0), (1, None, 3), (2, None, 0), (3, None, 1)]);
}

async fn a_reader_waits_for_its_topic(fixture: &Fixture) {
    let mut reader = fixture.topics.reader(&fixture.names.journal(0), 0).unwrap();
    assert_eq!(reader.poll(6 * TICK), Ok(Vec::new()));
    write(fixture, &journal(fixture).await, 0, 7..8).await;
    assert_eq!(numbers(&read(&mut *reader, 1)), [7]);
}

async fn trimming_is_exact_and_readers_never_skip(fixture: &Fixture) {
    let topic = journal(fixture).await;
    write(fixture, &topic, 0, 0..10).await;
    fixture.topics.trim(&topic, 4).await.unwrap();
    fixture.topics.trim(&topic, 2).await.unwrap();
    assert_eq!(fixture.topics.offsets(&topic).await, Ok(Offsets { start: 4, end: 10 }));
    let past = Error::PastEnd { topic: topic.clone(), offset: 11, end: 10 };
    assert_eq!(fixture.topics.trim(&topic, 11).await, Err(past));

    let mut behind = fixture.topics.reader(&topic, 3).unwrap();
    let error = Error::BehindStart { topic: topic.clone(), offset: 3, start: 4 };
    assert_eq!(read_error(&mut *behind), error);
    assert_eq!(behind.poll(TICK), Err(error));
    assert_eq!(
        numbers(&read(&mut *fixture.topics.reader(&topic, 4).unwrap(), 6)),
        [4, 5, 6, 7, 8, 9]
    );

    fixture.topics.trim(&topic, 10).await.unwrap();
    write(fixture, &topic, 0, 10..11).await;
    assert_eq!(read(&mut *fixture.topics.reader(&topic, 10).unwrap(), 1)[0].offset, 10);

    // A reader that is overtaken while it reads: the log is larger than anything it prefetches.
    let mut slow = fixture.topics.reader(&topic, 10).unwrap();
    assert_eq!(numbers(&read(&mut *slow, 1)), [10]);
    let writer = fixture.topics.writer().unwrap();
    for _ in 0..40 {
        writer.send(&topic, 0, &vec![0; MAX_MESSAGE_BYTES]).unwrap();
    }
    writer.flush().await.unwrap();
    fixture.topics.trim(&topic, 50).await.unwrap();
    let mut next = 11;
    let error = eventually("the reader to be overtaken", PATIENCE, || {
        let outcome = slow.poll(TICK);
        for record in outcome.iter().flatten() {
            assert_eq!(record.offset, next);
            next += 1;
        }
        outcome.err()
    });
    assert_eq!(error, Error::BehindStart { topic, offset: next, start: 50 });
}

async fn an_offset_past_the_end_is_an_error(fixture: &Fixture) {
    let topic = journal(fixture).await;
    write(fixture, &topic, 0, 0..2).await;
    let error = read_error(&mut *fixture.topics.reader(&topic, 3).unwrap());
    assert_eq!(error, Error::PastEnd { topic, offset: 3, end: 2 });
}

async fn the_size_limit_is_exact(fixture: &Fixture) {
    let topic = journal(fixture).await;
    let writer = fixture.topics.writer().unwrap();
    let payload = vec![7; MAX_MESSAGE_BYTES + 1];
    assert!(matches!(writer.send(&topic, 0, &payload), Err(Error::TooLarge { .. })));
    writer.send_tracked(&topic, 0, &payload[1..]).unwrap().wait().unwrap();
    assert_eq!(writer.flush().await, Ok(()));
    assert!(read(&mut *fixture.topics.reader(&topic, 0).unwrap(), 1)[0].payload == payload[1..]);
}

async fn old_records_expire(fixture: &Fixture) {
    let (kept, expiring) = (journal(fixture).await, fixture.names.logs(0));
    write(fixture, &kept, 0, 0..3).await;
    ensure(fixture, &expiring, 1, Retention::Forever).await;
    write(fixture, &expiring, 0, 0..3).await;
    ensure(fixture, &expiring, 1, Retention::For(Duration::from_millis(500))).await;
    eventually("the records to expire", PATIENCE, || {
        block_on(fixture.topics.offsets(&expiring)) == Ok(Offsets { start: 3, end: 3 })
    });
    assert_eq!(fixture.topics.offsets(&kept).await, Ok(Offsets { start: 0, end: 3 }));
}

async fn missing_and_misnamed_topics_are_refused(fixture: &Fixture) {
    let topic = fixture.names.submit(9);
    let missing = Some(Error::NoTopic { topic: topic.clone() });
    assert_eq!(fixture.topics.offsets(&topic).await.err(), missing);
    assert_eq!(fixture.topics.trim(&topic, 1).await.err(), missing);
    assert_eq!(fixture.topics.group_lag(&topic).await.err(), missing);
    for name in ["", "..", "a/b", "a b", &"a".repeat(250)] {
        let outcome = fixture.topics.ensure(&TopicSpec::log(name, Retention::Forever)).await;
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{name}: {outcome:?}");
    }
}
