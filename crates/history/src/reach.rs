//! How far back history reaches: what the master says must stay, and what the index reports.

use std::time::Duration;

use crate::{micros, now};

/// What [`Settings::max_bytes`](crate::Settings::max_bytes) may not remove.
#[derive(Clone, Copy, Debug)]
pub struct Needed {
    /// Whatever ended from this time on.
    pub since: i64,
    /// The journal offset of the state that says so. What comes after it stays too.
    pub offset: i64,
}

/// Why history holds more than [`Settings::max_bytes`](crate::Settings::max_bytes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    /// The rest is [`Needed`].
    Needed,
    /// The rest comes after [`keep_unpublished_from`](crate::History::keep_unpublished_from).
    Unpublished,
    /// The rest is of unfinished runs, or is trends.
    Unfinished,
}

/// How far back history reaches.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// The retention, or less if bytes are the bound.
    pub span: Duration,
    /// Set if bytes are the bound: the runs that ended before this time are gone.
    pub cut_at: Option<i64>,
    /// Set while history is over that bound.
    pub excess: Option<Excess>,
}

/// What the master and the index's thread tell each other.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    /// Until it is known, bytes remove nothing.
    pub needed: Option<Needed>,
    pub unpublished_from: Option<i64>,
    /// Bytes have removed what ended before this time.
    pub horizon: i64,
    pub excess: Option<Excess>,
}

impl Limits {
    pub fn reach(self, retention: Duration) -> Reach {
        let (Limits { horizon, excess, .. }, now) = (self, now());
        let cut_at = (horizon > now.saturating_sub(micros(retention)).max(0)).then_some(horizon);
        let since = |time: i64| Duration::from_micros((now - time).max(0) as u64);
        Reach { span: cut_at.map_or(retention, since), cut_at, excess }
    }
}
