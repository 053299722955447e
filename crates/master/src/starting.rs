//! What a master's port answers until Kafka has told it which partitions there are.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use duely_backend::Backend;
use tokio::sync::watch;

/// `/healthz` passes. Everything else, `/readyz` too, is unavailable and says why.
pub(crate) fn router(backend: Backend, waiting: watch::Receiver<String>) -> Router {
    let reason = move || {
        let mut health = backend.health();
        let why = || backend.blockage().unwrap_or_else(|| waiting.borrow().clone());
        health.kafka.get_or_insert_with(why);
        health.to_string()
    };
    let refuse = {
        let reason = reason.clone();
        async move |headers: HeaderMap| refusal(&headers, reason())
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(async move || (StatusCode::SERVICE_UNAVAILABLE, reason() + "\n")))
        .fallback(refuse)
}

fn refusal(headers: &HeaderMap, reason: String) -> Response {
    let kind = headers.get(header::CONTENT_TYPE);
    if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return tonic::Status::unavailable(reason).into_http();
    }
    let body = serde_json::json!({ "code": "unavailable", "message": reason });
    (StatusCode::SERVICE_UNAVAILABLE, axum::Json(body)).into_response()
}
