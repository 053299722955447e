//! How streams and attempts reach the driver.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use duely_ledger::{DirectInput, DirectLiveness};
use duely_proto::direct::Items;
use duely_proto::limits;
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
    /// The most slots that the worker has had.
    pub slots: AtomicU32,
    /// Why the last stream ended, unless a later one has been welcomed.
    pub trouble: Mutex<Option<String>>,
}

impl Inbox {
    pub fn new() -> (Arc<Inbox>, mpsc::Receiver<Event>) {
        // Slots can be raised later, and the channel takes memory only as it fills.
        let (events, receiver) = mpsc::channel(room_for(limits::SLOTS));
        let (liveness, slots, trouble) = <_>::default();
        (Arc::new(Inbox { events, liveness, slots, trouble }), receiver)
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
        self.events.max_capacity() - self.events.capacity() < room_for(self.slots.load(Relaxed))
            && self.events.try_send(Event::Input(input)).is_ok()
    }
}

/// Enough for every attempt to end at once, with the last pieces of its log.
fn room_for(slots: u32) -> usize {
    8 * slots as usize + 1024
}
