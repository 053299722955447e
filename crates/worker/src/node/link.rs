//! Finding the leader, and keeping one stream open to it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use duely_ledger::Input;
use duely_proto::wire::link_client::LinkClient;
use duely_proto::wire::{
    FromWorker, Hello, MasterInfo, Ping, ToWorker, Welcome, WorkerInfo, from_worker, to_worker,
};
use duely_proto::{ServerAddress, formats, limits};
use duely_service::mono_us;
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, interval, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status, Streaming};

use super::clock::Samples;
use super::lease;
use super::state::{Event, Node};
use crate::Error;
use crate::error::chain;
use crate::host::{Abilities, Host, lock};
use crate::peer::{Credentials, Peer, Reader, cause_of};

const PING: Duration = Duration::from_secs(1);
/// A leader answers pings at once, so one this silent is frozen or cut off.
const SILENCE: Duration = Duration::from_secs(4);
/// How long a master has for the greeting's several round trips. Giving up on a leader that is
/// only slow gains nothing, and a change of the leader key cuts the wait short.
const GREETING: Duration = Duration::from_secs(15);
/// How long the holder of the leader key has to itself before the other masters are tried too.
const PATIENCE: Duration = Duration::from_secs(3);
/// How many pings measure the clock before the first claim on a stream.
const FIRST_PINGS: usize = 3;
/// How many messages wait for the stream, and how many of the leader's for those pings.
const BACKLOG: usize = 1024;

pub(crate) struct Link {
    host: Arc<Host>,
    node: Arc<Node>,
    handlers: Vec<String>,
    handler_slots: BTreeMap<String, u32>,
    credentials: Credentials,
    /// The holder of the leader key, as last read.
    holder: watch::Sender<Option<MasterInfo>>,
    /// Every master, as last read, for when etcd cannot say who leads.
    masters: Mutex<Vec<MasterInfo>>,
    closed: AtomicBool,
}

fn client(channel: Channel) -> LinkClient<Channel> {
    LinkClient::new(channel).max_decoding_message_size(limits::REQUEST)
}

fn ping() -> FromWorker {
    FromWorker { kind: Some(from_worker::Kind::Ping(Ping { sent_us: mono_us() })) }
}

impl Link {
    pub fn new(
        host: &Arc<Host>,
        node: &Arc<Node>,
        handlers: Vec<String>,
    ) -> Result<Arc<Link>, Error> {
        Ok(Arc::new(Link {
            host: host.clone(),
            node: node.clone(),
            handler_slots: host.settings.caps(&handlers)?,
            handlers,
            credentials: Credentials::new(&host.settings)?,
            holder: watch::Sender::new(None),
            masters: Mutex::default(),
            closed: AtomicBool::new(false),
        }))
    }

    /// Follows the leader key. While etcd is away, the last answer stands.
    pub fn watch_key(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let link = self.clone();
        async move {
            let (etcd, names) = (&link.node.backend.coordinator, &link.node.backend.names);
            let key = names.leader(link.host.settings.partition);
            let decode = |value: &[u8]| MasterInfo::decode(value).ok();
            loop {
                let Ok(entry) = etcd.get(&key).await else {
                    sleep(Duration::from_millis(200)).await;
                    continue;
                };
                link.holder.send_replace(entry.as_ref().and_then(|entry| decode(&entry.value)));
                let seen = entry.map(|entry| entry.revision);
                let list = async {
                    if let Ok(masters) = etcd.list(&names.masters()).await {
                        let masters = masters.iter().filter_map(|entry| decode(&entry.value));
                        *lock(&link.masters) = masters.collect();
                    }
                };
                tokio::join!(list, etcd.wait_change(&key, seen, Duration::from_secs(5)));
            }
        }
    }

    /// Opens one stream after another.
    pub fn keep(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let link = self.clone();
        async move {
            link.open_streams().await;
            std::future::pending().await
        }
    }

    /// Opens no more streams. The future waits for the current one to end.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        self.closed.store(true, Relaxed);
        let mut leader = self.host.peer.subscribe();
        async move { drop(leader.wait_for(Option::is_none).await) }
    }

    async fn open_streams(&self) {
        let mut holders = self.holder.subscribe();
        let mut failing_since = Instant::now();
        let mut complaint = None;
        for stream in (1..).take_while(|_| !self.closed.load(Relaxed)) {
            let holder = holders.borrow_and_update().clone();
            let target = self.pick(holder.clone(), stream, failing_since.elapsed());
            let known = [&holder, &target].map(|master| master.as_ref().map(|master| master.id));
            let moved = async {
                let new = |holder: &MasterInfo| !known.contains(&Some(holder.id));
                drop(holders.wait_for(|holder| holder.as_ref().is_some_and(new)).await);
            };
            let tried = async {
                let status = match &target {
                    Some(master) => self.serve(master, stream).await,
                    None => Status::not_found("no master has been elected"),
                };
                if self.unlink(&cause_of(&status)).await {
                    (failing_since, complaint) = (Instant::now(), None);
                    return sleep(Duration::from_millis(5)).await;
                }
                let refused =
                    matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied);
                let failing = failing_since.elapsed();
                // One line for each kind of trouble. Of etcd's, the back end has told.
                let told = target.is_none() && self.node.backend.coordinator.outage().is_some();
                let kind = Some(status.code());
                if (refused || failing >= PING) && !told && complaint != kind && target == holder {
                    complaint = kind;
                    let master = target.as_ref().map(|master| master.address.as_str());
                    tracing::warn!(master, cause = cause_of(&status), "waiting for a leader");
                }
                let pause = if refused {
                    1000
                } else if failing < PATIENCE {
                    10
                } else {
                    200
                };
                sleep(Duration::from_millis(pause)).await;
            };
            let moved = tokio::select! { () = moved => true, () = tried => false };
            if moved {
                self.unlink("another master holds the leader key").await;
                failing_since = Instant::now();
            }
        }
    }

    /// The key's holder, and after a while each other master in between: a leader that cannot
    /// reach etcd leads without the key.
    fn pick(&self, holder: Option<MasterInfo>, turn: u64, failing: Duration) -> Option<MasterInfo> {
        let masters = lock(&self.masters);
        if masters.is_empty() || turn % 2 == 1 || (holder.is_some() && failing < PATIENCE) {
            return holder;
        }
        Some(masters[(turn / 2) as usize % masters.len()].clone())
    }

    /// Whether the link was up.
    async fn unlink(&self, cause: &str) -> bool {
        let was_up = self.host.peer.send_if_modified(|leader| leader.take().is_some());
        if was_up && !self.closed.load(Relaxed) {
            tracing::info!(cause, "the link to the leader has ended");
            self.node.tell(Input::Unlinked).await;
        }
        was_up
    }

    fn endpoint(&self, master: &MasterInfo) -> Result<(String, Endpoint), Status> {
        if self.credentials.has_authority() && !master.tls {
            return Err(Status::permission_denied("--tls-ca is set, and the master has no TLS"));
        }
        let address = ServerAddress { address: master.address.clone(), tls: master.tls };
        let endpoint = self.credentials.endpoint(&address).map_err(Status::invalid_argument)?;
        Ok((address.url(), endpoint.connect_timeout(SILENCE)))
    }

    fn hello(&self, stream: u64, abilities: Abilities) -> FromWorker {
        let settings = &self.host.settings;
        let worker = Some(WorkerInfo {
            id: self.host.id,
            name: self.host.name.clone(),
            namespace: settings.namespace.clone(),
            queue: settings.queue.clone(),
            slots: self.host.metrics.slots(),
            fast_slots: settings.fast_slots,
            handlers: self.handlers.clone(),
            labels: settings.labels.iter().cloned().collect(),
            secrets: abilities.secrets,
            pods_fault: abilities.pods_fault,
            version: env!("CARGO_PKG_VERSION").into(),
            lease_ttl_us: lease::TTL.as_micros() as i64,
            direct: false,
        });
        let hello = Hello {
            worker,
            stream,
            declaration: None,
            format: formats::NEWEST,
            handler_slots: self.handler_slots.clone(),
            resizable: true,
        };
        FromWorker { kind: Some(from_worker::Kind::Hello(hello)) }
    }

    /// Runs one stream, and says why it ended.
    async fn serve(&self, master: &MasterInfo, stream: u64) -> Status {
        let abilities = self.host.abilities();
        let token = self.credentials.token_in_file();
        let mut samples = Samples::default();
        let elected = self.holder.borrow().as_ref().is_some_and(|holder| holder.id == master.id);
        let patience = if elected { GREETING } else { PATIENCE };
        let greeted = timeout(
            patience,
            self.greet(master, self.hello(stream, abilities.clone()), &mut samples),
        );
        let Greeted { leader, out, mut inbound, early } = match greeted.await {
            Ok(Ok(greeted)) => greeted,
            Ok(Err(status)) => return status,
            Err(_) => return Status::deadline_exceeded("the master does not answer"),
        };
        tracing::info!(leader = master.name, address = master.address, "linked to the leader");
        self.host.peer.send_replace(Some(Arc::new(leader)));
        let pings = out.downgrade();
        self.node.send(Event::Linked(out)).await;
        for input in early {
            self.node.tell(input).await;
        }

        let mut tick = interval(PING);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut silent = Duration::ZERO;
        loop {
            tokio::select! {
                biased;
                message = next(&mut inbound) => match message {
                    Ok(message) => {
                        silent = Duration::ZERO;
                        self.node.tell(self.input(message, &mut samples)).await;
                    }
                    Err(status) => return status,
                },
                _ = tick.tick() => {
                    if silent >= SILENCE {
                        return Status::deadline_exceeded("the leader does not answer");
                    }
                    silent += PING;
                    if pings.upgrade().is_none_or(|out| out.try_send(ping()).is_err()) {
                        return Status::resource_exhausted("the leader does not read the stream");
                    }
                    if self.host.abilities() != abilities {
                        return Status::cancelled("the worker has other abilities to announce");
                    }
                    if self.credentials.token_in_file() != token {
                        return Status::cancelled("the worker has a new token");
                    }
                }
            }
        }
    }

    fn input(&self, message: ToWorker, samples: &mut Samples) -> Input {
        let Some(to_worker::Kind::Pong(pong)) = message.kind else { return Input::Link(message) };
        let offset = self.host.clock.observe(samples, pong.sent_us, pong.leader_us);
        self.host.metrics.clock_offset.set(offset as f64 / 1e6);
        Input::ClockOffset(offset)
    }

    /// Says hello, and measures the clock, so that even the first attempt's times are right.
    async fn greet(
        &self,
        master: &MasterInfo,
        hello: FromWorker,
        samples: &mut Samples,
    ) -> Result<Greeted, Status> {
        let (url, endpoint) = self.endpoint(master)?;
        let channel =
            endpoint.connect().await.map_err(|cause| Status::unavailable(chain(&cause)))?;
        let reader = Reader::Leader(client(endpoint.connect_lazy()));
        let leader = Peer { url, reader, credentials: self.credentials.clone() };
        let (out, outbound) = mpsc::channel(BACKLOG);
        let _ = out.try_send(hello);
        let request = self.credentials.request(ReceiverStream::new(outbound));
        let mut inbound = client(channel).open(request).await?.into_inner();

        let welcome = next(&mut inbound).await?;
        let Some(to_worker::Kind::Welcome(Welcome { format, .. })) = welcome.kind else {
            return Err(Status::internal("the master's first message is no welcome"));
        };
        self.node.leader_format.store(format, Relaxed);
        if format < formats::GUARDS && !self.handler_slots.is_empty() {
            tracing::warn!("--handler-slots has no effect until this leader is upgraded");
        }
        let mut early = vec![Input::Link(welcome)];
        for _ in 0..FIRST_PINGS {
            let _ = out.try_send(ping());
            while early.len() < BACKLOG {
                early.push(self.input(next(&mut inbound).await?, samples));
                if matches!(early.last(), Some(Input::ClockOffset(_))) {
                    break;
                }
            }
        }
        Ok(Greeted { leader, out, inbound, early })
    }
}

struct Greeted {
    leader: Peer,
    out: mpsc::Sender<FromWorker>,
    inbound: Streaming<ToWorker>,
    /// The welcome, and what came while the clock was measured.
    early: Vec<Input>,
}

async fn next(inbound: &mut Streaming<ToWorker>) -> Result<ToWorker, Status> {
    inbound.message().await?.ok_or_else(|| Status::unavailable("the master ended the stream"))
}
