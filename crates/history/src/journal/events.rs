//! The rows of events. An event's number is its `id`.

use duely_proto::store::EventTaken;
use duely_proto::v1::{EventEffect, EventOutcome, EventSource};
use rusqlite::Connection;

use super::schema::{job_key, namespace_key};
use crate::error::Fault;

/// About how many events one step of a purge deletes.
const STEP: usize = 1_000;

/// `offset` is the start of the batch that brought it, and `body` its encoding.
pub fn add(
    db: &Connection,
    (offset, time): (i64, i64),
    taken: &EventTaken,
    body: &[u8],
) -> Result<(), Fault> {
    let Some(event) = &taken.event else { return Ok(()) };
    let (id, namespace) = (taken.number as i64, event.namespace.as_bytes());
    let is_fault =
        |it: &EventOutcome| matches!(it.effect(), EventEffect::Error | EventEffect::Refused);
    let failed = !event.error.is_empty() || event.outcomes.iter().any(is_fault);
    let name = job_key(namespace, event.name.as_bytes());
    let row = (id, namespace_key(namespace), name, failed, offset, time, body);
    let mut insert =
        db.prepare_cached("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    // An event of a backup takes the place of the target's own with that number.
    if insert.execute(row)? == 0 {
        db.prepare_cached("DELETE FROM events WHERE id = ?")?.execute([id])?;
        insert.execute(row)?;
    }
    // A call of a webhook is its job's, even if it could not be read.
    let called = (event.source() == EventSource::Webhook).then_some(&event.name);
    for job in event.outcomes.iter().map(|outcome| &outcome.job).chain(called) {
        db.prepare_cached("INSERT OR IGNORE INTO event_jobs VALUES (?, ?)")?
            .execute([id, job_key(namespace, job.as_bytes())])?;
    }
    Ok(())
}

/// Deletes some of the events from before the cutoff. Tells whether there may be more.
pub fn purge(db: &Connection, cutoff: i64) -> Result<bool, Fault> {
    let sql = "SELECT 1 WHERE (SELECT time FROM events ORDER BY id LIMIT 1) < ?";
    if !db.prepare_cached(sql)?.exists([cutoff])? {
        return Ok(false);
    }
    let sql = format!(
        "DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT {STEP})
         AND time < ?"
    );
    Ok(db.prepare_cached(&sql)?.execute([cutoff])? > STEP / 2)
}
