//! What a leader knows of a worker, beyond the journal.

use std::collections::{BTreeMap, VecDeque};

use crate::io::LinkId;
use crate::placement::Abilities;
use crate::time::{Mono, Span};

/// A worker that has said nothing for this long is silent: four heartbeats.
const SILENCE: Span = Span::secs(2);
/// From how many heartbeats a direct worker's clock is measured.
const CLOCK_SAMPLES: usize = 8;

#[derive(Default)]
pub(crate) struct Session {
    pub link: Option<LinkId>,
    /// The worker's own number for its latest link.
    pub(super) stream: u64,
    /// Its last message, or else the start of this leadership.
    pub heard: Mono,
    /// Counted on for placement, broadcasts and `shards: auto`.
    pub is_live: bool,
    /// Until its first hello to this leader: the secrets that it joined with, and any format.
    pub abilities: Abilities,
    pub sizes: Sizes,
    /// The memory or disk that it lacks; empty if it lacks none.
    pub starved: String,
    /// Why the master ended its last link, such as a revoked token; empty if it did not.
    pub refusal: String,
    /// How far its clock is ahead of the leader's.
    pub clock_offset: Span,
    pub(super) clock_samples: VecDeque<Span>,
}

/// What a worker's last hello said of its slots. It claims only after a hello, so the journal needs
/// none of this.
#[derive(Default)]
pub(crate) struct Sizes {
    /// The most slots that it can have believed itself to have, on its present link.
    pub believed: u32,
    pub is_resizable: bool,
    /// By capability.
    pub handler_slots: BTreeMap<String, u32>,
}

impl Session {
    /// A sample is short of the offset by the time that its heartbeat took, so the largest is best.
    pub(super) fn measure_clock(&mut self, sample: Span) {
        self.clock_samples.truncate(CLOCK_SAMPLES - 1);
        self.clock_samples.push_front(sample);
        self.clock_offset = self.clock_samples.iter().copied().fold(sample, Span::max);
    }

    pub fn is_silent(&self, now: Mono) -> bool {
        self.link.is_none() || now - self.heard > SILENCE
    }
}
