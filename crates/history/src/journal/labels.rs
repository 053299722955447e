//! What a finished run can be looked up by, besides its job, its state and its time.

use bytes::Bytes;
use duely_proto::time::Micros;
use prost::Message;
use rusqlite::{Connection, Params};

use super::schema::SPAN_BITS;
use super::view;
use crate::error::Fault;

/// How many runs of an earlier release's index one step labels.
const FILL_STEP: usize = 1_000;

#[derive(Clone, Copy)]
pub enum Label<'a> {
    Key(&'a [u8]),
    /// These two have a name and a value.
    Tag(&'a [u8], &'a [u8]),
    Param(&'a [u8], &'a [u8]),
    /// It is one record for several skipped or missed instants.
    ManyInstants,
}

impl Label<'_> {
    /// Stands for the label in a column.
    pub fn key(self, namespace: &[u8]) -> i64 {
        let nothing: &[u8] = &[];
        let (kind, name, value) = match self {
            Label::Key(key) => (b'k', nothing, key),
            Label::Tag(name, value) => (b't', name, value),
            Label::Param(name, value) => (b'p', name, value),
            Label::ManyInstants => (b'i', nothing, nothing),
        };
        let (kind, length) = ([b'/', kind], (name.len() as u32).to_be_bytes());
        duely_proto::log_id(&[namespace, &kind[..], &length[..], name, value].concat()) as i64
    }
}

/// One entry of a map of strings, as protobuf encodes it.
#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

fn keys_of(run: &view::Run) -> Vec<i64> {
    let (namespace, mut keys) = (&run.namespace[..], Vec::new());
    if !run.key.is_empty() {
        keys.push(Label::Key(&run.key).key(namespace));
    }
    for tag in run.tags.iter().filter_map(|it| Entry::decode(it.clone()).ok()) {
        keys.push(Label::Tag(&tag.name, &tag.value).key(namespace));
    }
    for param in run.params.iter().filter_map(|it| Entry::decode(it.clone()).ok()) {
        keys.push(Label::Param(&param.name, &param.value).key(namespace));
    }
    if run.last_instant.is_some_and(|last| last.micros() > run.due.micros()) {
        keys.push(Label::ManyInstants.key(namespace));
    }
    keys
}

fn read(body: Vec<u8>) -> Result<view::RunEnded, Fault> {
    Ok(view::RunEnded::decode(Bytes::from(body))?)
}

/// Whether the run with this `body` in `runs` has every one of these labels.
pub fn has_all(body: Vec<u8>, wanted: &[i64]) -> Result<bool, Fault> {
    let own = keys_of(&read(body)?.run);
    Ok(wanted.iter().all(|label| own.contains(label)))
}

pub(super) fn add(db: &Connection, job: i64, ended: &view::RunEnded) -> Result<(), Fault> {
    let (id, run) = (ended.id as i64, &ended.run);
    for label in keys_of(run) {
        let row = (id >> SPAN_BITS, label, run.state, job, id, run.attempt_count, run.due.micros());
        db.prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?, ?, ?)")?
            .execute(row)?;
    }
    Ok(())
}

/// Removes the labels of the `runs` that meet a condition. All of them are in the span of `near`.
pub(super) fn remove(
    db: &Connection,
    near: i64,
    condition: &str,
    params: impl Params,
) -> Result<(), Fault> {
    let span = near >> SPAN_BITS;
    if !db.prepare_cached("SELECT 1 FROM labels WHERE span = ?")?.exists([span])? {
        return Ok(());
    }
    let mut delete = db.prepare_cached(
        "DELETE FROM labels WHERE span = ? AND label = ? AND state = ? AND job = ? AND run = ?",
    )?;
    let mut runs = db.prepare_cached(&format!("SELECT job, body FROM runs WHERE {condition}"))?;
    let mut rows = runs.query(params)?;
    while let Some(row) = rows.next()? {
        let (job, ended) = (row.get::<_, i64>(0)?, read(row.get(1)?)?);
        for label in keys_of(&ended.run) {
            delete.execute((span, label, ended.run.state, job, ended.id as i64))?;
        }
    }
    Ok(())
}

/// Notes that the runs which ended up to this time were written together with their labels.
pub(super) fn note_time(db: &Connection, time: i64) -> Result<(), Fault> {
    db.prepare_cached("UPDATE labelled SET time = ?1 WHERE time < ?1")?.execute([time])?;
    Ok(())
}

/// Set while the runs below this id may lack their labels.
pub fn missing_below(db: &Connection) -> Result<Option<i64>, Fault> {
    Ok(db.prepare_cached("SELECT below FROM labelled")?.query_row([], |row| row.get(0))?)
}

/// Labels some of the runs that an earlier release wrote. Tells whether there may be more.
pub(super) fn fill(db: &Connection) -> Result<bool, Fault> {
    let Some(below) = missing_below(db)? else { return Ok(false) };
    let mut runs = db.prepare_cached(&format!(
        "SELECT id, job, body FROM runs WHERE id < ? ORDER BY id DESC LIMIT {FILL_STEP}"
    ))?;
    let (mut rows, mut lowest) = (runs.query([below])?, None);
    while let Some(row) = rows.next()? {
        add(db, row.get(1)?, &read(row.get(2)?)?)?;
        lowest = Some(row.get::<_, i64>(0)?);
    }
    db.prepare_cached("UPDATE labelled SET below = ?")?.execute([lowest])?;
    Ok(lowest.is_some())
}
