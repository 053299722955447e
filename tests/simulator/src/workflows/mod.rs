//! Workflows: handlers that use steps, and the people and systems that they wait for.

pub mod answers;
pub mod handler;
pub mod plan;

/// The handler that uses steps.
pub const HANDLER: &str = "workflow";
/// The names of all signals.
pub const SIGNALS: [&str; 2] = ["paid", "packed"];
