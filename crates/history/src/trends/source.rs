//! The two tables that hold attempts.

use duely_proto::store::TaskSettled;
use duely_proto::v1::Attempt;
use rusqlite::Row;

use crate::error::Fault;
use crate::journal::packing::{COLUMNS, StoredRow};
use crate::query::decode;

#[derive(Clone, Copy)]
pub(super) enum Source {
    Runs,
    Tasks,
}

impl Source {
    pub fn table(self) -> &'static str {
        ["runs", "tasks"][self as usize]
    }

    /// The column that is NULL in a row without an attempt.
    pub fn column(self) -> &'static str {
        ["settled", "body"][self as usize]
    }

    /// The start of a query whose rows have an `id`, a `time` and an [`attempt`](Self::attempt).
    pub fn select(self) -> String {
        format!("SELECT {}, id, time FROM {}", [COLUMNS, "body"][self as usize], self.table())
    }

    pub fn attempt(self, row: &Row) -> Result<Option<Attempt>, Fault> {
        match self {
            Source::Runs => StoredRow::of(row)?.attempt(),
            Source::Tasks => Ok(decode::<TaskSettled>(row, 0)?.attempt),
        }
    }
}
