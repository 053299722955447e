//! Leases and keys in memory.

use std::collections::{BTreeMap, HashMap};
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
    /// The last revision or lease id given out.
    counter: i64,
}

struct Lease {
    ttl: Duration,
    expires: Instant,
}

impl State {
    fn end(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        self.keys.retain(|_, entry| entry.lease != lease);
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
        while let Some((&id, _)) = state.leases.iter().find(|(_, lease)| lease.expires <= now) {
            state.end(id);
        }
        state
    }

    fn write(&self, state: &mut State, key: &str, value: &[u8], lease: LeaseId) -> Result<()> {
        if !state.leases.contains_key(&lease) {
            return Err(Error::LeaseGone);
        }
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
        // The same minimum as etcd's, which callers count on when they pace their renewals.
        let ttl = ttl.max(Duration::from_secs(2));
        let mut state = self.state();
        state.counter += 1;
        let id = LeaseId(state.counter);
        state.leases.insert(id, Lease { ttl, expires: deadline(ttl) });
        Ok(id)
    }

    async fn renew(&self, lease: LeaseId) -> Renewal {
        let mut state = self.state();
        let Some(lease) = state.leases.get_mut(&lease) else { return Renewal::Gone };
        lease.expires = deadline(lease.ttl);
        Renewal::Alive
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
            state.keys.remove(key);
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
