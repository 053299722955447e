//! What a leader knows of a worker, beyond the journal.

use crate::io::LinkId;
use crate::time::{Mono, Span};

/// A worker that has said nothing for this long is silent: four heartbeats.
const SILENCE: Span = Span::secs(2);

#[derive(Default)]
pub(crate) struct Session {
    pub link: Option<LinkId>,
    /// The worker's own number for its latest link.
    pub(super) stream: u64,
    /// Its last message, or else the start of this leadership.
    pub heard: Mono,
    /// Counted on for placement, broadcasts and `shards: auto`.
    pub is_live: bool,
    /// The secrets that its last hello offered, or else those that it joined with.
    pub secrets: Vec<String>,
    /// The memory or disk that it lacks; empty if it lacks none.
    pub starved: String,
    /// Why the master ended its last link, such as a revoked token; empty if it did not.
    pub refusal: String,
    pub clock_offset: Span,
}

impl Session {
    pub fn is_silent(&self, now: Mono) -> bool {
        self.link.is_none() || now - self.heard > SILENCE
    }
}
