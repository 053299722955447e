//! The topic that says how far the journal's finished runs have been published.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use duely_backend::{Error, Reader, Writer};
use duely_proto::fence::Position;
use duely_proto::frame::{self, FrameError};

use super::waiting::Wait;
use crate::partition::{POLL, Shared};

const MAGIC: [u8; 4] = *b"DUEF";
/// The topic keeps at least this many, and at most twice as many.
const KEPT: u64 = 500;
const READ_WITHIN: Duration = Duration::from_secs(30);

/// Kafka has acknowledged every run that ended before this point of the journal.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(super) struct Bookmark {
    #[prost(int64, tag = "1")]
    pub offset: i64,
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    #[prost(fixed64, tag = "3")]
    pub barrier: u64,
    #[prost(uint64, tag = "4")]
    pub sequence: u64,
    /// Of the record just before the point. Unset, with an offset of 0, for the journal's start.
    #[prost(fixed64, optional, tag = "5")]
    pub hash: Option<u64>,
    /// Of the last batch before the point.
    #[prost(int64, tag = "6")]
    pub time_us: i64,
}

impl Bookmark {
    pub fn position(&self) -> Position {
        let Bookmark { offset, epoch, barrier, sequence, .. } = *self;
        Position { offset, epoch, barrier, sequence }
    }
}

pub(super) struct Bookmarks<'a> {
    shared: &'a Shared,
    topic: String,
    reader: Box<dyn Reader>,
    start: u64,
    latest: Option<Bookmark>,
}

impl<'a> Bookmarks<'a> {
    pub fn open(shared: &'a Shared) -> Result<Self> {
        let topic = shared.backend().names.finished_bookmarks(shared.number);
        let start = shared.wait(shared.backend().topics.offsets(&topic))?.start;
        let reader = shared.backend().topics.reader(&topic, start)?;
        Ok(Self { shared, topic, reader, start, latest: None })
    }

    pub fn latest(&self) -> Option<Bookmark> {
        self.latest.filter(|latest| latest.hash.is_some())
    }

    /// Takes the bookmarks that come within this time, and lets history and the journal go up to
    /// the furthest.
    pub fn poll(&mut self, timeout: Duration) -> Result<()> {
        let records = match self.reader.poll(timeout) {
            // The leader has trimmed the topic, and the later ones say all that matters.
            Err(Error::BehindStart { start, .. }) => {
                self.reader = self.shared.backend().topics.reader(&self.topic, start)?;
                return Ok(());
            }
            records => records?,
        };
        for record in records {
            match frame::decode::<Bookmark>(MAGIC, &record.payload) {
                // A deposed leader may still write an old one.
                Ok(new) if new.hash.is_some() && new.offset < self.offset() => {}
                Ok(new) => self.latest = Some(new),
                Err(newer @ FrameError::Newer(_)) => bail!("{}: {newer}", self.topic),
                Err(_) => {
                    tracing::warn!(self.topic, record.offset, "passed over a corrupt message");
                }
            }
        }
        if self.latest.is_some() {
            self.shared.finished.set_saved(self.offset());
            self.shared.history.keep_unpublished_from(self.offset());
        }
        Ok(())
    }

    fn offset(&self) -> i64 {
        self.latest.map_or(0, |latest| latest.offset)
    }

    pub fn read_to_end(&mut self) -> Result<()> {
        let end = self.shared.wait(self.shared.backend().topics.offsets(&self.topic))?.end;
        let began = Instant::now();
        while self.reader.position() < end {
            if began.elapsed() >= READ_WITHIN || self.shared.supervisor.has_ended() {
                bail!("{} gives no records", self.topic);
            }
            self.poll(POLL)?;
        }
        Ok(())
    }

    /// It counts once it has been read back.
    pub fn save(&mut self, writer: &dyn Writer, bookmark: Bookmark) -> Result<()> {
        self.shared.wait(writer.send_tracked(
            &self.topic,
            0,
            &frame::encode(MAGIC, &bookmark),
        )?)?;
        let read = self.reader.position();
        if read >= self.start + 2 * KEPT {
            self.start = read - KEPT;
            // The back end reports a refusal, which is no reason to stop publishing.
            let _ = self.shared.wait(self.shared.backend().topics.trim(&self.topic, self.start));
        }
        Ok(())
    }
}
