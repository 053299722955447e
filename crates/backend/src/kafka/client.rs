//! What every kind of Kafka client here needs.

use std::ops::Deref;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use crate::health::Fault;
use crate::{Error, Offsets, Record, Result, lock, spawn_thread};

/// Settings of a consumer that is told its partitions and offsets, and commits nothing.
pub(super) const FETCHING: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("check.crcs", "true"),
    ("fetch.error.backoff.ms", "50"),
    // After a full prefetch queue; the default stalls the next record for a second.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.max.bytes", "4194304"),
];

/// Keeps librdkafka's errors out of the log, and remembers the last one that says why.
#[derive(Default)]
pub(super) struct Quiet {
    pub(super) last_error: Mutex<Option<(Fault, String)>>,
}

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let fault = match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AllBrokersDown) => return,
            Some(RDKafkaErrorCode::Authentication) => Fault::SignIn,
            _ => Fault::Unreachable,
        };
        // The reason ends with timings, such as "(after 0ms in state CONNECT)".
        let reason = reason.split(" (after ").next().unwrap_or(reason);
        *lock(&self.last_error) = Some((fault, reason.to_owned()));
    }
}

impl ConsumerContext for Quiet {}

/// librdkafka sends lines only when the operator has set its `debug` option.
pub(super) fn log(facility: &str, message: &str) {
    tracing::info!(target: "librdkafka", "{facility} {message}");
}

/// Drops its content on a thread of its own, because a client's destructor can block for ever.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Detached<T> {
    pub(super) fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the destructor takes the client")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        // With no thread to be had, the closure and the client are dropped here after all.
        let _ = spawn_thread("kafka-close", move || drop(client));
    }
}

pub(super) fn record(message: &BorrowedMessage<'_>) -> Record {
    Record {
        partition: message.partition() as u32,
        offset: message.offset() as u64,
        payload: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
        append_ms: message.timestamp().to_millis().unwrap_or(0),
    }
}

pub(super) fn at(offset: u64) -> Offset {
    Offset::Offset(i64::try_from(offset).unwrap_or(i64::MAX))
}

pub(super) fn partition_list(
    topic: &str,
    offsets: impl IntoIterator<Item = (u32, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        // This fails only for a negative offset, which `at` never makes.
        let _ = list.add_partition(topic, partition as i32).set_offset(offset);
    }
    list
}

/// A topic as the cluster has it.
pub(super) struct Layout {
    pub(super) brokers: usize,
    /// Zero if the topic does not exist.
    pub(super) partitions: u32,
    pub(super) replicas: usize,
}

/// Blocking questions about one topic. Ask them through a consumer that does not fetch: on a
/// connection they would wait behind its long poll.
pub(super) struct Inquiry<'a, C: ConsumerContext> {
    pub(super) consumer: &'a BaseConsumer<C>,
    pub(super) topic: &'a str,
    pub(super) timeout: Duration,
}

impl<C: ConsumerContext> Inquiry<'_, C> {
    pub(super) fn layout(&self) -> Result<Layout> {
        let failed = |cause: String| Error::unavailable(format!("describe {}", self.topic), cause);
        let metadata = self.consumer.fetch_metadata(Some(self.topic), self.timeout);
        let metadata = metadata.map_err(|error| failed(error.to_string()))?;
        let topic = metadata.topics().first().ok_or_else(|| failed("an empty answer".into()))?;
        match topic.error().map(RDKafkaErrorCode::from) {
            None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(Layout {
                brokers: metadata.brokers().len(),
                partitions: topic.partitions().len() as u32,
                replicas: topic.partitions().first().map_or(0, |p| p.replicas().len()),
            }),
            Some(code) => Err(failed(code.to_string())),
        }
    }

    /// The numbers of the topic's partitions, of which there is at least one.
    pub(super) fn partitions(&self) -> Result<Vec<u32>> {
        match self.layout()?.partitions {
            0 => Err(Error::NoTopic { topic: self.topic.into() }),
            count => Ok((0..count).collect()),
        }
    }

    pub(super) fn extents(&self, partitions: &[u32]) -> Result<Vec<Offsets>> {
        let starts = self.edges(partitions, Offset::Beginning)?;
        let ends = self.edges(partitions, Offset::End)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| Offsets { start, end }).collect())
    }

    /// The `Beginning` or the `End` of each partition, in one request to each broker.
    pub(super) fn edges(&self, partitions: &[u32], edge: Offset) -> Result<Vec<u64>> {
        let operation = || format!("read the offsets of {}", self.topic);
        let list = partition_list(self.topic, partitions.iter().map(|&p| (p, edge)));
        let edges = offsets_of(self.consumer.offsets_for_times(list, self.timeout));
        let edges = edges.map_err(|error| Error::unavailable(operation(), error))?;
        let edges: Option<Vec<u64>> = edges.into_iter().collect();
        edges.ok_or_else(|| Error::unavailable(operation(), "a partition has no leader"))
    }

    /// What the consumer's group has committed.
    pub(super) fn committed(&self, partitions: &[u32]) -> Result<Vec<Option<u64>>> {
        let list = partition_list(self.topic, partitions.iter().map(|&p| (p, Offset::Invalid)));
        offsets_of(self.consumer.committed_offsets(list, self.timeout)).map_err(|error| {
            Error::unavailable(format!("read the commits of {}", self.topic), error)
        })
    }
}

pub(super) fn offsets_of(list: KafkaResult<TopicPartitionList>) -> KafkaResult<Vec<Option<u64>>> {
    let list = list?;
    let elements = list.elements();
    let offsets = elements.iter().map(|element| {
        element.error()?;
        Ok(element.offset().to_raw().and_then(|raw| u64::try_from(raw).ok()))
    });
    offsets.collect()
}
