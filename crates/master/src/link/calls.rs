//! What the calls of workers have in common: who makes one, for which attempt, and its replies.

use std::time::Duration;

use duely_core::State;
use duely_proto::wire::AttemptRef;
use duely_proto::{AttemptToken, RunId};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status};

use crate::api::Caller;
use crate::{Master, Partition};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Result<T> = std::result::Result<T, Status>;
pub(crate) type Replies<T> = BoxStream<'static, Result<T>>;

pub(crate) fn caller<T>(request: &Request<T>) -> Result<Caller> {
    let caller = request.extensions().get::<Caller>().cloned();
    caller.ok_or_else(|| Status::unauthenticated("the caller is unknown"))
}

/// The message that must hold a stream's hello. It is empty if the stream has ended.
pub(crate) async fn first_message<T: Default>(incoming: &mut Replies<T>) -> Result<T> {
    let first = timeout(HELLO_TIMEOUT, incoming.try_next()).await;
    Ok(first.map_err(|_| Status::deadline_exceeded("no hello came"))??.unwrap_or_default())
}

/// The messages, and then the status that ends them, if there is one.
pub(crate) fn replies_until<T: Send + 'static>(
    messages: mpsc::Receiver<T>,
    ending: oneshot::Receiver<Option<Status>>,
) -> Replies<T> {
    let ending = stream::once(ending).filter_map(async |status| status.ok().flatten().map(Err));
    ReceiverStream::new(messages).map(Ok).chain(ending).boxed()
}

pub(crate) fn partition_numbered(master: &Master, number: u32) -> Result<Partition> {
    let partition = master.partitions().get(number as usize).cloned();
    partition.ok_or_else(|| Status::not_found(format!("there is no partition {number}")))
}

pub(crate) fn attempt_of(token: &str) -> Result<AttemptRef> {
    let attempt = AttemptToken::decode(token);
    attempt.ok_or_else(|| Status::invalid_argument("token: it is not from a start"))
}

/// A running attempt that the caller may speak for.
pub(super) struct Running<T> {
    pub run: RunId,
    pub partition: Partition,
    pub seen: T,
    /// The journal offset by which all that was seen is committed.
    pub offset: i64,
}

/// Finds the attempt at the leader. `look` runs on the scheduling thread, so it must be quick.
pub(super) async fn running<T: Send + 'static>(
    master: &Master,
    caller: &Caller,
    attempt: &AttemptRef,
    look: fn(&State, &AttemptRef) -> Option<T>,
) -> Result<Running<T>> {
    let (run, attempt) = (RunId(attempt.run), attempt.clone());
    let partition = partition_numbered(master, run.partition())?;
    let found = partition.inspect(move |leader, _| {
        let namespace = duely_core::attempt_namespace(leader.state(), &attempt)?;
        Some((namespace, look(leader.state(), &attempt)?))
    });
    let (found, offset) = found.await.map_err(|refusal| Status::unavailable(refusal.message))?;
    match found.filter(|(namespace, _)| caller.may_work(namespace)) {
        Some((_, seen)) => Ok(Running { run, partition, seen, offset }),
        None => Err(Status::not_found(format!("run {run} has no such running attempt"))),
    }
}
