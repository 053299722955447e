//! The rules that a job must keep, however it arrived.
//!
//! A rule about one field's value alone stands in that field's row in `format`. Here are the rules
//! between fields.

mod action;
mod job;
mod stage;
mod steps;
mod wait;

pub(crate) use action::check_variable;
pub use job::validate;
pub(crate) use job::{check_job, follow_ups};
pub use wait::{validate_approval, validate_signal_name};
