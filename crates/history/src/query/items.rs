//! The items of a map run, and their outcomes.

use std::ops::Range;

use duely_proto::bodies::has_reference;
use duely_proto::store::TaskSettled;
use duely_proto::v1::{AttemptState, RunState};
use duely_proto::wire::{Items, Phase};
use duely_proto::{RunId, TaskId};
use rusqlite::Connection;
use serde_json::value::RawValue;

use super::{bodies, decode};
use crate::Result;
use crate::error::{Error, Fault};

/// A block of outcome lines ends once it is this long.
const BLOCK: usize = 256 << 10;

pub(super) fn ranges(
    db: &Connection,
    run: RunId,
    ranges: Vec<(u64, Range<u32>)>,
    max_bytes: usize,
) -> Result<Vec<Vec<String>>, Fault> {
    let (mut all, mut bytes, mut last) = (Vec::new(), 0, None::<(u64, Items)>);
    for (list, range) in ranges {
        let mut items = Vec::new();
        for number in range {
            let holds = |(of, chunk): &(u64, Items)| *of == list && at(chunk, number).is_some();
            if !last.as_ref().is_some_and(holds) {
                last = chunk(db, run, list, number)?.ok().map(|chunk| (list, chunk));
            }
            let item = last.as_ref().and_then(|(_, chunk)| at(chunk, number));
            let Some(item) = item.filter(|_| bytes < max_bytes) else { break };
            bytes += item.len();
            items.push(item.clone());
        }
        all.push(items);
        if bytes >= max_bytes {
            break;
        }
    }
    Ok(all)
}

/// Item number `item` of a list, if this chunk of the list holds it.
fn at(chunk: &Items, item: u32) -> Option<&String> {
    chunk.items.get(item.checked_sub(chunk.first)? as usize)
}

pub(super) fn chunk(
    db: &Connection,
    run: RunId,
    list: u64,
    item: u32,
) -> Result<Result<Items>, Fault> {
    let mut holder = db.prepare_cached(
        "SELECT body FROM items WHERE run = ? AND list = ? AND first <= ?
         ORDER BY first DESC LIMIT 1",
    )?;
    let mut rows = holder.query((run.0 as i64, list as i64, item))?;
    let chunk = rows.next()?.map(|row| decode::<Items>(row, 0)).transpose()?;
    let holds = |chunk: &Items| at(chunk, item).is_some();
    Ok(chunk.filter(holds).ok_or_else(|| Error::Missing(format!("item {item} of run {run}"))))
}

#[derive(Clone, Copy)]
pub(super) struct Map {
    pub run: RunId,
    pub stage: usize,
    pub list: u64,
    pub items: u32,
    pub batch: u32,
}

/// The outcome of one map task. It is kept between blocks, since a large one fills many.
pub(super) struct Results {
    index: u32,
    succeeded: bool,
    /// One for each of the task's items. There are none unless an attempt succeeded.
    of_items: Vec<Box<RawValue>>,
}

impl Map {
    /// Lines from item `from` on, within one chunk, and the item after them. `last` holds the
    /// outcome of the task that was read last.
    pub fn block(
        &self,
        db: &Connection,
        from: u32,
        last: &mut Option<Results>,
    ) -> Result<Result<(String, u32)>, Fault> {
        let chunk = match chunk(db, self.run, self.list, from)? {
            Ok(chunk) => chunk,
            Err(missing) => return Ok(Err(missing)),
        };
        let (batch, mut next, mut lines) = (self.batch.max(1), from, String::new());
        while let Some(item) = at(&chunk, next).filter(|_| next < self.items && lines.len() < BLOCK)
        {
            let results = match last.take().filter(|results| results.index == next / batch) {
                Some(results) => results,
                None => match self.results(db, next)? {
                    Ok(results) => results,
                    Err(missing) => return Ok(Err(missing)),
                },
            };
            let Results { succeeded, of_items, .. } = last.insert(results);
            let state = if *succeeded { "succeeded" } else { "failed" };
            let result = of_items.get((next % batch) as usize).map_or("null", |raw| raw.get());
            lines.push_str(r#"{"item":"#);
            push_on_one_line(&mut lines, item);
            lines.extend([r#","state":""#, state, r#"","result":"#]);
            push_on_one_line(&mut lines, result);
            lines.push_str("}\n");
            next += 1;
        }
        Ok(Ok((lines, next)))
    }

    /// Those of the task that has this item.
    fn results(&self, db: &Connection, item: u32) -> Result<Result<Results>, Fault> {
        let index = item / self.batch.max(1);
        let task = TaskId::new(self.stage, Phase::Map, index);
        let mut latest = db.prepare_cached(
            "SELECT body FROM tasks INDEXED BY tasks_in_order WHERE run = ? AND task = ?
             ORDER BY id DESC LIMIT 1",
        )?;
        let mut rows = latest.query((self.run.0 as i64, task.0 as i64))?;
        let Some(row) = rows.next()? else {
            let what = format!("the outcome of item {item} of run {}", self.run);
            return Ok(Err(Error::Missing(what)));
        };
        let settled: TaskSettled = decode(row, 0)?;
        let succeeded = settled.state() == RunState::Succeeded;
        let attempt = settled.attempt.filter(|it| it.state() == AttemptState::Succeeded);
        let result = match attempt.map(|attempt| attempt.result).unwrap_or_default() {
            result if has_reference(&result) => bodies::expand(db, self.run, &result)?,
            result => Ok(result),
        };
        Ok(result.map(|result| {
            let of_items = match self.batch {
                0 | 1 => serde_json::from_str(&result).into_iter().collect(),
                _ => serde_json::from_str(&result).unwrap_or_default(),
            };
            Results { index, succeeded, of_items }
        }))
    }
}

/// In JSON, a line break can only be white space.
fn push_on_one_line(lines: &mut String, json: &str) {
    lines.extend(json.split(['\n', '\r']));
}
