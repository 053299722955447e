//! The state, and a leader's knowledge, as the API's messages. Nothing here changes anything.

pub(crate) mod alerts;
pub(crate) mod cluster;
pub(crate) mod findings;
pub(crate) mod graph;
mod held;
pub(crate) mod keys;
pub(crate) mod labels;
mod listings;
pub(crate) mod paging;
pub(crate) mod runs;
mod sources;
pub(crate) mod steps;
pub(crate) mod upcoming;
pub(crate) mod webhooks;
pub(crate) mod why;

pub use held::HeldRuns;
pub use listings::Fanout;
pub(crate) use sources::View;
