//! The figures of one job, worker or queue in one interval. Any two can be merged.

use duely_proto::time::timestamp;
use duely_proto::v1::{AttemptState, Trend};
use hdrhistogram::Histogram;
use prost::DecodeError;
use prost::encoding::{decode_varint, encode_varint};

use super::fact::Fact;
use crate::histogram::Sparse;

#[derive(Clone, Default)]
pub(super) struct Cell {
    /// Succeeded, failed, lost, cancelled and suspended.
    outcomes: [u64; 5],
    lateness: Sparse,
    duration: Sparse,
    /// Microseconds of one slot: those in use, and those that there were. The second is not stored.
    pub busy: u64,
    pub capacity: u64,
}

pub(super) fn round_down(time: i64, step: i64) -> i64 {
    time - time.rem_euclid(step)
}

/// Cuts a stretch of time at the multiples of `step`: each interval's start, and its part.
pub(super) fn pieces(from: i64, to: i64, step: i64) -> impl Iterator<Item = (i64, u64)> {
    let starts = (round_down(from, step)..to).step_by(step as usize).filter(move |_| from < to);
    starts.map(move |start| (start, to.min(start + step).abs_diff(from.max(start))))
}

/// Files an attempt's outcome under the interval of its end, and its slot's time under each one
/// from `from` on that it ran in.
pub(super) fn spread(
    fact: &Fact,
    (from, step): (i64, i64),
    mut file: impl FnMut(i64, &dyn Fn(&mut Cell)),
) {
    let (last, mut busy_in_last) = (round_down(fact.ended, step), 0);
    for (time, busy) in pieces(fact.started.max(from), fact.ended, step).filter(|_| fact.held_slot)
    {
        match time == last {
            true => busy_in_last = busy,
            false => file(time, &|cell| cell.busy += busy),
        }
    }
    if fact.ended >= from {
        file(last, &|cell| {
            cell.busy += busy_in_last;
            cell.count(fact);
        });
    }
}

impl Cell {
    fn count(&mut self, fact: &Fact) {
        let outcome = match fact.state.try_into().unwrap_or_default() {
            AttemptState::Unspecified | AttemptState::Running => return,
            AttemptState::Succeeded => 0,
            AttemptState::Failed | AttemptState::TimedOut | AttemptState::Stalled => 1,
            AttemptState::Lost | AttemptState::Interrupted => 2,
            AttemptState::Cancelled => 3,
            AttemptState::Suspended => 4,
        };
        self.outcomes[outcome] += 1;
        self.lateness.record(fact.lateness);
        self.duration.record(fact.duration());
    }

    pub fn attempts(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    pub fn merge(&mut self, other: &Cell) {
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(mine, theirs)| *mine += theirs);
        self.busy = self.busy.saturating_add(other.busy);
        self.capacity = self.capacity.saturating_add(other.capacity);
        self.lateness.merge(&other.lateness);
        self.duration.merge(&other.duration);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.outcomes.iter().chain([&self.busy]).for_each(|count| encode_varint(*count, &mut out));
        self.lateness.write(&mut out);
        self.duration.write(&mut out);
        out
    }

    /// Adds what [`Cell::to_bytes`] gave.
    pub fn merge_from(&mut self, mut bytes: &[u8]) -> Result<(), DecodeError> {
        for count in self.outcomes.iter_mut().chain([&mut self.busy]) {
            *count = count.saturating_add(decode_varint(&mut bytes)?);
        }
        self.lateness.merge_from(&mut bytes)?;
        self.duration.merge_from(&mut bytes)
    }

    /// It stands for the time between `from` and `to`.
    pub fn report(&self, (from, to): (i64, i64), scratch: &mut Histogram<u64>) -> Trend {
        let [succeeded, failed, lost, cancelled, suspended] = self.outcomes;
        let [lateness, duration] = [&self.lateness, &self.duration]
            .map(|values| if values.is_empty() { None } else { values.percentiles(scratch) });
        let (length, busy) = ((to - from).max(1) as f64, self.busy as f64);
        let capacity = (self.capacity > 0).then_some(self.capacity as f64);
        Trend {
            name: String::new(),
            time: Some(timestamp(from)),
            succeeded,
            failed,
            lost,
            cancelled,
            suspended,
            lateness,
            duration,
            busy_slots: busy / length,
            slots: capacity.map(|capacity| capacity / length),
            // Attempts run on when their worker's slots are lowered.
            load: capacity.map(|capacity| (busy / capacity * 100.0).min(100.0)),
        }
    }
}
