//! A lock that a handler takes while it runs.

use duely_proto::limits;

use super::Failure;
use crate::attempt::{Attempt, Uplink};
use crate::direct::HeldLock;

/// A named lock, from [`Context::lock`](crate::Context::lock).
///
/// It is released when this is dropped, and at the latest when the attempt ends.
#[derive(Debug)]
#[must_use = "the lock is released as soon as this is dropped"]
pub struct LockGuard(HeldLock);

impl LockGuard {
    pub(super) async fn take(attempt: &Attempt, name: &str) -> Result<LockGuard, Failure> {
        if !(1..=limits::KEY).contains(&name.len()) {
            let (limit, length) = (limits::KEY, name.len());
            return Err(Failure::permanent(format!(
                "a lock's name must have 1 to {limit} bytes, not {length}"
            )));
        }
        if let Uplink::Test(test) = &attempt.uplink {
            return Ok(LockGuard(HeldLock::uncontended(test.next_fencing_token())));
        }
        let Uplink::Direct(uplink) = &attempt.uplink else {
            // It may be retried, since direct workers can serve the same queue.
            return Err(Failure::new(format!(
                "cannot take the lock {name:?}: only a direct worker has named locks, so start \
                 this one with --server in place of --kafka and --etcd, or give the job a `lock`"
            )));
        };
        attempt.unless_stopped(uplink.lock(name)).await.map(LockGuard)
    }

    /// A number that rises with each holder. Have the guarded store refuse lower ones.
    pub fn fencing_token(&self) -> u64 {
        self.0.fencing_token
    }

    /// Releases the lock, as dropping it does.
    pub fn release(self) {}
}
