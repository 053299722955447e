//! Starting on time by deciding ahead of time.
//!
//! A run is made ready a little before it is due. Its offer, its claim and the commit of its
//! start all come before the due time, and the leader then holds the grant until its own clock
//! reaches it. Only a message on the link is left for afterwards. Until then the worker knows
//! nothing of the run, so a cancel can still take it back.

use crate::time::Span;

/// Runs that are due within one step of this grid share their dispatch events and their commit.
pub(crate) const GRID: Span = Span::millis(20);
/// The least time from there to the due time: room for two hops through Kafka and a slow moment.
pub(crate) const LEAD: Span = Span::millis(30);
/// Nothing is decided further ahead than this.
pub(crate) const MOST_AHEAD: Span = Span(LEAD.0 + GRID.0);
/// Nothing is decided further ahead than this, in microseconds.
pub const FORESIGHT: i64 = MOST_AHEAD.0;

/// What a job's runs need at their due time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Prospect {
    /// Only free slots.
    Plain,
    /// Permits too. Its tasks go ahead if those are free, and otherwise wait for their time.
    Gated,
    /// Anything else, so it is never decided ahead.
    Unknown,
}

/// When a run is made ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Timing {
    WhenDue,
    /// Now, though it is due up to [`MOST_AHEAD`] later.
    Ahead,
}
