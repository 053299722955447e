//! Decides how old a row may be: the retention says, unless the index or the journal is too large.
//!
//! Then the **horizon** moves forward, a mark at a time. The journal's trim point follows from the
//! same time, so an index that is built anew reaches as far back as the others.

use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension, Params};

use crate::error::Fault;
use crate::reach::{Excess, Limits};
use crate::store::live_bytes;

/// What Kafka adds to a record that is sent by itself.
pub const RECORD_OVERHEAD: usize = 70;
/// A journal of the greatest size has this many marks at least.
const MARKS: i64 = 64;
/// How long the bodies of a run outlive it, for a retry that has just read the run.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Bound {
    max_bytes: Option<i64>,
    /// The journal's bytes so far, and up to the last mark.
    total: i64,
    marked: i64,
    horizon: i64,
    /// The horizon as it was [`GRACE`] ago or more, and the one to take its place.
    ripe: i64,
    ripening: (i64, Instant),
    /// Where the index's own size last put the horizon.
    index_cut: i64,
}

/// Rows from before these times may go.
pub(super) struct Cutoffs {
    pub rows: i64,
    pub bodies: i64,
    /// How far the needed runs, and the unpublished ones, let the horizon go.
    needed: i64,
    unpublished: i64,
}

fn number(db: &Connection, sql: &str, params: impl Params) -> Result<Option<i64>, Fault> {
    Ok(db.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
}

/// Bytes have removed the runs that ended before this time.
pub fn horizon(db: &Connection) -> Result<i64, Fault> {
    Ok(number(db, "SELECT time FROM horizon", [])?.unwrap_or(0))
}

impl Bound {
    pub fn load(db: &Connection, max_bytes: Option<u64>) -> Result<Bound, Fault> {
        let total = number(db, "SELECT bytes FROM sizes ORDER BY time DESC LIMIT 1", [])?;
        Ok(Bound {
            max_bytes: max_bytes.map(|bytes| bytes.min(i64::MAX as u64 / 4) as i64),
            total: total.unwrap_or(0),
            marked: total.unwrap_or(0),
            horizon: horizon(db)?,
            ripe: 0,
            ripening: (0, Instant::now()),
            index_cut: 0,
        })
    }

    pub fn horizon(&self) -> i64 {
        self.horizon
    }

    pub fn count(&mut self, bytes: i64) {
        self.total += bytes;
    }

    pub fn wants_mark(&self) -> bool {
        self.max_bytes.is_some_and(|max| self.total - self.marked >= max / MARKS)
    }

    pub fn mark(&mut self, db: &Connection, time: i64, offset: i64) -> Result<(), Fault> {
        self.marked = self.total;
        db.prepare_cached("INSERT OR IGNORE INTO sizes VALUES (?, ?, ?)")?
            .execute((time, offset, self.total))?;
        Ok(())
    }

    pub fn move_horizon(&mut self, db: &Connection, time: i64) -> Result<(), Fault> {
        self.horizon = self.horizon.max(time);
        db.prepare_cached("REPLACE INTO horizon VALUES (0, ?)")?.execute([self.horizon])?;
        Ok(())
    }

    /// `by_age` has the cutoffs of rows and of bodies by the retention alone. The index has read
    /// the journal up to `position`.
    pub fn cutoffs(
        &mut self,
        db: &Connection,
        limits: &Limits,
        by_age: (i64, i64),
        position: i64,
    ) -> Result<Cutoffs, Fault> {
        let time_at = |offset: i64| -> Result<i64, Fault> {
            let sql = "SELECT time FROM marks WHERE offset <= ? ORDER BY time DESC LIMIT 1";
            Ok(if offset >= position { i64::MAX } else { number(db, sql, [offset])?.unwrap_or(0) })
        };
        let unpublished = limits.unpublished_from.map_or(Ok(i64::MAX), time_at)?;
        let needed = match limits.needed.filter(|_| self.max_bytes.is_some()) {
            Some(needed) => time_at(needed.offset)?.min(needed.since),
            None => 0,
        };
        let by_bytes = self.horizon.min(needed).min(unpublished);
        if self.ripening.1.elapsed() >= GRACE {
            (self.ripe, self.ripening) = (self.ripening.0, (by_bytes, Instant::now()));
        }
        let (rows, bodies) = (by_age.0.max(by_bytes), by_age.1.max(self.ripe));
        let (rows, bodies) = (rows.min(unpublished), bodies.min(unpublished));
        Ok(Cutoffs { rows, bodies, needed, unpublished })
    }

    /// Call it once all before the cutoffs has gone. It moves the horizon if that is not enough,
    /// and says why it cannot go far enough, if so.
    pub fn enforce(
        &mut self,
        db: &Connection,
        cutoffs: &Cutoffs,
        trim_point: i64,
    ) -> Result<Option<Excess>, Fault> {
        db.prepare_cached(
            "DELETE FROM sizes WHERE time < (SELECT max(time) FROM sizes WHERE time < ifnull(
                (SELECT time FROM sizes WHERE offset > ? ORDER BY time LIMIT 1), 0x7fffffffffffffff))",
        )?
        .execute([trim_point])?;
        let Some(max) = self.max_bytes.filter(|_| cutoffs.needed > 0) else { return Ok(None) };
        let oldest = number(db, "SELECT bytes FROM sizes ORDER BY time LIMIT 1", [])?;
        let (journal, index) = (self.total - oldest.unwrap_or(0), live_bytes(db)? as i64);
        let sql = "SELECT time + 1 FROM sizes WHERE bytes >= ? ORDER BY time LIMIT 1";
        let of_journal = if journal > max { number(db, sql, [self.total - max])? } else { None };
        let of_index = self.cut_for_index(db, cutoffs.rows, index, max)?;
        let (wanted, allowed) = (of_journal.max(of_index), cutoffs.needed.min(cutoffs.unpublished));
        if let Some(time) = wanted.map(|it| it.min(allowed)).filter(|it| *it > cutoffs.rows) {
            self.index_cut = of_index.map_or(self.index_cut, |_| time);
            if time > self.horizon {
                self.move_horizon(db, time)?;
            }
        }
        // The bodies of a run that went on for long can keep the journal for twice its bound.
        let margin = max / 8;
        Ok(match wanted {
            Some(wanted) if wanted > allowed => (journal.max(index) > max + margin).then_some(
                if cutoffs.unpublished < cutoffs.needed {
                    Excess::Unpublished
                } else {
                    Excess::Needed
                },
            ),
            Some(wanted) if wanted > cutoffs.rows => None,
            _ => (index > max + margin || journal > 2 * max + margin).then_some(Excess::Unfinished),
        })
    }

    /// The horizon that should bring the index's rows within `max`, less room for free pages. The
    /// journal's newest eighth is always left, or large unfinished runs would leave no history.
    fn cut_for_index(
        &self,
        db: &Connection,
        cutoff: i64,
        index: i64,
        max: i64,
    ) -> Result<Option<i64>, Fault> {
        let excess = index - (max - max / 8);
        let are_bodies_to_go = || {
            let sql = "SELECT 1 FROM expired_holders LIMIT 1";
            Ok::<_, Fault>(self.ripe < self.index_cut && number(db, sql, [])?.is_some())
        };
        if excess <= 0 || are_bodies_to_go()? {
            return Ok(None);
        }
        let sql = "SELECT time FROM marks WHERE time >= ? ORDER BY time LIMIT 1";
        let Some(next) = number(db, sql, [cutoff])? else { return Ok(None) };
        // The marks of the first release have no sizes.
        let Some(from) = number(db, "SELECT bytes FROM sizes WHERE time = ?", [next])? else {
            return Ok(Some(next + 1));
        };
        let share = ((self.total - from) as f64 * excess as f64 / index as f64) as i64;
        let sql = "SELECT time + 1 FROM sizes WHERE bytes <= ? AND time >= ?
                   ORDER BY time DESC LIMIT 1";
        number(db, sql, [(from + share).min(self.total - max / 8), next])
    }
}
