//! Which workers may run a task.

use std::collections::BTreeMap;

use duely_proto::TaskId;
use duely_proto::store::Waiting;
use duely_proto::wire::WorkerInfo;
use sha2::{Digest, Sha256};

use crate::leader::{Leader, Peer};
use crate::state::{Definition, Stage, Worker, WorkerId};

/// What a task asks of a worker. Tasks of one class are interchangeable to a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    pub fast: bool,
    pub capability: String,
    pub secrets: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// A worker's name.
    pub worker: String,
    /// It is for one worker, by broadcast or by hash: `target`, while there is such a worker.
    pub is_targeted: bool,
    pub target: Option<WorkerId>,
    /// The worker of its last attempt, which gets it only if no other can take it.
    pub avoid: Option<WorkerId>,
}

impl Class {
    pub fn of_stage(definition: &Definition, stage: usize) -> Class {
        let plan = definition.plan(stage);
        Class {
            fast: definition.is_fast(),
            capability: plan.action.map(|action| action.capability()).unwrap_or_default(),
            secrets: definition.spec.secrets.clone(),
            labels: plan.placement.map(|placement| placement.labels.clone()).unwrap_or_default(),
            worker: plan.placement.map(|placement| placement.worker.clone()).unwrap_or_default(),
            ..Class::default()
        }
    }

    /// Whether its tasks are offered on the dispatch topic. The others go over the link.
    pub fn is_ticketed(&self) -> bool {
        !self.fast && !self.is_targeted && self.labels.is_empty() && self.worker.is_empty()
    }

    pub fn is_handled_by(&self, worker: &WorkerInfo) -> bool {
        worker.handlers.contains(&self.capability)
            && self.secrets.iter().all(|name| worker.secrets.contains(name))
    }

    pub fn admits(&self, worker: &WorkerInfo) -> bool {
        self.target.is_none_or(|target| target.0 == worker.id)
            && (self.worker.is_empty() || self.worker == worker.name)
            && (self.fast || worker.slots > worker.fast_slots)
            && self.labels.iter().all(|(name, value)| worker.labels.get(name) == Some(value))
            && self.is_handled_by(worker)
    }
}

impl Leader {
    pub(crate) fn workers_of<'a>(
        &'a self,
        namespace: &'a str,
        queue: &'a str,
    ) -> impl Iterator<Item = (&'a Worker, &'a Peer)> {
        (self.state.workers.iter())
            .filter(move |(_, worker)| {
                worker.info.queue == queue && worker.info.namespace == namespace
            })
            .filter_map(|(id, worker)| Some((worker, self.peers.get(id)?)))
    }

    pub(crate) fn live_workers(&self, queue: usize) -> impl Iterator<Item = (&Worker, &Peer)> {
        let queue = &self.line.queues[queue];
        self.workers_of(&queue.namespace, &queue.name).filter(|(_, peer)| peer.live)
    }

    /// The live workers of a queue that could run a task of this class.
    pub(crate) fn able<'a>(
        &'a self,
        queue: usize,
        class: &'a Class,
    ) -> impl Iterator<Item = (&'a Worker, &'a Peer)> {
        self.live_workers(queue).filter(|(worker, _)| class.admits(&worker.info))
    }

    /// The live workers that could run a stage's tasks.
    pub(crate) fn able_workers(&self, definition: &Definition, stage: usize) -> Vec<WorkerId> {
        let class = Class::of_stage(definition, stage);
        (self.workers_of(&definition.namespace, definition.plan(stage).queue))
            .filter(|(worker, peer)| peer.live && class.admits(&worker.info))
            .map(|(worker, _)| WorkerId(worker.info.id))
            .collect()
    }

    pub(super) fn class_of(
        &self,
        definition: &Definition,
        stage: &Stage,
        task: TaskId,
        hash: Option<&str>,
        waiting: &Waiting,
        attempts: u32,
    ) -> Class {
        let class = Class::of_stage(definition, task.stage());
        if let Some(target) = stage.targets.get(task.index() as usize).copied().map(WorkerId) {
            // A run that is retried under a new version may not suit a worker that is still there.
            let is_able = self.able_workers(definition, task.stage()).contains(&target);
            return Class { is_targeted: true, target: is_able.then_some(target), ..class };
        }
        let Some(key) = hash else {
            return Class {
                avoid: (waiting.avoid != 0).then_some(WorkerId(waiting.avoid)),
                ..class
            };
        };
        // Rendezvous hashing, by name so that a worker gets its keys back after a restart. Only the
        // keys of a worker that comes or goes move, and each retry goes to the next in the order.
        let mut workers = self.able_workers(definition, task.stage());
        workers.sort_by_cached_key(|id| {
            let name = &self.state.workers[id].info.name;
            <[u8; 32]>::from(
                Sha256::new().chain_update(name).chain_update([0]).chain_update(key).finalize(),
            )
        });
        let target = workers.get(attempts as usize % workers.len().max(1)).copied();
        Class { is_targeted: true, target, ..class }
    }
}
