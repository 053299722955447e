//! The loop around the direct ledger: events in, effects carried out.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_ledger::{DirectConfig, DirectEffect, DirectInput, DirectLedger};
use duely_proto::direct;
use duely_proto::time::SECOND;
use duely_proto::wire::Ending;
use duely_service::mono_us;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::gateways::{Gateways, is_refusal};
use super::inbox::{Event, Inbox};
use super::uplink::DirectUplink;
use crate::Error;
use crate::attempt::{Attempt, Executor, Uplink, steps};
use crate::host::{Host, lock, micros};

/// How many events are taken in before the ledger is flushed.
const BURST: usize = 1024;

/// An attempt, and the answers that its handler waits for.
struct Running {
    attempt: Arc<Attempt>,
    items: Option<oneshot::Sender<()>>,
    locks: HashMap<u64, oneshot::Sender<Result<u64, String>>>,
}

/// A stream that has ended, and of which the log has yet to tell.
struct Ended {
    stream: u64,
    code: Code,
    cause: String,
    was_welcomed: bool,
}

pub(super) struct Driver {
    host: Arc<Host>,
    inbox: Arc<Inbox>,
    ledger: DirectLedger,
    executor: Executor,
    gateways: Gateways,
    ended: Option<Ended>,
    running: HashMap<u64, Running>,
    last_lock: u64,
    /// Each gives the [`DirectInput::Unlock`] of a named lock, when its handler lets go.
    releases: FuturesUnordered<BoxFuture<'static, DirectInput>>,
    exit: Option<Result<(), Error>>,
}

impl Driver {
    pub fn new(
        host: Arc<Host>,
        inbox: Arc<Inbox>,
        executor: Executor,
        gateways: Gateways,
    ) -> Driver {
        let (settings, defaults) = (&host.settings, DirectConfig::default());
        let ledger = DirectLedger::new(DirectConfig {
            slots: settings.slots,
            fast_slots: settings.fast_slots,
            drain_timeout: micros(settings.drain_timeout),
            log_buffer: defaults.log_buffer.max(2 * settings.max_log as usize),
            seed: host.id,
        });
        Driver {
            host,
            inbox,
            ledger,
            executor,
            gateways,
            ended: None,
            running: HashMap::new(),
            last_lock: 0,
            releases: FuturesUnordered::new(),
            exit: None,
        }
    }

    /// Returns when the drain is over, or the cluster has refused the worker.
    pub async fn run(
        mut self,
        mut receiver: mpsc::Receiver<Event>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let mut events = Vec::with_capacity(BURST);
        let mut stop = std::pin::pin!(stop.cancelled().fuse());
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        let mut timer_at = None;
        loop {
            tokio::select! {
                biased;
                () = &mut stop => events.push(Event::Input(DirectInput::Drain)),
                _ = receiver.recv_many(&mut events, BURST) => {}
                Some(unlock) = self.releases.next() => events.push(Event::Input(unlock)),
                () = &mut timer => {
                    timer_at = None;
                    self.executor.nudge();
                }
            }
            let now = mono_us();
            events.drain(..).for_each(|event| self.take(now, event));
            // A lock that a handler has released and asked for again must not be listed twice.
            while let Some(Some(unlock)) = self.releases.next().now_or_never() {
                self.take(now, Event::Input(unlock));
            }
            self.flush(now);
            if let Some(exit) = self.exit.take() {
                return exit;
            }

            let wake = self.ledger.next_wake();
            if timer_at.is_none_or(|at| wake < at) {
                timer_at = Some(wake);
                let wait = wake.saturating_sub(now).clamp(0, SECOND).cast_unsigned();
                timer.as_mut().reset(Instant::now() + Duration::from_micros(wait));
            }
        }
    }

    fn take(&mut self, now: i64, event: Event) {
        let input = match event {
            Event::Input(input) => input,
            Event::Closed { stream, status } => return self.close(now, stream, &status),
            Event::Ended { claim, checkpoint, end } => {
                self.running.remove(&claim);
                if let Some(checkpoint) = checkpoint {
                    self.ledger.step(now, DirectInput::Checkpoint { claim, checkpoint });
                }
                end
            }
            Event::Items { claim, items, committed } => {
                let Some(running) = self.running.get_mut(&claim) else { return };
                running.items = Some(committed);
                DirectInput::Items { claim, items }
            }
            Event::Lock { claim, name, answer, released } => {
                let Some(running) = self.running.get_mut(&claim) else { return };
                self.last_lock += 1;
                let handle = self.last_lock;
                running.locks.insert(handle, answer);
                self.releases
                    .push(released.map(move |_| DirectInput::Unlock { claim, handle }).boxed());
                DirectInput::Lock { claim, handle, name }
            }
        };
        match &input {
            DirectInput::Received { stream, message }
                if self.gateways.current() == Some(*stream) =>
            {
                self.gateways.received(message);
            }
            DirectInput::Unlock { claim, handle } => {
                if let Some(running) = self.running.get_mut(claim) {
                    running.locks.remove(handle);
                }
            }
            _ => {}
        }
        self.ledger.step(now, input);
    }

    /// Ends a stream, unless it has been ended already.
    fn close(&mut self, now: i64, stream: u64, status: &Status) {
        if self.gateways.current() == Some(stream) {
            let was_welcomed = self.host.peer.send_if_modified(|peer| peer.take().is_some());
            let cause = self.gateways.close(status);
            self.ended = Some(Ended { stream, code: status.code(), cause, was_welcomed });
            self.ledger.step(now, DirectInput::Closed { stream, refused: is_refusal(status) });
        }
    }

    fn flush(&mut self, now: i64) {
        self.host.clock.follow_own();
        let effects = self.ledger.flush(now, self.host.clock.at(now));
        // Held meanwhile, so that no attempt begins on an ack that came too late for it.
        let inbox = self.inbox.clone();
        let mut liveness = lock(&inbox.liveness);
        *liveness = self.ledger.liveness();
        effects.into_iter().for_each(|effect| self.apply(now, effect));
        drop(liveness);
        if let Some(ended) = self.ended.take().filter(|_| self.exit.is_none()) {
            self.gateways.log_end(ended.stream, &ended.cause, ended.was_welcomed);
        }
        self.inbox.slots.fetch_max(self.ledger.slots(), Relaxed);
        self.host.metrics.observe(self.ledger.slots(), self.ledger.load());
    }

    fn give_up_stream(&mut self, now: i64, status: &Status) {
        if let Some(stream) = self.gateways.current() {
            self.close(now, stream, status);
        }
    }

    fn apply(&mut self, now: i64, effect: DirectEffect) {
        match effect {
            DirectEffect::Open { stream } => self.gateways.open(stream),
            DirectEffect::Send(message) => {
                // A stream with a gap is worthless. Its successor gets all that matters again.
                if !self.gateways.send(message) {
                    let status = Status::resource_exhausted("the master does not read the stream");
                    self.give_up_stream(now, &status);
                }
            }
            DirectEffect::Close => {
                self.give_up_stream(now, &Status::deadline_exceeded("the master does not answer"));
            }
            DirectEffect::Start(start) => {
                let (grant, uplink) = DirectUplink::new(&self.inbox, start);
                let attempt = self.executor.start(grant, Uplink::Direct(uplink));
                let claim = attempt.grant.claim;
                self.running.insert(claim, Running { attempt, items: None, locks: HashMap::new() });
            }
            DirectEffect::Stop { claim, ending } => {
                if let Some(running) = self.running.get(&claim) {
                    let ending = match ending {
                        direct::Ending::Lost => Ending::Lost,
                        direct::Ending::Interrupted => Ending::Interrupted,
                        direct::Ending::TimedOut => Ending::TimedOut,
                        direct::Ending::Stalled => Ending::Stalled,
                        direct::Ending::Failed => Ending::Failed,
                        _ => Ending::Killed,
                    };
                    running.attempt.stop(ending, None);
                }
            }
            DirectEffect::Step { claim, record } => {
                if let Some(running) = self.running.get(&claim) {
                    steps::learn(&running.attempt, record);
                }
            }
            DirectEffect::ItemsCommitted { claim } => {
                if let Some(waiter) = self.running.get_mut(&claim).and_then(|it| it.items.take()) {
                    let _ = waiter.send(());
                }
            }
            DirectEffect::Locked { claim, handle, result } => {
                let running = self.running.get_mut(&claim);
                if let Some(waiter) = running.and_then(|running| running.locks.remove(&handle)) {
                    let _ = waiter.send(result);
                }
            }
            DirectEffect::Draining => {
                tracing::info!(running = self.running.len(), "draining");
                self.host.draining.cancel();
            }
            DirectEffect::Drained { uncommitted } => {
                if uncommitted > 0 {
                    tracing::warn!(
                        uncommitted,
                        "no leader committed every report; such attempts will count as lost"
                    );
                }
                self.exit = Some(Ok(()));
            }
            DirectEffect::Refused => {
                let Ended { code, cause, .. } = self.ended.take().expect("a stream has just ended");
                self.exit = Some(Err(match code {
                    Code::InvalidArgument => Error::Invalid(cause),
                    _ => Error::Refused(cause),
                }));
            }
        }
    }
}
