//! The life of a run: it is admitted, falls due, is activated, goes through its stages, and ends.

pub(crate) mod admission;
pub(crate) mod follow_ups;
mod lifecycle;
mod lookahead;
mod overlap;
mod stages;

pub(crate) use lifecycle::Runs;
pub(crate) use lookahead::look_at;
pub(crate) use overlap::Series;
