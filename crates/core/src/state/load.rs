//! Building a state from a snapshot's chunks, at a master's start and in a restore alike.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::snapshot_entry::Kind;
use duely_proto::store::{SnapshotChunk, SnapshotEntry, SnapshotHeader, StoredJob, StoredWorker};
use prost::Message;

use super::apply_runs::add_run;
use super::definition::Definition;
use super::ids::{JobId, Name};
use super::job::{Cursor, Job};
use super::partial::Partial;
use super::root::State;
use super::run::Run;
use super::version::Version;
use crate::time::Time;

/// What is wrong with a snapshot.
type Fault = &'static str;

/// Adds the next chunk's entries to the state. A chunk seen before is ignored.
pub(crate) fn load_chunk(
    state: &mut State,
    partial: &mut Partial,
    chunk: &SnapshotChunk,
) -> Result<(), Fault> {
    if chunk.index < partial.next_chunk {
        return Ok(());
    } else if chunk.index > partial.next_chunk {
        return Err("a chunk is missing");
    } else if partial.is_whole {
        return Err("a chunk follows its last");
    }
    partial.next_chunk += 1;
    let mut bytes = std::mem::take(&mut partial.bytes);
    bytes.extend(&chunk.piece);
    let mut rest = &bytes[..];
    loop {
        let mut body = rest;
        let length = prost::decode_length_delimiter(&mut body).ok();
        let Some((entry, after)) = length.and_then(|at| body.split_at_checked(at)) else { break };
        let kind = SnapshotEntry::decode(entry).ok().and_then(|entry| entry.kind);
        take(state, partial, kind.ok_or("an entry does not decode")?)?;
        rest = after;
    }
    partial.bytes = rest.to_vec();
    if chunk.last && !partial.bytes.is_empty() {
        return Err("it ends within an entry");
    } else if chunk.last && partial.header.is_none() {
        return Err("it is empty");
    }
    partial.is_whole = chunk.last;
    Ok(())
}

fn take(state: &mut State, partial: &mut Partial, kind: Kind) -> Result<(), Fault> {
    if partial.header.is_none() {
        let Kind::Header(header) = kind else { return Err("it has no header") };
        *state = begin(&header);
        partial.header = Some(header);
        return Ok(());
    }
    match kind {
        Kind::Header(_) => return Err("it has two headers"),
        Kind::Job(stored) => add_job(state, stored)?,
        Kind::Version(stored) => {
            let definition = Definition::from_stored(&stored).ok_or("a version is empty")?;
            partial.orphans.insert((definition.job, definition.version), definition);
        }
        Kind::Run(mut stored) => {
            let head = stored.head.take().ok_or("a run is empty")?;
            let orphan = || partial.orphans.get(&(JobId(head.job), head.version)).cloned();
            let definition = state.definition_of(&head).or_else(orphan);
            let definition = definition.ok_or("a run's job is missing")?;
            add_run(state, RunId(head.id), Run::new(definition, &head).continuing(&stored));
        }
        Kind::Key(key) => state.keys.put(&key),
        Kind::RateKey(key) => state.rate_keys.put(&key),
        Kind::Alert(change) => state.alerts.apply(&change),
        Kind::Deadline(deadline) => state.deadlines.put(&deadline),
        Kind::Worker(StoredWorker { info, joined_us, last_claim, draining }) => {
            state.add_worker(&info.unwrap_or_default(), Time(joined_us), last_claim, draining);
        }
        Kind::Calendar(calendar) => state.put_calendar(&calendar),
        Kind::PausedQueue(pause) => {
            state.pause_queue(&pause.namespace, &pause.queue, Some(pause.note));
        }
        Kind::Maintenance(stored) => state.set_maintenance(&stored),
        Kind::Limit(limit) => state.set_limit(&limit),
        Kind::Namespace(namespace) => {
            state.directory.namespaces.insert(namespace.name.clone(), namespace);
        }
        Kind::Token(token) => state.put_token(&token),
        Kind::Secret(secret) => state.directory.put_secret(secret),
        Kind::Reject(reject) => drop(state.rejects.insert(reject.offset, Arc::new(reject))),
    }
    Ok(())
}

fn begin(header: &SnapshotHeader) -> State {
    State {
        identity: header.identity,
        raised_format: header.format,
        last_job: header.last_job,
        last_run: header.last_run,
        last_event: header.last_event,
        last_fencing_token: header.last_fencing_token,
        results_offset: header.results_offset,
        submit_offset: header.submit_offset,
        restored: header.restored,
        ..State::new(header.partition)
    }
}

fn add_job(state: &mut State, stored: StoredJob) -> Result<(), Fault> {
    if stored.versions.is_empty() {
        return Err("a job has no version");
    }
    let (id, namespace) = (JobId(stored.id), state.shared_name(&stored.namespace));
    state.add_job(Job {
        owner: stored.owner,
        is_declared: stored.declared,
        versions: stored.versions.iter().map(|v| Version::new(id, namespace.clone(), v)).collect(),
        pause_note: stored.pause_note,
        self_paused: stored.self_paused,
        failures_in_a_row: stored.failures_in_a_row,
        anchor: Time(stored.anchor_us),
        first_cursor: Cursor::new(stored.cursor_us, stored.skips),
        more_cursors: (stored.more_cursors.into_iter())
            .map(|cursor| Cursor::new(cursor.cursor_us, cursor.skips))
            .collect(),
        next_due: Time(stored.next_due_us),
        key_limits: stored.key_limits.into_iter().map(|it| (Name::from(&*it.key), it)).collect(),
        topic: stored.topic.map(Box::new),
        state: Some(stored.state).filter(|state| !state.is_empty()).map(Into::into),
        last_start: Time(stored.last_start_us),
        last_end: Time(stored.last_end_us),
        tally: <_>::default(),
    });
    Ok(())
}
