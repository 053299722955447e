//! Deletes from `runs.db`: what is past retention a little at a time, and a deleted namespace at once.

use rusqlite::{Connection, OptionalExtension};

use super::schema::{FIRST_RESTORED_ENTRY, RELEASED, zone_ids};
use super::{labels, packing};
use crate::error::Fault;

/// About how many rows of each table one step deletes.
const STEP: usize = 1_000;
/// Item chunks are large.
const ITEMS_STEP: usize = 16;

/// One step. Tells whether there may be more.
pub fn step(db: &Connection, cutoff: i64, keep_items_from: i64) -> Result<bool, Fault> {
    Ok(runs(db, cutoff)?
        | leftovers(db, keep_items_from)?
        | audit(db, cutoff)?
        | marks(db, cutoff)?)
}

/// Deletes all that a namespace has, so that a new one of the same name starts empty. Its output
/// stays in `logs.db` until it expires, and its bodies until the next purge, but both are only found
/// through their run.
pub fn namespace(db: &Connection, key: i64) -> Result<(), Fault> {
    const RUNS: &str = "SELECT id FROM runs WHERE id BETWEEN ? AND ? AND namespace = ?";
    let mut zones = db.prepare("DELETE FROM zones WHERE namespace = ? RETURNING zone")?;
    let zones: Vec<i64> = zones.query_map([key], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut expire = db.prepare(&format!(
        "REPLACE INTO expired_holders SELECT id, 0 FROM ({RUNS}) AS r
         WHERE EXISTS (SELECT 1 FROM holders WHERE run = r.id)"
    ))?;
    for (low, high) in zones.iter().copied().map(zone_ids) {
        expire.execute((low, high, key))?;
        labels::remove(db, low, "id BETWEEN ? AND ? AND namespace = ?", (low, high, key))?;
    }
    for (table, column) in [("tasks", "run"), ("items", "run"), ("runs", "id")] {
        let mut delete = db.prepare(&format!("DELETE FROM {table} WHERE {column} IN ({RUNS})"))?;
        for (low, high) in zones.iter().copied().map(zone_ids) {
            delete.execute((low, high, key))?;
        }
    }
    zones.iter().try_for_each(|zone| packing::drop_unused_sample(db, *zone))?;
    // The attempts of runs that have just expired.
    db.execute("DELETE FROM tasks WHERE namespace = ?", [key])?;
    db.execute("DELETE FROM audit WHERE namespace = ?", [key])?;
    db.execute("DELETE FROM events WHERE namespace = ?", [key])?;
    Ok(())
}

/// Deletes what a restore that began at `floor` has brought. The partition had no run of its own.
pub fn restored(db: &Connection, floor: i64) -> Result<(), Fault> {
    let of_bodies = ["chunks", "holders", "expired_holders"];
    for table in ["runs", "zones", "samples", "labels", "tasks", "items", "expired"]
        .into_iter()
        .chain(of_bodies)
    {
        db.execute(&format!("DELETE FROM {table}"), [])?;
    }
    db.execute(
        "DELETE FROM audit WHERE offset >= ? AND event >= ?",
        [floor, FIRST_RESTORED_ENTRY],
    )?;
    db.execute("DELETE FROM events WHERE offset >= ?", [floor])?;
    Ok(())
}

/// The start of the last marked batch before the cutoff, or of an earlier one that brought items
/// or a body which are still kept.
pub fn trim_point(db: &Connection, cutoff: i64) -> Result<Option<i64>, Fault> {
    let sql = "SELECT coalesce(
                   (SELECT offset FROM marks WHERE time < ? ORDER BY time DESC LIMIT 1),
                   (SELECT offset FROM marks ORDER BY time LIMIT 1)),
               (SELECT min(offset) FROM items WHERE offset > ?),
               (SELECT offset FROM chunks ORDER BY id LIMIT 1),
               (SELECT min(offset) FROM holders)";
    let [mark, kept @ ..]: [Option<i64>; 4] =
        db.prepare_cached(sql)?.query_row([cutoff, RELEASED], |row| {
            Ok([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?])
        })?;
    Ok(mark.map(|mark| kept.into_iter().flatten().fold(mark, i64::min)))
}

fn runs(db: &Connection, cutoff: i64) -> Result<bool, Fault> {
    const EXPIRED: &str = "id BETWEEN ?1 AND ?2 AND namespace = ?3 AND time < ?4";
    let mut work = 0;
    while work < STEP {
        let oldest = "SELECT namespace, zone FROM zones WHERE first_time < ? ORDER BY first_time";
        let Some((namespace, zone)): Option<(i64, i64)> = db
            .prepare_cached(oldest)?
            .query_row([cutoff], |row| Ok((row.get(0)?, row.get(1)?)))
            .optional()?
        else {
            return Ok(false);
        };
        let (low, high) = zone_ids(zone);
        db.prepare_cached(&format!(
            "INSERT OR IGNORE INTO expired SELECT id FROM runs WHERE id IN (
                SELECT id FROM runs AS r WHERE id BETWEEN ?1 AND ?2
                AND EXISTS (SELECT 1 FROM tasks WHERE run = r.id)
                UNION SELECT run FROM items WHERE run BETWEEN ?1 AND ?2) AND {EXPIRED}"
        ))?
        .execute((low, high, namespace, cutoff))?;
        db.prepare_cached(&format!(
            "REPLACE INTO expired_holders SELECT id, time FROM runs
             WHERE id IN (SELECT run FROM holders WHERE run BETWEEN ?1 AND ?2) AND {EXPIRED}"
        ))?
        .execute((low, high, namespace, cutoff))?;
        labels::remove(db, low, EXPIRED, (low, high, namespace, cutoff))?;
        work += 50
            + db.prepare_cached(&format!("DELETE FROM runs WHERE {EXPIRED}"))?
                .execute((low, high, namespace, cutoff))?;
        let first: Option<i64> = db
            .prepare_cached(
                "SELECT min(time) FROM runs WHERE id BETWEEN ? AND ? AND namespace = ?",
            )?
            .query_row((low, high, namespace), |row| row.get(0))?;
        match first {
            Some(time) => db
                .prepare_cached("UPDATE zones SET first_time = ? WHERE namespace = ? AND zone = ?")?
                .execute((time, namespace, zone))?,
            None => db
                .prepare_cached("DELETE FROM zones WHERE namespace = ? AND zone = ?")?
                .execute((namespace, zone))?,
        };
        packing::drop_unused_sample(db, zone)?;
    }
    Ok(true)
}

/// The tasks and items of runs that have gone. One run may have millions.
fn leftovers(db: &Connection, keep_items_from: i64) -> Result<bool, Fault> {
    let tasks = db
        .prepare_cached(&format!(
            "DELETE FROM tasks WHERE id IN (
                SELECT id FROM expired CROSS JOIN tasks USING (run) LIMIT {STEP})"
        ))?
        .execute([])?;
    let items = db
        .prepare_cached(&format!(
            "DELETE FROM items WHERE id IN (
                SELECT id FROM expired CROSS JOIN items USING (run)
                WHERE offset < ? LIMIT {ITEMS_STEP})"
        ))?
        .execute([keep_items_from])?;
    let done = db
        .prepare_cached(&format!(
            "DELETE FROM expired WHERE run IN (
                SELECT run FROM expired AS e
                WHERE NOT EXISTS (SELECT 1 FROM items WHERE run = e.run) LIMIT {STEP})
             AND NOT EXISTS (SELECT 1 FROM tasks WHERE run = expired.run)"
        ))?
        .execute([])?;
    Ok(tasks == STEP || items == ITEMS_STEP || done == STEP)
}

fn audit(db: &Connection, cutoff: i64) -> Result<bool, Fault> {
    // The first test spares an idle index the reading of a thousand rows.
    let sql = format!(
        "DELETE FROM audit WHERE (SELECT time FROM audit ORDER BY id LIMIT 1) < ?1
         AND id < (SELECT min(id) FROM audit) + {STEP} AND time < ?1"
    );
    Ok(db.prepare_cached(&sql)?.execute([cutoff])? > STEP / 2)
}

/// Keeps the last mark before the cutoff: it is the trim point.
fn marks(db: &Connection, cutoff: i64) -> Result<bool, Fault> {
    let sql = format!(
        "DELETE FROM marks WHERE time IN (
            SELECT time FROM marks WHERE time < (SELECT max(time) FROM marks WHERE time < ?)
            LIMIT {STEP})"
    );
    Ok(db.prepare_cached(&sql)?.execute([cutoff])? == STEP)
}
