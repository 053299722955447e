//! One namespace's attempts in one stretch of time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use duely_proto::v1::Attempt;

use super::OTHER;
use super::row::Row;
use super::segments::Spans;

/// How many of the latest attempts are kept.
pub(super) const SLOWEST: usize = 100;
/// A name that is this late gets a row even when the usual room is taken.
const LATE_US: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub(super) enum By {
    Queue,
    Job,
    Worker,
}

/// Rows by name. Past its room, names share the row [`OTHER`].
#[derive(Clone)]
pub(super) struct Table {
    pub rows: HashMap<Box<str>, Row>,
    room: usize,
}

impl Table {
    pub fn new(room: usize) -> Table {
        Table { rows: HashMap::new(), room }
    }

    fn change(&mut self, name: &str, lateness: u64, change: impl FnOnce(&mut Row)) {
        if let Some(row) = self.rows.get_mut(name) {
            return change(row);
        }
        let room = if lateness >= LATE_US { 2 * self.room } else { self.room };
        let name = if self.rows.len() < room { name } else { OTHER };
        change(self.rows.entry(name.into()).or_default());
    }

    pub fn merge(&mut self, other: &Table) {
        for (name, row) in &other.rows {
            self.change(name, row.worst_lateness(), |mine| mine.merge(row));
        }
    }
}

#[derive(Clone)]
pub(super) struct Slot {
    /// In the order of [`By`].
    tables: [Table; 3],
    /// By lateness, and then by arrival, to keep equals apart.
    pub slowest: BTreeMap<(u64, u64), Arc<Attempt>>,
    arrivals: u64,
}

impl Default for Slot {
    fn default() -> Slot {
        Slot { tables: [500, 200, 500].map(Table::new), slowest: BTreeMap::new(), arrivals: 0 }
    }
}

impl Slot {
    pub fn table(&self, by: By) -> &Table {
        &self.tables[by as usize]
    }

    pub fn record(&mut self, attempt: &Attempt, spans: &Spans) {
        let names = [&attempt.queue, &attempt.job, &attempt.worker];
        for (table, name) in self.tables.iter_mut().zip(names) {
            table.change(name, spans.lateness(), |row| row.record(spans));
        }
        self.rank(spans.lateness(), || {
            Arc::new(Attempt { result: String::new(), ..attempt.clone() })
        });
    }

    pub fn merge(&mut self, other: &Slot) {
        self.tables.iter_mut().zip(&other.tables).for_each(|(mine, theirs)| mine.merge(theirs));
        self.merge_slowest(other);
    }

    pub fn rename_job(&mut self, from: &str, to: &str) {
        let rows = &mut self.tables[By::Job as usize].rows;
        if let Some(row) = rows.remove(from) {
            rows.entry(to.into()).or_default().merge(&row);
        }
        for attempt in self.slowest.values_mut().filter(|attempt| attempt.job == from) {
            Arc::make_mut(attempt).job = to.into();
        }
    }

    pub fn merge_slowest(&mut self, other: &Slot) {
        for ((lateness, _), attempt) in &other.slowest {
            self.rank(*lateness, || attempt.clone());
        }
    }

    fn rank(&mut self, lateness: u64, attempt: impl FnOnce() -> Arc<Attempt>) {
        if self.slowest.len() == SLOWEST {
            if self.slowest.first_key_value().is_some_and(|((least, _), _)| *least >= lateness) {
                return;
            }
            self.slowest.pop_first();
        }
        self.arrivals += 1;
        self.slowest.insert((lateness, self.arrivals), attempt());
    }
}
