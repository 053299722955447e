//! Finished runs.

use duely_proto::RunId;
use duely_proto::store::RunEnded;
use duely_proto::time::timestamp;
use duely_proto::v1::{Run, RunBrief, RunFilter, RunState};
use prost::Message;
use rusqlite::Connection;

use super::search::Search;
use super::{PAGE_BYTES, Page};
use crate::error::Fault;
use crate::journal::labels::Label;
use crate::journal::packing::{COLUMNS, StoredRow};
use crate::journal::schema::job_key;

pub(super) fn get(db: &Connection, id: RunId) -> Result<Option<RunEnded>, Fault> {
    let mut run = db.prepare_cached(&format!("SELECT {COLUMNS} FROM runs WHERE id = ?"))?;
    run.query([id.0 as i64])?.next()?.map(|row| StoredRow::of(row)?.ended()).transpose()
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
        let ended = StoredRow::of(row)?.ended()?;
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

/// Of the runs after `newer_than` that are wanted, the newest that succeeded, or else the newest.
/// Every wanted run passes the filter, but for a record of many instants that begins too early.
pub(super) fn best(
    db: &Connection,
    (namespace, filter): (&str, &RunFilter),
    newer_than: RunId,
    is_wanted: impl Fn(&Run) -> bool,
) -> Result<Option<Run>, Fault> {
    let newest = |search: Search| -> Result<Option<(u64, Run)>, Fault> {
        let mut found = None;
        search.each(db, |row| {
            let RunEnded { id, run, .. } = StoredRow::of(row)?.ended()?;
            if id > newer_than.0 {
                found = run.filter(|run| is_wanted(run)).map(|run| (id, run));
            }
            Ok(id > newer_than.0 && found.is_none())
        })?;
        Ok(found)
    };
    let search = |filter: RunFilter| Search::new(namespace, &filter, RunId::MAX);
    let succeeded = RunFilter { states: vec![RunState::Succeeded.into()], ..filter.clone() };
    if let Some((_, run)) = newest(search(succeeded))? {
        return Ok(Some(run));
    }
    let mut found = Vec::from_iter(newest(search(filter.clone()))?);
    if filter.since.is_some() {
        let earlier = search(RunFilter { since: None, ..filter.clone() });
        found.extend(newest(earlier.with(Label::ManyInstants.key(namespace.as_bytes())))?);
    }
    Ok(found.into_iter().max_by_key(|(id, _)| *id).map(|(_, run)| run))
}

/// The newest `limit` runs that a search finds.
pub(super) fn briefs(
    db: &Connection,
    search: &Search,
    limit: usize,
) -> Result<Vec<RunBrief>, Fault> {
    let mut found = Vec::new();
    search.each(db, |row| {
        let Run { id, state, due, .. } = StoredRow::of(row)?.ended()?.run.unwrap_or_default();
        found.push(RunBrief { id, state, due });
        Ok(found.len() < limit)
    })?;
    Ok(found)
}
