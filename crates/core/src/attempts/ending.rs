//! What an attempt's end means for its task: success, failure, or another attempt.

use duely_proto::limits;
use duely_proto::store::event::Kind;
use duely_proto::store::{Checkpointed, TaskSettled, Waiting};
use duely_proto::v1::{self, AttemptState, Retry, RunState};
use duely_proto::wire::{Ending, Outcome};
use rand::RngExt;

use super::{age, cpu, pods, suspending, throttling};
use crate::context::Context;
use crate::records::attempt_record;
use crate::state::{Progress, TaskRef};
use crate::tasks::{give_up, settle};
use crate::time::{Span, Time};
use crate::words::shortened;

/// How soon a lock that is held outside Duely is tried again.
const LOCK_RETRY: Span = Span::millis(500);
/// The longest that a handler can put its own retry off.
const MOST_RETRY_AFTER: Span = Span::secs(24 * 3600);

pub(crate) fn ending(ending: Ending, error: impl Into<String>) -> Outcome {
    Outcome { ending: ending.into(), error: error.into(), ..Outcome::default() }
}

/// A failure that another attempt would only repeat.
pub(super) fn fatal(error: String) -> Outcome {
    Outcome { no_retry: true, ..ending(Ending::Failed, error) }
}

pub(super) fn keep_checkpoint(cx: &mut Context, at: TaskRef, checkpoint: String) {
    if cx.state().task(at).is_some_and(|task| task.checkpoint != checkpoint) {
        cx.record(Kind::Checkpointed(Checkpointed { run: at.run.0, task: at.task.0, checkpoint }));
    }
}

/// Ends the task's running attempt, and decides whether there will be another.
pub(super) fn end_attempt(
    cx: &mut Context,
    at: TaskRef,
    outcome: Outcome,
    progress: Option<v1::Progress>,
    grant_sent: Option<Time>,
) {
    let mut outcome = age::explained(cx.state(), at, outcome);
    throttling::announce(cx, at, &outcome);
    if let Some(checkpoint) =
        outcome.checkpoint.take().filter(|_| outcome.ending() != Ending::Succeeded)
    {
        keep_checkpoint(cx, at, checkpoint);
    }
    let Some(((run, stage), started)) = cx.state().stage_of(at).zip(cx.state().attempt(at)) else {
        return;
    };
    let (waiting, _) = stage.waiting(at.task.index());
    outcome.error = shortened(&outcome.error, limits::TEXT);
    if matches!(outcome.ending(), Ending::HandedBack | Ending::LockBusy) && started.accepted_us == 0
    {
        // A task that has left a pod must not end while that may run.
        let has_pod = waiting.pod.is_some_and(|pod| !pod.is_gone);
        let lock_timeout = run.definition.spec.lock_timeout.map(Span::of).filter(|_| !has_pod);
        return take_back(cx, at, waiting, lock_timeout, outcome);
    }
    let Some(so_far) = run.progress.as_deref() else { return };
    let awaited = suspending::awaited(so_far, at.task, &outcome);
    if outcome.ending() == Ending::Suspended && awaited.is_none() {
        let Outcome { started_us, ended_us, .. } = outcome;
        let error = "the handler was suspended, but waits for no step that is on record";
        outcome = Outcome { started_us, ended_us, ..fatal(error.into()) };
    }
    let state = attempt_state(so_far, &outcome);
    let awaited = awaited.filter(|_| state == AttemptState::Suspended).unwrap_or_default();
    let awaited = suspending::still_awaited(&awaited);
    let may_undo = suspending::may_undo(so_far, at.task, &outcome);
    let has_succeeded = state == AttemptState::Succeeded;
    let job_state = outcome.state.take().filter(|_| run.definition.spec.stateful && has_succeeded);
    let (retry, Waiting { failures, losses, .. }) =
        (run.definition.plan(at.task.stage()).retry, waiting);
    let pod = pods::left_by(cx.state(), at, &outcome).filter(|_| !has_succeeded);
    let spent = Waiting { avoid: started.worker, failures, losses, pod, ..<_>::default() };
    let waiting = match pod.is_some_and(|pod| !pod.is_gone) {
        // Adopting a pod runs nothing again, so it spends no budget.
        true => Some(Waiting { since_us: pods::next_adoption(cx, at, &outcome).0, ..spent }),
        false => next_attempt(cx, state, &outcome, &retry, spent),
    };
    let task_state = match waiting {
        _ if has_succeeded => RunState::Succeeded,
        Some(_) if !awaited.is_empty() => RunState::Waiting,
        Some(_) => RunState::Queued,
        None => RunState::Failed,
    };
    let uncaught = (cx.state().runs[&at.run].progress.as_deref())
        .filter(|_| state == AttemptState::Failed)
        .map_or(Vec::new(), |so_far| suspending::uncaught(so_far, at.task, &outcome, task_state));
    let cpu_wait = Span(outcome.cpu_wait_us);
    let mut attempt =
        attempt_record(cx.state(), at).map(|it| finished(it, state, outcome, progress, cx.wall()));
    attempt.iter_mut().for_each(|attempt| cpu::add_wait(cx, attempt, grant_sent, cpu_wait));
    let details =
        TaskSettled { attempt, waiting, job_state, awaited, uncaught, may_undo, ..<_>::default() };
    settle(cx, at, task_state, details);
}

fn attempt_state(so_far: &Progress, outcome: &Outcome) -> AttemptState {
    match outcome.ending() {
        _ if so_far.stopping.is_some() || suspending::has_undone(so_far, outcome) => {
            AttemptState::Cancelled
        }
        Ending::Succeeded => AttemptState::Succeeded,
        Ending::Suspended => AttemptState::Suspended,
        Ending::Failed | Ending::Unspecified => AttemptState::Failed,
        Ending::TimedOut => AttemptState::TimedOut,
        Ending::Stalled => AttemptState::Stalled,
        Ending::Lost => AttemptState::Lost,
        Ending::Killed | Ending::Interrupted | Ending::HandedBack | Ending::LockBusy => {
            AttemptState::Interrupted
        }
    }
}

/// How the task waits for its next attempt, if it gets one.
fn next_attempt(
    cx: &mut Context,
    state: AttemptState,
    outcome: &Outcome,
    retry: &Retry,
    mut waiting: Waiting,
) -> Option<Waiting> {
    let mut delay = Span::ZERO;
    let gets_another = match state {
        AttemptState::Succeeded => false,
        // So that the task is unfinished, should its run be retried.
        AttemptState::Cancelled => true,
        // A run may live for months, so its losses count only between two waits.
        AttemptState::Suspended => {
            (waiting.losses, waiting.avoid) = (0, 0);
            true
        }
        AttemptState::Interrupted => retry.reruns_after_loss() > 0,
        AttemptState::Lost => {
            waiting.losses += 1;
            waiting.losses <= retry.reruns_after_loss()
        }
        _ => {
            waiting.failures += 1;
            delay = retry_delay(cx, retry, waiting.failures, Span(outcome.retry_after_us));
            !outcome.no_retry && waiting.failures < retry.attempts_in_all()
        }
    };
    gets_another.then(|| Waiting { since_us: (cx.wall() + delay).0, ..waiting })
}

/// Doubles with each failure, with up to a quarter more at random so that retries spread out.
/// It is at least what the handler has `asked` for.
pub(crate) fn retry_delay(cx: &mut Context, retry: &Retry, failures: u32, asked: Span) -> Span {
    let (first, most) = (Span(retry.backoff_us().max(0)), Span(retry.max_backoff_us().max(0)));
    let doubled = first * (1 << (failures - 1).min(40));
    let least = doubled.min((most / 5 * 4).max(first.min(most)));
    Span(cx.rng().random_range(least.0..=(least + least / 4).min(most).0))
        .max(asked.min(MOST_RETRY_AFTER))
}

fn finished(
    attempt: v1::Attempt,
    state: AttemptState,
    outcome: Outcome,
    progress: Option<v1::Progress>,
    now: Time,
) -> v1::Attempt {
    // A worker's times are only as good as its clock offset, so they are kept in order.
    let began = Time(outcome.started_us).min(now).max(Time::of(attempt.started));
    let ended = Time(outcome.ended_us).if_set().unwrap_or(now).min(now).max(began);
    v1::Attempt {
        state: state.into(),
        started: Some(began.timestamp()),
        ended: Some(ended.timestamp()),
        progress,
        exit_code: outcome.exit_code,
        error: outcome.error,
        log_cut: outcome.log_cut,
        result: if state == AttemptState::Cancelled { String::new() } else { outcome.result },
        ..attempt
    }
}

/// A grant came back unstarted. The task keeps its rank, and spends nothing.
fn take_back(
    cx: &mut Context,
    at: TaskRef,
    mut waiting: Waiting,
    lock_timeout: Option<Span>,
    outcome: Outcome,
) {
    (waiting.lock_holder, waiting.lock_retry_us) = <_>::default();
    if outcome.ending() == Ending::LockBusy {
        if let Some(timeout) =
            lock_timeout.filter(|span| cx.wall() - Time(waiting.since_us) >= *span)
        {
            let reason = format!("its lock was not free within {timeout}: {}", outcome.error);
            return give_up(cx, at, RunState::Failed, reason);
        }
        (waiting.lock_holder, waiting.lock_retry_us) = (outcome.error, (cx.wall() + LOCK_RETRY).0);
    }
    settle(cx, at, RunState::Queued, TaskSettled { waiting: Some(waiting), ..<_>::default() });
}
