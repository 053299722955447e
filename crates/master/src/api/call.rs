//! One call of a method: who sent it, and its way to the partition's core.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::request::Parts;
use duely_core::{Command, Leader, Now, Refusal, RefusalKind, Reply, State};
use duely_proto::v1::Done;
use tokio::sync::Semaphore;
use tonic::Status;

use super::auth::{Caller, USER_HEADER};
use super::error::{Result, refused, unexpected};
use super::shared::Api;
use crate::Partition;

/// Marks a forwarded request, with the partition whose leader it is meant for.
pub(super) const FORWARDED_HEADER: &str = "x-duely-forwarded";
pub(super) const TRACE_HEADER: &str = "traceparent";
/// How long a call waits for a leader. It outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub(super) struct Call {
    pub api: Arc<Api>,
    pub caller: Caller,
    /// The request's partition, once it has been routed.
    pub partition: Partition,
    /// The headers that go on to the leader.
    pub context: Arc<HeaderMap>,
    /// Set when another master sent the request here, taking this one for that partition's leader.
    /// Any client can claim it, so it grants nothing: it only stops a second hop.
    pub forwarded_for: Option<u32>,
    pub patience: Duration,
}

impl Call {
    pub fn new(api: Arc<Api>, request: &Parts) -> Call {
        Call {
            caller: request.extensions.get().cloned().unwrap_or_else(Caller::unauthenticated),
            partition: api.master.partitions()[0].clone(),
            context: Arc::new(context(&request.headers)),
            forwarded_for: forwarded_for(&request.headers),
            patience: PATIENCE,
            api,
        }
    }

    /// A call that this master makes for a caller, apart from any request.
    pub fn on_behalf(api: Arc<Api>, caller: Caller) -> Call {
        let partition = api.master.partitions()[0].clone();
        let (context, forwarded_for) = <_>::default();
        Call { api, caller, partition, context, forwarded_for, patience: PATIENCE }
    }

    pub fn in_partition(&self, number: u32) -> Result<Call> {
        let partition = (self.api.master.partitions().get(number as usize))
            .ok_or_else(|| Status::not_found(format!("this cluster has no partition {number}")))?;
        Ok(Call { partition: partition.clone(), ..self.clone() })
    }

    /// The permits that this call needs one of if its body is large.
    pub fn large_requests(&self) -> &Arc<Semaphore> {
        if self.caller.is_known() { &self.api.large } else { &self.api.large_callbacks }
    }

    pub async fn command(&self, command: Command) -> Result<Reply> {
        self.ask_core(command).await.map_err(|refusal| self.refused(refusal))
    }

    /// Like [`Call::command`], for a caller that hands the refusal back to the core.
    pub async fn ask_core(&self, command: Command) -> Result<Reply, Refusal> {
        Ok(self.partition.command(self.caller.actor().into(), command).await?.0)
    }

    /// The core knows only that it has stopped leading. The back end may know why.
    pub fn refused(&self, mut refusal: Refusal) -> Status {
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
    pub async fn read_state<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State, i64) -> T + Send + 'static,
    ) -> Result<(T, i64)> {
        let ((state, now), offset) =
            self.inspect(|leader, now| (leader.state().clone(), now.wall)).await?;
        Ok((off_thread(move || read(&state, now)).await?, offset))
    }
}

/// The headers of a request that matter to the leader. While tokens are being turned on, master by
/// master, the leader may ask for one that this master ignores.
fn context(headers: &HeaderMap) -> HeaderMap {
    let mut context = HeaderMap::new();
    for name in ["authorization", USER_HEADER, TRACE_HEADER] {
        if let Some(value) = headers.get(name) {
            context.insert(name, value.clone());
        }
    }
    context
}

fn forwarded_for(headers: &HeaderMap) -> Option<u32> {
    headers.get(FORWARDED_HEADER)?.to_str().ok()?.parse().ok()
}

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| Status::internal("the master failed at this request; its log says why"))
}
