//! Finds the rows of bodies that keep the journal from being trimmed, and whose runs go on.

use duely_proto::limits;
use duely_proto::store::BodyChunk;
use rusqlite::Connection;

use crate::error::Fault;

/// A batch ends at this many chunks, or once it holds a whole chunk's worth of bytes.
const BATCH: usize = 256;
/// It also ends when this many rows have been looked at, since most may be of finished runs.
const ROWS: usize = 4_096;
/// For a row of `holders`. A run that never was counts too: the leader knows, and drops it.
const IS_UNFINISHED: &str = "NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = holders.run)
    AND NOT EXISTS (SELECT 1 FROM expired_holders AS e WHERE e.run = holders.run)";

/// How far a search has come. Chunks go first, since writing one again renews a holder too.
#[derive(Clone, Copy)]
pub(super) enum Search {
    /// After the chunk with this id.
    Chunks(i64),
    /// After the holder with this offset, run and body.
    Holders([i64; 3]),
}

/// What to write again, and where to go on, if anywhere.
type Batch = (Vec<BodyChunk>, Option<Search>);

impl Search {
    pub const START: Search = Search::Chunks(i64::MIN);

    /// Looks at the next rows that came before the last mark before `cutoff`.
    pub fn next(self, db: &Connection, cutoff: i64) -> Result<Batch, Fault> {
        let sql = "SELECT ifnull(
            (SELECT offset FROM marks WHERE time < ? ORDER BY time DESC LIMIT 1), 0)";
        let mark = db.prepare_cached(sql)?.query_row([cutoff], |row| row.get(0))?;
        match self {
            Search::Chunks(after) => chunks(db, mark, after),
            Search::Holders(after) => holders(db, mark, after),
        }
    }
}

fn chunks(db: &Connection, mark: i64, after: i64) -> Result<Batch, Fault> {
    let mut oldest = db.prepare_cached(&format!(
        "SELECT id, offset, body, position,
            (SELECT run FROM holders WHERE body = chunks.body AND {IS_UNFINISHED})
         FROM chunks WHERE id > ? ORDER BY id"
    ))?;
    let mut data_of = db.prepare_cached("SELECT data FROM chunks WHERE id = ?")?;
    let (mut rows, mut found, mut bytes) = (oldest.query([after])?, Vec::new(), 0);
    let mut seen = 0;
    while let Some(row) = rows.next()?
        && row.get::<_, i64>(1)? < mark
    {
        let id = row.get(0)?;
        if let Some(run) = row.get::<_, Option<i64>>(4)? {
            let data: Vec<u8> = data_of.query_row([id], |row| row.get(0))?;
            bytes += data.len();
            let (body, position) = (row.get::<_, i64>(2)? as u64, row.get(3)?);
            found.push(BodyChunk { run: run as u64, body, position, data });
        }
        seen += 1;
        if seen == ROWS || found.len() == BATCH || bytes >= limits::BODY_CHUNK {
            return Ok((found, Some(Search::Chunks(id))));
        }
    }
    Ok((found, Some(Search::Holders([i64::MIN; 3]))))
}

fn holders(db: &Connection, mark: i64, after: [i64; 3]) -> Result<Batch, Fault> {
    let mut oldest = db.prepare_cached(&format!(
        "SELECT offset, run, body, {IS_UNFINISHED} FROM holders
         WHERE (offset, run, body) > (?, ?, ?) AND offset < ? ORDER BY offset, run, body"
    ))?;
    let mut rows = oldest.query([after[0], after[1], after[2], mark])?;
    let (mut found, mut seen) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let key @ [_, run, body]: [i64; 3] = [row.get(0)?, row.get(1)?, row.get(2)?];
        if row.get(3)? {
            found.push(BodyChunk { run: run as u64, body: body as u64, ..BodyChunk::default() });
        }
        seen += 1;
        if seen == ROWS || found.len() == BATCH {
            return Ok((found, Some(Search::Holders(key))));
        }
    }
    Ok((found, None))
}
