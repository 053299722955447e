//! Reading the queue's dispatch topic, no faster than the ledger's buffer empties.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use duely_backend::{GroupEvent, Member, Record};
use duely_ledger::Input;
use duely_proto::wire::Dispatch;
use duely_service::Outage;
use prost::Message;

use super::state::{Event, Node};
use crate::host::{Host, lock};

/// How many dispatch events may be on their way to a slot.
pub(super) const BUFFER: usize = 4096;
const POLL: Duration = Duration::from_secs(1);

pub(crate) struct Intake {
    host: Arc<Host>,
    node: Arc<Node>,
    topic: String,
    member: OnceLock<Arc<dyn Member>>,
    /// How many events have been read, and how many of them have left the buffer.
    read: AtomicU64,
    released: AtomicU64,
    full: AtomicBool,
    /// Why the last try to join or to read failed.
    failure: Mutex<Option<String>>,
}

impl Intake {
    pub fn new(host: &Arc<Host>, node: &Arc<Node>) -> Intake {
        Intake {
            topic: node.backend.names.dispatch(&host.settings.namespace, &host.settings.queue),
            host: host.clone(),
            node: node.clone(),
            member: OnceLock::new(),
            read: AtomicU64::new(0),
            released: AtomicU64::new(0),
            full: AtomicBool::new(false),
            failure: Mutex::default(),
        }
    }

    /// Joins the group, reads until the drain begins, and leaves.
    pub async fn run(self: Arc<Self>) {
        let host = self.host.clone();
        let Some(member) = host.draining.run_until_cancelled(self.join()).await else { return };
        let (done, left) = tokio::sync::oneshot::channel::<()>();
        let polled = member.clone();
        let thread = std::thread::Builder::new().name("duely-intake".into()).spawn(move || {
            self.poll(&*polled);
            polled.leave();
            drop(done);
        });
        if let Err(cause) = thread {
            // The leader's offers over the link still bring work.
            tracing::error!(%cause, "cannot start the thread that reads the dispatch topic");
            return member.leave();
        }
        host.draining.cancelled().await;
        member.wake();
        let _ = left.await;
    }

    /// Waits for a leader first: a worker that cannot claim must not hold Kafka partitions.
    async fn join(&self) -> Arc<dyn Member> {
        let _ = self.host.peer.subscribe().wait_for(Option::is_some).await;
        let mut outage = Outage::new(format!("join the group {}", self.topic));
        loop {
            match self.note(self.node.backend.topics.member(&self.topic, &self.host.name)) {
                Ok(member) => {
                    outage.succeeded();
                    return self.member.get_or_init(|| member).clone();
                }
                Err(cause) => outage.failed(cause),
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn poll(&self, member: &dyn Member) {
        let mut outage = Outage::new(format!("read {}", self.topic));
        // Time that an event spent in Kafka before this was the worker's doing, not Kafka's.
        let mut ready_since = self.host.clock.now();
        while !self.host.draining.is_cancelled() {
            let room = self.room();
            self.full.store(room == 0, Relaxed);
            let polled = member.poll(room, if room == 0 { POLL / 4 } else { POLL });
            let now = self.host.clock.now();
            if room == 0 {
                ready_since = now;
            }
            let events = match self.note(polled) {
                Ok(events) => events,
                Err(cause) => {
                    outage.failed(cause);
                    std::thread::sleep(POLL / 4);
                    continue;
                }
            };
            outage.succeeded();
            let inputs = events.into_iter().filter_map(|event| match event {
                GroupEvent::Record(record) => Some(self.decode(&record, ready_since, now)),
                GroupEvent::Assigned(partitions) => {
                    tracing::debug!(?partitions, "took over Kafka partitions");
                    self.host.metrics.kafka_partitions.inc_by(partitions.len() as i64);
                    None
                }
                GroupEvent::Revoked(partitions) => {
                    tracing::debug!(?partitions, "gave up Kafka partitions");
                    self.host.metrics.kafka_partitions.dec_by(partitions.len() as i64);
                    Some(Input::Revoked(partitions))
                }
            });
            let inputs: Vec<Input> = inputs.collect();
            if !inputs.is_empty() {
                self.node.send_blocking(Event::Polled(inputs));
            }
        }
        self.host.metrics.kafka_partitions.set(0);
    }

    fn note<T>(&self, outcome: duely_backend::Result<T>) -> duely_backend::Result<T> {
        *lock(&self.failure) = outcome.as_ref().err().map(ToString::to_string);
        outcome
    }

    /// Why the topic cannot be read, if it cannot.
    pub fn trouble(&self) -> Option<String> {
        lock(&self.failure).as_ref().map(|cause| format!("cannot read {}: {cause}", self.topic))
    }

    fn decode(&self, record: &Record, ready_since: i64, now: i64) -> Input {
        self.read.fetch_add(1, Relaxed);
        let (kafka_partition, offset) = (record.partition, record.offset);
        let cause = match Dispatch::decode(&record.payload[..]) {
            Ok(Dispatch { ticket: None, .. }) => "it has no ticket",
            Ok(event) if event.partition != self.host.settings.partition => {
                "it is for another partition"
            }
            Ok(Dispatch { ticket, offered_us, .. }) => {
                let transit_us = now.saturating_sub(offered_us.max(ready_since)).max(0);
                return Input::Dispatch { partition: kafka_partition, offset, ticket, transit_us };
            }
            Err(_) => "it does not decode",
        };
        self.host.metrics.corrupt.inc();
        tracing::warn!(
            topic = self.topic,
            partition = kafka_partition,
            offset,
            cause,
            "passed over a corrupt message"
        );
        Input::Dispatch { partition: kafka_partition, offset, ticket: None, transit_us: 0 }
    }

    fn room(&self) -> usize {
        let held = self.read.load(Relaxed).saturating_sub(self.released.load(Relaxed));
        BUFFER.saturating_sub(held as usize)
    }

    /// Notes how many events, in all, have left the buffer.
    pub fn release(&self, total: u64) {
        self.released.store(total, Relaxed);
        if self.full.load(Relaxed)
            && self.room() >= BUFFER / 4
            && self.full.swap(false, Relaxed)
            && let Some(member) = self.member.get()
        {
            member.wake();
        }
    }

    pub fn commit(&self, kafka_partition: u32, next: u64) {
        if let Some(member) = self.member.get() {
            member.commit(kafka_partition, next);
        }
    }

    /// This worker's own share of the group's lag.
    pub fn lag(&self) -> u64 {
        let member = self.member.get().filter(|_| !self.host.draining.is_cancelled());
        member.map_or(0, |member| member.lag())
    }
}
