//! Attempts' output: `logs.db`, how it is filled, and its queries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use duely_backend::Record;
use duely_proto::fence::Position;
use duely_proto::time::MILLI;
use duely_proto::wire::{LogChunk, LogChunks};
use duely_proto::{RunId, log_id};
use prost::Message;
use rusqlite::{Connection, OptionalExtension};

use crate::error::{Fault, Result};
use crate::follow::{Projection, Start};
use crate::{History, Shared, lock, micros, store};

/// Keys begin with the run, so that writes stay close together: a log's own id is random.
const SCHEMA: &str = "
    CREATE TABLE logs (
        run INTEGER, log INTEGER, bytes INTEGER, next INTEGER, ended INTEGER, cut INTEGER,
        PRIMARY KEY (run, log)) WITHOUT ROWID;
    CREATE TABLE chunks (
        id INTEGER PRIMARY KEY, run INTEGER, log INTEGER, sequence INTEGER, time INTEGER, data BLOB);
    CREATE UNIQUE INDEX chunks_in_order ON chunks (run, log, sequence);";

/// The least that a chunk counts towards its log's cap, so that empty ones are bounded too.
const CHUNK_COST: u64 = 16;
/// What one step of a purge deletes at most: rows, and bytes.
const PURGE_STEP: (usize, i64) = (500, 4 << 20);
const WARN_EVERY: Duration = Duration::from_secs(600);

/// One attempt's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogInfo {
    pub log_id: u64,
    /// The sequence after its highest chunk.
    pub next: u32,
    /// Its last chunk has come, or it was cut: nothing will be added.
    pub ended: bool,
    /// It reached [`Settings::max_log_bytes`](crate::Settings::max_log_bytes).
    pub cut: bool,
}

/// A part of one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogPage {
    /// Whole chunks, joined.
    pub data: Vec<u8>,
    /// The sequence to go on from.
    pub next: u32,
    /// More can be read at once.
    pub more: bool,
    /// This page reaches the log's end, and nothing will be added.
    pub ended: bool,
    /// As in [`LogInfo`].
    pub cut: bool,
    /// This page reaches the log's end so far, and the worker sends no more until the attempt ends.
    pub withheld: bool,
}

impl History {
    /// The logs that a run has, running attempts' included, in the order of their ids. Anyone who
    /// can write to the topic can add one: trust only the ids that the run's attempts name.
    pub async fn logs_of(&self, run: RunId) -> Result<Vec<LogInfo>> {
        let query = move |db: &Connection| {
            let mut logs =
                db.prepare_cached("SELECT log, next, ended, cut FROM logs WHERE run = ?")?;
            let mut logs: Vec<_> =
                logs.query_map([run.0 as i64], info)?.collect::<Result<_, _>>()?;
            logs.sort_unstable_by_key(|log| log.log_id);
            Ok(logs)
        };
        self.shared().logs.store.read("list a run's logs", query).await
    }

    /// A log from the sequence `from` on, until the page holds `max_bytes` or a chunk more. A log
    /// that is unknown is empty.
    pub async fn log(
        &self,
        run: RunId,
        log_id: u64,
        from: u32,
        max_bytes: usize,
    ) -> Result<LogPage> {
        let query = move |db: &Connection| {
            let (run, log) = (run.0 as i64, log_id as i64);
            let mut page = LogPage { next: from, ..LogPage::default() };
            let mut chunks = db.prepare_cached(
                "SELECT sequence, data FROM chunks WHERE run = ? AND log = ? AND sequence >= ?
                 ORDER BY sequence",
            )?;
            let mut rows = chunks.query((run, log, from))?;
            while let Some(row) = rows.next()? {
                if page.data.len() >= max_bytes.max(1) {
                    page.more = true;
                    break;
                }
                let sequence: u32 = row.get(0)?;
                if sequence > page.next {
                    page.data.extend(b"\n[duely: log cut, a part was lost or has expired]\n");
                }
                page.data.extend(row.get::<_, Vec<u8>>(1)?);
                page.next = sequence.saturating_add(1);
            }
            let (head, _) = head(db, run, log)?;
            // A worker says so with an empty chunk that is not the last.
            let mut empty = db.prepare_cached(
                "SELECT 1 FROM chunks WHERE run = ? AND log = ? AND sequence = ? AND length(data) = 0",
            )?;
            let latest = i64::from(head.next) - 1;
            page.withheld = !head.ended && !page.more && empty.exists((run, log, latest))?;
            Ok(LogPage { ended: head.ended && !page.more, cut: head.cut, ..page })
        };
        self.shared().logs.store.read("read a log", query).await
    }
}

fn info(row: &rusqlite::Row) -> rusqlite::Result<LogInfo> {
    let log_id = row.get::<_, i64>(0)? as u64;
    Ok(LogInfo { log_id, next: row.get(1)?, ended: row.get(2)?, cut: row.get(3)? })
}

/// What is known of a log, and what it has cost so far.
fn head(db: &Connection, run: i64, log: i64) -> Result<(LogInfo, u64), Fault> {
    let head = db
        .prepare_cached("SELECT log, next, ended, cut, bytes FROM logs WHERE run = ? AND log = ?")?
        .query_row((run, log), |row| Ok((info(row)?, row.get::<_, i64>(4)? as u64)));
    Ok(head.optional()?.unwrap_or_default())
}

pub(crate) struct Logs {
    shared: Arc<Shared>,
    /// The runs that the open transaction changes.
    touched: Vec<u64>,
    /// Records below this have been counted, though they may be read again after a fault.
    counted: u64,
    /// When the log last said that output is deleted early.
    warned: Option<Instant>,
}

impl Logs {
    pub fn new(shared: Arc<Shared>) -> Logs {
        Logs { shared, touched: Vec::new(), counted: 0, warned: None }
    }

    fn write(&mut self, db: &Connection, time: i64, chunk: &LogChunk) -> Result<(), Fault> {
        let (run, log) = (chunk.run as i64, log_id(&chunk.secret) as i64);
        let (head, bytes) = head(db, run, log)?;
        if head.cut {
            return Ok(());
        }
        let bytes = bytes + CHUNK_COST.max(chunk.data.len() as u64);
        let cut = bytes > self.shared.settings.max_log_bytes;
        let data = if cut { &[] } else { &chunk.data[..] };
        let added = db
            .prepare_cached("INSERT OR IGNORE INTO chunks VALUES (NULL, ?, ?, ?, ?, ?)")?
            .execute((run, log, chunk.sequence, time, data))?;
        if added > 0 {
            let next = head.next.max(chunk.sequence.saturating_add(1));
            db.prepare_cached("REPLACE INTO logs VALUES (?, ?, ?, ?, ?, ?)")?.execute((
                run,
                log,
                bytes as i64,
                next,
                head.ended || chunk.last || cut,
                cut,
            ))?;
            self.touched.push(chunk.run);
        }
        Ok(())
    }
}

impl Projection for Logs {
    const THREAD: &str = "history-logs";
    const SCHEMA: &str = SCHEMA;
    const BEARS_GAPS: bool = true;

    fn restart(&mut self, _: Start) {
        self.touched.clear();
    }

    fn forget(&mut self) {
        self.counted = 0;
    }

    fn apply(&mut self, db: &Connection, record: &Record) -> Result<Option<Position>, Fault> {
        let chunks = LogChunks::decode(&record.payload[..]).map_err(|error| error.to_string());
        let chunks = chunks.and_then(|LogChunks { chunks }| {
            let sound = !chunks.is_empty() && chunks.iter().all(|chunk| chunk.secret.len() == 16);
            if sound { Ok(chunks) } else { Err("it does not name an attempt".into()) }
        });
        let time = record.append_ms.saturating_mul(MILLI);
        match chunks {
            Ok(chunks) => chunks.iter().try_for_each(|chunk| self.write(db, time, chunk))?,
            Err(_) if record.offset < self.counted => {}
            Err(cause) => self.shared.logs.pass_over(record.offset, &cause),
        }
        self.counted = self.counted.max(record.offset + 1);
        Ok(Some(Position { offset: record.offset as i64 + 1, ..Position::default() }))
    }

    fn is_awaited(&mut self) -> bool {
        self.shared.watches.any(&self.touched)
    }

    fn committed(&mut self) {
        self.shared.watches.tell(&std::mem::take(&mut self.touched));
    }

    fn purge(&mut self, db: &Connection, now: i64) -> Result<bool, Fault> {
        let cutoff = now.saturating_sub(micros(self.shared.settings.log_retention));
        let allowed = lock(&self.shared.logs.space).log_bytes;
        let live = allowed.map(|_| store::live_bytes(db)).transpose()?;
        let excess = live.zip(allowed).map_or(0, |(live, allowed)| live.saturating_sub(allowed));
        let mut oldest =
            db.prepare_cached("SELECT id, time, run, log, length(data) FROM chunks ORDER BY id")?;
        let (mut logs, mut last, mut bytes, mut more) = (Vec::<(i64, i64)>::new(), None, 0, false);
        let mut rows = oldest.query([])?;
        while !more && let Some(row) = rows.next()? {
            if row.get::<_, i64>(1)? >= cutoff {
                if bytes as u64 >= excess {
                    break;
                }
                if self.warned.is_none_or(|then| then.elapsed() >= WARN_EVERY) {
                    self.warned = Some(Instant::now());
                    tracing::warn!(
                        "deleting the oldest output before --log-retention, to keep within --data-size"
                    );
                }
            }
            last = Some(row.get::<_, i64>(0)?);
            logs.push((row.get(2)?, row.get(3)?));
            bytes += row.get::<_, i64>(4)?;
            more = logs.len() >= PURGE_STEP.0 || bytes >= PURGE_STEP.1;
        }
        drop(rows);
        let Some(last) = last else { return Ok(false) };
        db.prepare_cached("DELETE FROM chunks WHERE id <= ?")?.execute([last])?;
        logs.dedup();
        for log in logs {
            db.prepare_cached(
                "DELETE FROM logs WHERE run = ?1 AND log = ?2
                 AND NOT EXISTS (SELECT 1 FROM chunks WHERE run = ?1 AND log = ?2)",
            )?
            .execute(log)?;
        }
        Ok(more)
    }
}
