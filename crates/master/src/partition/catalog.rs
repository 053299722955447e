//! Reads the `snapshots` topic: which snapshots are whole, and what one of them holds.
//!
//! Everything here blocks, and runs on a thread of the supervisor's.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use duely_backend::{Offsets, Record};
use duely_core::{Notice, Snapshot, SnapshotReader};
use duely_proto::frame::{self, FrameError};
use duely_proto::store::{SnapshotChunk, SnapshotEntry, SnapshotHeader, snapshot_entry};
use duely_proto::time::MILLI;
use prost::Message;

use super::{POLL, Shared};
use crate::supervisor::Supervisor;

/// Snapshots whose last chunk is still awaited. Most were torn by their writer's death.
const MAX_PARTIAL: usize = 16;

/// Why reading stopped short.
#[derive(Debug, thiserror::Error)]
pub(super) enum Interrupted {
    #[error(transparent)]
    Backend(#[from] duely_backend::Error),
    /// The master cannot go on.
    #[error("{0}")]
    Fatal(String),
    #[error("the master is stopping")]
    Stopping,
}

/// A snapshot of which every chunk was read, in order and with the right checksum.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Verified {
    pub id: u64,
    /// Where its chunks lie on `snapshots`.
    pub chunks: Offsets,
    pub journal_offset: u64,
    pub results_offset: u64,
    pub submit_offset: u64,
    pub bytes: u64,
    /// By the broker's clock.
    pub written_us: i64,
}

#[derive(Default)]
pub(super) struct Catalog {
    /// The next offset to read.
    position: u64,
    /// Each with the index of the chunk that it needs next.
    partial: VecDeque<(Verified, u32)>,
    /// From the one that reaches least far.
    verified: Vec<Verified>,
}

impl Catalog {
    /// The whole snapshots, from the one that reaches furthest.
    pub fn newest_first(&self) -> impl Iterator<Item = &Verified> {
        self.verified.iter().rev()
    }

    /// Reads on to the topic's end, and says whether there was anything new.
    pub fn update(&mut self, shared: &Shared) -> Result<bool, Interrupted> {
        let topic = shared.backend().names.snapshots(shared.number);
        let extent = shared.supervisor.block_on(shared.extent(&topic));
        let extent = extent.ok_or(Interrupted::Stopping)?;
        if extent.end < self.position {
            *self = Self::default();
        }
        self.verified.retain(|snapshot| snapshot.chunks.start >= extent.start);
        let unread = Offsets { start: self.position.max(extent.start), end: extent.end };
        scan(shared, &shared.supervisor, &topic, unread, |record| {
            let offset = record.offset as i64;
            match self.take(record) {
                Ok(()) => {}
                Err(newer @ FrameError::Newer(_)) => {
                    return ControlFlow::Break(format!("{topic}: offset {offset}: {newer}"));
                }
                Err(FrameError::Corrupt(cause)) => {
                    let cause = cause.into();
                    shared.notice(Notice::Corrupt { topic: "snapshots", offset, cause });
                }
            }
            ControlFlow::Continue(())
        })?
        .map_or(Ok(()), |message| Err(Interrupted::Fatal(message)))?;
        if let Some(newest) = self.newest_first().next() {
            shared.stats.snapshot_bytes.store(newest.bytes, Relaxed);
            shared.stats.snapshot_time_us.store(newest.written_us, Relaxed);
        }
        Ok(unread.start < unread.end)
    }

    fn take(&mut self, record: &Record) -> Result<(), FrameError> {
        self.position = record.offset + 1;
        let chunk: SnapshotChunk = frame::decode(frame::SNAPSHOT, &record.payload)?;
        let known = self.partial.iter().position(|(snapshot, _)| snapshot.id == chunk.id);
        let mut snapshot = match known.and_then(|at| self.partial.remove(at)) {
            Some((snapshot, next)) if chunk.index == next => snapshot,
            _ if chunk.index == 0 => {
                let header = header(&chunk).ok_or(FrameError::Corrupt("it has no header"))?;
                Verified {
                    id: chunk.id,
                    chunks: Offsets { start: record.offset, end: record.offset },
                    journal_offset: chunk.offset.max(0) as u64,
                    results_offset: header.results_offset.max(0) as u64,
                    submit_offset: header.submit_offset.max(0) as u64,
                    ..Verified::default()
                }
            }
            // The rest of a snapshot that lacks a chunk, or whose start was trimmed.
            _ => return Ok(()),
        };
        snapshot.chunks.end = record.offset + 1;
        snapshot.bytes += record.payload.len() as u64;
        snapshot.written_us = record.append_ms.saturating_mul(MILLI);
        if chunk.last {
            let at =
                self.verified.partition_point(|it| it.journal_offset <= snapshot.journal_offset);
            self.verified.insert(at, snapshot);
        } else {
            if self.partial.len() == MAX_PARTIAL {
                self.partial.pop_front();
            }
            self.partial.push_back((snapshot, chunk.index + 1));
        }
        Ok(())
    }
}

fn header(first: &SnapshotChunk) -> Option<SnapshotHeader> {
    match SnapshotEntry::decode_length_delimited(&first.piece[..]).ok()?.kind? {
        snapshot_entry::Kind::Header(header) => Some(header),
        _ => None,
    }
}

/// Builds the state that a snapshot holds. Gives `None`, and logs why, if its content is unsound.
pub(super) fn load(shared: &Shared, wanted: &Verified) -> Result<Option<Snapshot>, Interrupted> {
    let mut reader = SnapshotReader::new();
    let topic = shared.backend().names.snapshots(shared.number);
    let outcome = scan(shared, &shared.supervisor, &topic, wanted.chunks, |record| {
        let chunk = frame::decode::<SnapshotChunk>(frame::SNAPSHOT, &record.payload).ok();
        let chunk = chunk.filter(|chunk| chunk.id == wanted.id);
        match chunk.and_then(|chunk| reader.push(chunk).transpose()) {
            Some(outcome) => ControlFlow::Break(outcome.map_err(|error| error.to_string())),
            None => ControlFlow::Continue(()),
        }
    })?;
    let outcome = outcome.unwrap_or_else(|| Err("its last chunk is missing".into()));
    let offset = wanted.chunks.start as i64;
    Ok(outcome
        .map_err(|cause| shared.notice(Notice::Corrupt { topic: "snapshots", offset, cause }))
        .ok())
}

/// Visits the records of a range until the visitor breaks with a value.
pub(super) fn scan<T>(
    shared: &Shared,
    tasks: &Supervisor,
    topic: &str,
    range: Offsets,
    mut visit: impl FnMut(&Record) -> ControlFlow<T>,
) -> Result<Option<T>, Interrupted> {
    if range.start >= range.end {
        return Ok(None);
    }
    let mut reader = shared.backend().topics.reader(topic, range.start)?;
    while reader.position() < range.end {
        if tasks.has_ended() {
            return Err(Interrupted::Stopping);
        }
        if let ControlFlow::Break(found) = reader.poll(POLL)?.iter().try_for_each(&mut visit) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each chunk is its snapshot's id, which is also how far that reaches, its index, and whether
    /// it is the last. Returns the ids of the whole snapshots.
    fn survey(chunks: &[(u64, u32, bool)]) -> Vec<u64> {
        let header = snapshot_entry::Kind::Header(SnapshotHeader::default());
        let piece = SnapshotEntry { kind: Some(header) }.encode_length_delimited_to_vec();
        let mut catalog = Catalog::default();
        for (&(id, index, last), offset) in chunks.iter().zip(0..) {
            let chunk = SnapshotChunk { id, index, last, offset: id as i64, piece: piece.clone() };
            let payload = frame::encode(frame::SNAPSHOT, &chunk).into();
            catalog.take(&Record { partition: 0, offset, payload, append_ms: 0 }).unwrap();
        }
        catalog.newest_first().map(|snapshot| snapshot.id).collect()
    }

    #[test]
    fn snapshots_rank_by_reach_however_their_chunks_interleave() {
        assert_eq!(survey(&[(5, 0, false), (9, 0, false), (9, 1, true), (5, 1, true)]), [9, 5]);
    }

    #[test]
    fn a_snapshot_that_lacks_its_start_middle_or_end_is_passed_over() {
        let chunks = [(7, 1, true), (1, 0, true), (8, 0, false), (8, 2, true), (9, 0, false)];
        assert_eq!(survey(&chunks), [1]);
    }
}
