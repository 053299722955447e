//! The contract of reading a topic that others write.

use duely_backend::{Consumer, Error, Offsets, Record, Retention};
use duely_harness::{PATIENCE, eventually, now_ms};

use crate::support::*;

contract!(
    every_partition_is_read_in_order_from_its_own_offset,
    a_time_finds_the_first_record_after_it,
    a_consumer_fails_rather_than_skip,
);

async fn orders(fixture: &Fixture, partitions: u32) -> String {
    let topic = format!("{}.orders", fixture.names.cluster());
    ensure(fixture, &topic, partitions, Retention::Forever).await;
    topic
}

fn consume(consumer: &mut dyn Consumer, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    eventually("the records", PATIENCE, || {
        records.extend(consumer.poll(TICK).unwrap());
        if records.len() >= count { Ok(()) } else { Err(records.len()) }
    });
    // The sort is stable, so each partition's stay in the order that they came in.
    records.sort_by_key(|record| record.partition);
    records
}

async fn every_partition_is_read_in_order_from_its_own_offset(fixture: &Fixture) {
    let absent = fixture.topics.extents(&format!("{}.absent", fixture.names.cluster())).await;
    assert!(matches!(absent, Err(Error::NoTopic { .. })), "{absent:?}");

    let topic = orders(fixture, 3).await;
    write(fixture, &topic, 0, 0..10).await;
    write(fixture, &topic, 2, 20..25).await;
    let mut unread = patiently(async || fixture.topics.extents(&topic).await).await;
    assert_eq!(unread, [10, 0, 5].map(|end| Offsets { start: 0, end }));

    unread[0].start = 8;
    let mut consumer = fixture.topics.consumer(&topic, &unread).unwrap();
    assert_eq!(numbers(&consume(&mut *consumer, 7)), [8, 9, 20, 21, 22, 23, 24]);
    write(fixture, &topic, 1, 10..12).await;
    assert_eq!(numbers(&consume(&mut *consumer, 2)), [10, 11]);
    assert_eq!(consumer.positions(), [10, 2, 5]);
}

async fn a_time_finds_the_first_record_after_it(fixture: &Fixture) {
    let topic = orders(fixture, 2).await;
    write(fixture, &topic, 0, 0..3).await;
    write(fixture, &topic, 1, 0..3).await;
    let between = now_ms();
    eventually("the clock to move", PATIENCE, || now_ms() > between);
    write(fixture, &topic, 1, 3..5).await;
    for (time, expected) in [(between, [None, Some(3)]), (0, [Some(0), Some(0)])] {
        let find = async || fixture.topics.offsets_after(&topic, vec![(0, time), (1, time)]).await;
        assert_eq!(patiently(find).await, expected);
    }
}

async fn a_consumer_fails_rather_than_skip(fixture: &Fixture) {
    let topic = orders(fixture, 1).await;
    write(fixture, &topic, 0, 0..10).await;
    patiently(async || fixture.topics.trim(&topic, 5).await).await;
    for start in [2, 11] {
        let mut consumer = fixture.topics.consumer(&topic, &[Offsets { start, end: 10 }]).unwrap();
        eventually("the consumer to fail", PATIENCE, || {
            consumer.poll(TICK).map(|records| assert_eq!(records, [])).is_err()
        });
        assert_eq!(consumer.positions(), [start]);
    }
}
