//! The dispatch events that the worker has read, and the offsets that it may commit.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::wire::Ticket;

use crate::Effect;

/// A Kafka partition, and an offset in it.
pub(crate) type Place = (u32, u64);

#[derive(Debug, Default)]
struct Partition {
    /// Read, and neither answered nor void.
    open: BTreeSet<u64>,
    /// Past the highest offset read.
    next: u64,
    committed: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Tickets {
    /// Each event's transit time. The oldest ticket is first, to be claimed or voided.
    waiting: BTreeMap<(u64, u64, Place), i64>,
    partitions: BTreeMap<u32, Partition>,
    floor: Ticket,
    moved: bool,
}

impl Tickets {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, place: Place, ticket: Option<Ticket>, transit: i64) {
        let (partition, offset) = place;
        let partition = self
            .partitions
            .entry(partition)
            .or_insert_with(|| Partition { committed: offset, ..Partition::default() });
        partition.next = partition.next.max(offset + 1);
        match ticket.filter(|ticket| !ticket.is_below(&self.floor)) {
            Some(ticket) => {
                partition.open.insert(offset);
                self.waiting.insert((ticket.epoch, ticket.number, place), transit);
            }
            None => self.moved = true,
        }
    }

    /// Takes the oldest event. Its offset stays open until it is [settled](Self::settle).
    pub fn take(&mut self) -> Option<(Ticket, Place, i64)> {
        let ((epoch, number, place), transit) = self.waiting.pop_first()?;
        Some((Ticket { epoch, number }, place, transit))
    }

    pub fn settle(&mut self, (partition, offset): Place) {
        if let Some(partition) = self.partitions.get_mut(&partition) {
            self.moved |= partition.open.remove(&offset);
        }
    }

    pub fn raise_floor(&mut self, floor: Option<Ticket>) {
        let Some(floor) = floor.filter(|floor| self.floor.is_below(floor)) else { return };
        self.floor = floor;
        while let Some(first) = self.waiting.first_entry()
            && (first.key().0, first.key().1) < (floor.epoch, floor.number)
        {
            let ((.., place), _) = first.remove_entry();
            self.settle(place);
        }
    }

    /// Forgets the partitions. Their next owner reads again whatever was not committed.
    pub fn revoke(&mut self, revoked: &[u32]) {
        self.partitions.retain(|partition, _| !revoked.contains(partition));
        self.waiting.retain(|(.., (partition, _)), _| !revoked.contains(partition));
    }

    pub fn revoke_all(&mut self) {
        self.partitions.clear();
        self.waiting.clear();
    }

    pub fn commit(&mut self, effects: &mut Vec<Effect>) {
        if !std::mem::take(&mut self.moved) {
            return;
        }
        for (&partition, state) in &mut self.partitions {
            let next = state.open.first().copied().unwrap_or(state.next);
            if next > state.committed {
                state.committed = next;
                effects.push(Effect::Commit { partition, next });
            }
        }
    }
}
