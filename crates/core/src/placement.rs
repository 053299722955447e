//! What a task asks of a worker, and its rank among the tasks that wait with it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use duely_proto::POD_ACTION;
use duely_proto::wire::WorkerInfo;

use crate::state::{Definition, TaskRef, WorkerId};
use crate::time::Time;

/// Lower goes first: the highest priority, and then the longest wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub priority: Reverse<i32>,
    pub since: Time,
    pub at: TaskRef,
}

/// What a task asks of a worker. Tasks of one class are interchangeable to a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    pub fast: bool,
    pub capability: String,
    pub secrets: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// The format that its worker must know; 0 for any.
    pub format: u32,
    /// A worker's name. Classes are compared often, and an empty string is slow to compare.
    pub worker: Option<String>,
    /// It is for one worker, by broadcast or by hash: `target`, while there is such a worker.
    pub is_targeted: bool,
    pub target: Option<WorkerId>,
    /// The worker of its last attempt, which gets it only if no other can take it.
    pub avoid: Option<WorkerId>,
}

/// What a worker's last hello said that it has, beyond what the journal says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Abilities {
    pub secrets: Vec<String>,
    pub pods_fault: String,
    pub format: u32,
}

impl Class {
    pub fn of_stage(definition: &Definition, stage: usize) -> Class {
        let plan = definition.plan(stage);
        Class {
            fast: definition.is_fast(),
            capability: plan.action.map(|action| action.capability()).unwrap_or_default(),
            secrets: definition.spec.secrets.clone(),
            labels: plan.placement.map(|placement| placement.labels.clone()).unwrap_or_default(),
            worker: plan.placement.map(|it| it.worker.clone()).filter(|name| !name.is_empty()),
            ..Class::default()
        }
    }

    /// Whether its tasks are offered on the dispatch topic. The others go over the link.
    pub fn is_ticketed(&self) -> bool {
        !self.fast && !self.is_targeted && self.labels.is_empty() && self.worker.is_none()
    }

    pub fn is_handled_by(&self, worker: &WorkerInfo, has: &Abilities) -> bool {
        worker.handlers.contains(&self.capability)
            && self.secrets.iter().all(|name| has.secrets.contains(name))
    }

    pub fn admits(&self, worker: &WorkerInfo, has: &Abilities) -> bool {
        (has.pods_fault.is_empty() || self.capability != POD_ACTION)
            && self.would_admit(worker, has)
    }

    /// Whether it admits the worker whenever that has access to Kubernetes.
    pub fn would_admit(&self, worker: &WorkerInfo, has: &Abilities) -> bool {
        self.target.is_none_or(|target| target.0 == worker.id)
            && self.worker.as_ref().is_none_or(|name| *name == worker.name)
            && (self.fast || worker.slots > worker.fast_slots)
            && self.labels.iter().all(|(name, value)| worker.labels.get(name) == Some(value))
            && self.format <= has.format
            && self.is_handled_by(worker, has)
    }
}
