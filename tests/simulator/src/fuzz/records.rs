//! The journal, snapshots, and the messages that a leader reads. Checksums are made anew after a
//! change, or nothing would get past them.

use duely_core::{Config, Effect, Input, LinkId, Node, Now, State, list_approvals, list_steps};
use duely_proto::store::{Record, SnapshotChunk, record};
use duely_proto::time::MILLI;
use duely_proto::wire::{FromWorker, from_worker};
use duely_proto::{DEFAULT, RunId, frame, v1};

use super::mutate;
use crate::progress::call_views;
use crate::random::Random;
use crate::world::START_TIME;
use crate::{StepMessage, Topics, fields, snapshots};

/// A node that has read these records, and whether it could.
pub fn replay(records: &[Vec<u8>]) -> (Node, bool) {
    let mut node = Node::new(Config::default(), [0; 32], None);
    for (payload, offset) in records.iter().cloned().zip(0..) {
        node.step(Now::default(), Input::Journal { offset, appended: None, payload });
    }
    let is_fatal =
        node.flush(Now::default()).iter().any(|effect| matches!(effect, Effect::Fatal(_)));
    (node, !is_fatal)
}

fn some_of<'a>(rng: &mut Random, topics: &'a Topics) -> &'a [Vec<u8>] {
    &topics.journal[..=rng.below(topics.journal.len())]
}

/// The views that any master answers from its own state.
fn list(state: &State) {
    state.list_jobs(
        &v1::ListJobsRequest { namespace: DEFAULT.into(), ..<_>::default() },
        START_TIME,
    );
    for id in state.find_runs(DEFAULT, &<_>::default(), RunId::MAX, 100, START_TIME) {
        list_steps(state, &v1::ListStepsRequest { id: id.to_string(), ..<_>::default() });
    }
    list_approvals(state, &<_>::default());
    state.workload(DEFAULT, 10);
    state.running_attempts(DEFAULT);
}

pub fn journal(rng: &mut Random, topics: &Topics) -> bool {
    let mut records = some_of(rng, topics).to_vec();
    for _ in 0..rng.between(1, 8) {
        let at = rng.below(records.len());
        let Ok(mut record) = frame::decode::<Record>(frame::JOURNAL, &records[at]) else {
            continue;
        };
        records[at] = match &mut record.kind {
            Some(record::Kind::Piece(batch)) if rng.percent(97) => {
                *batch = mutate::message(rng, std::mem::take(batch));
                frame::encode(frame::JOURNAL, &record)
            }
            _ if rng.percent(50) => mutate::text(rng, records[at].clone()),
            _ => {
                let changed = mutate::message(rng, prost::Message::encode_to_vec(&record));
                let changed: Record = prost::Message::decode(&changed[..]).unwrap_or_default();
                frame::encode(frame::JOURNAL, &changed)
            }
        };
    }
    let (node, is_read) = replay(&records);
    list(node.state());
    if let Some(snapshot) = node.snapshot() {
        snapshots::read(&snapshot.chunks(1).collect::<Vec<_>>());
    }
    is_read
}

pub fn snapshot(rng: &mut Random, topics: &Topics) -> bool {
    let Some(snapshot) = replay(some_of(rng, topics)).0.snapshot() else { return false };
    let mut chunks: Vec<Vec<u8>> = snapshot.chunks(1).collect();
    let mut chunk: SnapshotChunk = frame::decode(frame::SNAPSHOT, &chunks[0]).expect("it is sound");
    let mut entries = fields::undelimit(&chunk.piece);
    for _ in 0..rng.between(1, 3) {
        let (at, other) = (rng.below(entries.len()), rng.below(entries.len()));
        entries[at] = match rng.percent(10) {
            true => entries[other].clone(),
            false => mutate::message(rng, entries[at].clone()),
        };
    }
    chunk.piece =
        if rng.percent(10) { mutate::text(rng, chunk.piece) } else { fields::delimit(&entries) };
    chunks[0] = frame::encode(frame::SNAPSHOT, &chunk);
    snapshots::read(&chunks).inspect(|snapshot| list(snapshot.state())).is_some()
}

/// Answers a node's questions, and gives it back what it writes, until it has nothing more to say.
pub fn serve(node: &mut Node, now: Now, written: &mut Vec<Vec<u8>>) {
    loop {
        let mut inputs = Vec::new();
        for effect in node.flush(now) {
            let end = written.len() as i64;
            match effect {
                Effect::ProbeJournal(probe) => inputs.push(Input::JournalEnd { probe, end }),
                Effect::ConfirmKey(probe) => inputs.push(Input::KeyConfirmed { probe, held: true }),
                Effect::Append(payload) => {
                    written.push(payload.clone());
                    inputs.push(Input::Journal { offset: end, appended: None, payload });
                }
                _ => {}
            }
        }
        if inputs.is_empty() {
            return;
        }
        inputs.into_iter().for_each(|input| node.step(now, input));
    }
}

pub fn take_over(journal: &mut Vec<Vec<u8>>) -> (Node, Now) {
    let (mut node, now) = (replay(journal).0, Now { wall: START_TIME + 8_000 * MILLI, mono: 0 });
    node.step(now, Input::Elected);
    serve(&mut node, now, journal);
    (node, now)
}

/// Lets a leader work three times, this far apart, and calls its views.
pub fn go_on(node: &mut Node, mut now: Now, pause: i64, journal: &mut Vec<Vec<u8>>) {
    for _ in 0..3 {
        serve(node, now, journal);
        call_views(node.leader().expect("no message deposes a leader"), DEFAULT, now);
        now = Now { wall: now.wall + pause, mono: now.mono + pause };
    }
}

/// A leader takes over half way, when the reports still to come name attempts that are running.
pub fn messages(rng: &mut Random, topics: &Topics) -> bool {
    let mut journal = some_of(rng, topics).to_vec();
    let (mut node, now) = take_over(&mut journal);
    let (results, submit) = (node.state().results_offset(), node.state().submit_offset());
    for (sound, offset) in topics.results.iter().zip(0..).skip(results as usize).take(8) {
        node.step(now, Input::Results { offset, payload: mutate::message(rng, sound.clone()) });
    }
    for (sound, offset) in topics.submit.iter().zip(submit..) {
        node.step(now, Input::Submit { offset, payload: mutate::message(rng, sound.clone()) });
    }
    go_on(&mut node, now, 50 * MILLI, &mut journal);
    true
}

/// A leader takes over just as a worker reports steps, and gets several changed copies.
pub fn steps(rng: &mut Random, topics: &Topics) -> bool {
    let StepMessage { journal_end, hello, message } = rng.any(&topics.steps).expect("it has some");
    let mut journal = topics.journal[..*journal_end].to_vec();
    let (mut node, now) = take_over(&mut journal);
    let hello = FromWorker { kind: Some(from_worker::Kind::Hello(hello.clone())) };
    let changed = |_| prost::Message::decode(&mutate::message(rng, message.clone())[..]).ok();
    let changed: Vec<FromWorker> = (0..4).filter_map(changed).collect();
    let is_any_read = !changed.is_empty();
    for message in std::iter::once(hello).chain(changed) {
        node.step(now, Input::Link { link: LinkId(1), message });
        serve(&mut node, now, &mut journal);
    }
    go_on(&mut node, now, 1_500 * MILLI, &mut journal);
    is_any_read
}
