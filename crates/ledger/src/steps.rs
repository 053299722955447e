//! One attempt's steps: "Steps" in `docs/worker-protocol.md`, as a state machine.
//!
//! ```text
//!  begin ─▶ poll ─▶ Run ─▶ report ─▶ Wait ─▶ (learn) ─▶ poll ─▶ … ─▶ Succeeded ─▶ end
//! ```

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::{StepRecord, StepReport, StepSummary, step_report};
use duely_proto::v1::{StepKind, StepState};

use crate::branches::{BranchId, Branches};

/// One call of a step by the handler, until [`StepTracker::end`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(u64);

/// What the caller must do for a call.
#[derive(Clone, Debug, PartialEq)]
pub enum StepAction {
    /// Run the step's function, if it has one, and then call [`StepTracker::report`].
    Run,
    /// Send this, and poll again.
    Send(StepReport),
    /// Poll again when [`StepTracker::learn`] names the call, or the attempt is stopped.
    Wait,
    /// Give the handler the value. For a call that only starts a child, it has been started.
    Succeeded(StepRecord),
    /// Raise the record's error.
    Failed(StepRecord),
    /// Raise the run's cancellation.
    Cancelled,
    /// Fail for good, with this message.
    Invalid(String),
    /// The attempt has been stopped.
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Whole,
    StartChild,
    AwaitChild,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Working,
    Running { revision: u32 },
    Reported { revision: u32 },
    ReportedCancelled { revision: u32 },
    Blocked { linger: i64 },
}

#[derive(Debug)]
struct Call {
    /// With its number.
    step: String,
    kind: StepKind,
    purpose: Purpose,
    branch: BranchId,
    stage: Stage,
}

#[derive(Debug, Default)]
struct Step {
    record: Option<StepRecord>,
    calls: Vec<CallId>,
    is_begun: bool,
}

#[derive(Debug, Default)]
struct Name {
    uses: u32,
    is_open: bool,
}

/// The worker's rules for one attempt's steps.
///
/// After each change, give [`linger`](Self::linger) to
/// [`AttemptTimers::set_idle`](crate::AttemptTimers::set_idle).
#[derive(Debug, Default)]
pub struct StepTracker {
    steps: BTreeMap<String, Step>,
    names: BTreeMap<String, Name>,
    calls: BTreeMap<CallId, Call>,
    last_call: u64,
    /// The blocked calls, by how long each lingers.
    blocked: BTreeSet<(i64, CallId)>,
    branches: Branches,
    entered: BranchId,
    busy_threads: usize,
    /// The steps that were blocked when the attempt was stopped.
    stopped: Option<BTreeSet<String>>,
}

impl StepTracker {
    /// `cancelled` is the start's.
    pub fn new(cancelled: bool) -> StepTracker {
        StepTracker { branches: Branches::new(cancelled), ..StepTracker::default() }
    }

    /// Takes a record from news or from `ReadSteps`, and returns the calls to poll again.
    pub fn learn(&mut self, record: StepRecord) -> Vec<CallId> {
        let step = self.steps.entry(record.name.clone()).or_default();
        if step.record.as_ref().is_some_and(|known| known.revision >= record.revision) {
            return Vec::new();
        }
        step.record = Some(record);
        let calls = step.calls.clone();
        for call in &calls {
            if matches!(self.calls[call].stage, Stage::Blocked { .. }) {
                self.set_stage(*call, Stage::Working);
            }
        }
        calls
    }

    /// The handler begins a step. An error fails it for good. If the start had `has_steps`, learn
    /// the task's records before the first [`poll`](Self::poll).
    pub fn begin(&mut self, name: &str, kind: StepKind) -> Result<CallId, String> {
        let step = self.number(name)?;
        Ok(self.open(step, kind, Purpose::Whole))
    }

    /// Like [`begin`](Self::begin), for a call that is over once its child has been started.
    pub fn start_child(&mut self, name: &str) -> Result<CallId, String> {
        let step = self.number(name)?;
        Ok(self.open(step, StepKind::Child, Purpose::StartChild))
    }

    /// Waits for a child that was started. `step` is the [`step_name`](Self::step_name) of that call.
    pub fn await_child(&mut self, step: &str) -> CallId {
        self.open(step.into(), StepKind::Child, Purpose::AwaitChild)
    }

    /// The name of a call's step, with its number.
    pub fn step_name(&self, call: CallId) -> &str {
        &self.calls[&call].step
    }

    /// Whether the handler has begun the step of this numbered name, in this attempt.
    pub fn has_begun(&self, step: &str) -> bool {
        self.steps.get(step).is_some_and(|step| step.is_begun)
    }

    /// What to do next. From `Succeeded` on, every action is the call's last.
    pub fn poll(&mut self, id: CallId) -> StepAction {
        if self.stopped.is_some() {
            return StepAction::Stopped;
        }
        let call = &self.calls[&id];
        let branch = self.branches.get(call.branch);
        let record = self.steps[&call.step].record.as_ref();
        let revision = record.map_or(0, |record| record.revision);
        match call.stage {
            Stage::Running { .. } | Stage::Blocked { .. } => return StepAction::Wait,
            Stage::Reported { revision: sent } | Stage::ReportedCancelled { revision: sent }
                if revision <= sent =>
            {
                return StepAction::Wait;
            }
            Stage::ReportedCancelled { .. } => {
                branch.owes_cancellation = false;
                return StepAction::Cancelled;
            }
            Stage::Reported { .. } | Stage::Working => {}
        }
        if let Some(record) = record.filter(|record| record.kind() != call.kind) {
            let (step, was, is) = (&call.step, record.kind().word(), call.kind.word());
            return StepAction::Invalid(format!(
                "step {step:?} is on record as a step of the kind {was}, and is now of the kind \
                 {is}: give the new step a new name"
            ));
        }
        let state = record.map_or(StepState::Queued, StepRecord::state);
        let (stage, action) = match (state, record) {
            (_, Some(record))
                if call.purpose == Purpose::StartChild
                    && state != StepState::Queued
                    && !record.child.is_empty() =>
            {
                (Stage::Working, StepAction::Succeeded(record.clone()))
            }
            (StepState::Queued | StepState::Cancelled, _) if branch.owes_cancellation => {
                let kind = Some(step_report::Kind::Cancelled(call.kind.into()));
                let name = call.step.clone();
                let report = StepReport { name, revision, timeout_us: None, kind };
                (Stage::ReportedCancelled { revision }, StepAction::Send(report))
            }
            (StepState::Queued, _) | (_, None) => (Stage::Running { revision }, StepAction::Run),
            (StepState::Cancelled, _) => (Stage::Working, StepAction::Cancelled),
            (StepState::Succeeded, Some(record)) => {
                (Stage::Working, StepAction::Succeeded(record.clone()))
            }
            (_, Some(record)) if state.is_final() => {
                branch.uncaught.insert(call.step.clone());
                (Stage::Working, StepAction::Failed(record.clone()))
            }
            (_, Some(record)) => (Stage::Blocked { linger: record.linger_us }, StepAction::Wait),
        };
        self.set_stage(id, stage);
        action
    }

    /// Answers [`StepAction::Run`]: send the report, and poll again. Once the attempt has been
    /// stopped, only a function's result is worth a report.
    pub fn report(
        &mut self,
        id: CallId,
        kind: step_report::Kind,
        timeout_us: Option<i64>,
    ) -> Option<StepReport> {
        let call = &self.calls[&id];
        let Stage::Running { revision } = call.stage else { return None };
        let is_result = matches!(&kind, step_report::Kind::Code(code) if code.error.is_empty());
        let report = StepReport { name: call.step.clone(), revision, timeout_us, kind: Some(kind) };
        self.set_stage(id, Stage::Reported { revision });
        (is_result || self.stopped.is_none()).then_some(report)
    }

    /// The call has returned, or the handler has given it up. Its id must not be used again.
    pub fn end(&mut self, id: CallId) {
        self.set_stage(id, Stage::Working);
        let Some(call) = self.calls.remove(&id) else { return };
        self.branches.close(call.branch);
        if let Some(step) = self.steps.get_mut(&call.step) {
            step.calls.retain(|other| *other != id);
        }
        let name = call.step.split_once('#').map_or(call.step.as_str(), |(name, _)| name);
        if call.purpose != Purpose::AwaitChild
            && let Some(name) = self.names.get_mut(name)
        {
            name.is_open = false;
        }
    }

    /// The SDK starts a branch, which keeps the handler from being idle whenever it is in no step.
    /// Each branch meets the cancellation by itself, and catches only its own errors.
    pub fn begin_branch(&mut self, parent: BranchId) -> BranchId {
        self.branches.begin(parent)
    }

    /// Call it after the end of the branch's own calls and branches.
    pub fn end_branch(&mut self, branch: BranchId) {
        self.branches.end(branch);
    }

    /// The calls that begin from now on are this branch's.
    pub fn enter(&mut self, branch: BranchId) {
        self.entered = branch;
    }

    /// A thread begins or ceases to run the handler's code, which is not idle meanwhile.
    pub fn set_busy(&mut self, is_busy: bool) {
        self.busy_threads = if is_busy { self.busy_threads + 1 } else { self.busy_threads - 1 };
    }

    /// While the handler is idle: how long it keeps its slot.
    pub fn linger(&self) -> Option<i64> {
        let is_idle = self.blocked.len() == self.calls.len()
            && !self.branches.is_any_working()
            && self.busy_threads == 0;
        self.blocked.last().filter(|_| is_idle).map(|(linger, _)| *linger)
    }

    /// The attempt has been stopped, for whatever reason. Repeating it does no harm.
    pub fn stop(&mut self) {
        if self.stopped.is_none() {
            let blocked = self.blocked.iter().map(|(_, call)| self.calls[call].step.clone());
            self.stopped = Some(blocked.collect());
        }
    }

    /// For the outcome. `None` if the handler has begun no step.
    pub fn summary(&self, is_suspended: bool) -> Option<StepSummary> {
        let awaited = self.stopped.iter().flatten().filter(|_| is_suspended).cloned().collect();
        (self.last_call > 0).then(|| StepSummary { awaited, uncaught: self.branches.uncaught() })
    }

    fn number(&mut self, name: &str) -> Result<String, String> {
        if name.is_empty() {
            return Err("a step's name must not be empty".into());
        }
        if name.contains('#') {
            return Err(format!("step {name:?}: a step's name must not have a #"));
        }
        let used = self.names.entry(name.into()).or_default();
        if std::mem::replace(&mut used.is_open, true) {
            return Err(format!(
                "step {name:?} is under way already: concurrent steps need different names"
            ));
        }
        used.uses += 1;
        if self.stopped.is_none() {
            self.branches.clear_uncaught(self.entered);
        }
        Ok(if used.uses == 1 { name.into() } else { format!("{name}#{}", used.uses) })
    }

    fn open(&mut self, step: String, kind: StepKind, purpose: Purpose) -> CallId {
        self.last_call += 1;
        let id = CallId(self.last_call);
        let known = self.steps.entry(step.clone()).or_default();
        known.calls.push(id);
        known.is_begun = true;
        self.branches.open(self.entered);
        self.calls
            .insert(id, Call { step, kind, purpose, branch: self.entered, stage: Stage::Working });
        id
    }

    fn set_stage(&mut self, id: CallId, stage: Stage) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        if let Stage::Blocked { linger } = std::mem::replace(&mut call.stage, stage) {
            self.blocked.remove(&(linger, id));
        }
        if let Stage::Blocked { linger } = stage {
            self.blocked.insert((linger, id));
        }
    }
}
