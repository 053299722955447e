//! What every kind of Kafka client here needs.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_t;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::token::{Subscription, Tokens};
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

impl Quiet {
    /// The reason for an error that `poll` has just returned, which itself holds only a code.
    pub(super) fn reason(&self, error: &KafkaError) -> String {
        let reason = lock(&self.last_error).take().map_or_else(|| error.to_string(), |last| last.1);
        match error.rdkafka_error_code() {
            Some(
                RDKafkaErrorCode::BadMessage
                | RDKafkaErrorCode::BadCompression
                | RDKafkaErrorCode::InvalidMessage,
            ) => format!("a record is damaged on the broker: {reason}"),
            _ => reason,
        }
    }
}

/// Whether a fetch has met something that will not pass by itself.
pub(super) fn is_lasting(error: &KafkaError) -> bool {
    use RDKafkaErrorCode as Code;
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::TopicAuthorizationFailed
                | Code::BadMessage
                | Code::BadCompression
                | Code::InvalidMessage
                | Code::MessageSizeTooLarge
                | Code::NotImplemented
                | Code::UnsupportedCompressionType
        )
    )
}

/// One of rdkafka's clients, which owns a handle of librdkafka's.
pub(super) trait Native {
    fn handle(&self) -> *mut rd_kafka_t;
}

impl<C: ConsumerContext> Native for BaseConsumer<C> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> Native for ThreadedProducer<C> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext> Native for AdminClient<C> {
    fn handle(&self) -> *mut rd_kafka_t {
        self.inner().native_ptr()
    }
}

/// A client that gets the token command's tokens, if there is such a command.
pub(super) struct Client<T> {
    /// It is declared first, so that it is dropped first.
    _tokens: Option<Subscription>,
    client: T,
}

impl<T: Native> Client<T> {
    #[allow(unsafe_code, reason = "this type upholds what a subscription demands")]
    pub(super) fn new(client: T, tokens: Option<&Arc<Tokens>>) -> Self {
        // SAFETY: the subscription is dropped before the client, which is never replaced.
        let _tokens = tokens.map(|tokens| unsafe { tokens.subscribe(client.handle()) });
        Self { _tokens, client }
    }
}

impl<C: ConsumerContext> Client<BaseConsumer<C>> {
    /// Calls `notify` whenever the consumer's queue stops being empty.
    pub(super) fn on_event(&mut self, notify: impl Fn() + Send + Sync + 'static) {
        self.client.set_nonempty_callback(notify);
    }
}

impl<T> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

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
    /// The fewest that a partition has, and the fewest that one has in sync.
    pub(super) replicas: usize,
    pub(super) in_sync: usize,
    pub(super) has_leaders: bool,
}

/// Blocking questions about one topic. Ask them through a consumer that does not fetch: on a
/// connection they would wait behind its long poll.
pub(super) struct TopicQuery<'a, C: ConsumerContext> {
    pub(super) consumer: &'a BaseConsumer<C>,
    pub(super) topic: &'a str,
    pub(super) timeout: Duration,
}

impl<C: ConsumerContext> TopicQuery<'_, C> {
    pub(super) fn layout(&self) -> Result<Layout> {
        let failed = |cause: String| Error::unavailable(format!("describe {}", self.topic), cause);
        let metadata = self.consumer.fetch_metadata(Some(self.topic), self.timeout);
        let metadata = metadata.map_err(|error| failed(error.to_string()))?;
        let topic = metadata.topics().first().ok_or_else(|| failed("an empty answer".into()))?;
        match topic.error().map(RDKafkaErrorCode::from) {
            None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(Layout {
                brokers: metadata.brokers().len(),
                partitions: topic.partitions().len() as u32,
                replicas: topic.partitions().iter().map(|p| p.replicas().len()).min().unwrap_or(0),
                in_sync: topic.partitions().iter().map(|p| p.isr().len()).min().unwrap_or(0),
                has_leaders: topic.partitions().iter().all(|p| p.leader() >= 0),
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
