//! A token bucket, for gates that allow so many starts in a span of time.

use crate::ahead::MOST_AHEAD;
use crate::time::{Span, Time};

/// This much of a rate's allowance can build up, to cover the way from offer to grant.
const BURST: Span = Span::millis(50);
const NANOS_A_MICRO: i64 = 1_000;

/// When a bucket's next start is paid for. It is in nanoseconds, so that a high rate stays exact.
#[derive(Clone, Copy)]
pub(super) struct PaidUntil(i64);

/// A bucket as it stands at one moment. Its times are in nanoseconds.
pub(super) struct Bucket {
    now: i64,
    interval: i64,
    burst: i64,
    paid: i64,
}

fn nanos(micros: i64) -> i64 {
    micros.saturating_mul(NANOS_A_MICRO)
}

impl Bucket {
    /// Without `paid` it goes on from the last start, so that a failover allows no extra burst.
    pub fn new(count: u32, per: Span, last: Time, paid: Option<PaidUntil>, now: Time) -> Bucket {
        // The last start may have been decided ahead. One further off is from before the clock
        // stepped back.
        let latest = if last <= now + MOST_AHEAD { last.max(now) } else { now };
        let (now, interval) = (nanos(now.0), (nanos(per.0) / i64::from(count.max(1))).max(1));
        let paid = paid.map_or(nanos(last.0).saturating_add(interval), |paid| paid.0);
        let paid = paid.min(nanos(latest.0).saturating_add(interval));
        Bucket { now, interval, burst: (nanos(BURST.0) / interval).max(1), paid }
    }

    pub fn paid(&self) -> PaidUntil {
        PaidUntil(self.paid)
    }

    pub fn tokens(&self) -> usize {
        let Bucket { now, interval, burst, paid } = *self;
        if now < paid { 0 } else { ((now - paid) / interval + 1).min(burst) as usize }
    }

    pub fn spend(self) -> PaidUntil {
        let Bucket { now, interval, burst, paid } = self;
        PaidUntil(paid.max(now - (burst - 1) * interval).saturating_add(interval))
    }

    /// When there will be a token beyond the `taken` ones; `None` if the bucket holds no more.
    pub fn next_token(&self, taken: usize) -> Option<Time> {
        let at = || self.paid.saturating_add(taken as i64 * self.interval) / NANOS_A_MICRO + 1;
        ((taken as i64) < self.burst).then(|| Time(at()))
    }
}
