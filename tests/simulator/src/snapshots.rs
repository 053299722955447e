//! The `snapshots` topic, and the trimming that it allows.

use duely_core::{Snapshot, SnapshotReader, TopicOffsets};
use duely_proto::frame;
use duely_proto::store::{SnapshotChunk, SnapshotEntry, snapshot_entry};
use prost::Message;

use crate::fields;
use crate::kafka::Kafka;
use crate::random::Random;
use crate::world::{Partition, World};

/// Reads one snapshot's chunks. `None` unless they are all there and sound.
pub fn read(chunks: &[Vec<u8>]) -> Option<Snapshot> {
    let mut reader = SnapshotReader::new();
    for chunk in chunks {
        if let Some(snapshot) = reader.push(frame::decode(frame::SNAPSHOT, chunk).ok()?).ok()? {
            return Some(snapshot);
        }
    }
    None
}

/// Cuts the chunks smaller, as the format allows, so that a small snapshot can be torn too.
fn recut(chunks: &[Vec<u8>], size: usize) -> Vec<Vec<u8>> {
    let decode = |chunk: &Vec<u8>| frame::decode(frame::SNAPSHOT, chunk).expect("it is sound");
    let chunks: Vec<SnapshotChunk> = chunks.iter().map(decode).collect();
    let bytes: Vec<u8> = chunks.iter().flat_map(|chunk| &chunk.piece).copied().collect();
    let (id, offset, count) = (chunks[0].id, chunks[0].offset, bytes.len().div_ceil(size));
    let chunk = |(piece, index): (&[u8], u32)| {
        let (last, piece) = (index as usize + 1 == count, piece.to_vec());
        frame::encode(frame::SNAPSHOT, &SnapshotChunk { id, index, last, offset, piece })
    };
    bytes.chunks(size).zip(0..).map(chunk).collect()
}

fn tear(chunks: &mut Vec<Vec<u8>>, rng: &mut Random) {
    let at = rng.below(chunks.len());
    let byte = rng.below(chunks[at].len());
    match rng.below(4) {
        0 => chunks.truncate(at),
        1 => drop(chunks.remove(at)),
        2 => chunks[at].truncate(byte),
        _ => chunks[at][byte] ^= 1 << rng.below(8),
    }
}

/// Any master's snapshot must be the journal's state at its offset, and survive its chunks.
pub fn take_regularly(world: &mut World, partition: usize) {
    let pause = world.rng.millis(500, 4_000);
    world.after(pause, move |world| take_regularly(world, partition));
    let Some((snapshot, mut chunks)) = of_any_master(world, partition) else { return };
    let offset = snapshot.position().offset;
    check!(
        snapshot.state() == world.oracle(partition).state_at(offset),
        "snapshot-equals-replay",
        "a snapshot at {offset} is not the journal's state there"
    );
    if chunks.len() > 1 {
        world.count("snapshots in several chunks");
    } else if world.rng.percent(50) {
        chunks = recut(&chunks, 100 + world.rng.below(2_000));
    }
    let restored = read(&chunks);
    check!(
        restored.as_ref() == Some(&snapshot),
        "snapshot-round-trip",
        "at {offset}:\nwritten {snapshot:?}\nread    {restored:?}"
    );
    world.count("snapshots");
    let Partition { kafka, oracle, .. } = &mut world.partitions[partition];
    let (journal, snapshots) = (offset as u64, kafka.snapshots.len() as u64);
    let reads_from =
        TopicOffsets { journal, snapshots, ..TopicOffsets::needed_by(snapshot.state()) };
    kafka.snapshots.push(chunks);
    kafka.verified.insert(offset, reads_from);
    kafka.trimmer.allow(journal);
    let needed = TopicOffsets::needed_by(oracle.committed());
    if let Some(cuts) = kafka.trimmer.cuts(needed, kafka.verified.values().rev().copied()) {
        kafka.starts = cuts;
    }
    // The newest may turn out to be unsound.
    for own in kafka.verified.values().rev().take(2) {
        let TopicOffsets { journal, results, submit, snapshots } = kafka.starts;
        let is_kept = journal <= own.journal
            && results <= own.results
            && submit <= own.submit
            && snapshots <= own.snapshots;
        check!(is_kept, "trim-keeps", "{:?} cuts into the snapshot {own:?}", kafka.starts);
    }
}

pub fn write_torn(world: &mut World, partition: usize) {
    let Some((_, chunks)) = of_any_master(world, partition) else { return };
    let mut chunks = recut(&chunks, 500);
    tear(&mut chunks, &mut world.rng);
    check!(read(&chunks).is_none(), "torn-snapshot", "a torn snapshot was taken for whole");
    world.partitions[partition].kafka.snapshots.push(chunks);
}

fn of_any_master(world: &mut World, partition: usize) -> Option<(Snapshot, Vec<Vec<u8>>)> {
    let snapshot = world.rng.any(world.masters.values())?.replicas[partition].node.snapshot()?;
    let id = world.partitions[partition].kafka.snapshots.len() as u64;
    let chunks = snapshot.chunks(id).collect();
    Some((snapshot, chunks))
}

/// The whole snapshot that reaches furthest.
pub fn newest(kafka: &Kafka) -> Option<Snapshot> {
    let furthest = kafka.verified.keys().last()?;
    let mut whole = kafka.snapshots.iter().rev().filter_map(|chunks| read(chunks));
    whole.find(|snapshot| snapshot.position().offset == *furthest)
}

/// All that a snapshot holds.
pub fn entries(snapshot: &Snapshot) -> Vec<snapshot_entry::Kind> {
    let piece = |chunk: Vec<u8>| {
        frame::decode::<SnapshotChunk>(frame::SNAPSHOT, &chunk).expect("it is sound").piece
    };
    let bytes = Vec::from_iter(snapshot.chunks(0).flat_map(piece));
    let decode = |entry: Vec<u8>| SnapshotEntry::decode(&entry[..]).expect("it is sound").kind;
    fields::undelimit(&bytes).into_iter().filter_map(decode).collect()
}
