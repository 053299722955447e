//! What every part of a running worker shares, however it reaches its cluster.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::attempt::{ItemCache, Secrets};
use crate::node::{Clock, Metrics, Spans};
use crate::peer::Peer;
use crate::pod::Access;
use crate::{Error, Settings};

/// How long a stopping worker waits for each step of its clean-up.
pub(crate) const CLEANUP_STEP: Duration = Duration::from_secs(1);

pub(crate) struct Host {
    pub settings: Settings,
    pub id: u64,
    pub name: String,
    pub clock: Clock,
    pub secrets: Secrets,
    pub pods: Access,
    pub metrics: Metrics,
    pub items: ItemCache,
    pub spans: Option<Spans>,
    /// Set while a leader has welcomed the worker's stream.
    pub peer: watch::Sender<Option<Arc<Peer>>>,
    /// The runtime of the stream and the driver. Timers go here, where no handler can starve them.
    pub control: Handle,
    pub draining: CancellationToken,
}

/// What can change of a hello. The worker opens a new stream when it does.
#[derive(Clone, PartialEq)]
pub(crate) struct Abilities {
    pub secrets: Vec<String>,
    pub pods_fault: String,
}

impl Host {
    pub fn new(settings: Settings) -> Result<Arc<Host>, Error> {
        let unnamed = || format!("{}-{}", duely_service::hostname(), std::process::id());
        let name = settings.name.clone().unwrap_or_else(unnamed);
        Ok(Arc::new(Host {
            id: rand::random::<u64>().max(1),
            clock: Clock::default(),
            secrets: Secrets::new(&settings)?,
            pods: Access::default(),
            metrics: Metrics::new(&settings, &name),
            items: ItemCache::default(),
            spans: Spans::new(&settings)?,
            peer: watch::Sender::new(None),
            control: Handle::current(),
            draining: CancellationToken::new(),
            name,
            settings,
        }))
    }

    pub fn abilities(&self) -> Abilities {
        Abilities { secrets: self.secrets.names(), pods_fault: self.pods.fault() }
    }

    /// The last step of a worker that has drained.
    pub async fn flush_spans(&self) {
        if let Some(spans) = &self.spans {
            spans.finish(self).await;
        }
    }
}

/// Locks a mutex even after a panic under it: one handler's panic must not spread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}
