//! Gives trends to an index of the first release, from the attempts that it already has.

use duely_proto::v1::Attempt;
use rusqlite::Connection;

use super::source::Source;
use crate::error::Fault;

const STEP: usize = 2_000;

/// One step, from the newest rows back. Tells whether there may be more.
pub(super) fn step(db: &Connection, mut take: impl FnMut(&Attempt, i64)) -> Result<bool, Fault> {
    let (until, runs, tasks): (i64, i64, i64) = db
        .prepare_cached("SELECT time, runs, tasks FROM trend_fill")?
        .query_row([], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
    let (source, from) = match (runs, tasks) {
        (1.., _) => (Source::Runs, runs),
        (_, 1..) => (Source::Tasks, tasks),
        _ => return Ok(false),
    };
    let (select, table) = (source.select(), source.table());
    let mut query = db.prepare(&format!("{select} WHERE id <= ? ORDER BY id DESC LIMIT {STEP}"))?;
    let (mut rows, mut next) = (query.query([from])?, 0);
    while let Some(row) = rows.next()? {
        let time = row.get("time")?;
        next = row.get::<_, i64>("id")? - 1;
        if time <= until {
            source.attempt(row)?.inspect(|attempt| take(attempt, time));
        }
    }
    db.execute(&format!("UPDATE trend_fill SET {table} = ?"), [next])?;
    Ok(true)
}
