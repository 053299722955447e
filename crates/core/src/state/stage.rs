//! The tasks of one step, or of a run without steps.
//!
//! Only tasks that are under way or went wrong take up room, so a map of a million items is small.

use std::sync::Arc;

use duely_proto::TaskId;
use duely_proto::store::{ItemKeys, StoredStage, StoredTask, Waiting};
use duely_proto::v1::{Mode, RunState, StepKind};
use duely_proto::wire::Phase;
use imbl::OrdMap;

use super::definition::Plan;
use super::results::Results;
use crate::time::Time;

type Tasks = OrdMap<u32, Arc<StoredTask>>;

/// Of the tasks `0..tasks` of the current phase, those from `fresh` on have not been touched, those
/// in `open` are as it says, and the rest have succeeded.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stage {
    pub name: String,
    pub mode: Mode,
    /// What it waits for, if it runs nothing.
    pub wait: Option<StepKind>,
    pub opened: bool,
    /// By its `if` or its `when`.
    pub passed_over: bool,
    pub phase: Phase,
    pub tasks: u32,
    pub fresh: u32,
    pub since: Time,
    pub open: Tasks,
    /// Of `open`, by state.
    pub running: u32,
    /// Those that wait for steps.
    pub suspended: u32,
    pub failed: u32,
    pub skipped: u32,
    /// Map tasks that failed, once the stage has gone on to reduce.
    pub tolerated: Tasks,
    pub targets: Vec<u64>,
    pub list: u64,
    pub items: u32,
    pub batch: u32,
    /// By item, when the job's lock, limit or placement uses items.
    pub keys: OrdMap<u32, Arc<ItemKeys>>,
    pub results: Results,
    /// After a retry from a step: its tasks' attempts are numbered from here on.
    pub rerun_after: u32,
}

impl Stage {
    pub fn new(plan: &Plan) -> Stage {
        let batch = plan.fanout.batch.max(1);
        let wait = Some(plan.kind).filter(|kind| *kind != StepKind::Task);
        Stage { name: plan.name.into(), mode: plan.mode, wait, batch, ..Stage::default() }
    }

    pub fn is_past_split(&self) -> bool {
        matches!(self.phase, Phase::Map | Phase::Reduce)
    }

    pub fn succeeded(&self) -> u32 {
        self.fresh - self.open.len() as u32
    }

    /// Tasks of the current phase that are waiting or running.
    pub fn unfinished(&self) -> u32 {
        self.tasks - self.succeeded() - self.failed - self.skipped
    }

    pub fn map_tasks(&self) -> u32 {
        self.items.div_ceil(self.batch.max(1))
    }

    /// How many items a map task has.
    pub fn items_of(&self, index: u32) -> u32 {
        self.items.saturating_sub(index.saturating_mul(self.batch)).min(self.batch)
    }

    pub fn failed_items(&self) -> u32 {
        let tasks = if self.phase == Phase::Reduce { &self.tolerated } else { &self.open };
        let failed = tasks.values().filter(|task| task.state() == RunState::Failed);
        failed.map(|task| self.items_of(task.index)).sum()
    }

    /// Whether the current phase has ended well enough to go on.
    pub fn phase_passed(&self, max_failed: u32) -> bool {
        self.opened
            && self.unfinished() == 0
            && match self.phase {
                Phase::Map => self.failed_items() <= max_failed,
                _ => self.failed == 0 && self.skipped < self.tasks,
            }
    }

    /// The phase that follows the current one, with its number of tasks.
    pub fn next_phase(&self) -> Option<(Phase, u32)> {
        match self.phase {
            Phase::Split => Some((Phase::Map, self.map_tasks())),
            Phase::Map if self.mode == Mode::MapReduce => Some((Phase::Reduce, 1)),
            _ => None,
        }
    }

    /// `Scheduled` until it is opened.
    pub fn state(&self, max_failed: u32) -> RunState {
        if !self.opened {
            RunState::Scheduled
        } else if self.passed_over {
            RunState::Skipped
        } else if self.running > 0 {
            RunState::Running
        } else if self.unfinished() > self.suspended {
            RunState::Queued
        } else if self.suspended > 0 {
            RunState::Waiting
        } else if !self.phase_passed(max_failed) {
            RunState::Failed
        } else if self.next_phase().is_some() {
            RunState::Running
        } else {
            RunState::Succeeded
        }
    }

    pub fn task_state(&self, phase: Phase, index: u32) -> RunState {
        let tasks = match phase {
            _ if phase == self.phase && index >= self.fresh => return RunState::Queued,
            _ if phase == self.phase => &self.open,
            Phase::Map => &self.tolerated,
            _ => return RunState::Succeeded,
        };
        tasks.get(&index).map_or(RunState::Succeeded, |task| task.state())
    }

    /// How an unfinished task of the current phase waits, and how many of its attempts count.
    pub fn waiting(&self, index: u32) -> (Waiting, u32) {
        let task = self.open.get(&index);
        let untouched = || Waiting { since_us: self.since.0, ..Waiting::default() };
        let waiting = task.and_then(|task| task.waiting.clone()).unwrap_or_else(untouched);
        (waiting, task.map_or(0, |task| task.attempts.saturating_sub(task.uncounted)))
    }

    pub fn task_name(&self, task: TaskId) -> String {
        let part = match (task.phase(), self.mode) {
            _ if self.passed_over => return self.name.clone(),
            (Phase::Split, _) => "split".into(),
            (Phase::Map, _) => format!("map-{}", task.index()),
            (Phase::Reduce, _) => "reduce".into(),
            (Phase::Main, Mode::Sharded) if self.opened => format!("shard-{}", task.index()),
            (Phase::Main, Mode::Broadcast) if self.opened => format!("copy-{}", task.index()),
            (Phase::Main, _) if self.name.is_empty() => return "main".into(),
            (Phase::Main, _) => return self.name.clone(),
        };
        if self.name.is_empty() { part } else { format!("{}/{part}", self.name) }
    }

    pub fn begin_phase(&mut self, phase: Phase, tasks: u32, since: Time) {
        let before = std::mem::take(&mut self.open);
        if phase == Phase::Reduce {
            self.tolerated = before;
        }
        (self.opened, self.phase, self.tasks, self.since) = (true, phase, tasks, since);
        (self.fresh, self.running, self.suspended, self.failed, self.skipped) = (0, 0, 0, 0, 0);
    }

    /// Changes a task of the current phase. One that it leaves as succeeded is forgotten.
    pub fn update(&mut self, index: u32, change: impl FnOnce(&mut StoredTask)) {
        if index >= self.tasks {
            return;
        }
        let (state, attempts) = (RunState::Queued.into(), self.rerun_after);
        let blank =
            |index| StoredTask { index, state, attempts, uncounted: attempts, ..<_>::default() };
        for passed_over in self.fresh..index {
            self.open.insert(passed_over, Arc::new(blank(passed_over)));
        }
        self.fresh = self.fresh.max(index + 1);
        let mut task = self.open.remove(&index).unwrap_or_else(|| Arc::new(blank(index)));
        self.count(task.state(), -1);
        change(Arc::make_mut(&mut task));
        self.count(task.state(), 1);
        if task.state() != RunState::Succeeded {
            self.open.insert(index, task);
        }
    }

    fn count(&mut self, state: RunState, by: i32) {
        let counter = match state {
            RunState::Running => &mut self.running,
            RunState::Waiting => &mut self.suspended,
            RunState::Failed => &mut self.failed,
            RunState::Skipped => &mut self.skipped,
            _ => return,
        };
        *counter = counter.saturating_add_signed(by);
    }

    pub fn stored(&self) -> StoredStage {
        let list = |tasks: &Tasks| tasks.values().map(|task| (**task).clone()).collect();
        let (results, results_dropped) = self.results.stored();
        StoredStage {
            name: self.name.clone(),
            mode: self.mode.into(),
            wait: self.wait.unwrap_or_default().into(),
            opened: self.opened,
            passed_over: self.passed_over,
            phase: self.phase.into(),
            tasks: self.tasks,
            fresh: self.fresh,
            since_us: self.since.0,
            open: list(&self.open),
            tolerated: list(&self.tolerated),
            targets: self.targets.clone(),
            list: self.list,
            items: self.items,
            batch: self.batch,
            keys: self.keys.values().map(|keys| (**keys).clone()).collect(),
            results,
            results_dropped,
            rerun_after: self.rerun_after,
        }
    }

    pub fn from_stored(stored: &StoredStage) -> Stage {
        let fresh = stored.fresh.min(stored.tasks);
        let map = |tasks: &[StoredTask], below: u32| -> Tasks {
            let tasks = tasks.iter().filter(|task| task.index < below);
            tasks.map(|task| (task.index, Arc::new(task.clone()))).collect()
        };
        let mut stage = Stage {
            name: stored.name.clone(),
            mode: stored.mode(),
            wait: Some(stored.wait()).filter(|kind| *kind != StepKind::Unspecified),
            opened: stored.opened,
            passed_over: stored.passed_over,
            phase: stored.phase(),
            tasks: stored.tasks,
            fresh,
            since: Time(stored.since_us),
            open: map(&stored.open, fresh),
            tolerated: map(&stored.tolerated, u32::MAX),
            targets: stored.targets.clone(),
            list: stored.list,
            items: stored.items,
            batch: stored.batch,
            keys: (0u32..).zip(stored.keys.iter().cloned().map(Arc::new)).collect(),
            results: Results::from_stored(&stored.results, stored.results_dropped),
            rerun_after: stored.rerun_after,
            ..Stage::default()
        };
        stage.open.clone().values().for_each(|task| stage.count(task.state(), 1));
        stage
    }
}
