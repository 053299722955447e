//! An approval needs enough different people who may give it, and one rejection is final.

use std::collections::{BTreeMap, BTreeSet};

use duely_core::RefusalKind;
use duely_proto::store::StoredStep;
use duely_proto::v1::{Approval, Decision, Role, StepKind, StepState};

use super::Oracle;
use super::waits::winner;

/// What became of each decision, by its note.
pub type Decisions = BTreeMap<String, Fate>;

#[derive(Debug)]
pub struct Fate {
    run: u64,
    actor: &'static str,
    role: Role,
    approves: bool,
    /// Whether it is on record, once the journal or a refusal has said so.
    is_recorded: Option<bool>,
}

pub fn made(
    oracle: &mut Oracle,
    note: &str,
    (run, actor, role): (u64, &'static str, Role),
    approves: bool,
) {
    oracle.decisions.insert(note.into(), Fate { run, actor, role, approves, is_recorded: None });
}

pub fn answered(oracle: &mut Oracle, note: &str, refusal: Option<RefusalKind>) {
    let fate = oracle.decisions.get_mut(note).expect("it was made");
    let Some(refusal) = refusal else {
        return check!(fate.is_recorded == Some(true), "acknowledged-is-kept", "{fate:?}");
    };
    if refusal != RefusalKind::Unknown {
        check!(fate.is_recorded.replace(false).is_none(), "refused-is-undone", "{note} counts");
    }
    match refusal {
        RefusalKind::Forbidden => oracle.count("approvers who were not allowed"),
        RefusalKind::Conflict => oracle.count("approvers who came twice"),
        _ => {}
    }
}

pub(super) fn step_changed(oracle: &mut Oracle, id: u64, earlier: &StoredStep, step: &StoredStep) {
    let Some((wait, approval)) =
        step.wait.as_deref().and_then(|it| Some((it, it.approval.as_ref()?)))
    else {
        return;
    };
    let known = earlier.wait.as_deref().map_or(&[][..], |wait| &wait.decisions);
    let Some(new) = wait.decisions.strip_prefix(known) else {
        panic!("[approvers] r-{id} has {step:?} in place of {earlier:?}");
    };
    new.iter().for_each(|decision| check_allowed(oracle, id, approval, decision));
    let approving = || wait.decisions.iter().filter(|decision| decision.approved);
    let people = BTreeSet::from_iter(approving().map(|decision| &decision.actor)).len();
    let due = match wait.decisions.iter().any(|decision| !decision.approved) {
        true => Some(StepState::Rejected),
        false => (people >= approval.count.max(1) as usize).then_some(StepState::Succeeded),
    };
    let is_decided = matches!(step.state(), StepState::Succeeded | StepState::Rejected);
    let decided = (is_decided && winner(step) == StepKind::Approval).then_some(step.state());
    check!(decided == due && people == approving().count(), "approvers", "r-{id} has {step:?}");
    match decided {
        Some(StepState::Succeeded) => {
            let entry = |it: &Decision| format!(r#"{{"by":"{}","note":"{}"}}"#, it.actor, it.note);
            let entries = Vec::from_iter(approving().map(entry)).join(",");
            let is_named =
                oracle.bodies.expand(id, &step.value) == format!(r#"{{"approvals":[{entries}]}}"#);
            check!(is_named, "approvers", "r-{id} has {step:?}");
            oracle.count(if people > 1 {
                "approvals by several people"
            } else {
                "approvals by one person"
            });
        }
        Some(_) => oracle.count("rejections"),
        None => {}
    }
}

fn check_allowed(oracle: &mut Oracle, id: u64, approval: &Approval, decision: &Decision) {
    let Some(fate) = oracle.decisions.get_mut(&decision.note) else {
        panic!("[approvers] nobody made {decision:?}");
    };
    check!(fate.is_recorded != Some(false), "refused-is-undone", "r-{id} has {fate:?}");
    let is_submitter = oracle.runs[&id].submitter == Some(fate.actor);
    let is_allowed = fate.is_recorded.replace(true).is_none()
        && (fate.run, fate.actor, fate.approves) == (id, &decision.actor, decision.approved)
        && (fate.role == Role::Admin || approval.role != "admin")
        && !(fate.approves && approval.not_submitter && is_submitter);
    check!(is_allowed, "approvers", "r-{id} counts {fate:?} for {approval:?}");
}
