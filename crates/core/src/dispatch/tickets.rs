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
    /// Stretches of numbers, by their ends: the first of each, and the time at which it went out.
    out: BTreeMap<u64, (u64, Mono)>,
    count: u64,
    /// Tickets that are owed, but whose predecessors came to nothing a moment ago, or whose tasks
    /// are on offer otherwise.
    postponed: u64,
    last_renewal: Mono,
}

impl Tickets {
    pub fn oldest_valid(&self) -> u64 {
        self.out.first_key_value().map_or(self.next, |(_, (first, _))| *first)
    }

    pub fn is_empty(&self) -> bool {
        self.out.is_empty()
    }

    pub fn redeem(&mut self, number: u64) {
        let after = number.saturating_add(1);
        let Some((&end, stretch)) = self.out.range_mut(after..).next() else { return };
        let (first, sent) = *stretch;
        if !(first..end).contains(&number) {
            return;
        }
        stretch.0 = after;
        self.count -= 1;
        if after == end {
            self.out.remove(&end);
        }
        if first < number {
            self.out.insert(number, (first, sent));
        }
    }

    fn void_oldest(&mut self, mut count: u64) {
        while count > 0
            && let Some(mut stretch) = self.out.first_entry()
        {
            let voided = count.min(stretch.key() - stretch.get().0);
            stretch.get_mut().0 += voided;
            (count, self.count) = (count - voided, self.count - voided);
            if stretch.get().0 == *stretch.key() {
                stretch.remove();
            }
        }
    }

    /// A claim got nothing. Replacing its ticket at once would only bring it back.
    pub fn passed_over(&mut self, had_ticket: bool) {
        self.postponed += u64::from(had_ticket);
    }

    /// So many tasks have been offered over links, and need tickets only if that comes to nothing.
    pub fn postpone(&mut self, count: u64) {
        self.postponed += count;
    }

    /// Without this, a task that has just become ready could be taken for the postponed one.
    pub fn claimed_without_one(&mut self) {
        self.postponed = self.postponed.saturating_sub(1);
    }

    /// Any of them may not have reached Kafka.
    pub fn doubt_all(&mut self) {
        self.postponed += std::mem::take(&mut self.count);
        self.out.clear();
    }

    /// Gives the numbers of the tickets to publish, so that `wanted` are out.
    pub fn reconcile(&mut self, wanted: u64, now: Mono) -> Range<u64> {
        self.void_oldest(self.count.saturating_sub(wanted));
        let missing = wanted - self.count;
        self.postponed = self.postponed.min(missing);
        let new = self.next..self.next + missing - self.postponed;
        self.out.extend((!new.is_empty()).then_some((new.end, (new.start, now))));
        self.count += new.end - new.start;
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
        let oldest = self.out.iter().take(REPLACED_A_SECOND as usize);
        let stale = oldest.take_while(|(_, (_, sent))| now - *sent > STALE);
        let stale: u64 = stale.map(|(end, (first, _))| end - first).sum();
        if stale > 0 && has_room() {
            self.void_oldest(stale.min(REPLACED_A_SECOND));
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
        [1, 3, u64::MAX].into_iter().for_each(|number| tickets.redeem(number));
        assert_eq!(tickets.reconcile(4, Mono(0)), 3..6, "those were not out");
        [5, 2, 3].into_iter().for_each(|number| tickets.redeem(number));
        assert_eq!((tickets.oldest_valid(), tickets.reconcile(2, Mono(0))), (4, 6..7));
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
