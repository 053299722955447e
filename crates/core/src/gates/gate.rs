//! The interface that every gate has.

use duely_proto::v1::Explanation;

use crate::state::{Definition, State, TaskRef};
use crate::time::{Span, Time};
use crate::workers::Workers;

/// A gate says how many tasks may pass, what releases their permits, and why the others wait. It
/// keeps nothing: its holders and waiters are in [`Gates`](super::Gates).
pub(crate) trait Gate {
    fn allowance(&self, state: &State, workers: &Workers) -> Allowance;

    fn release(&self) -> Release {
        Release::WhenAttemptEnds
    }

    fn explain(&self, wait: &Wait) -> Explanation;

    /// Its kind and its name, if several jobs can wait at it. A task that no worker could run stays
    /// away from such a gate, where it would block other jobs.
    fn shared_as(&self) -> Option<(&'static str, &str)> {
        None
    }

    /// Whether it has one holder, which is named to those who wait.
    fn is_exclusive(&self) -> bool {
        false
    }

    /// Whether its tasks must be looked at again when a worker comes or goes.
    fn depends_on_workers(&self) -> bool {
        self.shared_as().is_some()
    }

    /// How long a task may wait here before it fails.
    fn timeout(&self, _: &Definition) -> Option<Span> {
        None
    }
}

/// How many tasks may pass a gate.
pub(crate) enum Allowance {
    Unlimited,
    /// This many may hold it at once.
    Permits(usize),
    /// `count` may start in each `per`. The journal has `last` as the latest start.
    Starts {
        count: u32,
        per: Span,
        last: Time,
    },
}

/// When a task that has passed a gate gives its permit back.
#[derive(PartialEq)]
pub(crate) enum Release {
    WhenAttemptStarts,
    WhenAttemptEnds,
}

/// One task's wait at a gate.
pub(crate) struct Wait<'a> {
    pub state: &'a State,
    pub now: Time,
    pub definition: &'a Definition,
    /// For how long it has waited at its gates.
    pub waited: Span,
    /// Its handler waits, for a named lock.
    pub is_running: bool,
    pub capacity: usize,
    pub first_holder: Option<TaskRef>,
    /// How many wait there, in words.
    pub waiters: String,
}
