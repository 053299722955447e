//! Copies each namespace's partition to etcd, where a starting worker looks it up.
//!
//! The journal is the truth. The copies live under the lease of partition 0's leader.

use std::collections::BTreeMap;
use std::time::Duration;

use duely_backend::{Backend, LeaseId, Result};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Master;

/// Mends what someone else removed.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);

pub(crate) async fn publish(master: Master, mut leases: watch::Receiver<Option<LeaseId>>) {
    let first = &master.partitions()[0];
    let (mut leadership, mut directory) = (first.leadership(), first.directory());
    let mut trouble = master.trouble("publish the namespaces' partitions in etcd");
    loop {
        let leading = leadership.borrow_and_update().leading;
        let lease = leases.borrow_and_update().filter(|_| leading);
        directory.mark_unchanged();
        if let Some(lease) = lease {
            if let Err(error) = pass(&master, lease).await {
                trouble.failed(error);
                sleep(RETRY).await;
                continue;
            }
            trouble.succeeded();
        }
        tokio::select! {
            Ok(()) = leadership.changed() => {}
            Ok(()) = leases.changed() => {}
            Ok(()) = directory.changed() => {}
            () = sleep(CHECK_EVERY) => {}
        }
    }
}

async fn pass(master: &Master, lease: LeaseId) -> Result<()> {
    let Backend { coordinator, names, .. } = master.backend();
    let mut wanted: BTreeMap<_, _> = (master.directory().namespaces().iter())
        .map(|namespace| (names.namespace(&namespace.name), namespace.partition.to_string()))
        .collect();
    for entry in coordinator.list(&names.namespace("")).await? {
        match wanted.get(&entry.key) {
            None => _ = coordinator.delete_if(&entry.key, &entry.value).await?,
            Some(value) if entry.value == *value && entry.lease == lease => {
                wanted.remove(&entry.key);
            }
            Some(_) => {}
        }
    }
    for (key, value) in wanted {
        coordinator.put(&key, value.as_bytes(), lease).await?;
    }
    Ok(())
}
