//! Steps as the journal has them: each is what its task's running attempt reported, and one that
//! has ended stays as it is.

use std::collections::BTreeMap;

use duely_proto::direct::step_report::Kind;
use duely_proto::direct::{First, StepCode, StepReport, sleep};
use duely_proto::store::{StepPut, StoredStep, TaskSettled};
use duely_proto::time::Micros;
use duely_proto::v1::{RunState, StepKind, StepState};
use duely_proto::{RunId, TaskId};

use super::replays::Seen;
use super::{Oracle, Secret, approvals, children, signals, waits};

#[derive(Debug, Default)]
pub struct Step {
    pub stored: StoredStep,
    /// What handlers have been given, by whether the call only started a child.
    pub seen: BTreeMap<bool, Seen>,
}

impl Step {
    /// It is to run anew, with all its tries.
    pub fn requeue(&mut self) {
        let StoredStep { number, task, name, kind, revision, tries, .. } = self.stored.clone();
        let (state, revision) = (StepState::Queued.into(), revision + 1);
        let stored =
            StoredStep { number, task, name, kind, state, revision, tries, ..<_>::default() };
        *self = Step { stored, seen: BTreeMap::new() };
    }
}

/// One run's, by number.
#[derive(Default)]
pub struct Steps(pub BTreeMap<u32, Step>);

impl Steps {
    pub fn all(&self) -> impl Iterator<Item = &StoredStep> {
        self.0.values().map(|step| &step.stored)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &StoredStep> {
        self.all().filter(|step| step.state() == StepState::Waiting)
    }

    pub fn get(&self, number: u32) -> Option<&StoredStep> {
        self.0.get(&number).map(|step| &step.stored)
    }

    pub fn get_mut(&mut self, number: u32) -> &mut Step {
        self.0.get_mut(&number).unwrap_or_else(|| panic!("[one-history] there is no step {number}"))
    }

    pub fn named(&self, task: u64, name: &str) -> Option<&Step> {
        self.0.values().find(|step| step.stored.task == task && step.stored.name == name)
    }
}

pub(super) fn put(oracle: &mut Oracle, StepPut { run: id, step, signal }: StepPut) {
    let step = step.expect("the event has a step");
    let run = oracle.unfinished_run(id);
    let earlier = run.steps.get(step.number).cloned();
    let namesake = run.steps.named(step.task, &step.name).map(|it| it.stored.number);
    check!(
        namesake == earlier.as_ref().map(|it| it.number)
            && earlier.as_ref().is_none_or(|it| it.revision < step.revision),
        "step-once",
        "r-{id} has {step:?} beside step {namesake:?}, in place of {earlier:?}"
    );
    let earlier = earlier.unwrap_or_default();
    match earlier.state() {
        StepState::Unspecified | StepState::Queued if step.name.is_empty() => {
            check_planned(oracle, id, &step);
        }
        StepState::Unspecified | StepState::Queued => check_reported(oracle, id, &earlier, &step),
        StepState::Waiting => waits::check_goes_on(oracle, id, &earlier, &step),
        // The handler meets the cancellation here.
        StepState::Cancelled if step.state() == StepState::Cancelled => {}
        _ => panic!("[step-once] r-{id} has {step:?} in place of {earlier:?}"),
    }
    waits::check_has_cause(oracle, id, &step);
    signals::step_changed(oracle, id, &step, signal);
    approvals::step_changed(oracle, id, &earlier, &step);
    children::step_changed(oracle, id, &step);
    if step.state() == StepState::Waiting && earlier.state() != StepState::Waiting {
        oracle.new_waits.push((RunId(id), step.clone()));
    }
    let number = step.number;
    oracle.unfinished_run(id).steps.0.entry(number).or_default().stored = step;
}

fn check_planned(oracle: &mut Oracle, id: u64, step: &StoredStep) {
    oracle.count("waits of job files");
    let run = &oracle.runs[&id];
    let planned = &run.spec.steps[TaskId(step.task).stage()];
    let signals = Vec::from_iter(Some(planned.wait_for.clone()).filter(|name| !name.is_empty()));
    let wanted = First { signals, children: Vec::new(), approval: planned.approval.clone() };
    let span = planned.sleep.or(planned.timeout).map(|span| span.micros());
    let is_planned = step.kind() == planned.kind()
        && run.tasks.get(&step.task).is_some_and(|task| task.state == RunState::Waiting)
        && waits_as_asked(oracle, id, step, &wanted, span);
    check!(is_planned, "true-step", "r-{id} has {step:?} for {planned:?}");
}

/// Whether a step that still waits does so for these things, and for this long.
fn waits_as_asked(
    oracle: &Oracle,
    id: u64,
    step: &StoredStep,
    asked: &First,
    span: Option<i64>,
) -> bool {
    let wait = step.wait.as_deref().cloned().unwrap_or_default();
    let name = |number: &u32| Some(oracle.runs[&id].steps.get(*number)?.name.clone());
    let children = wait.children.iter().filter_map(name).collect();
    let waits_for = First { signals: wait.signals, children, approval: wait.approval };
    let until = span.map_or(0, |span| step.started_us + span.max(0));
    step.state() != StepState::Waiting || (waits_for == *asked && step.until_us == until)
}

fn check_reported(oracle: &mut Oracle, id: u64, earlier: &StoredStep, step: &StoredStep) {
    let task = oracle.unfinished_run(id).task_mut(step.task);
    task.may_undo = true;
    let running = task.running.map(|secret| &oracle.attempts[&secret]);
    let key = (step.name.clone(), earlier.revision);
    let Some(StepReport { kind: Some(kind), timeout_us, .. }) =
        running.and_then(|attempt| attempt.step_reports.get(&key)).cloned()
    else {
        panic!("[current-attempt-records] {running:?} has not reported {step:?}");
    };
    let waits =
        |kind, asked, span| step.kind() == kind && waits_as_asked(oracle, id, step, &asked, span);
    let is_true = match kind.clone() {
        Kind::Code(code) => {
            step.kind() == StepKind::Code && is_true_code(oracle, id, earlier, step, &code)
        }
        Kind::Sleep(sleep) => {
            let span = sleep.end.map(|end| match end {
                sleep::End::DurationUs(span) => span,
                sleep::End::UntilUs(until) => until - step.started_us,
            });
            step.state() == StepState::Waiting && waits(StepKind::Sleep, First::default(), span)
        }
        Kind::Signal(name) => {
            waits(StepKind::Signal, First { signals: vec![name], ..First::default() }, timeout_us)
        }
        Kind::Approval(it) => {
            waits(StepKind::Approval, First { approval: Some(it), ..First::default() }, timeout_us)
        }
        Kind::First(first) => waits(StepKind::First, first, timeout_us),
        Kind::Child(child) => {
            waits(StepKind::Child, First::default(), timeout_us)
                && children::is_as_asked(oracle, id, step, &child)
        }
        Kind::Cancelled(_) => step.state() == StepState::Cancelled && oracle.runs[&id].undoing,
    };
    check!(is_true, "true-step", "r-{id} has {step:?} after {earlier:?}, for {kind:?}");
    oracle.count("steps recorded");
    if step.undoes {
        oracle.count("steps that undo");
    } else if earlier.state() == StepState::Queued && step.kind() == StepKind::Code {
        oracle.count("step functions tried again");
    }
}

/// A function has the tries that its `retry` gives it, and no more.
fn is_true_code(
    oracle: &Oracle,
    id: u64,
    earlier: &StoredStep,
    step: &StoredStep,
    code: &StepCode,
) -> bool {
    if code.error.is_empty() {
        let result = oracle.bodies.meant(&code.result, &code.result_reference);
        return step.state() == StepState::Succeeded
            && oracle.bodies.expand(id, &step.value) == result;
    }
    let (failures, retry) = (earlier.failures + 1, code.retry.unwrap_or_default());
    let is_last = code.no_retry || failures >= retry.attempts_in_all();
    let state = if is_last { StepState::Failed } else { StepState::Waiting };
    (step.state(), step.failures, &step.error) == (state, failures, &code.error)
}

/// Only an error that the handler did not catch has its step run again.
pub(super) fn attempt_ended(oracle: &mut Oracle, secret: Secret, event: &TaskSettled) {
    let summary = oracle.attempts[&secret].steps.clone().unwrap_or_default();
    let steps = &mut oracle.unfinished_run(event.run).steps;
    for number in &event.uncaught {
        let step = steps.get_mut(*number);
        let is_uncaught = summary.uncaught.contains(&step.stored.name)
            && !matches!(step.stored.state(), StepState::Succeeded | StepState::Waiting);
        check!(is_uncaught, "step-once", "{step:?} is to run again, after {summary:?}");
        step.stored.uncaught = true;
        if event.state() == RunState::Queued {
            step.requeue();
        }
    }
    if !event.uncaught.is_empty() {
        oracle.count("uncaught step errors");
    }
}
