//! A master's one lease, and the key that tells others it is alive.

use std::time::Duration;

use duely_backend::{Backend, LeaseId, Renewal};
use duely_proto::wire::MasterInfo;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Master;
use crate::master::Host;
use crate::trouble::Trouble;

/// The shortest that etcd grants. It bounds the time to replace a dead leader.
const TTL: Duration = Duration::from_secs(2);
const RENEW_EVERY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(100);

/// Keeps a lease alive, and takes another whenever it is lost.
pub(crate) fn hold_lease(
    host: &Host,
    held: watch::Sender<Option<LeaseId>>,
) -> impl Future<Output = ()> + use<> {
    renew_or_replace(host.backend.clone(), host.trouble("get a lease from etcd"), held)
}

async fn renew_or_replace(
    backend: Backend,
    mut trouble: Trouble,
    held: watch::Sender<Option<LeaseId>>,
) {
    let etcd = &backend.coordinator;
    loop {
        let lease = match etcd.grant(TTL).await {
            Ok(lease) => lease,
            Err(error) => {
                trouble.failed(error);
                sleep(RENEW_EVERY).await;
                continue;
            }
        };
        trouble.succeeded();
        held.send_replace(Some(lease));
        let mut next = Instant::now() + RENEW_EVERY;
        loop {
            sleep_until(next).await;
            let began = Instant::now();
            next = match etcd.renew(lease).await {
                Renewal::Alive => began + RENEW_EVERY,
                Renewal::Unreachable => began + RETRY,
                Renewal::Gone => break,
            };
        }
        tracing::warn!("this master's lease in etcd has ended; taking a new one");
        held.send_replace(None);
    }
}

/// Lists the master among the live ones, from when it could lead until it begins to stop.
pub(crate) async fn register(master: Master, mut leases: watch::Receiver<Option<LeaseId>>) {
    let Backend { coordinator, names, .. } = master.backend();
    let key = names.master(&format!("{:016x}", master.me().id));
    let value = master.me().encode_to_vec();
    let stay = async {
        while !master.partitions().iter().all(|partition| partition.has_caught_up()) {
            sleep(Duration::from_millis(10)).await;
        }
        let mut trouble = master.trouble("list itself among the masters in etcd");
        loop {
            let lease = *leases.borrow_and_update();
            if let Some(lease) = lease
                && let Err(error) = coordinator.put(&key, &value, lease).await
            {
                trouble.failed(error);
                sleep(RENEW_EVERY).await;
                continue;
            }
            trouble.succeeded();
            if leases.changed().await.is_err() {
                return;
            }
        }
    };
    master.stopping().run_until_cancelled(stay).await;
    // Should this fail, the key goes with the lease.
    let _ = coordinator.delete_if(&key, &value).await;
}

/// The live masters, by name.
pub(crate) async fn masters(backend: &Backend) -> duely_backend::Result<Vec<MasterInfo>> {
    let entries = backend.coordinator.list(&backend.names.masters()).await?;
    let mut masters: Vec<_> =
        entries.into_iter().filter_map(|entry| MasterInfo::decode(entry.value).ok()).collect();
    masters.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
    Ok(masters)
}
