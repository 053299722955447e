//! Campaigns for a partition's leader key, and gives it up when this master cannot use it.
//!
//! The key only says who may write a barrier. Losing it deposes nobody: the next barrier does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_backend::{Created, Entry, LeaseId, Result, Revision};
use duely_core::{Input, Probe, Verdict};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::scheduler::LONGEST_SLEEP;
use super::standby::{self, Holder};
use super::{RETRY, Shared, takeovers};
use crate::balance::Spread;

/// A watch can go quiet, so the key is read at least this often.
const POLL: Duration = Duration::from_secs(1);
/// How long a master leaves the key to others, after resigning or when it is another's turn.
const HOLD_OFF: Duration = Duration::from_millis(500);

/// What the core has asked for. A newer probe replaces an older one.
#[derive(Clone, Copy, Default)]
struct Orders {
    resignations: u64,
    confirm: Option<Probe>,
}

/// The scheduling thread's handle on the election.
#[derive(Clone)]
pub(super) struct Election(watch::Sender<Orders>);

impl Election {
    pub fn resign(&self) {
        self.0.send_modify(|orders| orders.resignations += 1);
    }

    pub fn confirm(&self, probe: Probe) {
        self.0.send_modify(|orders| orders.confirm = Some(probe));
    }
}

pub(super) fn start(shared: &Arc<Shared>, lease: watch::Receiver<Option<LeaseId>>) -> Election {
    let (sender, orders) = watch::channel(Orders::default());
    let campaign = Campaign {
        key: shared.backend().names.leader(shared.number),
        value: shared.host.me.encode_to_vec(),
        shared: shared.clone(),
        lease,
        orders,
        done: Orders::default(),
        not_before: Instant::now(),
        elected: false,
        has_held_off: false,
        holder: None,
    };
    shared.supervisor.task("the record of takeovers", takeovers::record(shared.clone()));
    shared.supervisor.task("the answers to challenges", standby::meet_challenges(shared.clone()));
    shared.supervisor.task("the election", campaign.run());
    shared.supervisor.task("the watchdog", watchdog(shared.clone(), Election(sender.clone())));
    Election(sender)
}

struct Campaign {
    shared: Arc<Shared>,
    key: String,
    value: Vec<u8>,
    lease: watch::Receiver<Option<LeaseId>>,
    orders: watch::Receiver<Orders>,
    done: Orders,
    not_before: Instant,
    /// The core has been told that this master holds the key.
    elected: bool,
    /// The key is free, and this master has already left it to a less loaded one for a while.
    has_held_off: bool,
    /// The other master that has the key, as last read.
    holder: Option<Holder>,
}

impl Campaign {
    async fn run(mut self) {
        let etcd = self.shared.backend().coordinator.clone();
        let mut trouble =
            self.shared.host.trouble(format!("take part in the election of {}", self.key));
        let mut verdict = None;
        loop {
            let seen = match self.pass(verdict.take()).await {
                Ok(seen) => seen,
                Err(error) => {
                    trouble.failed(error);
                    sleep(RETRY).await;
                    continue;
                }
            };
            trouble.succeeded();
            let holding_back = self.not_before > Instant::now();
            let lease = self.lease.borrow().filter(|_| !holding_back);
            let watched = async { Some(self.holder.as_mut()?.verdict(&self.shared, lease?).await) };
            tokio::select! {
                Some(reached) = watched => verdict = Some(reached),
                () = etcd.wait_change(&self.key, seen, POLL) => {}
                () = sleep_until(self.not_before), if holding_back => {}
                Ok(()) = self.orders.changed() => {}
                Ok(()) = self.lease.changed() => {}
            }
        }
    }

    /// Does what was asked, and campaigns if the key is free or there is a verdict on its holder.
    /// Returns the revision last seen.
    async fn pass(&mut self, verdict: Option<Verdict>) -> Result<Option<Revision>> {
        let shared = self.shared.clone();
        let (etcd, control) = (&shared.backend().coordinator, &shared.inbox.control);
        let orders = *self.orders.borrow_and_update();
        if orders.resignations != self.done.resignations {
            shared.candidate.store(false, Relaxed);
            etcd.delete_if(&self.key, &self.value).await?;
            self.done.resignations = orders.resignations;
            self.not_before = Instant::now() + HOLD_OFF;
        } else if let Some(verdict) = verdict {
            self.seize(verdict).await?;
        }

        let entry = etcd.get(&self.key).await?;
        let held = entry.as_ref().is_some_and(|entry| entry.value == self.value);
        shared.candidate.store(held, Relaxed);
        if let Some(probe) = orders.confirm.filter(|_| orders.confirm != self.done.confirm) {
            self.done.confirm = Some(probe);
            control.send(Input::KeyConfirmed { probe, held }).await;
        }
        // The reply to a campaign that won may have been lost.
        if !std::mem::replace(&mut self.elected, held) && held {
            control.send(Input::Elected).await;
        }
        self.watch(entry.clone().filter(|_| !held));
        match entry {
            Some(entry) => {
                self.has_held_off = false;
                Ok(Some(entry.revision))
            }
            None => self.campaign().await,
        }
    }

    fn watch(&mut self, anothers: Option<Entry>) {
        self.holder = match (self.holder.take(), anothers) {
            (Some(mut holder), Some(entry)) if holder.entry.value == entry.value => {
                holder.update(entry);
                Some(holder)
            }
            (_, entry) => entry.and_then(|entry| Holder::of(&self.shared, entry)),
        };
    }

    /// Of several standbys that try this, one succeeds. None does if the holder has met a challenge.
    async fn seize(&mut self, verdict: Verdict) -> Result<()> {
        let (Some(holder), Some(lease)) = (&self.holder, *self.lease.borrow()) else {
            return Ok(());
        };
        if !self.shared.leadership.borrow().leading {
            self.shared.takeovers.intend(Some(holder.info.name.clone()), Some(verdict));
        }
        self.shared.candidate.store(true, Relaxed);
        self.shared.backend().coordinator.replace(&holder.entry, &self.value, lease).await
    }

    async fn campaign(&mut self) -> Result<Option<Revision>> {
        let shared = self.shared.clone();
        let (backend, host) = (shared.backend(), &shared.host);
        let Some(lease) = *self.lease.borrow_and_update() else { return Ok(None) };
        if !shared.is_fit() || Instant::now() < self.not_before {
            return Ok(None);
        }
        // A leader whose key has vanished takes it back without delay.
        if !shared.leadership.borrow().leading {
            if timeout(POLL * 2, reach_journal_end(&shared)).await.is_err() {
                self.not_before = Instant::now() + Duration::from_millis(10);
                return Ok(None);
            }
            if host.partitions > 1 && !std::mem::replace(&mut self.has_held_off, true) {
                let preferred =
                    Spread::read(backend, host.partitions).await?.preferred(shared.number);
                if preferred.is_some_and(|preferred| preferred != host.me.id) {
                    self.not_before = Instant::now() + HOLD_OFF;
                    return Ok(None);
                }
            }
            let last = shared.leadership.borrow().leader.clone().filter(|it| it.id != host.me.id);
            shared.takeovers.intend(last.map(|last| last.name), None);
        }
        shared.candidate.store(true, Relaxed);
        match backend.coordinator.create(&self.key, &self.value, lease).await? {
            Created::Yes => {
                self.elected = true;
                shared.inbox.control.send(Input::Elected).await;
                // The key is no longer absent, so the next wait returns at once.
                Ok(None)
            }
            Created::Taken(entry) => {
                shared.candidate.store(false, Relaxed);
                self.watch(Some(entry.clone()));
                Ok(Some(entry.revision))
            }
        }
    }
}

/// A master that cannot get this far would only keep the key from one that can.
async fn reach_journal_end(shared: &Shared) {
    let end = shared.extent(&shared.backend().names.journal(shared.number)).await.end as i64;
    while !shared.has_caught_up() || shared.position() < end {
        sleep(Duration::from_millis(2)).await;
    }
}

/// Gives the key up when the scheduling thread is stuck, since the lease would live on without it.
///
/// It counts its own ticks and not the time, so that a process that was frozen and thawed as a
/// whole does not look stuck.
async fn watchdog(shared: Arc<Shared>, election: Election) {
    let (partition, limit) = (shared.number, shared.host.settings.watchdog);
    let tick = LONGEST_SLEEP * 2;
    let (mut rounds, mut silence) = (0, Duration::ZERO);
    loop {
        sleep(tick).await;
        let before = std::mem::replace(&mut rounds, shared.rounds.load(Relaxed));
        silence = if before == rounds { silence + tick } else { Duration::ZERO };
        let hung = silence >= limit;
        match (shared.hung.swap(hung, Relaxed), hung) {
            (false, true) => {
                tracing::error!(
                    partition,
                    "the scheduling loop is stuck; letting another master lead"
                );
                election.resign();
            }
            (true, false) => tracing::info!(partition, "the scheduling loop runs again"),
            _ => {}
        }
    }
}
