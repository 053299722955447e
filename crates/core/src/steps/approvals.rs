//! Approving and rejecting a step.

use duely_proto::store::StoredStep;
use duely_proto::v1::{Approval, DecideRequest, Decision, Role, StepKind, StepState};
use duely_proto::{RunId, limits, or_default};
use serde_json::json;

use super::recording::{failed, put, succeeded, won_by};
use crate::bodies;
use crate::checks::{no_unfinished_run, parse_run_id};
use crate::command::Reply;
use crate::context::Context;
use crate::records::step_row;
use crate::refusal::{Refusal, RefusalKind};
use crate::state::{Progress, Run};
use crate::words::with_note;

pub(crate) fn decide(
    cx: &mut Context,
    (actor, role): (&str, Role),
    DecideRequest { namespace, id, step, note }: DecideRequest,
    approved: bool,
) -> Result<Reply, Refusal> {
    let (namespace, id) = (or_default(&namespace), parse_run_id(&id)?);
    Refusal::check_size("note", &note, limits::TEXT)?;
    let run = cx.state().run_in(namespace, id).ok_or_else(|| no_unfinished_run(id))?.unpacked();
    let progress = run.progress.as_deref().ok_or_else(|| awaits_none(id))?;
    let (step, approval) = find(id, progress, &step)?;
    let name = progress.step_name(step);
    check_actor(&run, (step, approval), (actor, role), approved)
        .map_err(|it| Refusal::new(it.kind, format!("step {name} of run {id}: {}", it.message)))?;

    let mut step = step.clone();
    let decisions = &mut step.wait.get_or_insert_default().decisions;
    let time = Some(cx.wall().timestamp());
    decisions.push(Decision { actor: actor.into(), approved, note: note.clone(), time });
    let step = if !approved {
        let error = format!("step {name} was rejected by {actor}{}", with_note(&note));
        let step = StoredStep { no_retry: true, ..failed(cx, step, StepState::Rejected, &error) };
        won_by(step, StepKind::Approval, "")
    } else if decisions.len() >= approval.approvers() as usize {
        let each =
            Vec::from_iter(decisions.iter().map(|it| json!({"by": it.actor, "note": it.note})));
        let value = bodies::store(cx, id, json!({"approvals": each}).to_string(), bodies::SMALL);
        won_by(succeeded(cx, step, value), StepKind::Approval, "")
    } else {
        step
    };
    let row = step_row(progress, &step);
    put(cx, id, step);
    let action = if approved { "run.approve" } else { "run.reject" };
    cx.audit(actor, namespace, action, &id.to_string(), format!("{name}{}", with_note(&note)));
    Ok(Reply::Decided(Box::new(row)))
}

fn awaits_none(id: RunId) -> Refusal {
    Refusal::precondition(format!("no step of run {id} waits for approval"))
}

/// The step of this name, or with no name the only one, among those that wait for approval.
fn find<'a>(
    id: RunId,
    progress: &'a Progress,
    name: &str,
) -> Result<(&'a StoredStep, &'a Approval), Refusal> {
    let all = Vec::from_iter(progress.steps.awaiting_approval());
    let names = || Vec::from_iter(all.iter().take(10).map(|(it, _)| progress.step_name(it)));
    match all[..] {
        [] => Err(awaits_none(id)),
        [only] if name.is_empty() => Ok(only),
        _ => all.iter().copied().find(|(step, _)| progress.step_name(step) == name).ok_or_else(
            || {
                let names = names().join(", ");
                Refusal::invalid(format!("step: name one of those that wait for approval: {names}"))
            },
        ),
    }
}

fn check_actor(
    run: &Run,
    (step, approval): (&StoredStep, &Approval),
    (actor, role): (&str, Role),
    approved: bool,
) -> Result<(), Refusal> {
    let forbidden = |cause: String| Err(Refusal::new(RefusalKind::Forbidden, cause));
    let mut earlier = step.wait.iter().flat_map(|wait| &wait.decisions);
    if role != Role::Admin && Some(role) != approval.least_role() {
        let needed = if approval.role.is_empty() { "operator" } else { &approval.role };
        forbidden(format!("it needs the role {needed}, which {actor} does not have"))
    } else if approved && approval.not_submitter && run.extras().submitter == actor {
        forbidden(format!("{actor} submitted the run, so someone else must approve"))
    } else if approved && earlier.any(|decision| decision.actor == actor) {
        Err(Refusal::conflict(format!("{actor} has approved already, and counts once")))
    } else {
        Ok(())
    }
}
