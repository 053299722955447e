//! The loop around the ledger: events in, effects carried out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use duely_backend::LeaseId;
use duely_ledger::{Config, Effect, Input, Ledger};
use duely_proto::time::MILLI;
use duely_proto::wire::{Ending, FromWorker, Report};
use duely_service::mono_us;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::intake::{self, Intake};
use super::lease;
use super::locks::Lock;
use super::state::{Event, Node};
use crate::attempt::{Attempt, Executor, Uplink, steps};
use crate::host::{Host, lock, micros};

/// The least time between two messages on `results`. A report goes out at once after a pause, and
/// when no other attempt is under way to share its message.
const REPORT_GAP: i64 = 4 * MILLI;
/// How many events are taken in before the ledger is flushed.
const BURST: usize = 1024;

pub(crate) struct Driver {
    host: Arc<Host>,
    node: Arc<Node>,
    ledger: Ledger,
    executor: Executor,
    intake: Arc<Intake>,
    link: Option<mpsc::Sender<FromWorker>>,
    lease: Option<LeaseId>,
    attempts: HashMap<u64, Arc<Attempt>>,
    locks: HashMap<u64, Lock>,
    /// How many dispatch events have come in, ever.
    dispatched: u64,
    reports: Vec<Report>,
    next_report: i64,
    drained: bool,
}

impl Driver {
    pub fn new(
        host: Arc<Host>,
        node: Arc<Node>,
        executor: Executor,
        intake: Arc<Intake>,
    ) -> Driver {
        let ledger = Ledger::new(Config {
            slots: host.settings.slots,
            fast_slots: host.settings.fast_slots,
            buffer: intake::BUFFER,
            lease_ttl: micros(lease::TTL),
            drain_timeout: micros(host.settings.drain_timeout),
        });
        Driver {
            host,
            node,
            ledger,
            executor,
            intake,
            link: None,
            lease: None,
            attempts: HashMap::new(),
            locks: HashMap::new(),
            dispatched: 0,
            reports: Vec::new(),
            next_report: 0,
            drained: false,
        }
    }

    /// Returns when the drain is over.
    pub async fn run(&mut self, mut inbox: mpsc::Receiver<Event>, stop: CancellationToken) {
        let mut events = Vec::with_capacity(BURST);
        let mut stop = std::pin::pin!(futures::FutureExt::fuse(stop.cancelled()));
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        let mut timer_at = None;
        while !self.drained {
            tokio::select! {
                biased;
                () = &mut stop => events.push(Event::Input(Input::Drain)),
                _ = inbox.recv_many(&mut events, BURST) => {}
                () = &mut timer => {
                    timer_at = None;
                    self.executor.nudge();
                }
            }
            let now = mono_us();
            events.drain(..).for_each(|event| self.take(now, event));
            self.flush(now);

            let report = if self.reports.is_empty() { i64::MAX } else { self.next_report };
            let wake = self.ledger.next_wake().min(report);
            if timer_at.is_none_or(|at| wake < at) {
                timer_at = Some(wake);
                let wait = wake.saturating_sub(now).clamp(0, 1000 * MILLI).cast_unsigned();
                timer.as_mut().reset(Instant::now() + Duration::from_micros(wait));
            }
        }
    }

    /// Sends the last reports, ends the stream and the executor, and returns the lease.
    pub fn finish(mut self) -> Option<LeaseId> {
        self.node.outbox.report(std::mem::take(&mut self.reports));
        self.lease
    }

    fn take(&mut self, now: i64, event: Event) {
        match event {
            Event::Input(input) => {
                match &input {
                    Input::Ended { claim, .. } | Input::Accepted { claim, .. } => {
                        self.attempts.remove(claim);
                    }
                    Input::Unlinked => self.link = None,
                    _ => {}
                }
                self.ledger.step(now, input);
            }
            Event::Polled(inputs) => {
                for input in inputs {
                    self.dispatched += u64::from(matches!(input, Input::Dispatch { .. }));
                    self.ledger.step(now, input);
                }
            }
            Event::Linked(link) => self.link = Some(link),
            Event::Leased(lease) => self.lease = Some(lease),
        }
    }

    fn flush(&mut self, now: i64) {
        let effects = self.ledger.flush(now);
        *lock(&self.node.liveness) = self.ledger.liveness();
        effects.into_iter().for_each(|effect| self.apply(effect));
        let load = self.ledger.load();
        let is_idle = load.running + load.asked == 0;
        if !self.reports.is_empty() && (is_idle || now >= self.next_report) {
            self.next_report = now + REPORT_GAP;
            self.node.outbox.report(std::mem::take(&mut self.reports));
        }
        self.intake.release(self.dispatched - load.buffered as u64);
        self.host.metrics.observe(self.ledger.slots(), load);
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Send(message) => {
                // A stream with a gap is worthless. Its successor gets the open claims again.
                if self.link.as_ref().is_some_and(|link| link.try_send(message).is_err()) {
                    self.link = None;
                }
            }
            Effect::Commit { partition, next } => self.intake.commit(partition, next),
            Effect::Lock { claim, key, holder } => {
                let lease = self.lease.expect("the ledger locks only under a live lease");
                let lock = Lock::new(&self.host, &self.node, claim, &key, &holder, lease);
                self.locks.insert(claim, lock.clone());
                tokio::spawn(lock.take());
            }
            Effect::Unlock { claim } => {
                if let Some(lock) = self.locks.remove(&claim) {
                    tokio::spawn(lock.release());
                }
            }
            Effect::Start(grant) => {
                let uplink = Uplink::Kafka(self.node.clone());
                self.attempts.insert(grant.claim, self.executor.start(grant, uplink));
            }
            Effect::Stop { claim, ending } => {
                if let Some(attempt) = self.attempts.get(&claim) {
                    attempt
                        .stop(ending, (ending == Ending::Failed).then(|| steps::OLD_LEADER.into()));
                }
            }
            Effect::Step { claim, record } => {
                if let Some(attempt) = self.attempts.get(&claim) {
                    steps::learn(attempt, record);
                }
            }
            Effect::Report(reports) => self.reports.extend(reports),
            Effect::Draining => {
                tracing::info!(running = self.attempts.len(), "draining");
                self.host.draining.cancel();
            }
            Effect::Drained => self.drained = true,
        }
    }
}
