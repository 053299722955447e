//! A consumer of all partitions of a user's topic, and the questions that go with it.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{
    Detached, FETCHING, Quiet, at, is_lasting, offsets_of, partition_list, record,
};
use super::{Cluster, QuietConsumer, REQUEST_TIMEOUT};
use crate::topics::{BATCH_BYTES, BATCH_RECORDS};
use crate::{Consumer, Error, Offsets, Record, Result};

pub(super) fn extents(cluster: &Cluster, topic: &str) -> Result<Vec<Offsets>> {
    let query = cluster.ask(topic);
    match query.partitions() {
        // Asking again at once would not help.
        Err(Error::Unavailable { cause, .. })
            if cause == Code::TopicAuthorizationFailed.to_string() =>
        {
            Err(Error::Refused { operation: format!("read {topic}"), cause })
        }
        partitions => query.extents(&partitions?),
    }
}

pub(super) fn offsets_after(
    cluster: &Cluster,
    topic: &str,
    times: &[(u32, i64)],
) -> Result<Vec<Option<u64>>> {
    if times.is_empty() {
        return Ok(Vec::new());
    }
    // Kafka takes a time in the place of an offset, and finds the first record at or after it.
    let times = times
        .iter()
        .map(|&(partition, ms)| (partition, Offset::Offset(ms.saturating_add(1).max(0))));
    let list = partition_list(topic, times);
    offsets_of(cluster.metadata_client.offsets_for_times(list, REQUEST_TIMEOUT))
        .map_err(|error| Error::unavailable(format!("find a time in {topic}"), error))
}

pub(super) struct KafkaConsumer {
    consumer: QuietConsumer,
    topic: String,
    /// For each partition: the offset that is wanted next, and the end that it was known to have.
    unread: Vec<Offsets>,
    ended: Option<Error>,
}

impl KafkaConsumer {
    pub(super) fn new(cluster: &Cluster, topic: &str, unread: &[Offsets]) -> Result<Self> {
        // librdkafka wants a group's name even though nothing joins or commits.
        let group = format!("{}.readers", cluster.names.cluster());
        let own = [
            ("group.id", group.as_str()),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "500"),
            ("queued.max.messages.kbytes", "2048"),
        ];
        let consumer: QuietConsumer = Detached::new(
            cluster.settings.client(&[&FETCHING[..], &own].concat(), Quiet::default())?,
        );
        let starts = (0_u32..).zip(unread).map(|(partition, unread)| (partition, at(unread.start)));
        consumer
            .assign(&partition_list(topic, starts))
            .map_err(|error| Error::unavailable(format!("read {topic}"), error))?;
        Ok(Self { consumer, topic: topic.into(), unread: unread.to_vec(), ended: None })
    }
}

/// Whether the consumer cannot be trusted to go on where it was. Other errors, such as those of a
/// connection, librdkafka mends by itself.
fn is_final(error: &KafkaError) -> bool {
    is_lasting(error)
        || matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(
                Code::AutoOffsetReset
                    | Code::OffsetOutOfRange
                    | Code::LogTruncation
                    | Code::UnknownTopic
                    | Code::UnknownTopicId
                    | Code::UnknownPartition
                    | Code::UnknownTopicOrPartition
            )
        )
}

impl Consumer for KafkaConsumer {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>> {
        let deadline = crate::deadline(timeout);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while self.ended.is_none() && batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.consumer.poll(if batch.is_empty() { left } else { Duration::ZERO }) {
                Some(Ok(message)) => {
                    let record = record(&message);
                    let unread = self.unread.get_mut(record.partition as usize);
                    if let Some(unread) = unread.filter(|unread| record.offset >= unread.start) {
                        unread.start = record.offset + 1;
                        bytes += record.payload.len();
                        batch.push(record);
                    }
                }
                // Whatever is still missing below the known end is no record.
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    if let Some(unread) = self.unread.get_mut(partition as usize) {
                        unread.start = unread.start.max(unread.end);
                    }
                }
                Some(Err(error)) if is_final(&error) => {
                    let reason = self.consumer.context().reason(&error);
                    self.ended = Some(Error::unavailable(format!("read {}", self.topic), reason));
                }
                Some(Err(_)) if !left.is_zero() => {}
                Some(Err(_)) | None => break,
            }
        }
        match &self.ended {
            Some(error) if batch.is_empty() => Err(error.clone()),
            _ => Ok(batch),
        }
    }

    fn positions(&mut self) -> Vec<u64> {
        // After an error, librdkafka may have passed over a damaged record.
        if self.ended.is_none()
            && let Ok(list) = self.consumer.position()
        {
            for element in list.elements() {
                let unread = self.unread.get_mut(element.partition() as usize);
                if let (Some(unread), Offset::Offset(offset)) = (unread, element.offset()) {
                    unread.start = unread.start.max(offset.max(0) as u64);
                }
            }
        }
        self.unread.iter().map(|unread| unread.start).collect()
    }
}
