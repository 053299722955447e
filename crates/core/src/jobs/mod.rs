//! Creating, changing, pausing and deleting jobs.

mod basis;
mod commands;
mod cycles;
mod editor;
mod failures;
mod large;
mod objections;
mod plan;
mod preview;
mod renames;

pub use basis::ApplyBasis;
pub(crate) use editor::JobEditor;
pub(crate) use failures::pause_if_failing;
pub(crate) use large::LargeApplies;
pub(crate) use renames::rename_to;
