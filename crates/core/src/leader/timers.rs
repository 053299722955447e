//! Every deadline on the wall clock. Each lane has its own wheel, so that a fast job's instant is
//! not found behind a hundred thousand others.

use duely_proto::RunId;
use duely_wheel::{Handle, Wheel};

use crate::state::{JobId, TaskRef};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timer {
    /// Just before `Job` and `Run`: time to see whether the run can go ahead.
    JobSoon(JobId),
    RunSoon(RunId),
    Job(JobId),
    Run(RunId),
    Expiry(RunId),
    /// The end of whatever the task waits for.
    Task(TaskRef),
    Rate(JobId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm {
    fast: bool,
    handle: Handle,
}

pub(crate) struct Timers {
    fast: Wheel<Timer>,
    batch: Wheel<Timer>,
}

impl Timers {
    pub fn new(now: i64) -> Timers {
        Timers { fast: Wheel::new(now), batch: Wheel::new(now) }
    }

    pub fn set(&mut self, fast: bool, at: i64, timer: Timer) -> Alarm {
        Alarm { fast, handle: self.wheel(fast).insert(at, timer) }
    }

    /// An alarm that has gone off is ignored.
    pub fn cancel(&mut self, alarm: Option<Alarm>) {
        if let Some(Alarm { fast, handle }) = alarm {
            self.wheel(fast).cancel(handle);
        }
    }

    pub fn pop_due(&mut self, now: i64) -> Option<Timer> {
        self.fast.pop_due(now).or_else(|| self.batch.pop_due(now)).map(|(_, timer)| timer)
    }

    pub fn next_wake(&self) -> Option<i64> {
        self.fast.next_wake().into_iter().chain(self.batch.next_wake()).min()
    }

    fn wheel(&mut self, fast: bool) -> &mut Wheel<Timer> {
        if fast { &mut self.fast } else { &mut self.batch }
    }
}
