//! Keeps asking another master whether it is there, on a connection that carries nothing else.
//!
//! The question is `/healthz`, which every release answers and which needs no token.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::http::Request;
use duely_core::{Contact, Lapse, PING_EVERY, PING_OVERDUE};
use duely_proto::wire::MasterInfo;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;
use tonic::transport::Channel;
use tower::ServiceExt;

use super::args::ApiArgs;
use super::peers::Peers;
use crate::supervisor::Supervisor;

/// With it, `/healthz` says which start of a master answers.
pub(super) const ID_HEADER: &str = "duely-master-id";

const EVERY: Duration = Duration::from_micros(PING_EVERY as u64);
const OVERDUE: Duration = Duration::from_micros(PING_OVERDUE as u64);
/// A connection that has been silent for this long is replaced.
const GIVE_UP: Duration = Duration::from_secs(3);
/// The pause after a failure doubles from this. A dying process may still accept a connection.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// One for each master that is watched, however many partitions it leads.
#[derive(Default)]
pub(crate) struct Sentries(Mutex<HashMap<u64, Weak<Sentry>>>);

/// It asks until it is dropped.
pub(crate) struct Sentry {
    /// Only a change of the lapse wakes its receivers.
    pub contact: watch::Receiver<Contact>,
    _task: DropGuard,
}

impl Sentries {
    pub fn post(&self, other: &MasterInfo, args: &ApiArgs, tasks: &Supervisor) -> Arc<Sentry> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, sentry| sentry.strong_count() > 0);
        all.get(&other.id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let ((sender, contact), (tasks, _task)) =
                (watch::channel(<_>::default()), tasks.group());
            let line = Line { other: other.clone(), args: args.clone(), connection: None };
            tasks.task("a sentry", keep_asking(line, sender));
            let sentry = Arc::new(Sentry { contact, _task });
            all.insert(other.id, Arc::downgrade(&sentry));
            sentry
        })
    }
}

async fn keep_asking(mut line: Line, contact: watch::Sender<Contact>) {
    let note = |lapse: Option<Lapse>| {
        contact.send_if_modified(|contact| {
            contact.answers += u64::from(lapse.is_none());
            std::mem::replace(&mut contact.lapse, lapse) != lapse
        });
    };
    let (own_id, mut has_named_itself) = (line.other.id.to_string(), false);
    loop {
        let id = {
            let mut answer = pin!(line.ask_until_answered(|| note(Some(Lapse::Refused))));
            match timeout(OVERDUE, &mut answer).await {
                Ok(id) => id,
                Err(_) => {
                    if contact.borrow().lapse.is_none() {
                        note(Some(Lapse::Unanswered));
                    }
                    answer.await
                }
            }
        };
        match id {
            Some(id) if id == own_id => {
                has_named_itself = true;
                note(None);
            }
            // The first release gives no id, and neither does a master that is still starting.
            None if !has_named_itself => note(None),
            _ if contact.borrow().answers > 0 => note(Some(Lapse::Replaced)),
            _ => {}
        }
        line.rest().await;
    }
}

struct Line {
    other: MasterInfo,
    args: ApiArgs,
    /// With a token that is cancelled when it ends.
    connection: Option<(Channel, CancellationToken)>,
}

impl Line {
    /// Gives the id in the answer.
    async fn ask_until_answered(&mut self, on_refusal: impl Fn()) -> Option<String> {
        let mut pause = FIRST_PAUSE;
        loop {
            match timeout(GIVE_UP, self.ask()).await {
                Ok(Ok(id)) => return id,
                Ok(Err(cause)) if cause.kind() == ErrorKind::ConnectionRefused => on_refusal(),
                Ok(Err(_)) | Err(_) => {}
            }
            sleep(pause).await;
            pause = EVERY.min(pause * 2);
        }
    }

    async fn ask(&mut self) -> io::Result<Option<String>> {
        let (channel, ended) = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let request = Request::get("/healthz").body(Body::empty()).map_err(io::Error::other)?;
        let answer = channel.clone().oneshot(request).await.map_err(io::Error::other)?;
        let id = answer.headers().get(ID_HEADER).and_then(|id| id.to_str().ok()).map(String::from);
        // Dropping the body unread would reset the stream, and a server counts those.
        let _ = axum::body::to_bytes(axum::body::Body::new(answer.into_body()), 4096).await;
        self.connection = Some((channel, ended));
        Ok(id)
    }

    async fn connect(&self) -> io::Result<(Channel, CancellationToken)> {
        let socket = TcpStream::connect(&self.other.address).await?;
        socket.set_nodelay(true)?;
        let authorities = self.args.authorities().map_err(io::Error::other)?;
        let endpoint = Peers::new(self.args.tls_name.clone(), authorities).endpoint(&self.other);
        let endpoint = endpoint.map_err(|cause| io::Error::other(cause.to_string()))?;

        // A channel does not tell when its connection ends, but it drops the socket.
        let (ended, (reader, writer)) = (CancellationToken::new(), socket.into_split());
        let guard = ended.clone().drop_guard();
        let reader = InspectReader::new(reader, move |_| _ = &guard);
        let mut socket = Some(TokioIo::new(tokio::io::join(reader, writer)));
        let once = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or(io::Error::from(ErrorKind::NotConnected)))
        });
        Ok((endpoint.connect_with_connector(once).await.map_err(io::Error::other)?, ended))
    }

    /// Waits for the next turn, which is at once if the connection ends.
    async fn rest(&mut self) {
        if let Some((_, ended)) = &self.connection
            && timeout(EVERY, ended.cancelled()).await.is_ok()
        {
            self.connection = None;
        }
    }
}
