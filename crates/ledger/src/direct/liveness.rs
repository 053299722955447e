//! When the cluster last knew that a direct worker was alive, and how long that lets an attempt run.

use std::collections::VecDeque;

use duely_proto::direct::{Ack, Start};

use crate::liveness::NEVER;

/// How many heartbeats are remembered for their acks. A busy lock sends thousands a second.
const HEARTBEATS_IN_FLIGHT: usize = 4096;

/// How recently the worker is known to have been alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DirectLiveness {
    /// When the latest heartbeat was sent that has had an ack.
    alive: i64,
    /// The same, for an ack that confirmed the locks.
    locked: i64,
}

impl Default for DirectLiveness {
    fn default() -> DirectLiveness {
        DirectLiveness { alive: NEVER, locked: NEVER }
    }
}

/// The silences that one attempt may run through.
#[derive(Clone, Copy, Debug)]
pub(super) struct MaxSilence {
    alive: i64,
    locked: i64,
}

impl MaxSilence {
    pub fn of(start: &Start) -> MaxSilence {
        // So that no span makes "never" recent enough.
        let bounded = |span: i64| span.clamp(0, i64::MAX / 8);
        MaxSilence {
            alive: bounded(start.max_silence_us),
            locked: bounded(start.max_lock_silence_us),
        }
    }

    pub fn deadline(self, liveness: DirectLiveness, holds_lock: bool) -> i64 {
        let deadline = liveness.alive + self.alive;
        if holds_lock { deadline.min(liveness.locked + self.locked) } else { deadline }
    }
}

impl DirectLiveness {
    /// The instant from which the attempt must not start.
    pub fn deadline(&self, start: &Start) -> i64 {
        MaxSilence::of(start).deadline(*self, !start.lock.is_empty())
    }
}

/// The heartbeats whose acks would still be news.
#[derive(Debug, Default)]
pub(super) struct Heartbeats {
    /// Ids and times, both rising.
    sent: VecDeque<(u64, i64)>,
    liveness: DirectLiveness,
}

impl Heartbeats {
    pub fn liveness(&self) -> DirectLiveness {
        self.liveness
    }

    pub fn sent(&mut self, now: i64, id: u64) {
        if self.sent.len() == HEARTBEATS_IN_FLIGHT {
            self.sent.pop_front();
        }
        self.sent.push_back((id, now));
    }

    pub fn ack(&mut self, ack: Ack) {
        let Ok(index) = self.sent.binary_search_by_key(&ack.heartbeat, |(id, _)| *id) else {
            return;
        };
        let (_, sent) = self.sent[index];
        self.liveness.alive = self.liveness.alive.max(sent);
        if ack.locks {
            self.liveness.locked = sent;
            self.sent.drain(..=index);
        }
    }
}
