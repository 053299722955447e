//! The thread that keeps one file in step with one topic.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use duely_backend::{Error as BackendError, Reader, Record};
use duely_proto::fence::Position;
use duely_proto::time::MILLI;
use rusqlite::Connection;

use crate::error::{Error, Fault, Result};
use crate::feed::{Feed, OnMismatch};
use crate::store::{self, Cursor};
use crate::{lock, now};

/// The least time between two commits that nobody waits for.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
/// How long records gather while they trickle in, so that this thread does not wake for each.
const REST: Duration = Duration::from_millis(5);
/// A batch of fewer bytes shows that the topic has been read to its end.
const TRICKLE: usize = 64 << 10;
const IDLE_POLL: Duration = Duration::from_millis(250);
const PURGE_EVERY: Duration = Duration::from_secs(1);
/// How long purging goes on between two commits. Deleting a row costs less than adding one, so
/// this keeps up with any rate that the index can take.
const PURGE_SLICE: Duration = Duration::from_millis(50);
/// A record that was appended this recently is taken for the topic's last, until another comes.
const FRESH_US: i64 = 250 * MILLI;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What a topic's records become in a file.
pub(crate) trait Projection: Send + 'static {
    const THREAD: &str;
    /// Raised when an earlier release would misread the file, which it then throws away.
    const VERSION: i64 = 1;
    const SCHEMA: &str;
    /// Run at every opening, so that a file from an earlier release gains it and is kept.
    const ADDED_SCHEMA: &[&str] = &[];
    /// Whether the file is still good once records that it never saw have left the topic.
    const BEARS_GAPS: bool;

    /// Set if it begins at this offset, and not at the topic's start, because work waits for it.
    fn shortcut(&self) -> Option<u64> {
        None
    }
    /// Forgets what was not committed. Records now come from `start`.
    fn restart(&mut self, start: Start);
    /// Offsets begin again: the topic is not the one that filled the file.
    fn forget(&mut self) {}
    /// Takes a record, and gives the position after it if a reader could go on from there.
    fn apply(&mut self, db: &Connection, record: &Record) -> Result<Option<Position>, Fault>;
    /// Whether someone watches a run that has changed since this was last asked.
    fn is_awaited(&mut self) -> bool;
    /// Writes what was held back for the end of the transaction.
    fn seal(&mut self, _db: &Connection) -> Result<(), Fault> {
        Ok(())
    }
    fn committed(&mut self);
    /// Deletes a little of what has expired at `now`, and tells whether there may be more.
    fn purge(&mut self, db: &Connection, now: i64) -> Result<bool, Fault>;
}

#[derive(Clone, Copy)]
pub(crate) enum Start {
    At(Position),
    AfterTrim,
}

pub(crate) fn spawn<P: Projection>(feed: &Arc<Feed>, projection: P) -> Result<JoinHandle<()>> {
    let feed = feed.clone();
    let thread = std::thread::Builder::new().name(P::THREAD.into());
    thread.spawn(move || supervise(&feed, projection)).map_err(|error| Error::Unavailable {
        operation: "start a thread for history",
        cause: error.to_string(),
    })
}

/// Follows the topic, and after each fault begins again from what the file has committed.
fn supervise<P: Projection>(feed: &Feed, mut projection: P) {
    if projection.shortcut().is_none() {
        duely_service::give_way();
    }
    let mut rebuilt: Option<Instant> = None;
    while !feed.stopping.load(Relaxed) {
        let Err(mut fault) = Follower::open(feed, &mut projection).and_then(Follower::run) else {
            continue;
        };
        feed.idle.store(false, Relaxed);
        if let Fault::Damaged(cause) = &fault {
            let file = feed.store.path.display();
            tracing::warn!(%file, cause, "throwing the history index away, to build it again");
            feed.position.send_replace(0);
            feed.rebuilds.fetch_add(1, Relaxed);
            match feed.store.discard() {
                Ok(()) => {
                    // Damage that comes straight back must not become a busy loop.
                    let last = rebuilt.replace(Instant::now());
                    if last.is_some_and(|last| last.elapsed() < RETRY_AFTER) {
                        std::thread::sleep(RETRY_AFTER);
                    }
                    continue;
                }
                Err(other) => fault = other,
            }
        }
        feed.report(&fault);
        if matches!(fault, Fault::Final(_)) {
            return;
        }
        std::thread::sleep(RETRY_AFTER);
    }
}

struct Follower<'a, P> {
    feed: &'a Feed,
    projection: &'a mut P,
    db: Connection,
    reader: Box<dyn Reader>,
    /// After the last record taken, committed or not.
    cursor: Option<Cursor>,
    /// The stored cursor's record has yet to be read again and compared.
    unproven: bool,
    /// When the last record taken was appended.
    appended_us: Option<i64>,
    /// SQLite's count of changed rows, at the last commit.
    changes: u64,
    next_commit: Instant,
    next_purge: Instant,
    /// Rows were purged since the write-ahead log was last shortened.
    purged: bool,
}

impl<'a, P: Projection> Follower<'a, P> {
    fn open(feed: &'a Feed, projection: &'a mut P) -> Result<Self, Fault> {
        let db = feed.store.open(P::VERSION, P::SCHEMA, &P::ADDED_SCHEMA.concat())?;
        let cursor = Cursor::load(&db)?;
        let position = cursor.map(|cursor| cursor.position).unwrap_or_default();
        let shortcut = projection.shortcut().filter(|_| cursor.is_none());
        projection.restart(shortcut.map_or(Start::At(position), |_| Start::AfterTrim));
        Ok(Follower {
            reader: read_from(feed, shortcut.unwrap_or((position.offset - 1).max(0) as u64))?,
            changes: db.total_changes(),
            unproven: cursor.is_some(),
            appended_us: None,
            next_commit: Instant::now(),
            next_purge: Instant::now(),
            purged: false,
            feed,
            projection,
            db,
            cursor,
        })
    }

    /// Returns `Ok` to stop, or to be opened again, which checks the topic.
    fn run(mut self) -> Result<(), Fault> {
        let mut last_bytes = TRICKLE;
        while !self.feed.stopping.load(Relaxed) && !self.feed.must_check.swap(false, Relaxed) {
            if last_bytes < TRICKLE && (last_bytes > 0 || self.is_dirty()) {
                self.feed.rest(REST);
            }
            self.feed.store.check()?;
            let until_purge = self.next_purge.saturating_duration_since(Instant::now());
            let timeout = if self.is_dirty() { Duration::ZERO } else { IDLE_POLL.min(until_purge) };
            let records = self.poll(timeout)?;
            last_bytes = records.iter().map(|record| record.payload.len()).sum();
            if let Some(first) = records.first() {
                if self.feed.idle.load(Relaxed) {
                    self.feed.complete_us.store(first.append_ms.saturating_mul(MILLI), Relaxed);
                    self.feed.idle.store(false, Relaxed);
                }
                // On a full disk, expired rows are what makes room: they go before new ones come.
                self.take(&records[..1])?;
                if self.feed.trouble().is_some() && !self.is_dirty() {
                    self.purge(now())?;
                }
                if let Some(cause) = lock(&self.feed.space).full.clone() {
                    return Err(Fault::Passing(cause));
                }
                self.take(&records[1..])?;
            }
            let awaited = self.projection.is_awaited() || self.feed.is_awaited();
            if awaited || !self.is_dirty() || Instant::now() >= self.next_commit {
                self.commit()?;
            }
            if self.is_dirty() || self.unproven {
                continue;
            }
            // A short poll that finds nothing is no sign of the topic's end.
            if records.is_empty() && timeout == IDLE_POLL {
                let reachable = self.feed.topics.outage().is_none();
                self.feed.idle.store(reachable, Relaxed);
                if reachable {
                    self.appended_us = Some(now());
                    self.feed.recovered();
                }
            } else if self.appended_us.is_some_and(|time| now().saturating_sub(time) < FRESH_US) {
                self.feed.idle.store(true, Relaxed);
            }
            // While it catches up, the index ages by the topic's time: a run that has expired by
            // now may yet be reopened by a record that is still to come.
            if Instant::now() >= self.next_purge {
                self.purge(self.appended_us.unwrap_or(0).min(now()))?;
            }
        }
        self.commit()?;
        self.cursor.map(|cursor| cursor.save(&self.db)).transpose()?;
        self.feed.store.close(self.db)
    }

    fn is_dirty(&self) -> bool {
        self.db.total_changes() != self.changes
    }

    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>, Fault> {
        match self.reader.poll(timeout) {
            Ok(records) => Ok(records),
            Err(BackendError::BehindStart { start, .. })
                if self.cursor.is_none() || P::BEARS_GAPS =>
            {
                self.commit()?;
                self.reader = read_from(self.feed, start)?;
                self.projection.restart(Start::AfterTrim);
                self.unproven = false;
                self.feed.position.send_replace(start as i64);
                Ok(Vec::new())
            }
            Err(error @ BackendError::BehindStart { .. }) => {
                self.forget();
                Err(Fault::Damaged(error.to_string()))
            }
            Err(error @ BackendError::PastEnd { .. }) => Err(self.mismatch(error.to_string())?),
            Err(error) => Err(Fault::Passing(error.to_string())),
        }
    }

    /// The topic is not the one that filled the file. Gives the fault that ends this follower.
    fn mismatch(&mut self, cause: String) -> Result<Fault, Fault> {
        Ok(match self.feed.on_mismatch {
            OnMismatch::Rebuild => {
                self.forget();
                Fault::Damaged(cause)
            }
            OnMismatch::Stop => {
                self.feed.is_mismatched.store(true, Relaxed);
                self.commit()?;
                Fault::Final(cause)
            }
            OnMismatch::ReadAgain => {
                self.commit()?;
                self.db.execute("DELETE FROM cursor", [])?;
                self.forget();
                self.feed.position.send_replace(0);
                Fault::Passing(format!("{cause}; reading the topic again from its start"))
            }
        })
    }

    fn forget(&mut self) {
        self.projection.forget();
        self.feed.wanted.store(0, SeqCst);
    }

    fn take(&mut self, records: &[Record]) -> Result<(), Fault> {
        for record in records {
            if std::mem::take(&mut self.unproven) {
                if !self.cursor.is_some_and(|cursor| cursor.follows(record)) {
                    let (offset, topic) = (record.offset, &self.feed.topic);
                    return Err(self.mismatch(format!("record {offset} of {topic} has changed"))?);
                }
            } else {
                self.begin()?;
                let checksum = crc32fast::hash(&record.payload);
                match self.projection.apply(&self.db, record) {
                    Ok(Some(position)) => self.cursor = Some(Cursor { position, checksum }),
                    Ok(None) => {}
                    Err(fault @ Fault::Final(_)) => return self.commit().and(Err(fault)),
                    Err(fault) => return Err(fault),
                }
            }
            self.appended_us = Some(record.append_ms.saturating_mul(MILLI));
        }
        Ok(())
    }

    fn begin(&self) -> Result<(), Fault> {
        if self.db.is_autocommit() {
            self.db.prepare_cached("BEGIN")?.execute([])?;
        }
        Ok(())
    }

    /// Lets queries see all that was taken. Records that changed no row cost no write.
    fn commit(&mut self) -> Result<(), Fault> {
        let dirty = self.is_dirty();
        if dirty {
            self.projection.seal(&self.db)?;
            self.cursor.map(|cursor| cursor.save(&self.db)).transpose()?;
        }
        if !self.db.is_autocommit() {
            self.db.prepare_cached("COMMIT")?.execute([])?;
        }
        if dirty {
            self.changes = self.db.total_changes();
            self.next_commit = Instant::now() + COMMIT_EVERY;
            self.feed.recovered();
        }
        if let Some(Cursor { position, .. }) = self.cursor.filter(|_| !self.unproven) {
            self.feed.position.send_if_modified(|at| {
                let moved = position.offset > *at;
                *at = position.offset.max(*at);
                moved
            });
        }
        self.appended_us.inspect(|time| self.feed.complete_us.store(*time, Relaxed));
        self.projection.committed();
        Ok(())
    }

    /// Purges for one time slice, or until someone waits. While there is more to do, purging takes half
    /// of this thread's time at most.
    fn purge(&mut self, now: i64) -> Result<(), Fault> {
        let began = Instant::now();
        let mut more = self.purge_step(now)?;
        while more && began.elapsed() < PURGE_SLICE && !self.feed.is_awaited() {
            more = self.purge_step(now)?;
        }
        if !more && std::mem::take(&mut self.purged) {
            store::truncate_wal(&self.db)?;
        }
        self.next_purge = Instant::now() + if more { began.elapsed() } else { PURGE_EVERY };
        Ok(())
    }

    /// One small transaction. Tells whether there may be more to do.
    fn purge_step(&mut self, now: i64) -> Result<bool, Fault> {
        self.begin()?;
        let more = self.projection.purge(&self.db, now)?;
        self.db.prepare_cached("COMMIT")?.execute([])?;
        self.purged |= self.is_dirty();
        self.changes = self.db.total_changes();
        Ok(more || store::shrink(&self.db)?)
    }
}

fn read_from(feed: &Feed, offset: u64) -> Result<Box<dyn Reader>, Fault> {
    feed.topics.reader(&feed.topic, offset).map_err(|error| Fault::Passing(error.to_string()))
}
