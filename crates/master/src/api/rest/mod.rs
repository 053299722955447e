//! The routes for people with `curl`. Each is a method of the API with a handier request.

mod events;
mod request;
mod steps;
mod upkeep;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use duely_proto::v1::{self, Level, submission::When};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use self::request::{
    Answer, Name, Params, Raw, Scalars, answer, field, instant, moment, read, scalars, span,
    states, text,
};
use super::call::Call;
use super::error::Result;
use super::shared::Api;
use super::{auth, body, jobs, json, revise, runs, status, tenants};

pub(super) fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/v1/health", get(health))
        .route("/v1/jobs", get(list_jobs))
        .route("/v1/jobs/{name}", get(get_job))
        .route("/v1/jobs/{name}/runs", post(submit))
        .route("/v1/jobs/{name}/signals", post(steps::signal_key))
        .route("/v1/jobs/{name}/rerun", post(events::rerun))
        .route("/v1/jobs/{name}/keys", get(events::list_keys).post(events::set_key_limit))
        .route("/v1/upcoming", get(upkeep::upcoming))
        .route("/v1/labels", get(upkeep::labels))
        .route("/v1/maintenance", get(upkeep::maintenance).post(upkeep::set_maintenance))
        .route("/v1/graph", get(events::get_graph))
        .route("/v1/events", get(events::list))
        .route("/v1/events/{name}", post(events::emit))
        .route("/v1/hooks/{namespace}/{job}", post(events::call_webhook))
        .route("/v1/runs", get(list_runs))
        .route("/v1/runs/{id}", get(get_run))
        .route("/v1/runs/{id}/steps", get(steps::list_steps))
        .route("/v1/runs/{id}/signals", post(steps::signal_run))
        .route("/v1/runs/{id}/approve", post(steps::approve))
        .route("/v1/runs/{id}/reject", post(steps::reject))
        .route("/v1/runs/{id}/retry", post(steps::retry))
        .route("/v1/approvals", get(steps::list_approvals))
        .route("/v1/audit", get(list_audit))
        .route("/v1/attempts/heartbeat", post(heartbeat))
        .route("/v1/attempts/complete", post(complete))
}

async fn health(call: Call, mut params: Params) -> Answer {
    let request = v1::NamespaceRequest { namespace: params.text("namespace") };
    params.finish()?;
    let status = status::GetStatus.call(&call, request).await?;
    let word = |level| match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Error | Level::Unspecified => "error",
    };
    let reasons = status.findings.iter().map(|finding| {
        json!({"level": word(finding.level()), "cause": finding.cause, "message": finding.sentence})
    });
    let body = json!({
        "status": word(status.health()),
        "reasons": reasons.collect::<Value>(),
        "namespace": status.namespace,
        "leader": status.leader,
    });
    let failing = status.health() == Level::Error;
    let code = if failing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    Ok((code, json::answer(&body)?).into_response())
}

async fn list_jobs(call: Call, mut params: Params) -> Answer {
    let request = v1::ListJobsRequest {
        namespace: params.text("namespace"),
        search: params.text("search"),
        labels: params.pairs("label")?,
        limit: params.number("limit")?,
        page: params.text("page"),
        recent: params.number("recent")?,
    };
    params.finish()?;
    answer(jobs::ListJobs.call(&call, request).await?).await
}

async fn get_job(call: Call, Name(name): Name, mut params: Params) -> Answer {
    let request = v1::JobRequest { namespace: params.text("namespace"), name };
    params.finish()?;
    Ok(json::answer(&jobs::GetJob.call(&call, request).await?.job)?)
}

async fn list_runs(call: Call, mut params: Params) -> Answer {
    let filter = v1::RunFilter {
        job: params.text("job"),
        labels: params.pairs("label")?,
        states: params.parsed("state", states)?.unwrap_or_default(),
        since: params.parsed("since", moment)?,
        until: params.parsed("until", moment)?,
        min_attempts: params.number("min_attempts")?,
        tags: params.pairs("tag")?,
        params: params.pairs("param")?,
        key: params.text("key"),
    };
    let request = v1::ListRunsRequest {
        namespace: params.text("namespace"),
        filter: Some(filter),
        limit: params.number("limit")?,
        page: params.text("page"),
    };
    params.finish()?;
    answer(runs::ListRuns.call(&call, request).await?).await
}

async fn get_run(call: Call, Name(id): Name, mut params: Params) -> Answer {
    let (namespace, wait) = (params.text("namespace"), params.parsed("wait", span)?);
    params.finish()?;
    let request = v1::GetRunRequest { namespace, id, wait };
    answer(runs::GetRun.call(&call, request).await?).await
}

async fn list_audit(call: Call, mut params: Params) -> Answer {
    let request = v1::ListAuditRequest {
        namespace: params.text("namespace"),
        actor: params.text("actor"),
        action: params.text("action"),
        search: params.text("search"),
        since: params.parsed("since", moment)?,
        until: params.parsed("until", moment)?,
        limit: params.number("limit")?,
        page: params.text("page"),
    };
    params.finish()?;
    answer(tenants::ListAudit.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRun {
    params: Scalars,
    tags: Scalars,
    priority: Option<i32>,
    input: Raw,
    key: Option<String>,
    at: Option<String>,
    delay: Option<String>,
}

impl NewRun {
    fn submission(self, job: String) -> Result<v1::Submission> {
        let when = match (field("at", self.at, instant)?, field("delay", self.delay, span)?) {
            (Some(_), Some(_)) => {
                return Err(Status::invalid_argument("delay: give either this or at, not both"));
            }
            (at, delay) => at.map(When::At).or(delay.map(When::Delay)),
        };
        let (params, tags) = (scalars("params", self.params)?, scalars("tags", self.tags)?);
        let (input, key) = (text(self.input).unwrap_or_default(), self.key.unwrap_or_default());
        let (priority, traceparent) = (self.priority, String::new());
        Ok(v1::Submission { job, params, input, key, when, traceparent, tags, priority })
    }
}

async fn submit(call: Call, Name(job): Name, params: Params, request: Request) -> Answer {
    call.caller.require(revise::Submit.need)?;
    let namespace = params.only_namespace()?;
    let (run, _held) = read::<NewRun>(&call, request, body::WITH_VALUE).await?;
    let runs = vec![run.submission(job)?];
    let request = v1::SubmitRequest { namespace: namespace.clone(), runs, wait: None };
    let run = revise::Submit.call(&call, request).await?.runs.pop().unwrap_or_default();
    let code = if run.duplicate { StatusCode::OK } else { StatusCode::CREATED };
    let location = match namespace.as_str() {
        "" => format!("/v1/runs/{}", run.id),
        namespace => format!("/v1/runs/{}?namespace={namespace}", run.id),
    };
    Ok((code, [(header::LOCATION, location)], json::answer(&run)?).into_response())
}

/// An attempt's token is in the body, or else here.
fn bearer(request: &Request) -> String {
    auth::bearer(request.headers()).ok().flatten().unwrap_or_default().to_owned()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Heartbeat {
    token: Option<String>,
    progress: Option<v1::Progress>,
    checkpoint: Option<String>,
}

async fn heartbeat(call: Call, request: Request) -> Answer {
    let bearer = bearer(&request);
    let (Heartbeat { token, progress, checkpoint }, _) = read(&call, request, body::SMALL).await?;
    let token = token.unwrap_or(bearer);
    let request = v1::HeartbeatAttemptRequest { token, progress, checkpoint };
    answer(revise::HeartbeatAttempt.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Completion {
    token: Option<String>,
    error: Option<String>,
    no_retry: Option<bool>,
    result: Raw,
    state: Raw,
}

async fn complete(call: Call, request: Request) -> Answer {
    let bearer = bearer(&request);
    let (body, _held) = read::<Completion>(&call, request, body::WITH_VALUE).await?;
    let request = v1::CompleteAttemptRequest {
        token: body.token.unwrap_or(bearer),
        error: body.error.unwrap_or_default(),
        no_retry: body.no_retry.unwrap_or_default(),
        result: text(body.result).unwrap_or_default(),
        state: text(body.state),
    };
    answer(revise::CompleteAttempt.call(&call, request).await?).await
}

#[cfg(test)]
mod tests {
    use duely_proto::time;

    use super::*;

    fn submission(body: &str) -> Result<v1::Submission> {
        json::parse::<NewRun>(body.as_bytes())?.submission("job".into())
    }

    #[test]
    fn a_submission_keeps_every_digit_and_takes_any_json_as_input() {
        let body = r#"{"params": {"order": 123456789012345678901234567890, "note": "a\"b"},
                       "input": {"lines": [1.10, null]}, "delay": "30m",
                       "tags": {"tier": 2}, "priority": -5}"#;
        let submission = submission(body).unwrap();
        assert_eq!(submission.params["order"], "123456789012345678901234567890");
        assert_eq!(submission.params["note"], "a\"b");
        assert_eq!((submission.tags["tier"].as_str(), submission.priority), ("2", Some(-5)));
        assert_eq!(submission.input, r#"{"lines": [1.10, null]}"#);
        assert_eq!(submission.when, Some(When::Delay(time::duration(1_800_000_000))));
    }

    #[test]
    fn a_bad_submission_names_its_field() {
        for (body, start) in [
            (r#"{"at": "2030-01-31 09:00"}"#, "at: expected a time with its offset"),
            (r#"{"delay": "30"}"#, "delay: it needs a unit"),
            (r#"{"at": "2030-01-31T09:00:00Z", "delay": "1s"}"#, "delay: give either"),
            (r#"{"params": {"ids": [1]}}"#, "params.ids: expected a string"),
            (r#"{"tags": {"team": null}}"#, "tags.team: expected a string"),
            (r#"{"priority": "high"}"#, "priority: invalid type"),
            (r#"{"parameters": {}}"#, "parameters: unknown field"),
        ] {
            let refusal = submission(body).unwrap_err();
            assert!(refusal.message().starts_with(start), "{refusal}");
        }
    }
}
