//! How far an activated run has come.

use duely_proto::store::{StoredProgress, StoredStep, StoredTask, Verdict};
use duely_proto::v1::{Mode, RunState};
use duely_proto::{TaskId, limits};

use super::branches::{Branches, Readiness};
use super::definition::Definition;
use super::outputs;
use super::stage::Stage;
use super::steps::Steps;
use crate::time::{Span, Time};

/// A run with more steps and tasks than this is never packed, since each event would cost it the
/// decoding of them all.
pub(super) const MOST_PACKED: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Progress {
    pub since: Time,
    pub held: Span,
    pub started: Option<Time>,
    pub most_attempts: u32,
    pub stages: Vec<Stage>,
    pub steps: Steps,
    pub stopping: Option<Stopping>,
    /// It has stopped, and only the handlers that undo their work go on.
    pub undoing: Option<Stopping>,
    pub job_state: Option<String>,
    pub items_offset: Option<i64>,
}

/// How a run will end, once its running attempts have stopped.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stopping {
    pub state: RunState,
    pub reason: String,
    /// Handlers that use steps get to undo their work first.
    pub may_undo: bool,
}

impl Stopping {
    pub fn from_stored(stored: &Verdict) -> Stopping {
        Stopping { state: stored.state(), reason: stored.reason.clone(), may_undo: stored.may_undo }
    }

    pub fn stored(&self) -> Verdict {
        Verdict { state: self.state.into(), reason: self.reason.clone(), may_undo: self.may_undo }
    }
}

impl Progress {
    pub fn new(definition: &Definition, since: Time, held: Span) -> Progress {
        let stages = (0..definition.stages()).map(|at| Stage::new(&definition.plan(at)));
        Progress::of_stages(stages.collect(), since, held)
    }

    /// That of a run of one task, which has had no attempt.
    pub fn untouched(since: Time, held: Span) -> Progress {
        let mode = Mode::Single;
        let stage = Stage { mode, opened: true, tasks: 1, since, batch: 1, ..Stage::default() };
        Progress::of_stages(vec![stage], since, held)
    }

    fn of_stages(stages: Vec<Stage>, since: Time, held: Span) -> Progress {
        Progress {
            since,
            held,
            started: None,
            most_attempts: 0,
            stages,
            steps: Steps::default(),
            stopping: None,
            undoing: None,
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

    /// A task's stage, while that is in the task's phase.
    pub fn stage_of(&self, task: TaskId) -> Option<&Stage> {
        self.stages.get(task.stage()).filter(|stage| stage.opened && stage.phase == task.phase())
    }

    /// A task that has been touched and has not succeeded.
    pub fn task(&self, task: TaskId) -> Option<&StoredTask> {
        self.stage_of(task)?.open.get(&task.index()).map(|task| &**task)
    }

    /// All such tasks.
    pub fn open_tasks(&self) -> impl Iterator<Item = (TaskId, &StoredTask)> {
        self.stages.iter().enumerate().flat_map(|(number, stage)| {
            let id = move |index| TaskId::new(number, stage.phase, index);
            stage.open.values().map(move |task| (id(task.index), &**task))
        })
    }

    /// The unfinished tasks whose handlers may have work to undo.
    pub fn tasks_to_undo(&self) -> impl Iterator<Item = TaskId> {
        let own = self.open_tasks().filter(|(_, task)| task.may_undo && !task.state().is_final());
        own.map(|(id, _)| id)
    }

    /// Whether a task has left a pod that may still run.
    pub fn has_left_pod(&self) -> bool {
        self.open_tasks().any(|(_, task)| task.left_pod().is_some())
    }

    /// Whether it is stopping only for its handlers to undo their work next.
    pub fn will_undo(&self) -> bool {
        self.stopping.as_ref().is_some_and(|it| it.may_undo)
            && self.tasks_to_undo().next().is_some()
    }

    /// Whether the run still wants this task to go on, if it is unfinished.
    pub fn wants(&self, task: TaskId) -> bool {
        match (&self.stopping, &self.undoing) {
            // An attempt must delete its pod.
            (Some(_), _) => self.task(task).is_some_and(|task| task.left_pod().is_some()),
            (None, Some(_)) => self.task(task).is_some_and(|task| task.may_undo),
            (None, None) => true,
        }
    }

    /// Whether all its unfinished work waits for steps, or comes after work that does.
    pub fn is_waiting(&self, definition: &Definition) -> bool {
        let only_waits = |(number, stage): (usize, &Stage)| match stage.opened {
            true => stage.unfinished() == stage.suspended,
            false => !self.is_reached(definition, number),
        };
        self.stages.iter().any(|stage| stage.suspended > 0)
            && self.stopping.is_none()
            && self.stages.iter().enumerate().all(only_waits)
    }

    /// The stage and index of its task, if it is small and has nothing under way but one task that
    /// waits for a start. Such a run holds nothing.
    pub fn only_task(&self) -> Option<(usize, u32)> {
        let mut unfinished = self.stages.iter().enumerate().filter(|(_, it)| it.unfinished() > 0);
        let (number, stage) = unfinished.next()?;
        let size = |it: &Stage| (it.tasks as usize + it.keys.len() + it.tolerated.len()).max(1);
        let is_only = stage.running + stage.suspended == 0
            && (stage.unfinished(), stage.wait) == (1, None)
            && unfinished.next().is_none()
            && self.stopping.is_none()
            && self.undoing.is_none()
            && !self.steps.any_waits()
            && self.steps.len() + self.stages.iter().map(size).sum::<usize>() <= MOST_PACKED
            && !self.has_left_pod();
        let touched = || stage.open.values().find(|task| !task.state().is_final());
        is_only.then(|| (number, touched().map_or(stage.fresh, |task| task.index)))
    }

    /// The name by which users know a step.
    pub fn step_name(&self, step: &StoredStep) -> String {
        let task = TaskId(step.task);
        let own = self.stages.get(task.stage()).map(|it| (it.name.is_empty(), it.task_name(task)));
        match own.unwrap_or_default() {
            (_, task) if step.name.is_empty() => task,
            (true, task) if task == "main" => step.name.clone(),
            (_, task) => format!("{task}/{}", step.name),
        }
    }

    /// What is to become of a stage that has not been opened.
    pub fn readiness(&self, definition: &Definition, stage: usize) -> Readiness {
        Branches::new(definition, &self.stages).readiness(stage)
    }

    /// Whether the steps before this stage let it be opened.
    pub fn is_reached(&self, definition: &Definition, stage: usize) -> bool {
        matches!(self.readiness(definition, stage), Readiness::Ready | Readiness::PassOver)
    }

    pub fn has_succeeded(&self, definition: &Definition, step: &str) -> bool {
        definition.stage_named(step).is_some_and(|number| {
            let (stage, plan) = (self.stages.get(number), definition.plan(number));
            stage.is_some_and(|stage| stage.state(plan.fanout.max_failed) == RunState::Succeeded)
        })
    }

    /// The stages that this one comes after.
    pub fn upstream(&self, definition: &Definition, stage: usize) -> impl Iterator<Item = &Stage> {
        let after = definition.plan(stage).after.iter();
        after.filter_map(|step| self.stages.get(definition.stage_named(step)?))
    }

    /// The input of a step that comes after others: their results. The error names a limit.
    pub fn step_input(&self, definition: &Definition, stage: usize) -> Result<String, String> {
        outputs::by_step(self.upstream(definition, stage), limits::STEP_INPUT)
    }

    pub fn has_advanced(&self) -> bool {
        self.stages.iter().any(|stage| stage.succeeded() > 0 || stage.is_past_split())
    }

    pub fn stored(&self) -> StoredProgress {
        StoredProgress {
            since_us: self.since.0,
            held_us: self.held.0,
            started_us: self.started.unwrap_or(Time::UNSET).0,
            most_attempts: self.most_attempts,
            stages: self.stages.iter().map(Stage::stored).collect(),
            steps: self.steps.all().cloned().collect(),
            verdict: self.stopping.as_ref().map(Stopping::stored),
            undoing: self.undoing.as_ref().map(Stopping::stored),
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
            steps: Steps::from_stored(&stored.steps),
            stopping: stored.verdict.as_ref().map(Stopping::from_stored),
            undoing: stored.undoing.as_ref().map(Stopping::from_stored),
            job_state: stored.job_state.clone(),
            items_offset: stored.items_offset,
        }
    }
}
