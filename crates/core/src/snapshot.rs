//! The committed state at one point of the journal, to and from chunks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duely_proto::fence::Position;
use duely_proto::store::snapshot_entry::Kind;
use duely_proto::store::{
    SnapshotChunk, SnapshotEntry, SnapshotHeader, StoredJob, StoredLimit, StoredPause, StoredRun,
    StoredToken, StoredVersion, StoredWorker,
};
use duely_proto::wire::MasterInfo;
use duely_proto::{RunId, frame};
use prost::Message;

use crate::state::{Definition, Job, JobId, Progress, Run, State, Version, add_run};
use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub(crate) state: State,
    pub(crate) position: Position,
    pub(crate) leader: Option<MasterInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the snapshot is corrupt: {0}")]
pub struct SnapshotError(&'static str);

impl Snapshot {
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The framed messages that make up the snapshot, each encoded when it is asked for.
    pub fn chunks(&self, id: u64) -> impl Iterator<Item = Vec<u8>> + '_ {
        let mut entries = self.entries().fuse();
        let (mut bytes, mut next) = (Vec::new(), Some(0));
        std::iter::from_fn(move || {
            let index = next?;
            while bytes.len() <= frame::PIECE
                && let Some(kind) = entries.next()
            {
                let entry = SnapshotEntry { kind: Some(kind) };
                entry.encode_length_delimited(&mut bytes).expect("a vector grows as needed");
            }
            let piece = bytes.drain(..bytes.len().min(frame::PIECE)).collect();
            let (last, offset) = (bytes.is_empty(), self.position.offset);
            next = (!last).then_some(index + 1);
            let chunk = SnapshotChunk { id, index, last, offset, piece };
            Some(frame::encode_as(self.state.format(), frame::SNAPSHOT, &chunk))
        })
    }

    fn entries(&self) -> impl Iterator<Item = Kind> + '_ {
        let (state, at) = (&self.state, self.position);
        let header = SnapshotHeader {
            partition: state.partition,
            epoch: at.epoch,
            barrier: at.barrier,
            sequence: at.sequence,
            leader: self.leader.clone(),
            identity: state.identity,
            last_job: state.last_job,
            last_run: state.last_run,
            last_fencing_token: state.last_fencing_token,
            results_offset: state.results_offset,
            submit_offset: state.submit_offset,
            format: state.raised_format,
        };
        let workers = state.workers.values().map(|worker| {
            Kind::Worker(StoredWorker {
                info: Some((*worker.info).clone()),
                joined_us: worker.joined.0,
                last_claim: worker.last_claim,
                draining: worker.draining,
            })
        });
        std::iter::once(Kind::Header(header))
            .chain(settings(state))
            .chain(workers)
            .chain(state.jobs.values().map(|job| Kind::Job(stored_job(job))))
            .chain(runs(state))
            .chain(state.keys.stored().map(Kind::Key))
            .chain(state.rejects.values().map(|reject| Kind::Reject((**reject).clone())))
    }
}

fn settings(state: &State) -> impl Iterator<Item = Kind> + '_ {
    let tokens = state.directory.tokens.iter().map(|(hash, token)| {
        Kind::Token(StoredToken { token: Some((**token).clone()), hash: hash.clone() })
    });
    let tenants = state.tenants.iter().flat_map(|(namespace, tenant)| {
        let pauses = tenant.paused_queues.iter().map(move |(queue, note)| {
            let (namespace, queue) = (namespace.to_string(), queue.to_string());
            Kind::PausedQueue(StoredPause { namespace, queue, note: note.clone() })
        });
        let limits = tenant.limits.iter().map(move |(name, value)| {
            let (namespace, name) = (namespace.to_string(), name.to_string());
            Kind::Limit(StoredLimit { namespace, name, value: Some(*value) })
        });
        let calendars = tenant.calendars.values().map(|stored| Kind::Calendar((**stored).clone()));
        calendars.chain(pauses).chain(limits)
    });
    state.directory.namespaces.values().cloned().map(Kind::Namespace).chain(tokens).chain(tenants)
}

/// Each run, after its definition if no job holds that any more.
fn runs(state: &State) -> impl Iterator<Item = Kind> + '_ {
    let mut written = BTreeSet::new();
    state.runs.iter().flat_map(move |(id, run)| {
        let Definition { job, version, namespace, .. } = &*run.definition;
        let keeps = |job: &Arc<Job>| job.versions.iter().any(|kept| kept.number == *version);
        let is_kept = job.0 == 0 || state.jobs.get(job).is_some_and(keeps);
        let orphan = (!is_kept && written.insert((*job, *version))).then(|| {
            let (namespace, version) = (namespace.to_string(), Some(run.definition.to_version()));
            Kind::Version(StoredVersion { job: job.0, namespace, version })
        });
        orphan.into_iter().chain([Kind::Run(run.stored(id))])
    })
}

fn stored_job(job: &Job) -> StoredJob {
    StoredJob {
        id: job.latest().job.0,
        namespace: job.latest().namespace.to_string(),
        owner: job.owner.clone(),
        declared: job.is_declared,
        versions: job.versions.iter().map(|version| version.stored()).collect(),
        pause_note: job.pause_note.clone(),
        anchor_us: job.anchor.0,
        cursor_us: job.cursor.0,
        skips: job.skips.as_deref().cloned(),
        state: job.state.as_deref().unwrap_or_default().into(),
        last_start_us: job.last_start.0,
        last_end_us: job.last_end.0,
        next_due_us: job.next_due.0,
    }
}

/// Builds a snapshot from its chunks, one at a time.
#[derive(Default)]
pub struct SnapshotReader {
    next: u32,
    /// The start of an entry that the last chunk cut short.
    bytes: Vec<u8>,
    snapshot: Option<Snapshot>,
    orphans: BTreeMap<(JobId, u32), Arc<Definition>>,
}

impl SnapshotReader {
    pub fn new() -> SnapshotReader {
        SnapshotReader::default()
    }

    /// Takes the next chunk, and gives the snapshot after its last. A chunk seen before is ignored.
    pub fn push(&mut self, chunk: SnapshotChunk) -> Result<Option<Snapshot>, SnapshotError> {
        if chunk.index < self.next {
            return Ok(None);
        } else if chunk.index > self.next {
            return Err(SnapshotError("a chunk is missing"));
        }
        self.next += 1;
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.extend(chunk.piece);
        let mut rest = &bytes[..];
        loop {
            let mut body = rest;
            let length = prost::decode_length_delimiter(&mut body).ok();
            let Some((entry, after)) = length.and_then(|at| body.split_at_checked(at)) else {
                break;
            };
            let kind = SnapshotEntry::decode(entry).ok().and_then(|entry| entry.kind);
            self.take(kind.ok_or(SnapshotError("an entry does not decode"))?, chunk.offset)?;
            rest = after;
        }
        self.bytes = rest.to_vec();
        match (chunk.last, self.bytes.is_empty()) {
            (false, _) => Ok(None),
            (true, false) => Err(SnapshotError("it ends within an entry")),
            (true, true) => self.snapshot.take().map(Some).ok_or(SnapshotError("it is empty")),
        }
    }

    fn take(&mut self, kind: Kind, offset: i64) -> Result<(), SnapshotError> {
        let Some(Snapshot { state, .. }) = &mut self.snapshot else {
            let Kind::Header(header) = kind else { return Err(SnapshotError("it has no header")) };
            self.snapshot = Some(begin(header, offset));
            return Ok(());
        };
        match kind {
            Kind::Header(_) => return Err(SnapshotError("it has two headers")),
            Kind::Job(stored) => add_job(state, stored)?,
            Kind::Version(stored) => {
                let definition =
                    Definition::from_stored(&stored).ok_or(SnapshotError("a version is empty"))?;
                self.orphans.insert((definition.job, definition.version), definition);
            }
            Kind::Run(StoredRun { head, progress }) => {
                let head = head.ok_or(SnapshotError("a run is empty"))?;
                let orphan = || self.orphans.get(&(JobId(head.job), head.version)).cloned();
                let definition = state.definition_of(&head).or_else(orphan);
                let definition = definition.ok_or(SnapshotError("a run's job is missing"))?;
                let progress = progress.as_ref().map(Progress::from_stored);
                add_run(state, RunId(head.id), Run::new(definition, &head, progress));
            }
            Kind::Key(key) => state.keys.put(&key),
            Kind::Worker(StoredWorker { info, joined_us, last_claim, draining }) => {
                state.add_worker(&info.unwrap_or_default(), Time(joined_us), last_claim, draining);
            }
            Kind::Calendar(calendar) => state.put_calendar(&calendar),
            Kind::PausedQueue(pause) => {
                state.pause_queue(&pause.namespace, &pause.queue, Some(pause.note));
            }
            Kind::Limit(limit) => state.set_limit(&limit),
            Kind::Namespace(namespace) => {
                state.directory.namespaces.insert(namespace.name.clone(), namespace);
            }
            Kind::Token(token) => state.put_token(&token),
            Kind::Reject(reject) => drop(state.rejects.insert(reject.offset, Arc::new(reject))),
        }
        Ok(())
    }
}

fn begin(header: SnapshotHeader, offset: i64) -> Snapshot {
    let SnapshotHeader { epoch, barrier, sequence, .. } = header;
    let state = State {
        identity: header.identity,
        raised_format: header.format,
        last_job: header.last_job,
        last_run: header.last_run,
        last_fencing_token: header.last_fencing_token,
        results_offset: header.results_offset,
        submit_offset: header.submit_offset,
        ..State::new(header.partition)
    };
    Snapshot {
        state,
        position: Position { offset, epoch, barrier, sequence },
        leader: header.leader,
    }
}

fn add_job(state: &mut State, stored: StoredJob) -> Result<(), SnapshotError> {
    if stored.versions.is_empty() {
        return Err(SnapshotError("a job has no version"));
    }
    let (id, namespace) = (JobId(stored.id), state.shared_name(&stored.namespace));
    state.add_job(Job {
        owner: stored.owner,
        is_declared: stored.declared,
        versions: stored.versions.iter().map(|v| Version::new(id, namespace.clone(), v)).collect(),
        pause_note: stored.pause_note,
        anchor: Time(stored.anchor_us),
        cursor: Time(stored.cursor_us),
        next_due: Time(stored.next_due_us),
        skips: stored.skips.map(Box::new),
        state: Some(stored.state).filter(|state| !state.is_empty()).map(Into::into),
        last_start: Time(stored.last_start_us),
        last_end: Time(stored.last_end_us),
        tally: <_>::default(),
    });
    Ok(())
}
