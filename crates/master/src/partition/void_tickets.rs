//! Commits past void dispatch events for queues that have no consuming worker to do it, so that
//! consumer lag stays the backlog and an autoscaler starts no worker for nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use duely_backend::Error;
use duely_proto::wire::{Dispatch, Ticket};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Shared;

/// The pause before each round. It lets the last events land, and many requests share a round.
const PAUSE: Duration = Duration::from_secs(1);
/// Kafka refuses while the group has a member, which a dead worker stays for some seconds. A live
/// one commits by itself, so the tries need not go on for ever.
const TRIES: u32 = 4;

/// For each dispatch topic: its oldest valid ticket, and how often it has been tried.
type Wanted = BTreeMap<String, (Ticket, u32)>;

#[derive(Default)]
pub(super) struct VoidTickets {
    wanted: Mutex<Wanted>,
    added: Notify,
}

impl VoidTickets {
    pub fn start(shared: &Arc<Shared>) -> Arc<VoidTickets> {
        let this = Arc::<VoidTickets>::default();
        shared.supervisor.task("the skipping of void tickets", this.clone().run(shared.clone()));
        this
    }

    pub fn skip(&self, topic: String, oldest_valid: Ticket) {
        self.wanted().insert(topic, (oldest_valid, 0));
        self.added.notify_one();
    }

    fn wanted(&self) -> MutexGuard<'_, Wanted> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self: Arc<Self>, shared: Arc<Shared>) {
        loop {
            self.added.notified().await;
            sleep(PAUSE).await;
            let round = std::mem::take(&mut *self.wanted());
            for (topic, (oldest_valid, tries)) in round {
                let is_void = Arc::new(move |payload: &[u8]| {
                    let ticket = Dispatch::decode(payload).ok().and_then(|event| event.ticket);
                    ticket.is_none_or(|ticket| ticket.is_below(&oldest_valid))
                });
                match shared.backend().topics.skip_unwanted(&topic, is_void).await {
                    Ok(()) => {}
                    Err(_) if tries + 1 < TRIES => {
                        // A try during an outage does not count.
                        let tries = tries + u32::from(shared.backend().health().kafka.is_none());
                        self.wanted().entry(topic).or_insert((oldest_valid, tries));
                        self.added.notify_one();
                    }
                    Err(Error::NoTopic { .. }) => {}
                    Err(error) => tracing::warn!("{error}: its lag may stay above its backlog"),
                }
            }
        }
    }
}
