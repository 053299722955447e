//! What every part of a running worker shares.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use duely_backend::{Backend, LeaseId};
use duely_ledger::{Input, Liveness};
use duely_proto::wire::FromWorker;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::attempt::{ItemCache, Secrets};
use crate::node::{Clock, Leader, Metrics, Outbox, Spans};
use crate::{Error, Settings};

/// What the driver hears.
pub(crate) enum Event {
    Input(Input),
    /// What one poll of the dispatch topic gave.
    Polled(Vec<Input>),
    /// The way out of a new stream. Dropping it ends the stream.
    Linked(mpsc::Sender<FromWorker>),
    /// The lease that locks are to be taken under.
    Leased(LeaseId),
}

pub(crate) struct Host {
    pub settings: Settings,
    pub id: u64,
    pub name: String,
    pub backend: Backend,
    pub clock: Clock,
    pub secrets: Secrets,
    pub outbox: Outbox,
    pub metrics: Metrics,
    pub items: ItemCache,
    pub spans: Option<Spans>,
    /// The ledger's, as of its last flush.
    pub liveness: Mutex<Liveness>,
    /// Set while the link is up.
    pub leader: watch::Sender<Option<Arc<Leader>>>,
    /// The runtime of the link and the driver. Timers go here, where no handler can starve them.
    pub control: Handle,
    pub draining: CancellationToken,
    events: mpsc::Sender<Event>,
}

impl Host {
    pub fn new(
        settings: Settings,
        backend: Backend,
    ) -> Result<(Arc<Host>, mpsc::Receiver<Event>), Error> {
        let (events, inbox) = mpsc::channel(settings.slots as usize + 1024);
        let unnamed = || format!("{}-{}", duely_service::hostname(), std::process::id());
        let name = settings.name.clone().unwrap_or_else(unnamed);
        let host = Host {
            id: rand::random::<u64>().max(1),
            clock: Clock::default(),
            secrets: Secrets::new(&settings)?,
            outbox: Outbox::new(&backend, settings.partition)?,
            metrics: Metrics::new(&settings, &name),
            items: ItemCache::default(),
            spans: settings.otlp_endpoint.as_ref().map(Spans::new),
            liveness: Mutex::default(),
            leader: watch::Sender::new(None),
            control: Handle::current(),
            draining: CancellationToken::new(),
            events,
            name,
            settings,
            backend,
        };
        Ok((Arc::new(host), inbox))
    }

    /// Waits for room in the driver's inbox. Once the driver has ended, nobody needs to know.
    pub async fn send(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    pub fn send_blocking(&self, event: Event) {
        let _ = self.events.blocking_send(event);
    }

    pub async fn tell(&self, input: Input) {
        self.send(Event::Input(input)).await;
    }
}

/// Locks a mutex even after a panic under it: one handler's panic must not spread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
