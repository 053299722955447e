//! The worker's two ways into Kafka: `results` and `logs`.

use std::sync::{Arc, Mutex};

use duely_backend::{Backend, Delivery, Result, Topics, Writer};
use duely_proto::frame::PIECE;
use duely_proto::wire::{LogChunk, LogChunks, Report, Reports};
use prost::Message;

use crate::host::lock;

/// One topic, with a writer of its own so that a flood of logs never holds up a result.
struct TopicWriter {
    topics: Arc<dyn Topics>,
    topic: String,
    writer: Mutex<Arc<dyn Writer>>,
    /// Why the last write failed, although Kafka answers.
    failure: Arc<Mutex<Option<String>>>,
}

impl TopicWriter {
    fn new(backend: &Backend, topic: String) -> Result<TopicWriter> {
        let writer = Mutex::new(backend.topics.writer()?);
        Ok(TopicWriter { topics: backend.topics.clone(), topic, writer, failure: Arc::default() })
    }

    /// The writer. One that has failed is replaced, since its failure may be for good.
    fn writer(&self) -> Arc<dyn Writer> {
        let mut writer = lock(&self.writer);
        if let Some(cause) = writer.failure()
            && let Ok(fresh) = self.topics.writer()
        {
            if self.topics.outage().is_none() {
                tracing::warn!(%cause, "a write to Kafka failed");
                *lock(&self.failure) = Some(cause.to_string());
            }
            *writer = fresh;
        }
        writer.clone()
    }

    /// After a failure, each write is followed up until one is delivered.
    fn send_and_check(&self, payload: &[u8]) -> Result<()> {
        let writer = self.writer();
        if lock(&self.failure).is_none() {
            return writer.send(&self.topic, 0, payload);
        }
        let (delivery, failure) =
            (writer.send_tracked(&self.topic, 0, payload)?, self.failure.clone());
        tokio::spawn(async move {
            let outcome = delivery.await;
            *lock(&failure) = outcome.err().map(|cause| cause.to_string());
        });
        Ok(())
    }
}

pub(crate) struct Outbox {
    results: TopicWriter,
    logs: TopicWriter,
}

impl Outbox {
    pub fn new(backend: &Backend, partition: u32) -> Result<Outbox> {
        Ok(Outbox {
            results: TopicWriter::new(backend, backend.names.results(partition))?,
            logs: TopicWriter::new(backend, backend.names.logs(partition))?,
        })
    }

    /// Sends the ledger's reports, in as few messages as fit. The ledger repeats what gets lost.
    pub fn report(&self, mut reports: Vec<Report>) {
        while !reports.is_empty() {
            let mut size = 0;
            let fits = reports.iter().take_while(|report| {
                size += report.encoded_len() + 4;
                size <= PIECE
            });
            let rest = reports.split_off(fits.count().max(1));
            let payload = Reports { reports }.encode_to_vec();
            if let Err(cause) = self.results.send_and_check(&payload) {
                tracing::debug!(%cause, "reports will be sent again");
                *lock(&self.results.failure) = Some(cause.to_string());
            }
            reports = rest;
        }
    }

    /// Sends a report that its sender must repeat if the delivery fails.
    pub fn track(&self, report: Report) -> Result<Delivery> {
        let payload = Reports { reports: vec![report] }.encode_to_vec();
        self.results.writer().send_tracked(&self.results.topic, 0, &payload)
    }

    /// Why reports do not reach Kafka, if they do not.
    pub fn trouble(&self) -> Option<String> {
        let cause = lock(&self.results.failure).clone()?;
        Some(format!("cannot write to {}: {cause}", self.results.topic))
    }

    /// Whether the chunk was queued.
    pub fn log(&self, chunk: LogChunk) -> bool {
        let payload = LogChunks { chunks: vec![chunk] }.encode_to_vec();
        self.logs.writer().send(&self.logs.topic, 0, &payload).is_ok()
    }

    /// Waits for everything sent, and fails if a report was lost.
    pub async fn flush(&self) -> Result<()> {
        let (results, logs) = (self.results.writer(), self.logs.writer());
        tokio::join!(results.flush(), logs.flush()).0
    }
}
