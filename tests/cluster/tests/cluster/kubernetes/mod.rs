//! Kubernetes for tests: a real API server, controller manager and scheduler, and a stand-in for the
//! kubelet alone. It is slow to start, so a test that uses it is for `make test-long`.
//!
//! ```ignore
//! let kubernetes = Kubernetes::start(&cluster);   // with the namespace `duely`
//! kubernetes.apply(ACCOUNT_AND_ROLE).ok();        // or `kubectl`, as the admin
//! cluster.set_env("KUBECONFIG", &kubernetes.kubeconfig_of("duely", "launcher"));
//! let pod = kubernetes.wait_pod("duely", "to run", |pod| pod["status"]["phase"] == "Running");
//! kubernetes.evict(&pod);                         // or `run_out_of_memory`
//! ```
//!
//! The one node has 16 CPUs and 64Gi, and a pod that asks for more is unschedulable. An image with
//! `missing` in its name cannot be pulled. Any other image is ignored: a container's `command` and
//! `args` run as a process, in the cluster's directory, with Duely's programs on the `PATH`.
//!
//! Each pod has an address in 127/8, which replaces `0.0.0.0` and `[::]` in its arguments and
//! variables. The paths of its volumes and its `terminationMessagePath` are replaced likewise, and so
//! is a Service of its namespace in an `http://` URL, with one pod's address. A pod that mounts its
//! account's token gets `KUBECONFIG`. Nothing holds a process to its limits or its user, or sends a
//! probe other than of readiness.

mod api;
mod container;
mod kubelet;
mod launch;
mod logs;
mod lookup;
mod pod;
mod proof;
mod server;

use std::ops::Deref;
use std::sync::Arc;

use duely_harness::{Cluster, PATIENCE, Process, eventually};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use api::Api;
pub use api::{list, selector, text};
use kubelet::Kubelet;
pub use launch::{Launch, Sources};
use pod::Order;
pub use server::ApiServer;

const FEATURES: &str = "--feature-gates=HPAScaleToZero=true";
const CONTROLLERS: &str = "job,ttl-after-finished,garbagecollector,resourcequota,deployment,\
                           replicaset,horizontalpodautoscaling";

/// It dereferences to its [`ApiServer`]. Its pods' processes are killed when it is dropped.
pub struct Kubernetes {
    runtime: Runtime,
    kubelet: Arc<Kubelet>,
    api: Api,
    _controllers: [Process; 2],
    server: ApiServer,
}

impl Deref for Kubernetes {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.server
    }
}

impl Kubernetes {
    pub fn start(cluster: &Cluster) -> Kubernetes {
        let server = ApiServer::with(cluster, &[FEATURES]);
        let start = |name: &str, flags: &[&str]| {
            let mut command = server.command(name);
            command.args(["--leader-elect=false", "--secure-port=0"]).args(flags);
            Process::spawn(name, command, server.dir())
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let api = Api::new(&server.access);
        let kubelet = runtime.block_on(Kubelet::start(&api, server.dir()));
        let only = format!("--controllers={CONTROLLERS}");
        let controllers = [
            start(
                "kube-controller-manager",
                &[&only, "--horizontal-pod-autoscaler-sync-period=2s", FEATURES],
            ),
            start("kube-scheduler", &[]),
        ];
        Kubernetes { runtime, kubelet, api, _controllers: controllers, server }
    }

    /// The object or list at a path of the API, or null. It costs far less than `kubectl`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        eventually(path, PATIENCE, || self.runtime.block_on(self.api.get(path)))
    }

    pub fn jobs(&self, namespace: &str) -> Vec<Value> {
        list(&self.get(&format!("/apis/batch/v1/namespaces/{namespace}/jobs"))["items"]).into()
    }

    pub fn pods(&self, namespace: &str) -> Vec<Value> {
        list(&self.get(&format!("/api/v1/namespaces/{namespace}/pods"))["items"]).into()
    }

    /// Waits for a pod that passes the check, and returns it.
    #[track_caller]
    pub fn wait_pod(&self, namespace: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("a pod {what}"), 2 * PATIENCE, || {
            let pods = self.pods(namespace);
            let seen =
                pods.iter().map(|pod| format!("\n{} {}", pod["metadata"]["name"], pod["status"]));
            pods.iter().find(|pod| check(pod)).cloned().ok_or_else(|| seen.collect::<String>())
        })
    }

    /// Ends a pod as a node that is short of memory does: it fails with the reason `Evicted`.
    pub fn evict(&self, pod: &Value) {
        self.kubelet.order(pod, Order::Evict);
    }

    /// Kills a pod's running containers, which end with the reason `OOMKilled` and the code 137.
    pub fn run_out_of_memory(&self, pod: &Value) {
        self.kubelet.order(pod, Order::RunOutOfMemory);
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.kubelet.explain();
        }
    }
}
