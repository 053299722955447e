//! Opening streams to the masters, and saying why they end.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use duely_ledger::DirectInput;
use duely_proto::direct::gateway_client::GatewayClient;
use duely_proto::direct::{
    FromWorker, Hello, ToWorker, WorkerMessage, server_message, worker_message,
};
use duely_proto::{ServerAddress, limits};
use futures::Stream;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::inbox::{Event, Inbox};
use crate::Error;
use crate::error::chain;
use crate::host::{Abilities, Host, lock};
use crate::peer::{Credentials, Peer, Reader, cause_of};
use crate::sdk::Declaration;

/// How many messages wait for the connection. Past that, the stream is given up.
const BACKLOG: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How often the worker looks whether its abilities have changed.
const ABILITIES_CHECK: Duration = Duration::from_secs(1);
/// How many different causes the log gives in one outage.
const CAUSES: usize = 32;

/// The stream that is open, or being opened. Dropping it cancels the stream.
struct Open {
    number: u64,
    out: mpsc::Sender<FromWorker>,
    /// What the server has found wrong with the declared jobs.
    faults: Vec<String>,
    _task: AbortOnDropHandle<()>,
}

pub(super) struct Gateways {
    host: Arc<Host>,
    inbox: Arc<Inbox>,
    credentials: Credentials,
    masters: Vec<(ServerAddress, Endpoint)>,
    /// All but the stream's number and the abilities.
    hello: Hello,
    declaration: Option<Declaration>,
    open: Option<Open>,
    /// The index of the next stream's master, and of those of the last two streams.
    next: usize,
    recent: [usize; 2],
    /// What the log has said since the last welcome.
    told: HashSet<String>,
}

fn client(channel: Channel) -> GatewayClient<Channel> {
    GatewayClient::new(channel).max_decoding_message_size(limits::REQUEST)
}

/// Whether a worker that has never been welcomed gives up at this status.
pub(super) fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::Unauthenticated | Code::PermissionDenied)
}

fn endpoint(credentials: &Credentials, address: &ServerAddress) -> Result<Endpoint, String> {
    let endpoint = credentials.endpoint(address)?.connect_timeout(CONNECT_TIMEOUT);
    Ok(endpoint.initial_stream_window_size(4 << 20).initial_connection_window_size(8 << 20))
}

fn masters(
    servers: &[String],
    host: &Host,
    credentials: &Credentials,
) -> Result<Vec<(ServerAddress, Endpoint)>, Error> {
    let master = |server: &str| {
        let invalid = |cause: &str| Error::Invalid(format!("--server {server:?}: {cause}"));
        let address = ServerAddress::parse(server, credentials.has_authority()).map_err(invalid)?;
        if host.settings.tls_name.is_some() && !address.tls {
            return Err(invalid("--tls-name needs TLS, so write https:// or give --tls-ca"));
        }
        let endpoint = endpoint(credentials, &address).map_err(|cause| invalid(&cause))?;
        Ok((address, endpoint))
    };
    let servers = servers.iter().map(|server| server.trim()).filter(|server| !server.is_empty());
    let masters = servers.map(master).collect::<Result<Vec<_>, _>>()?;
    if masters.is_empty() {
        return Err(Error::Invalid("--server: give at least one address".into()));
    }
    Ok(masters)
}

impl Gateways {
    pub fn new(
        host: &Arc<Host>,
        inbox: &Arc<Inbox>,
        servers: &[String],
        capabilities: Vec<String>,
        declaration: Option<Declaration>,
    ) -> Result<Gateways, Error> {
        let settings = &host.settings;
        let credentials = Credentials::new(settings)?;
        settings.caps(&capabilities)?;
        let mut hello = Hello {
            id: host.id,
            name: host.name.clone(),
            namespace: settings.namespace.clone(),
            queue: settings.queue.clone(),
            handler_slots: settings.handler_slots.join(","),
            resizable: true,
            fast_slots: settings.fast_slots,
            labels: settings.labels.iter().cloned().collect(),
            version: env!("CARGO_PKG_VERSION").into(),
            declaration: declaration.as_ref().map(|declaration| declaration.message.clone()),
            ..Hello::default()
        };
        for capability in capabilities {
            match capability.strip_prefix("handler:") {
                Some(name) => hello.handlers.push(name.into()),
                None => hello.actions.push(capability),
            }
        }
        Ok(Gateways {
            masters: masters(servers, host, &credentials)?,
            host: host.clone(),
            inbox: inbox.clone(),
            credentials,
            hello,
            declaration,
            open: None,
            next: 0,
            recent: [0; 2],
            told: HashSet::new(),
        })
    }

    fn master(&self, stream: u64) -> &(ServerAddress, Endpoint) {
        &self.masters[self.recent[stream as usize % 2]]
    }

    /// The number of the stream that is open.
    pub fn current(&self) -> Option<u64> {
        self.open.as_ref().map(|open| open.number)
    }

    pub fn open(&mut self, number: u64) {
        self.recent[number as usize % 2] = self.next;
        self.next = (self.next + 1) % self.masters.len();
        if self.credentials.has_authority() {
            // Its file may have changed.
            for (address, known) in &mut self.masters {
                *known = endpoint(&self.credentials, address).unwrap_or_else(|_| known.clone());
            }
        }
        let (credentials, token) = (self.credentials.clone(), self.credentials.token_in_file());
        let abilities = self.host.abilities();
        let Abilities { secrets, pods_fault } = abilities.clone();
        let slots = self.host.metrics.slots();
        let hello = Hello { stream: number, slots, secrets, pods_fault, ..self.hello.clone() };
        let (out, queued) = mpsc::channel(BACKLOG);
        let hello = WorkerMessage { kind: Some(worker_message::Kind::Hello(hello)) };
        out.try_send(FromWorker { messages: vec![hello] }).expect("the channel is new");

        let request = self.credentials.request(outbound(self.inbox.clone(), number, queued));
        let (host, inbox) = (self.host.clone(), self.inbox.clone());
        let endpoint = self.master(number).1.clone();
        let task = tokio::spawn(async move {
            let receive = async {
                let connected = endpoint.connect().await;
                let channel = connected.map_err(|cause| Status::unavailable(chain(&cause)))?;
                let mut inbound = client(channel).open(request).await?.into_inner();
                while let Some(message) = inbound.message().await? {
                    inbox.tell(DirectInput::Received { stream: number, message }).await;
                }
                Ok(Status::unavailable("the master ended the stream"))
            };
            let change = async {
                while host.abilities() == abilities {
                    if credentials.token_in_file() != token {
                        return Status::cancelled("the worker has a new token");
                    }
                    sleep(ABILITIES_CHECK).await;
                }
                Status::cancelled("the worker has other abilities to announce")
            };
            let status = tokio::select! {
                ended = receive => ended.unwrap_or_else(|status: Status| status),
                status = change => status,
            };
            inbox.send(Event::Closed { stream: number, status }).await;
        });
        let _task = AbortOnDropHandle::new(task);
        self.open = Some(Open { number, out, faults: Vec::new(), _task });
    }

    /// Returns `false` if the connection has fallen too far behind.
    pub fn send(&self, message: FromWorker) -> bool {
        let sent = self.open.as_ref().map(|open| open.out.try_send(message));
        // If the stream has ended, its status is on the way.
        !matches!(sent, Some(Err(mpsc::error::TrySendError::Full(_))))
    }

    /// Takes from a message of the open stream what the ledger leaves aside.
    pub fn received(&mut self, message: &ToWorker) {
        for kind in message.messages.iter().filter_map(|message| message.kind.as_ref()) {
            match (kind, &mut self.open) {
                (server_message::Kind::Welcome(welcome), Some(Open { number, .. })) => {
                    let number = *number;
                    self.welcomed(number, &welcome.leader);
                }
                (server_message::Kind::Warning(warning), _) => tracing::warn!("{warning}"),
                (server_message::Kind::DeclarationError(error), Some(open)) => {
                    open.faults.extend(self.declaration.as_ref().map(|it| it.explain(error)));
                }
                _ => {}
            }
        }
    }

    fn welcomed(&mut self, stream: u64, leader: &str) {
        self.told.clear();
        *lock(&self.inbox.trouble) = None;
        let (master, endpoint) = self.master(stream);
        tracing::info!(leader, gateway = master.address, "linked to the leader");
        let reader = Reader::Gateway(client(endpoint.connect_lazy()));
        let peer = Peer { url: master.url(), reader, credentials: self.credentials.clone() };
        self.host.peer.send_replace(Some(Arc::new(peer)));
    }

    /// Ends the open stream, and returns why in the user's terms.
    pub fn close(&mut self, status: &Status) -> String {
        let Some(open) = self.open.take() else { return cause_of(status) };
        if status.code() == Code::Aborted {
            self.next = self.recent[open.number as usize % 2];
        }
        let cause = match status.code() {
            _ if !open.faults.is_empty() => open.faults.join("\n"),
            Code::Unimplemented => {
                "it takes no direct workers: check the address, or upgrade the masters".into()
            }
            _ => cause_of(status),
        };
        let gateway = &self.master(open.number).0.address;
        *lock(&self.inbox.trouble) = Some(format!("{gateway}: {cause}"));
        cause
    }

    /// Logs why a stream ended that the worker will open again.
    pub fn log_end(&mut self, stream: u64, cause: &str, was_welcomed: bool) {
        let gateway = self.master(stream).0.address.clone();
        if was_welcomed {
            tracing::info!(gateway, cause, "the link to the leader has ended");
        } else if self.told.len() < CAUSES && self.told.insert(format!("{gateway} {cause}")) {
            tracing::warn!(gateway, cause, "cannot link to a leader, and will keep trying");
        }
    }
}

/// What the connection sends. It asks for more logs only when nothing else waits.
fn outbound(
    inbox: Arc<Inbox>,
    stream: u64,
    queued: mpsc::Receiver<FromWorker>,
) -> impl Stream<Item = FromWorker> + Send + 'static {
    let is_log = |it: &WorkerMessage| matches!(it.kind, Some(worker_message::Kind::Log(_)));
    futures::stream::unfold(
        (inbox, queued, false),
        move |(inbox, mut queued, mut took_logs)| async move {
            if took_logs && queued.is_empty() {
                inbox.tell(DirectInput::LogsTaken { stream }).await;
                took_logs = false;
            }
            let message = queued.recv().await?;
            took_logs |= message.messages.iter().any(is_log);
            Some((message, (inbox, queued, took_logs)))
        },
    )
}
