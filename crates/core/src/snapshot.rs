//! The committed state at one point of the journal, to and from chunks.

use std::collections::BTreeSet;
use std::sync::Arc;

use duely_proto::fence::Position;
use duely_proto::frame;
use duely_proto::store::snapshot_entry::Kind;
use duely_proto::store::{
    SnapshotChunk, SnapshotEntry, SnapshotHeader, StoredCursor, StoredJob, StoredMaintenance,
    StoredPause, StoredToken, StoredVersion, StoredWorker,
};
use duely_proto::wire::MasterInfo;
use prost::Message;

use crate::state::{Definition, Job, Partial, State, load_chunk};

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
        let frame = |chunk| frame::encode_as(self.state.format(), frame::SNAPSHOT, &chunk);
        self.unframed_chunks(id).map(frame)
    }

    pub(crate) fn unframed_chunks(&self, id: u64) -> impl Iterator<Item = SnapshotChunk> + '_ {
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
            Some(SnapshotChunk { id, index, last, offset, piece })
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
            last_event: state.last_event,
            last_fencing_token: state.last_fencing_token,
            results_offset: state.results_offset,
            submit_offset: state.submit_offset,
            format: state.raised_format,
            restored: state.restored,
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
            .chain(state.rate_keys.stored().map(Kind::RateKey))
            .chain(state.deadlines.stored().map(Kind::Deadline))
            .chain(state.alerts.stored().map(Kind::Alert))
            .chain(state.rejects.values().map(|reject| Kind::Reject((**reject).clone())))
    }
}

fn settings(state: &State) -> impl Iterator<Item = Kind> + '_ {
    let tokens = state.directory.tokens.iter().map(|(hash, token)| {
        Kind::Token(StoredToken { token: Some((**token).clone()), hash: hash.clone() })
    });
    let tokens = tokens.chain(state.directory.secrets().cloned().map(Kind::Secret));
    let tenants = state.tenants.iter().flat_map(|(namespace, tenant)| {
        let pauses = tenant.paused_queues.iter().map(move |(queue, note)| {
            let (namespace, queue) = (namespace.to_string(), queue.to_string());
            Kind::PausedQueue(StoredPause { namespace, queue, note: note.clone() })
        });
        let limits = tenant.stored_limits(namespace).map(Kind::Limit);
        let calendars = tenant.calendars.values().map(|stored| Kind::Calendar((**stored).clone()));
        let maintenance = tenant.maintenance.as_deref().map(|maintenance| {
            let (namespace, maintenance) = (namespace.to_string(), Some(maintenance.clone()));
            Kind::Maintenance(StoredMaintenance { namespace, maintenance })
        });
        calendars.chain(maintenance).chain(pauses).chain(limits)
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
        self_paused: job.self_paused,
        failures_in_a_row: job.failures_in_a_row,
        anchor_us: job.anchor.0,
        cursor_us: job.first_cursor.at.0,
        skips: job.first_cursor.skips.as_deref().cloned(),
        more_cursors: (job.more_cursors.iter())
            .map(|it| StoredCursor { cursor_us: it.at.0, skips: it.skips.as_deref().cloned() })
            .collect(),
        key_limits: job.key_limits.values().cloned().collect(),
        topic: job.topic.as_deref().cloned(),
        state: job.state.as_deref().unwrap_or_default().into(),
        last_start_us: job.last_start.0,
        last_end_us: job.last_end.0,
        next_due_us: job.next_due.0,
    }
}

/// Builds a snapshot from its chunks, one at a time.
#[derive(Default)]
pub struct SnapshotReader {
    state: State,
    partial: Partial,
}

impl SnapshotReader {
    pub fn new() -> SnapshotReader {
        SnapshotReader::default()
    }

    /// Takes the next chunk, and gives the snapshot after its last. A chunk seen before is ignored.
    pub fn push(&mut self, chunk: SnapshotChunk) -> Result<Option<Snapshot>, SnapshotError> {
        load_chunk(&mut self.state, &mut self.partial, &chunk).map_err(SnapshotError)?;
        let is_whole = self.partial.is_whole;
        Ok(self.partial.header.take_if(|_| is_whole).map(|header| {
            let SnapshotHeader { epoch, barrier, sequence, leader, .. } = header;
            let position = Position { offset: chunk.offset, epoch, barrier, sequence };
            Snapshot { state: std::mem::take(&mut self.state), position, leader }
        }))
    }
}
