//! The attempts that are not in the histograms yet.

use duely_proto::store::JobsRenamed;
use duely_proto::time::SECOND;
use duely_proto::v1::Attempt;
use rusqlite::Connection;

use super::fact::Fact;
use super::intervals::{self, Sums};
use super::{fill, workers};
use crate::error::Fault;
use crate::journal::schema::namespace_key;

/// The log is folded when it has this many attempts, or one of this age.
const FOLD_FACTS: usize = 20_000;
const FOLD_AGE: i64 = 60 * SECOND;

pub(crate) struct Log {
    retention: i64,
    /// The facts of the open transaction, and the time of its latest batch that had one.
    open: Vec<u8>,
    time: i64,
    unfolded: usize,
}

impl Log {
    pub fn new(retention: i64) -> Log {
        Log { retention, open: Vec::new(), time: 0, unfolded: 0 }
    }

    /// `time` is when the end was journalled.
    pub fn add(&mut self, attempt: &Attempt, time: i64) {
        if let Some(fact) = Fact::of(attempt, time) {
            fact.write(&mut self.open);
            (self.time, self.unfolded) = (time, self.unfolded + 1);
        }
    }

    pub fn seal(&mut self, db: &Connection) -> Result<(), Fault> {
        if !self.open.is_empty() {
            db.prepare_cached("INSERT INTO trend_log VALUES (NULL, ?, ?)")?
                .execute((self.time, std::mem::take(&mut self.open)))?;
        }
        if self.unfolded >= FOLD_FACTS { self.fold(db) } else { Ok(()) }
    }

    fn fold(&mut self, db: &Connection) -> Result<(), Fault> {
        self.unfolded = 0;
        let (facts, mut sums) = (read(db)?, Sums::default());
        let mut latest = 0;
        Fact::read_all(&facts, |fact| {
            latest = fact.ended.max(latest);
            sums.add(&fact, self.retention);
        })?;
        // A leader's clock may have been far ahead for a while.
        sums.store(db, latest.min(crate::now()))?;
        db.prepare_cached("DELETE FROM trend_log")?.execute([])?;
        Ok(())
    }

    /// Leaves nothing in the log.
    fn flush(&mut self, db: &Connection) -> Result<(), Fault> {
        self.seal(db)?;
        self.fold(db)
    }
}

pub(super) fn read(db: &Connection) -> Result<Vec<u8>, Fault> {
    let mut query = db.prepare_cached("SELECT facts FROM trend_log")?;
    let rows = query.query_map([], |row| row.get(0))?;
    Ok(rows.collect::<Result<Vec<Vec<u8>>, _>>()?.concat())
}

/// One step of the upkeep. Tells whether there may be more.
pub(crate) fn purge(db: &Connection, log: &mut Log, now: i64) -> Result<bool, Fault> {
    let more = fill::step(db, |attempt, time| log.add(attempt, time))?;
    log.seal(db)?;
    let sql =
        "SELECT 1 FROM (SELECT time FROM trend_log ORDER BY id LIMIT 1) WHERE abs(? - time) > ?";
    if db.prepare_cached(sql)?.exists([now, FOLD_AGE])? {
        log.fold(db)?;
    }
    let cutoff = now.saturating_sub(log.retention);
    Ok(more | intervals::purge(db, now, cutoff)? | workers::purge(db, cutoff)?)
}

pub(crate) fn rename(db: &Connection, log: &mut Log, renamed: &JobsRenamed) -> Result<(), Fault> {
    log.flush(db)?;
    let namespace = namespace_key(renamed.namespace.as_bytes());
    let mut jobs = renamed.jobs.iter().filter(|job| job.from != job.to);
    jobs.try_for_each(|job| intervals::rename(db, namespace, &job.from, &job.to))
}

pub(crate) fn forget_namespace(db: &Connection, log: &mut Log, name: &str) -> Result<(), Fault> {
    log.flush(db)?;
    db.execute("DELETE FROM trends WHERE namespace = ?", [namespace_key(name.as_bytes())])?;
    db.execute("DELETE FROM served WHERE namespace = ?", [name])?;
    Ok(())
}

/// Deletes what a restore has brought. The partition had no run of its own.
pub(crate) fn forget_restored(db: &Connection, log: &mut Log) -> Result<(), Fault> {
    *log = Log::new(log.retention);
    Ok(db.execute_batch(
        "DELETE FROM trend_log; DELETE FROM trends; DELETE FROM served WHERE restored",
    )?)
}
