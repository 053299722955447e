//! Running attempts: what workers and asynchronous services report, and what follows from an end.

pub(crate) mod callbacks;
mod ending;
mod items;
mod pods;
pub(crate) mod reports;
mod running;
mod suspending;

pub(crate) use ending::{ending, retry_delay};
pub(crate) use running::Attempts;
