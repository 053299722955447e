//! Writes the rows of `runs.db`.

use std::collections::BTreeMap;

use duely_proto::store::{ItemsAdded, TaskSettled};
use duely_proto::time::Micros;
use duely_proto::v1::AuditEntry;
use prost::Message;
use rusqlite::Connection;

use super::packing::{COLUMNS, NEXT_COLUMN, Packer, StoredRow};
use super::schema::{RELEASED, ZONE_BITS, job_key, namespace_key, state_bit};
use super::{bodies, labels, view};
use crate::error::Fault;

/// Of a namespace, and of a job in it.
type Keys = (i64, i64);

/// A finished run, with its encoding, and that of the `TaskSettled` that its row is to hold.
pub struct End<'a> {
    pub ended: &'a view::RunEnded,
    pub body: &'a [u8],
    pub settled: Option<&'a [u8]>,
}

/// What the open transaction adds to a row of `zones`.
struct Zone {
    states: i64,
    attempts: u32,
    due: (i64, i64),
    time: (i64, i64),
}

#[derive(Default)]
pub struct Rows {
    zones: BTreeMap<(i64, i64), Zone>,
    labels: labels::Marks,
    packer: Packer,
    /// The last names that were hashed, and their keys: a burst is mostly of one job.
    last: Option<(Vec<u8>, Vec<u8>, Keys)>,
}

impl Rows {
    fn keys(&mut self, namespace: &[u8], job: &[u8]) -> Keys {
        match &self.last {
            Some((a, b, keys)) if a == namespace && b == job => *keys,
            _ => {
                let keys = (namespace_key(namespace), job_key(namespace, job));
                self.last = Some((namespace.into(), job.into(), keys));
                keys
            }
        }
    }

    /// Adds or replaces these runs, and leaves the list empty. It goes by id, since a row that comes
    /// last in its table costs SQLite least, and leaves its pages full.
    pub fn runs(&mut self, db: &Connection, time: i64, ends: &mut Vec<End>) -> Result<(), Fault> {
        if ends.is_empty() {
            return Ok(());
        }
        ends.sort_by_key(|end| end.ended.id);
        let mut packer = std::mem::take(&mut self.packer);
        let mut insert =
            db.prepare_cached("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for End { ended, body, settled } in ends.drain(..) {
            let view::Run { state, attempt_count: attempts, .. } = ended.run;
            let (id, due) = (ended.id as i64, ended.run.due.micros());
            let (namespace, job) = self.keys(&ended.run.namespace, &ended.run.job);
            let (body, settled) = packer.pack(db, id, (body, settled))?;
            let row = (id, namespace, job, state, attempts, due, time, body, settled);
            if insert.execute(row)? == 0 {
                self.reopen(db, ended.id)?;
                insert.execute(row)?;
            }
            self.labels.add(job, ended);
            let new = Zone { states: 0, attempts, due: (due, due), time: (time, time) };
            let zone = self.zones.entry((namespace, id >> ZONE_BITS)).or_insert(new);
            zone.states |= state_bit(state);
            zone.attempts = zone.attempts.max(attempts);
            zone.due = (zone.due.0.min(due), zone.due.1.max(due));
            zone.time = (zone.time.0.min(time), zone.time.1.max(time));
        }
        self.packer = packer;
        Ok(())
    }

    /// Takes a run off the finished list, and keeps its attempts, items and bodies.
    /// Says whether the index had the run.
    pub fn reopen(&mut self, db: &Connection, run: u64) -> Result<bool, Fault> {
        db.prepare_cached("DELETE FROM expired WHERE run = ?")?.execute([run as i64])?;
        bodies::cancel_expiry(db, run as i64)?;
        self.labels.write(db)?;
        labels::remove(db, run as i64, "id = ?", [run as i64])?;
        let mut finished =
            db.prepare_cached(&format!("SELECT {COLUMNS}, time FROM runs WHERE id = ?"))?;
        if let Some(row) = finished.query([run as i64])?.next()?
            && let Some(body) = StoredRow::of(row)?.settled
        {
            self.task(db, row.get(NEXT_COLUMN)?, (&TaskSettled::decode(&body[..])?, &body))?;
        }
        Ok(db.prepare_cached("DELETE FROM runs WHERE id = ?")?.execute([run as i64])? > 0)
    }

    pub fn task(
        &mut self,
        db: &Connection,
        time: i64,
        (settled, body): (&TaskSettled, &[u8]),
    ) -> Result<(), Fault> {
        let (number, state, (namespace, job)) =
            settled.attempt.as_ref().map_or((0, 0, (0, 0)), |a| {
                (a.number, a.state, self.keys(a.namespace.as_bytes(), a.job.as_bytes()))
            });
        let (run, task) = (settled.run as i64, settled.task as i64);
        db.prepare_cached("INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute((run, task, number, namespace, job, state, time, body))?;
        Ok(())
    }

    pub fn seal(&mut self, db: &Connection) -> Result<(), Fault> {
        self.packer = Packer::default();
        self.labels.write(db)?;
        if let Some(time) = self.zones.values().map(|zone| zone.time.1).max() {
            labels::note_time(db, time)?;
        }
        let mut widen = db.prepare_cached(
            "INSERT INTO zones VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET
                states = states | ?3, attempts = max(attempts, ?4),
                first_due = min(first_due, ?5), last_due = max(last_due, ?6),
                first_time = min(first_time, ?7), last_time = max(last_time, ?8)",
        )?;
        for ((namespace, id), zone) in std::mem::take(&mut self.zones) {
            let Zone { states, attempts, due, time } = zone;
            widen.execute((namespace, id, states, attempts, due.0, due.1, time.0, time.1))?;
        }
        Ok(())
    }
}

/// `offset` is the start of the batch that brought them.
pub fn items(db: &Connection, offset: i64, added: &ItemsAdded) -> Result<(), Fault> {
    if let Some(items) = added.items.as_ref().filter(|chunk| !chunk.items.is_empty()) {
        let row = (added.run as i64, added.list as i64, items.first, offset, items.encode_to_vec());
        db.prepare_cached("REPLACE INTO items VALUES (NULL, ?, ?, ?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}

/// The run's items so far stay in the index, but no longer hold the trim point.
pub fn release_items(db: &Connection, run: u64) -> Result<(), Fault> {
    db.prepare_cached("UPDATE items SET offset = ?1 WHERE run = ?2 AND offset <> ?1")?
        .execute([RELEASED, run as i64])?;
    Ok(())
}

/// `position` is the start of the entry's batch, and its index there.
pub fn audit(
    db: &Connection,
    position: (i64, i64),
    time: i64,
    entry: &AuditEntry,
) -> Result<(), Fault> {
    let namespace = namespace_key(entry.namespace.as_bytes());
    db.prepare_cached("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?)")?.execute((
        namespace,
        position.0,
        position.1,
        time,
        entry.encode_to_vec(),
    ))?;
    Ok(())
}

pub fn mark(db: &Connection, time: i64, offset: i64) -> Result<(), Fault> {
    db.prepare_cached("INSERT OR IGNORE INTO marks VALUES (?, ?)")?.execute((time, offset))?;
    Ok(())
}
