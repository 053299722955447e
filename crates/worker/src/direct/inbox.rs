//! How streams and attempts reach the driver.

use std::sync::{Arc, Mutex};

use duely_ledger::{DirectInput, DirectLiveness};
use duely_proto::direct::Items;
use futures::channel::oneshot;
use tokio::sync::mpsc;
use tonic::Status;

/// What the driver hears.
pub(super) enum Event {
    Input(DirectInput),
    Closed {
        stream: u64,
        status: Status,
    },
    /// An attempt's last checkpoint goes with its end, so that no older one can come between.
    Ended {
        claim: u64,
        checkpoint: Option<String>,
        end: DirectInput,
    },
    Items {
        claim: u64,
        items: Items,
        committed: oneshot::Sender<()>,
    },
    Lock {
        claim: u64,
        name: String,
        answer: oneshot::Sender<Result<u64, String>>,
        /// Ends when the handler releases the lock, or waits for it no longer.
        released: oneshot::Receiver<()>,
    },
}

pub(super) struct Inbox {
    events: mpsc::Sender<Event>,
    /// The ledger's, as of its last flush.
    pub liveness: Mutex<DirectLiveness>,
    /// Why the last stream ended, unless a later one has been welcomed.
    pub trouble: Mutex<Option<String>>,
}

impl Inbox {
    pub fn new(slots: u32) -> (Arc<Inbox>, mpsc::Receiver<Event>) {
        // Room for every attempt to end at once, with the last pieces of its log.
        let (events, receiver) = mpsc::channel(8 * slots as usize + 1024);
        (
            Arc::new(Inbox { events, liveness: Mutex::default(), trouble: Mutex::default() }),
            receiver,
        )
    }

    /// Waits for room. Once the driver has ended, nobody needs to know.
    pub async fn send(&self, event: Event) {
        let _ = self.events.send(event).await;
    }

    pub async fn tell(&self, input: DirectInput) {
        self.send(Event::Input(input)).await;
    }

    /// Whether there was room.
    pub fn try_tell(&self, input: DirectInput) -> bool {
        self.events.try_send(Event::Input(input)).is_ok()
    }
}
