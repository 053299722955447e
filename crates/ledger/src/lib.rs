//! A worker's claims and deadlines, as a pure state machine.
//!
//! The [`Ledger`] decides when to claim, start, stop, report and commit. It has no socket, thread
//! or clock: the worker and the simulator both give it [`Input`]s and carry out its [`Effect`]s.
//! The [`DirectLedger`] does that for a direct worker, which has only its stream to a gateway.
//! [`AttemptTimers`] does the same for the timeout, the stall and the grace of one attempt, and
//! [`StepTracker`] for its steps.
//! Every time is in microseconds on one monotonic clock of the caller's.
//!
//! ```text
//!  ticket or Offer ─▶ asked ─▶ (locking) ─▶ running ─▶ (unlocking) ─▶ reported ─▶ forgotten
//!                     └───────── holds a slot ───────┘
//!                     └──────────────── listed in heartbeats ─────────────────┘
//! ```

mod attempts;
mod branches;
mod direct;
mod io;
mod keys_ahead;
mod ledger;
mod liveness;
mod reports;
mod slots;
mod step_reports;
mod steps;
mod tickets;
mod timers;

pub use branches::BranchId;
pub use direct::{
    DirectConfig, DirectEffect, DirectInput, DirectLedger, DirectLiveness, direct_outcome,
};
pub use io::{Config, Effect, Input, Load};
pub use ledger::Ledger;
pub use liveness::{Liveness, SAFE_SILENCE, max_silence};
pub use steps::{CallId, StepAction, StepTracker};
pub use timers::{AttemptTimers, TimerAction};

#[deprecated = "renamed to `Liveness`"]
pub type Signs = Liveness;
