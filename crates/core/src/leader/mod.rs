//! The deciding side of the master that leads a partition. It holds the subjects, and no rule.

mod consequences;
mod queries;
mod routing;
mod subjects;
mod takeover;

pub use subjects::Leader;
