//! The embedded consumer of all partitions of a topic.

use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::log::Cursor;
use super::topic::Topic;
use crate::topics::BATCH_RECORDS;
use crate::{Consumer, Offsets, Record, Result};

/// The offset of a partition's first record that was appended after this time.
pub(super) fn offset_after(topic: &Topic, partition: u32, time_ms: i64) -> Result<Option<u64>> {
    let mut cursor = Cursor::at(0);
    loop {
        // Writers get their turn between two batches.
        let state = topic.with_partition(partition)?;
        let log = &state.logs[partition as usize];
        cursor.offset = cursor.offset.max(log.offsets().start);
        let records = log.read(&mut cursor, partition, BATCH_RECORDS)?;
        let found = records.iter().find(|record| record.append_ms > time_ms);
        if found.is_some() || records.is_empty() {
            return Ok(found.map(|record| record.offset));
        }
    }
}

pub(super) struct FileConsumer {
    /// Keeps the directory locked.
    _store: Arc<Store>,
    topic: Arc<Topic>,
    /// For each partition in order.
    cursors: Vec<Cursor>,
    /// The partition that is read first next time, so that they take turns.
    turn: usize,
}

impl FileConsumer {
    pub(super) fn new(store: Arc<Store>, topic: Arc<Topic>, unread: &[Offsets]) -> Self {
        let cursors = unread.iter().map(|unread| Cursor::at(unread.start)).collect();
        Self { _store: store, topic, cursors, turn: 0 }
    }
}

impl Consumer for FileConsumer {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>> {
        let (deadline, topic) = (crate::deadline(timeout), self.topic.clone());
        let mut waiting = Some(topic.state());
        while let Some(state) = waiting {
            let count = self.cursors.len().min(state.logs.len());
            for partition in (self.turn..count).chain(0..self.turn.min(count)) {
                let (log, cursor) = (&state.logs[partition], &mut self.cursors[partition]);
                log.offsets().check(&topic.name, cursor.offset)?;
                let records = log.read(cursor, partition as u32, BATCH_RECORDS)?;
                if !records.is_empty() {
                    self.turn = partition + 1;
                    return Ok(records);
                }
            }
            waiting = topic.wait(state, deadline);
        }
        Ok(Vec::new())
    }

    fn positions(&mut self) -> Vec<u64> {
        self.cursors.iter().map(|cursor| cursor.offset).collect()
    }
}
