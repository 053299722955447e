//! Writes and deletes the rows of bodies. A body stays for as long as any run holds it.

use duely_proto::store::{BodyChunk, BodyHeld};
use rusqlite::{Connection, OptionalExtension};

use super::changes::Change;
use crate::error::Fault;

/// One step of a purge deletes about this many bytes of chunks.
const STEP_BYTES: i64 = 4 << 20;
/// What a holder counts towards that.
const HOLDER_BYTES: i64 = 4 << 10;

/// What a chunk's event takes in the journal besides its data, at least.
const CHUNK_OVERHEAD: usize = 16;

/// How many of a batch's bytes only write again what the index has.
pub fn renewed_bytes(db: &Connection, changes: &[Change]) -> Result<i64, Fault> {
    let mut bytes = 0;
    for change in changes {
        let Change::Chunk(BodyChunk { body, position, data, .. }) = change else { continue };
        let mut known =
            db.prepare_cached("SELECT 1 FROM chunks WHERE body = ? AND position = ?")?;
        if data.is_empty() || known.exists((*body as i64, position))? {
            bytes += data.len() + CHUNK_OVERHEAD;
        }
    }
    Ok(bytes as i64)
}

/// `offset` is the start of the batch that brought the chunk. An empty one renews only its holder.
pub fn add_chunk(db: &Connection, offset: i64, chunk: &BodyChunk) -> Result<(), Fault> {
    let BodyChunk { run, body, position, data } = chunk;
    if !data.is_empty() {
        let row = (*body as i64, position, offset, data);
        db.prepare_cached("REPLACE INTO chunks VALUES (NULL, ?, ?, ?, ?)")?.execute(row)?;
    }
    add_holder(db, offset, &BodyHeld { run: *run, body: *body })
}

pub fn add_holder(db: &Connection, offset: i64, held: &BodyHeld) -> Result<(), Fault> {
    let row = (held.run as i64, held.body as i64, offset);
    db.prepare_cached("REPLACE INTO holders VALUES (?, ?, ?)")?.execute(row)?;
    Ok(())
}

/// The leader has said that the run is not unfinished. Unless it is a finished one, it is no run.
pub fn drop_unless_finished(db: &Connection, run: i64) -> Result<(), Fault> {
    if !db.prepare_cached("SELECT 1 FROM runs WHERE id = ?")?.exists([run])? {
        while drop_one_holder(db, run)?.is_some() {}
    }
    Ok(())
}

/// One step of letting go of the bodies of expired runs that ended before `cutoff`. Tells whether
/// there may be more.
pub fn purge(db: &Connection, cutoff: i64) -> Result<bool, Fault> {
    let mut oldest =
        db.prepare_cached("SELECT run FROM expired_holders WHERE time < ? ORDER BY time LIMIT 1")?;
    let mut work = 0;
    while work < STEP_BYTES {
        let Some(run) = oldest.query_row([cutoff], |row| row.get(0)).optional()? else {
            return Ok(false);
        };
        match drop_one_holder(db, run)? {
            Some(bytes) => work += HOLDER_BYTES + bytes,
            None => cancel_expiry(db, run)?,
        }
    }
    Ok(true)
}

/// Takes a run off the list of those whose bodies are to go.
pub fn cancel_expiry(db: &Connection, run: i64) -> Result<(), Fault> {
    db.prepare_cached("DELETE FROM expired_holders WHERE run = ?")?.execute([run])?;
    Ok(())
}

/// Gives the bytes of the chunks that went with it, or `None` if the run holds nothing.
fn drop_one_holder(db: &Connection, run: i64) -> Result<Option<i64>, Fault> {
    let mut any = db.prepare_cached("SELECT body FROM holders WHERE run = ? LIMIT 1")?;
    let Some(body): Option<i64> = any.query_row([run], |row| row.get(0)).optional()? else {
        return Ok(None);
    };
    db.prepare_cached("DELETE FROM holders WHERE run = ? AND body = ?")?.execute([run, body])?;
    if db.prepare_cached("SELECT 1 FROM holders WHERE body = ?")?.exists([body])? {
        return Ok(Some(0));
    }
    let bytes = db
        .prepare_cached("SELECT ifnull(sum(length(data)), 0) FROM chunks WHERE body = ?")?
        .query_row([body], |row| row.get(0))?;
    db.prepare_cached("DELETE FROM chunks WHERE body = ?")?.execute([body])?;
    Ok(Some(bytes))
}
