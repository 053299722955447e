//! The background half of a member: its membership, its commits and its lag.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::Cluster;
use super::client::{Client, TopicQuery, at, log, partition_list};
use super::member::{Progress, Share};
use crate::{Error, Problem, ProblemKind, Result, lock, spawn_thread};

/// The longest that a commit waits to be sent.
const TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_secs(2);
const LAG_INTERVAL: Duration = Duration::from_secs(1);
const TOPIC_INTERVAL: Duration = Duration::from_millis(300);
/// Brokers expire old commits, and autoscalers misread a partition that has none.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(3);

type GroupConsumer = BaseConsumer<Membership>;

struct Membership {
    share: Arc<Share>,
    /// Partitions that are ours, but whose starting offsets are not known yet.
    pending: Mutex<BTreeSet<u32>>,
    /// Dropped with the consumer.
    _present: flume::Sender<()>,
}

/// Starts the threads. The channel that it returns disconnects when the group has been left.
pub(super) fn join(
    cluster: &Cluster,
    share: &Arc<Share>,
    name: &str,
) -> Result<flume::Receiver<()>> {
    let own = [
        ("group.id", share.topic.as_str()),
        ("client.id", name),
        ("group.protocol", "classic"),
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("session.timeout.ms", "6000"),
        // Members learn of a rebalance from their heartbeats.
        ("heartbeat.interval.ms", "500"),
        // Also the longest that a rebalance waits for a member that does not rejoin.
        ("max.poll.interval.ms", "60000"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
    ];
    let (present, left) = flume::bounded(0);
    let membership =
        Membership { share: share.clone(), pending: Mutex::default(), _present: present };
    let mut consumer: Client<GroupConsumer> = cluster.settings.client(&own, membership)?;
    let nudging = share.clone();
    consumer.on_event(move || nudging.nudge());
    let consumer = Arc::new(consumer);
    let weak = Arc::downgrade(&consumer);
    // A commit blocks through a rebalance, so the lag has a thread of its own.
    spawn_thread("kafka-lag", move || measure(&weak))?;
    // Dropping the consumer revokes every partition, which sends the last commits, and leaves.
    spawn_thread("kafka-group", move || attend(&consumer))?;
    Ok(left)
}

fn query(consumer: &GroupConsumer) -> TopicQuery<'_, Membership> {
    TopicQuery { consumer, topic: &consumer.context().share.topic, timeout: TIMEOUT }
}

fn attend(consumer: &GroupConsumer) {
    let Membership { share, pending, .. } = &**consumer.context();
    // A subscription to a missing topic would notice it only at the next metadata refresh.
    while let Err(error) = subscribe(consumer) {
        // The leader makes the topic once the queue has work or a worker.
        if !matches!(error, Error::NoTopic { .. }) {
            report_failure(share, error);
        }
        if share.is_leaving() {
            return;
        }
        while consumer.poll(Duration::ZERO).is_some() {}
        std::thread::sleep(TOPIC_INTERVAL);
    }
    let mut refreshed = Instant::now();
    while !share.is_leaving() {
        let mut busy = consumer.poll(TICK).is_some() || !lock(pending).is_empty();
        // It is tried again at the next tick.
        if let Err(error) = start_pending(consumer) {
            report_failure(share, error);
        }
        if refreshed.elapsed() > REFRESH_INTERVAL {
            refreshed = Instant::now();
            lock(&share.state).owned.values_mut().for_each(|progress| progress.confirmed = None);
        }
        busy |= commit_progress(consumer);
        if !busy && !share.is_leaving() {
            share.wait_for_nudge(IDLE_TICK);
        }
    }
}

fn subscribe(consumer: &GroupConsumer) -> Result<()> {
    let topic = &consumer.context().share.topic;
    query(consumer).partitions()?;
    let failed = |error| Error::unavailable(format!("join the group {topic}"), error);
    consumer.subscribe(&[topic]).map_err(failed)
}

/// Reports a step that will be tried again. The problem ends soon after the failures do.
fn report_failure(share: &Share, error: Error) {
    share.problems.report_if_lasting(Problem::error(ProblemKind::Group, &share.topic, error));
}

/// Finds where each newly assigned partition goes on from, and starts fetching it.
fn start_pending(consumer: &GroupConsumer) -> Result<()> {
    let Membership { share, pending, .. } = &**consumer.context();
    let partitions: Vec<u32> = lock(pending).iter().copied().collect();
    if partitions.is_empty() {
        return Ok(());
    }
    let committed = query(consumer).committed(&partitions)?;
    let extents = query(consumer).extents(&partitions)?;
    // Refreshing the fetcher's metadata spares it a wait for partitions that it has not seen.
    TopicQuery { consumer: &*share.fetcher, topic: &share.topic, timeout: TIMEOUT }.layout()?;
    let progress = committed.into_iter().zip(extents).map(|(committed, offsets)| {
        let held = committed.filter(|next| (offsets.start..=offsets.end).contains(next));
        Progress { next: held.unwrap_or(offsets.start), confirmed: None, offsets }
    });
    let started: Vec<_> = partitions.iter().copied().zip(progress).collect();
    let list = partition_list(&share.topic, started.iter().map(|(p, own)| (*p, at(own.next))));
    share.assign(started);
    if let Err(error) = share.fetcher.incremental_assign(&list) {
        share.revoke(&partitions);
        return Err(Error::unavailable(format!("read {}", share.topic), error));
    }
    lock(pending).clear();
    Ok(())
}

/// Says whether there was anything to commit.
fn commit_progress(consumer: &GroupConsumer) -> bool {
    let share = &consumer.context().share;
    let due = unconfirmed(lock(&share.state).owned.iter().map(|(p, progress)| (*p, progress)));
    if commit(consumer, &due) {
        let mut state = lock(&share.state);
        for &(partition, next) in &due {
            state.owned.entry(partition).and_modify(|progress| progress.confirmed = Some(next));
        }
    }
    !due.is_empty()
}

fn unconfirmed<'a>(owned: impl Iterator<Item = (u32, &'a Progress)>) -> Vec<(u32, u64)> {
    owned.filter(|(_, own)| own.confirmed != Some(own.next)).map(|(p, own)| (p, own.next)).collect()
}

fn commit(consumer: &GroupConsumer, offsets: &[(u32, u64)]) -> bool {
    let share = &consumer.context().share;
    if offsets.is_empty() {
        return false;
    }
    let list = partition_list(&share.topic, offsets.iter().map(|&(p, next)| (p, at(next))));
    let outcome = consumer.commit(&list, CommitMode::Sync);
    match &outcome {
        Ok(()) => share.problems.resolve(ProblemKind::Group, &share.topic),
        Err(error) => {
            let operation = format!("commit to the group {}", share.topic);
            report_failure(share, Error::unavailable(operation, error));
        }
    }
    outcome.is_ok()
}

fn measure(consumer: &Weak<Client<GroupConsumer>>) {
    while let Some(consumer) = consumer.upgrade() {
        // In an outage the last figures stand.
        if let Err(error) = measure_once(&consumer) {
            report_failure(&consumer.context().share, error);
        }
        drop(consumer);
        std::thread::sleep(LAG_INTERVAL);
    }
}

fn measure_once(consumer: &GroupConsumer) -> Result<()> {
    let share = &consumer.context().share;
    let (partitions, nexts): (Vec<u32>, Vec<u64>) =
        lock(&share.state).owned.iter().map(|(p, progress)| (*p, progress.next)).unzip();
    if partitions.is_empty() {
        return Ok(());
    }
    let ends = query(consumer).edges(&partitions, Offset::End)?;
    // With no backlog the starts do not matter.
    let starts = if ends == nexts {
        nexts.clone()
    } else {
        query(consumer).edges(&partitions, Offset::Beginning)?
    };
    let mut state = lock(&share.state);
    for (index, partition) in partitions.iter().enumerate() {
        let Some(progress) = state.owned.get_mut(partition) else { continue };
        progress.offsets.start = starts[index];
        progress.offsets.end = ends[index];
        // The log was made anew, and the old commit would hide its first records.
        if ends[index] < nexts[index] {
            progress.next = starts[index];
        }
    }
    Ok(())
}

fn numbers(list: &TopicPartitionList) -> Vec<u32> {
    list.elements().iter().map(|element| element.partition() as u32).collect()
}

impl ClientContext for Membership {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode as Code;
        // These do not pass by themselves, and the probe does not see them.
        if let Some(
            Code::GroupAuthorizationFailed
            | Code::TopicAuthorizationFailed
            | Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol
            | Code::GroupMaxSizeReached,
        ) = error.rdkafka_error_code()
        {
            let Share { topic, problems, .. } = &*self.share;
            let message = format!("cannot join the group {topic}: {reason}");
            problems.report(Problem::error(ProblemKind::Group, topic, message));
        }
    }
}

impl ConsumerContext for Membership {
    fn pre_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(list) = rebalance else { return };
        let partitions = numbers(list);
        lock(&self.pending).retain(|partition| !partitions.contains(partition));
        let taken = self.share.revoke(&partitions);
        if taken.is_empty() {
            return;
        }
        let list = partition_list(&self.share.topic, taken.iter().map(|t| (t.0, Offset::Invalid)));
        let _ = self.share.fetcher.incremental_unassign(&list);
        if !consumer.assignment_lost() {
            commit(consumer, &unconfirmed(taken.iter().map(|(p, progress)| (*p, progress))));
        }
    }

    fn post_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance<'_>) {
        // More events may be queued behind this one, and would bring no nudge of their own.
        self.share.nudge();
        if let Rebalance::Assign(list) = rebalance {
            // Should this fail, what the client fetches is polled and thrown away.
            let _ = consumer.pause(list);
            lock(&self.pending).extend(numbers(list));
        }
    }
}
