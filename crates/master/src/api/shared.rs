//! What all requests to one master share.

use std::sync::Arc;
use std::time::Duration;

use duely_backend::Writer;
use duely_core::Directory;
use duely_proto::v1;
use tokio::sync::{Mutex, RwLock, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::access::Access;
use super::error::Result;
use super::exports::Exports;
use super::formats::Formats;
use super::oidc::Provider;
use super::peers::Peers;
use super::uses::Uses;
use crate::Master;

/// How long a token or a namespace that another master has just made may take to be known here.
const DIRECTORY_LAG: Duration = Duration::from_millis(300);
/// How much longer it may take this master to read the journal to its end.
const READING_ON: Duration = Duration::from_secs(2);
/// How many large requests a master holds at once.
const LARGE_AT_ONCE: usize = 8;
/// How many large completions of attempts and calls of webhooks it holds besides.
const LARGE_CALLBACKS_AT_ONCE: usize = 4;

pub(super) struct Api {
    pub master: Master,
    pub access: Access,
    pub provider: Option<Provider>,
    pub uses: Uses,
    pub peers: Peers,
    /// Direct workers' links have connections of their own, so that no large request or slow read
    /// holds up a heartbeat.
    pub link_peers: Peers,
    pub formats: Formats,
    pub exports: Exports,
    /// Kept between the steps of a restore, since a new one is slow to send its first message.
    pub log_writer: Mutex<Option<Arc<dyn Writer>>>,
    /// A permit for each large request in memory.
    pub large: Arc<Semaphore>,
    /// The same for those whose token is in their body, or that are signed. Anyone can send one, so
    /// they must not be able to crowd the others out.
    pub large_callbacks: Arc<Semaphore>,
    /// For each partition: held while finished runs are read in order to change them.
    /// It counts how often it has been.
    pub revising: Vec<RwLock<u64>>,
    /// For each partition: held during a large apply, and the name of that apply's namespace.
    pub large_applies: Vec<(Mutex<()>, watch::Sender<String>)>,
}

impl Api {
    pub fn new(master: Master) -> anyhow::Result<Api> {
        let args = &master.settings().api;
        Ok(Api {
            access: args.access()?,
            provider: args.provider(master.own_problems().clone())?,
            uses: Uses::default(),
            peers: Peers::new(args.tls_name.clone(), args.authorities()?),
            link_peers: Peers::new(args.tls_name.clone(), args.authorities()?),
            formats: Formats::default(),
            exports: Exports::default(),
            log_writer: Mutex::default(),
            large: Arc::new(Semaphore::new(LARGE_AT_ONCE)),
            large_callbacks: Arc::new(Semaphore::new(LARGE_CALLBACKS_AT_ONCE)),
            large_applies: master.partitions().iter().map(|_| <_>::default()).collect(),
            revising: master.partitions().iter().map(|_| RwLock::new(0)).collect(),
            master,
        })
    }

    /// Looks among the namespaces and tokens, allowing for this master to be a moment behind.
    pub async fn look_up<T>(&self, find: impl Fn(&Directory) -> Option<T>) -> Result<Option<T>> {
        let (deadline, mut has_read_on) = (Instant::now() + DIRECTORY_LAG, false);
        loop {
            // Halfway through the journal, a revoked token is valid and a namespace is missing.
            let loaded = self.master.partitions()[0].has_caught_up();
            match loaded.then(|| find(&self.master.directory())).flatten() {
                Some(found) => return Ok(Some(found)),
                None if Instant::now() < deadline => sleep(Duration::from_millis(5)).await,
                // A worker that is refused at its start exits, so a slow master must make sure.
                None if loaded && !has_read_on => {
                    let _ = timeout(READING_ON, self.master.partitions()[0].read_to_end()).await;
                    has_read_on = true;
                }
                None if loaded => return Ok(None),
                None => {
                    let why = self.master.readiness().err().map(|why| format!(": {why}"));
                    let message = format!(
                        "this master has not read the journal yet{}",
                        why.unwrap_or_default()
                    );
                    return Err(Status::unavailable(message));
                }
            }
        }
    }

    pub async fn namespace(&self, name: &str) -> Result<v1::Namespace> {
        let found = match name {
            // It is always there, so a master that cannot reach Kafka can still tell its status.
            duely_proto::DEFAULT => self.master.directory().namespace(name),
            _ => self.look_up(|directory| directory.namespace(name)).await?,
        };
        found.ok_or_else(|| Status::not_found(format!("namespace {name:?} does not exist")))
    }
}
