//! An unfinished run.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::store::{RunExtras, RunHead, StoredAttempt, StoredProgress, StoredRun, Verdict};
use duely_proto::v1::{RunState, Trigger};
use duely_proto::{RunId, TaskId, limits};
use prost::Message;

use super::definition::Definition;
use super::ids::TaskRef;
use super::outputs;
use super::stage::Stage;
use crate::ahead::MOST_AHEAD;
use crate::time::{Span, Time};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub definition: Arc<Definition>,
    pub trigger: Trigger,
    pub due: Time,
    /// Kept encoded: decoded, one parameter would cost more than all the rest of a pending run.
    extras: Option<Arc<[u8]>>,
    /// `None` until it is due, and no earlier run stands in its way.
    pub progress: Option<Arc<Progress>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Progress {
    pub since: Time,
    pub held: Span,
    pub started: Option<Time>,
    pub most_attempts: u32,
    pub stages: Vec<Stage>,
    pub stopping: Option<Stopping>,
    pub job_state: Option<String>,
    pub items_offset: Option<i64>,
}

/// How a run will end, once its running attempts have stopped.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stopping {
    pub state: RunState,
    pub reason: String,
}

impl Stopping {
    pub fn from_stored(stored: &Verdict) -> Stopping {
        Stopping { state: stored.state(), reason: stored.reason.clone() }
    }

    pub fn stored(&self) -> Verdict {
        Verdict { state: self.state.into(), reason: self.reason.clone() }
    }
}

impl Run {
    pub fn new(definition: Arc<Definition>, head: &RunHead, progress: Option<Progress>) -> Run {
        Run {
            definition,
            trigger: head.trigger(),
            due: Time(head.due_us),
            extras: head.extras.as_ref().map(|extras| extras.encode_to_vec().into()),
            progress: progress.map(Arc::new),
        }
    }

    pub fn extras(&self) -> RunExtras {
        let decoded = self.extras.as_deref().and_then(|bytes| RunExtras::decode(bytes).ok());
        decoded.unwrap_or_default()
    }

    /// What it counts for in the quota on bytes.
    pub fn bytes(&self) -> u64 {
        self.extras.as_deref().map_or(0, |encoded| encoded.len() as u64)
    }

    /// Whether it was slowed to its namespace's submit rate, and is expected to go on after `time`.
    pub fn is_slowed_past(&self, time: Time) -> bool {
        self.trigger == Trigger::Submit && Time(self.extras().asked_us) > time
    }

    /// The job's default parameters, with the run's own over them.
    pub fn params_with(&self, own: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut params = self.definition.spec.params.clone();
        params.extend(own);
        params
    }

    pub fn stored(&self, id: RunId) -> StoredRun {
        let head = RunHead {
            id: id.0,
            job: self.definition.job.0,
            version: self.definition.version,
            trigger: self.trigger.into(),
            due_us: self.due.0,
            extras: self.extras.is_some().then(|| Box::new(self.extras())),
        };
        StoredRun { head: Some(head), progress: self.progress.as_deref().map(Progress::stored) }
    }

    pub fn has_started(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.started.is_some())
    }

    pub fn running(&self) -> u32 {
        self.progress.as_deref().map_or(0, Progress::running)
    }

    /// Its stages with their numbers; none before it is activated.
    pub fn stages(&self) -> impl Iterator<Item = (usize, &Stage)> {
        self.progress.iter().flat_map(|progress| progress.stages.iter().enumerate())
    }

    pub fn running_tasks(&self, id: RunId) -> impl Iterator<Item = TaskRef> {
        self.stages().filter(|(_, stage)| stage.running > 0).flat_map(move |(number, stage)| {
            let running = stage.open.values().filter(|task| task.attempt.is_some());
            running.map(move |task| TaskRef {
                run: id,
                task: TaskId::new(number, stage.phase, task.index),
            })
        })
    }

    pub fn stopping(&self) -> Option<&Stopping> {
        self.progress.as_ref()?.stopping.as_ref()
    }

    /// Whether its time has yet to come, though its start may be decided.
    pub fn is_early(&self, now: Time) -> bool {
        now < self.due && (self.progress.is_none() || self.due - now <= MOST_AHEAD)
    }

    /// As users see it: a run that is stopping shows the state that it will end in.
    pub fn state(&self, now: Time) -> RunState {
        match self.stopping() {
            Some(stopping) => stopping.state,
            None if self.is_early(now) => RunState::Scheduled,
            None if self.running() > 0 => RunState::Running,
            // Between two tasks of a larger run, as opposed to waiting for a retry.
            None if self.progress.as_deref().is_some_and(Progress::has_advanced) => {
                RunState::Running
            }
            None => RunState::Queued,
        }
    }

    /// When it ends as missed, unless it has started by then.
    pub fn expiry(&self) -> Option<Time> {
        let span = Span::of(self.definition.spec.expires?);
        if self.trigger == Trigger::Backfill || self.has_started() {
            return None;
        }
        // A run that was retried by hand gets the whole span again.
        let reopened = self.progress.as_ref().map(|progress| progress.since);
        let from = reopened.filter(|since| *since > self.due.max(Time(self.extras().asked_us)));
        Some(from.unwrap_or(self.due) + span)
    }
}

/// The fencing token of a lock that the attempt holds, and since when it does.
pub(crate) fn lock_of(attempt: &StoredAttempt, name: &str) -> (u64, Time) {
    match attempt.locks.iter().find(|lock| lock.name == name) {
        Some(named) => (named.fencing_token, Time(named.since_us)),
        None => (attempt.fencing_token, Time(attempt.granted_us)),
    }
}

impl Progress {
    pub fn new(definition: &Definition, since: Time, held: Span) -> Progress {
        Progress {
            since,
            held,
            started: None,
            most_attempts: 0,
            stages: (0..definition.stages()).map(|at| Stage::new(&definition.plan(at))).collect(),
            stopping: None,
            job_state: None,
            items_offset: None,
        }
    }

    /// How a run that has not been activated is shown.
    pub fn unopened(definition: &Definition) -> Progress {
        Progress::new(definition, Time::UNSET, Span::ZERO)
    }

    pub fn running(&self) -> u32 {
        self.stages.iter().map(|stage| stage.running).sum()
    }

    /// Whether each step that this stage comes after has succeeded.
    pub fn is_reached(&self, definition: &Definition, stage: usize) -> bool {
        definition.plan(stage).after.iter().all(|step| self.has_succeeded(definition, step))
    }

    pub fn has_succeeded(&self, definition: &Definition, step: &str) -> bool {
        definition.stage_named(step).is_some_and(|number| {
            let (stage, plan) = (self.stages.get(number), definition.plan(number));
            stage.is_some_and(|stage| stage.state(plan.fanout.max_failed) == RunState::Succeeded)
        })
    }

    /// The input of a step that comes after others: their results. The error names a limit.
    pub fn step_input(&self, definition: &Definition, stage: usize) -> Result<String, String> {
        let after = definition.plan(stage).after.iter();
        let before = after.filter_map(|step| self.stages.get(definition.stage_named(step)?));
        outputs::by_step(before, limits::STEP_INPUT)
    }

    fn has_advanced(&self) -> bool {
        self.stages.iter().any(|stage| stage.succeeded() > 0 || stage.is_past_split())
    }

    pub fn stored(&self) -> StoredProgress {
        StoredProgress {
            since_us: self.since.0,
            held_us: self.held.0,
            started_us: self.started.unwrap_or(Time::UNSET).0,
            most_attempts: self.most_attempts,
            stages: self.stages.iter().map(Stage::stored).collect(),
            verdict: self.stopping.as_ref().map(Stopping::stored),
            job_state: self.job_state.clone(),
            items_offset: self.items_offset,
        }
    }

    pub fn from_stored(stored: &StoredProgress) -> Progress {
        Progress {
            since: Time(stored.since_us),
            held: Span(stored.held_us),
            started: Time(stored.started_us).if_set(),
            most_attempts: stored.most_attempts,
            stages: stored.stages.iter().map(Stage::from_stored).collect(),
            stopping: stored.verdict.as_ref().map(Stopping::from_stored),
            job_state: stored.job_state.clone(),
            items_offset: stored.items_offset,
        }
    }
}
