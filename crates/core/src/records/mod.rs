//! Runs, tasks and attempts as the API's messages, from the state alone. Nothing here changes it.

mod attempts;
mod endings;
mod filter;
mod runs;
mod steps;
mod tasks;

pub(crate) use attempts::attempt_record;
pub(crate) use endings::{failure, is_result_left_out, run_ended, unrun_record};
pub(crate) use filter::{matches_filter, run_matches};
pub use runs::count_cancelled;
pub(crate) use runs::{event_name, run_record};
pub use steps::finished_steps;
pub(crate) use steps::{
    SHORT_LINGER, step_page, step_record, step_row, text_or_reference, waits_for,
};
pub use tasks::finished_tasks;
pub(crate) use tasks::{find_task, page_size, task_key, task_page};
