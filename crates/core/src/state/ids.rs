//! What jobs, workers and tasks are known by.

use std::sync::Arc;

use duely_proto::{RunId, TaskId};

pub(crate) type Name = Arc<str>;

/// A job's number. A job that is deleted and applied again gets a new one; 0 is no job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WorkerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskRef {
    pub run: RunId,
    pub task: TaskId,
}

impl TaskRef {
    pub fn new(run: u64, task: u64) -> TaskRef {
        TaskRef { run: RunId(run), task: TaskId(task) }
    }

    pub fn all_of(run: RunId) -> std::ops::RangeInclusive<TaskRef> {
        TaskRef { run, task: TaskId::MIN }..=TaskRef { run, task: TaskId::MAX }
    }
}
