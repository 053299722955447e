//! The worker's registration in etcd.

use std::sync::Arc;
use std::time::Duration;

use duely_backend::{LeaseId, Renewal};
use duely_ledger::Input;
use duely_service::{Outage, mono_us};
use tokio::time::{Instant, sleep, sleep_until};

use super::state::{Event, Node};
use crate::host::Host;

pub(super) const TTL: Duration = Duration::from_secs(3);
const RENEW: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(200);

/// Keeps the worker's key alive, and registers again under the same id whenever it is gone.
pub(crate) async fn keep(host: Arc<Host>, node: Arc<Node>) {
    let key = node.backend.names.worker(host.settings.partition, &format!("{:016x}", host.id));
    let mut outage = Outage::new("register in etcd");
    loop {
        let lease = match register(&node, &key, &host.name).await {
            Ok(lease) => lease,
            Err(cause) => {
                // The back end reports an outage itself.
                if node.backend.coordinator.outage().is_none() {
                    outage.failed(cause);
                }
                sleep(RETRY).await;
                continue;
            }
        };
        outage.succeeded();
        tokio::select! {
            () = renew(&node, lease) => {}
            () = key_deleted(&node, &key) => {}
        }
        node.tell(Input::LeaseGone).await;
        tracing::warn!(%lease, "the worker's registration in etcd is gone; registering again");
    }
}

async fn register(node: &Node, key: &str, name: &str) -> duely_backend::Result<LeaseId> {
    let sent = mono_us();
    let lease = node.backend.coordinator.grant(TTL).await?;
    node.backend.coordinator.put(key, name.as_bytes(), lease).await?;
    node.send(Event::Leased(lease)).await;
    node.tell(Input::LeaseAlive { sent }).await;
    Ok(lease)
}

/// Returns once the lease has ended.
async fn renew(node: &Node, lease: LeaseId) {
    loop {
        // Pauses count from the request, as the TTL does: a slow answer must not add to them.
        let (sent, began) = (mono_us(), Instant::now());
        let pause = match node.backend.coordinator.renew(lease).await {
            Renewal::Alive => {
                node.tell(Input::LeaseAlive { sent }).await;
                RENEW
            }
            Renewal::Unreachable => RETRY,
            Renewal::Gone => return,
        };
        sleep_until(began + pause).await;
    }
}

/// Returns once the key is missing. Someone can delete it from under a lease that lives on, and
/// the leader looks only at the key.
async fn key_deleted(node: &Node, key: &str) {
    let etcd = &node.backend.coordinator;
    loop {
        match etcd.get(key).await {
            Ok(Some(entry)) => etcd.wait_change(key, Some(entry.revision), 10 * TTL).await,
            Ok(None) => return,
            Err(_) => sleep(RENEW).await,
        }
    }
}
