//! What an operator does to runs, queues and limits. These commands keep no state of their own.

mod amendment;
pub(crate) mod cancel;
pub(crate) mod controls;
pub(crate) mod key_limits;
pub(crate) mod maintenance;
pub(crate) mod mark;
mod reopen;
pub(crate) mod retry;
mod rewind;

pub use amendment::{Amendment, Baseline, NextStep};
