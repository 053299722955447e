//! Creates queues' topics, and publishes dispatch events to them.
//!
//! An event that may have been lost is only reported: the core offers its task again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use duely_backend::{Error, Retention, TopicSpec, Writer};
use duely_core::Input;
use duely_proto::wire::Dispatch;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use super::{RETRY, Shared};
use crate::trouble::Trouble;

/// Batches that wait for the producer.
const BACKLOG: usize = 4096;
/// Events of one queue that wait for its topic.
const MAX_EARLY: usize = 200_000;
/// Topics that are being created at once. Each takes a thread, and the broker's time.
const MAX_OPENING: usize = 8;
/// The pause before a topic that could not be created is tried again grows to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Events are kept as long as history is, within these bounds.
const RETENTION: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(24 * 3600)];

/// A namespace and a queue.
type QueueName = (String, String);

/// The scheduling thread's handle on the publisher.
pub(super) struct Dispatcher(mpsc::Sender<(QueueName, Vec<Dispatch>)>);

impl Dispatcher {
    pub fn start(shared: &Arc<Shared>) -> Self {
        let (sender, batches) = mpsc::channel(BACKLOG);
        shared.supervisor.task("the dispatcher", run(shared.clone(), batches));
        Self(sender)
    }

    /// Opens the queue if need be. With no room for the events, gives the input that says so.
    pub fn publish(
        &self,
        namespace: String,
        queue: String,
        events: Vec<Dispatch>,
    ) -> Option<Input> {
        let refused = self.0.try_send(((namespace, queue), events)).err()?;
        Some(failed(refused.into_inner().0))
    }
}

fn failed((namespace, queue): QueueName) -> Input {
    Input::DispatchFailed { namespace, queue }
}

enum Queue {
    Opening(Vec<Dispatch>),
    Open { topic: String, rotation: Rotation },
}

async fn run(shared: Arc<Shared>, mut batches: mpsc::Receiver<(QueueName, Vec<Dispatch>)>) {
    let mut trouble = shared.host.trouble("publish dispatch events");
    loop {
        // A failure may be that of a deleted topic, so each writer opens the queues anew.
        let mut queues = HashMap::new();
        let error = match shared.backend().topics.writer() {
            Err(error) => error,
            Ok(writer) => tokio::select! {
                error = writer.failed() => error,
                ended = publish(&shared, &*writer, &mut batches, &mut queues, &mut trouble) => {
                    let Err(error) = ended else { return };
                    error
                }
            },
        };
        trouble.failed(error);
        for name in queues.into_keys() {
            shared.inbox.control.send(failed(name)).await;
        }
        sleep(RETRY).await;
    }
}

/// Returns `Ok` when the scheduling thread has ended.
async fn publish(
    shared: &Shared,
    writer: &dyn Writer,
    batches: &mut mpsc::Receiver<(QueueName, Vec<Dispatch>)>,
    queues: &mut HashMap<QueueName, Queue>,
    trouble: &mut Trouble,
) -> Result<(), Error> {
    let permits = Semaphore::new(MAX_OPENING);
    let (mut opening, mut flushing) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        let (name, events) = tokio::select! {
            Some((name, open)) = opening.next() => {
                match queues.insert(QueueName::clone(&name), open) {
                    Some(Queue::Opening(early)) => (name, early),
                    _ => continue,
                }
            }
            Some(flushed) = flushing.next() => {
                let () = flushed?;
                trouble.succeeded();
                continue;
            }
            batch = batches.recv() => match batch {
                Some(batch) => batch,
                None => return Ok(()),
            },
        };
        match queues.get_mut(&name) {
            Some(Queue::Open { topic, rotation }) => {
                send(writer, topic, rotation, &events).await?;
                shared.stats.dispatched.fetch_add(events.len() as u64, Relaxed);
                // Only a delivery shows that a failure is over.
                if trouble.is_failing() && flushing.is_empty() && !events.is_empty() {
                    flushing.push(writer.flush());
                }
            }
            Some(Queue::Opening(early)) if early.len() < MAX_EARLY => early.extend(events),
            Some(Queue::Opening(_)) => shared.inbox.control.send(failed(name)).await,
            None => {
                opening.push(open(shared, &permits, name.clone()));
                queues.insert(name, Queue::Opening(events));
            }
        }
    }
}

async fn open(shared: &Shared, permits: &Semaphore, name: QueueName) -> (QueueName, Queue) {
    let backend = shared.backend();
    let spec = TopicSpec {
        name: backend.names.dispatch(&name.0, &name.1),
        partitions: shared.host.settings.dispatch_partitions,
        retention: Retention::For(
            shared.host.settings.history_retention.clamp(RETENTION[0], RETENTION[1]),
        ),
    };
    let mut trouble = shared.host.trouble(format!("create {}", spec.name));
    let mut pause = RETRY;
    loop {
        let permit = permits.acquire().await;
        match backend.topics.ensure(&spec).await {
            Ok(partitions) => {
                trouble.succeeded();
                return (
                    name,
                    Queue::Open { topic: spec.name, rotation: Rotation::new(partitions) },
                );
            }
            Err(error) => trouble.failed(error),
        }
        drop(permit);
        sleep(pause).await;
        // After an outage, every queue should open at once.
        pause = if trouble.is_failing() { LONGEST_PAUSE.min(pause * 2) } else { RETRY };
    }
}

async fn send(
    writer: &dyn Writer,
    topic: &str,
    rotation: &mut Rotation,
    events: &[Dispatch],
) -> Result<(), Error> {
    rotation.expect(events.len(), Instant::now());
    let mut payload = Vec::new();
    for event in events {
        payload.clear();
        event.encode(&mut payload).expect("a vector grows as needed");
        let partition = rotation.next();
        while let Err(error) = writer.send(topic, partition, &payload) {
            let Error::QueueFull { .. } = error else { return Err(error) };
            sleep(Duration::from_millis(2)).await;
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

/// Deals events out to a topic's partitions in turn.
///
/// Each change of partition costs a request to Kafka. So when events are few each gets a turn of
/// its own, and as their rate rises they go in blocks.
struct Rotation {
    partitions: u32,
    current: u32,
    used: usize,
    window_began: Instant,
    /// The events of the last window, and of this one.
    counts: [usize; 2],
}

impl Rotation {
    const WINDOW: Duration = Duration::from_millis(100);
    /// For the last window's events, and for this one's: a burst is spread more finely than a flow.
    const TURNS_A_WINDOW: [usize; 2] = [10, 50];
    const LARGEST_BLOCK: usize = 256;

    fn new(partitions: u32) -> Self {
        Self { partitions, current: 0, used: 0, window_began: Instant::now(), counts: [0; 2] }
    }

    fn expect(&mut self, events: usize, now: Instant) {
        let age = now.duration_since(self.window_began);
        if age >= Self::WINDOW {
            self.counts = [if age < Self::WINDOW * 2 { self.counts[1] } else { 0 }, 0];
            self.window_began = now;
        }
        self.counts[1] += events;
    }

    fn next(&mut self) -> u32 {
        let [flow, burst] = [0, 1].map(|at| self.counts[at] / Self::TURNS_A_WINDOW[at]);
        if self.used >= flow.max(burst).clamp(1, Self::LARGEST_BLOCK) {
            (self.current, self.used) = ((self.current + 1) % self.partitions, 0);
        }
        self.used += 1;
        self.current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_events_take_turns_and_many_go_in_blocks() {
        let mut rotation = Rotation::new(3);
        let start = rotation.window_began;
        let mut deal = |events, second| {
            rotation.expect(events, start + Duration::from_secs(second));
            (0..events).map(|_| rotation.next()).collect::<Vec<_>>()
        };
        assert_eq!(deal(4, 0), [0, 1, 2, 0]);
        let many = deal(3000, 1);
        assert_eq!(many.chunk_by(|a, b| a == b).map(<[_]>::len).max(), Some(60));
        assert_eq!(deal(3, 2).chunk_by(|a, b| a == b).count(), 3);
    }
}
