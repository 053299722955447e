//! The table `trends`: a cell for each name in each interval, at three lengths of interval.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use duely_proto::time::SECOND;
use rusqlite::{Connection, OptionalExtension};

use super::cell::{Cell, round_down, spread};
use super::fact::{By, Fact};
use crate::error::Fault;
use crate::journal::schema::namespace_key;

const HOUR: i64 = 3600 * SECOND;
/// How many of a namespace's jobs, workers or queues have a cell of their own in one interval.
pub(super) const NAMES: usize = 500;
/// Stands for the rest. No real name has brackets.
pub(super) const OTHER: &str = "(other)";
/// About how many rows one step of a purge deletes.
const PURGE_STEP: usize = 1_000;

pub(super) struct Tier {
    pub step: i64,
    /// The longest window that it answers. Its rows go a little after that.
    pub reach: i64,
}

/// Each step is a multiple of the one before.
pub(super) const TIERS: [Tier; 3] = [
    Tier { step: 300 * SECOND, reach: 12 * HOUR },
    Tier { step: HOUR, reach: 7 * 24 * HOUR },
    Tier { step: 6 * HOUR, reach: i64::MAX },
];

/// The cells of one interval, namespace and kind of name.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub step: i64,
    pub time: i64,
    pub namespace: i64,
    pub by: By,
}

const PLACE: &str = "step = ? AND time = ? AND namespace = ? AND kind = ?";

impl Place {
    fn key(self) -> [i64; 4] {
        [self.step, self.time, self.namespace, self.by as i64]
    }

    fn with(self, name: &str) -> (i64, i64, i64, i64, &str) {
        (self.step, self.time, self.namespace, self.by as i64, name)
    }

    pub fn get(self, db: &Connection, name: &str) -> Result<Option<Vec<u8>>, Fault> {
        let sql = format!("SELECT cell FROM trends WHERE {PLACE} AND name = ?");
        Ok(db.prepare_cached(&sql)?.query_row(self.with(name), |row| row.get(0)).optional()?)
    }

    pub fn for_each(
        self,
        db: &Connection,
        mut take: impl FnMut(&str, &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut query =
            db.prepare_cached(&format!("SELECT name, cell FROM trends WHERE {PLACE}"))?;
        let mut rows = query.query(self.key())?;
        while let Some(row) = rows.next()? {
            let columns = row.get_ref(0)?.as_str().ok().zip(row.get_ref(1)?.as_blob().ok());
            let (name, cell) =
                columns.ok_or(Fault::Damaged("a trend has changed its type".into()))?;
            take(name, cell)?;
        }
        Ok(())
    }

    fn add(self, db: &Connection, name: &str, mut cell: Cell) -> Result<(), Fault> {
        if let Some(stored) = self.get(db, name)? {
            cell.merge_from(&stored)?;
        }
        let (step, time, namespace, kind, name) = self.with(name);
        db.prepare_cached("REPLACE INTO trends VALUES (?, ?, ?, ?, ?, ?)")?.execute((
            step,
            time,
            namespace,
            kind,
            name,
            cell.to_bytes(),
        ))?;
        Ok(())
    }

    /// A name that finds no room never gets any later, so a name's cell has all of its attempts.
    fn add_all(self, db: &Connection, parts: &[&Cells]) -> Result<(), Fault> {
        let mut known = HashSet::new();
        self.for_each(db, |name, _| {
            known.insert(name.to_owned());
            Ok(())
        })?;
        let mut merged = Cells::new();
        for cells in parts {
            if known.len() < NAMES {
                let mut new = Vec::from_iter(cells.iter().filter(|it| !known.contains(*it.0)));
                new.sort_unstable_by_key(|(name, cell)| (Reverse(cell.attempts()), **name));
                let room = NAMES - known.len();
                known.extend(new.into_iter().take(room).map(|(name, _)| (*name).to_owned()));
            }
            for (name, cell) in *cells {
                let name = if known.contains(*name) { name } else { OTHER };
                merged.entry(name).or_default().merge(cell);
            }
        }
        merged.into_iter().try_for_each(|(name, cell)| self.add(db, name, cell))
    }
}

type Cells<'a> = HashMap<&'a str, Cell>;

/// Facts, summed up in the shortest intervals.
#[derive(Default)]
pub(super) struct Sums<'a>(BTreeMap<(i64, &'a str), [Cells<'a>; 3]>);

impl<'a> Sums<'a> {
    pub fn add(&mut self, fact: &Fact<'a>, retention: i64) {
        let step = TIERS[0].step;
        let from = round_down(fact.ended.saturating_sub(retention).max(0), TIERS[2].step);
        spread(fact, (from, step), |time, change| {
            let tables = self.0.entry((time, fact.namespace)).or_default();
            for (cells, name) in tables.iter_mut().zip(fact.names) {
                change(cells.entry(name).or_default());
            }
        });
    }

    pub fn store(&self, db: &Connection, now: i64) -> Result<(), Fault> {
        for tier in &TIERS {
            let mut places = BTreeMap::<_, Vec<&Cells>>::new();
            for ((time, namespace), tables) in self.0.range((tier.oldest(now), "")..) {
                for (by, cells) in By::ALL.into_iter().zip(tables) {
                    let place = (round_down(*time, tier.step), *namespace, by);
                    places.entry(place).or_default().push(cells);
                }
            }
            for ((time, namespace, by), parts) in places {
                let namespace = namespace_key(namespace.as_bytes());
                Place { step: tier.step, time, namespace, by }.add_all(db, &parts)?;
            }
        }
        Ok(())
    }
}

impl Tier {
    /// The start of the oldest interval that is still of use, with one to spare.
    fn oldest(&self, now: i64) -> i64 {
        round_down(now.saturating_sub(self.reach).max(0), self.step) - self.step
    }
}

/// Moves a job's cells to its new name, under which a deleted job may have left some.
pub(super) fn rename(db: &Connection, namespace: i64, from: &str, to: &str) -> Result<(), Fault> {
    let mut next = db.prepare_cached("SELECT min(time) FROM trends WHERE step = ? AND time > ?")?;
    let mut take = db
        .prepare_cached(&format!("DELETE FROM trends WHERE {PLACE} AND name = ? RETURNING cell"))?;
    for &Tier { step, .. } in &TIERS {
        let mut place = Place { step, time: i64::MIN, namespace, by: By::Job };
        while let Some(time) = next.query_row([step, place.time], |row| row.get(0))? {
            place.time = time;
            let stored: Option<Vec<u8>> =
                take.query_row(place.with(from), |row| row.get(0)).optional()?;
            if let Some(stored) = stored {
                let mut cell = Cell::default();
                cell.merge_from(&stored)?;
                place.add(db, to, cell)?;
            }
        }
    }
    Ok(())
}

/// One step. Tells whether there may be more.
pub(super) fn purge(db: &Connection, now: i64, cutoff: i64) -> Result<bool, Fault> {
    let mut oldest = db.prepare_cached(
        "SELECT time, namespace FROM trends WHERE step = ? AND time < ? ORDER BY time LIMIT 1",
    )?;
    let mut delete =
        db.prepare_cached("DELETE FROM trends WHERE step = ? AND time = ? AND namespace = ?")?;
    let mut deleted = 0;
    for tier in &TIERS {
        let kept = tier.oldest(now).max(round_down(cutoff.max(0), tier.step));
        while deleted < PURGE_STEP
            && let Some((time, namespace)) =
                oldest.query_row([tier.step, kept], |row| row.try_into()).optional()?
        {
            deleted += delete.execute([tier.step, time, namespace])?;
        }
    }
    Ok(deleted >= PURGE_STEP)
}
