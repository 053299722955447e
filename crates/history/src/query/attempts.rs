//! Attempts that have ended. Most are in `tasks`; a plain success is in its run's row.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use duely_proto::store::TaskSettled;
use duely_proto::v1::{Attempt, AttemptState, ListAttemptsRequest, ListAttemptsResponse};
use duely_proto::{RunId, TaskId, or_default};
use prost::Message;
use rusqlite::Connection;

use super::{PAGE_BYTES, Page, decode, page_size, token};
use crate::Result;
use crate::error::Fault;
use crate::journal::packing::{COLUMNS, StoredRow};
use crate::journal::schema::{job_key, namespace_key, zone_ids};

/// The attempts that a run had when it ended in the batch of this time, though it may have been
/// retried since.
pub(super) fn at_end(
    db: &Connection,
    (run, time): (RunId, i64),
    limit: usize,
) -> Result<Vec<Attempt>, Fault> {
    // Times are compared only if they must be, since two leaders' clocks may differ.
    let mut same_end = db.prepare_cached("SELECT 1 FROM runs WHERE id = ? AND time = ?")?;
    of_run(db, run, if same_end.exists([run.0 as i64, time])? { i64::MAX } else { time }, limit)
}

pub(super) fn of_run(
    db: &Connection,
    run: RunId,
    until: i64,
    limit: usize,
) -> Result<Vec<Attempt>, Fault> {
    let mut ended_by = db.prepare_cached("SELECT 1 FROM runs WHERE id = ? AND time <= ?")?;
    let has_ended = until == i64::MAX || ended_by.exists([run.0 as i64, until])?;
    let mut attempts = Vec::from_iter(if has_ended { in_run_row(db, run)? } else { None });
    let mut latest = db.prepare_cached(
        "SELECT body FROM tasks WHERE run = ? AND number > 0 AND time <= ? ORDER BY id DESC",
    )?;
    let mut rows = latest.query([run.0 as i64, until])?;
    while attempts.len() < limit
        && let Some(row) = rows.next()?
    {
        attempts.extend(decode::<TaskSettled>(row, 0)?.attempt);
    }
    attempts.truncate(limit);
    attempts.reverse();
    Ok(attempts)
}

pub(super) fn latest(
    db: &Connection,
    run: RunId,
    tasks: Vec<TaskId>,
) -> Result<BTreeMap<TaskId, Attempt>, Fault> {
    let mut latest = db.prepare_cached(
        "SELECT body FROM tasks WHERE run = ? AND task = ? AND number > 0
                 ORDER BY number DESC LIMIT 1",
    )?;
    let mut found = BTreeMap::new();
    for task in tasks {
        let attempt = match latest.query((run.0 as i64, task.0 as i64))?.next()? {
            Some(row) => decode::<TaskSettled>(row, 0)?.attempt,
            None if task == TaskId::MIN => in_run_row(db, run)?,
            None => None,
        };
        found.extend(attempt.map(|attempt| (task, attempt)));
    }
    Ok(found)
}

pub(super) fn of_tasks(
    db: &Connection,
    run: RunId,
    tasks: RangeInclusive<TaskId>,
    limit: usize,
) -> Result<Page<(TaskId, Attempt), TaskId>, Fault> {
    let mut page = Page { rows: Vec::new(), next: None };
    if tasks.contains(&TaskId::MIN) {
        page.rows.extend(in_run_row(db, run)?.map(|attempt| (TaskId::MIN, attempt)));
    }
    let mut in_order = db.prepare_cached(
        "SELECT task, body FROM tasks WHERE run = ? AND task BETWEEN ? AND ? AND number > 0
                 ORDER BY task",
    )?;
    let signed = |task: &TaskId| i64::try_from(task.0).unwrap_or(i64::MAX);
    let mut rows = in_order.query((run.0 as i64, signed(tasks.start()), signed(tasks.end())))?;
    let (mut count, mut bytes) = (page.rows.len(), 0);
    while let Some(row) = rows.next()? {
        let task = TaskId(row.get::<_, i64>(0)? as u64);
        if page.rows.last().is_none_or(|(last, _)| *last != task) {
            if count >= limit || bytes >= PAGE_BYTES {
                page.next = Some(task);
                break;
            }
            count += 1;
        }
        let attempt = decode::<TaskSettled>(row, 1)?.attempt.unwrap_or_default();
        bytes += attempt.encoded_len();
        page.rows.push((task, attempt));
    }
    page.rows.sort_by_key(|(task, attempt)| (*task, attempt.number));
    Ok(page)
}

pub(super) fn list(
    db: &Connection,
    request: &ListAttemptsRequest,
    below: Key,
) -> Result<ListAttemptsResponse, Fault> {
    let (namespace, job) = (or_default(&request.namespace).as_bytes(), request.job.as_bytes());
    let mut search = Search {
        namespace: namespace_key(namespace),
        job: (!job.is_empty()).then(|| job_key(namespace, job)),
        below,
        limit: page_size(request.limit),
        best: BTreeMap::new(),
    };
    let states: Vec<i32> = (1..)
        .take_while(|state| AttemptState::try_from(*state).is_ok())
        .filter(|state| request.states.is_empty() || request.states.contains(state))
        .collect();
    states.iter().try_for_each(|state| search.in_tasks(db, *state))?;
    if states.contains(&AttemptState::Succeeded.into()) {
        search.in_runs(db)?;
    }
    search.page(db)
}

pub(super) fn in_run_row(db: &Connection, run: RunId) -> Result<Option<Attempt>, Fault> {
    let mut own =
        db.prepare_cached(&format!("SELECT {COLUMNS} FROM runs WHERE id = ? AND settled NOTNULL"))?;
    own.query([run.0 as i64])?.next()?.map_or(Ok(None), |row| StoredRow::of(row)?.attempt())
}

/// Orders attempts: time, run, task, number.
type Key = [i64; 4];

/// Finds the highest keys below a page token, and one more to tell whether the list goes on.
struct Search {
    namespace: i64,
    job: Option<i64>,
    below: Key,
    limit: usize,
    /// With each its row in `tasks`, if it has one.
    best: BTreeMap<Key, Option<i64>>,
}

impl Search {
    /// The column that narrows the search, and its value.
    fn owner(&self) -> (&'static str, i64) {
        self.job.map_or(("namespace", self.namespace), |job| ("job", job))
    }

    fn offer(&mut self, key: Key, row: Option<i64>) {
        self.best.insert(key, row);
        if self.best.len() > self.limit + 1 {
            self.best.pop_first();
        }
    }

    fn in_tasks(&mut self, db: &Connection, state: i32) -> Result<(), Fault> {
        let ((column, owner), [time, run, task, number]) = (self.owner(), self.below);
        let mut latest = db.prepare_cached(&format!(
            "SELECT time, run, task, number, id FROM tasks
             WHERE {column} = ? AND state = ? AND (time, run, task, number) < (?, ?, ?, ?)
             ORDER BY time DESC, run DESC, task DESC, number DESC LIMIT ?"
        ))?;
        let mut rows =
            latest.query((owner, state, time, run, task, number, self.limit as i64 + 1))?;
        while let Some(row) = rows.next()? {
            self.offer([row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?], row.get(4)?);
        }
        Ok(())
    }

    /// Goes through the zones, the most recent first, until none can hold a better attempt.
    fn in_runs(&mut self, db: &Connection) -> Result<(), Fault> {
        let (column, owner) = self.owner();
        let mut recent = db.prepare_cached(
            "SELECT zone, last_time FROM zones INDEXED BY zones_by_recency
             WHERE namespace = ? AND first_time <= ? ORDER BY last_time DESC",
        )?;
        let mut in_zone = db.prepare_cached(&format!(
            "SELECT time, id FROM runs WHERE {column} = ? AND id BETWEEN ? AND ? AND settled NOTNULL"
        ))?;
        let mut zones = recent.query((self.namespace, self.below[0]))?;
        while let Some(zone) = zones.next()? {
            let last_time: i64 = zone.get(1)?;
            let worst = self.best.keys().next().filter(|_| self.best.len() > self.limit);
            if worst.is_some_and(|worst| worst[0] > last_time) {
                break;
            }
            let (low, high) = zone_ids(zone.get(0)?);
            let mut rows = in_zone.query((owner, low, high))?;
            while let Some(row) = rows.next()? {
                let key = [row.get(0)?, row.get(1)?, 0, 1];
                if key < self.below {
                    self.offer(key, None);
                }
            }
        }
        Ok(())
    }

    fn page(self, db: &Connection) -> Result<ListAttemptsResponse, Fault> {
        let mut by_row = db.prepare_cached("SELECT body FROM tasks WHERE id = ?")?;
        let (mut page, mut bytes, mut last) = (ListAttemptsResponse::default(), 0, self.below);
        for (key, row) in self.best.into_iter().rev() {
            if page.attempts.len() == self.limit || bytes >= PAGE_BYTES {
                page.next_page = token(last);
                break;
            }
            let attempt = match row {
                None => in_run_row(db, RunId(key[1] as u64))?,
                Some(id) => match by_row.query([id])?.next()? {
                    Some(row) => decode::<TaskSettled>(row, 0)?.attempt,
                    None => None,
                },
            };
            (bytes, last) = (bytes + attempt.as_ref().map_or(0, Message::encoded_len), key);
            page.attempts.extend(attempt);
        }
        Ok(page)
    }
}
