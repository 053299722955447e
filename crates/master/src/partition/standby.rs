//! Watches the holder of the leader key for the core's [`Vigil`], and meets others' challenges.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_backend::{Entry, LeaseId, Result};
use duely_core::{Contact, Duty, Lapse, Sight, Testimony, Verdict, Vigil};
use duely_proto::wire::MasterInfo;
use duely_service::mono_us;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{RETRY, Shared};
use crate::api::Sentry;

/// How long Kafka and etcd have for their answers.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a master that could not lead looks whether it now can.
const UNTIL_FIT: Duration = Duration::from_millis(10);
/// A watch can go quiet, so it is made anew this often.
const REWATCH: Duration = Duration::from_secs(10);

/// Another master's hold on the key.
pub(super) struct Holder {
    pub entry: Entry,
    pub info: MasterInfo,
    vigil: Vigil,
    contact: watch::Receiver<Contact>,
    _sentry: Option<Arc<Sentry>>,
}

impl Holder {
    /// `None` if only the lease can tell.
    pub fn of(shared: &Shared, entry: Entry) -> Option<Holder> {
        let (host, info) = (&shared.host, MasterInfo::decode(&entry.value[..]).ok()?);
        let (contact, _sentry) = if (&info.name, &info.address) == (&host.me.name, &host.me.address)
        {
            (watch::channel(Contact { answers: 0, lapse: Some(Lapse::Replaced) }).1, None)
        } else if host.me.tls && !info.tls {
            // A master with TLS sends nothing in the clear.
            return None;
        } else {
            let sentry = host.sentries.post(&info, &host.settings.api, &shared.supervisor);
            (sentry.contact.clone(), Some(sentry))
        };
        Some(Holder { entry, vigil: Vigil::over(&info), info, contact, _sentry })
    }

    /// The key has been read again, and has the same holder.
    pub fn update(&mut self, entry: Entry) {
        if entry.revision != self.entry.revision {
            self.vigil.key_rewritten();
        }
        self.entry = entry;
    }

    /// Returns when this master should take the key. It is safe to cancel.
    pub async fn verdict(&mut self, shared: &Shared, lease: LeaseId) -> Verdict {
        loop {
            let sight = self.sight(shared);
            let is_unanswered = sight.contact.lapse == Some(Lapse::Unanswered);
            shared.unanswering.store(if is_unanswered { self.info.id } else { 0 }, Relaxed);
            match self.vigil.look(sight) {
                Duty::Rest => self.lapse_changed().await,
                Duty::Wait(wait) => {
                    let _ = timeout(Duration::from_micros(wait as u64), self.lapse_changed()).await;
                }
                _ if !shared.is_fit() || !shared.has_caught_up() => sleep(UNTIL_FIT).await,
                Duty::Challenge => {
                    let (backend, id) = (shared.backend(), self.info.id.to_string());
                    let key = backend.names.challenge(shared.number);
                    let put = backend.coordinator.put(&key, id.as_bytes(), lease).await;
                    self.vigil.challenged(mono_us(), put.is_err());
                }
                Duty::Check => {
                    let testimony = timeout(PATIENCE, self.testimony(shared)).await;
                    let sight = self.sight(shared);
                    let testimony = testimony.ok().and_then(Result::ok);
                    if let Some(verdict) = self.vigil.judge(sight, testimony) {
                        return verdict;
                    }
                }
            }
        }
    }

    fn sight(&mut self, shared: &Shared) -> Sight {
        let (contact, position) = (*self.contact.borrow_and_update(), shared.position());
        Sight { now: mono_us(), contact, position, moved: shared.journal_moved.load(Relaxed) }
    }

    async fn lapse_changed(&mut self) {
        if self.contact.changed().await.is_err() {
            std::future::pending().await
        }
    }

    async fn testimony(&self, shared: &Shared) -> Result<Testimony> {
        let (backend, lease) = (shared.backend(), self.entry.lease);
        let journal = backend.names.journal(shared.number);
        let (extent, unrenewed) = tokio::try_join!(
            backend.topics.offsets(&journal),
            backend.coordinator.unrenewed_for(lease)
        )?;
        let lease_is_overdue = unrenewed >= Duration::from_secs(1);
        Ok(Testimony { journal_end: extent.end as i64, lease_is_overdue })
    }
}

/// Shows a standby that cannot connect to this master that it lives, by writing its key again.
pub(super) async fn meet_challenges(shared: Arc<Shared>) {
    let (etcd, names) = (&shared.backend().coordinator, &shared.backend().names);
    let (key, id) = (names.challenge(shared.number), shared.host.me.id.to_string());
    let (leader_key, me) = (names.leader(shared.number), shared.host.me.encode_to_vec());
    let mut seen = None;
    loop {
        let pass = async {
            let (challenge, held) = tokio::try_join!(etcd.get(&key), etcd.get(&leader_key))?;
            let revision = challenge.as_ref().map(|challenge| challenge.revision);
            if revision != seen
                && challenge.is_some_and(|challenge| challenge.value == id)
                && let Some(held) = held.filter(|held| held.value == me)
            {
                etcd.replace(&held, &me, held.lease).await?;
                let partition = shared.number;
                tracing::warn!(partition, "a standby cannot connect to this master's address");
            }
            Result::<_>::Ok(revision)
        };
        // The election tells of trouble with etcd.
        match pass.await {
            Ok(revision) => {
                seen = revision;
                etcd.wait_change(&key, seen, REWATCH).await;
            }
            Err(_) => sleep(RETRY).await,
        }
    }
}
