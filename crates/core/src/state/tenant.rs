//! What a namespace holds.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::StoredCalendar;
use duely_spec::Days;
use imbl::{OrdMap, OrdSet};

use super::ids::{JobId, Name};
use super::uses::Use;

/// A namespace that holds nothing has no entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tenant {
    pub jobs: OrdMap<Name, JobId>,
    pub calendars: OrdMap<Name, Arc<StoredCalendar>>,
    /// The same calendars, read.
    pub(super) days: OrdMap<Name, Arc<Days>>,
    /// With the note of each.
    pub paused_queues: OrdMap<Name, String>,
    pub limits: OrdMap<Name, u32>,
    pub pending_runs: u64,
    pub pending_bytes: u64,
    pub waiting_runs: u64,
    /// The runs with a step that waits for approval.
    pub awaiting_approval: OrdSet<RunId>,
    /// The jobs that name each queue, limit, calendar and job.
    pub(super) users: OrdMap<Use, OrdSet<JobId>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub jobs: u64,
    pub pending_runs: u64,
    pub pending_bytes: u64,
    /// Of the pending runs, those in the state `Waiting`.
    pub waiting_runs: u64,
    pub runs_awaiting_approval: u64,
}
