//! When etcd or a leader last heard from the worker, and how long that lets an attempt run.

use duely_proto::limits::MIN_LOST_AFTER_US;
use duely_proto::time::{MILLI, SECOND};

/// The least time left for killing an attempt before anyone may replace it.
pub(crate) const MARGIN: i64 = 500 * MILLI;
/// A silence that no job's `lost_after` minds.
pub const SAFE_SILENCE: i64 = MIN_LOST_AFTER_US - MARGIN;
/// A time before every other, which sums do not overflow.
pub(crate) const NEVER: i64 = i64::MIN / 4;

/// How long the worker may go unheard while it runs an attempt with this `lost_after`.
pub fn max_silence(lost_after: i64) -> i64 {
    let lost_after = lost_after.clamp(MIN_LOST_AFTER_US, i64::MAX / 4);
    lost_after - (lost_after / 8).clamp(MARGIN, 2 * SECOND)
}

/// How recently the worker is known to have been alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Liveness {
    /// When the latest request was sent that etcd or a leader acknowledged.
    pub(crate) heard: i64,
    /// From when the lease, and any lock under it, is in doubt.
    pub(crate) lease_until: i64,
}

impl Default for Liveness {
    fn default() -> Liveness {
        Liveness { heard: NEVER, lease_until: NEVER }
    }
}

impl Liveness {
    /// The instant from which an attempt must neither start nor go on.
    pub fn deadline(&self, lost_after_us: i64, locked: bool) -> i64 {
        let deadline = self.heard + max_silence(lost_after_us);
        if locked { deadline.min(self.lease_until) } else { deadline }
    }
}
