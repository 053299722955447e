//! Starts a workload's program as its pod would, with no controller.

use std::collections::BTreeMap;

use duely_harness::{Cluster, Process};
use serde_json::{Value, json};

use super::list;
pub use crate::kubernetes::ApiServer;
use crate::kubernetes::{Launch, Sources};

/// Secrets, by name and key.
pub type Secrets = BTreeMap<(&'static str, &'static str), String>;

/// Starts a workload's container with its own arguments and environment, and nothing else. Its
/// volumes are directories of the test, and the paths into them are rewritten to match.
pub fn start_pod(cluster: &Cluster, deployment: &Value, name: &str, secrets: &Secrets) -> Process {
    let mut pod = deployment["spec"]["template"].clone();
    (pod["metadata"]["name"], pod["status"]) = (json!(name), json!({"podIP": "127.0.0.1"}));
    let claims = list(&deployment["spec"]["volumeClaimTemplates"]).iter();
    let claims = claims.map(|claim| json!({"name": claim["metadata"]["name"]}));
    pod["spec"]["volumes"] = list(&pod["spec"]["volumes"]).iter().cloned().chain(claims).collect();
    let mut sources = Sources::new();
    for ((secret, key), value) in secrets {
        let data = sources.entry(("secret", secret.to_string())).or_default();
        data.insert(key.to_string(), value.clone().into());
    }
    let (root, home) = (&cluster.dir().join(name), cluster.dir());
    let launch = Launch { pod: &pod, sources: &sources, root, home, confined: false };
    launch.mount().expect("the volumes' Secrets");
    Process::spawn(name, launch.command(&pod["spec"]["containers"][0]).unwrap(), home)
}
