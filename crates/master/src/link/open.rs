//! Opens a worker's link, and passes its messages to the core.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use duely_core::LinkId;
use duely_proto::or_default;
use duely_proto::wire::{FromWorker, Hello, Ping, Pong, ToWorker, from_worker, to_worker};
use duely_service::now_us;
use futures::TryStreamExt;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::calls::{Replies, Result, first_message, partition_numbered, replies_until};
use crate::api::Caller;
use crate::partition::{FromLink, LinkSender};
use crate::{Master, Partition};

/// Messages that wait for one worker. A link that overflows is closed, and the worker opens another.
const BACKLOG: usize = 4096;

/// Opens a link, for a worker or for its gateway.
pub(crate) async fn link(
    master: &Master,
    caller: Caller,
    mut incoming: Replies<FromWorker>,
) -> Result<Replies<ToWorker>> {
    static LAST_LINK: AtomicU64 = AtomicU64::new(0);

    let hello = first_message(&mut incoming).await?;
    let Some(from_worker::Kind::Hello(Hello { worker: Some(worker), .. })) = &hello.kind else {
        return Err(Status::invalid_argument("a link must begin with a hello"));
    };
    let namespace = or_default(&worker.namespace);
    if !caller.may_work(namespace) {
        let message = format!("this token may not work in namespace {namespace:?}");
        return Err(Status::permission_denied(message));
    }
    let partition = partition_of(master, namespace)?;
    if !partition.leads_soon().await {
        return Err(Status::unavailable("this master does not lead"));
    }
    if worker.direct {
        // Without the list, the leader lets no first direct worker join.
        partition.list_masters().await;
    }

    let link = LinkId(LAST_LINK.fetch_add(1, Relaxed));
    let (messages, outgoing) = mpsc::channel(BACKLOG);
    let (close, closed) = oneshot::channel();
    let (end, ending) = oneshot::channel();
    let master = master.clone();
    let sender = LinkSender { messages: messages.clone(), close };
    tokio::spawn(async move {
        partition.link(FromLink::Opened(link, sender)).await;
        partition.link(FromLink::Message(link, hello)).await;
        let mut status = tokio::select! {
            status = relay(&partition, link, incoming, &messages) => status,
            reason = closed => Some(Status::unavailable(reason.unwrap_or_default())),
            () = messages.closed() => None,
        };
        if let Some(reason) = caller.ending(&master.directory()) {
            partition
                .link(FromLink::Refused(link, format!("its {}", reason.replace('"', ""))))
                .await;
            status = Some(Status::unauthenticated(reason));
        }
        partition.link(FromLink::Closed(link)).await;
        let _ = end.send(status);
    });
    Ok(replies_until(outgoing, ending))
}

fn partition_of(master: &Master, namespace: &str) -> Result<Partition> {
    let loaded = partition_numbered(master, 0)?.has_caught_up();
    match master.directory().namespace(namespace) {
        Some(found) => partition_numbered(master, found.partition),
        None if loaded => Err(Status::not_found(format!("namespace {namespace:?} does not exist"))),
        None => Err(Status::unavailable("this master has not read the journal yet")),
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
