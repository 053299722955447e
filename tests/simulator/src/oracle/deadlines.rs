//! A handler is stopped at its timeout or stall and killed after its grace: not before, not after.

use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Ending, Grant};

/// The grace of an attempt that may soon be replaced, or has broken a limit.
const SHORT_GRACE: i64 = 100 * MILLI;
const ABANDON_AFTER: i64 = 2 * SECOND;

/// When something happens to a handler.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at: i64,
    /// Its worker's freeze ends just now, so anything may be late.
    pub is_thawing: bool,
}

/// One handler's deadlines, in true time, worked out apart from the ledger's timers.
#[derive(Debug)]
pub struct Deadlines {
    stall_timeout: Option<i64>,
    grace: i64,
    times_out: Option<i64>,
    /// While the handler only waits for steps: what is left of its timeout.
    time_left: Option<i64>,
    stalls: Option<i64>,
    kill: Option<i64>,
    abandon: Option<i64>,
}

impl Deadlines {
    pub fn new(now: i64, grant: &Grant, grace: i64) -> Deadlines {
        let [timeout, stall_timeout] =
            [grant.timeout_us, grant.stall_timeout_us].map(|span| (span > 0).then_some(span));
        let [times_out, stalls] = [timeout, stall_timeout].map(|span| Some(now + span?));
        Deadlines {
            stall_timeout,
            grace,
            times_out,
            time_left: None,
            stalls,
            kill: None,
            abandon: None,
        }
    }

    pub fn check_not_overdue(&self, now: Moment) {
        let first_limit = self.times_out.into_iter().chain(self.stalls).min();
        let next = self.abandon.or(self.kill).or(first_limit);
        let is_on_time = next.is_none_or(|deadline| now.at <= deadline) || now.is_thawing;
        check!(is_on_time, "stopped-on-time", "at {}, a handler is past {self:?}", now.at);
    }

    fn check_due(&self, now: Moment, deadline: Option<i64>, what: &str) {
        self.check_not_overdue(now);
        let is_due = deadline.is_some_and(|deadline| now.at >= deadline);
        check!(is_due, "stopped-on-time", "at {}, a handler is {what} ahead of {self:?}", now.at);
    }

    pub fn was_active(&mut self, now: Moment) {
        self.check_not_overdue(now);
        self.stalls = self.stall_timeout.map(|span| now.at + span);
    }

    /// True if its timeout stood still until now, and goes on.
    pub fn set_idle(&mut self, now: Moment, is_idle: bool) -> bool {
        self.check_not_overdue(now);
        if is_idle {
            self.time_left = self.time_left.or(self.times_out.take().map(|at| at - now.at));
            return false;
        }
        let resumed = self.time_left.take().map(|left| now.at + left.max(0));
        self.times_out = self.times_out.or(resumed);
        resumed.is_some()
    }

    /// Its timers say that it has timed out or stalled.
    pub fn passed_a_limit(&mut self, now: Moment, ending: Ending) {
        let limit = if ending == Ending::TimedOut { self.times_out } else { self.stalls };
        self.check_due(now, limit, "stopped");
        self.was_asked_to_stop(now, ending);
    }

    pub fn was_asked_to_stop(&mut self, now: Moment, ending: Ending) {
        self.check_not_overdue(now);
        let is_urgent = matches!(ending, Ending::Lost | Ending::Failed);
        let kill = now.at + if is_urgent { SHORT_GRACE } else { self.grace };
        self.kill = Some(self.kill.map_or(kill, |earlier| earlier.min(kill)));
    }

    pub fn was_killed(&mut self, now: Moment) {
        self.check_due(now, self.kill, "killed");
        self.abandon = Some(now.at + ABANDON_AFTER);
    }

    pub fn was_abandoned(&self, now: Moment) {
        self.check_due(now, self.abandon, "abandoned");
    }
}
