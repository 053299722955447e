//! Finds a method by its name, and calls it: over gRPC, or as `POST /v1/rpc/<Method>`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use tonic::Status;

use super::call::Call;
use super::endpoint::Endpoint;
use super::error::{Problem, Result, shortened};
use super::grpc::{self, Encoded, is_grpc, refuse};
use super::shared::Api;
use super::{
    alerts, backfill, backups, body, bulk, check, events, fleet, graph, jobs, json, logs, revise,
    runs, status, steps, tenants, upkeep, webhooks,
};

fn all() -> impl Iterator<Item = &'static dyn Endpoint> {
    let subjects = [
        alerts::METHODS,
        backfill::METHODS,
        backups::METHODS,
        bulk::METHODS,
        check::METHODS,
        events::METHODS,
        fleet::METHODS,
        graph::METHODS,
        jobs::METHODS,
        logs::METHODS,
        revise::METHODS,
        runs::METHODS,
        status::METHODS,
        steps::METHODS,
        tenants::METHODS,
        super::tokens::METHODS,
        super::people::METHODS,
        upkeep::METHODS,
        webhooks::METHODS,
    ];
    subjects.into_iter().flatten().copied()
}

pub(super) fn find(name: &str) -> Result<&'static dyn Endpoint> {
    all().find(|method| method.name() == name).ok_or_else(|| {
        Status::unimplemented(format!("{name:?} is not a method of this master's API"))
    })
}

pub(super) async fn over_json(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let method = find(parts.uri.path().trim_start_matches(json::PREFIX))?;
    let call = &Call::new(api, &parts);
    let body = body::json(call.large_requests(), &parts.headers, body, method.body_limit()).await?;
    Ok(method.json(call, body.bytes.clone()).await?)
}

pub(super) async fn over_grpc(State(api): State<Arc<Api>>, request: Request) -> Response {
    unary(api, request).await.unwrap_or_else(refuse)
}

async fn unary(api: Arc<Api>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let method = find(parts.uri.path().trim_start_matches(grpc::PREFIX))?;
    // A form on another site can post any bytes, but not under this type.
    if !is_grpc(&parts.headers) {
        return Err(Status::invalid_argument("Content-Type: it must be application/grpc"));
    }
    let call = &Call::new(api, &parts);
    let body = body::grpc(call.large_requests(), body, method.body_limit()).await?;
    let service = tower::service_fn(|request: tonic::Request<Bytes>| async move {
        method.grpc(call, request.into_inner()).await.map(tonic::Response::new).map_err(shortened)
    });
    let mut server = tonic::server::Grpc::new(Encoded).max_decoding_message_size(usize::MAX);
    let request = Request::from_parts(parts, Body::from(body.bytes.clone()));
    Ok(server.unary(service, request).await.map(Body::new))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_method_of_the_service_has_exactly_one_row() {
        let mut served: Vec<_> = super::all().map(|method| method.name()).collect();
        let mut declared = duely_proto::rpc::NAMES.to_vec();
        served.sort_unstable();
        declared.sort_unstable();
        assert_eq!(served, declared);
    }
}
