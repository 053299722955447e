//! Changes to runs: submitting, cancelling, retrying and marking them.

use duely_core::{Command, Finished, Reply, State};
use duely_proto::v1::cancel_request::Target;
use duely_proto::v1::*;
use duely_proto::{RunId, limits};
use tokio::sync::MutexGuard;
use tonic::{Code, Status};

use super::call::{Call, TRACE_HEADER};
use super::error::{Result, unexpected};
use super::history::{Found, no_run, run_id};
use super::runs;
use super::table::methods;

methods! {
    Submit: Operator, leader, submit, body_limit(limits::REQUEST), repeatable_if(SubmitRequest::is_keyed);
    Cancel: Operator, leader, cancel;
    RetryRun: Operator, leader, retry;
    Mark: Operator, leader, mark;
    HeartbeatAttempt: AttemptToken, attempt, beat;
    CompleteAttempt: AttemptToken, attempt, complete;
}

async fn submit(call: Call, mut request: SubmitRequest) -> Result<SubmitResponse> {
    let header = call.context.get(TRACE_HEADER).and_then(|value| value.to_str().ok());
    if let Some(trace) = header.filter(|trace| is_traceparent(trace)) {
        for run in request.runs.iter_mut().filter(|run| run.traceparent.is_empty()) {
            run.traceparent = trace.into();
        }
    }
    match call.command(Command::Submit(request)).await? {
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
    let id = match &request.target {
        Some(Target::Id(id)) => Some(run_id(id)?),
        _ => None,
    };
    let namespace = request.namespace.clone();
    let id = match (call.command(Command::Cancel(request)).await, id) {
        (Ok(Reply::Cancelled(answer)), _) => return Ok(answer),
        (Ok(other), _) => return Err(unexpected(other)),
        (Err(status), Some(id)) if status.code() == Code::NotFound => id,
        (Err(status), _) => return Err(status),
    };
    let Found::Finished { ended, .. } = runs::find(&call, &namespace, id).await? else {
        return Err(Status::unavailable(format!("run {id} was retried at the same moment")));
    };
    match ended.run.unwrap_or_default().state() {
        RunState::Cancelled => {
            Ok(CancelResponse { outcome: CancelOutcome::Cancelled.into(), id: id.to_string() })
        }
        state => Err(Status::failed_precondition(format!(
            "run {id} cannot be cancelled: it has already ended as {}",
            state.word()
        ))),
    }
}

/// The right to change finished runs, with history current, as [`Finished`] asks.
pub(super) struct FinishedRunsLock<'a> {
    _guard: MutexGuard<'a, ()>,
    pub epoch: u64,
    /// A run in here is not finished, whatever history has come to say since.
    pub state: State,
}

impl FinishedRunsLock<'_> {
    pub async fn take(call: &Call) -> Result<FinishedRunsLock<'_>> {
        let guard = call.api.revising[call.partition.number() as usize].lock().await;
        let ((epoch, state), offset) =
            call.inspect(|leader, _| (leader.epoch(), leader.state().clone())).await?;
        call.history_at(offset).await?;
        Ok(FinishedRunsLock { _guard: guard, epoch, state })
    }

    /// Holds the run if it had finished when the lock was taken.
    async fn finished(&self, call: &Call, namespace: &str, id: RunId) -> Result<Finished> {
        let ended = call.ended(namespace, id).await?.filter(|_| !self.state.has_run(id));
        Ok(Finished { epoch: self.epoch, runs: ended.into_iter().collect() })
    }
}

async fn retry(call: Call, request: RunRequest) -> Result<Run> {
    let (id, namespace) = (run_id(&request.id)?, request.namespace);
    let lock = FinishedRunsLock::take(&call).await?;
    let runs = lock.finished(&call, &namespace, id).await?;
    if runs.runs.is_empty() {
        // This refuses a run that is unknown, or another namespace's.
        runs::find(&call, &namespace, id).await?;
        return Err(Status::failed_precondition(format!(
            "run {id} cannot be retried: it has not ended yet"
        )));
    }
    call.command(Command::Retry { namespace: namespace.clone(), runs }).await?;
    drop(lock);
    changed(call, namespace, id).await
}

async fn mark(call: Call, request: MarkRequest) -> Result<Run> {
    let (id, namespace) = (run_id(&request.id)?, request.namespace.clone());
    let unfinished = Command::Mark { request: request.clone(), finished: Finished::default() };
    match call.command(unfinished).await {
        Err(status) if status.code() == Code::NotFound => {
            let lock = FinishedRunsLock::take(&call).await?;
            let finished = lock.finished(&call, &namespace, id).await?;
            let marked = call.command(Command::Mark { request, finished }).await;
            marked.map_err(|status| match status.code() {
                Code::NotFound => no_run(&namespace, id),
                _ => status,
            })?
        }
        outcome => outcome?,
    };
    changed(call, namespace, id).await
}

/// The run after a change to it. A failure here must not pass for one that changed nothing.
async fn changed(call: Call, namespace: String, id: RunId) -> Result<Run> {
    let run = runs::get(call, GetRunRequest { namespace, id: id.to_string(), wait: None }).await;
    run.map_err(|cause| {
        Status::unknown(format!("run {id} was changed, but cannot be read: {}", cause.message()))
    })
}
