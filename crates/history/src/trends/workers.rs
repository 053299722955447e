//! The table `served`: which worker had how many slots, and when.

use duely_proto::store::{WorkerServed, WorkerSlotsSet};
use duely_proto::wire::WorkerInfo;
use rusqlite::{Connection, Params};

use super::cell::round_down;
use super::intervals::TIERS;
use crate::error::Fault;

/// The `until` of a worker that has not left.
pub const OPEN: i64 = i64::MAX;
const PURGE_STEP: usize = 1_000;

pub fn joined(db: &Connection, info: &WorkerInfo, time: i64) -> Result<(), Fault> {
    let WorkerInfo { id, namespace, name, queue, slots, .. } = info;
    db.prepare_cached("REPLACE INTO served VALUES (?, ?, ?, ?, ?, ?, ?, 0)")?
        .execute((*id as i64, time, OPEN, namespace, name, queue, slots))?;
    Ok(())
}

pub fn left(db: &Connection, id: u64, time: i64) -> Result<(), Fault> {
    db.prepare_cached("UPDATE served SET until = ? WHERE id = ? AND +until = ?")?
        .execute((time, id as i64, OPEN))?;
    Ok(())
}

pub fn resized(db: &Connection, set: &WorkerSlotsSet, time: i64) -> Result<(), Fault> {
    let open = select(db, "id = ? AND +until = ?", [set.worker as i64, OPEN])?;
    left(db, set.worker, time)?;
    open.into_iter().try_for_each(|WorkerServed { id, namespace, name, queue, .. }| {
        let info = WorkerInfo { id, namespace, name, queue, slots: set.slots, ..<_>::default() };
        joined(db, &info, time)
    })
}

/// A worker that is leaving counts only if the index has not seen it join.
pub fn served(db: &Connection, served: &WorkerServed, is_restored: bool) -> Result<(), Fault> {
    let WorkerServed { id, namespace, name, queue, slots, since_us, until_us } = served;
    db.prepare_cached(
        "INSERT OR IGNORE INTO served SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8
         WHERE ?8 OR NOT EXISTS (SELECT 1 FROM served WHERE id = ?1 AND +until = ?9)",
    )?
    .execute((
        *id as i64,
        since_us,
        until_us,
        namespace,
        name,
        queue,
        slots,
        is_restored,
        OPEN,
    ))?;
    Ok(())
}

pub fn select(
    db: &Connection,
    condition: &str,
    values: impl Params,
) -> Result<Vec<WorkerServed>, Fault> {
    let mut query = db.prepare_cached(&format!(
        "SELECT id, since, until, namespace, name, queue, slots FROM served WHERE {condition}"
    ))?;
    let rows = query.query_map(values, |row| {
        Ok(WorkerServed {
            id: row.get::<_, i64>(0)?.cast_unsigned(),
            since_us: row.get(1)?,
            until_us: row.get(2)?,
            namespace: row.get(3)?,
            name: row.get(4)?,
            queue: row.get(5)?,
            slots: row.get(6)?,
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Keeps a worker for as long as any interval that it served in.
pub(super) fn purge(db: &Connection, cutoff: i64) -> Result<bool, Fault> {
    let sql = format!(
        "DELETE FROM served WHERE (id, since) IN (
            SELECT id, since FROM served WHERE until < ? LIMIT {PURGE_STEP})"
    );
    let kept = round_down(cutoff.max(0), TIERS[2].step);
    Ok(db.prepare_cached(&sql)?.execute([kept])? == PURGE_STEP)
}
