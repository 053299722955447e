//! The decisions of a direct worker: `docs/worker-protocol.md`, as a state machine.
//!
//! ```text
//!  free slot ─▶ open ─▶ running ─▶ (its log goes out) ─▶ reported ─▶ committed
//!               └───────────── holds a slot ──────────┘
//! ```

mod attempts;
mod io;
mod ledger;
mod liveness;
mod logs;
mod outbox;
mod outcome;
mod stream;

pub use io::{DirectConfig, DirectEffect, DirectInput};
pub use ledger::DirectLedger;
pub use liveness::DirectLiveness;
pub use outcome::direct_outcome;
