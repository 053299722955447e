//! The worker's signs of life, and how long they let an attempt run.

use duely_proto::limits::MIN_LOST_AFTER_US;
use duely_proto::time::{MILLI, SECOND};

/// The least time left for killing an attempt before anyone may replace it.
pub(crate) const MARGIN: i64 = 500 * MILLI;
/// A silence that no job's `lost_after` minds.
pub(crate) const HARMLESS: i64 = MIN_LOST_AFTER_US - MARGIN;
/// A time before every other, which sums do not overflow.
pub(crate) const NEVER: i64 = i64::MIN / 4;

/// How long the worker may go unheard while it runs an attempt with this `lost_after`.
pub(crate) fn patience(lost_after: i64) -> i64 {
    let lost_after = lost_after.clamp(MIN_LOST_AFTER_US, i64::MAX / 4);
    lost_after - (lost_after / 8).clamp(MARGIN, 2 * SECOND)
}

/// What the worker can prove about its own life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signs {
    /// When the latest request was sent that etcd or a leader acknowledged.
    pub(crate) heard: i64,
    /// From when the lease, and any lock under it, is in doubt.
    pub(crate) lease_until: i64,
}

impl Default for Signs {
    fn default() -> Signs {
        Signs { heard: NEVER, lease_until: NEVER }
    }
}

impl Signs {
    /// The instant from which an attempt must neither start nor go on.
    pub fn deadline(&self, lost_after_us: i64, locked: bool) -> i64 {
        let deadline = self.heard + patience(lost_after_us);
        if locked { deadline.min(self.lease_until) } else { deadline }
    }
}
