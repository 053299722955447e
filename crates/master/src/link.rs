//! The master's end of a worker's link, and the reads that map and reduce tasks make beside it.
//!
//! This is transport. It checks who may speak for a namespace and answers pings; every other
//! message is the core's. When a token is revoked, the API's gate ends what its worker sends.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use duely_core::{Command, Fanout, LinkId};
use duely_proto::wire::link_server::Link;
use duely_proto::wire::{
    AttemptRef, FromWorker, Items, Lines, Ping, Pong, ReadItemsRequest, ToWorker, from_worker,
    to_worker,
};
use duely_proto::{RunId, TaskId, or_default};
use duely_service::now_us;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::api::Caller;
use crate::partition::{FromLink, LinkSender};
use crate::{Master, Partition};

/// Messages that wait for one worker. A link that overflows is closed, and the worker opens another.
const BACKLOG: usize = 4096;
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const FOR_ETCD: Duration = Duration::from_secs(1);

type Result<T> = std::result::Result<T, Status>;
pub(crate) type Replies<T> = BoxStream<'static, Result<T>>;

/// The gRPC service. Each request must carry its [`Caller`] in its extensions.
pub struct LinkService {
    master: Master,
}

impl LinkService {
    /// A service for all of the master's partitions.
    pub fn new(master: Master) -> Self {
        Self { master }
    }

    pub(crate) fn partition(&self, number: u32) -> Result<Partition> {
        let partition = self.master.partitions().get(number as usize).cloned();
        partition.ok_or_else(|| Status::not_found(format!("there is no partition {number}")))
    }

    fn partition_of(&self, namespace: &str) -> Result<Partition> {
        let loaded = self.partition(0)?.has_caught_up();
        match self.master.directory().namespace(namespace) {
            Some(found) => self.partition(found.partition),
            None if loaded => {
                Err(Status::not_found(format!("namespace {namespace:?} does not exist")))
            }
            None => Err(Status::unavailable("this master has not read the journal yet")),
        }
    }

    /// What a running attempt may read, and the journal offset by which all of it is committed.
    async fn fanout(
        &self,
        caller: &Caller,
        attempt: AttemptRef,
    ) -> Result<(Partition, Fanout, i64)> {
        let run = RunId(attempt.run);
        let partition = self.partition(run.partition())?;
        let found = partition.inspect(move |leader, _| leader.state().fanout(&attempt)).await;
        let (fanout, offset) = found.map_err(|refusal| Status::unavailable(refusal.message))?;
        match fanout.filter(|fanout| caller.may_work(&fanout.namespace)) {
            Some(fanout) => Ok((partition, fanout, offset)),
            None => Err(Status::not_found(format!("run {run} has no such running attempt"))),
        }
    }

    /// Opens a link, for a worker or for its gateway.
    pub(crate) async fn link(
        &self,
        caller: Caller,
        mut incoming: Replies<FromWorker>,
    ) -> Result<Replies<ToWorker>> {
        static LAST_LINK: AtomicU64 = AtomicU64::new(0);

        let first = tokio::time::timeout(HELLO_TIMEOUT, incoming.try_next()).await;
        let hello =
            first.map_err(|_| Status::deadline_exceeded("no hello came"))??.unwrap_or_default();
        let Some(from_worker::Kind::Hello(duely_proto::wire::Hello {
            worker: Some(worker), ..
        })) = &hello.kind
        else {
            return Err(Status::invalid_argument("a link must begin with a hello"));
        };
        let namespace = or_default(&worker.namespace);
        if !caller.may_work(namespace) {
            let message = format!("this token may not work in namespace {namespace:?}");
            return Err(Status::permission_denied(message));
        }
        let partition = self.partition_of(namespace)?;
        if !partition.leads_soon().await {
            return Err(Status::unavailable("this master does not lead"));
        }
        if worker.direct {
            list_masters(&self.master, &partition).await;
        }

        let link = LinkId(LAST_LINK.fetch_add(1, Relaxed));
        let (messages, outgoing) = mpsc::channel(BACKLOG);
        let (close, closed) = oneshot::channel();
        let (end, ending) = oneshot::channel();
        let master = self.master.clone();
        let sender = LinkSender { messages: messages.clone(), close };
        tokio::spawn(async move {
            partition.link(FromLink::Opened(link, sender)).await;
            partition.link(FromLink::Message(link, hello)).await;
            let status = tokio::select! {
                status = relay(&partition, link, incoming, &messages) => status,
                reason = closed => Some(Status::unavailable(reason.unwrap_or_default())),
                () = messages.closed() => None,
            };
            if let Some(name) = caller.revoked_token(&master.directory()) {
                let reason = format!("its token {name} was revoked");
                partition.link(FromLink::Refused(link, reason)).await;
            }
            partition.link(FromLink::Closed(link)).await;
            let _ = end.send(status);
        });
        Ok(replies_until(outgoing, ending))
    }

    pub(crate) async fn items(
        &self,
        caller: &Caller,
        ReadItemsRequest { attempt, range }: ReadItemsRequest,
    ) -> Result<Replies<Items>> {
        let (attempt, range) = (attempt.unwrap_or_default(), range.unwrap_or_default());
        let run = RunId(attempt.run);
        let (partition, fanout, offset) = self.fanout(caller, attempt).await?;
        let end = range.first.checked_add(range.count);
        let end = end.filter(|end| *end <= fanout.items && range.list == fanout.list);
        let end =
            end.ok_or_else(|| Status::invalid_argument("range: it is not in this run's list"))?;
        let chunks = stream::try_unfold(range.first, move |next| {
            let history = partition.history().clone();
            async move {
                if next >= end {
                    return Ok(None);
                }
                // A list never changes, so wait for history only when it lacks the item.
                let chunk = match history.items(run, range.list, next).await {
                    Ok(chunk) => chunk,
                    Err(_) => {
                        history.reached(offset).await.map_err(status)?;
                        history.items(run, range.list, next).await.map_err(status)?
                    }
                };
                let after = chunk.first + chunk.items.len() as u32;
                Ok(Some((chunk, after)))
            }
        });
        Ok(chunks.boxed())
    }

    pub(crate) async fn outcomes(
        &self,
        caller: &Caller,
        attempt: AttemptRef,
    ) -> Result<Replies<Lines>> {
        let (run, stage) = (RunId(attempt.run), TaskId(attempt.task).stage());
        let (partition, fanout, offset) = self.fanout(caller, attempt).await?;
        let history = partition.history();
        history.reached(offset).await.map_err(status)?;
        let outcomes = history.outcomes(run, stage, fanout.list, fanout.items, fanout.batch);
        let blocks = stream::try_unfold(outcomes, async |mut outcomes| {
            let block = outcomes.next().await.map_err(status)?;
            Ok(block.map(|data| (Lines { data }, outcomes)))
        });
        Ok(blocks.boxed())
    }
}

#[tonic::async_trait]
impl Link for LinkService {
    type OpenStream = Replies<ToWorker>;
    type ReadItemsStream = Replies<Items>;
    type ReadOutcomesStream = Replies<Lines>;

    async fn open(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::OpenStream>> {
        self.link(caller(&request)?, request.into_inner().boxed()).await.map(Response::new)
    }

    async fn read_items(
        &self,
        request: Request<ReadItemsRequest>,
    ) -> Result<Response<Self::ReadItemsStream>> {
        self.items(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn read_outcomes(
        &self,
        request: Request<AttemptRef>,
    ) -> Result<Response<Self::ReadOutcomesStream>> {
        self.outcomes(&caller(&request)?, request.into_inner()).await.map(Response::new)
    }
}

/// The messages, and then the status that ends them, if there is one.
pub(crate) fn replies_until<T: Send + 'static>(
    messages: mpsc::Receiver<T>,
    ending: oneshot::Receiver<Option<Status>>,
) -> Replies<T> {
    let ending = stream::once(ending).filter_map(async |status| status.ok().flatten().map(Err));
    ReceiverStream::new(messages).map(Ok).chain(ending).boxed()
}

/// Gives the leader the live masters, without which it lets no first direct worker join.
async fn list_masters(master: &Master, partition: &Partition) {
    if partition.state().await.format() < duely_core::DIRECT_WORKERS
        && let Ok(Ok(masters)) = tokio::time::timeout(FOR_ETCD, master.masters()).await
    {
        // A leader that cannot take this cannot take the hello either, and says so then.
        let _ = partition.command(String::new(), Command::MastersListed(masters)).await;
    }
}

/// Passes the worker's messages on until it stops sending. Returns what to tell it, if anything.
async fn relay(
    partition: &Partition,
    link: LinkId,
    mut incoming: Replies<FromWorker>,
    messages: &mpsc::Sender<ToWorker>,
) -> Option<Status> {
    loop {
        let message = match incoming.try_next().await {
            Ok(message) => message?,
            Err(status) => return Some(status),
        };
        match message.kind {
            Some(from_worker::Kind::Ping(Ping { sent_us })) => {
                let kind = Some(to_worker::Kind::Pong(Pong { sent_us, leader_us: now_us() }));
                // A pong that had to wait would only spoil the measure of the clocks.
                let _ = messages.try_send(ToWorker { kind });
            }
            // Only the first hello's namespace was checked.
            Some(from_worker::Kind::Hello(_)) => {
                return Some(Status::invalid_argument("a link has only one hello"));
            }
            _ => partition.link(FromLink::Message(link, message)).await,
        }
    }
}

pub(crate) fn caller<T>(request: &Request<T>) -> Result<Caller> {
    let caller = request.extensions().get::<Caller>().cloned();
    caller.ok_or_else(|| Status::unauthenticated("the caller is unknown"))
}

fn status(error: duely_history::Error) -> Status {
    match error {
        duely_history::Error::Invalid(_) => Status::invalid_argument(error.to_string()),
        duely_history::Error::Missing(_) => Status::data_loss(error.to_string()),
        _ => Status::unavailable(error.to_string()),
    }
}
