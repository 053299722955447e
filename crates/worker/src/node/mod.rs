//! The worker as a member of its cluster: everything that runs whether or not attempts do.

mod clock;
mod driver;
mod intake;
pub(crate) mod lease;
mod link;
mod locks;
mod outbox;
pub(crate) mod placement;
pub(crate) mod probes;
pub(crate) mod resources;
mod spans;

pub(crate) use clock::Clock;
pub(crate) use driver::Driver;
pub(crate) use intake::Intake;
pub(crate) use link::{Leader, Link};
pub(crate) use outbox::Outbox;
pub(crate) use probes::Metrics;
pub(crate) use spans::{Span, Spans, Trace, export_spans};
