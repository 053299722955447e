//! The routes of steps, signals and approvals.

use axum::extract::Request;
use duely_proto::v1;
use serde::Deserialize;
use tonic::Status;

use super::request::{Answer, Name, Params, Raw, answer, read, text};
use crate::api::call::Call;
use crate::api::error::{Problem, Result};
use crate::api::{body, revise, steps};

pub(super) async fn list_steps(call: Call, Name(id): Name, mut params: Params) -> Answer {
    let request = v1::ListStepsRequest {
        namespace: params.text("namespace"),
        id,
        name: params.text("name"),
        limit: params.number("limit")?,
        page: params.text("page"),
    };
    params.finish()?;
    answer(steps::ListSteps.call(&call, request).await?).await
}

pub(super) async fn list_approvals(call: Call, mut params: Params) -> Answer {
    let request = v1::ListApprovalsRequest {
        namespace: params.text("namespace"),
        limit: params.number("limit")?,
        page: params.text("page"),
    };
    params.finish()?;
    answer(steps::ListApprovals.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewSignal {
    name: String,
    data: Raw,
    id: Option<String>,
    key: Option<String>,
}

/// Whom the route's path names.
enum Recipient {
    Run(String),
    Job(String),
}

impl NewSignal {
    fn to(self, recipient: Recipient) -> Result<v1::Signal> {
        let (data, id) = (text(self.data).unwrap_or_default(), self.id.unwrap_or_default());
        let signal = v1::Signal { name: self.name, data, id, ..v1::Signal::default() };
        match (recipient, self.key) {
            (Recipient::Run(run), None) => Ok(v1::Signal { run, ..signal }),
            (Recipient::Job(job), Some(key)) => Ok(v1::Signal { job, key, ..signal }),
            (Recipient::Run(_), Some(_)) => {
                Err(Status::invalid_argument("key: it goes with a job, not with a run's id"))
            }
            (Recipient::Job(_), None) => {
                Err(Status::invalid_argument("key: give the one that the run was submitted with"))
            }
        }
    }
}

pub(super) async fn signal_run(
    call: Call,
    Name(id): Name,
    params: Params,
    body: Request,
) -> Answer {
    signal(call, Recipient::Run(id), params, body).await
}

pub(super) async fn signal_key(
    call: Call,
    Name(job): Name,
    params: Params,
    body: Request,
) -> Answer {
    signal(call, Recipient::Job(job), params, body).await
}

async fn signal(call: Call, recipient: Recipient, params: Params, request: Request) -> Answer {
    call.caller.require(steps::SendSignal.need)?;
    let namespace = params.only_namespace()?;
    let (signal, _held) = read::<NewSignal>(&call, request, body::WITH_VALUE).await?;
    let request = v1::SendSignalRequest { namespace, signal: Some(signal.to(recipient)?) };
    answer(steps::SendSignal.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    step: Option<String>,
    note: Option<String>,
}

async fn decision(
    call: &Call,
    id: String,
    params: Params,
    request: Request,
) -> Result<v1::DecideRequest, Problem> {
    let namespace = params.only_namespace()?;
    let (Decision { step, note }, _) = read(call, request, body::SMALL).await?;
    let (step, note) = (step.unwrap_or_default(), note.unwrap_or_default());
    Ok(v1::DecideRequest { namespace, id, step, note })
}

pub(super) async fn approve(call: Call, Name(id): Name, params: Params, body: Request) -> Answer {
    call.caller.require(steps::ApproveStep.need)?;
    let request = decision(&call, id, params, body).await?;
    answer(steps::ApproveStep.call(&call, request).await?).await
}

pub(super) async fn reject(call: Call, Name(id): Name, params: Params, body: Request) -> Answer {
    call.caller.require(steps::RejectStep.need)?;
    let request = decision(&call, id, params, body).await?;
    answer(steps::RejectStep.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Retry {
    from: Option<String>,
}

pub(super) async fn retry(call: Call, Name(id): Name, params: Params, request: Request) -> Answer {
    call.caller.require(revise::RetryRun.need)?;
    let namespace = params.only_namespace()?;
    let (Retry { from }, _) = read(&call, request, body::SMALL).await?;
    let run = match from {
        Some(step) => {
            revise::RetryFrom.call(&call, v1::RetryFromRequest { namespace, id, step }).await?
        }
        None => revise::RetryRun.call(&call, v1::RunRequest { namespace, id }).await?,
    };
    answer(run).await
}
