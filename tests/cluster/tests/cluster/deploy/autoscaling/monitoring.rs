//! Real Prometheus and prometheus-adapter, set up as their operator and their chart would.

use std::process::Command;

use duely_harness::{Certificates, Cluster, PATIENCE, Process};
use duely_harness::{cached, eventually, free_port, output};
use serde_json::{Value, json};

use crate::kubernetes::{Kubernetes, list, selector};

pub struct Monitoring {
    _processes: [Process; 2],
    _certificates: Certificates,
}

impl Monitoring {
    /// Serves the metrics APIs from what the ServiceMonitors of the namespace `duely` ask for.
    pub fn start(cluster: &Cluster, kubernetes: &Kubernetes) -> Monitoring {
        let (address, port) = (format!("127.0.0.1:{}", free_port()), free_port());
        let scrapes = json!({"scrape_configs": scrapes(kubernetes)}).to_string();
        let mut prometheus = Command::new(cached("bin/prometheus"));
        prometheus.args([
            format!("--config.file={}", cluster.write("prometheus.json", scrapes)),
            format!("--storage.tsdb.path={}", cluster.dir().join("prometheus").display()),
            format!("--web.listen-address={address}"),
        ]);
        let certificates = Certificates::generate();
        let mut adapter = Command::new(cached("bin/prometheus-adapter"));
        adapter.args([
            format!("--config={}", cluster.write("adapter.yaml", rules(cluster, kubernetes))),
            format!("--prometheus-url=http://{address}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", certificates.cert()),
            format!("--tls-private-key-file={}", certificates.key()),
        ]);
        adapter.args([
            "--bind-address=127.0.0.1",
            "--metrics-relist-interval=2s",
            "--metrics-max-age=1m",
        ]);
        for purpose in ["lister", "authentication", "authorization"] {
            adapter.arg(format!("--{purpose}-kubeconfig={}", kubernetes.kubeconfig()));
        }
        let processes = [("prometheus", prometheus), ("prometheus-adapter", adapter)]
            .map(|(name, command)| Process::spawn(name, command, cluster.dir()));
        processes[0].wait_log("Server is ready");
        register(kubernetes, port);
        Monitoring { _processes: processes, _certificates: certificates }
    }
}

/// Prometheus finds the pods by their Service's selector, since no Endpoints may list a loopback address.
fn scrapes(kubernetes: &Kubernetes) -> Vec<Value> {
    let monitors =
        kubernetes.get("/apis/monitoring.coreos.com/v1/namespaces/duely/servicemonitors");
    let mut scrapes = Vec::new();
    for monitor in list(&monitors["items"]) {
        let labels = selector(&monitor["spec"]["selector"]["matchLabels"]);
        let services =
            kubernetes.get(&format!("/api/v1/namespaces/duely/services?labelSelector={labels}"));
        for endpoint in list(&monitor["spec"]["endpoints"]) {
            for service in list(&services["items"]) {
                let mut ports = list(&service["spec"]["ports"]).iter();
                let Some(port) = ports.find(|port| port["name"] == endpoint["port"]) else {
                    continue;
                };
                let pods = json!({"role": "pod", "label": selector(&service["spec"]["selector"])});
                scrapes.push(json!({
                    "job_name": service["metadata"]["name"],
                    "scrape_interval": endpoint["interval"],
                    "honor_labels": endpoint["honorLabels"] == true,
                    "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": kubernetes.kubeconfig(), "selectors": [pods]}],
                    "relabel_configs": relabelings(endpoint, &port["targetPort"]),
                }));
            }
        }
    }
    scrapes
}

fn relabelings(endpoint: &Value, port: &Value) -> Vec<Value> {
    let mut all = vec![
        json!({"source_labels": ["__meta_kubernetes_pod_container_port_name"], "action": "keep", "regex": port}),
        json!({"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}),
        json!({"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"}),
    ];
    for own in list(&endpoint["relabelings"]) {
        let own = own.to_string().replace("targetLabel", "target_label");
        all.push(serde_json::from_str(&own.replace("sourceLabels", "source_labels")).unwrap());
    }
    all
}

/// The shipped values, as the adapter's own file.
fn rules(cluster: &Cluster, kubernetes: &Kubernetes) -> String {
    cluster.write("adapter/Chart.yaml", "{apiVersion: v2, name: adapter, version: 1.0.0}");
    cluster.write(
        "adapter/templates/rules.yaml",
        "rules: {{ toJson .Values.rules.custom }}\nexternalRules: {{ toJson .Values.rules.external }}",
    );
    let mut helm = kubernetes.command("helm");
    helm.args(["template", "--values=deploy/prometheus-adapter.values.yaml"]);
    helm.arg(cluster.dir().join("adapter"));
    output(helm, b"").ok()
}

fn register(kubernetes: &Kubernetes, port: u16) {
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "adapter"}, "spec": spec});
    kubernetes.apply(&service.to_string()).ok();
    for group in ["custom.metrics.k8s.io", "external.metrics.k8s.io"] {
        let name = format!("v1beta1.{group}");
        let api = json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": name},
            "spec": {
                "group": group,
                "version": "v1beta1",
                "service": {"namespace": "duely", "name": "adapter", "port": port},
                "insecureSkipTLSVerify": true,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            },
        });
        kubernetes.apply(&api.to_string()).ok();
        eventually(&name, 2 * PATIENCE, || {
            let api =
                kubernetes.get(&format!("/apis/apiregistration.k8s.io/v1/apiservices/{name}"));
            let available = &api["status"]["conditions"][0];
            if available["status"] == "True" { Ok(()) } else { Err(available.clone()) }
        });
    }
}
