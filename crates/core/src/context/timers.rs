//! Every deadline on the wall clock. The fast lane has a wheel of its own, so that a fast job's
//! instant is not found behind a hundred thousand others.

use duely_proto::RunId;
use duely_wheel::{Handle, Wheel};

use crate::state::{JobId, TaskRef};
use crate::time::Time;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timer {
    /// Just before `JobDue` and `RunDue`: time to see whether the run can be decided ahead.
    JobNearlyDue(JobId),
    RunNearlyDue(RunId),
    JobDue(JobId),
    RunDue(RunId),
    /// By its `expires` or its `needs_timeout`.
    RunExpires(RunId),
    /// The end of a task's backoff, or of its wait for a lock.
    TaskWaited(TaskRef),
    /// The earliest deadline of the run's steps.
    StepsDue(RunId),
    /// A rate has a start to give again.
    GateRefilled,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TimerHandle {
    is_fast: bool,
    handle: Handle,
}

pub(super) struct Timers {
    fast: Wheel<Timer>,
    batch: Wheel<Timer>,
    /// For the batch lane and the fast lane: a time after which no timer goes off yet.
    pub horizons: [Option<Time>; 2],
}

impl Timers {
    pub fn new(now: Time) -> Timers {
        Timers { fast: Wheel::new(now.0), batch: Wheel::new(now.0), horizons: [None; 2] }
    }

    pub fn set(&mut self, is_fast: bool, at: Time, timer: Timer) -> TimerHandle {
        TimerHandle { is_fast, handle: self.wheel(is_fast).insert(at.0, timer) }
    }

    pub fn cancel(&mut self, TimerHandle { is_fast, handle }: TimerHandle) {
        self.wheel(is_fast).cancel(handle);
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        let [batch, fast] = self.horizons.map(|horizon| horizon.map_or(now, |it| it.min(now)));
        self.fast.pop_due(fast.0).or_else(|| self.batch.pop_due(batch.0)).map(|(_, timer)| timer)
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.fast.next_wake().into_iter().chain(self.batch.next_wake()).min().map(Time)
    }

    fn wheel(&mut self, is_fast: bool) -> &mut Wheel<Timer> {
        if is_fast { &mut self.fast } else { &mut self.batch }
    }
}
