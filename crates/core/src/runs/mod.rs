//! The life of a run: it is admitted, falls due, is activated, goes through its stages, and ends.

pub(crate) mod admission;
mod chains;
mod conditions;
pub(crate) mod deadlines;
pub(crate) mod follow_ups;
pub(crate) mod lateness;
mod lifecycle;
mod lookahead;
mod needs;
mod overlap;
mod stages;
mod wants;

pub(crate) use lifecycle::Runs;
pub(crate) use lookahead::{look_again_at, look_at};
pub(crate) use needs::Awaited;
pub(crate) use overlap::Series;
pub(crate) use wants::wants;
