//! What a task must pass before it is ready: its lock, its job's concurrency, a shared limit and
//! its job's rate.
//!
//! To add a kind of gate, implement `Gate` in a file of its own, and add it to `key.rs`.

mod ahead;
mod bucket;
mod concurrency;
mod early;
mod gate;
mod key;
mod limit;
mod lock;
mod rate;
mod waiting;

pub(crate) use gate::{Release, Wait};
pub(crate) use key::GateKey;
pub(crate) use waiting::{Gates, Usage};
