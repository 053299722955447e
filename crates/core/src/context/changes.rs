//! What one subject tells the others. The leader routes each change to those that it concerns.

use std::collections::BTreeSet;
use std::sync::Arc;

use duely_proto::store::RunExtras;
use duely_proto::{RunId, v1};

use super::trouble::Trouble;
use crate::ahead::Timing;
use crate::io::LinkId;
use crate::state::{AlertKey, Definition, JobId, Name, TaskRef, WorkerId};
use crate::time::Time;

/// Each is on record already, if it is stored at all. By the time that a subject hears of it, more
/// may have happened: the run may even have ended.
pub(crate) enum Change {
    /// The run is due, and no earlier run stands in its way.
    RunActivated(RunId, Timing),
    /// An earlier leader left the run under way.
    RunInherited(RunId),
    /// It was finished, or is to undo its work, and has tasks to start again.
    RunReopened(RunId),
    /// It may be packed, and has been read.
    RunRead(RunId),
    StageOpened {
        run: RunId,
        stage: usize,
        timing: Timing,
    },
    /// The task has ended, or waits for another attempt. `fresh` is its stage's mark from before.
    TaskSettled {
        at: TaskRef,
        fresh: u32,
    },
    /// These tasks' starts were decided ahead, and others need their permits first.
    PermitsWanted(Vec<TaskRef>),
    /// Or its worker must be told of it again.
    StepChanged {
        run: RunId,
        number: u32,
    },
    /// No step waits for this child run any more.
    ChildAbandoned {
        child: RunId,
        reason: String,
    },
    /// The run's outcome is decided, and its running attempts must stop.
    RunStopping {
        run: RunId,
        waits_for_workers: bool,
    },
    /// `followed` is there if anything may follow from the run's end.
    RunEnded {
        run: RunId,
        job: JobId,
        followed: Option<Box<EndedRun>>,
    },
    /// A run of a job with `pause_after_failures` has failed. It comes before the run's end.
    FailureCounted {
        job: JobId,
        run: Box<v1::Run>,
        in_a_row: u32,
    },
    /// These jobs were edited, paused, resumed or deleted.
    JobsChanged(BTreeSet<JobId>),
    /// A large apply is in place. Only its jobs with unfinished runs get a `JobsChanged`.
    JobsSwapped,
    JobsRenamed {
        namespace: Name,
        old_names: Vec<Name>,
    },
    /// The queue was paused or resumed.
    QueueChanged {
        namespace: String,
        queue: String,
    },
    /// This namespace's maintenance was turned on or off.
    MaintenanceSet(String),
    LimitSet {
        namespace: Name,
        name: Name,
    },
    /// An attempt that holds a shared limit is about to end, well or by its service's overload.
    LimitTried {
        at: TaskRef,
        granted: Time,
        was_throttled: bool,
    },
    KeyLimitSet {
        job: JobId,
        key: Name,
    },
    /// It is on record as skipped, missed or refused.
    RunUnrun(Box<v1::Run>),
    /// A run has failed, was missed or is late, and its namespace's alerts have somewhere to go.
    WentWrong(Box<Trouble>),
    /// A run's end clears this alert of this namespace.
    WentWell(String, AlertKey),
    NamespaceDeleted(String),
    LinkOpened(WorkerId, LinkId),
    LinkClosed(WorkerId),
    SlotsSet(WorkerId),
    /// A worker has begun or ceased to count as live.
    LiveWorkersChanged,
}

impl Change {
    /// Whether it bears on what is started from now on, and how.
    pub fn concerns_future_runs(&self) -> bool {
        matches!(
            self,
            Change::JobsChanged(_)
                | Change::JobsSwapped
                | Change::QueueChanged { .. }
                | Change::MaintenanceSet(_)
                | Change::LimitSet { .. }
                | Change::KeyLimitSet { .. }
        )
    }
}

/// What follow-ups, triggers, needs and a caller's step go by.
pub(crate) struct EndedRun {
    pub definition: Arc<Definition>,
    pub extras: RunExtras,
    pub record: v1::Run,
}
