//! Many direct workers in one process. Each has its own connection, and follows the protocol for
//! as long as it gets no task.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use duely_harness::now_ms;
use duely_proto::direct::gateway_client::GatewayClient;
use duely_proto::direct::{self, server_message, worker_message::Kind};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;

const HEARTBEAT: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(2);
/// Each slot is a standing claim.
const SLOTS: u32 = 8;

/// The workers serve the queue `idle`, and stop when this is dropped.
pub struct Swarm {
    runtime: Runtime,
    server: String,
    size: u64,
    welcomes: Arc<AtomicU64>,
    /// Workers with an id up to this must reconnect.
    reconnect: watch::Sender<u64>,
}

impl Swarm {
    pub fn new(server: &str) -> Self {
        duely_service::raise_file_limit();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().expect("a runtime");
        let (welcomes, reconnect) = (Arc::default(), watch::Sender::new(0));
        Self { runtime, server: format!("http://{server}"), size: 0, welcomes, reconnect }
    }

    /// Starts workers until there are this many, at moments spread over one heartbeat.
    pub fn grow_to(&mut self, size: u64) {
        for id in self.size + 1..=size {
            let mut worker = Worker {
                id,
                server: self.server.clone(),
                welcomes: self.welcomes.clone(),
                reconnect: self.reconnect.subscribe(),
                streams: 0,
                last_id: u64::from(SLOTS),
            };
            self.runtime.spawn(async move {
                let phase = HEARTBEAT * (id % 500) as u32 / 500;
                sleep(phase).await;
                loop {
                    if worker.stream().await.is_err() {
                        sleep(phase).await;
                    }
                }
            });
        }
        self.size = size;
    }

    /// How many streams have been welcomed so far.
    pub fn welcomes(&self) -> u64 {
        self.welcomes.load(Ordering::Relaxed)
    }

    /// Makes this many workers drop their connections, and open new ones at once.
    pub fn reconnect(&self, count: u64) {
        self.reconnect.send_replace(count);
    }
}

struct Worker {
    id: u64,
    server: String,
    welcomes: Arc<AtomicU64>,
    reconnect: watch::Receiver<u64>,
    streams: u64,
    /// The claims have the first ids, and heartbeats the rest.
    last_id: u64,
}

type Error = Box<dyn std::error::Error + Send + Sync>;

impl Worker {
    /// Holds one stream until it fails, or until the worker must reconnect.
    async fn stream(&mut self) -> Result<(), Error> {
        let (id, mut reconnect) = (self.id, self.reconnect.clone());
        reconnect.mark_unchanged();
        let asked = async {
            while reconnect.changed().await.is_ok() && id > *reconnect.borrow_and_update() {}
        };
        tokio::select! {
            Err(error) = self.talk() => Err(error),
            () = asked => Ok(()),
        }
    }

    async fn talk(&mut self) -> Result<Infallible, Error> {
        let (outbox, outgoing) = mpsc::unbounded_channel();
        let send = |kinds: Vec<Kind>| {
            let messages = kinds.into_iter().map(|kind| direct::WorkerMessage { kind: Some(kind) });
            outbox.send(direct::FromWorker { messages: messages.collect() })
        };
        send(vec![self.hello(), self.heartbeat()])?;
        let mut gateway = GatewayClient::connect(self.server.clone()).await?;
        let opening = gateway.open(UnboundedReceiverStream::new(outgoing));
        let mut incoming = timeout(SILENCE, opening).await??.into_inner();
        let mut heartbeats = interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard = heartbeats.tick().await;
        loop {
            tokio::select! {
                _ = heartbeats.tick() => {
                    if heard.elapsed() > SILENCE {
                        return Err("the stream is silent".into());
                    }
                    send(vec![self.heartbeat()])?;
                }
                received = incoming.message() => {
                    heard = tokio::time::Instant::now();
                    let messages = received?.ok_or("the stream has ended")?.messages;
                    if messages.iter().any(is_welcome) {
                        let claims = claims().map(|id| direct::Claim { id, fast_only: false });
                        send([self.heartbeat()].into_iter().chain(claims.map(Kind::Claim)).collect())?;
                        self.welcomes.fetch_add(1, Ordering::Relaxed);
                    }
                }
            }
        }
    }

    fn hello(&mut self) -> Kind {
        self.streams += 1;
        Kind::Hello(direct::Hello {
            id: self.id,
            stream: self.streams,
            name: format!("idle-{}", self.id),
            queue: "idle".into(),
            slots: SLOTS,
            handlers: (0..10).map(|number| format!("handler-{number}")).collect(),
            ..<_>::default()
        })
    }

    fn heartbeat(&mut self) -> Kind {
        self.last_id += 1;
        Kind::Heartbeat(direct::Heartbeat {
            id: self.last_id,
            time_us: now_ms() * 1000,
            open: claims().collect(),
            ..<_>::default()
        })
    }
}

fn claims() -> impl Iterator<Item = u64> {
    1..=u64::from(SLOTS)
}

fn is_welcome(message: &direct::ServerMessage) -> bool {
    matches!(message.kind, Some(server_message::Kind::Welcome(_)))
}
