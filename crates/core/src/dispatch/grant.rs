//! Starting an attempt, and telling its worker what to run.

use duely_proto::store::event::Kind;
use duely_proto::store::{AttemptStarted, StoredAttempt, StoredTask};
use duely_proto::v1::{Action, Mode};
use duely_proto::wire::{AttemptRef, Claim, Grant, ItemRange, LockAhead, Phase};
use rand::RngExt;

use crate::attempts::reached_by_pod;
use crate::context::Context;
use crate::records::{task_key, text_or_reference};
use crate::state::{State, TaskRef, WorkerId};
use crate::tasks::{Entry, Start, Tasks};
use crate::time::{Mono, Span};

/// `link_offer` is when the worker was last offered work over its link.
pub(super) fn record_start(
    cx: &mut Context,
    at: TaskRef,
    start: Start,
    worker: WorkerId,
    claim: &Claim,
    link_offer: Mono,
) {
    let granted = if start.is_ahead { start.offered.max(cx.wall()) } else { cx.wall() };
    // The claim's dispatch event need not be the one that went out for this task, but it took as
    // long as that one would have. An offer on the link is timed by its round trip.
    let transit = match claim.ticket {
        Some(_) => Span(claim.transit_us),
        None => cx.mono() - link_offer,
    };
    let fencing_token = match cx.state().task(at).and_then(StoredTask::left_pod) {
        Some(pod) => pod.fencing_token,
        None if start.has_lock => cx.state().last_fencing_token + 1,
        None => 0,
    };
    let attempt = Some(StoredAttempt {
        worker: worker.0,
        claim: claim.id,
        secret: cx.rng().random::<[u8; 16]>().to_vec(),
        fencing_token,
        offered_us: start.offered.min(granted).0,
        received_us: (start.offered + transit.max(Span::ZERO)).min(granted).0,
        granted_us: granted.0,
        held_us: start.held.0,
        via_topic: claim.ticket.is_some(),
        over_age_us: reached_by_pod(cx, at).unwrap_or_default().0,
        ..StoredAttempt::default()
    });
    cx.note_start(at, granted - start.held);
    cx.record(Kind::AttemptStarted(AttemptStarted { run: at.run.0, task: at.task.0, attempt }));
}

/// What a worker needs to take the lock's key, while the grant of the task's attempt is held.
pub(super) fn lock_ahead(state: &State, tasks: &Tasks, at: TaskRef) -> Option<LockAhead> {
    let (entry, attempt) = tasks.get(at).zip(state.attempt(at))?;
    Some(LockAhead {
        claim: attempt.claim,
        lock: entry.lock()?.into(),
        run: at.run.0,
        job: entry.definition.spec.name.clone(),
        fencing_token: attempt.fencing_token,
    })
}

/// All that a worker needs to run the task's current attempt.
pub(super) fn grant(state: &State, tasks: &Tasks, at: TaskRef) -> Option<Grant> {
    let ((run, stage), task) = state.stage_of(at).zip(state.task(at))?;
    let (attempt, progress) = (task.attempt.as_deref()?, run.progress.as_deref()?);
    let (spec, plan, extras) =
        (&run.definition.spec, run.definition.plan(at.task.stage()), run.extras());
    let (phase, index) = (at.task.phase(), at.task.index());
    let is_split_up = matches!(stage.mode, Mode::Sharded | Mode::Broadcast);
    let is_pod = plan.action.is_some_and(Action::is_pod);
    let kept = || state.jobs.get(&run.definition.job)?.state.as_deref();
    let (input, input_reference) = text_or_reference(match phase {
        Phase::Map | Phase::Reduce => String::new(),
        _ if plan.after.is_empty() => extras.input,
        _ => progress.step_input(&run.definition, at.task.stage()).ok()?,
    });
    Some(Grant {
        claim: attempt.claim,
        attempt: Some(AttemptRef {
            run: at.run.0,
            task: at.task.0,
            secret: attempt.secret.clone(),
        }),
        job: spec.name.clone(),
        task_name: stage.task_name(at.task),
        task_key: task_key(state.identity, at, stage),
        number: task.attempts,
        action: plan.action.cloned(),
        params: run.params_with(extras.params),
        input,
        input_reference,
        due_us: run.due.0,
        granted_us: attempt.granted_us,
        timeout_us: plan.timeout.0,
        stall_timeout_us: plan.stall_timeout.unwrap_or_default().0,
        lost_after_us: spec.lost_after_us(),
        secrets: spec.secrets.clone(),
        shard: if is_split_up { index } else { 0 },
        shards: if is_split_up { stage.tasks } else { 1 },
        phase: phase.into(),
        items: (phase == Phase::Map).then(|| ItemRange {
            list: stage.list,
            first: index * stage.batch,
            count: stage.items_of(index),
            batched: stage.batch > 1,
        }),
        lock: tasks.get(at).and_then(Entry::lock).unwrap_or_default().into(),
        fencing_token: attempt.fencing_token,
        state: spec
            .stateful
            .then(|| progress.job_state.as_deref().or_else(kept).unwrap_or_default().into()),
        checkpoint: task.checkpoint.clone(),
        memory: spec.memory,
        traceparent: extras.traceparent,
        step: plan.name.into(),
        follow_up: extras.definition.is_some(),
        offered_us: attempt.offered_us,
        received_us: attempt.received_us,
        has_steps: task.may_undo && progress.steps.of_task(at.task).next().is_some(),
        cancelled: progress.undoing.is_some()
            || (is_pod && (progress.stopping.is_some() || attempt.over_age_us != 0)),
        pod_attempt: if is_pod { task.pod_attempt() } else { 0 },
        adopts: task.left_pod().is_some(),
    })
}
