//! Finished runs.

use duely_proto::RunId;
use duely_proto::store::RunEnded;
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{RunBrief, RunFilter};
use prost::Message;
use rusqlite::Connection;

use super::{PAGE_BYTES, Page, decode};
use crate::error::Fault;
use crate::journal::schema::{ZONE_BITS, job_key, namespace_key, state_bit, zone_ids};

pub(super) fn get(db: &Connection, id: RunId) -> Result<Option<RunEnded>, Fault> {
    let mut run = db.prepare_cached("SELECT body FROM runs WHERE id = ?")?;
    run.query([id.0 as i64])?.next()?.map(|row| decode(row, 0)).transpose()
}

pub(super) fn list(
    db: &Connection,
    search: &Search,
    before: RunId,
    limit: usize,
) -> Result<Page<RunEnded, RunId>, Fault> {
    let (mut page, mut bytes, mut last) = (Page { rows: Vec::new(), next: None }, 0, before);
    search.each(db, |row| {
        if page.rows.len() >= limit || bytes >= PAGE_BYTES {
            page.next = Some(last);
            return Ok(false);
        }
        let ended: RunEnded = decode(row, 0)?;
        (bytes, last) = (bytes + ended.encoded_len(), RunId(ended.id));
        page.rows.push(ended);
        Ok(true)
    })?;
    Ok(page)
}

pub(super) fn recent(
    db: &Connection,
    namespace: &str,
    jobs: &[String],
    count: u32,
) -> Result<Vec<Vec<RunBrief>>, Fault> {
    let mut latest =
        db.prepare_cached("SELECT id, state, due FROM runs WHERE job = ? ORDER BY id DESC")?;
    let of_job = |job: &String| {
        let briefs = latest.query_map([job_key(namespace.as_bytes(), job.as_bytes())], |row| {
            let id = RunId(row.get::<_, i64>(0)? as u64).to_string();
            Ok(RunBrief { id, state: row.get(1)?, due: Some(timestamp(row.get(2)?)) })
        })?;
        Ok(briefs.take(count as usize).collect::<Result<_, _>>()?)
    };
    jobs.iter().map(of_job).collect()
}

/// A filter, in the terms of the tables.
pub(super) struct Search {
    namespace: i64,
    job: Option<i64>,
    states: i64,
    attempts: u32,
    since: i64,
    until: i64,
    highest: i64,
}

impl Search {
    pub fn new(namespace: &str, filter: &RunFilter, before: RunId) -> Search {
        let (namespace, job) = (namespace.as_bytes(), filter.job.as_bytes());
        Search {
            namespace: namespace_key(namespace),
            job: (!job.is_empty()).then(|| job_key(namespace, job)),
            states: filter.states.iter().map(|s| state_bit(*s)).reduce(|a, b| a | b).unwrap_or(-1),
            attempts: filter.min_attempts,
            since: filter.since.map_or(i64::MIN, |time| time.micros()),
            until: filter.until.map_or(i64::MAX, |time| time.micros()),
            highest: before.0.try_into().map_or(i64::MAX, |before: i64| before - 1),
        }
    }

    /// Shows each matching row to `visit`, until that returns false.
    fn each(
        &self,
        db: &Connection,
        mut visit: impl FnMut(&rusqlite::Row) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        let Search { namespace, job, states, attempts, since, until, mut highest } = *self;
        let mut next_zone = db.prepare_cached(
            "SELECT zone FROM zones WHERE namespace = ? AND zone <= ? AND states & ?
             AND attempts >= ? AND last_due >= ? AND first_due <= ? ORDER BY zone DESC LIMIT 1",
        )?;
        let mut in_zone = db.prepare_cached(&format!(
            "SELECT body FROM runs WHERE {} = ? AND id BETWEEN ? AND ? AND (1 << state) & ?
             AND attempts >= ? AND due BETWEEN ? AND ? ORDER BY id DESC",
            if job.is_some() { "job" } else { "namespace" }
        ))?;
        loop {
            // A job that seldom runs leaps over the zones between its runs.
            if let Some(job) = job {
                let latest: Option<i64> = db
                    .prepare_cached("SELECT max(id) FROM runs WHERE job = ? AND id <= ?")?
                    .query_row((job, highest), |row| row.get(0))?;
                let Some(latest) = latest else { return Ok(()) };
                highest = latest;
            }
            let mut zones = next_zone.query((
                namespace,
                highest >> ZONE_BITS,
                states,
                attempts,
                since,
                until,
            ))?;
            let Some(zone) = zones.next()? else { return Ok(()) };
            let (low, high) = zone_ids(zone.get(0)?);
            let owner = job.unwrap_or(namespace);
            let mut rows =
                in_zone.query((owner, low, high.min(highest), states, attempts, since, until))?;
            while let Some(row) = rows.next()? {
                if !visit(row)? {
                    return Ok(());
                }
            }
            highest = low - 1;
        }
    }
}
