//! Gives a renamed job's rows its new name, so that no query and no backup has to know the old one.

use duely_proto::store::{EventTaken, JobRenamed, JobsRenamed, TaskSettled};
use duely_proto::v1::EventSource;
use prost::Message;
use rusqlite::Connection;

use super::labels::Marks;
use super::packing::{COLUMNS, NEXT_COLUMN, Packer, StoredRow};
use super::schema::job_key;
use super::view;
use crate::error::Fault;

/// How many rows are in memory at a time. Each that is rewritten leaves the query that found it.
const STEP: usize = 256;

pub fn rename(db: &Connection, renamed: &JobsRenamed) -> Result<(), Fault> {
    for job in &renamed.jobs {
        let key = |name: &str| job_key(renamed.namespace.as_bytes(), name.as_bytes());
        let keys = (key(&job.from), key(&job.to));
        if keys.0 != keys.1 {
            while runs(db, keys, &job.to)? | tasks(db, keys, &job.to)? | events(db, keys, job)? {}
        }
    }
    Ok(())
}

/// Each of these rewrites some rows, and tells whether there were any.
fn runs(db: &Connection, (old, new): (i64, i64), name: &str) -> Result<bool, Fault> {
    let sql = format!("SELECT {COLUMNS}, id FROM runs WHERE job = ? LIMIT {STEP}");
    let rows: Vec<(i64, StoredRow)> = (db.prepare_cached(&sql)?)
        .query_and_then([old], |row| Ok((row.get(NEXT_COLUMN)?, StoredRow::of(row)?)))?
        .collect::<Result<_, Fault>>()?;
    let mut packer = Packer::default();
    let (mut before, mut after, any) = (Marks::default(), Marks::default(), !rows.is_empty());
    for (id, row) in rows {
        let mut ended = row.ended()?;
        ended.run.iter_mut().for_each(|run| run.job = name.into());
        let settled = row.settled.map(|body| renamed_attempt(&body, name)).transpose()?;
        let (body, settled) = packer.pack(db, id, (&ended.encode_to_vec(), settled.as_deref()))?;
        db.prepare_cached("UPDATE runs SET job = ?, body = ?, settled = ? WHERE id = ?")?
            .execute((new, body, settled, id))?;
        let labelled = view::RunEnded::decode(row.ended)?;
        before.add(old, &labelled);
        after.add(new, &labelled);
    }
    before.erase(db)?;
    after.write(db)?;
    Ok(any)
}

fn tasks(db: &Connection, (old, new): (i64, i64), name: &str) -> Result<bool, Fault> {
    let rows = bodies(db, "SELECT id, body FROM tasks WHERE job = ?", old)?;
    for (id, body) in &rows {
        db.prepare_cached("UPDATE tasks SET job = ?, body = ? WHERE id = ?")?.execute((
            new,
            renamed_attempt(body, name)?,
            id,
        ))?;
    }
    Ok(!rows.is_empty())
}

fn renamed_attempt(body: &[u8], name: &str) -> Result<Vec<u8>, Fault> {
    let mut settled = TaskSettled::decode(body)?;
    settled.attempt.iter_mut().for_each(|attempt| attempt.job = name.into());
    Ok(settled.encode_to_vec())
}

fn events(db: &Connection, (old, new): (i64, i64), job: &JobRenamed) -> Result<bool, Fault> {
    let sql = "SELECT id, body FROM event_jobs CROSS JOIN events ON id = event WHERE job = ?";
    let rows = bodies(db, sql, old)?;
    for (id, body) in &rows {
        let mut taken = EventTaken::decode(&body[..])?;
        let event = taken.event.get_or_insert_default();
        // A call of a webhook is named after its job.
        let is_call = event.source() == EventSource::Webhook;
        let names = event.outcomes.iter_mut().map(|outcome| &mut outcome.job);
        for name in names.chain(is_call.then_some(&mut event.name)).filter(|it| **it == job.from) {
            name.clone_from(&job.to);
        }
        let name = job_key(event.namespace.as_bytes(), event.name.as_bytes());
        db.prepare_cached("UPDATE events SET name = ?, body = ? WHERE id = ?")?.execute((
            name,
            taken.encode_to_vec(),
            id,
        ))?;
        db.prepare_cached("UPDATE OR REPLACE event_jobs SET job = ? WHERE event = ? AND job = ?")?
            .execute((new, id, old))?;
    }
    Ok(!rows.is_empty())
}

fn bodies(db: &Connection, sql: &str, job: i64) -> Result<Vec<(i64, Vec<u8>)>, Fault> {
    let mut rows = db.prepare_cached(&format!("{sql} LIMIT {STEP}"))?;
    Ok(rows.query_map([job], |row| row.try_into())?.collect::<Result<_, _>>()?)
}
