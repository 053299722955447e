//! Creating, changing, pausing and deleting jobs.

mod commands;
mod cycles;
mod editor;
mod objections;
mod preview;

pub(crate) use editor::JobEditor;
