//! The open batch, and the effects that wait for it.

use duely_proto::store::Event;
use duely_proto::store::event::Kind;
use duely_proto::time::MILLI;
use prost::encoding;

use crate::{Effect, Now};

/// Events that nobody waits for stay this long, in the hope of sharing a record.
const LINGER: i64 = 20 * MILLI;
/// Unless they have grown this large.
const LINGER_BYTES: usize = 256 << 10;
/// Heartbeats that arrive within this long share one record.
const SHARED_TICK: i64 = 50 * MILLI;

/// The field numbers of `Batch`.
const TIME: u32 = 1;
const EVENTS: u32 = 2;

pub(crate) struct Gated {
    pub effect: Effect,
    /// For a reply: its request changed something.
    pub changed: bool,
}

impl From<Effect> for Gated {
    fn from(effect: Effect) -> Gated {
        Gated { effect, changed: false }
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// Effects that are harmless even if nothing decided so far is ever committed.
    pub immediate: Vec<Effect>,
    gated: Vec<Gated>,
    /// The events, encoded as they come.
    events: Vec<u8>,
    time: Option<i64>,
    needs_write: bool,
    seal_by: Option<i64>,
    /// How many batches have been sealed, and how many of them read back.
    sealed: u64,
    pub committed: u64,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        !self.needs_write && self.gated.is_empty()
    }

    pub fn needs_write(&self) -> bool {
        self.needs_write
    }

    pub fn seal_by(&self) -> Option<i64> {
        self.seal_by.filter(|_| self.needs_write)
    }

    pub fn batch_time(&mut self, now: Now) -> i64 {
        *self.time.get_or_insert(now.wall)
    }

    pub fn push(&mut self, now: Now, event: Kind) {
        encoding::message::encode(EVENTS, &Event { kind: Some(event) }, &mut self.events);
        self.write_by(now.mono + if self.len() < LINGER_BYTES { LINGER } else { 0 });
    }

    /// Has the batch written even if it holds no event.
    pub fn touch(&mut self, now: Now) {
        self.write_by(now.mono + LINGER);
    }

    /// Has the batch written at once. Gives what `committed` will be when it is.
    pub fn hurry(&mut self, now: Now) -> u64 {
        self.write_by(now.mono);
        self.sealed + 1
    }

    /// Holds an effect until all that is decided so far is committed.
    pub fn after_commit(&mut self, now: Now, gated: impl Into<Gated>) {
        self.gated.push(gated.into());
        self.seal_by = Some(now.mono);
    }

    /// Holds an effect until a record written from now on is committed, which proves that this
    /// master still led at this moment.
    pub fn after_tick(&mut self, now: Now, effect: Effect) {
        self.gated.push(effect.into());
        self.write_by(now.mono + SHARED_TICK);
    }

    pub fn take_gated(&mut self) -> Vec<Gated> {
        self.seal_by = None;
        std::mem::take(&mut self.gated)
    }

    pub fn seal(&mut self, now: Now) -> (Vec<u8>, Vec<Gated>) {
        let time = self.batch_time(now);
        let mut batch = std::mem::take(&mut self.events);
        encoding::int64::encode(TIME, &time, &mut batch);
        (self.time, self.needs_write) = (None, false);
        self.sealed += 1;
        (batch, self.take_gated())
    }

    fn write_by(&mut self, at: i64) {
        self.needs_write = true;
        self.seal_by = Some(self.seal_by.map_or(at, |by| by.min(at)));
    }
}
