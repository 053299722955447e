//! The master: the I/O around [`duely_core::Node`], and the API in front of it.
//!
//! It decides nothing about jobs. [`run`] is the whole program but for its flags and its log.

pub mod api;
mod balance;
mod bodies;
mod continuity;
mod disk;
mod layout;
pub mod link;
mod master;
pub mod observe;
mod partition;
mod placement;
mod presence;
mod recovery;
mod secret_files;
mod settings;
mod starting;
mod supervisor;
mod trouble;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use duely_backend::{Backend, LeaseId};
use duely_service::Listener;
use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use master::Master;
pub use partition::{Leadership, Partition, Stats};
pub use recovery::Recovery;
pub use settings::Settings;

use master::Host;
use supervisor::Supervisor;

/// How long a stopping leader waits for its last commit, and then for etcd.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs a master until `stop` is cancelled, and then hands its partitions over.
///
/// It waits for Kafka and etcd, and rides out their outages. An error means that this master
/// cannot go on: a setting is wrong, or the journal is of a newer format or has lost records.
pub async fn run(
    settings: Settings,
    backend: Backend,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let listener = settings.api.bind().await?;
    let me = settings.identity(listener.local_addr(), listener.is_tls());
    let cluster = backend.names.cluster();
    let dir = settings.data_dir(cluster, listener.local_addr().port());
    let _lock = lock(&dir).with_context(|| format!("cannot use --data-dir {}", dir.display()))?;
    tracing::info!(name = me.name, cluster, address = me.address, version = me.version, "starting");

    let Some(partitions) =
        stop.run_until_cancelled(prepare(&settings, &backend, &dir, &listener)).await
    else {
        return Ok(());
    };
    let stopping = stop.child_token();
    let (partitions, (problems, sentries)) = (partitions?, <_>::default());
    let host =
        Host { settings, backend, me, partitions, problems, sentries, stopping: stopping.clone() };

    let (supervisor, _tasks) = Supervisor::new();
    let (lease_tasks, lease_guard) = supervisor.group();
    let (held, lease) = watch::channel(None);
    lease_tasks.task("the lease", presence::hold_lease(&host, held));
    let master = start(host, &dir, &lease, &supervisor)?;

    // Callers keep their connections until the requests under way have their answers.
    let handed_over = CancellationToken::new();
    let serve = async {
        let _stopping = stopping.drop_guard_ref();
        api::serve(master.clone(), listener, handed_over.clone()).await
    };
    let lead = async {
        tokio::select! {
            () = stopping.cancelled() => {}
            () = supervisor.failed() => stopping.cancel(),
        }
        let stopped = join_all(master.partitions().iter().map(Partition::stop));
        if timeout(STOP_TIMEOUT, stopped).await.is_err() {
            tracing::warn!("stopping without having seen the last commit");
        }
        drop(lease_guard);
        handed_over.cancel();
        let lease = *lease.borrow();
        if let Some(lease) = lease {
            // Should this fail, the lease expires.
            let _ = timeout(STOP_TIMEOUT, master.backend().coordinator.revoke(lease)).await;
        }
    };
    let (served, ()) = tokio::join!(serve, lead);
    let closed = join_all(master.partitions().iter().map(|partition| partition.history().stop()));
    // The index is a cache, and survives being left open.
    let _ = timeout(STOP_TIMEOUT, closed).await;
    match supervisor.failure() {
        Some(message) => Err(anyhow::anyhow!("{message}")),
        None => served,
    }
}

/// Creates the directory, and keeps other masters out of it for as long as the file is open.
fn lock(dir: &Path) -> anyhow::Result<File> {
    // History holds runs' parameters and output.
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let file = File::create(dir.join("master.lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => anyhow::bail!("another master is using it"),
        locked => Ok(locked.map(|()| file)?),
    }
}

/// Waits for the topics, and answers probes meanwhile. Returns the number of partitions.
async fn prepare(
    settings: &Settings,
    backend: &Backend,
    dir: &Path,
    listener: &Listener,
) -> anyhow::Result<u32> {
    let (waiting, reason) = watch::channel("waiting for Kafka to create the topics".to_owned());
    let done = CancellationToken::new();
    let topics = async {
        let _done = done.drop_guard_ref();
        continuity::check(settings, backend, dir, &waiting).await?;
        Ok(layout::prepare(settings, backend, &waiting).await?)
    };
    let probes = async {
        // On a quick start, early callers just wait in the listen queue.
        if done.run_until_cancelled(sleep(Duration::from_millis(500))).await.is_some() {
            listener.serve_until(starting::router(backend.clone(), reason), done.clone()).await;
        }
    };
    tokio::join!(topics, probes).0
}

fn start(
    host: Host,
    dir: &Path,
    lease: &watch::Receiver<Option<LeaseId>>,
    supervisor: &Supervisor,
) -> anyhow::Result<Master> {
    let (data_size, host) = (host.settings.data_size, Arc::new(host));
    let partitions = (0..host.partitions)
        .map(|number| Partition::start(host.clone(), number, dir, lease.clone(), supervisor))
        .collect::<anyhow::Result<_>>()?;
    let master = Master::new(host, partitions);
    supervisor.task("the registration", presence::register(master.clone(), lease.clone()));
    supervisor.task("the placements", placement::publish(master.clone(), lease.clone()));
    supervisor.task("the alerts", observe::alerts(master.clone()));
    if let Some(size) = data_size {
        supervisor.task("the watch on the disk", disk::watch(master.clone(), dir.into(), size));
    }
    if master.partitions().len() > 1 {
        supervisor.task("the balancer", balance::run(master.clone()));
    }
    Ok(master)
}
