//! Drives the [`Session`] of one worker's stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_gateway::{Effect, End, Input, Session};
use duely_proto::direct::{FromWorker, ToWorker};
use duely_proto::wire;
use duely_service::mono_us;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use super::etcd::Registration;
use super::leader::{Link, Route};
use crate::api::error::Result;
use crate::link::{Replies, replies_until};
use crate::partition::DEPOSED;

/// Messages that wait for the worker. A stream that overflows is ended.
const BACKLOG: usize = 4096;
/// How many of the leader's messages may share one to the worker. One can take a megabyte.
const BURST: usize = 16;
/// How long the leader gets to take a worker's last messages.
const LAST_MESSAGES: Duration = Duration::from_millis(500);

struct Stream {
    route: Route,
    session: Session,
    registration: Arc<Registration>,
    to_worker: mpsc::Sender<ToWorker>,
    link: Option<Link>,
    /// Why nothing comes from a leader.
    obstacle: watch::Receiver<String>,
    /// The calls to etcd whose answers the session waits for.
    calls: FuturesUnordered<BoxFuture<'static, Input>>,
    has_left: bool,
}

/// Serves a worker that has said hello, and gives what it is to be sent.
pub(super) fn serve(
    route: Route,
    worker: wire::WorkerInfo,
    hello: wire::Hello,
    incoming: Replies<FromWorker>,
) -> Replies<ToWorker> {
    let ((to_worker, outgoing), (end, ending)) = (mpsc::channel(BACKLOG), oneshot::channel());
    let (explain, obstacle) = watch::channel("the leader does not answer".into());
    let backend = route.shared.api.master.backend().clone();
    let mut stream = Stream {
        session: Session::new(mono_us(), &worker),
        registration: Arc::new(Registration::new(backend, route.partition.number(), &worker)),
        route: route.clone(),
        to_worker,
        link: None,
        obstacle,
        calls: FuturesUnordered::new(),
        has_left: false,
    };
    tokio::spawn(async move {
        let partition = route.partition.clone();
        partition.stats().direct_streams.fetch_add(1, Relaxed);
        let Err(status) = stream.run(incoming, route.open_link(hello, explain).boxed()).await;
        partition.stats().direct_streams.fetch_sub(1, Relaxed);
        let Stream { link, has_left, to_worker, .. } = stream;
        let _ = end.send((!has_left).then_some(status));
        drop(to_worker);
        // Dropping the answers would cancel what has yet to be sent.
        if let Some(Link { sender, answers }) = link {
            drop(sender);
            let _ = timeout(LAST_MESSAGES, answers.count()).await;
        }
    });
    replies_until(outgoing, ending)
}

impl Stream {
    async fn run(
        &mut self,
        mut incoming: Replies<FromWorker>,
        mut opening: BoxFuture<'static, Link>,
    ) -> Result<std::convert::Infallible> {
        let stopping = self.route.shared.api.master.stopping();
        let mut stopping = std::pin::pin!(stopping.cancelled());
        let (mut wake, mut wake_at) = (std::pin::pin!(sleep(Duration::ZERO)), 0);
        loop {
            let has_link = self.link.is_some();
            let answer = async { self.link.as_mut()?.answers.next().await };
            tokio::select! {
                message = incoming.next() => {
                    let now = mono_us();
                    for message in message.ok_or_else(|| self.worker_stopped())??.messages {
                        self.session.step(now, Input::Worker(message));
                    }
                }
                answer = answer, if has_link => self.take_answers(answer)?,
                link = &mut opening, if !has_link => self.link = Some(link),
                Some(input) = self.calls.next() => self.session.step(mono_us(), input),
                () = &mut wake => wake_at = i64::MAX,
                () = &mut stopping => return Err(Status::unavailable("this master is stopping")),
            }
            self.flush()?;
            if self.session.next_wake() < wake_at {
                wake_at = self.session.next_wake();
                let wait = Duration::from_micros((wake_at - mono_us()).max(0) as u64);
                wake.as_mut().reset(Instant::now() + wait);
            }
        }
    }

    fn worker_stopped(&self) -> Status {
        match self.route.caller.ending(&self.route.shared.api.master.directory()) {
            Some(reason) => Status::unauthenticated(reason),
            None => Status::cancelled("the worker has ended its stream"),
        }
    }

    /// Takes the leader's next message, and those that are ready behind it.
    fn take_answers(&mut self, first: Option<Result<wire::ToWorker>>) -> Result<()> {
        let mut next = Some(first);
        for taken in 1.. {
            let ended = match next {
                None => break,
                Some(Some(Ok(message))) => {
                    self.session.step(mono_us(), Input::Leader(message));
                    let link = self.link.as_mut().filter(|_| taken < BURST);
                    next = link.and_then(|link| link.answers.next().now_or_never());
                    continue;
                }
                Some(Some(Err(status))) => status,
                Some(None) => Status::aborted("the leader has changed"),
            };
            let ended = self.invite_back(ended);
            // The leader's last message may be the better reason.
            self.link = None;
            return self.flush().and(Err(ended));
        }
        Ok(())
    }

    /// ABORTED brings the worker back here. Its next address may be the leader that has just gone.
    fn invite_back(&self, ended: Status) -> Status {
        let is_stopping = self.route.shared.api.master.stopping().is_cancelled();
        match ended.code() {
            Code::Aborted if is_stopping => Status::unavailable(ended.message()),
            Code::Unavailable if !is_stopping && ended.message() == DEPOSED => {
                Status::aborted(DEPOSED)
            }
            _ => ended,
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.session.flush(mono_us()).into_iter().try_for_each(|effect| self.carry_out(effect))
    }

    fn carry_out(&mut self, effect: Effect) -> Result<()> {
        let registration = self.registration.clone();
        match effect {
            Effect::ToWorker(message) => self
                .to_worker
                .try_send(message)
                .map_err(|_| Status::unavailable("the worker does not read its stream"))?,
            // Only a goodbye can come before there is a link.
            Effect::ToLeader(message) => {
                // A closed link says why in its answers.
                if let Some(link) = &self.link
                    && let Err(mpsc::error::TrySendError::Full(_)) = link.sender.try_send(message)
                {
                    return Err(Status::unavailable("the leader is too far behind"));
                }
            }
            Effect::Log(chunk) => self.route.shared.logs.write(&self.route.partition, chunk),
            Effect::Renew { check_keys } => {
                self.route.partition.stats().lease_renewals.fetch_add(1, Relaxed);
                self.calls.push(Box::pin(async move {
                    Input::Renewed(registration.renew(check_keys).await)
                }));
            }
            Effect::Lock { id, key } => self.calls.push(Box::pin(async move {
                Input::Locked { id, result: registration.lock(key).await }
            })),
            Effect::Unlock(key) => {
                drop(tokio::spawn(async move { registration.unlock(key).await }))
            }
            Effect::Revoke => {
                self.has_left = true;
                self.calls.clear();
                tokio::spawn(async move { registration.revoke().await });
            }
            Effect::End(End::Invalid(cause)) => return Err(Status::invalid_argument(cause)),
            Effect::End(End::NoLeader) => {
                return Err(Status::unavailable(&*self.obstacle.borrow()));
            }
        }
        Ok(())
    }
}
