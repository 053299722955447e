//! A journal record that is damaged after it was committed, and the operator who restores it.

use duely_proto::fence::Hole;
use duely_proto::frame;
use duely_proto::store::{Record, record};

use crate::world::{Member, Partition, World};
use crate::{master, snapshots};

/// Damages a record that every running master has read, and restarts some of them.
pub fn damage_record(world: &mut World, partition: usize) {
    let read = world.replicas(partition).map(|(_, replica)| replica.node.position().offset).min();
    let own = &mut world.partitions[partition];
    let from = snapshots::newest(&own.kafka).map_or(0, |snapshot| snapshot.position().offset);
    // A few of the candidates lie before the newest snapshot.
    let offsets = (from - 2).max(0)..read.unwrap_or(0) - 1;
    let offsets = offsets.filter(|offset| has_successor(own, *offset));
    let Some(offset) = world.rng.any(offsets) else { return };
    let record = &mut own.kafka.journal[offset as usize].1;
    own.kafka.damaged.insert(offset, record.clone());
    let byte = world.rng.below(record.len());
    match world.rng.percent(70) {
        true => record[byte] ^= 1 << world.rng.below(8),
        false => record.truncate(byte.max(frame::JOURNAL.len())),
    }
    trace!(world, "JOURNAL p{partition} {offset} is damaged");
    for pid in world.master_pids() {
        if world.rng.percent(70) {
            master::restart(world, pid);
        }
    }
}

/// Whether the record is the only one of its kind, and the next shows that it was read.
fn has_successor(Partition { kafka, oracle, .. }: &Partition, offset: i64) -> bool {
    let bytes = |offset: i64| &kafka.journal[offset as usize].1;
    let decode = |offset| frame::decode::<Record>(frame::JOURNAL, bytes(offset)).ok();
    let (Some(this), Some(next)) = (decode(offset), decode(offset + 1)) else { return false };
    let epoch = this.epoch + u64::from(matches!(next.kind, Some(record::Kind::Leader(_))));
    (next.epoch, next.sequence) == (epoch, this.sequence + 1)
        && oracle.counted(offset)
        && oracle.counted(offset + 1)
        && kafka.journal.iter().filter(|(_, other)| other == bytes(offset)).count() == 1
}

/// Checks a master that has just read the journal, and helps one that is stuck at a hole.
pub fn check_reader(world: &mut World, reader: Member) {
    let (node, own) = (world.node(reader), &world.partitions[reader.partition]);
    let at = node.position().offset;
    let Some(Hole { offset, .. }) = node.hole() else {
        return check!(
            node.leader().is_some() || node.state() == own.oracle.state_at(at),
            "damage-noticed",
            "master {reader} has read to {at} without a record, and does not know it"
        );
    };
    check!(
        offset < at && own.kafka.was_unreadable(offset),
        "hole-is-damaged",
        "master {reader} blames the sound record at {offset}"
    );
    if !std::mem::replace(&mut world.replica(reader).awaits_repair, true) {
        world.count("masters stopped by a damaged record");
        let delay = world.rng.millis(200, 2_000);
        world.on(reader.pid, delay, move |world| repair(world, reader));
    }
}

/// Restores the record from a good copy, which has no junk, and restarts the master.
fn repair(world: &mut World, reader: Member) {
    world.replica(reader).awaits_repair = false;
    let Some(Hole { offset, .. }) = world.node(reader).hole() else { return };
    let kafka = &mut world.partitions[reader.partition].kafka;
    let inert = || frame::encode(frame::JOURNAL, &Record::default());
    kafka.journal[offset as usize].1 = kafka.damaged.entry(offset).or_insert_with(inert).clone();
    master::restart(world, reader.pid);
}
