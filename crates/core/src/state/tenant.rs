//! What a namespace holds.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::{StoredCalendar, StoredLimit};
use duely_proto::v1::LimitRange;
use duely_proto::v1::Maintenance;
use duely_spec::Days;
use imbl::{OrdMap, OrdSet};

use super::ids::{JobId, Name};
use super::uses::Use;
use crate::time::Time;

/// A namespace that holds nothing has no entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tenant {
    pub jobs: OrdMap<Name, JobId>,
    pub self_paused: OrdSet<JobId>,
    pub calendars: OrdMap<Name, Arc<StoredCalendar>>,
    /// The same calendars, read.
    pub(super) days: OrdMap<Name, Arc<Days>>,
    /// With the note of each.
    pub paused_queues: OrdMap<Name, String>,
    pub maintenance: Option<Arc<Maintenance>>,
    pub limits: OrdMap<Name, u32>,
    /// Those of the limits that move by themselves.
    pub adaptive_limits: OrdMap<Name, Adaptive>,
    pub pending_runs: u64,
    pub pending_bytes: u64,
    pub waiting_runs: u64,
    /// The runs with a step that waits for approval.
    pub awaiting_approval: OrdSet<RunId>,
    /// The jobs that name each queue, limit, calendar and job.
    pub(super) users: OrdMap<Use, OrdSet<JobId>>,
}

impl Tenant {
    pub fn stored_limits(&self, namespace: &str) -> impl Iterator<Item = StoredLimit> {
        self.limits.iter().map(move |(name, value)| {
            let adaptive = self.adaptive_limits.get(name);
            StoredLimit {
                namespace: namespace.into(),
                name: name.to_string(),
                value: Some(*value),
                adaptive: adaptive.map(|it| it.range),
                fell_us: adaptive.map_or(0, |it| it.fell.0),
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Adaptive {
    pub range: LimitRange,
    /// When it last fell.
    pub fell: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub jobs: u64,
    pub self_paused_jobs: u64,
    pub pending_runs: u64,
    pub pending_bytes: u64,
    /// Of the pending runs, those in the state `Waiting`.
    pub waiting_runs: u64,
    pub runs_awaiting_approval: u64,
}
