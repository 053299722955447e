//! Leases and keys in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Notify;

use crate::coordinator::{contends_for, lock_key};
use crate::{
    Coordinator, Created, Entry, Error, LeaseId, Lock, Renewal, Result, Revision, deadline, lock,
};

/// Leases expire when someone looks, so nothing runs in the background.
#[derive(Default)]
pub(crate) struct MemoryCoordinator {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    keys: BTreeMap<String, Entry>,
    leases: HashMap<LeaseId, Lease>,
    /// Each lease, by when it expires.
    expiries: BTreeSet<(Instant, LeaseId)>,
    /// The last revision or lease id given out.
    counter: i64,
}

struct Lease {
    ttl: Duration,
    expires: Instant,
    keys: BTreeSet<String>,
}

impl State {
    fn begin(&mut self, id: LeaseId, ttl: Duration) {
        // The same minimum as etcd's, which callers count on when they pace their renewals.
        let ttl = ttl.max(Duration::from_secs(2));
        let expires = deadline(ttl);
        self.leases.insert(id, Lease { ttl, expires, keys: BTreeSet::new() });
        self.expiries.insert((expires, id));
    }

    fn end(&mut self, id: LeaseId) {
        let Some(lease) = self.leases.remove(&id) else { return };
        self.expiries.remove(&(lease.expires, id));
        lease.keys.iter().for_each(|key| self.delete(key));
    }

    fn delete(&mut self, key: &str) {
        if let Some(lease) = self.keys.remove(key).and_then(|it| self.leases.get_mut(&it.lease)) {
            lease.keys.remove(key);
        }
    }

    fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let from = self.keys.range(prefix.to_owned()..).map(|(_, entry)| entry);
        from.take_while(move |entry| entry.key.starts_with(prefix))
    }
}

impl MemoryCoordinator {
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        let now = Instant::now();
        while let Some(&(_, id)) = state.expiries.first().filter(|(expires, _)| *expires <= now) {
            state.end(id);
        }
        state
    }

    fn write(&self, state: &mut State, key: &str, value: &[u8], lease: LeaseId) -> Result<()> {
        if !state.leases.contains_key(&lease) {
            return Err(Error::LeaseGone);
        }
        state.delete(key);
        state.leases.entry(lease).and_modify(|lease| lease.keys.extend([key.into()]));
        state.counter += 1;
        let (value, revision) = (Bytes::copy_from_slice(value), Revision(state.counter));
        state.keys.insert(key.into(), Entry { key: key.into(), value, lease, revision });
        self.changed.notify_waiters();
        Ok(())
    }
}

#[async_trait]
impl Coordinator for MemoryCoordinator {
    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let mut state = self.state();
        state.counter += 1;
        let id = LeaseId(state.counter);
        state.begin(id, ttl);
        Ok(id)
    }

    async fn grant_as(&self, lease: LeaseId, ttl: Duration) -> Result<()> {
        let mut state = self.state();
        if !state.leases.contains_key(&lease) {
            state.begin(lease, ttl);
        }
        Ok(())
    }

    async fn keys_under(&self, lease: LeaseId) -> Result<Vec<String>> {
        Ok(self.state().leases.get(&lease).into_iter().flat_map(|it| &it.keys).cloned().collect())
    }

    async fn renew(&self, id: LeaseId) -> Renewal {
        let State { leases, expiries, .. } = &mut *self.state();
        let Some(lease) = leases.get_mut(&id) else { return Renewal::Gone };
        expiries.remove(&(lease.expires, id));
        lease.expires = deadline(lease.ttl);
        expiries.insert((lease.expires, id));
        Renewal::Alive
    }

    async fn unrenewed_for(&self, lease: LeaseId) -> Result<Duration> {
        let state = self.state();
        let lease = state.leases.get(&lease).ok_or(Error::LeaseGone)?;
        Ok(lease.ttl.saturating_sub(lease.expires.saturating_duration_since(Instant::now())))
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.state().end(lease);
        self.changed.notify_waiters();
        Ok(())
    }

    async fn put(&self, key: &str, value: &[u8], lease: LeaseId) -> Result<()> {
        self.write(&mut self.state(), key, value, lease)
    }

    async fn create(&self, key: &str, value: &[u8], lease: LeaseId) -> Result<Created> {
        let mut state = self.state();
        match state.keys.get(key) {
            Some(holder) if holder.lease == lease && holder.value == value => Ok(Created::Yes),
            Some(holder) => Ok(Created::Taken(holder.clone())),
            None => self.write(&mut state, key, value, lease).map(|()| Created::Yes),
        }
    }

    async fn replace(&self, seen: &Entry, value: &[u8], lease: LeaseId) -> Result<()> {
        let mut state = self.state();
        match state.keys.get(&seen.key) == Some(seen) {
            true => self.write(&mut state, &seen.key, value, lease),
            false => Ok(()),
        }
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.state().keys.get(key).cloned())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        Ok(self.state().with_prefix(prefix).cloned().collect())
    }

    async fn delete_if(&self, key: &str, value: &[u8]) -> Result<bool> {
        let mut state = self.state();
        let holds = state.keys.get(key).is_some_and(|entry| entry.value == value);
        if holds {
            state.delete(key);
            self.changed.notify_waiters();
        }
        Ok(holds)
    }

    async fn wait_change(&self, key: &str, seen: Option<Revision>, timeout: Duration) {
        let end = deadline(timeout);
        while Instant::now() < end {
            let changed = self.changed.notified();
            let look_again = {
                let state = self.state();
                let entry = state.keys.get(key);
                if entry.map(|entry| entry.revision) != seen {
                    return;
                }
                let lease = entry.and_then(|entry| state.leases.get(&entry.lease));
                lease.map_or(end, |lease| lease.expires.min(end))
            };
            let _ = tokio::time::timeout_at(look_again.into(), changed).await;
        }
    }

    async fn try_lock(&self, name: &str, owner: &str, lease: LeaseId) -> Result<Lock> {
        let mut state = self.state();
        let prefix = format!("{name}/");
        let holder =
            state.with_prefix(&prefix).find(|entry| contends_for(name, &entry.key)).cloned();
        match holder {
            Some(holder) if holder.lease == lease && holder.value == owner => Ok(Lock::Held),
            Some(holder) if state.leases.contains_key(&lease) => Ok(Lock::Busy(holder)),
            _ => {
                self.write(&mut state, &lock_key(name, lease), owner.as_bytes(), lease)?;
                Ok(Lock::Held)
            }
        }
    }

    fn outage(&self) -> Option<String> {
        None
    }
}
