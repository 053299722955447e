//! A journal record that is damaged after it was committed, and the operator who restores it.

use duely_proto::fence::Hole;
use duely_proto::frame;
use duely_proto::store::{Record, record};

use crate::world::{Pid, World};

impl World {
    /// Damages a record that every running master has read, and restarts some of them.
    pub fn damage_record(&mut self) {
        let read = self.masters.values().map(|master| master.node.position().offset).min();
        let from = self.load_snapshot().map_or(0, |snapshot| snapshot.position().offset);
        // A few of the candidates lie before the newest snapshot.
        let offsets = (from - 2).max(0)..read.unwrap_or(0) - 1;
        let offsets: Vec<_> = offsets.filter(|offset| self.has_successor(*offset)).collect();
        let Some(offset) = self.dice.any(offsets) else { return };
        let record = &mut self.kafka.journal[offset as usize].1;
        self.kafka.damaged.insert(offset, record.clone());
        let byte = self.dice.below(record.len());
        match self.dice.percent(70) {
            true => record[byte] ^= 1 << self.dice.below(8),
            false => record.truncate(byte.max(frame::JOURNAL.len())),
        }
        trace!(self, "JOURNAL {offset} is damaged");
        for pid in self.masters.keys().copied().collect::<Vec<_>>() {
            if self.dice.percent(70) {
                self.end_master(pid);
            }
        }
    }

    /// Whether the record is the only one of its kind, and the next shows that it was read.
    fn has_successor(&self, offset: i64) -> bool {
        let journal = &self.kafka.journal;
        let bytes = |offset: i64| &journal[offset as usize].1;
        let decode = |offset| frame::decode::<Record>(frame::JOURNAL, bytes(offset)).ok();
        let (Some(this), Some(next)) = (decode(offset), decode(offset + 1)) else { return false };
        let epoch = this.epoch + u64::from(matches!(next.kind, Some(record::Kind::Leader(_))));
        (next.epoch, next.sequence) == (epoch, this.sequence + 1)
            && self.oracle.counted(offset)
            && self.oracle.counted(offset + 1)
            && journal.iter().filter(|(_, other)| other == bytes(offset)).count() == 1
    }

    /// Holds a master that has just read the journal to its word, and helps one that is stuck.
    pub fn check_damage(&mut self, pid: Pid) {
        let node = &self.masters[&pid].node;
        let at = node.position().offset;
        let Some(Hole { offset, .. }) = node.hole() else {
            return check!(
                node.leader().is_some() || node.state() == self.oracle.state_at(at),
                "damage-noticed",
                "master {pid} has read to {at} without a record, and does not know it"
            );
        };
        check!(
            offset < at && self.kafka.was_unreadable(offset),
            "hole-is-damaged",
            "master {pid} blames the sound record at {offset}"
        );
        if !std::mem::replace(&mut self.master(pid).awaits_repair, true) {
            self.count("masters stopped by a damaged record");
            let delay = self.dice.millis(200, 2_000);
            self.on(pid, delay, move |world| world.repair(pid));
        }
    }

    /// Restores the record from a good copy, which has no junk, and restarts the master.
    fn repair(&mut self, pid: Pid) {
        self.master(pid).awaits_repair = false;
        let Some(Hole { offset, .. }) = self.masters[&pid].node.hole() else { return };
        let inert = || frame::encode(frame::JOURNAL, &Record::default());
        let sound = self.kafka.damaged.entry(offset).or_insert_with(inert);
        self.kafka.journal[offset as usize].1 = sound.clone();
        self.end_master(pid);
    }
}
