//! The leader's clock, as seen from here.
//!
//! It is kept as a distance from the monotonic clock, so a step of this machine's clock changes
//! nothing.

use std::collections::VecDeque;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use duely_service::{mono_us, now_us};

const WINDOW: usize = 16;
/// What drift may add to the errors of two samples before they prove a step.
const SLACK_US: i64 = 1_000;

pub(crate) struct Clock {
    ahead_of_mono: AtomicI64,
}

impl Default for Clock {
    fn default() -> Clock {
        Clock { ahead_of_mono: AtomicI64::new(now_us() - mono_us()) }
    }
}

impl Clock {
    pub fn now(&self) -> i64 {
        self.at(mono_us())
    }

    /// The leader's time at a monotonic instant.
    pub fn at(&self, mono: i64) -> i64 {
        mono.saturating_add(self.ahead_of_mono.load(Relaxed))
    }

    /// Follows this machine's clock, for a direct worker: its leader corrects the times.
    pub fn follow_own(&self) {
        let own = now_us() - mono_us();
        // The two readings are a moment apart, which must not make the time waver.
        if own.abs_diff(self.ahead_of_mono.load(Relaxed)) > SLACK_US.cast_unsigned() {
            self.ahead_of_mono.store(own, Relaxed);
        }
    }

    /// Takes in a pong, and returns how far this machine's clock is ahead of the leader's.
    pub fn observe(&self, samples: &mut Samples, sent: i64, leader: i64) -> i64 {
        let (received, wall) = (mono_us(), now_us());
        let own = wall - received;
        let distance = samples.add(sent, leader, received, own);
        self.ahead_of_mono.store(distance, Relaxed);
        own.saturating_sub(distance)
    }
}

#[derive(Clone, Copy)]
struct Sample {
    distance: i64,
    /// Half the round trip: the true distance is no further off than this.
    error: i64,
}

/// The latest pings to one leader.
#[derive(Default)]
pub(crate) struct Samples(VecDeque<Sample>);

impl Samples {
    /// Returns the best guess at the distance. `own` is that of this machine's clock.
    fn add(&mut self, sent: i64, leader: i64, received: i64, own: i64) -> i64 {
        let error = received.saturating_sub(sent).max(0) / 2;
        let new = Sample { distance: leader.saturating_sub(received - error), error };
        let apart = |a: i64, b: i64| a.saturating_sub(b).saturating_abs();
        // Samples that the new one contradicts are from before a step of the leader's clock.
        self.0.retain(|old| apart(old.distance, new.distance) <= old.error + error + SLACK_US);
        if self.0.len() == WINDOW {
            self.0.pop_front();
        }
        let best = self.0.iter().copied().filter(|old| old.error < error);
        let best = best.min_by_key(|old| old.error).unwrap_or(new);
        self.0.push_back(new);
        // A clock that the pings cannot fault is more precise than they are.
        if apart(own, best.distance) <= best.error { own } else { best.distance }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quickest_ping_decides_until_the_leader_steps() {
        let (mut samples, own) = (Samples::default(), 170_000_000);
        assert_eq!(samples.add(0, 1_009_000, 10_000, own), 1_004_000);
        assert_eq!(samples.add(20_000, 1_020_100, 20_200, own), 1_000_000);
        assert_eq!(samples.add(30_000, 1_079_000, 80_000, own), 1_000_000);
        assert_eq!(samples.add(90_000, -3_909_000, 92_000, own), -4_000_000);
    }

    #[test]
    fn a_clock_within_the_error_of_the_pings_is_trusted() {
        assert_eq!(Samples::default().add(0, 1_009_000, 10_000, 1_000_000), 1_000_000);
    }
}
