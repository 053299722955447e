//! One call of a method: it is authorised, and taken to the master that can answer it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::request::Parts;
use duely_proto::formats::Fields;
use duely_core::{Command, Leader, Now, Refusal, RefusalKind, Reply, State};
use duely_proto::v1::Done;
use futures::future::BoxFuture;
use prost::Message;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use super::auth::{Caller, Need};
use super::error::{Result, refused, unexpected};
use super::{Api, forward};
use crate::Partition;

/// How long a call waits for a leader. It outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long it waits on a master that is stopping: for a handover, and less than the port's grace.
const HANDOVER: Duration = Duration::from_secs(1);
/// How long it waits for etcd's list of the live masters.
const FOR_ETCD: Duration = Duration::from_secs(2);
/// The pause before a leader that refused or failed is asked again.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) trait Payload: Message + Default + Clone + 'static {}
impl<T: Message + Default + Clone + 'static> Payload for T {}

pub(super) type Handler<Q, A> = fn(Call, Q) -> BoxFuture<'static, Result<A>>;

pub(super) struct Method<Q, A> {
    pub name: &'static str,
    pub need: Need,
    /// Set if the request has fields that an older leader would ignore.
    pub newer_fields: LazyLock<Option<Fields>>,
    pub place: fn(&mut Q) -> Result<Place>,
    pub repeat: Repeat<Q>,
    pub serve: Handler<Q, A>,
}

/// Where a request is answered.
pub(super) enum Place {
    /// By this namespace's leader.
    Leader(String),
    /// By this master, for this namespace.
    Near(String),
    /// By this partition's leader.
    Partition(u32),
    Here,
}

/// Whether a request may be sent again when it may already have taken effect.
pub(super) enum Repeat<Q> {
    Read,
    /// Twice has the effect of once.
    Safe,
    If(fn(&Q) -> bool),
    Never,
}

#[derive(Clone)]
pub(super) struct Call {
    pub api: Arc<Api>,
    pub caller: Caller,
    /// The request's partition, once it has been placed.
    pub partition: Partition,
    /// The headers that go on to the leader.
    pub context: Arc<HeaderMap>,
    /// Set when another master sent the request here, taking this one for that partition's leader.
    /// Any client can claim it, so it grants nothing: it only stops a second hop.
    pub forwarded_for: Option<u32>,
    pub patience: Duration,
}

impl<Q: Payload, A: Payload> Method<Q, A> {
    pub async fn call(&self, call: &Call, mut request: Q) -> Result<A> {
        call.caller.require(self.need)?;
        let place = (self.place)(&mut request)?;
        let call = match &place {
            Place::Leader(namespace) | Place::Near(namespace) => {
                call.caller.require_namespace(namespace)?;
                call.in_partition(call.api.namespace(namespace).await?.partition)?
            }
            Place::Partition(number) => call.in_partition(*number)?,
            Place::Here => call.clone(),
        };
        match place {
            Place::Near(_) | Place::Here => (self.serve)(call, request).await,
            _ => self.at_leader(&call, request, self.serve).await,
        }
    }

    /// Has the leader of the call's partition answer: with `serve` if that is this master, and else
    /// by this method of its API.
    pub async fn at_leader(&self, call: &Call, request: Q, serve: Handler<Q, A>) -> Result<A> {
        let mut chase = Chase {
            reads: matches!(self.repeat, Repeat::Read),
            repeatable: match self.repeat {
                Repeat::Read | Repeat::Safe => true,
                Repeat::If(holds) => holds(&request),
                Repeat::Never => false,
            },
            since: None,
            doubt: None,
        };
        loop {
            let leading = call.partition.leadership().borrow().leading;
            let outcome = if leading {
                serve(call.clone(), request.clone()).await
            } else {
                let answer =
                    forward::send(call, self.name, self.newer_fields.as_ref(), &request).await;
                answer.and_then(|bytes| {
                    A::decode(bytes).map_err(|cause| Status::internal(cause.to_string()))
                })
            };
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(status) => chase.again(call, status).await?,
            }
        }
    }
}

/// A call's search for a leader that answers.
struct Chase {
    reads: bool,
    repeatable: bool,
    /// When the first try failed.
    since: Option<Instant>,
    /// Set once a change may have taken effect: from then on the caller must not hear UNAVAILABLE.
    doubt: Option<Status>,
}

impl Chase {
    /// Returns when it is time to try again, or with the call's final refusal.
    async fn again(&mut self, call: &Call, status: Status) -> Result<()> {
        let status = match status.code() {
            Code::Unavailable => status,
            Code::Unknown if self.reads => Status::unavailable("the leader stopped answering"),
            Code::Unknown if self.repeatable => self.doubt.insert(status).clone(),
            _ => return Err(status),
        };
        let stopping = call.api.master.stopping().is_cancelled();
        let patience = if stopping { call.patience.min(HANDOVER) } else { call.patience };
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if call.forwarded_for.is_some() || waited >= patience {
            return Err(self.doubt.take().unwrap_or(status));
        }
        let mut leadership = call.partition.leadership();
        leadership.mark_unchanged();
        if let Ok(Err(_closed)) = timeout(PAUSE, leadership.changed()).await {
            return Err(self.doubt.take().unwrap_or(status));
        }
        Ok(())
    }
}

impl Call {
    pub fn new(api: Arc<Api>, request: &Parts) -> Call {
        Call {
            caller: request.extensions.get().cloned().unwrap_or_else(Caller::stranger),
            partition: api.master.partitions()[0].clone(),
            context: Arc::new(forward::context(&request.headers)),
            forwarded_for: forward::forwarded_for(&request.headers),
            patience: PATIENCE,
            api,
        }
    }

    pub fn in_partition(&self, number: u32) -> Result<Call> {
        let partition = (self.api.master.partitions().get(number as usize))
            .ok_or_else(|| Status::not_found(format!("this cluster has no partition {number}")))?;
        Ok(Call { partition: partition.clone(), ..self.clone() })
    }

    pub async fn command(&self, command: Command) -> Result<Reply> {
        // Without the list, the leader refuses a field that it has not stored before.
        if command.newer_field().is_some()
            && let Ok(Ok(masters)) = timeout(FOR_ETCD, self.api.master.masters()).await
        {
            let listed = self.partition.command(String::new(), Command::MastersListed(masters));
            listed.await.map_err(refused)?;
        }
        let reply = self.partition.command(self.caller.actor().into(), command).await;
        Ok(reply.map_err(|refusal| self.refused(refusal))?.0)
    }

    /// The core knows only that it has stopped leading. The back end may know why.
    fn refused(&self, mut refusal: Refusal) -> Status {
        if let RefusalKind::Unknown | RefusalKind::NotLeader = refusal.kind
            && let Some(cause) = self.api.master.backend().blockage()
        {
            refusal.message = match refusal.kind {
                RefusalKind::Unknown => {
                    format!("{cause}; the request may or may not have taken effect")
                }
                _ => format!("no master leads right now: {cause}"),
            };
        }
        refused(refusal)
    }

    /// A command that has nothing to say but warnings.
    pub async fn perform(&self, command: Command) -> Result<Done> {
        match self.command(command).await? {
            Reply::Done => Ok(Done::default()),
            Reply::Warned(warnings) => Ok(Done { warnings }),
            other => Err(unexpected(other)),
        }
    }

    /// A light read on the scheduling loop, with the offset that history must reach to agree.
    pub async fn inspect<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Leader, Now) -> T + Send + 'static,
    ) -> Result<(T, i64)> {
        self.partition.inspect(read).await.map_err(|refusal| self.refused(refusal))
    }

    /// A heavy read of the committed state, off the loop. `read` is given the time.
    pub async fn study<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State, i64) -> T + Send + 'static,
    ) -> Result<(T, i64)> {
        let ((state, now), offset) =
            self.inspect(|leader, now| (leader.state().clone(), now.wall)).await?;
        Ok((off_thread(move || read(&state, now)).await?, offset))
    }
}

pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| Status::internal("the master failed at this request; its log says why"))
}
