//! Taking and releasing an attempt's etcd lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use duely_backend::{Error, LeaseId, Lock as Tried};
use duely_ledger::Input;

use super::state::Node;
use crate::host::Host;

/// How a Duely worker's name for itself, as a holder, begins.
const OURS: &str = "Duely worker ";
/// How long to wait for another Duely worker. The leader grants a lock only once its last holder
/// has ended, so that worker is about to let go.
const HANDOVER: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Lock {
    node: Arc<Node>,
    claim: u64,
    name: String,
    owner: String,
    lease: LeaseId,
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
        Lock {
            name: node.backend.names.lock(&host.settings.namespace, key),
            owner: format!("{OURS}{} ({holder}, claim {claim})", host.name),
            node: node.clone(),
            claim,
            lease,
        }
    }

    pub async fn take(self) {
        let result = self.try_briefly().await;
        self.node.tell(Input::Locked { claim: self.claim, result }).await;
    }

    async fn try_briefly(&self) -> Result<(), String> {
        let (etcd, began) = (&self.node.backend.coordinator, Instant::now());
        loop {
            let holder = match etcd.try_lock(&self.name, &self.owner, self.lease).await {
                Ok(Tried::Held) => return Ok(()),
                Ok(Tried::Busy(holder)) => holder,
                Err(cause) => return Err(cause.to_string()),
            };
            if !holder.value.starts_with(OURS.as_bytes()) {
                return Err(format!("held outside Duely, under the etcd key {}", holder.key));
            }
            let Some(left) = HANDOVER.checked_sub(began.elapsed()) else {
                return Err(format!("held by {}", String::from_utf8_lossy(&holder.value)));
            };
            etcd.wait_change(&holder.key, Some(holder.revision), left).await;
        }
    }

    /// Lets the report go after one try, and goes on trying: the lease may well outlive an outage,
    /// and would keep the lock for ever.
    pub async fn release(self) {
        let etcd = &self.node.backend.coordinator;
        let mut released = etcd.unlock(&self.name, &self.owner, self.lease).await.is_ok();
        self.node.tell(Input::Unlocked { claim: self.claim }).await;
        while !released {
            tokio::time::sleep(RETRY).await;
            let outcome = etcd.unlock(&self.name, &self.owner, self.lease).await;
            released = matches!(outcome, Ok(()) | Err(Error::LeaseGone));
        }
    }
}
