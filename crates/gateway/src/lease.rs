//! When the worker's lease is renewed, and when the keys under it are checked.
//!
//! A renewal is a sign of the worker's life. So it begins only as a heartbeat arrives, and its ack
//! names that heartbeat.

use duely_proto::time::{MILLI, SECOND};

/// Long enough for a worker to notice a silent master, and to have another renew its locks.
pub const LEASE_TTL: i64 = 7 * SECOND;
/// Leaves the time to stop a handler before its lock can expire.
pub(crate) const MAX_LOCK_SILENCE: i64 = LEASE_TTL - 500 * MILLI;
/// For a worker that runs nothing, and whose leader answers.
const IDLE_RENEWAL: i64 = 1_900 * MILLI;
/// A lock is taken only this soon after a renewal, so that its attempt has time to run.
const FRESH_FOR: i64 = 3 * SECOND;
/// Finds a key that someone has deleted, or that an earlier gateway left behind.
const CHECK_EVERY: i64 = 30 * SECOND;

/// A heartbeat, and when it arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heard {
    pub id: u64,
    pub at: i64,
}

/// What a heartbeat finds.
#[derive(Clone, Copy)]
pub(crate) struct Situation {
    pub runs_attempts: bool,
    pub has_locks: bool,
    /// The leader has acknowledged the heartbeat before.
    pub leader_answers: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Lease {
    /// The renewal under way, and whether it checks the keys.
    renewing: Option<(Heard, bool)>,
    /// When the last renewal that succeeded began, and the last one of those with a check.
    renewed: Option<i64>,
    checked: Option<i64>,
}

impl Lease {
    /// Begins a renewal if one is due, and says whether it must check the keys.
    pub fn begin_renewal(&mut self, beat: Heard, situation: Situation) -> Option<bool> {
        let Situation { runs_attempts, has_locks, leader_answers } = situation;
        let is_older = |time: Option<i64>, span| time.is_none_or(|at| beat.at - at >= span);
        // The leader looks only at the key, so without the leader nothing less is a sign of life.
        let check_keys = has_locks
            || (runs_attempts && !leader_answers)
            || is_older(self.checked, CHECK_EVERY)
            || !self.is_fresh(beat.at);
        let is_due =
            check_keys || runs_attempts || !leader_answers || is_older(self.renewed, IDLE_RENEWAL);
        (is_due && self.renewing.is_none()).then(|| self.renewing.insert((beat, check_keys)).1)
    }

    /// Gives the heartbeat that the renewal was for.
    pub fn end_renewal(&mut self, has_succeeded: bool) -> Option<Heard> {
        let (beat, checked_keys) = self.renewing.take()?;
        if has_succeeded {
            self.renewed = Some(beat.at);
            self.checked = checked_keys.then_some(beat.at).or(self.checked);
        }
        Some(beat)
    }

    pub fn is_fresh(&self, now: i64) -> bool {
        self.renewed.is_some_and(|at| now - at < FRESH_FOR)
    }

    pub fn check_soon(&mut self) {
        self.checked = None;
    }
}
