//! Lateness, durations, outcomes and load by job, worker and queue, over the whole retention.
//!
//! Each commit of the index appends its attempts to a log, in one row. Every so often the log is
//! folded into histograms, at three lengths of interval. So a commit costs the same however many
//! jobs it touches, and a query reads a few hundred intervals and a short log.

mod cell;
mod fact;
mod fill;
mod intervals;
mod log;
mod question;
mod report;
mod source;
pub(crate) mod workers;

pub(crate) use log::{Log, forget_namespace, forget_restored, purge, rename};
pub use question::Present;
pub(crate) use question::Question;
pub(crate) use report::report;

/// `trends` is ordered by time, so that folding and purging each touch a few pages.
pub(crate) const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS trend_log (id INTEGER PRIMARY KEY, time INTEGER, facts BLOB);
    CREATE TABLE IF NOT EXISTS trends (
        step INTEGER, time INTEGER, namespace INTEGER, kind INTEGER, name TEXT, cell BLOB,
        PRIMARY KEY (step, time, namespace, kind, name)) WITHOUT ROWID;

    CREATE TABLE IF NOT EXISTS served (
        id INTEGER, since INTEGER, until INTEGER, namespace TEXT, name TEXT, queue TEXT,
        slots INTEGER, restored INTEGER, PRIMARY KEY (id, since)) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS served_by_end ON served (until);

    -- The tasks whose running attempts have given their slots back.
    CREATE TABLE IF NOT EXISTS detached (
        run INTEGER, task INTEGER, PRIMARY KEY (run, task)) WITHOUT ROWID;

    -- The rows up to this time and these ids came before the index had trends.
    CREATE TABLE IF NOT EXISTS trend_fill (
        id INTEGER PRIMARY KEY, time INTEGER, runs INTEGER, tasks INTEGER);
    INSERT OR IGNORE INTO trend_fill VALUES (0,
        max(coalesce((SELECT max(last_time) FROM zones), 0),
            coalesce((SELECT time FROM tasks ORDER BY id DESC LIMIT 1), 0)),
        coalesce((SELECT max(id) FROM runs), 0), coalesce((SELECT max(id) FROM tasks), 0));";
