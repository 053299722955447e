//! The master's one port: the workers' links and the probes.

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use duely_proto::wire::link_server::LinkServer;
use duely_service::Listener;
use tokio_util::sync::CancellationToken;

use crate::Master;
use crate::link::LinkService;

/// The flags of the master's port.
#[derive(Clone, Debug, clap::Args)]
pub struct ApiArgs {
    /// Address of the probes and the workers' links
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7420")]
    pub listen: String,
}

impl ApiArgs {
    /// Binds the port, which must be on loopback.
    pub async fn bind(&self) -> anyhow::Result<Listener> {
        let listener = Listener::bind(&self.listen).await?;
        anyhow::ensure!(listener.local_addr().ip().is_loopback(), "--listen: use loopback");
        Ok(listener)
    }
}

/// The sender of a request.
#[derive(Clone)]
pub struct Caller;

impl Caller {
    /// Whoever reaches loopback may work in any namespace.
    pub fn may_work(&self, _namespace: &str) -> bool {
        true
    }
}

/// Serves until `stop`.
pub async fn serve(
    master: Master,
    listener: Listener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let link = LinkServer::new(LinkService::new(master.clone()));
    let ready =
        async move || master.readiness().map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why));
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route_service("/duely.wire.v1.Link/{method}", link)
        .layer(Extension(Caller));
    listener.serve(duely_service::guard(router, &[]), stop).await;
    Ok(())
}
