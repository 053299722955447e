//! What a finished run can be looked up by, besides its job, its state and its time.
//!
//! A label's runs are kept as bits, 64 ids to a row. So a label that is on millions of runs is cheap
//! to write, and to hold against another.

use std::collections::BTreeMap;

use bytes::Bytes;
use duely_proto::time::Micros;
use prost::Message;
use rusqlite::{Connection, Params, Row};

use super::packing::{COLUMNS, NEXT_COLUMN, StoredRow};
use super::schema::{SPAN_BITS, WORD_BITS};
use super::view;
use crate::error::Fault;

/// How many runs of an earlier release's index one step labels.
const FILL_STEP: usize = 1_000;

/// Stands for having had a second attempt. A run that has a [`Label`] is also filed under this,
/// under its job's key and under its state's number, so that a search can leave it out unread.
pub const RETRIED: i64 = -1;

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

/// Takes a row of `runs` that begins with [`COLUMNS`].
fn read(row: &Row) -> Result<view::RunEnded, Fault> {
    Ok(view::RunEnded::decode(StoredRow::of(row)?.ended)?)
}

/// Whether the run of such a row has every one of these labels.
pub fn has_all(row: &Row, wanted: &[i64]) -> Result<bool, Fault> {
    let own = keys_of(&read(row)?.run);
    Ok(wanted.iter().all(|label| own.contains(label)))
}

/// Runs that are to be added to `labels`, or removed from it: bits by span, label and word.
#[derive(Default)]
pub(super) struct Marks(BTreeMap<(i64, i64, i64), i64>);

impl Marks {
    pub fn add(&mut self, job: i64, ended: &view::RunEnded) {
        let (id, run) = (ended.id as i64, &ended.run);
        let mut keys = keys_of(run);
        if !keys.is_empty() {
            keys.extend([job, run.state.into()]);
            keys.extend((run.attempt_count > 1).then_some(RETRIED));
        }
        for label in keys {
            *self.0.entry((id >> SPAN_BITS, label, id >> WORD_BITS)).or_default() |= 1 << (id & 63);
        }
    }

    /// Adds them to the table, and is then empty.
    pub fn write(&mut self, db: &Connection) -> Result<(), Fault> {
        let mut set = db.prepare_cached(
            "INSERT INTO labels VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET runs = runs | ?4",
        )?;
        for ((span, label, word), runs) in std::mem::take(&mut self.0) {
            set.execute((span, label, word, runs))?;
        }
        Ok(())
    }

    pub fn erase(self, db: &Connection) -> Result<(), Fault> {
        const ROW: &str = "span = ?1 AND label = ?2 AND word = ?3";
        let mut delete =
            db.prepare_cached(&format!("DELETE FROM labels WHERE {ROW} AND runs & ~?4 = 0"))?;
        let mut clear =
            db.prepare_cached(&format!("UPDATE labels SET runs = runs & ~?4 WHERE {ROW}"))?;
        for ((span, label, word), runs) in self.0 {
            if delete.execute((span, label, word, runs))? == 0 {
                clear.execute((span, label, word, runs))?;
            }
        }
        Ok(())
    }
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
    let mut runs =
        db.prepare_cached(&format!("SELECT {COLUMNS}, job FROM runs WHERE {condition}"))?;
    let (mut rows, mut marks) = (runs.query(params)?, Marks::default());
    while let Some(row) = rows.next()? {
        marks.add(row.get(NEXT_COLUMN)?, &read(row)?);
    }
    marks.erase(db)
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
        "SELECT {COLUMNS}, job, id FROM runs WHERE id < ? ORDER BY id DESC LIMIT {FILL_STEP}"
    ))?;
    let (mut rows, mut marks, mut lowest) = (runs.query([below])?, Marks::default(), None);
    while let Some(row) = rows.next()? {
        marks.add(row.get(NEXT_COLUMN)?, &read(row)?);
        lowest = Some(row.get::<_, i64>(NEXT_COLUMN + 1)?);
    }
    marks.write(db)?;
    db.prepare_cached("UPDATE labelled SET below = ?")?.execute([lowest])?;
    Ok(lowest.is_some())
}
