//! A step runs, is skipped or stays blocked just as its `when` and its `if` say.

use std::collections::BTreeSet;

use duely_proto::TaskId;
use duely_proto::v1::{RunState, When};

use super::run::Run;
use crate::events::ACCOUNTS;
use crate::events::jobs::{HAS_DEFAULT_ACCOUNT, IS_NORTH};

/// What is to become of a step that has not been opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    NotYet,
    Blocked,
    Runs,
    Skipped,
    /// Its `if` cannot be worked out.
    Fails,
}

/// How a step has ended, if it has. One that is blocked counts as failed.
pub fn outcome(run: &Run, number: usize) -> Option<RunState> {
    let Some(stage) = run.stages.get(&number) else {
        return (decide(run, number) == Decision::Blocked).then_some(RunState::Failed);
    };
    let states = (0..stage.tasks).map(|index| {
        let task = run.tasks.get(&TaskId::new(number, stage.phase, index).0);
        task.map_or(RunState::Queued, |task| task.state)
    });
    // A broadcast fails if every worker left before its task had run.
    let is_deserted = stage.tasks > 0 && states.clone().all(|state| state == RunState::Skipped);
    match stage.decision {
        Decision::Skipped => Some(RunState::Skipped),
        _ if !states.clone().all(RunState::is_final) => None,
        _ if is_deserted || !run.phase_passed(number) => Some(RunState::Failed),
        _ => run.stage_passed(number).then_some(RunState::Succeeded),
    }
}

pub fn decide(run: &Run, number: usize) -> Decision {
    let Some(step) = run.spec.steps.get(number) else { return Decision::Runs };
    let earlier = run.spec.steps.iter().enumerate().filter(|(_, it)| step.after.contains(&it.name));
    let Some(before) = earlier.map(|(at, _)| outcome(run, at)).collect::<Option<Vec<_>>>() else {
        return Decision::NotYet;
    };
    let param = |name: &str| run.params.get(name).or(run.spec.params.get(name));
    match (step.when(), before.contains(&RunState::Failed)) {
        (When::Failed, false) => return Decision::Skipped,
        (When::Failed | When::Always, _) => {}
        (_, true) => return Decision::Blocked,
        _ if before.contains(&RunState::Skipped) => return Decision::Skipped,
        _ => {}
    }
    let holds = match step.condition.as_str() {
        "" => Some(true),
        HAS_DEFAULT_ACCOUNT => param("account").map(|account| account == ACCOUNTS[0]),
        IS_NORTH => param("region").map(|region| region == "north"),
        other => unreachable!("no step has the condition {other}"),
    };
    holds.map_or(Decision::Fails, |holds| if holds { Decision::Runs } else { Decision::Skipped })
}

/// A run that ends by itself has come to every step that it could, such as one that cleans up.
pub fn check_none_is_left(id: u64, run: &Run) {
    for number in (0..run.spec.steps.len()).filter(|number| !run.stages.contains_key(number)) {
        let left = decide(run, number);
        check!(left == Decision::Blocked, "branches", "r-{id} ends, and step {number} {left:?}");
    }
}

/// The steps that come after any of these, directly or through others.
pub fn downstream(run: &Run, of: &BTreeSet<usize>) -> BTreeSet<usize> {
    let (steps, mut found) = (&run.spec.steps, BTreeSet::new());
    // The simulator's steps come only after earlier ones.
    for (number, step) in steps.iter().enumerate() {
        if of.union(&found).any(|earlier| step.after.contains(&steps[*earlier].name)) {
            found.insert(number);
        }
    }
    found
}
