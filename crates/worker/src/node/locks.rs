//! Taking and releasing an attempt's etcd lock.

use std::sync::Arc;

use duely_backend::{Contender, LeaseId};
use duely_ledger::Input;
use duely_proto::LOCK_OWNER;

use super::state::Node;
use crate::host::Host;

#[derive(Clone)]
pub(super) struct Lock {
    node: Arc<Node>,
    claim: u64,
    contender: Contender,
}

impl Lock {
    pub fn new(
        host: &Host,
        node: &Arc<Node>,
        claim: u64,
        key: &str,
        holder: &str,
        lease: LeaseId,
    ) -> Lock {
        let contender = Contender {
            name: node.backend.names.lock(&host.settings.namespace, key),
            owner: format!("{LOCK_OWNER}{} ({holder}, claim {claim})", host.name),
            lease,
        };
        Lock { node: node.clone(), claim, contender }
    }

    pub async fn take(self) {
        let result = self.contender.take(&*self.node.backend.coordinator, LOCK_OWNER).await;
        self.node.tell(Input::Locked { claim: self.claim, result }).await;
    }

    /// Lets the report go after one try, and goes on trying.
    pub async fn release(self) {
        let etcd = &*self.node.backend.coordinator;
        let is_released = self.contender.try_release(etcd).await;
        self.node.tell(Input::Unlocked { claim: self.claim }).await;
        if !is_released {
            self.contender.release(etcd).await;
        }
    }
}
