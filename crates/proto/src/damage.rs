//! Tells junk in a journal from a damaged record that the state depends on.
//!
//! What follows the damage decides. If the next record in sequence comes, it was junk. If the
//! sequence jumps, or the next barrier shows that its writer had read further, a record is lost.

use prost::Message;

use crate::frame;
use crate::store::{Record, record};

/// A leader has at most this many batches written and not yet read back. So a record with more
/// batches than this after it was committed.
pub const MOST_IN_FLIGHT: usize = 4;
/// A record's barrier id lies within this many bytes of its start.
const HEAD: usize = 48;

/// A place where the journal lacks a record that may have been committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    /// Of the first damaged record. If none is damaged, of the barrier that shows some are missing.
    pub offset: i64,
    pub is_damaged: bool,
    /// The lost record was committed. Until this is known, a later record can close the hole.
    pub is_certain: bool,
}

/// The epoch, barrier and sequence of the record that the reader expects next.
pub(crate) type Expected = (u64, u64, u64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Damage {
    /// The first damaged record since the last one that counted.
    first: Option<i64>,
    /// The last damaged record that looked like a leader's. It may have been a barrier.
    last_likely: Option<i64>,
    pub hole: Option<Hole>,
    /// What came after the hole, for a reader that skips it. `None` is a damaged record.
    pub held: Vec<(i64, Option<Record>)>,
}

impl Damage {
    /// Takes a record that does not decode.
    pub fn note(&mut self, offset: i64, bytes: &[u8], expected: Expected) {
        let first = *self.first.get_or_insert(offset);
        if self.is_certain() {
            return;
        }
        if let Some((_, Some(_))) = self.held.last() {
            self.held.push((offset, None));
        }
        if may_be_new(bytes, expected) {
            self.last_likely = Some(offset);
            self.hole.get_or_insert(Hole { offset: first, is_damaged: true, is_certain: false });
        }
    }

    /// Takes a sound record, which `counts` if nothing is lost before it. True if something is.
    pub fn blocks(&mut self, offset: i64, record: &Record, counts: bool, next: Expected) -> bool {
        if self.is_certain() {
            return true;
        }
        let (epoch, barrier, sequence) = next;
        let is_barrier = matches!(record.kind, Some(record::Kind::Leader(_)));
        let (damaged, is_certain) = if counts {
            // A barrier's writer may have stopped reading before the hole, so its sequence alone
            // does not show that the hole is harmless. It must say so, with `more`.
            let is_unexplained = self.hole.is_some() && !record.more;
            if !(is_barrier && (record.sequence > sequence || is_unexplained)) {
                *self = Damage { last_likely: self.last_likely, ..Damage::default() };
                return false;
            }
            (self.first, true)
        } else {
            let is_after_gap =
                (record.epoch, record.barrier) == (epoch, barrier) && record.sequence > sequence;
            // Only a master that has read its own barrier back writes pieces.
            let lacks_barrier = record.epoch > epoch;
            let has_other_barrier =
                !is_barrier && record.epoch == epoch && record.barrier != barrier;
            match (self.first, self.last_likely) {
                (Some(_), _) if is_after_gap => (self.first, self.is_past_in_flight(record)),
                (Some(at), _) | (_, Some(at)) if lacks_barrier => (Some(at), true),
                (_, Some(at)) if has_other_barrier => (Some(at), true),
                _ => return false,
            }
        };
        let is_damaged = damaged.is_some();
        self.hole = Some(Hole { offset: damaged.unwrap_or(offset), is_damaged, is_certain });
        if is_certain || self.sound().all(|held| held.sequence < record.sequence) {
            self.held.push((offset, Some(record.clone())));
        }
        true
    }

    /// Whether a damaged record has come since the last one that counted.
    pub fn is_unjudged(&self) -> bool {
        self.first.is_some()
    }

    fn is_certain(&self) -> bool {
        self.hole.is_some_and(|hole| hole.is_certain)
    }

    fn sound(&self) -> impl Iterator<Item = &Record> {
        self.held.iter().filter_map(|(_, record)| record.as_ref())
    }

    fn is_past_in_flight(&self, record: &Record) -> bool {
        let before = self.sound().filter(|held| !held.more && held.sequence < record.sequence);
        before.count() >= MOST_IN_FLIGHT
    }
}

/// Whether damaged bytes look like a leader's record, and not like a copy of one already read.
fn may_be_new(bytes: &[u8], (epoch, barrier, sequence): Expected) -> bool {
    let id = Record { barrier, ..Record::default() }.encode_to_vec();
    let head = &bytes[..bytes.len().min(HEAD)];
    let names_barrier = !id.is_empty() && head.windows(id.len()).any(|window| window == id);
    let is_old = frame::decode_unchecked::<Record>(bytes).is_some_and(|record| {
        // The damage may be in the very numbers that make it look old.
        (record.epoch, record.sequence) < (epoch, sequence)
            && record.kind.is_some()
            && !frame::has_checksum_of(bytes, &Record { epoch, barrier, sequence, ..record })
    });
    (bytes.starts_with(&frame::JOURNAL) || names_barrier) && !is_old
}
