//! When the stages of a run began and ended, by their attempts.

use duely_proto::store::TaskSettled;
use duely_proto::time::{Timestamp, timestamp};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};
use rusqlite::Connection;

use super::attempts::in_run_row;
use super::decode;
use crate::error::Fault;

/// What the ended attempts of one stage say of its times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StageTimes {
    /// When its first task started: since it was last retried by hand, if it ever was.
    pub started: Option<Timestamp>,
    /// That task has ended, so an attempt of it that is running is a new start.
    pub first_task_has_ended: bool,
    /// When the last of its attempts or tasks ended.
    pub ended: Option<Timestamp>,
}

pub(super) fn times(db: &Connection, run: RunId, stage: usize) -> Result<StageTimes, Fault> {
    let first = |stage| TaskId::new(stage, Phase::Main, 0).0 as i64;
    let (first_task, last_row): (Option<i64>, Option<i64>) = db
        .prepare_cached(
            "SELECT min(task), max(id) FROM tasks INDEXED BY tasks_in_order
             WHERE run = ? AND task >= ? AND task < ?",
        )?
        .query_row([run.0 as i64, first(stage), first(stage + 1)], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })?;
    let (Some(first_task), Some(last_row)) = (first_task, last_row) else {
        let only = if stage == 0 { in_run_row(db, run)? } else { None };
        return Ok(only.map_or_else(StageTimes::default, |attempt| StageTimes {
            started: attempt.started,
            first_task_has_ended: true,
            ended: attempt.ended,
        }));
    };

    let mut times = StageTimes::default();
    let mut latest = db.prepare_cached(
        "SELECT body FROM tasks INDEXED BY tasks_in_order WHERE run = ? AND task = ?
         ORDER BY id DESC",
    )?;
    let (mut rows, mut is_latest) = (latest.query([run.0 as i64, first_task])?, true);
    while let Some(row) = rows.next()? {
        let settled: TaskSettled = decode(row, 0)?;
        if settled.state().is_final() && times.started.is_some() {
            break;
        }
        times.first_task_has_ended |= std::mem::take(&mut is_latest) && settled.state().is_final();
        times.started = settled.attempt.and_then(|attempt| attempt.started).or(times.started);
    }
    if let Some(row) =
        db.prepare_cached("SELECT body, time FROM tasks WHERE id = ?")?.query([last_row])?.next()?
    {
        let ended = decode::<TaskSettled>(row, 0)?.attempt.and_then(|attempt| attempt.ended);
        times.ended = ended.or(Some(timestamp(row.get(1)?)));
    }
    Ok(times)
}
