//! Why a job, a run or a task is where it is, in a sentence, and what to do about it.

mod job;
mod maintenance;
mod needs;
mod pods;
mod run;
mod steps;
mod task;
mod workers;

pub(crate) use job::explain;
pub(crate) use maintenance::explain_maintenance;
pub(super) use pods::pod_trouble;
pub(crate) use run::{explain_expiry, explain_lateness};
pub(super) use run::{explain_run, explain_task};
pub(super) use workers::{Waiter, explain_workers};
