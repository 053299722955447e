//! Reads the admin token and the certificates again, so that changing one needs no restart.

use std::sync::Arc;
use std::time::Duration;

use duely_backend::{Problem, ProblemKind};
use duely_service::Certificate;
use tokio::time::sleep;

use super::call::off_thread;
use super::shared::Api;

/// The files' contents are compared, so it does not matter how they were replaced.
const EVERY: Duration = Duration::from_millis(500);

pub(super) async fn keep_current(api: &Arc<Api>, certificate: Option<Arc<Certificate>>) {
    let mut failing = Vec::new();
    loop {
        sleep(EVERY).await;
        let (shared, certificate) = (api.clone(), certificate.clone());
        let outcomes = off_thread(move || reload(&shared, certificate.as_deref())).await;
        let (kind, problems) = (ProblemKind::CredentialFile, api.master.own_problems());
        let failed_before = std::mem::take(&mut failing);
        for (flag, outcome) in outcomes.into_iter().flatten() {
            match outcome {
                Ok(has_changed) => {
                    problems.resolve(kind, flag);
                    if has_changed {
                        tracing::info!("{flag} has changed, and is now in use");
                    }
                }
                Err(cause) => {
                    failing.push(flag);
                    // The first failure may have come between two writes.
                    if failed_before.contains(&flag) {
                        let message = format!("the former {flag} stays in use: {cause:#}");
                        problems.report(Problem::warning(kind, flag, message));
                    }
                }
            }
        }
    }
}

/// Says of each flag's file whether it has changed.
fn reload(api: &Api, tls: Option<&Certificate>) -> [(&'static str, anyhow::Result<bool>); 3] {
    let args = &api.master.settings().api;
    let trust = |pem: Option<Vec<u8>>| api.peers.trust(pem.clone()) | api.link_peers.trust(pem);
    [
        ("--admin-token-file", args.admin().map(|hash| api.access.set_admin(hash))),
        ("--tls-cert", tls.map_or(Ok(false), |certificate| Ok(certificate.reload()?))),
        ("--tls-ca", args.authorities().map(trust)),
    ]
}
