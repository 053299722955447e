//! Leases, and the keys and locks that live under them.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Error, Problem, Result};

/// A lease. It displays in hexadecimal, as `etcdctl` shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LeaseId(pub i64);

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// A point in the coordinator's history. It starts again when etcd is wiped, so it is no fence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub i64);

/// A key and its value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The whole key, prefix included.
    pub key: String,
    /// The value.
    pub value: Bytes,
    /// The lease that it lives under; 0 for a key that someone put without one.
    pub lease: LeaseId,
    /// When it was last written.
    pub revision: Revision,
}

/// What came of renewing a lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// It lasts at least its TTL from when the call *began*.
    Alive,
    /// It has expired or was revoked, and its keys are gone. Grant another.
    Gone,
    /// No answer came in time, so nothing is known.
    Unreachable,
}

/// What came of [`Coordinator::create`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Created {
    /// The key holds the caller's value, under the caller's lease.
    Yes,
    /// Someone else has the key.
    Taken(Entry),
}

/// What came of [`Coordinator::try_lock`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lock {
    /// The caller holds the lock until it unlocks or its lease ends.
    Held,
    /// Someone else holds it. The entry is the holder's key, fit for
    /// [`wait_change`](Coordinator::wait_change), and its value is the holder's `owner`.
    Busy(Entry),
}

/// The key of one contender for a lock, by etcd's convention.
pub(crate) fn lock_key(name: &str, lease: LeaseId) -> String {
    format!("{name}/{lease}")
}

/// Whether `key` contends for the lock `name`, and not for one whose name extends it.
pub(crate) fn contends_for(name: &str, key: &str) -> bool {
    let rest = key.strip_prefix(name).and_then(|rest| rest.strip_prefix('/'));
    rest.is_some_and(|rest| !rest.contains('/'))
}

/// A small, linearizable store of keys that vanish with their lease.
///
/// A call tries each endpoint for up to a second or two, then fails with
/// [`Error::Unavailable`]. A write may have happened all the same, so
/// every write is safe to repeat. A write under a dead lease fails with
/// [`Error::LeaseGone`].
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// Starts a lease. etcd rounds `ttl` up to whole seconds, and to 2 s at least.
    async fn grant(&self, ttl: Duration) -> Result<LeaseId>;

    /// Starts a lease with this id, unless there is one. Either way it lasts at least its TTL from
    /// when it was last found to be gone. Only direct workers need this.
    async fn grant_as(&self, lease: LeaseId, _ttl: Duration) -> Result<()> {
        Err(Error::Invalid(format!("this coordinator cannot grant the lease {lease} by its id")))
    }

    /// The keys that live under the lease. Only direct workers need this.
    async fn keys_under(&self, lease: LeaseId) -> Result<Vec<String>> {
        Err(Error::Invalid(format!("this coordinator cannot list the keys of the lease {lease}")))
    }

    /// Restarts the lease's TTL. Returns within a second.
    async fn renew(&self, lease: LeaseId) -> Renewal;

    /// The least time for which the lease has gone without a renewal. etcd tells whole seconds.
    async fn unrenewed_for(&self, lease: LeaseId) -> Result<Duration>;

    /// Ends the lease and deletes its keys. A lease that has already ended is no error.
    async fn revoke(&self, lease: LeaseId) -> Result<()>;

    /// Sets the key, under the lease. A try that a stalled member held back may land later, so
    /// keep to one value for a key and a lease, or check the key again.
    async fn put(&self, key: &str, value: &[u8], lease: LeaseId) -> Result<()>;

    /// Sets the key, under the lease, only if it is absent. Finding the same value under the same
    /// lease counts as having created it.
    async fn create(&self, key: &str, value: &[u8], lease: LeaseId) -> Result<Created>;

    /// Sets the entry's key, under the lease, only if it has not been written since. It does not
    /// say whether it did, which a repeated try could not tell: [`get`](Self::get) the key.
    async fn replace(&self, seen: &Entry, value: &[u8], lease: LeaseId) -> Result<()>;

    /// The key as it is now.
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// The keys that start with `prefix` as they are now, in order.
    async fn list(&self, prefix: &str) -> Result<Vec<Entry>>;

    /// Deletes the key only if it holds `value`, and says whether it did.
    async fn delete_if(&self, key: &str, value: &[u8]) -> Result<bool>;

    /// Waits until the key is no longer as the caller saw it: written at revision `seen`, or
    /// absent for `None`. A change since the caller looked returns at once.
    ///
    /// This is a hint. It also returns at `timeout`, and once an outage is noticed, so
    /// [`get`](Self::get) the key afterwards. It is safe to call in a loop, and to cancel.
    async fn wait_change(&self, key: &str, seen: Option<Revision>, timeout: Duration);

    /// Takes the lock called `name` if it is free, and leaves nothing behind if it is not.
    ///
    /// It excludes `etcdctl lock` and etcd's client libraries. `owner` tells apart holders that
    /// share a lease, and says who holds the lock: use an attempt's id. Asking again with the same
    /// owner and lease gives [`Lock::Held`] again. Locks `a` and `a/b` are unrelated.
    async fn try_lock(&self, name: &str, owner: &str, lease: LeaseId) -> Result<Lock>;

    /// Frees the lock if this owner holds it under this lease. Call it also after a `try_lock`
    /// that failed, since that may have taken the lock.
    async fn unlock(&self, name: &str, owner: &str, lease: LeaseId) -> Result<()> {
        self.delete_if(&lock_key(name, lease), owner.as_bytes()).await.map(drop)
    }

    /// Why the service cannot be used, as last observed, if it cannot. Makes no request.
    fn outage(&self) -> Option<String>;

    /// What is wrong although the service answers. Makes no request.
    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }
}
