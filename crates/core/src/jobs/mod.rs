//! Creating, changing, pausing and deleting jobs.

mod commands;
mod editor;
mod objections;
mod preview;

pub(crate) use editor::JobEditor;
