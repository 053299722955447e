//! How a row of `runs` holds its `RunEnded`, and the `TaskSettled` of a plain success.
//!
//! Runs with neighbouring ids differ in little but the last digits of their times. So each zone has
//! a sample, made from its first finished run, and LZ4 stores only how a row differs from that.
//!
//! A packed `body` is a zero byte, the two messages' lengths as varints, and an LZ4 block of both.
//! `settled` is then 1 or NULL. A row of the first release has one message in each of the columns.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bytes::Bytes;
use duely_proto::store::{RunEnded, RunHead, StoredProgress, StoredRun, StoredStage, TaskSettled};
use duely_proto::v1::{Attempt, Run};
use lz4_flex::block::{
    compress_into_with_dict, decompress_into_with_dict, get_maximum_output_size,
};
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use rusqlite::{Connection, OptionalExtension, Row};

use super::schema::{ZONE_BITS, zone_ids};
use crate::error::Fault;

/// What a query of `runs` must select first, for [`StoredRow::of`].
pub const COLUMNS: &str = "body, settled, (SELECT data FROM samples WHERE zone = runs.id >> 9)";
const _: () = assert!(ZONE_BITS == 9);
/// The place of the column after those.
pub const NEXT_COLUMN: usize = 3;

/// No protobuf message begins with it.
const PACKED: u8 = 0;
/// LZ4 cannot pack more than this many bytes into one.
const BEST_RATIO: u64 = 255;

/// A row's two messages, encoded.
pub struct StoredRow {
    pub ended: Bytes,
    pub settled: Option<Bytes>,
}

impl StoredRow {
    pub fn of(row: &Row) -> Result<StoredRow, Fault> {
        let damaged = || Fault::Damaged("a stored run does not unpack".into());
        let blob = |column| row.get_ref(column)?.as_blob_or_null().map_err(|_| damaged());
        let body = blob(0)?.ok_or_else(damaged)?;
        let [PACKED, packed @ ..] = body else {
            let settled = blob(1)?.map(Bytes::copy_from_slice);
            return Ok(StoredRow { ended: Bytes::copy_from_slice(body), settled });
        };
        let (mut packed, sample) = (packed, blob(2)?.ok_or_else(damaged)?);
        let (first, second) = (decode_varint(&mut packed)?, decode_varint(&mut packed)?);
        let length = first.checked_add(second).filter(|it| *it <= body.len() as u64 * BEST_RATIO);
        let mut both = vec![0; length.ok_or_else(damaged)? as usize];
        if decompress_into_with_dict(packed, &mut both, sample).ok() != Some(both.len()) {
            return Err(damaged());
        }
        let mut ended = Bytes::from(both);
        let settled = (second > 0).then(|| ended.split_off(first as usize));
        Ok(StoredRow { ended, settled })
    }

    pub fn ended(&self) -> Result<RunEnded, Fault> {
        Ok(RunEnded::decode(&self.ended[..])?)
    }

    pub fn settled(&self) -> Result<Option<TaskSettled>, Fault> {
        Ok(self.settled.as_deref().map(TaskSettled::decode).transpose()?)
    }

    pub fn attempt(&self) -> Result<Option<Attempt>, Fault> {
        Ok(self.settled()?.and_then(|settled| settled.attempt))
    }
}

/// Packs rows. It must not outlive its transaction, since a purge may delete the samples it knows.
#[derive(Default)]
pub struct Packer {
    samples: HashMap<i64, Vec<u8>>,
    both: Vec<u8>,
    body: Vec<u8>,
}

impl Packer {
    /// Gives the columns `body` and `settled` of a run.
    pub fn pack(
        &mut self,
        db: &Connection,
        id: i64,
        (ended, settled): (&[u8], Option<&[u8]>),
    ) -> Result<(&[u8], Option<bool>), Fault> {
        let (Packer { samples, both, body }, second) = (self, settled.unwrap_or_default());
        let sample = match samples.entry(id >> ZONE_BITS) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(find_sample(db, id >> ZONE_BITS, ended, second)?),
        };
        both.clear();
        both.extend_from_slice(ended);
        both.extend_from_slice(second);
        body.clear();
        body.push(PACKED);
        encode_varint(ended.len() as u64, body);
        encode_varint(second.len() as u64, body);
        let start = body.len();
        body.resize(start + get_maximum_output_size(both.len()), 0);
        let length = compress_into_with_dict(both, &mut body[start..], sample);
        Ok((&body[..start + length.expect("there is room for the worst")], settled.map(|_| true)))
    }
}

/// The zone's sample. If it has none yet, this run gives it one.
fn find_sample(db: &Connection, zone: i64, ended: &[u8], settled: &[u8]) -> Result<Vec<u8>, Fault> {
    let mut stored = db.prepare_cached("SELECT data FROM samples WHERE zone = ?")?;
    if let Some(sample) = stored.query_row([zone], |row| row.get(0)).optional()? {
        return Ok(sample);
    }
    let ended = outline_of_run(RunEnded::decode(ended).unwrap_or_default());
    let settled = outline_of_attempt(TaskSettled::decode(settled).unwrap_or_default());
    let sample = [ended.encode_to_vec(), settled.encode_to_vec()].concat();
    db.prepare_cached("INSERT INTO samples VALUES (?, ?)")?.execute((zone, &sample))?;
    Ok(sample)
}

/// A sample outlives its run, so it has names, counts and times, and none of a user's values.
fn outline_of_run(RunEnded { id, run, remains, key_expires_us }: RunEnded) -> RunEnded {
    let run = run.map(|run| Run {
        id: run.id,
        namespace: run.namespace,
        job: run.job,
        version: run.version,
        state: run.state,
        trigger: run.trigger,
        queue: run.queue,
        due: run.due,
        started: run.started,
        ended: run.ended,
        params: run.params.into_keys().map(|name| (name, String::new())).collect(),
        attempt_count: run.attempt_count,
        ..Run::default()
    });
    let stage = |stage: &StoredStage| StoredStage {
        mode: stage.mode,
        opened: stage.opened,
        tasks: stage.tasks,
        fresh: stage.fresh,
        since_us: stage.since_us,
        batch: stage.batch,
        ..StoredStage::default()
    };
    let remains = remains.map(|remains| StoredRun {
        head: remains.head.map(|head| RunHead { extras: None, ..head }),
        progress: remains.progress.map(|progress| StoredProgress {
            since_us: progress.since_us,
            started_us: progress.started_us,
            most_attempts: progress.most_attempts,
            stages: progress.stages.iter().take(1).map(stage).collect(),
            ..StoredProgress::default()
        }),
        ..StoredRun::default()
    });
    RunEnded { id, run, remains, key_expires_us }
}

fn outline_of_attempt(TaskSettled { run, state, attempt, .. }: TaskSettled) -> TaskSettled {
    let attempt = attempt.map(|attempt| Attempt {
        run: attempt.run,
        task: attempt.task,
        number: attempt.number,
        state: attempt.state,
        worker: attempt.worker,
        namespace: attempt.namespace,
        job: attempt.job,
        queue: attempt.queue,
        due: attempt.due,
        offered: attempt.offered,
        received: attempt.received,
        started: attempt.started,
        ended: attempt.ended,
        via_topic: attempt.via_topic,
        ..Attempt::default()
    });
    TaskSettled { run, state, attempt, ..TaskSettled::default() }
}

/// Deletes a zone's sample, unless a run of any namespace is left there.
pub fn drop_unused_sample(db: &Connection, zone: i64) -> Result<(), Fault> {
    let (low, high) = zone_ids(zone);
    db.prepare_cached(
        "DELETE FROM samples WHERE zone = ?
         AND NOT EXISTS (SELECT 1 FROM runs WHERE id BETWEEN ? AND ?)",
    )?
    .execute([zone, low, high])?;
    Ok(())
}
