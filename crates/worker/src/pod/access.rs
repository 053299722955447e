//! Whether the worker can run pods, which it keeps checking.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use duely_pods::Cluster;
use duely_proto::limits;

use crate::attempt::values::shorten;
use crate::host::{Host, lock};
use crate::{Error, Settings};

/// How long it is until the next check, after one that failed and after one that passed.
const WHILE_FAULTY: Duration = Duration::from_secs(3);
const WHILE_SOUND: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Access {
    /// The last that was found. Attempts that are under way keep trying it through a fault.
    cluster: Mutex<Option<Cluster>>,
    fault: Mutex<String>,
}

impl Access {
    /// Why the worker can run no pod, as a sentence that lacks its subject. Empty if it can.
    pub fn fault(&self) -> String {
        lock(&self.fault).clone()
    }

    pub(super) fn cluster(&self) -> Result<Cluster, String> {
        lock(&self.cluster).clone().ok_or_else(|| format!("the worker {}", self.fault()))
    }
}

pub(crate) fn check_settings(settings: &Settings) -> Result<(), Error> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_name = |name: &&String| (1..=63).contains(&name.len()) && name.chars().all(plain);
    if let Some(name) = settings.pod_namespaces.iter().find(|name| !is_name(name)) {
        let rule = "use 1 to 63 lower-case letters, digits and -";
        return Err(Error::Invalid(format!("--pod-namespace {name:?}: {rule}")));
    }
    if settings.allow_pods && settings.pod_namespaces.is_empty() {
        let need =
            "--allow-pods needs --pod-namespace: the Kubernetes namespaces that jobs may use";
        return Err(Error::Invalid(need.into()));
    }
    Ok(())
}

/// Makes the first check, so that the first hello is true. What it returns makes the rest.
pub(crate) async fn watch_access(host: &Arc<Host>) -> impl Future<Output = ()> + use<> {
    let host = host.clone();
    if host.settings.allow_pods {
        check(&host, true).await;
    }
    async move {
        if !host.settings.allow_pods {
            return std::future::pending().await;
        }
        loop {
            let is_sound = host.pods.fault().is_empty();
            tokio::time::sleep(if is_sound { WHILE_SOUND } else { WHILE_FAULTY }).await;
            check(&host, false).await;
        }
    }
}

async fn check(host: &Host, is_first: bool) {
    let checked = async {
        // Found anew each time, so that mended credentials need no restart.
        let cluster = Cluster::find().await?;
        *lock(&host.pods.cluster) = Some(cluster.clone());
        cluster.check(&host.settings.pod_namespaces).await
    };
    let fault = shorten(checked.await.err().unwrap_or_default(), limits::TEXT);
    host.metrics.can_run_pods.set(fault.is_empty().into());
    if std::mem::replace(&mut *lock(&host.pods.fault), fault.clone()) != fault || is_first {
        match fault.is_empty() {
            true => {
                tracing::info!(namespaces = ?host.settings.pod_namespaces, "the worker can run pods")
            }
            false => tracing::error!("the worker runs no pods: it {fault}"),
        }
    }
}
