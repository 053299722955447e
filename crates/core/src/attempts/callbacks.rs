//! Asynchronous HTTP jobs, whose service calls the API to report on them.

use duely_proto::v1::{CompleteAttemptRequest, HeartbeatAttemptRequest};
use duely_proto::wire::{Ending, Outcome, Phase};
use duely_proto::{AttemptToken, limits};

use super::ending::{ending, keep_checkpoint};
use super::reports::{check_values, take_outcome};
use super::running::Attempts;
use crate::command::Reply;
use crate::context::Context;
use crate::formats::Formats;
use crate::refusal::Refusal;
use crate::state::{State, TaskRef};
use crate::time::{Mono, Span, Time};
use crate::workers::Workers;

/// How long a service may be silent when its job has no `stall_timeout`.
const SILENCE: Span = Span::secs(60);

fn task_of_token(state: &State, token: &str) -> Result<TaskRef, Refusal> {
    let attempt = AttemptToken::decode(token)
        .ok_or_else(|| Refusal::invalid("token: it is not an attempt's token"))?;
    let at = state.task_of_attempt(&attempt).filter(|at| state.runs[&at.run].stopping().is_none());
    at.ok_or_else(|| {
        Refusal::not_found("the attempt has ended, or the token is wrong: stop working on it")
    })
}

pub(crate) fn take_heartbeat(
    cx: &mut Context,
    attempts: &mut Attempts,
    request: HeartbeatAttemptRequest,
) -> Result<Reply, Refusal> {
    let at = task_of_token(cx.state(), &request.token)?;
    let message = request.progress.as_ref().map_or("", |progress| &progress.message);
    Refusal::check_size("progress.message", message, limits::TEXT)?;
    if let Some(checkpoint) = request.checkpoint {
        Refusal::check_size("checkpoint", &checkpoint, limits::VALUE)?;
        keep_checkpoint(cx, at, checkpoint);
    }
    // A quick service gets here before its worker's report that it has accepted.
    attempts.callbacks.entry(at).and_modify(|heard| *heard = cx.mono());
    attempts.progress.extend(request.progress.map(|progress| (at, progress)));
    Ok(Reply::Done)
}

pub(crate) fn complete(
    cx: &mut Context,
    attempts: &mut Attempts,
    workers: &Workers,
    formats: &Formats,
    request: CompleteAttemptRequest,
) -> Result<Reply, Refusal> {
    let at = task_of_token(cx.state(), &request.token)?;
    let CompleteAttemptRequest { error, no_retry, result, state, .. } = request;
    let how = if error.is_empty() { Ending::Succeeded } else { Ending::Failed };
    let outcome = Outcome { no_retry, result, state, ..ending(how, error) };
    check_values(cx, formats, &outcome)?;
    if let Some((_, stage)) = cx.state().stage_of(at)
        && at.task.phase() == Phase::Map
        && stage.batch > 1
    {
        check_batch_result(&outcome.result, stage.items_of(at.task.index()))?;
    }
    workers.order_kill(cx, at);
    take_outcome(cx, attempts, formats, at, outcome);
    Ok(Reply::Done)
}

/// Refuses a result that the reduce could not match to the batch's items. None at all will do.
fn check_batch_result(result: &str, items: u32) -> Result<(), Refusal> {
    let results = serde_json::from_str::<Vec<&serde_json::value::RawValue>>(result);
    let fits = results.is_ok_and(|all| all.is_empty() || all.len() == items as usize);
    if fits || matches!(result.trim(), "" | "null") {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "result: the batch has {items} items, so this must be an array with one result for each"
    )))
}

/// No worker watches an asynchronous job, so the leader keeps its deadlines.
pub(crate) fn end_overdue(cx: &mut Context, attempts: &mut Attempts, workers: &Workers) {
    let callbacks = attempts.callbacks.iter();
    let overdue = callbacks.filter_map(|(at, heard)| Some((*at, overdue(cx, *at, *heard)?)));
    for (at, outcome) in overdue.collect::<Vec<_>>() {
        attempts.abort(cx, workers, at, outcome);
    }
}

fn overdue(cx: &Context, at: TaskRef, heard: Mono) -> Option<Outcome> {
    let ((run, _), attempt) = cx.state().stage_of(at).zip(cx.state().attempt(at))?;
    let timeout = run.definition.plan(at.task.stage()).timeout;
    if timeout > Span::ZERO && cx.wall() - Time(attempt.accepted_us) >= timeout {
        return Some(ending(Ending::TimedOut, format!("not completed within {timeout}")));
    }
    let silence = run.definition.plan(at.task.stage()).stall_timeout.unwrap_or(SILENCE);
    (cx.mono() - heard >= silence)
        .then(|| ending(Ending::Lost, format!("the service sent no heartbeat for {silence}")))
}
