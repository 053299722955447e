//! One partition: a directory of segments, of which only the last is written to.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::segment::{self, FILE_HEADER_LEN, SegmentReader};
use super::sync::{SegmentFile, Written, create_dirs};
use super::{read_numbers, replace_file, write_numbers};
use crate::topics::BATCH_BYTES;
use crate::{Error, Offsets, Record, Result, Retention};

const SEGMENT_BYTES: u64 = 4 << 20;
/// Holds the offset below which records were trimmed, which may lie inside a segment.
const START_FILE: &str = "start";

pub(super) struct Log {
    dir: PathBuf,
    offsets: Offsets,
    segments: VecDeque<Segment>,
    /// The last segment's file. A partition that was never written to has none.
    active: Option<Active>,
}

struct Segment {
    base: u64,
    last_append: SystemTime,
}

struct Active {
    segment: Arc<SegmentFile>,
    bytes: u64,
    opened: Instant,
}

impl Log {
    pub(super) fn open(dir: PathBuf) -> Result<Self> {
        let mut log =
            Self { dir, offsets: Offsets::default(), segments: VecDeque::new(), active: None };
        if log.dir.exists() {
            log.list_segments().map_err(|error| Error::storage(&log.dir, error))?;
        }
        let (Some(first), Some(last)) = (log.segments.front(), log.segments.back()) else {
            return Ok(log);
        };
        let path = segment::path(&log.dir, last.base);
        let intact = segment::scan(&path, last.base)?;
        let end = last.base + intact.records;
        let trimmed = read_numbers(&log.dir.join(START_FILE))?.and_then(|n| n.first().copied());
        log.offsets = Offsets { start: trimmed.unwrap_or(0).clamp(first.base, end), end };

        let failed = |error| Error::storage(&path, error);
        let file = File::options().write(true).open(&path).map_err(failed)?;
        let torn = file.metadata().map_err(failed)?.len() - intact.bytes;
        if torn > 0 {
            tracing::warn!("{}: cutting {torn} bytes of an unfinished write", path.display());
            file.set_len(intact.bytes).map_err(failed)?;
        }
        log.activate(SegmentFile::new(file, path), intact.bytes);
        Ok(log)
    }

    fn list_segments(&mut self) -> std::io::Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if let Some(base) = entry.file_name().to_str().and_then(segment::base_of) {
                self.segments
                    .push_back(Segment { base, last_append: entry.metadata()?.modified()? });
            }
        }
        self.segments.make_contiguous().sort_by_key(|segment| segment.base);
        Ok(())
    }

    fn activate(&mut self, segment: Arc<SegmentFile>, bytes: u64) {
        self.active = Some(Active { segment, bytes, opened: Instant::now() });
    }

    pub(super) fn offsets(&self) -> Offsets {
        self.offsets
    }

    pub(super) fn append(&mut self, payload: &[u8], retention: Retention) -> Result<()> {
        let full = |active: &Active| {
            active.bytes >= SEGMENT_BYTES || active.opened.elapsed() >= retention.segment_age()
        };
        if self.active.as_ref().is_none_or(full) {
            self.roll()?;
        }
        let (Some(active), Some(segment)) = (&mut self.active, self.segments.back_mut()) else {
            unreachable!("rolling leaves an active segment");
        };
        let now = SystemTime::now();
        let append_ms = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let frame = segment::frame(append_ms as i64, payload);
        if let Err(error) = active.segment.file.write_all_at(&frame, active.bytes) {
            // If this fails too, the next append overwrites the fragment.
            let _ = active.segment.file.set_len(active.bytes);
            return Err(Error::storage(segment::path(&self.dir, segment.base), error));
        }
        active.bytes += frame.len() as u64;
        segment.last_append = now;
        self.offsets.end += 1;
        Ok(())
    }

    /// Starts a new segment, unless the last one is empty.
    fn roll(&mut self) -> Result<()> {
        let base = self.offsets.end;
        if self.segments.back().is_some_and(|last| last.base == base) {
            return Ok(());
        }
        // Only the last segment may ever be torn.
        self.sync()?;
        create_dirs(&self.dir).map_err(|error| Error::storage(&self.dir, error))?;
        let path = segment::path(&self.dir, base);
        let file = replace_file(&path, &segment::file_header())?;
        self.segments.push_back(Segment { base, last_append: SystemTime::now() });
        self.activate(SegmentFile::new(file, path), FILE_HEADER_LEN as u64);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.written().map_or(Ok(()), |written| written.sync())
    }

    /// The means to sync what has been written so far, with the log unlocked.
    pub(super) fn written(&self) -> Option<Written> {
        Some(Written { segment: self.active.as_ref()?.segment.clone(), end: self.offsets.end })
    }

    /// Removes the records below `before`, which is at most the end.
    pub(super) fn trim(&mut self, before: u64) -> Result<()> {
        if before <= self.offsets.start {
            return Ok(());
        }
        if before == self.offsets.end { self.roll() } else { self.sync() }?;
        write_numbers(&self.dir.join(START_FILE), &[before])?;
        self.offsets.start = before;
        while self.segments.get(1).is_some_and(|second| second.base <= before) {
            let path = segment::path(&self.dir, self.segments[0].base);
            fs::remove_file(&path).map_err(|error| Error::storage(path, error))?;
            self.segments.pop_front();
        }
        Ok(())
    }

    /// Removes the segments whose newest record is older than `age`.
    pub(super) fn expire(&mut self, age: Duration) -> Result<()> {
        let fresh = |segment: &&Segment| !segment.last_append.elapsed().is_ok_and(|old| old > age);
        self.trim(self.segments.iter().find(fresh).map_or(self.offsets.end, |kept| kept.base))
    }

    /// Reads up to `max` records from `cursor` on, which lies within the log.
    pub(super) fn read(
        &self,
        cursor: &mut Cursor,
        partition: u32,
        max: usize,
    ) -> Result<Vec<Record>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while cursor.offset < self.offsets.end && records.len() < max && bytes < BATCH_BYTES {
            match self.read_one(cursor, partition) {
                Ok(record) => {
                    bytes += record.payload.len();
                    records.push(record);
                }
                Err(error) if records.is_empty() => return Err(error),
                // The next call meets the error again.
                Err(_) => break,
            }
        }
        Ok(records)
    }

    fn read_one(&self, cursor: &mut Cursor, partition: u32) -> Result<Record> {
        let offset = cursor.offset;
        let base = self.segments[self.segments.partition_point(|s| s.base <= offset) - 1].base;
        let mut reader = match cursor.reader.take() {
            Some(reader) if reader.base == base && reader.next <= offset => reader,
            _ => SegmentReader::open(&self.dir, base)?,
        };
        while reader.next < offset {
            reader.read()?;
        }
        let (append_ms, payload) = reader.read()?;
        *cursor = Cursor { offset: offset + 1, reader: Some(reader) };
        Ok(Record { partition, offset, payload, append_ms })
    }
}

/// A place in a log.
pub(super) struct Cursor {
    pub(super) offset: u64,
    reader: Option<SegmentReader>,
}

impl Cursor {
    pub(super) fn at(offset: u64) -> Self {
        Self { offset, reader: None }
    }
}
