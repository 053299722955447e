//! A real API server, with RBAC, on an etcd of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use duely_harness::{Certificates, Cluster, Etcd, Output, PATIENCE, Process};
use duely_harness::{cached, eventually, free_port, output, repository};
use serde_json::{Value, json};

use super::api::{ADMIN_TOKEN, Access};

pub struct ApiServer {
    /// To freeze or restart, for an outage.
    pub process: Process,
    pub(super) access: Access,
    dir: PathBuf,
    _etcd: Etcd,
}

impl ApiServer {
    /// With the [`namespace`](Self::namespace) `duely`, which is the admin's default.
    pub fn start(cluster: &Cluster) -> ApiServer {
        ApiServer::with(cluster, &[])
    }

    /// The same, with more flags.
    pub fn with(cluster: &Cluster, flags: &[&str]) -> ApiServer {
        let (etcd, certificates, port) = (Etcd::start(), Certificates::generate(), free_port());
        let tokens = cluster.write("tokens.csv", format!("{ADMIN_TOKEN},admin,1,system:masters\n"));
        let mut command = Command::new(cached("kubernetes/bin/kube-apiserver"));
        command.args([
            format!("--etcd-servers={}", etcd.urls()),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", certificates.cert()),
            format!("--tls-private-key-file={}", certificates.key()),
            format!("--service-account-key-file={}", certificates.cert()),
            format!("--service-account-signing-key-file={}", certificates.key()),
            format!("--token-auth-file={tokens}"),
            // By these it vouches for a caller to a server that extends its API.
            format!("--proxy-client-cert-file={}", certificates.cert()),
            format!("--proxy-client-key-file={}", certificates.key()),
            format!("--requestheader-client-ca-file={}", certificates.ca()),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=192.0.2.0/24",
            "--authorization-mode=RBAC",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--kubelet-preferred-address-types=InternalIP",
            // No controller here would take the taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        command.args(flags);
        let server = ApiServer {
            process: Process::spawn("kube-apiserver", command, cluster.dir()),
            access: Access { url: format!("https://127.0.0.1:{port}"), certificates },
            dir: cluster.dir().into(),
            _etcd: etcd,
        };
        std::fs::write(server.kubeconfig(), server.access.kubeconfig("duely", ADMIN_TOKEN))
            .unwrap();
        eventually("the API server", 3 * PATIENCE, || {
            assert!(server.process.is_running(), "the API server has ended");
            let ready = server.kubectl(&["get", "--raw=/readyz"], "");
            if ready.code == 0 { Ok(()) } else { Err(ready) }
        });
        server.namespace("duely");
        let kinds = [
            open_kind("monitoring.coreos.com", "v1", "ServiceMonitor"),
            open_kind("keda.sh", "v1alpha1", "ScaledObject"),
        ];
        server.kubectl(&["create", "-f", "-"], &format!("{}{}", kinds[0], kinds[1])).ok();
        eventually("the custom kinds", PATIENCE, || {
            server.kubectl(&["get", "servicemonitors,scaledobjects"], "").code == 0
        });
        server
    }

    /// Makes a namespace, with its default ServiceAccount, that admits only pods that meet the
    /// `restricted` standard, and warns of workloads whose pods would not.
    pub fn namespace(&self, name: &str) {
        let labels = json!({
            "pod-security.kubernetes.io/enforce": "restricted",
            "pod-security.kubernetes.io/warn": "restricted",
        });
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}});
        self.kubectl(&["create", "-f", "-"], &format!("{namespace}{account}")).ok();
    }

    /// The path of the admin's kubeconfig, for `KUBECONFIG`.
    pub fn kubeconfig(&self) -> String {
        self.dir.join("kubeconfig").display().to_string()
    }

    /// The same for a ServiceAccount, which must exist. Its namespace is the default one.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> String {
        let token = self.kubectl(&["create", "token", account, "-n", namespace], "").ok();
        let path = self.dir.join(format!("kubeconfig-{namespace}-{account}"));
        std::fs::write(&path, self.access.kubeconfig(namespace, token.trim())).unwrap();
        path.display().to_string()
    }

    /// One of Kubernetes' programs, as the admin, in the root of the checkout.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(cached("kubernetes/bin").join(name));
        command.arg(format!("--kubeconfig={}", self.kubeconfig())).current_dir(repository());
        command.env("KUBECACHEDIR", self.dir.join("kubectl"));
        command
    }

    pub fn kubectl(&self, args: &[&str], input: &str) -> Output {
        let mut command = self.command("kubectl");
        command.args(args);
        output(command, input.as_bytes())
    }

    /// Applies manifests with strict validation. A warning, such as Pod Security's, is an error.
    pub fn apply(&self, manifests: &str) -> Output {
        let strict = ["--server-side", "--validate=strict", "--warnings-as-errors"];
        self.kubectl(&[&["apply", "-f", "-", "-o", "json"], &strict[..]].concat(), manifests)
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }
}

/// Stands in for an operator's own definition, and takes any fields.
fn open_kind(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
