//! Running attempts: what workers and asynchronous services report, and what follows from an end.

mod age;
pub(crate) mod callbacks;
mod cpu;
mod ending;
mod items;
mod over_age;
mod pods;
pub(crate) mod reports;
mod running;
mod suspending;
mod throttling;

pub(crate) use age::reached_by_pod;
pub(crate) use ending::{ending, retry_delay};
pub(crate) use over_age::stop_over_age;
pub(crate) use running::Attempts;
