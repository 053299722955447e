//! The kinds of gate, and which of them a task must pass.

use super::concurrency::{Concurrency, PerWorker};
use super::gate::Gate;
use super::limit::Limit;
use super::lock::Lock;
use super::rate::Rate;
use crate::state::{Definition, JobId, Name, State};

/// One gate. Tasks pass gates in this order, so that two tasks never wait for each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GateKey {
    Lock(Lock),
    Concurrency(Concurrency),
    PerWorker(PerWorker),
    Limit(Limit),
    Rate(Rate),
}

impl GateKey {
    pub fn gate(&self) -> &dyn Gate {
        match self {
            GateKey::Lock(gate) => gate,
            GateKey::Concurrency(gate) => gate,
            GateKey::PerWorker(gate) => gate,
            GateKey::Limit(gate) => gate,
            GateKey::Rate(gate) => gate,
        }
    }

    pub fn lock(namespace: Name, name: Name) -> GateKey {
        GateKey::Lock(Lock { namespace, name })
    }

    pub fn limit(namespace: Name, name: Name) -> GateKey {
        GateKey::Limit(Limit { namespace, name })
    }

    pub fn concurrency(job: JobId, key: Option<Name>) -> GateKey {
        GateKey::Concurrency(Concurrency { job, key })
    }

    pub fn rate(job: JobId, key: Option<Name>) -> GateKey {
        GateKey::Rate(Rate { job, key })
    }

    /// A task's gates, in order, given its keys. Its lock and its limit follow its run's
    /// version of the job, while concurrency and rate follow the current one.
    pub fn of_task(
        state: &State,
        definition: &Definition,
        queue: &str,
        [lock, limit, concurrency_key, rate_key]: [Option<Name>; 4],
    ) -> Vec<GateKey> {
        let (job, namespace) = (definition.job, &definition.namespace);
        let current = state.jobs.get(&job).map(|job| job.spec());
        let (concurrency, per_worker, rate) =
            current.map_or((0, 0, None), |spec| (spec.concurrency, spec.per_worker, spec.rate));
        [
            lock.map(|name| GateKey::lock(namespace.clone(), name)),
            (concurrency > 0).then(|| GateKey::concurrency(job, concurrency_key)),
            (per_worker > 0).then(|| GateKey::PerWorker(PerWorker { job, queue: queue.into() })),
            limit.map(|name| GateKey::limit(namespace.clone(), name)),
            rate.map(|_| GateKey::rate(job, rate_key)),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
