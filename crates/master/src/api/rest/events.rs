//! The routes of events, webhooks, the graph of jobs, and keys.

use std::collections::BTreeMap;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use duely_proto::v1;
use serde::Deserialize;
use tonic::Status;

use super::request::{Answer, Name, Params, Raw, Scalars, answer, read, scalars, text, truth};
use crate::api::call::Call;
use crate::api::{body, events, graph, jobs, json, webhooks};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewEvent {
    data: Raw,
    id: Option<String>,
}

pub(super) async fn emit(call: Call, Name(name): Name, params: Params, request: Request) -> Answer {
    call.caller.require(events::Emit.need)?;
    let namespace = params.only_namespace()?;
    let (NewEvent { data, id }, _held) = read::<NewEvent>(&call, request, body::WITH_VALUE).await?;
    let (data, id) = (text(data).unwrap_or_default(), id.unwrap_or_default());
    let request = v1::EmitRequest { namespace, event: Some(v1::Emission { name, data, id }) };
    emitted(events::Emit.call(&call, request).await?)
}

fn emitted(answer: v1::EmitResponse) -> Answer {
    let is_new = answer.event.is_some() && !answer.duplicate;
    let code = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((code, json::answer(&answer)?).into_response())
}

pub(super) async fn call_webhook(
    call: Call,
    path: Result<Path<(String, String)>, PathRejection>,
    request: Request,
) -> Answer {
    let Path((namespace, job)) = path.map_err(|it| Status::invalid_argument(it.body_text()))?;
    let (parts, body) = request.into_parts();
    let mut headers = BTreeMap::new();
    for name in webhooks::HEADERS {
        if let Some(value) = parts.headers.get(name).and_then(|value| value.to_str().ok()) {
            headers.insert(name.to_owned(), value.to_owned());
        }
    }
    let received = body::raw(call.large_requests(), body, body::WITH_VALUE).await?;
    let request = v1::CallWebhookRequest { namespace, job, headers, body: received.bytes.to_vec() };
    let answer = webhooks::CallWebhook.call(&call, request).await?;
    drop(received);
    emitted(answer)
}

pub(super) async fn list(call: Call, mut params: Params) -> Answer {
    let request = v1::ListEventsRequest {
        namespace: params.text("namespace"),
        limit: params.number("limit")?,
        page: params.text("page"),
        id: params.text("id"),
        name: params.text("name"),
        job: params.text("job"),
        failed: params.parsed("failed", truth)?.unwrap_or(false),
    };
    params.finish()?;
    answer(events::ListEvents.call(&call, request).await?).await
}

pub(super) async fn get_graph(call: Call, mut params: Params) -> Answer {
    let request = v1::GetGraphRequest {
        namespace: params.text("namespace"),
        job: params.text("job"),
        day: params.text("day"),
    };
    params.finish()?;
    answer(graph::GetGraph.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Day {
    day: String,
    dry_run: Option<bool>,
    params: Scalars,
}

pub(super) async fn rerun(call: Call, Name(job): Name, params: Params, request: Request) -> Answer {
    call.caller.require(graph::Rerun.need)?;
    let namespace = params.only_namespace()?;
    let (Day { day, dry_run, params }, _) = read::<Day>(&call, request, body::SMALL).await?;
    let (dry_run, params) = (dry_run.unwrap_or(false), scalars("params", params)?);
    let request = v1::RerunRequest { namespace, job, day, dry_run, params };
    answer(graph::Rerun.call(&call, request).await?).await
}

pub(super) async fn list_keys(call: Call, Name(name): Name, params: Params) -> Answer {
    let request = v1::JobRequest { namespace: params.only_namespace()?, name };
    answer(jobs::ListKeys.call(&call, request).await?).await
}

pub(super) async fn set_key_limit(
    call: Call,
    Name(job): Name,
    params: Params,
    request: Request,
) -> Answer {
    call.caller.require(jobs::SetKeyLimit.need)?;
    let namespace = params.only_namespace()?;
    let (limit, _) = read::<v1::KeyLimit>(&call, request, body::SMALL).await?;
    let request = v1::SetKeyLimitRequest { namespace, job, limit: Some(limit) };
    answer(jobs::SetKeyLimit.call(&call, request).await?).await
}
