//! The port's routes, and the loop that serves them.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use duely_proto::direct::gateway_server::GatewayServer;
use duely_proto::limits;
use duely_proto::wire::link_server::LinkServer;
use duely_service::Listener;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::args::CALLBACK;
use super::error::Problem;
use super::gateway::GatewayService;
use super::shared::Api;
use super::{grpc, guard, json, login, reload, rest, rpc, sentry, session};
use crate::link::LinkService;
use crate::{Master, observe};

/// Serves everything on the listener from [`ApiArgs::bind`](super::ApiArgs::bind), until `stop`.
pub async fn serve(
    master: Master,
    listener: Listener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let args = master.settings().api.clone();
    let mut hosts = args.allowed_host.clone();
    hosts.push(master.me().address.clone());
    let public = args.url_of("/").parse::<reqwest::Url>().ok();
    hosts.extend(public.as_ref().and_then(|url| url.host_str()).map(String::from));
    let (api, certificate) = (Arc::new(Api::new(master)?), listener.certificate());
    let check_provider = async {
        match &api.provider {
            Some(provider) => provider.keep_checking().await,
            None => std::future::pending().await,
        }
    };
    let router = duely_service::guard(router(&api, args.public_metrics)?, &hosts);
    tokio::select! {
        () = listener.serve(router.layer(from_fn_with_state(api.clone(), guard::harden)), stop) => {}
        () = api.formats.keep_recent(&api.master) => {}
        () = api.uses.follow(api.master.partitions()[0].directory()) => {}
        () = reload::keep_current(&api, certificate) => {}
        () = check_provider => {}
    }
    Ok(())
}

fn router(api: &Arc<Api>, public_metrics: bool) -> anyhow::Result<Router> {
    let link = LinkService::new(api.master.clone());
    let gateway = GatewayService::new(api, link.uploads())?;
    let link = LinkServer::new(link).max_decoding_message_size(limits::REQUEST);
    let gateway = GatewayServer::new(gateway).max_decoding_message_size(limits::REQUEST);
    let mut guarded = rest::routes()
        .route(&format!("{}{{method}}", json::PREFIX), post(rpc::over_json))
        .route(&format!("{}{{method}}", grpc::PREFIX), post(rpc::over_grpc))
        .route_service(&format!("{}{{method}}", guard::LINK_PREFIX), link)
        .route_service(&format!("{}{{method}}", guard::GATEWAY_PREFIX), gateway);
    let mut open = Router::new()
        .route("/healthz", get(([(sentry::ID_HEADER, api.master.me().id.to_string())], "ok\n")))
        .route("/readyz", get(ready))
        .route("/v1/login", get(login::begin))
        .route(CALLBACK, get(login::callback))
        .route(
            "/v1/session",
            get(session::describe).post(session::sign_in).delete(session::sign_out),
        );
    match public_metrics {
        true => open = open.route("/metrics", get(metrics)),
        false => guarded = guarded.route("/metrics", get(metrics)),
    }
    Ok(guarded
        .method_not_allowed_fallback(wrong_verb)
        .fallback(no_route)
        .layer(from_fn_with_state(api.clone(), guard::guard))
        .merge(open)
        .with_state(api.clone())
        .merge(duely_console::router()))
}

async fn ready(State(api): State<Arc<Api>>) -> Response {
    match api.master.readiness() {
        Ok(()) => "ok\n".into_response(),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n").into_response(),
    }
}

async fn metrics(State(api): State<Arc<Api>>) -> Response {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(header::CONTENT_TYPE, kind)], observe::metrics(&api.master).await).into_response()
}

async fn no_route(request: Request) -> Response {
    let message = format!("{} is not a route of this master", request.uri().path());
    guard::refuse(request.headers(), Status::unimplemented(message))
}

async fn wrong_verb(request: Request) -> Problem {
    let message = format!("{} does not take {}", request.uri().path(), request.method());
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, Status::unimplemented(message))
}
