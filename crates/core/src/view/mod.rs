//! The state, and a leader's knowledge, as the API's messages. Nothing here changes anything.

mod cluster;
mod findings;
mod jobs;
mod runs;
mod tasks;
mod why;

pub use jobs::Counts;
pub use runs::{Fanout, count_cancelled, matches_filter};
pub(crate) use runs::{failure, finished_run};
pub use tasks::finished_tasks;
pub(crate) use tasks::{find_task, task_key};

use duely_proto::limits;

/// How many rows a page holds, given what was asked for.
fn page_size(limit: u32) -> usize {
    if limit == 0 { 100 } else { (limit as usize).min(limits::PAGE) }
}
