//! A step starts one child and ends as it does, and only a detached child outlives that wait.

use duely_proto::direct::Child;
use duely_proto::store::StoredStep;
use duely_proto::v1::{RunState, StepKind, StepState};

use super::Oracle;
use super::run::Run;
use super::waits::winner;

/// The step that has started a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Caller {
    pub run: u64,
    pub step: u32,
}

pub(super) fn created(oracle: &mut Oracle, child: u64, caller: Caller) {
    let step = oracle.unfinished_run(caller.run).steps.get(caller.step);
    let is_new = step.is_none_or(|step| step.state() == StepState::Queued);
    check!(is_new, "child-once", "r-{child} is started for {step:?}");
    oracle.count("child runs");
}

/// Whether the step has a new child as its report asked, or else has a reason not to.
pub(super) fn is_as_asked(oracle: &Oracle, id: u64, step: &StoredStep, asked: &Child) -> bool {
    let Some(child) = oracle.runs.get(&step.child) else {
        return step.state() == StepState::Failed;
    };
    let is_new = child.caller == Some(Caller { run: id, step: step.number })
        && child.input == oracle.bodies.meant(&asked.input, &asked.input_reference);
    step.state() == if asked.detached { StepState::Succeeded } else { StepState::Waiting }
        && (&child.spec.name, &child.key) == (&asked.job, &asked.key)
        && (is_new || (asked.detached && !asked.key.is_empty()))
}

pub(super) fn step_changed(oracle: &mut Oracle, id: u64, step: &StoredStep) {
    let run = &oracle.runs[&id];
    let was_waiting = run.steps.waiting().any(|it| it.number == step.number);
    let has_outcome = matches!(step.state(), StepState::Succeeded | StepState::Failed);
    if step.kind() == StepKind::First && winner(step) == StepKind::Child {
        let wait = step.wait.as_deref().expect("a first has a wait");
        let is_true =
            wait.children.iter().filter_map(|number| run.steps.get(*number)).any(|it| {
                (&it.name, it.state, &it.value) == (&wait.winner, step.state, &step.value)
            });
        check!(is_true && step.state().is_final(), "child-once", "no child has won {step:?}");
        oracle.count("firsts won by a child");
    } else if step.kind() == StepKind::Child && was_waiting && has_outcome {
        let record = oracle.finished.get(&step.child).and_then(|ended| ended.run.as_ref());
        let is_true = record.is_some_and(|record| match record.state() {
            RunState::Succeeded => {
                let result = oracle.bodies.expand(step.child, &record.result);
                step.state() == StepState::Succeeded
                    && oracle.bodies.expand(id, &step.value) == result
            }
            _ => step.state() == StepState::Failed,
        });
        check!(is_true, "child-once", "r-{id} has {step:?}, for {record:?}");
        oracle.count("children awaited to their end");
    } else if step.kind() == StepKind::Child && step.state() == StepState::Succeeded {
        let child = oracle.runs.get_mut(&step.child).expect("it was created");
        child.caller.take_if(|caller| *caller == Caller { run: id, step: step.number });
        oracle.count("detached children");
    }
}

/// At the end of a batch, a child that goes on has a step that waits for it.
pub(super) fn check_is_awaited(oracle: &Oracle, id: u64, child: &Run) {
    let Some(caller) = child.caller.filter(|_| !child.stopping && !child.undoing) else { return };
    let step = oracle.runs[&caller.run].steps.get(caller.step);
    let is_awaited = step.is_some_and(|it| it.child == id && it.state() == StepState::Waiting);
    check!(is_awaited, "child-ends-with-parent", "r-{id} goes on, after {step:?} of {caller:?}");
}
