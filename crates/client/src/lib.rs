//! A client for Duely's API. It submits, signals and awaits runs, emits events, and follows the
//! leader.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use duely_client::{Client, NewRun};
//!
//! # async fn example() -> duely_client::Result<()> {
//! let client = Client::builder(["10.0.0.1:7420", "10.0.0.2:7420"]).namespace("shop").build()?;
//!
//! // Cancel this order in 30 minutes, unless it is paid.
//! let expiry = NewRun::of("expire-order").key("order-42").after(Duration::from_secs(1800));
//! client.submit(expiry).await?;
//! client.cancel_key("expire-order", "order-42").await?;
//!
//! let sum: u64 = client.call(NewRun::of("add").input(&[1, 2, 3])?).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # What is repeated
//!
//! A request is sent again, to whichever master answers, only when that cannot double its effect:
//! it only reads, it is a submission whose every run has a key, it is a signal or an event with an
//! id, or it is known to have done nothing. Any other request that loses its answer gives
//! [`Error::Uncertain`].

mod api;
mod builder;
mod error;
mod events;
mod masters;
mod runs;
mod steps;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use duely_proto::formats::FIRST;

pub use api::Api;
pub use builder::Builder;
pub use duely_proto::v1;
pub use error::{Error, Result};
pub use events::NewEvent;
pub use runs::NewRun;
pub use steps::NewSignal;
pub use tonic::Code;

/// A connection to a cluster, for one namespace. Clones share the connections.
#[derive(Clone)]
pub struct Client {
    masters: Arc<masters::Masters>,
    namespace: String,
    /// The cluster has stored something of this format, so no older master can be among its own.
    stored_format: Arc<AtomicU32>,
}

impl Client {
    /// Starts from the addresses of one or more masters: `HOST:PORT`, or a URL with `http` or
    /// `https`. The port defaults to 7420.
    pub fn builder<S: Into<String>>(servers: impl IntoIterator<Item = S>) -> Builder {
        Builder::new(servers.into_iter().map(Into::into).collect())
    }

    /// The namespace of requests that name none.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Every method of the API, with its own messages.
    pub fn api(&self) -> Api<'_> {
        Api(self)
    }

    /// The newest format that every live master knows, from 1. It asks a master each time.
    ///
    /// A request with a field of a later format is not sent, and fails with
    /// [`Code::FailedPrecondition`]. Ask first to leave such fields out.
    pub async fn format(&self) -> Result<u32> {
        let send = |mut stub: masters::Stub, request| async move { stub.who_am_i(request).await };
        let who = self.masters.call("WhoAmI", &self.namespace, true, v1::Everything {}, send);
        Ok(who.await?.format.max(FIRST))
    }

    /// Fails unless every live master knows `format`. The error begins with `what`.
    pub async fn require_format(&self, format: u32, what: &str) -> Result<()> {
        self.check_format("WhoAmI", format, what).await
    }

    /// Keeps a request away from masters that would ignore a part of it.
    pub(crate) async fn check_format(
        &self,
        method: &'static str,
        format: u32,
        what: &str,
    ) -> Result<()> {
        if self.format().await? >= format {
            return Ok(());
        }
        let message = format!(
            "{what}: this cluster has a master of an older release, which would ignore it; \
             upgrade the masters"
        );
        Err(Error::Refused { method, code: Code::FailedPrecondition, message })
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
