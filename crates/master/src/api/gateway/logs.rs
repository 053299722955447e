//! Writes direct workers' logs to Kafka. A piece that finds no room is counted and dropped, and a
//! reader sees a mark in its place.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use duely_backend::{Result, Writer};
use duely_proto::wire::{LogChunk, LogChunks};
use prost::Message;

use crate::{Master, Partition};

pub(super) struct Logs {
    master: Master,
    /// Made on first use. One that has failed is replaced, since its failure may be for good.
    writer: Mutex<Option<Arc<dyn Writer>>>,
}

impl Logs {
    pub fn new(master: Master) -> Logs {
        Logs { master, writer: Mutex::default() }
    }

    pub fn write(&self, partition: &Partition, chunk: LogChunk) {
        let topic = self.master.backend().names.logs(partition.number());
        let payload = LogChunks { chunks: vec![chunk] }.encode_to_vec();
        if self.writer().and_then(|writer| writer.send(&topic, 0, &payload)).is_err() {
            partition.stats().dropped_log_pieces.fetch_add(1, Relaxed);
        }
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cause) = writer.as_ref().and_then(|writer| writer.failure()) {
            tracing::warn!("some logs of direct workers are lost: {cause}");
            *writer = None;
        }
        match &*writer {
            Some(writer) => Ok(writer.clone()),
            None => Ok(writer.insert(self.master.backend().topics.writer()?).clone()),
        }
    }
}
