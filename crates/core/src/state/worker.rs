//! A worker, as the journal knows it.

use std::sync::Arc;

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
    pub fn id(&self) -> WorkerId {
        WorkerId(self.info.id)
    }
}
