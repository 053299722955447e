//! An idempotent producer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig, ThreadedProducer,
};
use rdkafka::{ClientContext, Message, Timestamp};
use tokio::sync::{Notify, oneshot};

use super::Cluster;
use super::client::{Client, Detached, log, record};
use super::receipts::{OpenWriter, Receipts};
use crate::problems::Problems;
use crate::topics::{FirstFailure, check_size};
use crate::{Delivery, Error, Problem, ProblemKind, Result, Writer, spawn_thread};

const SETTINGS: [(&str, &str); 7] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("linger.ms", "0"),
    ("message.timeout.ms", "30000"),
    ("request.timeout.ms", "10000"),
    ("queue.buffering.max.messages", "500000"),
    ("queue.buffering.max.kbytes", "65536"),
];

type SharedProducer = Detached<Client<ThreadedProducer<Reports>>>;
type Tracker = Option<oneshot::Sender<Result<()>>>;

pub(super) struct KafkaWriter {
    _open: Arc<OpenWriter>,
    producer: Arc<SharedProducer>,
}

#[derive(Default)]
struct Reports {
    writer: Weak<OpenWriter>,
    receipts: Arc<Receipts>,
    problems: Problems,
    failure: FirstFailure,
    unacknowledged: AtomicUsize,
    drained: Notify,
}

impl Reports {
    fn settle_one(&self) {
        if self.unacknowledged.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.drained.notify_waiters();
        }
    }

    fn fail(&self, topic: &str, cause: &KafkaError) -> Error {
        let error = Error::Undelivered { topic: topic.into(), cause: cause.to_string() };
        use RDKafkaErrorCode::{PurgeInflight, PurgeQueue};
        let is_abandoned = matches!(cause.rdkafka_error_code(), Some(PurgeQueue | PurgeInflight));
        if !is_abandoned && !self.problems.in_outage() {
            self.problems.report(Problem::error(ProblemKind::Write, topic, &error));
        }
        self.failure.record(error.clone());
        error
    }
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        log(facility, message);
    }

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Tracker>;

    fn delivery(&self, report: &DeliveryResult<'_>, tracker: Box<Tracker>) {
        let outcome = match report {
            Ok(message) => {
                self.problems.resolve(ProblemKind::Write, message.topic());
                // After a retry a report can lack the broker's time, and then its offset is made up.
                if let (0.., Timestamp::LogAppendTime(_)) = (message.offset(), message.timestamp())
                {
                    self.receipts.deliver(&self.writer, message.topic(), || record(message));
                }
                Ok(())
            }
            Err((cause, message)) => Err(self.fail(message.topic(), cause)),
        };
        if let Some(tracker) = *tracker {
            let _ = tracker.send(outcome);
        }
        self.settle_one();
    }
}

/// Spares a new producer half a second before its first message, which a failover would feel.
///
/// librdkafka asks for a producer id on a 500 ms timer, or when metadata arrives while a broker is
/// connected. The first answer does not count, because it retires the bootstrap connection.
fn warm_up(producer: &Weak<SharedProducer>, topic: &str) {
    let mut answers = 0;
    for _ in 0..20 {
        let Some(producer) = producer.upgrade().filter(|_| answers < 3) else { return };
        let answer = producer.client().fetch_metadata(Some(topic), Duration::from_millis(25));
        answers += u32::from(answer.is_ok());
    }
}

impl KafkaWriter {
    pub(super) fn new(cluster: &Cluster, more_settings: &[(&str, &str)]) -> Result<Self> {
        let open = Arc::new(OpenWriter(cluster.receipts.clone()));
        let reports = Reports {
            writer: Arc::downgrade(&open),
            receipts: cluster.receipts.clone(),
            problems: cluster.problems.clone(),
            ..Reports::default()
        };
        let producer = cluster.settings.client(&[&SETTINGS, more_settings].concat(), reports)?;
        let producer = Arc::new(Detached::new(producer));
        let (weak, topic) = (Arc::downgrade(&producer), cluster.names.journal(0));
        spawn_thread("kafka-warm-up", move || warm_up(&weak, &topic))?;
        Ok(Self { _open: open, producer })
    }

    fn reports(&self) -> &Reports {
        self.producer.context()
    }

    fn queue(
        &self,
        topic: &str,
        partition: u32,
        (key, payload): (Option<&[u8]>, &[u8]),
        tracker: Tracker,
    ) -> Result<()> {
        check_size(topic, payload)?;
        let no_topic = || Error::NoTopic { topic: topic.into() };
        let mut record = BaseRecord::<[u8], _, _>::with_opaque_to(topic, Box::new(tracker))
            .partition(i32::try_from(partition).map_err(|_| no_topic())?)
            .payload(payload);
        record.key = key;
        self.reports().unacknowledged.fetch_add(1, Ordering::AcqRel);
        let Err((cause, _)) = self.producer.send(record) else { return Ok(()) };
        self.reports().settle_one();
        Err(match cause.rdkafka_error_code() {
            Some(RDKafkaErrorCode::QueueFull) => Error::QueueFull { topic: topic.into() },
            Some(RDKafkaErrorCode::UnknownTopic | RDKafkaErrorCode::UnknownPartition) => no_topic(),
            _ => self.reports().fail(topic, &cause),
        })
    }
}

#[async_trait]
impl Writer for KafkaWriter {
    fn send(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<()> {
        self.queue(topic, partition, (None, payload), None)
    }

    fn send_keyed(&self, topic: &str, key: &[u8], payload: &[u8]) -> Result<()> {
        self.queue(topic, 0, (Some(key), payload), None)
    }

    fn send_tracked(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<Delivery> {
        let (tracker, delivery) = Delivery::channel();
        self.queue(topic, partition, (None, payload), Some(tracker))?;
        Ok(delivery)
    }

    fn failure(&self) -> Option<Error> {
        self.reports().failure.get()
    }

    async fn failed(&self) -> Error {
        self.reports().failure.wait().await
    }

    async fn flush(&self) -> Result<()> {
        loop {
            let drained = self.reports().drained.notified();
            if self.reports().unacknowledged.load(Ordering::Acquire) == 0 {
                return self.failure().map_or(Ok(()), Err);
            }
            drained.await;
        }
    }
}

impl Drop for KafkaWriter {
    fn drop(&mut self) {
        self.producer.purge(PurgeConfig::default().queue().non_blocking());
    }
}
