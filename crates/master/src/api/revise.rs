//! Changes to runs: submitting, cancelling, retrying and marking them.

use duely_core::{Amendment, Baseline, Command, NextStep, Reply};
use duely_proto::time::duration;
use duely_proto::v1::*;
use duely_proto::{RunId, limits};
use prost::Message;
use tokio::sync::RwLockWriteGuard;
use tokio::time::Instant;
use tonic::Status;

use super::call::{Call, TRACE_HEADER};
use super::error::{Result, unexpected};
use super::history::run_id;
use super::table::methods;
use super::{body, runs};

methods! {
    Submit: Operator, leader, submit, body_limit(limits::REQUEST), repeatable_if(SubmitRequest::is_keyed);
    Cancel: Operator, leader, cancel;
    RetryRun: Operator, leader, retry;
    RetryFrom: Operator, leader, retry_from;
    Mark: Operator, leader, mark;
    HeartbeatAttempt: AttemptToken, attempt, beat;
    CompleteAttempt: AttemptToken, attempt, complete, body_limit(body::WITH_VALUE);
}

async fn submit(call: Call, mut request: SubmitRequest) -> Result<SubmitResponse> {
    let is_large = request.wait.is_some() && request.encoded_len() > body::SMALL / 2;
    let header = call.context.get(TRACE_HEADER).and_then(|value| value.to_str().ok());
    if let Some(trace) = header.filter(|trace| is_traceparent(trace)) {
        for run in request.runs.iter_mut().filter(|run| run.traceparent.is_empty()) {
            run.traceparent = trace.into();
        }
    }
    // A large request holds one of a few permits until it is answered.
    request.wait.take_if(|_| is_large);
    if request.wait.is_some() {
        return submit_and_wait(call, request).await;
    }
    submitted(call.command(Command::Submit(request)).await?)
}

async fn submit_and_wait(call: Call, mut request: SubmitRequest) -> Result<SubmitResponse> {
    let until = call.until(request.wait);
    request.wait = Some(duration((until - Instant::now()).as_micros() as i64));
    let watched = call.partition.submit_and_watch(call.caller.actor().into(), request).await;
    let (reply, end) = watched.map_err(|refusal| call.refused(refusal))?;
    // From here on nothing may fail, or the request could be sent again and make a second run.
    let mut answer = submitted(reply)?;
    if let [only] = &mut answer.runs[..] {
        only.run = runs::get_at_end(&call, end, until).await;
    }
    Ok(answer)
}

fn submitted(reply: Reply) -> Result<SubmitResponse> {
    match reply {
        Reply::Submitted(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}

/// A proxy may have added the header, so a malformed one must not cost the caller its run.
fn is_traceparent(text: &str) -> bool {
    let hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-');
    text.bytes().all(hex) && text.split('-').map(str::len).eq([2, 32, 16, 2])
}

async fn beat(call: Call, request: HeartbeatAttemptRequest) -> Result<Done> {
    call.perform(Command::HeartbeatAttempt(request)).await
}

async fn complete(call: Call, request: CompleteAttemptRequest) -> Result<Done> {
    call.perform(Command::CompleteAttempt(request)).await
}

async fn cancel(call: Call, request: CancelRequest) -> Result<CancelResponse> {
    match amend(&call, Amendment::Cancel(request)).await? {
        Reply::Cancelled(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}

async fn retry(call: Call, request: RunRequest) -> Result<Run> {
    let (id, namespace) = (run_id(&request.id)?, request.namespace.clone());
    amend(&call, Amendment::Retry(request)).await?;
    changed(call, namespace, id).await
}

async fn retry_from(call: Call, request: RetryFromRequest) -> Result<Run> {
    let (id, namespace) = (run_id(&request.id)?, request.namespace.clone());
    amend(&call, Amendment::RetryFrom(request)).await?;
    changed(call, namespace, id).await
}

async fn mark(call: Call, request: MarkRequest) -> Result<Run> {
    let (id, namespace) = (run_id(&request.id)?, request.namespace.clone());
    amend(&call, Amendment::Mark(request)).await?;
    changed(call, namespace, id).await
}

/// Takes the steps that the core asks for.
async fn amend(call: &Call, amendment: Amendment) -> Result<Reply> {
    let (mut step, mut lock) = (amendment.begin(), None);
    loop {
        step = match step {
            NextStep::Try(command) => amendment.after_reply(call.ask_core(command).await),
            NextStep::ReadHistory(id) => {
                drop(lock.take());
                let baseline = &lock.insert(FinishedRunsLock::take(call).await?).baseline;
                amendment.after_history(id, baseline, call.ended(amendment.namespace(), id).await?)
            }
            NextStep::Send(command) => return call.command(command).await,
            NextStep::Answer(answer) => return answer.map_err(|refusal| call.refused(refusal)),
        };
    }
}

/// The right to change finished runs, with history caught up to the baseline.
pub(super) struct FinishedRunsLock<'a> {
    _guard: RwLockWriteGuard<'a, u64>,
    pub baseline: Baseline,
}

impl FinishedRunsLock<'_> {
    pub async fn take(call: &Call) -> Result<FinishedRunsLock<'_>> {
        let mut guard = call.api.revising[call.partition.number() as usize].write().await;
        // By this count, a list of runs knows whether one may have been reopened under it.
        *guard += 1;
        let (baseline, offset) = call.inspect(|leader, _| leader.baseline()).await?;
        call.history_at(offset).await?;
        Ok(FinishedRunsLock { _guard: guard, baseline })
    }
}

/// The run after a change to it. A failure here must not pass for one that changed nothing.
async fn changed(call: Call, namespace: String, id: RunId) -> Result<Run> {
    let run = runs::get_abridged(call, namespace, id).await;
    run.map_err(|cause| {
        Status::unknown(format!("run {id} was changed, but cannot be read: {}", cause.message()))
    })
}
