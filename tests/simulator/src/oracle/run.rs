//! The oracle's account of one run.

use std::collections::BTreeMap;
use std::rc::Rc;

use duely_proto::store::{RunExtras, StoredSignal};
use duely_proto::v1::{Action, Fanout, JobSpec, Mode, Retry, RunState, StepKind, Trigger, action};
use duely_proto::wire::Phase;
use duely_proto::{TaskId, or_default};

use super::Secret;
use super::branches::Decision;
use super::children::Caller;
use super::collecting::Collection;
use super::needs::Want;
use super::steps::Steps;

pub struct Run {
    pub job: u32,
    pub spec: Rc<JobSpec>,
    pub trigger: Trigger,
    pub due: i64,
    pub key: String,
    pub params: BTreeMap<String, String>,
    /// With its bodies in it.
    pub input: String,
    /// The person who really asked for it, or for the run that led to it.
    pub submitter: Option<&'static str>,
    /// Unless it is detached, or has been reopened.
    pub caller: Option<Caller>,
    /// As the journal has them.
    pub extras: RunExtras,
    /// When the oracle read of its creation or its reopening.
    pub created: i64,
    /// The epoch whose leader is known to have found it due.
    pub found_due_in: Option<u64>,
    pub collection: Option<Collection>,
    pub met: Vec<Want>,
    /// A stage of it has been opened, be it before a retry.
    pub has_opened: bool,
    /// When its success was taken back: `i64::MAX` while it stands, and 0 if it has had none.
    pub succeeded_until: i64,
    pub active: bool,
    pub stopping: bool,
    /// It has stopped, and its handlers undo their work.
    pub undoing: bool,
    pub steps: Steps,
    pub signals: Vec<StoredSignal>,
    /// By stage: the number that attempts go on from, after a retry from a step.
    pub rerun_after: BTreeMap<usize, u32>,
    pub stages: BTreeMap<usize, Stage>,
    pub tasks: BTreeMap<u64, Task>,
    pub ended_attempts: usize,
    /// The state that its successful attempt left, if its job is stateful.
    pub job_state: Option<String>,
}

pub struct Stage {
    pub decision: Decision,
    pub phase: Phase,
    pub tasks: u32,
    pub targets: Vec<u64>,
    /// How many its split wrote.
    pub items: u32,
    /// The split attempt that succeeded.
    pub split: Option<Secret>,
}

#[derive(Default)]
pub struct Task {
    /// Unspecified until something happens to it.
    pub state: RunState,
    pub running: Option<Secret>,
    pub attempts: u32,
    pub failures: u32,
    pub losses: u32,
    pub not_before: i64,
    /// The steps that wake it.
    pub awaited: Vec<u32>,
    /// Its handler has used steps, and has neither finished nor been through a cancellation.
    pub may_undo: bool,
}

impl Run {
    pub fn task_mut(&mut self, task: u64) -> &mut Task {
        let attempts = self.rerun_after.get(&TaskId(task).stage()).copied().unwrap_or(0);
        self.tasks.entry(task).or_insert(Task { attempts, ..Task::default() })
    }

    pub fn action(&self, stage: usize) -> Option<&Action> {
        self.spec.steps.get(stage).map_or(&self.spec.run, |step| &step.run).as_ref()
    }

    pub fn has_handler(&self, stage: usize) -> bool {
        matches!(self.action(stage).and_then(|it| it.kind.as_ref()), Some(action::Kind::Handler(_)))
    }

    /// Whether the task is a job file's step that waits.
    pub fn is_wait(&self, task: u64) -> bool {
        self.spec.steps.get(TaskId(task).stage()).is_some_and(|step| step.kind() != StepKind::Task)
    }

    pub fn has_begun(&self) -> bool {
        self.tasks.values().any(|task| task.attempts > 0) || !self.steps.0.is_empty()
    }

    pub fn fanout(&self, stage: usize) -> Fanout {
        self.spec.steps.get(stage).map_or(self.spec.fanout, |step| step.fanout).unwrap_or_default()
    }

    pub fn retry(&self, stage: usize) -> Retry {
        self.spec
            .steps
            .get(stage)
            .and_then(|step| step.retry)
            .or(self.spec.retry)
            .unwrap_or_default()
    }

    pub fn queue(&self, stage: usize) -> &str {
        let own =
            self.spec.steps.get(stage).map(|step| &step.queue).filter(|name| !name.is_empty());
        or_default(own.unwrap_or(&self.spec.queue))
    }

    /// Whether each task of a stage's current phase has ended well enough to go on.
    pub fn phase_passed(&self, number: usize) -> bool {
        let Some(stage) = self.stages.get(&number) else { return false };
        let states = (0..stage.tasks).map(|index| {
            let task = self.tasks.get(&TaskId::new(number, stage.phase, index).0);
            task.map_or(RunState::Queued, |task| task.state)
        });
        let Fanout { batch, max_failed, .. } = self.fanout(number);
        let mut failed = (0..).zip(states.clone()).filter(|(_, state)| *state == RunState::Failed);
        let items_of = |(index, _): (u32, _)| batch.max(1).min(stage.items - index * batch.max(1));
        let is_tolerated = match stage.phase {
            Phase::Map => failed.map(items_of).sum::<u32>() <= max_failed,
            _ => failed.next().is_none(),
        };
        is_tolerated && states.clone().all(RunState::is_final)
    }

    pub fn stage_passed(&self, number: usize) -> bool {
        let last = match self.fanout(number).mode() {
            Mode::Map => Phase::Map,
            Mode::MapReduce => Phase::Reduce,
            _ => Phase::Main,
        };
        // A step whose `if` has failed has one task, which an operator may mark.
        let is_last = |stage: &Stage| stage.phase == last || stage.decision == Decision::Fails;
        self.phase_passed(number) && is_last(&self.stages[&number])
    }
}
