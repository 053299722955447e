//! The rules that a job must keep, however it arrived.
//!
//! A rule about one field's value alone stands in that field's row in `format`. Here are the rules
//! between fields.

mod action;
mod job;
mod stage;
mod steps;

pub(crate) use action::check_variable;
pub use job::validate;
pub(crate) use job::{check_job, follow_ups};
