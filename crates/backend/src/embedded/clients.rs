//! The embedded writer, reader and group member. Each keeps the store, and so its lock, alive.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use super::log::Cursor;
use super::sync::Written;
use super::topic::{State, Topic};
use super::{Store, Syncing};
use crate::topics::{BATCH_RECORDS, FirstFailure, check_size};
use crate::{
    Delivery, Error, GroupEvent, Member, ProblemKind, Reader, Record, Result, Writer, lock,
};

/// Writes to the file within `send`. That only copies to the page cache, so it needs no queue.
pub(super) struct FileWriter {
    pub(super) store: Arc<Store>,
    pub(super) failure: FirstFailure,
}

impl FileWriter {
    /// The outer result is the refusal, and the inner one the delivery report.
    fn append(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<Result<()>> {
        check_size(topic, payload)?;
        let outcome = self.store.existing(topic)?.append(partition, payload);
        match self.store.reported(ProblemKind::Write, "write to", topic, outcome) {
            Err(cause @ Error::Storage { .. }) => {
                let error = Error::Undelivered { topic: topic.into(), cause: cause.to_string() };
                self.failure.record(error.clone());
                Ok(Err(error))
            }
            outcome => outcome.map(Ok),
        }
    }
}

#[async_trait]
impl Writer for FileWriter {
    fn send(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<()> {
        self.append(topic, partition, payload).map(drop)
    }

    fn send_tracked(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<Delivery> {
        let (tracker, delivery) = Delivery::channel();
        let _ = tracker.send(self.append(topic, partition, payload)?);
        Ok(delivery)
    }

    fn failure(&self) -> Option<Error> {
        self.failure.get()
    }

    async fn failed(&self) -> Error {
        self.failure.wait().await
    }

    async fn flush(&self) -> Result<()> {
        self.failure().map_or(Ok(()), Err)
    }
}

pub(super) struct FileReader {
    store: Arc<Store>,
    topic: Arc<Topic>,
    cursor: Cursor,
}

impl FileReader {
    pub(super) fn new(store: Arc<Store>, topic: Arc<Topic>, from: u64) -> Self {
        Self { store, topic, cursor: Cursor::at(from) }
    }

    /// Gives records that have just been read. If they cannot be synced, they count as unread.
    fn once_synced(
        &mut self,
        written: Option<Written>,
        records: Vec<Record>,
    ) -> Result<Vec<Record>> {
        let Some(written) = written else { return Ok(records) };
        let synced = written.sync_to(self.cursor.offset);
        if synced.is_err() {
            self.cursor = Cursor::at(records[0].offset);
        }
        self.store.reported(ProblemKind::Read, "sync", &self.topic.name, synced).map(|()| records)
    }
}

impl Reader for FileReader {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>> {
        let deadline = crate::deadline(timeout);
        let topic = self.topic.clone();
        let mut waiting = Some(topic.state());
        while let Some(state) = waiting {
            if let Some(log) = state.logs.first() {
                log.offsets().check(&self.topic.name, self.cursor.offset)?;
                let records = log.read(&mut self.cursor, 0, BATCH_RECORDS);
                let records =
                    self.store.reported(ProblemKind::Read, "read", &self.topic.name, records)?;
                if !records.is_empty() {
                    let must_sync = self.store.syncing == Syncing::BeforeRead && !state.expires();
                    let written = log.written().filter(|_| must_sync);
                    drop(state);
                    return self.once_synced(written, records);
                }
            }
            waiting = topic.wait(state, deadline);
        }
        Ok(Vec::new())
    }

    fn position(&self) -> u64 {
        self.cursor.offset
    }
}

/// Partitions are dealt out to the members in turn.
pub(super) struct FileMember {
    store: Arc<Store>,
    topic: Arc<Topic>,
    id: u64,
    woken: AtomicBool,
    /// Locked after the topic's state.
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// The partitions that `poll` has reported as assigned.
    cursors: BTreeMap<u32, Cursor>,
    /// The partition that is read first next time, so that they take turns.
    turn: u32,
}

impl FileMember {
    pub(super) fn join(store: Arc<Store>, topic: Arc<Topic>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mut state = topic.state();
        state.members.push(id);
        state.start_commits();
        drop(state);
        topic.changed.notify_all();
        Self { store, topic, id, woken: AtomicBool::new(false), held: Mutex::default() }
    }

    fn owns(&self, state: &State, partition: u32) -> bool {
        let partition = partition as usize;
        let owner = partition.checked_rem(state.members.len()).map(|index| state.members[index]);
        partition < state.logs.len() && owner == Some(self.id)
    }

    fn owned(&self, state: &State) -> Vec<u32> {
        (0..state.logs.len() as u32).filter(|&partition| self.owns(state, partition)).collect()
    }

    fn take(&self, state: &State, max: usize) -> Result<Vec<GroupEvent>> {
        let Held { cursors, turn } = &mut *lock(&self.held);
        let mut owned = self.owned(state);
        let mut events = Vec::new();
        let revoked: Vec<u32> =
            cursors.extract_if(.., |&p, _| !self.owns(state, p)).map(|(p, _)| p).collect();
        if !revoked.is_empty() {
            events.push(GroupEvent::Revoked(revoked));
        }
        let assigned: Vec<u32> =
            owned.iter().copied().filter(|p| !cursors.contains_key(p)).collect();
        if !assigned.is_empty() {
            events.push(GroupEvent::Assigned(assigned));
        }

        let first = owned.partition_point(|partition| partition < turn);
        owned.rotate_left(first);
        let mut room = max.min(BATCH_RECORDS);
        for partition in owned {
            let log = &state.logs[partition as usize];
            let cursor = cursors.entry(partition).or_insert_with(|| Cursor::at(0));
            cursor.offset =
                cursor.offset.max(state.commits[partition as usize]).max(log.offsets().start);
            let records = log.read(cursor, partition, room);
            let records =
                self.store.reported(ProblemKind::Read, "read", &self.topic.name, records)?;
            if !records.is_empty() {
                *turn = partition + 1;
                room -= records.len();
                events.extend(records.into_iter().map(GroupEvent::Record));
            }
        }
        Ok(events)
    }
}

impl Member for FileMember {
    fn poll(&self, max: usize, timeout: Duration) -> Result<Vec<GroupEvent>> {
        let deadline = crate::deadline(timeout);
        let mut waiting = Some(self.topic.state());
        while let Some(state) = waiting {
            let present = state.members.contains(&self.id);
            let events = if present { self.take(&state, max)? } else { Vec::new() };
            if self.woken.swap(false, Ordering::SeqCst) || !events.is_empty() {
                return Ok(events);
            }
            waiting = self.topic.wait(state, deadline);
        }
        Ok(Vec::new())
    }

    fn wake(&self) {
        // The lock keeps this from falling between a poll's check and its wait.
        let _state = self.topic.state();
        self.woken.store(true, Ordering::SeqCst);
        self.topic.changed.notify_all();
    }

    fn commit(&self, partition: u32, next: u64) {
        let mut state = self.topic.state();
        if self.owns(&state, partition) {
            let next = next.min(state.logs[partition as usize].offsets().end);
            let committed = &mut state.commits[partition as usize];
            *committed = next.max(*committed);
            state.commits_unsaved = true;
        }
    }

    fn lag(&self) -> u64 {
        let state = self.topic.state();
        self.owned(&state).into_iter().map(|partition| state.lag(partition).lag()).sum()
    }

    fn leave(&self) {
        self.topic.state().members.retain(|&id| id != self.id);
        self.wake();
        // A commit that is lost costs only a repeated record.
        let _ = self.topic.save_commits();
    }
}

impl Drop for FileMember {
    fn drop(&mut self) {
        self.leave();
    }
}
