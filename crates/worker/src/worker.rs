//! Putting a worker together, running it, and taking it down.

use std::sync::Arc;
use std::time::Duration;

use duely_backend::Backend;
use duely_ledger::Input;
use duely_service::Listener;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::attempt::Executor;
use crate::host::{CLEANUP_STEP, Host};
use crate::node::{Driver, Intake, Link, Node, NodeHealth, lease, placement, probes, resources};
use crate::sdk::{Handler, Handlers};
use crate::{Context, Error, Failure, Jobs, Settings};

/// How long a stopping worker waits for Kafka to take its last reports.
const FLUSH: Duration = Duration::from_secs(10);

/// A worker that has not started yet.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    settings: Settings,
    handlers: Handlers,
    declared: Vec<Jobs>,
}

impl Worker {
    /// A worker with the built-in handlers: `http`, `noop`, and if allowed, `shell`, `exec` and `pod`.
    pub fn new(settings: Settings) -> Worker {
        Worker { settings, handlers: Handlers::default(), declared: Vec::new() }
    }

    /// Adds an async handler, for jobs with `run: {handler: <name>}`.
    ///
    /// The input is read from the run's JSON; a run with none gives `null`, which fits `()` and
    /// `Option`. What the handler returns is the task's result. It must not block its thread: use
    /// [`blocking_handler`](Self::blocking_handler) for that.
    pub fn handler<I, O, F>(
        mut self,
        name: &str,
        handler: impl Fn(Context, I) -> F + Send + Sync + 'static,
    ) -> Worker
    where
        I: DeserializeOwned,
        O: Serialize,
        F: Future<Output = Result<O, Failure>> + Send + 'static,
    {
        self.handlers.add(name, Handler::from_async(handler));
        self
    }

    /// Adds a handler that gets a thread of its own, and may block or compute.
    ///
    /// A thread cannot be killed, so a long one should look at [`Context::is_cancelled`]. It can
    /// call the context's async methods through [`Context::block_on`].
    pub fn blocking_handler<I, O>(
        mut self,
        name: &str,
        handler: impl Fn(Context, I) -> Result<O, Failure> + Send + Sync + 'static,
    ) -> Worker
    where
        I: DeserializeOwned,
        O: Serialize,
    {
        self.handlers.add(name, Handler::from_blocking(handler));
        self
    }

    /// Gives the split of a map job its own function, which calls [`Context::emit`] for each item.
    ///
    /// The handler of the same name then maps: its input is an item, or with `batch` above 1, a
    /// `Vec` of items, for which it returns a `Vec` of results.
    pub fn split<I, F>(
        mut self,
        name: &str,
        split: impl Fn(Context, I) -> F + Send + Sync + 'static,
    ) -> Worker
    where
        I: DeserializeOwned,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.handlers.add_split(name, Handler::from_async(split));
        self
    }

    /// Gives the reduce of a `map_reduce` job its own function, which reads [`Context::outcomes`].
    pub fn reduce<O, F>(
        mut self,
        name: &str,
        reduce: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Worker
    where
        O: Serialize,
        F: Future<Output = Result<O, Failure>> + Send + 'static,
    {
        self.handlers.add_reduce(name, Handler::from_async(move |context, ()| reduce(context)));
        self
    }

    /// Has a direct worker apply these jobs as it starts. A wrong one ends it with
    /// [`Error::Invalid`], which names the job and the field.
    pub fn declare(mut self, jobs: Jobs) -> Worker {
        self.declared.push(jobs);
        self
    }

    pub(crate) fn into_handlers(self) -> Handlers {
        self.handlers
    }

    /// Like [`run`](Self::run), as a direct worker: it needs only the address of a master, or of
    /// several, and neither Kafka nor etcd.
    pub async fn run_direct(
        mut self,
        servers: impl IntoIterator<Item = impl Into<String>>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let servers = servers.into_iter().map(Into::into).collect();
        self.settings.check()?;
        if self.declared.len() > 1 {
            return Err(Error::Invalid("a worker declares jobs once, under one owner".into()));
        }
        let declaration = self.declared.pop().map(|jobs| jobs.prepare(&self.handlers));
        let declaration = declaration.transpose()?;
        duely_service::install_crypto();
        crate::direct::run(self.settings, self.handlers, declaration, servers, stop).await
    }

    /// Serves until `stop` is cancelled or the leader orders a drain, and then drains.
    ///
    /// The link and the heartbeats run on the caller's runtime, and attempts on the worker's own.
    pub async fn run(mut self, backend: Backend, stop: CancellationToken) -> Result<(), Error> {
        self.settings.check()?;
        if !self.declared.is_empty() {
            return Err(Error::Invalid(
                "only a direct worker can declare jobs: give --server in place of --kafka and \
                 --etcd, or apply the jobs from a file"
                    .into(),
            ));
        }
        duely_service::install_crypto();
        let listener = match &self.settings.listen {
            Some(address) => Some(Listener::bind(address).await?),
            None => None,
        };
        let found = placement::find(&self.settings, &backend, listener.as_ref());
        let Some(partition) = stop.run_until_cancelled(found).await else { return Ok(()) };
        self.settings.partition = partition;
        let host = Host::new(self.settings)?;
        let (node, inbox) = Node::new(&host.settings, backend)?;
        let executor = Executor::new(&host, self.handlers)?;
        let link = Link::new(&host, &node, executor.capabilities())?;
        let Settings { namespace, queue, slots, .. } = &host.settings;

        // Each of these runs until it is dropped, so one that ends has panicked.
        let mut tasks = JoinSet::new();
        let intake = Arc::new(Intake::new(&host, &node));
        if let Some(listener) = listener {
            tracing::info!(address = %listener.local_addr(), "serving probes and metrics");
            let health =
                NodeHealth { host: host.clone(), node: node.clone(), intake: intake.clone() };
            tasks.spawn(listener.serve(probes::router(&host, health), CancellationToken::new()));
        }
        tracing::info!(name = host.name, namespace, queue, slots, "the worker is starting");
        tasks.spawn(crate::pod::watch_access(&host).await);
        // Before the link, so that a worker short of memory or disk never claims.
        node.tell(Input::Starved(resources::check(&host.settings))).await;
        let watcher = node.clone();
        tasks.spawn(resources::watch(host.clone(), move |why| {
            let node = watcher.clone();
            async move { node.tell(Input::Starved(why)).await }
        }));
        tasks.spawn(lease::keep(host.clone(), node.clone()));
        tasks.spawn(link.watch_key());
        tasks.spawn(link.keep());
        if host.spans.is_some() {
            tasks.spawn(crate::node::export_spans(host.clone()));
        }
        let reading = AbortOnDropHandle::new(tokio::spawn(intake.clone().run()));
        let _leave_group = host.draining.clone().drop_guard();

        let mut driver = Driver::new(host.clone(), node.clone(), executor, intake);
        tokio::select! {
            () = driver.run(inbox, stop) => {}
            error = placement::moved(&host.settings, &node.backend) => return Err(error),
            Some(ended) = tasks.join_next() => return Err(Error::Broken(format!("{ended:?}"))),
        }
        let closing = link.close();
        let lease = driver.finish();
        if !matches!(timeout(FLUSH, node.outbox.flush()).await, Ok(Ok(()))) {
            tracing::warn!("Kafka did not confirm every report; such attempts will count as lost");
        }
        let _ = timeout(CLEANUP_STEP, closing).await;
        tasks.shutdown().await;
        if let Some(lease) = lease {
            let _ = timeout(CLEANUP_STEP, node.backend.coordinator.revoke(lease)).await;
        }
        host.flush_spans().await;
        let _ = timeout(3 * CLEANUP_STEP, reading).await;
        tracing::info!(name = host.name, "the worker has stopped");
        Ok(())
    }
}
