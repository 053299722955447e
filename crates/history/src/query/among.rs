//! The jobs that a search is confined to.

use std::collections::{BinaryHeap, HashSet};

use rusqlite::Connection;

use crate::error::Fault;

/// With more jobs than this, asking each for its latest run costs more than it saves.
const MOST_TO_LEAP: usize = 10_000;

pub(super) struct Among<'a> {
    keys: &'a HashSet<i64>,
    /// For each job, an id that is at least that of its next run to come.
    latest: BinaryHeap<(i64, i64)>,
}

impl Among<'_> {
    pub fn new(keys: &HashSet<i64>) -> Among<'_> {
        let few = keys.iter().take_while(|_| keys.len() <= MOST_TO_LEAP);
        Among { keys, latest: few.map(|key| (i64::MAX, *key)).collect() }
    }

    /// The highest id up to `highest` that a run of theirs could have. Ask with falling ids.
    pub fn leap(&mut self, db: &Connection, highest: i64) -> Result<Option<i64>, Fault> {
        if self.keys.len() > MOST_TO_LEAP {
            return Ok(Some(highest));
        }
        let highest = highest.min(i64::MAX - 1);
        let mut newest = db.prepare_cached("SELECT max(id) FROM runs WHERE job = ? AND id <= ?")?;
        while let Some(&(id, key)) = self.latest.peek() {
            if id <= highest {
                return Ok(Some(id));
            }
            self.latest.pop();
            let id: Option<i64> = newest.query_row((key, highest), |row| row.get(0))?;
            self.latest.extend(id.map(|id| (id, key)));
        }
        Ok(None)
    }
}
