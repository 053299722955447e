//! Taking and releasing a worker's lock, which both a worker and a gateway do.

use std::time::{Duration, Instant};

use crate::{Coordinator, Error, LeaseId, Lock};

/// How long to wait for a holder of one's own kind. The leader grants a lock only once its last
/// holder has ended, so that one is about to let go.
const HANDOVER: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(500);

/// One holder's side of one lock, as [`Coordinator::try_lock`] takes it.
#[derive(Clone, Debug)]
pub struct Contender {
    /// From [`Names::lock`](crate::Names::lock).
    pub name: String,
    /// The value of its key.
    pub owner: String,
    /// The lease that its key lives under.
    pub lease: LeaseId,
}

impl Contender {
    /// Takes the lock, and waits a moment for a holder whose owner begins with `ours`. The error
    /// says who holds it, or why it could not be taken.
    pub async fn take(&self, etcd: &dyn Coordinator, ours: &str) -> Result<(), String> {
        let began = Instant::now();
        loop {
            let holder = match etcd.try_lock(&self.name, &self.owner, self.lease).await {
                Ok(Lock::Held) => return Ok(()),
                Ok(Lock::Busy(holder)) => holder,
                Err(cause) => return Err(cause.to_string()),
            };
            if !holder.value.starts_with(ours.as_bytes()) {
                return Err(format!("held outside Duely, under the etcd key {}", holder.key));
            }
            let Some(left) = HANDOVER.checked_sub(began.elapsed()) else {
                return Err(format!("held by {}", String::from_utf8_lossy(&holder.value)));
            };
            etcd.wait_change(&holder.key, Some(holder.revision), left).await;
        }
    }

    /// Tries once to release the lock, and says whether it is released.
    pub async fn try_release(&self, etcd: &dyn Coordinator) -> bool {
        let outcome = etcd.unlock(&self.name, &self.owner, self.lease).await;
        matches!(outcome, Ok(()) | Err(Error::LeaseGone))
    }

    /// Tries until the lock is released: the lease may outlive an outage, and keep it for ever.
    pub async fn release(&self, etcd: &dyn Coordinator) {
        while !self.try_release(etcd).await {
            tokio::time::sleep(RETRY).await;
        }
    }
}
