//! The state, and a leader's knowledge, as the API's messages. Nothing here changes anything.

pub(crate) mod cluster;
pub(crate) mod findings;
pub(crate) mod graph;
mod held;
pub(crate) mod keys;
mod listings;
pub(crate) mod runs;
mod sources;
pub(crate) mod steps;
pub(crate) mod webhooks;
pub(crate) mod why;

pub use held::HeldRuns;
pub use listings::Fanout;
pub(crate) use sources::View;
