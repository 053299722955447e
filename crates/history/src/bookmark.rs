//! Where in its journal an index on disk stopped.

use std::path::Path;

use duely_backend::Record;
use duely_proto::fence::Position;
use rusqlite::{Connection, OpenFlags};

use crate::store::Cursor;

pub(crate) const RUNS_FILE: &str = "runs.db";

/// The last journal record that an index has taken.
#[derive(Clone, Copy, Debug)]
pub struct Bookmark(Cursor);

impl Bookmark {
    /// Looks at the index in `dir` without changing it. `None` if it is absent, empty or unreadable.
    pub fn of(dir: &Path) -> Option<Bookmark> {
        let db = Connection::open_with_flags(dir.join(RUNS_FILE), OpenFlags::SQLITE_OPEN_READ_ONLY);
        Cursor::load(&db.ok()?).ok()?.map(Bookmark)
    }

    /// Just after that record.
    pub fn position(&self) -> Position {
        self.0.position
    }

    /// Whether this is that record.
    pub fn follows(&self, record: &Record) -> bool {
        self.0.follows(record)
    }
}
