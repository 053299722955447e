//! Durable steps: what handlers report of them, and the waits that they and job files begin.
//!
//! Every change to a step is one event and one `Change::StepChanged`. What follows from it, for the
//! step's task, its worker and the run's timer, is decided in `waits`.

pub(crate) mod approvals;
mod beginning;
pub(crate) mod children;
mod recording;
pub(crate) mod reports;
pub(crate) mod signals;
mod waits;

pub(crate) use beginning::begin_planned;
pub(crate) use waits::{Scope, Waits};
