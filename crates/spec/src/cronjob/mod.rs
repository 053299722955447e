//! Turns Kubernetes CronJobs into a job file whose jobs behave as they did.

mod expression;
mod import;
mod part;
mod schedule;
mod work;

pub use import::{Options, import};
