//! A group member, as its owner sees it.
//!
//! It has two clients. One, in [`group`](super::group), holds the membership and never fetches.
//! The other fetches the partitions that the first is given. So flow control is merely not reading
//! the second, with none of the stalls of pausing, and no commit waits behind a long poll.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};

use super::client::{Client, Detached, FETCHING, Quiet, is_lasting, record};
use super::{Cluster, QuietConsumer, group};
use crate::problems::Problems;
use crate::topics::BATCH_RECORDS;
use crate::{GroupEvent, Member, Offsets, PartitionLag, Problem, ProblemKind, Result, lock};

const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct KafkaMember {
    share: Arc<Share>,
    wake_up: flume::Receiver<()>,
    woken: AtomicBool,
    /// Set while `poll` has room for records; without it their arrival wakes no one.
    hungry: Arc<AtomicBool>,
    /// Disconnects once the group has been left.
    left: flume::Receiver<()>,
}

/// This member's share of the topic.
pub(super) struct Share {
    pub(super) topic: String,
    pub(super) fetcher: QuietConsumer,
    pub(super) state: Mutex<State>,
    pub(super) problems: Problems,
    leaving: AtomicBool,
    /// Wakes `poll`.
    wake_up: flume::Sender<()>,
    /// Wakes the group's thread when it is idle.
    nudges: (flume::Sender<()>, flume::Receiver<()>),
}

#[derive(Default)]
pub(super) struct State {
    pub(super) owned: BTreeMap<u32, Progress>,
    /// Changes that `poll` has yet to report. They cancel out, so neither list can grow.
    assigned: Vec<u32>,
    revoked: Vec<u32>,
}

pub(super) struct Progress {
    /// The offset to commit.
    pub(super) next: u64,
    /// The last offset that the broker has confirmed to this member.
    pub(super) confirmed: Option<u64>,
    pub(super) offsets: Offsets,
}

impl Share {
    pub(super) fn assign(&self, partitions: impl IntoIterator<Item = (u32, Progress)>) {
        let mut state = lock(&self.state);
        for (partition, progress) in partitions {
            state.owned.insert(partition, progress);
            state.assigned.push(partition);
        }
        self.waker();
    }

    pub(super) fn revoke(&self, partitions: &[u32]) -> Vec<(u32, Progress)> {
        let mut state = lock(&self.state);
        let mut taken = Vec::new();
        for &partition in partitions {
            let Some(progress) = state.owned.remove(&partition) else { continue };
            taken.push((partition, progress));
            match state.assigned.iter().position(|&p| p == partition) {
                Some(index) => drop(state.assigned.remove(index)),
                None => state.revoked.push(partition),
            }
        }
        self.waker();
        taken
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::SeqCst)
    }

    fn start_leaving(&self) {
        self.leaving.store(true, Ordering::SeqCst);
        self.nudge();
    }

    pub(super) fn nudge(&self) {
        let _ = self.nudges.0.try_send(());
    }

    pub(super) fn wait_for_nudge(&self, timeout: Duration) {
        let _ = self.nudges.1.recv_timeout(timeout);
    }

    fn waker(&self) {
        let _ = self.wake_up.try_send(());
    }

    /// Takes what is ready. The lock is held throughout, so records follow their `Assigned`.
    fn take(&self, max: usize) -> Vec<GroupEvent> {
        let mut state = lock(&self.state);
        let mut events = Vec::new();
        if !state.revoked.is_empty() {
            events.push(GroupEvent::Revoked(std::mem::take(&mut state.revoked)));
        }
        if !state.assigned.is_empty() {
            events.push(GroupEvent::Assigned(std::mem::take(&mut state.assigned)));
        }
        let mut room = max;
        for _ in 0..BATCH_RECORDS {
            if room == 0 {
                return events;
            }
            match self.fetcher.poll(Duration::ZERO) {
                None => return events,
                Some(Err(error)) if is_lasting(&error) => {
                    let (topic, reason) = (&self.topic, self.fetcher.context().reason(&error));
                    let message = format!("cannot read topic {topic}: {reason}");
                    self.problems.report(Problem::error(ProblemKind::Read, topic, message));
                }
                // The client recovers from these itself, and the probe reports an outage.
                Some(Err(_)) => {}
                Some(Ok(message)) => {
                    let record = record(&message);
                    if state.owned.get(&record.partition).is_some_and(|p| record.offset >= p.next) {
                        events.push(GroupEvent::Record(record));
                        room -= 1;
                    }
                }
            }
        }
        self.waker();
        events
    }
}

impl KafkaMember {
    pub(super) fn join(cluster: &Cluster, topic: &str, name: &str) -> Result<Self> {
        let own = [
            ("group.id", topic),
            ("client.id", name),
            ("auto.offset.reset", "earliest"),
            // A newly assigned partition waits this long for the fetch in flight.
            ("fetch.wait.max.ms", "250"),
            // Small helpings, so that a backlog's partitions take turns.
            ("max.partition.fetch.bytes", "65536"),
            ("queued.min.messages", "10000"),
            ("queued.max.messages.kbytes", "8192"),
        ];
        let mut fetcher: Client<BaseConsumer<Quiet>> =
            cluster.settings.client(&[&FETCHING[..], &own].concat(), Quiet::default())?;
        let (waker, wake_up) = flume::bounded(1);
        let hungry = Arc::new(AtomicBool::new(false));
        fetcher.on_event({
            let (waker, hungry) = (waker.clone(), hungry.clone());
            move || {
                if hungry.load(Ordering::SeqCst) {
                    let _ = waker.try_send(());
                }
            }
        });
        let share = Arc::new(Share {
            topic: topic.into(),
            fetcher: Detached::new(fetcher),
            state: Mutex::default(),
            problems: cluster.problems.clone(),
            leaving: AtomicBool::new(false),
            wake_up: waker,
            nudges: flume::bounded(1),
        });
        let left = group::join(cluster, &share, name)?;
        Ok(Self { share, wake_up, woken: AtomicBool::new(false), hungry, left })
    }
}

impl Member for KafkaMember {
    fn poll(&self, max: usize, timeout: Duration) -> Result<Vec<GroupEvent>> {
        let deadline = crate::deadline(timeout);
        self.hungry.store(max > 0, Ordering::SeqCst);
        loop {
            let events = if self.share.is_leaving() { Vec::new() } else { self.share.take(max) };
            if self.woken.swap(false, Ordering::SeqCst)
                || !events.is_empty()
                || self.wake_up.recv_deadline(deadline).is_err()
            {
                return Ok(events);
            }
        }
    }

    fn wake(&self) {
        self.woken.store(true, Ordering::SeqCst);
        self.share.waker();
    }

    fn commit(&self, partition: u32, next: u64) {
        if let Some(progress) = lock(&self.share.state).owned.get_mut(&partition) {
            if progress.confirmed == Some(progress.next) {
                self.share.nudge();
            }
            progress.next = progress.next.max(next);
        }
    }

    fn lag(&self) -> u64 {
        let state = lock(&self.share.state);
        let lags = state.owned.iter().map(|(&partition, progress)| {
            PartitionLag { partition, offsets: progress.offsets, committed: Some(progress.next) }
                .lag()
        });
        lags.sum()
    }

    fn leave(&self) {
        self.share.start_leaving();
        self.wake();
        let _ = self.left.recv_timeout(LEAVE_TIMEOUT);
    }
}

impl Drop for KafkaMember {
    fn drop(&mut self) {
        self.share.start_leaving();
    }
}
