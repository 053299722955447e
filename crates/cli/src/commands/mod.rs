//! One module for each family of commands.

pub mod access;
pub mod apply;
pub mod approvals;
pub mod backfill;
pub mod backup;
pub mod bench;
pub mod change;
pub mod dev;
mod embedded;
pub mod export;
pub mod fleet;
pub mod job;
pub mod latency;
pub mod lists;
pub mod logs;
pub mod next;
mod pages;
pub mod restore;
pub mod serve;
pub mod show;
pub mod signal;
pub mod status;
pub mod steps;
pub mod submit;
