//! A direct worker: one stream to any master, and neither Kafka nor etcd.

mod driver;
mod gateways;
mod inbox;
mod uplink;

use std::sync::Arc;

use duely_ledger::DirectInput;
use duely_service::Listener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use uplink::{DirectUplink, HeldLock};

use self::driver::Driver;
use self::gateways::Gateways;
use self::inbox::Inbox;
use crate::attempt::Executor;
use crate::host::{Host, lock};
use crate::node::{export_spans, probes, resources};
use crate::sdk::{Declaration, Handlers};
use crate::{Error, Settings};

/// Serves until the drain is over.
pub(crate) async fn run(
    settings: Settings,
    handlers: Handlers,
    declaration: Option<Declaration>,
    servers: Vec<String>,
    stop: CancellationToken,
) -> Result<(), Error> {
    let host = Host::new(settings)?;
    let executor = Executor::new(&host, handlers)?;
    let (inbox, events) = Inbox::new();
    let gateways = Gateways::new(&host, &inbox, &servers, executor.capabilities(), declaration)?;
    let Settings { namespace, queue, slots, .. } = &host.settings;

    // Each of these runs until it is dropped, so one that ends has panicked.
    let mut tasks = JoinSet::new();
    if let Some(address) = &host.settings.listen {
        let listener = Listener::bind(address).await?;
        tracing::info!(address = %listener.local_addr(), "serving probes and metrics");
        let health = Health { host: host.clone(), inbox: inbox.clone() };
        tasks.spawn(listener.serve(probes::router(&host, health), CancellationToken::new()));
    }
    tracing::info!(name = host.name, namespace, queue, slots, "the direct worker is starting");
    tasks.spawn(crate::pod::watch_access(&host).await);
    // Before the stream, so that a worker short of memory or disk never claims.
    inbox.tell(DirectInput::Starved(resources::check(&host.settings))).await;
    let watcher = inbox.clone();
    tasks.spawn(resources::watch(host.clone(), move |why| {
        let inbox = watcher.clone();
        async move { inbox.tell(DirectInput::Starved(why)).await }
    }));
    if host.spans.is_some() {
        tasks.spawn(export_spans(host.clone()));
    }

    let driver = Driver::new(host.clone(), inbox, executor, gateways);
    tokio::select! {
        ended = driver.run(events, stop) => ended?,
        Some(ended) = tasks.join_next() => return Err(Error::Broken(format!("{ended:?}"))),
    }
    tasks.shutdown().await;
    host.flush_spans().await;
    tracing::info!(name = host.name, "the worker has stopped");
    Ok(())
}

struct Health {
    host: Arc<Host>,
    inbox: Arc<Inbox>,
}

impl probes::Health for Health {
    fn trouble(&self) -> Option<String> {
        self.host.peer.borrow().is_none().then(|| match &*lock(&self.inbox.trouble) {
            Some(cause) => format!("no link to a leader: {cause}"),
            None => "no link to a leader".into(),
        })
    }
}
