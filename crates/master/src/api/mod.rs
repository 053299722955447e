//! The master's one port: gRPC, JSON, the workers' links, the console and the probes.
//!
//! A request passes the `gate`, has its `body` read, and becomes a `call` of one of the `methods`.
//! A call that needs the leader is answered here or is sent `forward`.

mod args;
mod auth;
mod backfill;
mod body;
mod bulk;
mod call;
mod census;
mod check;
mod error;
mod fleet;
mod formats;
mod forward;
mod gate;
mod grpc;
mod jobs;
mod json;
mod logs;
mod methods;
mod past;
mod problems;
mod rest;
mod revise;
mod runs;
mod session;
mod status;
mod tenants;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use duely_core::Directory;
use duely_proto::wire::link_server::LinkServer;
use duely_proto::{limits, v1};
use duely_service::Listener;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use self::args::{AdminToken, ApiArgs};
pub use self::auth::Caller;
use self::error::{Problem, Result};
use crate::link::LinkService;
use crate::{Master, observe};

/// How long a token or a namespace that another master has just made may take to be known here.
const DIRECTORY_LAG: Duration = Duration::from_millis(300);

/// What the requests share.
struct Api {
    master: Master,
    access: args::Access,
    peers: forward::Peers,
    formats: formats::Formats,
    /// A permit for each large request in memory.
    large: Arc<Semaphore>,
    /// For each partition: held while finished runs are read in order to change them.
    revising: Vec<Mutex<()>>,
}

/// Serves everything on the listener from [`ApiArgs::bind`], until `stop`.
pub async fn serve(
    master: Master,
    listener: Listener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let args = master.settings().api.clone();
    let mut hosts = args.allowed_host.clone();
    hosts.push(master.me().address.clone());
    let api = Arc::new(Api {
        access: args.access()?,
        peers: forward::Peers::new(args.trust()?),
        formats: formats::Formats::default(),
        large: Arc::new(Semaphore::new(body::LARGE_AT_ONCE)),
        revising: master.partitions().iter().map(|_| Mutex::new(())).collect(),
        master,
    });
    let router = duely_service::guard(router(&api, args.public_metrics), &hosts);
    tokio::select! {
        () = listener.serve(router.layer(from_fn_with_state(api.clone(), gate::harden)), stop) => {}
        () = api.formats.keep_recent(&api.master) => {}
    }
    Ok(())
}

fn router(api: &Arc<Api>, public_metrics: bool) -> Router {
    let link = LinkServer::new(LinkService::new(api.master.clone()))
        .max_decoding_message_size(limits::REQUEST);
    let mut guarded = rest::routes()
        .route(&format!("{}{{method}}", json::PREFIX), post(json::rpc))
        .route(&format!("{}{{method}}", grpc::PREFIX), post(grpc::rpc))
        .route_service(&format!("{}{{method}}", gate::LINK_PREFIX), link);
    let mut open = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/v1/session", post(session::sign_in).delete(session::sign_out));
    match public_metrics {
        true => open = open.route("/metrics", get(metrics)),
        false => guarded = guarded.route("/metrics", get(metrics)),
    }
    guarded
        .method_not_allowed_fallback(wrong_verb)
        .fallback(no_route)
        .layer(from_fn_with_state(api.clone(), gate::guard))
        .merge(open)
        .with_state(api.clone())
        .merge(duely_console::router())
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
    gate::refuse(request.headers(), Status::unimplemented(message))
}

async fn wrong_verb(request: Request) -> Problem {
    let message = format!("{} does not take {}", request.uri().path(), request.method());
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, Status::unimplemented(message))
}

impl Api {
    /// Looks among the namespaces and tokens, allowing for this master to be a moment behind.
    async fn look_up<T>(&self, find: impl Fn(&Directory) -> Option<T>) -> Result<Option<T>> {
        let deadline = Instant::now() + DIRECTORY_LAG;
        loop {
            // Halfway through the journal, a revoked token is valid and a namespace is missing.
            let loaded = self.master.partitions()[0].has_caught_up();
            match loaded.then(|| find(&self.master.directory())).flatten() {
                Some(found) => return Ok(Some(found)),
                None if Instant::now() < deadline => sleep(Duration::from_millis(5)).await,
                None if loaded => return Ok(None),
                None => {
                    let why = self.master.readiness().err().map(|why| format!(": {why}"));
                    let message = format!(
                        "this master has not read the journal yet{}",
                        why.unwrap_or_default()
                    );
                    return Err(Status::unavailable(message));
                }
            }
        }
    }

    async fn namespace(&self, name: &str) -> Result<v1::Namespace> {
        let found = match name {
            // It is always there, so a master that cannot reach Kafka can still tell its status.
            duely_proto::DEFAULT => self.master.directory().namespace(name),
            _ => self.look_up(|directory| directory.namespace(name)).await?,
        };
        found.ok_or_else(|| Status::not_found(format!("namespace {name:?} does not exist")))
    }
}
