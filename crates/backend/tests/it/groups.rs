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

async fn a_member_waits_for_its_topic_and_commits_at_once(bench: &Bench) {
    let mut seat = Seat::join(bench, &bench.names.dispatch("default", "default"));
    assert!(seat.poll(10).owned.is_empty());
    assert_eq!(seat.member.lag(), 0);
    let topic = queue(bench, 3).await;
    seat.wait_owned(3);
    wait_commits(bench, &topic, &[0, 0, 0]);
}

async fn a_full_member_takes_nothing_and_knows_its_lag(bench: &Bench) {
    let topic = queue(bench, 2).await;
    write(bench, &topic, 0, 0..10).await;
    let mut seat = Seat::join(bench, &topic);
    seat.wait_owned(2);
    seat.wait_lag(10);
    assert_eq!(seat.take(4), [0, 1, 2, 3]);
    assert_eq!(seat.member.lag(), 10);
    seat.member.commit(0, 4);
    seat.member.commit(0, 2);
    seat.member.commit(7, 1);
    assert_eq!(seat.member.lag(), 6);
    wait_commits(bench, &topic, &[4, 0]);

    write(bench, &topic, 0, 10..15).await;
    seat.poll(0).wait_lag(11);
    assert_eq!(seat.take(11), Vec::from_iter(4..15));
}

async fn members_share_partitions_and_resume_from_commits(bench: &Bench) {
    let topic = queue(bench, 2).await;
    let mut first = Seat::join(bench, &topic);
    first.wait_owned(2);
    let mut second = Seat::join(bench, &topic);
    second.wait_owned(1);
    first.wait_owned(1);
    assert_ne!(first.owned, second.owned);

    let theirs = *second.owned.first().unwrap();
    write(bench, &topic, theirs, 0..5).await;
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

async fn a_commit_ahead_leaves_records_out(bench: &Bench) {
    let topic = queue(bench, 1).await;
    write(bench, &topic, 0, 0..6000).await;
    let mut seat = Seat::join(bench, &topic);
    assert_eq!(seat.take(1), [0]);
    seat.member.commit(0, 5998);
    assert_eq!(seat.take(2), [5998, 5999]);
    wait_commits(bench, &topic, &[5998]);
}

async fn added_partitions_are_taken_up(bench: &Bench) {
    let topic = queue(bench, 1).await;
    let mut seat = Seat::join(bench, &topic);
    seat.wait_owned(1);
    ensure(bench, &topic, 3, Retention::Forever).await;
    write(bench, &topic, 2, 8..9).await;
    assert_eq!(seat.take(1), [8]);
}

async fn a_poll_ends_at_a_wake_or_a_record(bench: &Bench) {
    let topic = queue(bench, 1).await;
    let mut seat = Seat::join(bench, &topic);
    seat.wait_owned(1);
    let start = Instant::now();
    let poll = |max| {
        let member = seat.member.clone();
        std::thread::spawn(move || member.poll(max, 2 * PATIENCE).unwrap().len())
    };
    let polling = poll(0);
    seat.member.wake();
    assert_eq!(polling.join().unwrap(), 0);
    for number in 0..3 {
        let polling = poll(5);
        write(bench, &topic, 0, number..number + 1).await;
        assert_eq!(polling.join().unwrap(), 1);
    }
    assert!(start.elapsed() < 2 * PATIENCE, "a poll ran to its timeout");
}
