//! What the parts of a worker that consumes from Kafka share.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use duely_backend::{Backend, LeaseId};
use duely_ledger::{Input, Liveness};
use duely_proto::wire::FromWorker;
use tokio::sync::mpsc;

use super::outbox::Outbox;
use crate::{Error, Settings};

/// What the driver hears.
#[allow(clippy::large_enum_variant, reason = "the largest is also the commonest")]
pub(crate) enum Event {
    Input(Input),
    /// What one poll of the dispatch topic gave.
    Polled(Vec<Input>),
    /// The way out of a new stream. Dropping it ends the stream.
    Linked(mpsc::Sender<FromWorker>),
    /// The lease that locks are to be taken under.
    Leased(LeaseId),
}

pub(crate) struct Node {
    pub backend: Backend,
    pub outbox: Outbox,
    /// The ledger's, as of its last flush.
    pub liveness: Mutex<Liveness>,
    /// The newest format that the latest leader knows.
    pub leader_format: AtomicU32,
    events: mpsc::Sender<Event>,
}

impl Node {
    pub fn new(
        settings: &Settings,
        backend: Backend,
    ) -> Result<(Arc<Node>, mpsc::Receiver<Event>), Error> {
        let (events, inbox) = mpsc::channel(settings.slots as usize + 1024);
        let outbox = Outbox::new(&backend, settings.partition)?;
        let (liveness, leader_format) = (Mutex::default(), AtomicU32::default());
        Ok((Arc::new(Node { backend, outbox, liveness, leader_format, events }), inbox))
    }

    /// Waits for room in the driver's inbox. Once the driver has ended, nobody needs to know.
    pub async fn send(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    pub fn send_blocking(&self, event: Event) {
        let _ = self.events.blocking_send(event);
    }

    pub async fn tell(&self, input: Input) {
        self.send(Event::Input(input)).await;
    }
}
