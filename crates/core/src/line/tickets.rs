//! A queue's dispatch events that have not been claimed.
//!
//! The leader keeps exactly one out for each ready task, so the consumer group's lag is the backlog.
//! No ticket belongs to a task. When there are too many the oldest are void, which the leader says
//! with one number, the floor.

use std::collections::BTreeMap;
use std::ops::Range;

use duely_proto::time::SECOND;

/// How many tickets that came to nothing are replaced in a second.
const REPLACED_A_SECOND: u64 = 500;
/// A ticket that is this old while a worker has room may never have arrived.
const STALE: i64 = SECOND;

#[derive(Default)]
pub(crate) struct Tickets {
    next: u64,
    /// With the monotonic time at which each went out.
    out: BTreeMap<u64, i64>,
    /// Tickets that are owed, but whose predecessors came to nothing a moment ago.
    resting: u64,
    tended: i64,
}

impl Tickets {
    pub fn floor(&self) -> u64 {
        self.out.first_key_value().map_or(self.next, |(number, _)| *number)
    }

    pub fn is_empty(&self) -> bool {
        self.out.is_empty()
    }

    pub fn redeem(&mut self, number: u64) {
        self.out.remove(&number);
    }

    /// A claim got nothing. Replacing its ticket at once would only bring it back.
    pub fn passed_over(&mut self, had_ticket: bool) {
        self.resting += u64::from(had_ticket);
    }

    /// Any of them may not have reached Kafka.
    pub fn doubt_all(&mut self) {
        self.resting += std::mem::take(&mut self.out).len() as u64;
    }

    /// Gives the numbers of the tickets to publish, so that `wanted` are out.
    pub fn reconcile(&mut self, wanted: u64, now: i64) -> Range<u64> {
        while self.out.len() as u64 > wanted {
            self.out.pop_first();
        }
        let missing = wanted - self.out.len() as u64;
        self.resting = self.resting.min(missing);
        let new = self.next..self.next + missing - self.resting;
        self.out.extend(new.clone().map(|number| (number, now)));
        self.next = new.end;
        new
    }

    /// Once a second, has some of the resting and the stale ones replaced.
    pub fn tend(&mut self, now: i64, has_room: impl FnOnce() -> bool) {
        if now - self.tended < SECOND {
            return;
        }
        self.tended = now;
        self.resting -= self.resting.min(REPLACED_A_SECOND.max(self.resting / 10));
        let stale = self
            .out
            .values()
            .take(REPLACED_A_SECOND as usize)
            .take_while(|sent| now - **sent > STALE)
            .count();
        if stale > 0 && has_room() {
            for _ in 0..stale {
                self.out.pop_first();
            }
        }
    }
}
