//! One module for each family of commands.

pub mod access;
pub mod apply;
pub mod backfill;
pub mod bench;
pub mod change;
pub mod dev;
pub mod export;
pub mod fleet;
pub mod job;
pub mod latency;
pub mod lists;
pub mod logs;
pub mod next;
mod pages;
pub mod show;
pub mod status;
pub mod submit;
