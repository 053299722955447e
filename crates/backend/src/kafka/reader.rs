//! A consumer of one partition that belongs to no group.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{
    Detached, FETCHING, Quiet, TopicQuery, at, is_lasting, offsets_of, partition_list, record,
};
use super::stalls::ReaderStatus;
use super::{Cluster, QuietConsumer};
use crate::topics::{BATCH_BYTES, BATCH_RECORDS};
use crate::{Error, Reader, Record, Result, spawn_thread};

const RETRY: Duration = Duration::from_millis(200);
/// The pause before a record that could not be read is fetched again.
const STUCK_RETRY: Duration = Duration::from_secs(1);

pub(super) struct KafkaReader {
    cluster: Arc<Cluster>,
    consumer: Arc<QuietConsumer>,
    topic: String,
    position: u64,
    /// Fetching has stopped until [`start`] has checked the position against the log.
    starting: Option<flume::Receiver<Result<()>>>,
    /// Since fetching started, the position has moved past records that were not fetched.
    has_passed: bool,
    ended: Option<Error>,
    status: Arc<ReaderStatus>,
}

impl KafkaReader {
    pub(super) fn new(
        cluster: &Arc<Cluster>,
        topic: &str,
        from: u64,
        more_settings: &[(&str, &str)],
    ) -> Result<Self> {
        // librdkafka wants a group's name even though nothing joins or commits.
        let group = format!("{}.readers", cluster.names.cluster());
        let own = [
            ("group.id", group.as_str()),
            ("auto.offset.reset", "error"),
            // The broker answers as soon as a record arrives: this only paces an idle reader.
            ("fetch.wait.max.ms", "1000"),
            ("queued.max.messages.kbytes", "16384"),
        ];
        let consumer = cluster
            .settings
            .client(&[&FETCHING[..], &own, more_settings].concat(), Quiet::default())?;
        let mut reader = Self {
            cluster: cluster.clone(),
            consumer: Arc::new(Detached::new(consumer)),
            topic: topic.into(),
            position: from,
            starting: None,
            has_passed: false,
            ended: None,
            status: cluster.readers.add(&cluster.problems, topic, from),
        };
        reader.restart(Duration::ZERO)?;
        Ok(reader)
    }

    /// Passes over this many records, which the caller has had from elsewhere.
    pub(super) fn pass(&mut self, count: u64) {
        self.position += count;
        self.has_passed |= count > 0;
        self.status.polled(self.position);
    }

    fn restart(&mut self, pause: Duration) -> Result<()> {
        let (done, starting) = flume::bounded(1);
        let (cluster, consumer) = (self.cluster.clone(), Arc::downgrade(&self.consumer));
        let (topic, from) = (self.topic.clone(), self.position);
        (self.starting, self.has_passed) = (Some(starting), false);
        spawn_thread("kafka-seek", move || {
            std::thread::sleep(pause);
            let _ = done.send(start(&cluster, &consumer, &topic, from));
        })
    }

    /// Waits for [`start`], and says whether fetching is under way.
    fn started(&mut self, deadline: Instant) -> Result<bool> {
        let Some(starting) = &self.starting else { return Ok(true) };
        match starting.recv_deadline(deadline) {
            // It has judged a position that the reader has left since.
            Ok(Err(_)) if self.has_passed => self.restart(Duration::ZERO).map(|()| false),
            Ok(outcome) => {
                self.starting = None;
                self.ended = outcome.clone().err();
                outcome.map(|()| true)
            }
            Err(flume::RecvTimeoutError::Timeout) => Ok(false),
            Err(flume::RecvTimeoutError::Disconnected) => {
                self.restart(Duration::ZERO).map(|()| false)
            }
        }
    }

    fn on_error(&mut self, error: &KafkaError) -> Result<()> {
        use RDKafkaErrorCode as Code;
        let reason = self.consumer.context().reason(error);
        let pause = match error.rdkafka_error_code() {
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                Duration::ZERO
            }
            // Fetching starts anew, because librdkafka would pass over some damaged records.
            _ if is_lasting(error) => {
                self.status.stuck(self.position, reason);
                STUCK_RETRY
            }
            // librdkafka would notice a broker's loss of only those records that it has fetched.
            _ if self.has_passed => Duration::ZERO,
            _ => {
                self.status.failed(reason);
                return Ok(());
            }
        };
        let _ = self.consumer.unassign();
        self.restart(pause)
    }

    /// Moves past the markers of an outside producer's transactions, which take up offsets.
    fn pass_markers(&mut self) {
        if let Ok(positions) = offsets_of(self.consumer.position())
            && let [Some(position)] = positions[..]
        {
            self.position = self.position.max(position);
        }
    }
}

/// Waits until the topic exists, and starts fetching if the log holds `from`.
fn start(cluster: &Cluster, consumer: &Weak<QuietConsumer>, topic: &str, from: u64) -> Result<()> {
    while let Some(consumer) = consumer.upgrade() {
        let ask = TopicQuery { consumer: &consumer, ..cluster.ask(topic) };
        match ask.partitions().and_then(|_| ask.extents(&[0])) {
            Ok(extents) => {
                extents[0].check(topic, from)?;
                return consumer
                    .assign(&partition_list(topic, [(0, at(from))]))
                    .map_err(|error| Error::unavailable(format!("read {topic}"), error));
            }
            Err(_) => {
                super::drain_events(&consumer);
                std::thread::sleep(RETRY);
            }
        }
    }
    Ok(())
}

impl Reader for KafkaReader {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>> {
        if let Some(error) = &self.ended {
            return Err(error.clone());
        }
        let deadline = crate::deadline(timeout);
        let consumer = self.consumer.clone();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
            let wait = if !batch.is_empty() {
                Duration::ZERO
            } else if self.started(deadline)? {
                deadline.saturating_duration_since(Instant::now())
            } else {
                break;
            };
            match consumer.poll(wait) {
                Some(Ok(message)) => {
                    let record = record(&message);
                    if record.offset >= self.position {
                        self.position = record.offset + 1;
                        bytes += record.payload.len();
                        batch.push(record);
                    }
                }
                Some(Err(error)) => {
                    self.on_error(&error)?;
                    if !batch.is_empty() {
                        break;
                    }
                }
                None => {
                    if batch.is_empty() {
                        self.pass_markers();
                    }
                    break;
                }
            }
        }
        self.status.polled(self.position);
        Ok(batch)
    }

    fn position(&self) -> u64 {
        self.position
    }
}
