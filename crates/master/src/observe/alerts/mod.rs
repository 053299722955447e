//! Sending the notices that the core has decided on. Only a partition's leader sends them.

mod args;
mod bodies;
mod delivery;
mod metrics;
mod sender;
mod target;

pub use args::ObserveArgs;
pub use delivery::alerts;
pub(super) use metrics::collect;
pub(crate) use sender::send_test;
pub(crate) use target::note_unusable_secrets;
