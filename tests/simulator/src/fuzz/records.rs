//! The journal, snapshots, and the messages that a leader reads. Checksums are made anew after a
//! change, or nothing would get past them.

use duely_core::{Config, Effect, Input, Node, Now, State};
use duely_proto::store::{Record, SnapshotChunk, record};
use duely_proto::time::MILLI;
use duely_proto::{DEFAULT, RunId, frame, v1};

use super::mutate;
use crate::audit::look_at;
use crate::dice::Dice;
use crate::world::DAWN;
use crate::{Life, fields, snapshots};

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

fn some_of<'a>(dice: &mut Dice, life: &'a Life) -> &'a [Vec<u8>] {
    &life.journal[..=dice.below(life.journal.len())]
}

/// The views that any master answers from its own state.
fn list(state: &State) {
    state.list_jobs(&v1::ListJobsRequest { namespace: DEFAULT.into(), ..<_>::default() }, DAWN);
    state.find_runs(DEFAULT, &<_>::default(), RunId::MAX, 100, DAWN);
    state.workload(DEFAULT, 10);
    state.running_attempts(DEFAULT);
}

pub fn journal(dice: &mut Dice, life: &Life) -> bool {
    let mut records = some_of(dice, life).to_vec();
    for _ in 0..dice.between(1, 8) {
        let at = dice.below(records.len());
        let Ok(mut record) = frame::decode::<Record>(frame::JOURNAL, &records[at]) else {
            continue;
        };
        records[at] = match &mut record.kind {
            Some(record::Kind::Piece(batch)) if dice.percent(97) => {
                *batch = mutate::message(dice, std::mem::take(batch));
                frame::encode(frame::JOURNAL, &record)
            }
            _ if dice.percent(50) => mutate::text(dice, records[at].clone()),
            _ => {
                let changed = mutate::message(dice, prost::Message::encode_to_vec(&record));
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

pub fn snapshot(dice: &mut Dice, life: &Life) -> bool {
    let Some(snapshot) = replay(some_of(dice, life)).0.snapshot() else { return false };
    let mut chunks: Vec<Vec<u8>> = snapshot.chunks(1).collect();
    let mut chunk: SnapshotChunk = frame::decode(frame::SNAPSHOT, &chunks[0]).expect("it is sound");
    let mut entries = fields::undelimit(&chunk.piece);
    for _ in 0..dice.between(1, 3) {
        let (at, other) = (dice.below(entries.len()), dice.below(entries.len()));
        entries[at] = match dice.percent(10) {
            true => entries[other].clone(),
            false => mutate::message(dice, entries[at].clone()),
        };
    }
    chunk.piece =
        if dice.percent(10) { mutate::text(dice, chunk.piece) } else { fields::delimit(&entries) };
    chunks[0] = frame::encode(frame::SNAPSHOT, &chunk);
    snapshots::read(&chunks).inspect(|snapshot| list(snapshot.state())).is_some()
}

/// Answers a node's questions, and gives it back what it writes, until it has nothing more to say.
fn attend(node: &mut Node, now: Now, written: &mut Vec<Vec<u8>>) {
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

/// A leader takes over in mid-life, when the reports still to come name attempts that are running.
pub fn messages(dice: &mut Dice, life: &Life) -> bool {
    let mut journal = some_of(dice, life).to_vec();
    let (mut node, mut now) = (replay(&journal).0, Now { wall: DAWN + 8_000 * MILLI, mono: 0 });
    node.step(now, Input::Elected);
    attend(&mut node, now, &mut journal);
    let (results, submit) = (node.state().results_offset(), node.state().submit_offset());
    for (sound, offset) in life.results.iter().zip(0..).skip(results as usize).take(8) {
        node.step(now, Input::Results { offset, payload: mutate::message(dice, sound.clone()) });
    }
    for (sound, offset) in life.submit.iter().zip(submit..) {
        node.step(now, Input::Submit { offset, payload: mutate::message(dice, sound.clone()) });
    }
    for _ in 0..3 {
        attend(&mut node, now, &mut journal);
        look_at(node.leader().expect("no message deposes a leader"), now);
        now = Now { wall: now.wall + 50 * MILLI, mono: now.mono + 50 * MILLI };
    }
    true
}
