//! Gives trends to an index of the first release, from the attempts that it already has.

use duely_proto::store::TaskSettled;
use duely_proto::v1::Attempt;
use rusqlite::Connection;

use crate::error::Fault;
use crate::query::decode;

const STEP: usize = 2_000;

/// One step, from the newest rows back. Tells whether there may be more.
pub(super) fn step(db: &Connection, mut take: impl FnMut(&Attempt, i64)) -> Result<bool, Fault> {
    let (until, runs, tasks): (i64, i64, i64) = db
        .prepare_cached("SELECT time, runs, tasks FROM trend_fill")?
        .query_row([], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
    let (table, column, from) = match (runs, tasks) {
        (1.., _) => ("runs", "settled", runs),
        (_, 1..) => ("tasks", "body", tasks),
        _ => return Ok(false),
    };
    let mut query = db.prepare(&format!(
        "SELECT id, time, {column}, {column} NOTNULL FROM {table} WHERE id <= ?
         ORDER BY id DESC LIMIT {STEP}"
    ))?;
    let (mut rows, mut next) = (query.query([from])?, 0);
    while let Some(row) = rows.next()? {
        let time = row.get(1)?;
        next = row.get::<_, i64>(0)? - 1;
        if time <= until && row.get(3)? {
            decode::<TaskSettled>(row, 2)?.attempt.inspect(|attempt| take(attempt, time));
        }
    }
    db.execute(&format!("UPDATE trend_fill SET {table} = ?"), [next])?;
    Ok(true)
}
