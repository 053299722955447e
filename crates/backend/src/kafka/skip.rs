//! Moving a group that has no member past records that nobody needs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::client::{Detached, FETCHING, Quiet, at, partition_list, record};
use super::{Cluster, QuietConsumer};
use crate::{Error, Result, Unwanted};

/// How long one call reads. What it has passed by then is committed, and the next call goes on.
const READ_FOR: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(100);

pub(super) fn skip_unwanted(cluster: &Cluster, topic: &str, unwanted: &Unwanted) -> Result<()> {
    let failed = |cause: String| Error::unavailable(format!("commit for the group {topic}"), cause);
    let (mut next, mut ends) = (BTreeMap::new(), BTreeMap::new());
    let rows = cluster.group_lag(topic)?;
    for row in &rows {
        next.insert(row.partition, row.offsets.end - row.lag());
        ends.extend((row.lag() > 0).then_some((row.partition, row.offsets.end)));
    }
    // Kafka's tools show no lag for a partition that has no commit.
    if ends.is_empty() && rows.iter().all(|row| row.committed.is_some()) {
        return Ok(());
    }
    let own = [&FETCHING[..], &[("group.id", topic)]].concat();
    let consumer: QuietConsumer = Detached::new(cluster.settings.client(&own, Quiet::default())?);
    let unread = partition_list(topic, ends.keys().map(|number| (*number, at(next[number]))));
    consumer.assign(&unread).map_err(|error| failed(error.to_string()))?;
    let deadline = Instant::now() + READ_FOR;
    while !ends.is_empty() && Instant::now() < deadline {
        let Some(Ok(message)) = consumer.poll(POLL) else { continue };
        let record = record(&message);
        let Some(&end) = ends.get(&record.partition) else { continue };
        let is_unwanted = unwanted(&record.payload);
        if is_unwanted {
            next.insert(record.partition, record.offset + 1);
        }
        if !is_unwanted || record.offset + 1 >= end {
            ends.remove(&record.partition);
            // Should this fail, the partition's other records are only fetched in vain.
            let _ = consumer.pause(&partition_list(topic, [(record.partition, Offset::Invalid)]));
        }
    }
    let passed = partition_list(topic, next.into_iter().map(|(number, next)| (number, at(next))));
    consumer.commit(&passed, CommitMode::Sync).map_err(|error| failed(error.to_string()))?;
    if ends.is_empty() { Ok(()) } else { Err(failed("there is more to read".into())) }
}
