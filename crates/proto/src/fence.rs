//! Which records of a journal count. Every reader uses this, so all of them see one history.
//!
//! A barrier counts if it is the first of the next epoch. Any other record counts only if it names
//! the current barrier and is next in sequence, which makes a deposed leader's writes inert.
//! Nothing counts after a [`Hole`], unless the reader chooses to skip it.

use prost::Message;

use crate::damage::{Damage, Expected};
pub use crate::damage::{Hole, MOST_IN_FLIGHT};
use crate::formats;
use crate::frame::{self, FrameError};
use crate::store::{Batch, Record, record};
use crate::wire::MasterInfo;

/// A point in a journal, between two batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The next offset to read.
    pub offset: i64,
    pub epoch: u64,
    pub barrier: u64,
    /// Of the last record that counted.
    pub sequence: u64,
}

/// What a record meant.
#[derive(Debug, PartialEq)]
pub enum Read {
    /// A new epoch has begun, under this master.
    Barrier(MasterInfo),
    /// A batch is complete. Its first piece was at `start`, where the journal may be trimmed.
    Batch { start: i64, batch: EncodedBatch },
    /// The record counts, but its batch goes on.
    Piece,
    /// The record does not count.
    Inert,
    /// The record does not count, because an earlier one is missing.
    AfterGap,
}

/// A batch, left encoded because its own writer need not decode it.
#[derive(Debug, PartialEq)]
pub struct EncodedBatch(pub Vec<u8>);

impl EncodedBatch {
    pub fn decode(&self) -> Result<Batch, FrameError> {
        Batch::decode(&self.0[..]).map_err(|_| FrameError::Corrupt("its events do not decode"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Fence {
    position: Position,
    /// The start and the bytes of a batch whose last piece has not come.
    partial: Option<(i64, Vec<u8>)>,
    trusting: bool,
    damage: Damage,
    /// A hole was skipped, and no record has counted since.
    resuming: bool,
}

impl Fence {
    /// Goes on from a known position. A journal begins at the default one.
    pub fn at(position: Position) -> Fence {
        Fence { position, ..Fence::default() }
    }

    /// Begins at the start of a trimmed journal. Its first record is taken to count, because a
    /// journal is only ever trimmed at the start of a batch that did.
    pub fn after_trim() -> Fence {
        Fence { trusting: true, ..Fence::default() }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether [`Fence::position`] is a point that a reader could go on from.
    pub fn is_between_batches(&self) -> bool {
        self.partial.is_none() && !self.trusting && self.hole().is_none()
    }

    /// Whether a reader that began at [`Fence::position`] would also notice every hole. Only what
    /// follows a damaged record shows whether it was junk.
    pub fn is_safe_to_start_from(&self) -> bool {
        self.is_between_batches() && !self.damage.is_unjudged()
    }

    /// Where the records read so far lack one that may have been committed.
    pub fn hole(&self) -> Option<Hole> {
        self.damage.hole
    }

    /// Goes on without the batch that the hole is part of, and gives what the records after it
    /// mean. Call it straight after the read that showed the hole, or that made it certain.
    pub fn skip_hole(&mut self) -> Vec<Read> {
        let held = std::mem::take(&mut self.damage).held;
        (self.partial, self.resuming) = (None, true);
        let mut reads = Vec::new();
        for (offset, record) in held {
            match record {
                Some(record) => reads.push(self.take(offset, record)),
                None => self.take_damaged(offset, &frame::JOURNAL),
            }
        }
        reads
    }

    /// Takes the next record. After [`FrameError::Newer`] the reader must stop: the position has
    /// not moved. After [`FrameError::Corrupt`] it goes on.
    pub fn read(&mut self, offset: i64, bytes: &[u8]) -> Result<Read, FrameError> {
        let decoded = frame::decode::<Record>(frame::JOURNAL, bytes);
        if !matches!(decoded, Err(FrameError::Newer(_))) {
            self.position.offset = offset + 1;
        }
        if let Err(FrameError::Corrupt(_)) = decoded {
            self.take_damaged(offset, bytes);
        }
        Ok(self.take(offset, decoded?))
    }

    fn expected(&self) -> Expected {
        (self.position.epoch, self.position.barrier, self.position.sequence.wrapping_add(1))
    }

    fn take_damaged(&mut self, offset: i64, bytes: &[u8]) {
        if !self.trusting && !self.resuming {
            self.damage.note(offset, bytes, self.expected());
        }
    }

    fn take(&mut self, offset: i64, record: Record) -> Read {
        let Record { epoch, barrier, sequence, more, index, .. } = record;
        let (at, next) = (self.position, self.position.sequence.wrapping_add(1));
        let counts = match &record.kind {
            None => return Read::Inert,
            Some(_) if self.trusting => index == 0,
            Some(_) if self.resuming && epoch > at.epoch => index == 0,
            Some(record::Kind::Piece(_)) if self.resuming => {
                epoch == at.epoch && (barrier != at.barrier || sequence >= next) && index == 0
            }
            Some(record::Kind::Leader(_)) => epoch == at.epoch.wrapping_add(1),
            Some(record::Kind::Piece(_)) => {
                (epoch, barrier, sequence) == (at.epoch, at.barrier, next)
            }
        };
        let is_checked = !self.trusting && !self.resuming;
        if is_checked && self.damage.blocks(offset, &record, counts, self.expected()) {
            return Read::AfterGap;
        }
        let Some(kind) = record.kind.filter(|_| counts) else {
            let is_past = (epoch, barrier) == (at.epoch, at.barrier) && sequence > next;
            return if is_past { Read::AfterGap } else { Read::Inert };
        };
        (self.trusting, self.resuming) = (false, false);
        self.position = Position { offset: at.offset, epoch, barrier, sequence };
        let (start, bytes) = match (kind, self.partial.take()) {
            (record::Kind::Leader(leader), _) => return Read::Barrier(leader),
            (record::Kind::Piece(piece), None) => (offset, piece),
            (record::Kind::Piece(piece), Some((start, mut bytes))) => {
                bytes.extend(piece);
                (start, bytes)
            }
        };
        if more {
            self.partial = Some((start, bytes));
            return Read::Piece;
        }
        Read::Batch { start, batch: EncodedBatch(bytes) }
    }
}

/// Writes the records of one epoch.
#[derive(Clone, Debug)]
pub struct Pen {
    partition: u32,
    epoch: u64,
    barrier: u64,
    sequence: u64,
    format: u32,
}

impl Pen {
    /// Gives the pen, and the barrier record that opens its epoch.
    pub fn open(partition: u32, epoch: u64, barrier: u64, leader: MasterInfo) -> (Pen, Vec<u8>) {
        let pen = Pen { partition, epoch, barrier, sequence: 0, format: formats::FIRST };
        pen.with_barrier(leader, false)
    }

    /// Like [`Pen::open`], for the epoch after what `fence` has read. Its barrier carries the
    /// sequence on, which lets later readers notice that the last records of the old epoch are gone.
    ///
    /// If `fence` has a hole, the barrier says that nothing committed was lost there. Only the old
    /// epoch's own leader can know that.
    pub fn after(
        partition: u32,
        fence: &Fence,
        barrier: u64,
        leader: MasterInfo,
    ) -> (Pen, Vec<u8>) {
        let read = fence.position();
        let (epoch, sequence) = (read.epoch.wrapping_add(1), read.sequence.wrapping_add(1));
        let pen = Pen { partition, epoch, barrier, sequence, format: formats::FIRST };
        pen.with_barrier(leader, fence.hole().is_some())
    }

    fn with_barrier(self, leader: MasterInfo, closes_hole: bool) -> (Pen, Vec<u8>) {
        let leader = MasterInfo { format: 0, ..leader };
        let record = self.record(record::Kind::Leader(leader), 0, closes_hole);
        (self, record)
    }

    pub fn barrier(&self) -> u64 {
        self.barrier
    }

    /// Of the last record written.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Marks the records written from now on with this format.
    pub fn set_format(&mut self, format: u32) {
        self.format = format;
    }

    /// The records that carry an encoded batch.
    pub fn write(&mut self, batch: &[u8]) -> Vec<Vec<u8>> {
        let pieces = batch.len().div_ceil(frame::PIECE).max(1);
        (0..pieces)
            .map(|index| {
                let from = index * frame::PIECE;
                let piece = batch[from..batch.len().min(from + frame::PIECE)].to_vec();
                self.sequence = self.sequence.wrapping_add(1);
                self.record(record::Kind::Piece(piece), index as u32, index + 1 < pieces)
            })
            .collect()
    }

    fn record(&self, kind: record::Kind, index: u32, more: bool) -> Vec<u8> {
        let Pen { partition, epoch, barrier, sequence, format } = *self;
        let record = Record { partition, epoch, barrier, sequence, kind: Some(kind), more, index };
        frame::encode_as(format, frame::JOURNAL, &record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(epoch: u64, barrier: u64) -> (Pen, Vec<u8>) {
        Pen::open(0, epoch, barrier, MasterInfo::default())
    }

    fn transcript(mut fence: Fence, records: &[&Vec<u8>]) -> String {
        let words =
            records.iter().zip(0..).map(|(record, offset)| match fence.read(offset, record) {
                Ok(Read::Barrier(_)) => "barrier".into(),
                Ok(Read::Batch { start, batch }) => format!("batch({start},{})", batch.0.len()),
                Ok(Read::Piece) => "piece".into(),
                Ok(Read::Inert) => "inert".into(),
                Ok(Read::AfterGap) => "gap".into(),
                Err(FrameError::Corrupt(_)) => "corrupt".into(),
                Err(FrameError::Newer(format)) => format!("newer({format})"),
            });
        words.collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn only_the_first_barrier_of_an_epoch_and_its_unbroken_sequence_count() {
        let ((mut old, first), (mut rival, tied)) = (open(1, 10), open(1, 11));
        let (a, b, c) = (old.write(b"a"), old.write(b"bb"), old.write(b"ccc"));
        let (lost, (_, next)) = (rival.write(b"x"), open(2, 12));
        let records = [&first, &tied, &lost[0], &a[0], &a[0], &c[0], &next, &b[0]];
        assert_eq!(
            transcript(Fence::default(), &records),
            "barrier inert inert batch(3,1) inert gap barrier inert"
        );
    }

    #[test]
    fn a_batch_in_pieces_applies_whole_or_not_at_all() {
        let ((mut old, first), (mut new, next)) = (open(1, 10), open(2, 11));
        let big = vec![7; frame::PIECE + 1];
        let (whole, torn, after) = (old.write(&big), old.write(&big), new.write(b"z"));
        let records = [&first, &whole[0], &whole[1], &torn[0], &next, &torn[1], &after[0]];
        assert_eq!(
            transcript(Fence::default(), &records),
            "barrier piece batch(1,900001) piece barrier inert batch(6,1)"
        );
        assert_eq!(transcript(Fence::after_trim(), &[&whole[1], &torn[0]]), "inert piece");
    }

    #[test]
    fn the_largest_epoch_and_sequence_do_not_overflow() {
        let at = Position { offset: 0, epoch: u64::MAX, barrier: 10, sequence: u64::MAX };
        let (mut pen, barrier) = open(1, 10);
        assert_eq!(transcript(Fence::at(at), &[&barrier, &pen.write(b"a")[0]]), "inert inert");
    }

    #[test]
    fn damage_is_told_from_a_newer_format() {
        let (_, barrier) = open(1, 10);
        let mut flipped = barrier.clone();
        flipped[7] ^= 4;
        let newer = frame::encode_as(9, frame::JOURNAL, &Record::default());
        let records = [&b"junk".to_vec(), &barrier, &flipped, &newer];
        assert_eq!(transcript(Fence::default(), &records), "corrupt barrier corrupt newer(9)");
    }
}
