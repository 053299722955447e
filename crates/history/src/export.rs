//! History's share of a backup.
//!
//! The index and the state follow the journal each at its own pace. So an export holds the index
//! still at one point, and adds what the journal has between there and the state's snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duely_proto::fence::{Fence, Position, Read};
use duely_proto::store::event::Kind;
use duely_proto::store::{BackupRecord, Batch, BodyChunk, BodyHeld, Event, ItemsAdded, StoredLog};
use prost::Message;
use rusqlite::{Connection, Row};

use crate::error::{Error, Fault, Result};
use crate::journal::packing::{COLUMNS, NEXT_COLUMN, StoredRow};
use crate::journal::schema::RELEASED;
use crate::query::decode;
use crate::store::Cursor;
use crate::trends::workers;
use crate::{PATIENCE, Shared};

/// A record is closed once it holds this much.
const RECORD_BYTES: usize = 512 << 10;
/// A restored log does not know that it was cut, so its last chunk says so.
const CUT: &[u8] = b"\n[duely: log cut, a master keeps no more of one attempt]\n";

/// The index as it was at one moment. Its write-ahead log grows until this is dropped.
pub struct Export {
    shared: Arc<Shared>,
    runs: Connection,
    fence: Fence,
    /// The attempts, items, bodies, events and audit entries that came after the index's point.
    later: Vec<Batch>,
    /// The last word on each run that ended after that point, or was reopened.
    later_ends: BTreeMap<u64, Option<Batch>>,
}

fn failed(cause: impl ToString) -> Error {
    Error::Unavailable { operation: "copy history", cause: cause.to_string() }
}

impl Export {
    pub(crate) async fn begin(shared: Arc<Shared>) -> Result<Export> {
        shared.journal.store.wait_until_open().await;
        shared.logs.store.wait_until_open().await;
        let open = move || {
            let runs = shared.journal.store.hold().map_err(failed)?;
            let cursor = Cursor::load(&runs).map_err(failed)?;
            let fence = Fence::at(cursor.ok_or_else(|| failed("the index is empty"))?.position);
            Ok(Export { shared, runs, fence, later: Vec::new(), later_ends: BTreeMap::new() })
        };
        tokio::task::spawn_blocking(open).await.map_err(failed)?
    }

    /// Reads the journal up to a position, which must not be before the index's. It blocks.
    pub fn advance_to(&mut self, until: Position) -> Result<()> {
        let (feed, from) = (self.shared.journal.clone(), self.fence.position().offset);
        let mut reader = feed.topics.reader(&feed.topic, from as u64).map_err(failed)?;
        while self.fence.position().offset < until.offset {
            let records = reader.poll(PATIENCE).map_err(failed)?;
            if records.is_empty() {
                return Err(failed(format!("{} gave nothing for {PATIENCE:?}", feed.topic)));
            }
            for record in records.iter().take_while(|it| (it.offset as i64) < until.offset) {
                // Junk is passed over, as the leader did. Worse damage shows in the position.
                let read = self.fence.read(record.offset as i64, &record.payload);
                if let Ok(Read::Batch { batch, .. }) = read {
                    self.take(batch.decode().map_err(failed)?)?;
                }
            }
        }
        match self.fence.position() == until {
            true => Ok(()),
            false => Err(failed("the index and the state disagree about the journal")),
        }
    }

    fn take(&mut self, Batch { time_us, events }: Batch) -> Result<()> {
        for kind in events.into_iter().filter_map(|event| event.kind) {
            match &kind {
                Kind::TaskSettled(_)
                | Kind::ItemsAdded(_)
                | Kind::ItemsReleased(_)
                | Kind::BodyChunk(_)
                | Kind::BodyHeld(_)
                | Kind::EventTaken(_)
                | Kind::Audit(_) => self.later.push(batch(time_us, [kind])),
                Kind::RunEnded(ended) => {
                    let run = ended.id;
                    self.later_ends.insert(run, Some(batch(time_us, [kind])));
                }
                Kind::RunReopened(run) => {
                    self.later_ends.extend(run.head.as_ref().map(|head| (head.id, None)));
                }
                Kind::JobsRenamed(_) => return Err(failed("a job was renamed meanwhile")),
                Kind::NamespaceDeleted(_) | Kind::RestoreStaged(_) | Kind::RestoreDropped(_) => {
                    return Err(failed("a namespace was deleted or a restore began meanwhile"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives the records of history and then those of output, until `send` says that nobody wants
    /// more. They are not numbered. It blocks.
    pub fn write(self, send: impl FnMut(BackupRecord) -> bool) -> Result<()> {
        let Export { shared, runs, later, later_ends, .. } = self;
        let mut records = Records { open: BackupRecord::default(), bytes: 0, send };
        let write = || {
            write_index(&runs, &later_ends.keys().copied().collect(), &mut records)?;
            drop(runs);
            let mut rest = later.into_iter().chain(later_ends.into_values().flatten());
            rest.try_for_each(|batch| records.add_history(batch))?;
            write_logs(&shared.logs.store.hold()?, &mut records)?;
            records.close()
        };
        write().map_err(failed)
    }
}

fn batch(time_us: i64, kinds: impl IntoIterator<Item = Kind>) -> Batch {
    Batch { time_us, events: kinds.into_iter().map(|kind| Event { kind: Some(kind) }).collect() }
}

/// Fills one record after another.
struct Records<F> {
    open: BackupRecord,
    bytes: usize,
    send: F,
}

impl<F: FnMut(BackupRecord) -> bool> Records<F> {
    fn add_history(&mut self, batch: Batch) -> Result<(), Fault> {
        self.make_room(batch.encoded_len())?;
        self.open.history.push(batch);
        Ok(())
    }

    fn add_log(&mut self, log: StoredLog) -> Result<(), Fault> {
        self.make_room(log.encoded_len())?;
        self.open.logs.push(log);
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) -> Result<(), Fault> {
        if self.bytes + bytes > RECORD_BYTES {
            self.close()?;
        }
        self.bytes += bytes;
        Ok(())
    }

    fn close(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.bytes) == 0 || (self.send)(std::mem::take(&mut self.open)) {
            return Ok(());
        }
        Err(Fault::Passing("the backup was given up".into()))
    }
}

/// Turns the rows back into events. The ends of the `superseded` runs are left out.
fn write_index(
    db: &Connection,
    superseded: &BTreeSet<u64>,
    records: &mut Records<impl FnMut(BackupRecord) -> bool>,
) -> Result<(), Fault> {
    for_each_row(db, "SELECT time, body FROM tasks WHERE run NOT IN expired ORDER BY id", |row| {
        records.add_history(batch(row.get(0)?, [Kind::TaskSettled(decode(row, 1)?)]))
    })?;
    // A run may have written new items since it released its old ones.
    write_items(db, &format!("offset = {RELEASED}"), records)?;
    let released = format!("SELECT DISTINCT run FROM items WHERE offset = {RELEASED}");
    for_each_row(db, &released, |row| {
        records.add_history(batch(0, [Kind::ItemsReleased(unsigned(row, 0)?)]))
    })?;
    write_items(db, &format!("offset <> {RELEASED}"), records)?;
    // These come before the runs, so that a run which expires at once takes its bodies along.
    write_bodies(db, records)?;
    for_each_row(db, &format!("SELECT {COLUMNS}, time FROM runs"), |row| {
        let stored = StoredRow::of(row)?;
        let (ended, settled) = (Box::new(stored.ended()?), stored.settled()?.map(Box::new));
        let ended = (!superseded.contains(&ended.id)).then_some(Kind::RunEnded(ended));
        let kinds = settled.map(Kind::TaskSettled).into_iter().chain(ended);
        records.add_history(batch(row.get(NEXT_COLUMN)?, kinds))
    })?;
    // Trends need nothing else: a restore derives them from the attempts.
    for mut served in workers::select(db, "TRUE", [])? {
        served.until_us = served.until_us.min(crate::now());
        records.add_history(batch(0, [Kind::WorkerServed(served)]))?;
    }
    for_each_row(db, "SELECT time, body FROM events ORDER BY id", |row| {
        records.add_history(batch(row.get(0)?, [Kind::EventTaken(decode(row, 1)?)]))
    })?;
    for_each_row(db, "SELECT time, body FROM audit ORDER BY id", |row| {
        records.add_history(batch(row.get(0)?, [Kind::Audit(decode(row, 1)?)]))
    })
}

fn write_items(
    db: &Connection,
    condition: &str,
    records: &mut Records<impl FnMut(BackupRecord) -> bool>,
) -> Result<(), Fault> {
    let sql = format!(
        "SELECT run, list, body FROM items WHERE {condition} AND run NOT IN expired ORDER BY id"
    );
    for_each_row(db, &sql, |row| {
        let (run, list, items) = (unsigned(row, 0)?, unsigned(row, 1)?, Some(decode(row, 2)?));
        let added = ItemsAdded { run, list, items, ..ItemsAdded::default() };
        records.add_history(batch(0, [Kind::ItemsAdded(added)]))
    })
}

fn write_bodies(
    db: &Connection,
    records: &mut Records<impl FnMut(BackupRecord) -> bool>,
) -> Result<(), Fault> {
    const KEPT: &str = "run NOT IN (SELECT run FROM expired_holders)";
    let chunks = format!(
        "SELECT (SELECT run FROM holders WHERE body = chunks.body AND {KEPT}) AS holder,
            body, position, data FROM chunks WHERE holder NOTNULL ORDER BY id"
    );
    for_each_row(db, &chunks, |row| {
        let (run, body) = (unsigned(row, 0)?, unsigned(row, 1)?);
        let chunk = BodyChunk { run, body, position: row.get(2)?, data: row.get(3)? };
        records.add_history(batch(0, [Kind::BodyChunk(chunk)]))
    })?;
    for_each_row(db, &format!("SELECT run, body FROM holders WHERE {KEPT}"), |row| {
        let held = BodyHeld { run: unsigned(row, 0)?, body: unsigned(row, 1)? };
        records.add_history(batch(0, [Kind::BodyHeld(held)]))
    })
}

fn write_logs(
    db: &Connection,
    records: &mut Records<impl FnMut(BackupRecord) -> bool>,
) -> Result<(), Fault> {
    let sql = "SELECT run, log, sequence, data, ended AND sequence + 1 = next, cut
               FROM chunks CROSS JOIN logs USING (run, log) ORDER BY id";
    for_each_row(db, sql, |row| {
        let (run, log_id, last) = (unsigned(row, 0)?, unsigned(row, 1)?, row.get(4)?);
        let mut data: Vec<u8> = row.get(3)?;
        if last && row.get::<_, bool>(5)? {
            data.extend(CUT);
        }
        records.add_log(StoredLog { run, log_id, sequence: row.get(2)?, data, last })
    })
}

fn for_each_row(
    db: &Connection,
    sql: &str,
    mut take: impl FnMut(&Row) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        take(row)?;
    }
    Ok(())
}

fn unsigned(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
