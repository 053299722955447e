//! The state, and a leader's knowledge, as the API's messages. Nothing here changes anything.

mod cluster;
mod jobs;
mod runs;
mod tasks;
mod why;

pub use jobs::Counts;
pub use runs::Fanout;
pub(crate) use runs::{failure, finished_run, results_by_step};
pub use tasks::finished_tasks;
pub(crate) use tasks::{find_task, task_key};

use duely_proto::limits;
use duely_proto::time::SECOND;

/// How many rows a page holds, given what was asked for.
fn page_size(limit: u32) -> usize {
    if limit == 0 { 100 } else { (limit as usize).min(limits::PAGE) }
}

/// A span for a sentence: to the second, or to the millisecond when it is shorter.
fn span(micros: i64) -> String {
    let unit = if micros >= SECOND { SECOND } else { 1000 };
    duely_spec::format_duration(micros.max(0) / unit * unit)
}

/// A time for a sentence.
fn moment(micros: i64) -> String {
    duely_spec::format_time(micros / SECOND * SECOND)
}

/// "1 task", "2 tasks".
fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
