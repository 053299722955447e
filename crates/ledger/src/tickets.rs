//! The dispatch events that the worker has read, and the offsets that it may commit.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::wire::Ticket;

use crate::Effect;

/// A Kafka partition, and an offset in it.
pub(crate) type KafkaOffset = (u32, u64);

#[derive(Debug, Default)]
struct KafkaPartition {
    /// Read, and neither answered nor void.
    open: BTreeSet<u64>,
    /// Past the highest offset read.
    next: u64,
    committed: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Tickets {
    /// Each event's transit time. The oldest ticket is first, to be claimed or voided.
    waiting: BTreeMap<(u64, u64, KafkaOffset), i64>,
    kafka_partitions: BTreeMap<u32, KafkaPartition>,
    /// Tickets below this one are void.
    lowest_valid: Ticket,
    moved: bool,
}

impl Tickets {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, at: KafkaOffset, ticket: Option<Ticket>, transit: i64) {
        let (partition, offset) = at;
        let partition = self
            .kafka_partitions
            .entry(partition)
            .or_insert_with(|| KafkaPartition { committed: offset, ..KafkaPartition::default() });
        partition.next = partition.next.max(offset + 1);
        match ticket.filter(|ticket| !ticket.is_below(&self.lowest_valid)) {
            Some(ticket) => {
                partition.open.insert(offset);
                self.waiting.insert((ticket.epoch, ticket.number, at), transit);
            }
            None => self.moved = true,
        }
    }

    /// Takes the oldest event. Its offset stays open until it is [settled](Self::settle).
    pub fn take(&mut self) -> Option<(Ticket, KafkaOffset, i64)> {
        let ((epoch, number, at), transit) = self.waiting.pop_first()?;
        Some((Ticket { epoch, number }, at, transit))
    }

    pub fn settle(&mut self, (partition, offset): KafkaOffset) {
        if let Some(partition) = self.kafka_partitions.get_mut(&partition) {
            self.moved |= partition.open.remove(&offset);
        }
    }

    pub fn void_below(&mut self, lowest: Option<Ticket>) {
        let Some(lowest) = lowest.filter(|lowest| self.lowest_valid.is_below(lowest)) else {
            return;
        };
        self.lowest_valid = lowest;
        while let Some(first) = self.waiting.first_entry()
            && (first.key().0, first.key().1) < (lowest.epoch, lowest.number)
        {
            let ((.., at), _) = first.remove_entry();
            self.settle(at);
        }
    }

    /// Forgets these Kafka partitions. Their next owner reads again whatever was not committed.
    pub fn revoke(&mut self, revoked: &[u32]) {
        self.kafka_partitions.retain(|partition, _| !revoked.contains(partition));
        self.waiting.retain(|(.., (partition, _)), _| !revoked.contains(partition));
    }

    pub fn revoke_all(&mut self) {
        self.kafka_partitions.clear();
        self.waiting.clear();
    }

    pub fn commit(&mut self, effects: &mut Vec<Effect>) {
        if !std::mem::take(&mut self.moved) {
            return;
        }
        for (&partition, state) in &mut self.kafka_partitions {
            let next = state.open.first().copied().unwrap_or(state.next);
            if next > state.committed {
                state.committed = next;
                effects.push(Effect::Commit { partition, next });
            }
        }
    }
}
