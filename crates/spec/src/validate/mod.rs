//! The rules that a job must keep, however it arrived.
//!
//! A rule about one field's value alone stands in that field's row in `format`. Here are the rules
//! between fields.

mod action;
mod expression;
mod job;
mod needs;
mod params;
mod pod;
mod schedule;
mod stage;
mod steps;
mod trigger;
mod wait;

pub(crate) use action::check_variable;
pub(crate) use job::check_job;
pub use job::validate;
pub(crate) use pod::check_pod;
pub use wait::{validate_approval, validate_signal_name};
