//! The contract of group members.

use std::time::Instant;

use duely_backend::{Backend, Retention};
use duely_harness::{PATIENCE, eventually};
use futures::executor::block_on;

use crate::support::*;

contract!(
    a_member_waits_for_its_topic_and_commits_at_once,
    a_full_member_takes_nothing_and_knows_its_lag,
    members_share_partitions_and_resume_from_commits,
    a_commit_ahead_leaves_records_out,
    added_partitions_are_taken_up,
    a_poll_ends_at_a_wake_or_a_record,
);

fn wait_commits(backend: &Backend, topic: &str, expected: &[u64]) {
    eventually(&format!("commits {expected:?}"), PATIENCE, || {
        let lags = block_on(backend.topics.group_lag(topic)).map_err(|error| error.to_string())?;
        let equal = lags.iter().map(|lag| lag.committed).eq(expected.iter().copied().map(Some));
        if equal { Ok(()) } else { Err(format!("{lags:?}")) }
    });
}

async fn a_member_waits_for_its_topic_and_commits_at_once(fixture: &Fixture) {
    let mut consumer = TestMember::join(fixture, &fixture.names.dispatch("default", "default"));
    assert!(consumer.poll(10).owned.is_empty());
    assert_eq!(consumer.member.lag(), 0);
    let topic = queue(fixture, 3).await;
    consumer.wait_owned(3);
    wait_commits(fixture, &topic, &[0, 0, 0]);
}

async fn a_full_member_takes_nothing_and_knows_its_lag(fixture: &Fixture) {
    let topic = queue(fixture, 2).await;
    write(fixture, &topic, 0, 0..10).await;
    let mut consumer = TestMember::join(fixture, &topic);
    consumer.wait_owned(2);
    consumer.wait_lag(10);
    assert_eq!(consumer.take(4), [0, 1, 2, 3]);
    assert_eq!(consumer.member.lag(), 10);
    consumer.member.commit(0, 4);
    consumer.member.commit(0, 2);
    consumer.member.commit(7, 1);
    assert_eq!(consumer.member.lag(), 6);
    wait_commits(fixture, &topic, &[4, 0]);

    write(fixture, &topic, 0, 10..15).await;
    consumer.poll(0).wait_lag(11);
    assert_eq!(consumer.take(11), Vec::from_iter(4..15));
}

async fn members_share_partitions_and_resume_from_commits(fixture: &Fixture) {
    let topic = queue(fixture, 2).await;
    let mut first = TestMember::join(fixture, &topic);
    first.wait_owned(2);
    let mut second = TestMember::join(fixture, &topic);
    second.wait_owned(1);
    first.wait_owned(1);
    assert_ne!(first.owned, second.owned);

    let theirs = *second.owned.first().unwrap();
    write(fixture, &topic, theirs, 0..5).await;
    assert_eq!(second.take(5), [0, 1, 2, 3, 4]);
    second.wait_lag(5);
    first.member.commit(theirs, 5);
    assert_eq!(first.member.lag(), 0);

    second.member.commit(theirs, 3);
    second.member.leave();
    assert_eq!(second.member.poll(10, TICK), Ok(Vec::new()));
    second.wait_lag(0);
    assert_eq!(first.take(2), [3, 4]);
    assert_eq!(first.owned.len(), 2);
}

async fn a_commit_ahead_leaves_records_out(fixture: &Fixture) {
    let topic = queue(fixture, 1).await;
    write(fixture, &topic, 0, 0..6000).await;
    let mut consumer = TestMember::join(fixture, &topic);
    assert_eq!(consumer.take(1), [0]);
    consumer.member.commit(0, 5998);
    assert_eq!(consumer.take(2), [5998, 5999]);
    wait_commits(fixture, &topic, &[5998]);
}

async fn added_partitions_are_taken_up(fixture: &Fixture) {
    let topic = queue(fixture, 1).await;
    let mut consumer = TestMember::join(fixture, &topic);
    consumer.wait_owned(1);
    ensure(fixture, &topic, 3, Retention::Forever).await;
    write(fixture, &topic, 2, 8..9).await;
    assert_eq!(consumer.take(1), [8]);
}

async fn a_poll_ends_at_a_wake_or_a_record(fixture: &Fixture) {
    let topic = queue(fixture, 1).await;
    let mut consumer = TestMember::join(fixture, &topic);
    consumer.wait_owned(1);
    let start = Instant::now();
    let poll = |max| {
        let member = consumer.member.clone();
        std::thread::spawn(move || member.poll(max, 2 * PATIENCE).unwrap().len())
    };
    let polling = poll(0);
    consumer.member.wake();
    assert_eq!(polling.join().unwrap(), 0);
    for number in 0..3 {
        let polling = poll(5);
        write(fixture, &topic, 0, number..number + 1).await;
        assert_eq!(polling.join().unwrap(), 1);
    }
    assert!(start.elapsed() < 2 * PATIENCE, "a poll ran to its timeout");
}
