//! A worker, as the journal knows it.

use std::sync::Arc;

use duely_proto::store::WorkerServed;
use duely_proto::wire::WorkerInfo;
use imbl::OrdMap;

use super::ids::{TaskRef, WorkerId};
use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Worker {
    pub info: Arc<WorkerInfo>,
    pub joined: Time,
    /// The highest claim that was granted.
    pub last_claim: u64,
    pub draining: bool,
    /// Its running attempts.
    pub claims: OrdMap<u64, TaskRef>,
}

impl Worker {
    pub fn served_until(&self, until: Time) -> WorkerServed {
        let WorkerInfo { id, namespace, name, queue, slots, .. } = WorkerInfo::clone(&self.info);
        WorkerServed {
            id,
            namespace,
            name,
            queue,
            slots,
            since_us: self.joined.0,
            until_us: until.0,
        }
    }

    pub fn id(&self) -> WorkerId {
        WorkerId(self.info.id)
    }
}
