//! What every request passes before its body is read, and the headers that every answer gets.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tonic::Status;

use super::auth::{Caller, Need};
use super::error::{Problem, Result};
use super::shared::Api;
use super::{grpc, json, rpc, tokens};

pub(super) const LINK_PREFIX: &str = "/duely.wire.v1.Link/";
const HOOKS_PREFIX: &str = "/v1/hooks/";
pub(super) const GATEWAY_PREFIX: &str = "/duely.worker.v1.Gateway/";

const SECURITY_HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; \
         object-src 'none'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("permissions-policy", "camera=(), geolocation=(), microphone=()"),
    // Under "no-referrer" a browser would send `Origin: null` on the console's own requests.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// What a path asks for. One that is not named here asks for a viewer.
fn need(path: &str) -> Need {
    if let Some(name) = path.strip_prefix(grpc::PREFIX).or(path.strip_prefix(json::PREFIX)) {
        return rpc::find(name).map_or(Need::Viewer, |method| method.need());
    }
    match path {
        "/metrics" => Need::ClusterViewer,
        "/v1/attempts/heartbeat" | "/v1/attempts/complete" => Need::AttemptToken,
        _ if path.starts_with(HOOKS_PREFIX) => Need::Signature,
        _ if path.starts_with(LINK_PREFIX) || path.starts_with(GATEWAY_PREFIX) => Need::Worker,
        _ => Need::Viewer,
    }
}

async fn admit(api: &Api, need: Need, headers: &HeaderMap) -> Result<Caller> {
    if need.is_open() {
        return Ok(Caller::unauthenticated());
    }
    let caller = api.identify(headers).await?;
    caller.require(need)?;
    Ok(caller)
}

pub(super) async fn guard(
    State(api): State<Arc<Api>>,
    mut request: Request,
    next: Next,
) -> Response {
    let need = need(request.uri().path());
    let caller = match admit(&api, need, request.headers()).await {
        Ok(caller) => caller,
        Err(status) => return refuse(request.headers(), status),
    };
    tokens::note_use(&api, &caller);
    if need == Need::Worker && caller.token().is_some() {
        // A link lasts for days. Ending what the worker sends closes it.
        let caller = caller.clone();
        let ended = async move { api.ended(&caller, || tokens::note_use(&api, &caller)).await };
        request = request.map(|body| Body::from_stream(body.into_data_stream().take_until(ended)));
    }
    request.extensions_mut().insert(caller);
    next.run(request).await
}

/// A refusal in the request's own protocol.
pub(super) fn refuse(headers: &HeaderMap, status: Status) -> Response {
    if grpc::is_grpc(headers) {
        grpc::refuse(status)
    } else {
        Problem::from(status).into_response()
    }
}

pub(super) async fn harden(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    if grpc::is_grpc(request.headers()) {
        return next.run(request).await;
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    if api.master.me().tls {
        let year = HeaderValue::from_static("max-age=31536000");
        headers.insert(header::STRICT_TRANSPORT_SECURITY, year);
    }
    response
}
