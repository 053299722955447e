//! One journal with some snapshots of it, and what they hold. In each file, every Kafka message
//! follows its length as a protobuf varint.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use duely_core::{Config, Input, Node, Now, Snapshot, State, list_steps, topic_readers};
use duely_proto::bodies::full_size;
use duely_proto::fence::{Fence, Read};
use duely_proto::store::{SnapshotChunk, SnapshotEntry};
use duely_proto::time::Micros;
use duely_proto::{DEFAULT, RunId, frame, v1};
use prost::Message;

use crate::world::START_TIME;
use crate::{fields, snapshots};

pub(super) const EVENT: &str = "duely.store.v1.Event";
pub(super) const ENTRY: &str = "duely.store.v1.SnapshotEntry";

/// A kind of event or of snapshot entry: one of those two messages, and a field's number.
pub(super) type Kind = (&'static str, u64);

pub(super) struct Part {
    pub journal: Vec<Vec<u8>>,
    /// Each is one chunk.
    pub snapshots: Vec<Vec<u8>>,
}

impl Part {
    pub fn read(dir: &Path) -> io::Result<Part> {
        let topic = |name| fs::read(dir.join(name)).map(|bytes| fields::undelimit(&bytes));
        Ok(Part { journal: topic("journal")?, snapshots: topic("snapshots")? })
    }

    pub fn write(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("journal"), fields::delimit(&self.journal))?;
        fs::write(dir.join("snapshots"), fields::delimit(&self.snapshots))
    }

    pub fn kinds(&self) -> BTreeSet<Kind> {
        let entries = self.snapshots.iter().flat_map(|chunk| entry_kinds(chunk));
        let events = event_kinds(&self.journal).into_iter().map(|number| (EVENT, number));
        events.chain(entries.map(|number| (ENTRY, number))).collect()
    }

    /// The state at each snapshot and at the end, in words. Each snapshot, with the journal after
    /// it, must give the state that the whole journal gives.
    pub fn contents(&self) -> io::Result<String> {
        let journal = &self.journal;
        let (whole, mut contents) = (follow(None, journal, |_| {}), String::new());
        for chunk in self.snapshots.iter().cloned() {
            let snapshot = snapshots::read(&[chunk]).expect("each snapshot is one chunk");
            let offset = snapshot.position().offset;
            assert_eq!(snapshot.state(), &follow(None, &journal[..offset as usize], |_| {}));
            describe(snapshot.state(), offset, &mut contents).map_err(io::Error::other)?;
            assert_eq!(follow(Some(snapshot), journal, |_| {}), whole);
        }
        describe(&whole, journal.len() as i64, &mut contents).map_err(io::Error::other)?;
        Ok(contents)
    }
}

fn kind_of(message: &impl Message) -> Option<u64> {
    Some(fields::split(&message.encode_to_vec())?.first()?.0)
}

/// Panics if a field is dropped in reading, as one would be whose number or type has changed.
fn event_kinds(journal: &[Vec<u8>]) -> BTreeSet<u64> {
    let (mut fence, mut kinds) = (Fence::default(), BTreeSet::new());
    for (record, offset) in journal.iter().zip(0..) {
        if let Read::Batch { batch: encoded, .. } = fence.read(offset, record).expect("it is sound")
        {
            let batch = encoded.decode().expect("it is sound");
            assert_eq!(batch.encoded_len(), encoded.0.len(), "the batch at {offset} loses a field");
            kinds.extend(batch.events.iter().map(|event| kind_of(event).expect("a known kind")));
        }
    }
    kinds
}

pub(super) fn entry_kinds(chunk: &[u8]) -> BTreeSet<u64> {
    let chunk: SnapshotChunk = frame::decode(frame::SNAPSHOT, chunk).expect("it is sound");
    let kind = |bytes: Vec<u8>| {
        let entry = SnapshotEntry::decode(&bytes[..]).expect("it is sound");
        assert_eq!(entry.encoded_len(), bytes.len(), "{entry:?} loses a field");
        kind_of(&entry).expect("a known kind")
    };
    fields::undelimit(&chunk.piece).into_iter().map(kind).collect()
}

/// Reads on from a snapshot or from the start, and shows each state on the way.
pub(super) fn follow(
    from: Option<Snapshot>,
    journal: &[Vec<u8>],
    mut each: impl FnMut(&Node),
) -> State {
    let mut node = Node::new(Config::default(), [0; 32], from);
    for (payload, offset) in journal.iter().cloned().zip(0..) {
        node.step(Now::default(), Input::Journal { offset, appended: None, payload });
        each(&node);
    }
    node.state().clone()
}

/// The steps of each unfinished run, but for those that the first format has too.
pub(super) fn steps_of_runs(state: &State) -> Vec<(RunId, v1::ListStepsResponse)> {
    let list = |id: RunId| {
        let request = v1::ListStepsRequest { id: id.to_string(), ..<_>::default() };
        let mut listed = list_steps(state, &request).expect("it is unfinished");
        listed.steps.retain(|step| step.kind() != v1::StepKind::Task);
        (id, listed)
    };
    state
        .find_runs(DEFAULT, &<_>::default(), RunId::MAX, 1_000, START_TIME)
        .into_iter()
        .map(list)
        .collect()
}

fn describe(state: &State, offset: i64, text: &mut String) -> std::fmt::Result {
    let (results, submit) = (state.results_offset(), state.submit_offset());
    writeln!(text, "journal {offset}, results {results}, submit {submit}")?;
    let request = v1::ListJobsRequest { namespace: DEFAULT.into(), ..<_>::default() };
    for job in state.list_jobs(&request, START_TIME).jobs {
        let v1::Job { name, version, paused, pending, .. } = job;
        writeln!(text, "  job {name} version {version}, paused {paused}, {pending} pending")?;
    }
    let runs = state.find_runs(DEFAULT, &<_>::default(), RunId::MAX, 1_000, START_TIME);
    writeln!(text, "  runs {:?}", runs.iter().map(|id| id.0).collect::<Vec<_>>())?;
    for (id, listed) in steps_of_runs(state) {
        for step in &listed.steps {
            let (name, kind, state) = (&step.name, step.kind().word(), step.state().word());
            writeln!(
                text,
                "  step {name} of {id}: {kind}, {state}, {} bytes",
                full_size(&step.result)
            )?;
        }
        listed.unread_signals.iter().try_for_each(|it| writeln!(text, "  signal {it} to {id}"))?;
    }
    for v1::Attempt { run, task, number, worker, started, .. } in state.running_attempts(DEFAULT) {
        writeln!(
            text,
            "  attempt {number} of {run} {task} on {worker} since {}",
            started.micros()
        )?;
    }
    for reader in topic_readers(state) {
        writeln!(
            text,
            "  job {} reads {} from {:?}",
            reader.job_name, reader.topic, reader.offsets
        )?;
    }
    let directory = state.directory();
    directory.namespaces().iter().try_for_each(|it| writeln!(text, "  namespace {}", it.name))?;
    directory.tokens().iter().try_for_each(|it| writeln!(text, "  token {}", it.name))?;
    state.calendars(DEFAULT).iter().try_for_each(|it| writeln!(text, "  calendar {}", it.name))
}
