//! Puts bodies in the place of their references.

use std::collections::VecDeque;

use duely_proto::RunId;
use duely_proto::bodies::{Part, Reference, parts, references};
use rusqlite::{Connection, OptionalExtension};

use crate::error::{Error, Fault, Result};

/// A piece of a long text ends once it holds this much.
const PIECE: usize = 256 << 10;

/// Fails unless the run holds every body that the text refers to, and all of each is there.
pub(super) fn check(db: &Connection, run: RunId, text: &str) -> Result<Result<()>, Fault> {
    let mut holder = db.prepare_cached("SELECT 1 FROM holders WHERE run = ? AND body = ?")?;
    let mut chunks =
        db.prepare_cached("SELECT position, length(data) FROM chunks WHERE body = ? ORDER BY 1")?;
    for reference in references(text) {
        if !holder.exists([run.0 as i64, reference.body as i64])? {
            return Ok(Err(missing(run, reference, 0)));
        }
        let (mut found, mut has_gap) = (0, false);
        let mut rows = chunks.query([reference.body as i64])?;
        while let Some(row) = rows.next()? {
            has_gap |= row.get::<_, i64>(0)? != found;
            found += row.get::<_, i64>(1)?;
        }
        if has_gap || found != i64::from(reference.size) {
            return Ok(Err(missing(run, reference, found)));
        }
    }
    Ok(Ok(()))
}

fn missing(run: RunId, Reference { size, .. }: Reference, found: i64) -> Error {
    Error::Missing(format!("a value of run {run}: it has {size} bytes, and {found} were found"))
}

/// The whole of a text that has references.
pub(super) fn expand(db: &Connection, run: RunId, text: &str) -> Result<Result<String>, Fault> {
    if let Err(missing) = check(db, run, text)? {
        return Ok(Err(missing));
    }
    let bytes = Unread::of(run, text).take(db, usize::MAX)?;
    let garbled = |_| Error::Missing(format!("a value of run {run}: what it has is not text"));
    Ok(bytes.and_then(|bytes| String::from_utf8(bytes).map_err(garbled)))
}

/// What is left to read of a text that has references.
pub(super) struct Unread {
    run: RunId,
    stretches: VecDeque<Stretch>,
}

enum Stretch {
    Text(String),
    /// From this position on.
    Body(Reference, u32),
}

impl Unread {
    pub fn of(run: RunId, text: &str) -> Unread {
        let stretch = |part| match part {
            Part::Text(text) => Stretch::Text(text.into()),
            Part::Body(reference) => Stretch::Body(reference, 0),
        };
        Unread { run, stretches: parts(text).map(stretch).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn take_piece(&mut self, db: &Connection) -> Result<Result<Vec<u8>>, Fault> {
        self.take(db, PIECE)
    }

    /// Reads on until it has `enough` bytes or more, or the text ends.
    fn take(&mut self, db: &Connection, enough: usize) -> Result<Result<Vec<u8>>, Fault> {
        let mut chunk =
            db.prepare_cached("SELECT data FROM chunks WHERE body = ? AND position = ?")?;
        let mut bytes = Vec::new();
        while bytes.len() < enough
            && let Some(stretch) = self.stretches.pop_front()
        {
            match stretch {
                Stretch::Text(text) => bytes.extend(text.as_bytes()),
                Stretch::Body(reference, position) if position >= reference.size => {}
                Stretch::Body(reference, position) => {
                    let key = (reference.body as i64, position);
                    let data = chunk.query_row(key, |row| row.get::<_, Vec<u8>>(0)).optional()?;
                    let Some(data) = data else {
                        return Ok(Err(missing(self.run, reference, position.into())));
                    };
                    bytes.extend(&data);
                    let next = position.saturating_add(data.len() as u32);
                    if next < reference.size {
                        self.stretches.push_front(Stretch::Body(reference, next));
                    }
                }
            }
        }
        Ok(Ok(bytes))
    }
}
