//! Follows the journal from a bookmark, and publishes the runs that end there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use duely_backend::{Reader, Record, Writer};
use duely_proto::fence::{Fence, Position, Read};
use duely_proto::frame::FrameError;
use duely_proto::store::event::Kind;
use duely_proto::v1::Run;
use duely_proto::{RunId, limits, log_id};

use super::bookmarks::{Bookmark, Bookmarks};
use super::message;
use super::waiting::Wait;
use crate::partition::{POLL, Shared};

/// The time between two rounds, once it has caught up. History commits no more often by itself.
const ROUND: Duration = Duration::from_millis(100);
/// The time between two bookmarks, with runs between them and without.
const SAVE_EVERY: Duration = Duration::from_secs(1);
const SAVE_IDLE_EVERY: Duration = Duration::from_secs(5);
/// How many runs' attempts are in memory at once.
const RUNS_AT_ONCE: usize = 64;
/// Well within what a writer queues.
const FLUSH_BYTES: usize = 16 << 20;

/// A run, and the time of the batch that ended it.
type End = (RunId, i64, Run);

pub(super) struct Publisher<'a> {
    shared: &'a Shared,
    topic: String,
    reader: Box<dyn Reader>,
    writer: Arc<dyn Writer>,
    fence: Fence,
    /// The bookmark whose record has yet to be read again and compared.
    unproven: Option<Bookmark>,
    /// After the last record read that a reader could go on from.
    read: Option<Bookmark>,
    time_us: i64,
    saved: (Option<Bookmark>, Instant),
    has_unsaved_runs: bool,
}

impl<'a> Publisher<'a> {
    pub fn open(
        shared: &'a Shared,
        bookmarks: &mut Bookmarks,
        delivered: &mut Option<Bookmark>,
    ) -> Result<Self> {
        let (backend, number) = (shared.backend(), shared.number);
        let (journal, topic) = (backend.names.journal(number), backend.names.finished(number));
        let extent = shared.wait(backend.topics.offsets(&journal))?;
        let from =
            [*delivered, bookmarks.latest()].into_iter().flatten().max_by_key(|it| it.offset);
        let (fence, unproven) = match from {
            Some(from) if from.offset as u64 >= extent.start => (
                Fence::at(from.position()),
                Some(from).filter(|it| it.offset as u64 > extent.start),
            ),
            _ if extent.start == 0 => (Fence::default(), None),
            _ => (Fence::after_trim(), None),
        };
        let first = unproven.map_or(extent.start, |bookmark| bookmark.offset as u64 - 1);
        let mut publisher = Self {
            reader: backend.topics.reader(&journal, first)?,
            writer: backend.topics.compressing_writer()?,
            saved: (bookmarks.latest(), Instant::now()),
            read: None,
            time_us: from.map_or(0, |from| from.time_us),
            has_unsaved_runs: false,
            shared,
            topic,
            fence,
            unproven,
        };
        match from.map(|from| from.offset as u64) {
            Some(offset) if offset > extent.end => publisher.start_again(bookmarks, delivered)?,
            Some(offset) if offset < extent.start => publisher.report_gap(format!(
                "{journal} was trimmed from offset {offset} to {} by a master without \
                 --finished-topic, or by hand",
                extent.start
            )),
            _ => {}
        }
        Ok(publisher)
    }

    /// Publishes what the journal has gained. `delivered` moves once Kafka has acknowledged it all.
    pub fn step(
        &mut self,
        bookmarks: &mut Bookmarks,
        delivered: &mut Option<Bookmark>,
    ) -> Result<()> {
        let (began, end) = (Instant::now(), self.shared.position());
        let (records, mut ends) = (self.reader.poll(POLL)?, Vec::new());
        let mut last_safe = None;
        for record in &records {
            match self.unproven.take() {
                Some(bookmark) if bookmark.hash == Some(log_id(&record.payload)) => {}
                Some(_) => return self.start_again(bookmarks, delivered),
                None => self.take(record, &mut ends)?,
            }
            if self.fence.is_safe_to_start_from() {
                last_safe = Some((self.fence.position(), record, self.time_us));
            }
        }
        if let Some((Position { offset, epoch, barrier, sequence }, record, time_us)) = last_safe {
            let hash = Some(log_id(&record.payload));
            self.read = Some(Bookmark { offset, epoch, barrier, sequence, hash, time_us });
        }
        if !ends.is_empty() {
            self.publish(ends)?;
        }
        *delivered = self.read.or(*delivered);
        let interval = if self.has_unsaved_runs { SAVE_EVERY } else { SAVE_IDLE_EVERY };
        if let Some(bookmark) = delivered.filter(|bookmark| Some(*bookmark) != self.saved.0)
            && self.saved.1.elapsed() >= interval
        {
            bookmarks.save(&*self.writer, bookmark)?;
            (self.saved, self.has_unsaved_runs) = ((Some(bookmark), Instant::now()), false);
        }
        bookmarks.poll(Duration::ZERO)?;
        if self.reader.position() as i64 >= end {
            std::thread::sleep(ROUND.saturating_sub(began.elapsed()));
        }
        Ok(())
    }

    fn take(&mut self, record: &Record, ends: &mut Vec<End>) -> Result<()> {
        let mut reads = match self.fence.read(record.offset as i64, &record.payload) {
            Ok(read) => vec![read],
            // Junk is counted elsewhere. A record that mattered shows as a hole.
            Err(FrameError::Corrupt(_)) => Vec::new(),
            Err(newer) => bail!("at journal offset {}, {newer}", record.offset),
        };
        while let Some(hole) = self.fence.hole().filter(|hole| hole.is_certain) {
            self.report_gap(format!("the journal lacks a record at offset {}", hole.offset));
            reads.extend(self.fence.skip_hole());
        }
        for read in reads {
            let Read::Batch { start, batch } = read else { continue };
            let Ok(batch) = batch.decode() else {
                self.report_gap(format!("the journal's batch at offset {start} does not decode"));
                continue;
            };
            self.time_us = batch.time_us;
            for event in batch.events {
                if let Some(Kind::RunEnded(ended)) = event.kind {
                    ends.push((RunId(ended.id), batch.time_us, ended.run.unwrap_or_default()));
                }
            }
        }
        Ok(())
    }

    fn publish(&mut self, ends: Vec<End>) -> Result<()> {
        let (shared, history, count) = (self.shared, &self.shared.history, ends.len());
        let offset = self.read.map_or(0, |read| read.offset);
        // An index that is being built gets there in the end, and the lag tells of it meanwhile.
        while !shared.wait(has_reached(history, offset))? {}
        let (mut ends, mut queued) = (ends.into_iter().peekable(), 0);
        while ends.peek().is_some() {
            let some = Vec::from_iter(ends.by_ref().take(RUNS_AT_ONCE));
            let ids = some.iter().map(|(id, time, _)| (*id, *time)).collect();
            let attempts = shared.wait(history.attempts_at_ends(ids, limits::ATTEMPTS_SHOWN))?;
            for ((id, _, run), attempts) in some.into_iter().zip(attempts) {
                let json = shared.wait(message::json(history, id, Run { attempts, ..run }))?;
                self.writer.send_keyed(&self.topic, id.to_string().as_bytes(), &json)?;
                queued += json.len();
                if queued >= FLUSH_BYTES {
                    queued = shared.wait(self.writer.flush()).map(|()| 0)?;
                }
            }
        }
        shared.wait(self.writer.flush())?;
        shared.finished.messages.fetch_add(count as u64, Relaxed);
        self.has_unsaved_runs = true;
        Ok(())
    }

    /// The journal is not the one that the bookmark is of, as after `--recover new-journal`.
    fn start_again(
        &mut self,
        bookmarks: &mut Bookmarks,
        delivered: &mut Option<Bookmark>,
    ) -> Result<()> {
        self.report_gap("the journal has been replaced, and is now read from its start".into());
        *delivered = None;
        bookmarks.save(&*self.writer, Bookmark::default())?;
        bookmarks.read_to_end()?;
        *self = Publisher::open(self.shared, bookmarks, delivered)?;
        Ok(())
    }

    fn report_gap(&self, cause: String) {
        self.shared.finished.gaps.fetch_add(1, Relaxed);
        let message = format!("{} may lack some finished runs: {cause}", self.topic);
        self.shared.host.report_loss(&self.topic, message);
    }
}

async fn has_reached(history: &duely_history::History, offset: i64) -> duely_history::Result<bool> {
    match history.reached(offset).await {
        Err(duely_history::Error::Behind { .. }) => Ok(false),
        reached => reached.map(|()| true),
    }
}
