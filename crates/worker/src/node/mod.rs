//! The worker as a member of its cluster: everything that runs whether or not attempts do.
//!
//! A direct worker uses only the clock, the probes, the resources and the spans of these.

mod clock;
mod collector;
mod driver;
mod health;
mod intake;
pub(crate) mod lease;
mod link;
mod locks;
mod outbox;
pub(crate) mod placement;
pub(crate) mod probes;
pub(crate) mod resources;
pub(crate) mod room;
pub(crate) mod scratch;
mod spans;
mod state;

pub(crate) use clock::Clock;
pub(crate) use driver::Driver;
pub(crate) use health::NodeHealth;
pub(crate) use intake::Intake;
pub(crate) use link::Link;
pub(crate) use probes::Metrics;
pub(crate) use spans::{Span, Spans, Trace, export_spans};
pub(crate) use state::Node;
