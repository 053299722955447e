//! Finds the partition of the worker's namespace, which the masters publish in etcd.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use duely_backend::{Backend, Entry};
use duely_proto::DEFAULT;
use duely_service::Listener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{Error, Settings};

const POLL: Duration = Duration::from_secs(1);

fn partition_in(entry: &Entry) -> Option<u32> {
    std::str::from_utf8(&entry.value).ok()?.parse().ok()
}

/// Waits until the namespace exists, and answers probes meanwhile.
pub(crate) async fn find(
    settings: &Settings,
    backend: &Backend,
    listener: Option<&Listener>,
) -> u32 {
    let namespace = &settings.namespace;
    if namespace == DEFAULT {
        return 0;
    }
    let waiting = format!("waiting for a leader, and for namespace {namespace:?} to exist");
    let found = CancellationToken::new();
    let look_up = async {
        let _found = found.drop_guard_ref();
        let (etcd, key) = (&backend.coordinator, backend.names.namespace(namespace));
        let mut tell_at = Some(Instant::now() + POLL);
        loop {
            let Ok(entry) = etcd.get(&key).await else {
                sleep(POLL).await;
                continue;
            };
            if let Some(partition) = entry.as_ref().and_then(partition_in) {
                return partition;
            }
            if tell_at.take_if(|at| *at <= Instant::now()).is_some() {
                tracing::warn!("{waiting}");
            }
            etcd.wait_change(&key, entry.map(|entry| entry.revision), POLL).await;
        }
    };
    let probes = async {
        let Some(listener) = listener else { return };
        let (backend, waiting) = (backend.clone(), waiting.clone());
        let why = async move || {
            let refusal = || backend.coordinator.problems().pop().map(|problem| problem.message);
            let why = backend.coordinator.outage().or_else(refusal).unwrap_or(waiting);
            (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
        };
        let router = Router::new().route("/healthz", get("ok\n")).fallback(why);
        let router = duely_service::guard(router, &settings.allowed_hosts);
        listener.serve_until(router, found.clone()).await;
    };
    tokio::join!(look_up, probes).0
}

/// Returns if the namespace is deleted and then created again in another partition.
pub(crate) async fn moved(settings: &Settings, backend: &Backend) -> Error {
    let Settings { namespace, partition, .. } = settings;
    if namespace == DEFAULT {
        return std::future::pending().await;
    }
    let key = backend.names.namespace(namespace);
    loop {
        sleep(5 * POLL).await;
        let entry = backend.coordinator.get(&key).await.ok().flatten();
        if entry.as_ref().and_then(partition_in).is_some_and(|now| now != *partition) {
            return Error::Moved { namespace: namespace.clone() };
        }
    }
}
