//! What a master does in a direct worker's place, as a pure state machine.
//!
//! A [`Session`] serves one stream. It passes messages between the worker and the leader, and
//! decides when to renew the worker's lease and to take and release its locks. It keeps nothing that
//! the worker's next heartbeat does not say again, so any master can serve the next stream.
//!
//! It has no socket or clock: the master and the simulator both give it [`Input`]s and carry out its
//! [`Effect`]s. Every time is in microseconds on one monotonic clock of the caller's.

mod io;
mod lease;
mod locks;
mod outbox;
mod session;
#[cfg(test)]
mod tests;
mod translate;

pub use io::{Effect, End, Input, LockKey};
pub use lease::LEASE_TTL;
pub use session::Session;
pub use translate::link_hello;
