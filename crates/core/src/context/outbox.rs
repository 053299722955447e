//! The open batch, and the effects that wait for it.

use std::collections::VecDeque;

use duely_proto::store::Event;
use duely_proto::store::event::Kind;
use duely_proto::wire::{Grant, to_worker};
use prost::encoding;

use crate::io::Effect;
use crate::state::State;
use crate::time::{Clocks, Mono, Span, Time};

/// Events that nobody waits for stay this long, in the hope of sharing a record.
const LINGER: Span = Span::millis(20);
/// Unless they have grown this large.
const LINGER_BYTES: usize = 256 << 10;
/// Heartbeats that arrive within this long share one record.
const HEARTBEAT_LINGER: Span = Span::millis(50);

/// The field numbers of `Batch`.
const TIME: u32 = 1;
const EVENTS: u32 = 2;

/// An effect that waits for a commit.
pub(crate) struct Deferred {
    pub effect: Effect,
    /// For a reply: its request changed something.
    pub changed: bool,
    /// It also waits for this time.
    pub not_before: Mono,
}

impl Deferred {
    pub fn grants(&self) -> Option<&[Grant]> {
        let Effect::Send { message, .. } = &self.effect else { return None };
        match &message.kind {
            Some(to_worker::Kind::Answers(answers)) => Some(&answers.grants),
            _ => None,
        }
    }
}

impl From<Effect> for Deferred {
    fn from(effect: Effect) -> Deferred {
        Deferred { effect, changed: false, not_before: Mono::LONG_AGO }
    }
}

/// Counts the batches of one term, from 1.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct BatchNumber(u64);

#[derive(Default)]
pub(crate) struct Outbox {
    immediate: Vec<Effect>,
    deferred: Vec<Deferred>,
    /// The events, encoded as they come.
    events: Vec<u8>,
    time: Option<Time>,
    needs_write: bool,
    seal_by: Option<Mono>,
    last_sealed: BatchNumber,
    last_committed: BatchNumber,
    committed_offset: i64,
    /// The last few states that it has let go of, until somebody takes them to free.
    retired: VecDeque<State>,
}

impl Outbox {
    pub(super) fn new(committed_offset: i64) -> Outbox {
        Outbox { committed_offset, ..Outbox::default() }
    }

    /// The size of the open batch, in bytes.
    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        !self.needs_write && self.deferred.is_empty()
    }

    pub fn needs_write(&self) -> bool {
        self.needs_write
    }

    pub fn seal_by(&self) -> Option<Mono> {
        self.seal_by.filter(|_| self.needs_write)
    }

    pub fn is_committed(&self, batch: BatchNumber) -> bool {
        batch <= self.last_committed
    }

    /// The journal's offset after the last batch that was read back.
    pub fn committed_offset(&self) -> i64 {
        self.committed_offset
    }

    pub(super) fn batch_time(&mut self, now: Clocks) -> Time {
        *self.time.get_or_insert(now.wall)
    }

    pub(super) fn push(&mut self, now: Clocks, event: Kind) {
        encoding::message::encode(EVENTS, &Event { kind: Some(event) }, &mut self.events);
        self.write_by(now.mono + if self.len() < LINGER_BYTES { LINGER } else { Span::ZERO });
    }

    pub fn write_soon(&mut self, now: Clocks) {
        self.write_by(now.mono + LINGER);
    }

    pub(super) fn write_now(&mut self, now: Clocks) -> BatchNumber {
        self.write_by(now.mono);
        BatchNumber(self.last_sealed.0 + 1)
    }

    pub(super) fn send_now(&mut self, effect: Effect) {
        self.immediate.push(effect);
    }

    pub(super) fn send_after_commit(&mut self, now: Clocks, deferred: Deferred) {
        self.deferred.push(deferred);
        self.seal_by = Some(now.mono);
    }

    pub(super) fn send_after_next_record(&mut self, now: Clocks, deferred: Deferred) {
        self.deferred.push(deferred);
        self.write_by(now.mono + HEARTBEAT_LINGER);
    }

    pub fn take_immediate(&mut self) -> impl Iterator<Item = Effect> {
        self.immediate.drain(..)
    }

    /// Freeing what only this state holds can take as long as all the changes since did.
    pub fn retire(&mut self, state: State) {
        self.retired.truncate(1);
        self.retired.push_front(state);
    }

    pub fn take_retired(&mut self) -> Option<State> {
        self.retired.pop_back()
    }

    pub fn take_deferred(&mut self) -> Vec<Deferred> {
        self.seal_by = None;
        std::mem::take(&mut self.deferred)
    }

    pub fn seal(&mut self, now: Clocks) -> (Vec<u8>, Vec<Deferred>) {
        let time = self.batch_time(now);
        let mut batch = std::mem::take(&mut self.events);
        encoding::int64::encode(TIME, &time.0, &mut batch);
        (self.time, self.needs_write) = (None, false);
        self.last_sealed.0 += 1;
        (batch, self.take_deferred())
    }

    /// The oldest sealed batch has been read back, and ends at this offset.
    pub fn confirm(&mut self, offset: i64) {
        self.last_committed.0 += 1;
        self.committed_offset = offset;
    }

    fn write_by(&mut self, at: Mono) {
        self.needs_write = true;
        self.seal_by = Some(self.seal_by.map_or(at, |by| by.min(at)));
    }
}
