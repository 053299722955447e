//! A planned apply, and the steps in which a large one reaches the leader.

use std::collections::BTreeSet;

use duely_proto::formats::NewerField;
use duely_proto::store::JobRenamed;
use duely_proto::v1::{ApplyRequest, Change, JobSpec, Namespace};

use crate::state::{JobId, Name};

/// An apply that has passed every check but those that need the leader.
#[derive(Debug)]
pub(crate) struct Plan {
    pub head: Head,
    /// Only for the jobs that change, and the deleted ones last.
    pub changes: Vec<JobChange>,
}

#[derive(Clone, Debug)]
pub(crate) struct Head {
    /// With its namespace filled in, and without its jobs.
    pub request: ApplyRequest,
    pub calendars: Vec<Change>,
    pub renames: Vec<JobRenamed>,
    pub wanted_queues: BTreeSet<Name>,
    /// Every job that names one of these is given anew, or pruned.
    pub vacated_queues: BTreeSet<Name>,
    pub newer_field: Option<NewerField>,
    pub is_declared: bool,
}

#[derive(Debug)]
pub(crate) enum JobChange {
    Put(Put),
    Delete(JobId),
}

#[derive(Debug)]
pub(crate) struct Put {
    pub known: Option<JobId>,
    /// Unset if its definition stays as it is.
    pub spec: Option<Box<JobSpec>>,
    pub owner: String,
    pub is_declared: bool,
    /// Set if it differs from what stands.
    pub paused: Option<bool>,
}

/// A plan holds for as long as the leader would give the same stamp.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub epoch: u64,
    pub name: String,
    pub namespace: Option<Namespace>,
    pub edits: u64,
}

/// Send each once the one before is on its way. [`Reply::Outdated`](crate::Reply::Outdated) means
/// that nothing has changed, and that the apply must be planned again.
#[derive(Debug)]
pub struct ApplyStep {
    /// The same for all steps of one apply.
    pub(crate) id: u64,
    pub(crate) stamp: Stamp,
    pub(crate) kind: StepKind,
}

#[derive(Debug)]
pub(crate) enum StepKind {
    Whole(Plan),
    Begin { head: Head, created: u32 },
    Slice(Vec<JobChange>),
    Finish { head: Head, changes: usize },
}

impl ApplyStep {
    pub(crate) fn newer_field(&self) -> Option<NewerField> {
        match &self.kind {
            StepKind::Whole(plan) => plan.head.newer_field.clone(),
            StepKind::Begin { head, .. } => head.newer_field.clone(),
            StepKind::Slice(_) | StepKind::Finish { .. } => None,
        }
    }
}
