//! Duely's worker, as a library for handlers written in Rust.
//!
//! A program that calls [`main`] is `duely-worker`, with all its flags, plus its own handlers:
//!
//! ```no_run
//! use duely_worker::{Context, Failure};
//!
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     cents: u64,
//! }
//!
//! async fn charge(context: Context, order: Order) -> Result<String, Failure> {
//!     if order.cents == 0 {
//!         return Err(Failure::permanent("the order is empty"));
//!     }
//!     context.log(format_args!("charging {} cents", order.cents));
//!     Ok(format!("receipt for {}", context.task_key()))
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     duely_worker::main(|worker| worker.handler("charge", charge))
//! }
//! ```
//!
//! A job then says `run: {handler: charge}`, in a file or in [`Jobs`]. With `--server` the program is
//! a direct worker, and with `--kafka` and `--etcd` it consumes from Kafka. To run a worker inside a
//! program that has its own flags and runtime, start from [`Worker::new`].
//!
//! A handler that must wait, or must not repeat its work after a crash, uses durable steps: start
//! from [`Context::run_step`], and test it with [`testing`].

#![warn(missing_docs)]

mod attempt;
mod cluster;
mod direct;
mod error;
mod host;
mod http;
mod node;
mod peer;
mod pod;
mod process;
mod program;
mod sdk;
mod settings;
pub mod testing;
mod worker;

pub use duely_backend::{Backend, BackendArgs};
pub use error::Error;
pub use http::HostRule;
pub use program::{main, reap_if_init};
pub use sdk::{
    Approval, Approver, Child, ChildHandle, Context, Failure, FailureKind, First, ItemOutcome,
    Jobs, Json, LockGuard, Outcomes, Phase, Retry, Winner,
};
pub use settings::Settings;
pub use tokio_util::sync::CancellationToken;
pub use worker::Worker;
