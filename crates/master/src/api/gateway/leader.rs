//! Reaching a partition's leader in a worker's place and with its token, here or on another master.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use duely_proto::direct::{self, ReadStepsRequest, ReadValueRequest, StepRecords, WrittenValue};
use duely_proto::formats::Fields;
use duely_proto::limits;
use duely_proto::wire::link_client::LinkClient;
use duely_proto::wire::{
    AttemptRef, FromWorker, Hello, Items, Lines, MasterInfo, ReadItemsRequest, ToWorker,
    from_worker,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};

use super::shared::Shared;
use crate::api::Caller;
use crate::api::error::Result;
use crate::api::forward::{self, root_cause};
use crate::api::peers::Peers;
use crate::link::values::{self, Upload};
use crate::link::{Replies, maps, open, steps};
use crate::{Leadership, Partition};

/// Messages that wait for the leader. A stream that overflows is ended.
const BACKLOG: usize = 4096;
/// The pause before a leader that could not be reached is tried again.
const RETRY: Duration = Duration::from_millis(250);

static HELLO: LazyLock<Fields> =
    LazyLock::new(|| Fields::of("duely.wire.v1.Hello").expect("it is one of Duely's messages"));

#[derive(Clone)]
pub(super) struct Route {
    pub shared: Arc<Shared>,
    pub partition: Partition,
    pub caller: Caller,
}

pub(super) struct Link {
    pub sender: mpsc::Sender<FromWorker>,
    /// It ends when the leader changes, at the latest.
    pub answers: Replies<ToWorker>,
}

impl Route {
    /// Tries until a leader takes the link. `obstacle` says meanwhile why none has.
    pub async fn open_link(self, hello: Hello, obstacle: watch::Sender<String>) -> Link {
        let mut leadership = self.partition.leadership();
        loop {
            let seen = leadership.borrow_and_update().clone();
            tokio::select! {
                opened = self.try_link(&seen, &hello) => match opened {
                    Ok(Link { sender, answers }) => {
                        let replaced = async move {
                            let _ = leadership.wait_for(|now| now.epoch != seen.epoch).await;
                        };
                        obstacle.send_replace("the leader does not answer".into());
                        return Link { sender, answers: answers.take_until(replaced).boxed() };
                    }
                    Err(status) => drop(obstacle.send_replace(status.message().into())),
                },
                _ = leadership.changed() => continue,
            }
            let _ = timeout(RETRY, leadership.changed()).await;
        }
    }

    async fn try_link(&self, seen: &Leadership, hello: &Hello) -> Result<Link> {
        let (sender, outgoing) = mpsc::channel(BACKLOG);
        let first = FromWorker { kind: Some(from_worker::Kind::Hello(hello.clone())) };
        let outgoing = stream::iter([first]).chain(ReceiverStream::new(outgoing));
        let api = &self.shared.api;
        let answers = match self.other_leader(seen)? {
            None => open::link(&api.master, self.caller.clone(), outgoing.map(Ok).boxed()).await?,
            Some(leader) => {
                // Whoever leads a journal of that format knows it, whether or not etcd answers.
                if self.partition.state().await.format() < duely_core::DIRECT_WORKERS {
                    api.formats.check(&api.master, leader, "Open", &HELLO, hello).await?;
                }
                let mut client = self.client(&self.shared.api.link_peers, leader)?;
                replies(leader, client.open(self.request(outgoing)?).await)?
            }
        };
        Ok(Link { sender, answers })
    }

    pub async fn read_items(&self, request: ReadItemsRequest) -> Result<Replies<Items>> {
        let seen = self.partition.leadership().borrow().clone();
        let Some(leader) = self.other_leader(&seen)? else {
            return maps::items(&self.shared.api.master, &self.caller, request).await;
        };
        let mut client = self.client(&self.shared.api.peers, leader)?;
        replies(leader, client.read_items(self.request(request)?).await)
    }

    pub async fn read_outcomes(&self, attempt: AttemptRef) -> Result<Replies<Lines>> {
        let seen = self.partition.leadership().borrow().clone();
        let Some(leader) = self.other_leader(&seen)? else {
            return maps::outcomes(&self.shared.api.master, &self.caller, attempt).await;
        };
        let mut client = self.client(&self.shared.api.peers, leader)?;
        replies(leader, client.read_outcomes(self.request(attempt)?).await)
    }

    pub async fn read_steps(&self, request: ReadStepsRequest) -> Result<Replies<StepRecords>> {
        let seen = self.partition.leadership().borrow().clone();
        let Some(leader) = self.other_leader(&seen)? else {
            return steps::read(&self.shared.api.master, &self.caller, request).await;
        };
        let mut client = self.client(&self.shared.api.peers, leader)?;
        replies(leader, client.read_steps(self.request(request)?).await)
    }

    pub async fn read_value(&self, request: ReadValueRequest) -> Result<Replies<direct::Lines>> {
        let seen = self.partition.leadership().borrow().clone();
        let Some(leader) = self.other_leader(&seen)? else {
            return values::read(&self.shared.api.master, &self.caller, request).await;
        };
        let mut client = self.client(&self.shared.api.peers, leader)?;
        replies(leader, client.read_value(self.request(request)?).await)
    }

    pub async fn write_value(&self, upload: Upload) -> Result<WrittenValue> {
        let seen = self.partition.leadership().borrow().clone();
        let Some(leader) = self.other_leader(&seen)? else {
            return values::write(&self.shared.api.master, &self.caller, upload).await;
        };
        let mut client = self.client(&self.shared.api.peers, leader)?;
        let pieces = stream::iter(upload.pieces());
        let written = client.write_value(self.request(pieces)?).await;
        written.map(tonic::Response::into_inner).map_err(|status| explain(&leader.name, status))
    }

    /// `None` if this master leads.
    fn other_leader<'a>(&self, seen: &'a Leadership) -> Result<Option<&'a MasterInfo>> {
        match seen.leading {
            true => Ok(None),
            false => forward::other_leader(&self.shared.api.master, seen).map(Some),
        }
    }

    fn client(&self, peers: &Peers, leader: &MasterInfo) -> Result<LinkClient<Channel>> {
        let channel = peers.channel(self.partition.number(), leader);
        let channel = channel.map_err(|cause| forward::unreachable(leader, &*cause))?;
        Ok(LinkClient::new(channel).max_decoding_message_size(limits::REQUEST))
    }

    fn request<T>(&self, message: T) -> Result<Request<T>> {
        let mut request = Request::new(message);
        *request.metadata_mut() = forward::credentials(&self.caller, <_>::default())?;
        Ok(request)
    }
}

fn replies<T: Send + 'static>(
    leader: &MasterInfo,
    response: Result<tonic::Response<Streaming<T>>>,
) -> Result<Replies<T>> {
    let name = leader.name.clone();
    let replies = response.map_err(|status| explain(&name, status))?.into_inner();
    Ok(replies.map_err(move |status| explain(&name, status)).boxed())
}

/// The leader's refusal, with a failure of the connection put as one that is worth another try.
fn explain(leader: &str, status: Status) -> Status {
    match std::error::Error::source(&status) {
        Some(cause) => {
            Status::unavailable(format!("lost the leader, {leader}: {}", root_cause(cause)))
        }
        None => Status::new(status.code(), status.message()),
    }
}
