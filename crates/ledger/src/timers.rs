//! When one attempt is stopped, killed and given up.
//!
//! ```text
//!  started ─▶ asked to stop ─(grace)─▶ killed ─(2 s)─▶ abandoned
//!             by the ledger, its timeout or a stall
//! ```
//!
//! These are apart from the [`Ledger`](crate::Ledger), so that output and starts, which happen on
//! the handlers' threads, need not pass through its loop.

use duely_proto::direct::Start;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Ending, Grant};

use crate::Liveness;

/// The grace of an attempt that may soon be replaced, or has broken a limit. It is shorter than the
/// margin that [`Liveness::deadline`] leaves.
const SHORT_GRACE: i64 = 100 * MILLI;
/// How long a killed handler gets to end.
const ABANDON_AFTER: i64 = 2 * SECOND;
const NO_DEADLINE: i64 = i64::MAX;

/// What the caller must do to the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerAction {
    /// It has timed out or stalled: ask it to end.
    Stop,
    /// Its grace is over: make it end.
    Kill,
    /// It cannot be ended: report the attempt's end without it.
    Abandon,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Working,
    Stopping { kill_at: i64 },
    Killed { abandon_at: i64 },
    Abandoned,
}

/// One attempt's deadlines. `last_activity` is always when its handler last wrote output, progress
/// or a checkpoint.
#[derive(Clone, Debug)]
pub struct AttemptTimers {
    timeout: i64,
    stall_timeout: i64,
    lost_after: i64,
    locked: bool,
    kill_grace: i64,
    started: Option<i64>,
    /// While the handler only waits for steps: since when, and how long it keeps its slot.
    idle: Option<(i64, i64)>,
    /// How long it was idle before that.
    was_idle: i64,
    /// The first reason to stop.
    stop: Option<Ending>,
    stage: Stage,
}

impl AttemptTimers {
    pub fn new(grant: &Grant, kill_grace: i64) -> AttemptTimers {
        AttemptTimers {
            timeout: grant.timeout_us,
            stall_timeout: grant.stall_timeout_us,
            lost_after: grant.lost_after_us,
            locked: !grant.lock.is_empty(),
            kill_grace,
            started: None,
            idle: None,
            was_idle: 0,
            stop: None,
            stage: Stage::Working,
        }
    }

    /// For an attempt of a direct worker, which begins with [`start_before`](Self::start_before).
    pub fn direct(start: &Start, kill_grace: i64) -> AttemptTimers {
        let Start { timeout_us, stall_timeout_us, .. } = *start;
        AttemptTimers::new(&Grant { timeout_us, stall_timeout_us, ..Grant::default() }, kill_grace)
    }

    /// Whether the handler may start now. The worker may have been frozen since the grant.
    pub fn start(&mut self, now: i64, liveness: Liveness) -> bool {
        self.start_before(now, liveness.deadline(self.lost_after, self.locked))
    }

    /// Like [`start`](Self::start), with a deadline from either kind of liveness.
    pub fn start_before(&mut self, now: i64, deadline: i64) -> bool {
        if now >= deadline {
            self.stop(now, Ending::Lost);
        }
        if self.stop.is_none() {
            self.started.get_or_insert(now);
        }
        self.stop.is_none()
    }

    /// The handler has been asked to end. A later call can only shorten its grace.
    pub fn stop(&mut self, now: i64, ending: Ending) {
        self.stop.get_or_insert(ending);
        let is_urgent = matches!(ending, Ending::Lost | Ending::Failed);
        let until = now.saturating_add(if is_urgent { SHORT_GRACE } else { self.kill_grace });
        match &mut self.stage {
            Stage::Working => self.stage = Stage::Stopping { kill_at: until },
            Stage::Stopping { kill_at } => *kill_at = until.min(*kill_at),
            Stage::Killed { .. } | Stage::Abandoned => {}
        }
    }

    /// The handler has ended, so neither its timeout nor a stall can stop the attempt any more.
    pub fn lift_limits(&mut self) {
        (self.timeout, self.stall_timeout) = (0, 0);
    }

    /// Takes [`StepTracker::linger`](crate::StepTracker::linger) after each change to the steps.
    /// The timeout stands still while the handler is idle.
    pub fn set_idle(&mut self, now: i64, linger: Option<i64>) {
        let since = self.idle.map_or(now, |(since, _)| since);
        if linger.is_none() {
            self.was_idle += now - since;
        }
        self.idle = linger.map(|linger| (since, linger));
    }

    /// When the caller must [`stop`](Self::stop) the attempt with [`Ending::Suspended`], if it is
    /// still idle then. [`poll`](Self::poll) does not: only the caller knows that the handler is
    /// not between two steps.
    pub fn suspend_at(&self) -> Option<i64> {
        let (since, linger) = self.idle.filter(|_| self.stop.is_none())?;
        Some(since.saturating_add(linger))
    }

    /// When [`poll`](Self::poll) next has something to do, if ever.
    pub fn next_wake(&self, last_activity: i64) -> Option<i64> {
        let wake = match self.stage {
            Stage::Working => self.first_limit(last_activity).0,
            Stage::Stopping { kill_at } => kill_at,
            Stage::Killed { abandon_at } => abandon_at,
            Stage::Abandoned => NO_DEADLINE,
        };
        (wake != NO_DEADLINE).then_some(wake)
    }

    /// Takes the next step, if its time has come.
    pub fn poll(&mut self, now: i64, last_activity: i64) -> Option<TimerAction> {
        self.next_wake(last_activity).filter(|wake| *wake <= now)?;
        Some(match self.stage {
            Stage::Working => {
                self.stop(now, self.first_limit(last_activity).1);
                TimerAction::Stop
            }
            Stage::Stopping { .. } => {
                self.stage = Stage::Killed { abandon_at: now.saturating_add(ABANDON_AFTER) };
                TimerAction::Kill
            }
            Stage::Killed { .. } | Stage::Abandoned => {
                self.stage = Stage::Abandoned;
                TimerAction::Abandon
            }
        })
    }

    pub fn started(&self) -> Option<i64> {
        self.started
    }

    pub fn is_killed(&self) -> bool {
        matches!(self.stage, Stage::Killed { .. } | Stage::Abandoned)
    }

    /// How a stopped attempt ends, whatever its handler says. `None` if it was not stopped.
    pub fn ending(&self) -> Option<Ending> {
        let never_ran = |ending| self.started.is_none() && ending != Ending::Killed;
        self.stop.map(|ending| if never_ran(ending) { Ending::HandedBack } else { ending })
    }

    /// The earlier of the timeout and the stall.
    fn first_limit(&self, last_activity: i64) -> (i64, Ending) {
        let after = |from: Option<i64>, span: i64| {
            from.filter(|_| span > 0).map_or(NO_DEADLINE, |from| from.saturating_add(span))
        };
        let counts_from = self.started.filter(|_| self.idle.is_none()).map(|at| at + self.was_idle);
        let timed_out = after(counts_from, self.timeout);
        let stalled = after(self.started.map(|at| at.max(last_activity)), self.stall_timeout);
        if timed_out <= stalled {
            (timed_out, Ending::TimedOut)
        } else {
            (stalled, Ending::Stalled)
        }
    }
}
