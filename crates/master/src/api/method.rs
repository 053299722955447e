//! How a call of a method is authorised, and taken to the master that can answer it.

use std::time::Duration;

use duely_proto::rpc::{Idempotency, Rpc};
use duely_proto::{AttemptToken, RunId, or_default};
use futures::future::BoxFuture;
use prost::Message;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use super::auth::Need;
use super::call::Call;
use super::error::Result;
use super::{body, forward};

/// How long a call waits on a master that is stopping: for a handover, and less than the port's grace.
const HANDOVER: Duration = Duration::from_secs(1);
/// The pause before a leader that refused or failed is asked again.
const PAUSE: Duration = Duration::from_millis(50);

type Handler<Q, A> = fn(Call, Q) -> BoxFuture<'static, Result<A>>;

pub(super) struct Method<R: Rpc> {
    pub need: Need,
    pub body_limit: usize,
    destination: fn(&mut R::Request) -> Result<Destination>,
    repeatable_if: fn(&R::Request) -> bool,
    serve: Handler<R::Request, R::Response>,
}

/// Where a request is answered.
pub(super) enum Destination {
    /// By this namespace's leader.
    Leader(String),
    /// By this master, for this namespace.
    Local(String),
    /// By this partition's leader.
    Partition(u32),
    Here,
}

impl Destination {
    pub fn leader(namespace: &mut String) -> Destination {
        Destination::Leader(fill_default(namespace))
    }

    pub fn local(namespace: &mut String) -> Destination {
        Destination::Local(fill_default(namespace))
    }

    pub fn of_attempt(token: &str) -> Result<Destination> {
        let attempt = AttemptToken::decode(token)
            .ok_or_else(|| Status::unauthenticated("token: it is not an attempt's token"))?;
        Ok(Destination::Partition(RunId(attempt.run).partition()))
    }
}

/// Changes the request, so that the name that is authorised is the name that is used.
fn fill_default(namespace: &mut String) -> String {
    *namespace = or_default(namespace).into();
    namespace.clone()
}

impl<R: Rpc> Method<R> {
    pub const fn new(
        need: Need,
        destination: fn(&mut R::Request) -> Result<Destination>,
        serve: Handler<R::Request, R::Response>,
    ) -> Self {
        Method { need, body_limit: body::SMALL, destination, repeatable_if: |_| false, serve }
    }

    /// For a request that may be larger than [`body::SMALL`].
    pub const fn body_limit(self, body_limit: usize) -> Self {
        Method { body_limit, ..self }
    }

    /// For a method that is not idempotent, though some of its requests are.
    pub const fn repeatable_if(self, repeatable_if: fn(&R::Request) -> bool) -> Self {
        Method { repeatable_if, ..self }
    }

    pub async fn call(&self, call: &Call, mut request: R::Request) -> Result<R::Response> {
        call.caller.require(self.need)?;
        let destination = (self.destination)(&mut request)?;
        let call = match &destination {
            Destination::Leader(namespace) | Destination::Local(namespace) => {
                call.caller.require_in(self.need, namespace)?;
                call.in_partition(call.api.namespace(namespace).await?.partition)?
            }
            Destination::Partition(number) => call.in_partition(*number)?,
            Destination::Here => call.clone(),
        };
        match destination {
            Destination::Local(_) | Destination::Here => (self.serve)(call, request).await,
            _ => self.at_leader(&call, request, self.serve).await,
        }
    }

    /// Has the leader of the call's partition answer: with `serve` if that is this master, and else
    /// by this method of its API.
    pub async fn at_leader(
        &self,
        call: &Call,
        request: R::Request,
        serve: Handler<R::Request, R::Response>,
    ) -> Result<R::Response> {
        let mut search = LeaderSearch {
            reads: R::IDEMPOTENCY == Idempotency::NoSideEffects,
            repeatable: R::IDEMPOTENCY == Idempotency::Idempotent || (self.repeatable_if)(&request),
            since: None,
            uncertain: None,
        };
        loop {
            let leading = call.partition.leadership().borrow().leading;
            let outcome = if leading {
                serve(call.clone(), request.clone()).await
            } else {
                let answer = forward::send(call, R::NAME, R::newer_fields(), &request).await;
                answer.and_then(|bytes| {
                    R::Response::decode(bytes).map_err(|cause| Status::internal(cause.to_string()))
                })
            };
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(status) => search.again(call, status).await?,
            }
        }
    }
}

/// A call's search for a leader that answers.
struct LeaderSearch {
    reads: bool,
    repeatable: bool,
    /// When the first try failed.
    since: Option<Instant>,
    /// Set once a change may have taken effect: from then on the caller must not hear UNAVAILABLE.
    uncertain: Option<Status>,
}

impl LeaderSearch {
    /// Returns when it is time to try again, or with the call's final refusal.
    async fn again(&mut self, call: &Call, status: Status) -> Result<()> {
        let status = match status.code() {
            Code::Unavailable => status,
            Code::Unknown if self.reads => Status::unavailable("the leader stopped answering"),
            Code::Unknown if self.repeatable => self.uncertain.insert(status).clone(),
            _ => return Err(status),
        };
        let stopping = call.api.master.stopping().is_cancelled();
        let patience = if stopping { call.patience.min(HANDOVER) } else { call.patience };
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if call.forwarded_for.is_some() || waited >= patience {
            return Err(self.uncertain.take().unwrap_or(status));
        }
        let mut leadership = call.partition.leadership();
        leadership.mark_unchanged();
        if let Ok(Err(_closed)) = timeout(PAUSE, leadership.changed()).await {
            return Err(self.uncertain.take().unwrap_or(status));
        }
        Ok(())
    }
}
