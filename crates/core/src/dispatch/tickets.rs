//! A queue's dispatch events that have not been claimed.
//!
//! The leader keeps exactly one out for each ready task, so the consumer group's lag is the
//! backlog. No ticket belongs to a task. When there are too many the oldest are void, which the
//! leader says with one number, that of the oldest valid one.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::time::{Mono, Span};

/// How many tickets that came to nothing are replaced in a second.
const REPLACED_A_SECOND: u64 = 500;
/// A ticket that is this old while a worker has room may never have arrived.
const STALE: Span = Span::secs(1);

#[derive(Default)]
pub(super) struct Tickets {
    next: u64,
    /// With the time at which each went out.
    out: BTreeMap<u64, Mono>,
    /// Tickets that are owed, but whose predecessors came to nothing a moment ago.
    postponed: u64,
    last_renewal: Mono,
}

impl Tickets {
    pub fn oldest_valid(&self) -> u64 {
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
        self.postponed += u64::from(had_ticket);
    }

    /// Any of them may not have reached Kafka.
    pub fn doubt_all(&mut self) {
        self.postponed += std::mem::take(&mut self.out).len() as u64;
    }

    /// Gives the numbers of the tickets to publish, so that `wanted` are out.
    pub fn reconcile(&mut self, wanted: u64, now: Mono) -> Range<u64> {
        while self.out.len() as u64 > wanted {
            self.out.pop_first();
        }
        let missing = wanted - self.out.len() as u64;
        self.postponed = self.postponed.min(missing);
        let new = self.next..self.next + missing - self.postponed;
        self.out.extend(new.clone().map(|number| (number, now)));
        self.next = new.end;
        new
    }

    /// Once a second, has some of the postponed and the stale ones replaced.
    pub fn renew(&mut self, now: Mono, has_room: impl FnOnce() -> bool) {
        if now - self.last_renewal < Span::secs(1) {
            return;
        }
        self.last_renewal = now;
        self.postponed -= self.postponed.min(REPLACED_A_SECOND.max(self.postponed / 10));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_many_are_out_as_are_wanted_and_the_oldest_go_void_first() {
        let mut tickets = Tickets::default();
        assert_eq!(tickets.reconcile(3, Mono(0)), 0..3);
        tickets.redeem(1);
        assert!(tickets.reconcile(1, Mono(0)).is_empty());
        assert_eq!(tickets.oldest_valid(), 2);
    }

    #[test]
    fn a_ticket_that_came_to_nothing_is_replaced_only_at_the_next_renewal() {
        let (mut tickets, later) = (Tickets::default(), Mono(0) + Span::secs(1));
        tickets.reconcile(1, Mono(0));
        tickets.redeem(0);
        tickets.passed_over(true);
        assert!(tickets.reconcile(1, later).is_empty());
        tickets.renew(later, || false);
        assert_eq!(tickets.reconcile(1, later), 1..2);
    }
}
