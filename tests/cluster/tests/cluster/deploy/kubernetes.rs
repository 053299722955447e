//! A real API server, and as much of a kubelet as it takes to start a pod's program.

use std::collections::BTreeMap;
use std::process::Command;

use duely_harness::{Certificates, Cluster, Etcd, Output, PATIENCE, Process};
use duely_harness::{binary, cached, eventually, free_port};
use serde_json::{Value, json};

use super::{list, text, tool};

pub struct ApiServer {
    flags: Vec<String>,
    process: Process,
    _etcd: Etcd,
    _certificates: Certificates,
}

impl ApiServer {
    /// With the namespace `duely`, which admits only pods that meet the `restricted` standard.
    pub fn start(cluster: &Cluster) -> ApiServer {
        let (etcd, certificates, port) = (Etcd::start(), Certificates::generate(), free_port());
        let tokens = cluster.write("tokens.csv", "tester,tester,1,system:masters\n");
        let mut command = Command::new(cached("kubernetes/bin/kube-apiserver"));
        command.args([
            format!("--etcd-servers={}", etcd.urls()),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", certificates.cert()),
            format!("--tls-private-key-file={}", certificates.key()),
            format!("--service-account-key-file={}", certificates.cert()),
            format!("--service-account-signing-key-file={}", certificates.key()),
            format!("--token-auth-file={tokens}"),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=192.0.2.0/24",
        ]);
        let server = ApiServer {
            flags: vec![
                format!("--server=https://127.0.0.1:{port}"),
                format!("--certificate-authority={}", certificates.ca()),
                format!("--kubeconfig={}", cluster.write("kubeconfig", "")),
                format!("--cache-dir={}", cluster.dir().join("kubectl").display()),
                "--token=tester".into(),
                "--namespace=duely".into(),
            ],
            process: Process::spawn("kube-apiserver", command, cluster.dir()),
            _etcd: etcd,
            _certificates: certificates,
        };
        eventually("the API server", 3 * PATIENCE, || {
            assert!(server.process.is_running(), "the API server has ended");
            let ready = server.kubectl(&["get", "--raw=/readyz"], "");
            if ready.code == 0 { Ok(()) } else { Err(ready) }
        });
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "duely", "labels": labels}});
        let kinds = [
            open_kind("monitoring.coreos.com", "v1", "ServiceMonitor"),
            open_kind("keda.sh", "v1alpha1", "ScaledObject"),
        ];
        server.kubectl(&["apply", "-f", "-"], &format!("{namespace}{}{}", kinds[0], kinds[1])).ok();
        eventually("the custom kinds", PATIENCE, || {
            server.kubectl(&["get", "servicemonitors,scaledobjects"], "").code == 0
        });
        server
    }

    /// A script that runs `kubectl` against this server.
    pub fn wrapper(&self) -> String {
        let kubectl = cached("kubernetes/bin/kubectl");
        format!("#!/bin/sh\nexec {} {} \"$@\"\n", kubectl.display(), self.flags.join(" "))
    }

    pub fn kubectl(&self, args: &[&str], input: &str) -> Output {
        let flags = self.flags.iter().map(String::as_str);
        tool("kubectl", &flags.chain(args.iter().copied()).collect::<Vec<_>>(), input)
    }

    /// Applies manifests with strict validation. A warning, such as Pod Security's, is an error.
    pub fn apply(&self, manifests: &str) -> Output {
        let strict = ["--server-side", "--validate=strict", "--warnings-as-errors"];
        self.kubectl(&[&["apply", "-f", "-", "-o", "json"], &strict[..]].concat(), manifests)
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

/// Secrets, by name and key.
pub type Secrets = BTreeMap<(&'static str, &'static str), String>;

/// Starts a workload's container with its own arguments and environment, and nothing else. Its
/// volumes are directories of the test, and the paths into them are rewritten to match.
pub fn start_pod(cluster: &Cluster, deployment: &Value, name: &str, secrets: &Secrets) -> Process {
    let pod = &deployment["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let mut paths = Vec::new();
    for mount in list(&container["volumeMounts"]) {
        let volume = list(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        let mut claims = list(&deployment["spec"]["volumeClaimTemplates"]).iter();
        let volume = volume.or(claims.find(|claim| claim["metadata"]["name"] == mount["name"]));
        let (secret, dir) = (
            &volume.expect("the mount's volume")["secret"],
            format!("{name}/{}", text(&mount["name"])),
        );
        for ((_, key), value) in secrets.iter().filter(|((of, _), _)| secret["secretName"] == *of) {
            if secret["items"].is_null()
                || list(&secret["items"]).iter().any(|item| item["key"] == *key)
            {
                cluster.write(&format!("{dir}/{key}"), value);
            }
        }
        paths.push((text(&mount["mountPath"]), cluster.dir().join(dir).display().to_string()));
    }
    let place = |word: &str| {
        let mount = paths
            .iter()
            .find(|(path, _)| word.starts_with(path) || word.contains(&format!("={path}")));
        mount.map_or(word.to_owned(), |(path, dir)| word.replacen(path, dir, 1))
    };
    let value_of = |variable: &Value| {
        let (from, secret) = (&variable["valueFrom"], &variable["valueFrom"]["secretKeyRef"]);
        match from["fieldRef"]["fieldPath"].as_str() {
            Some("metadata.name") => name.to_owned(),
            Some("status.podIP") => "127.0.0.1".into(),
            _ if from.is_null() => place(text(&variable["value"])),
            _ => secrets
                .iter()
                .find(|((of, key), _)| secret["name"] == *of && secret["key"] == *key)
                .expect("the variable's Secret")
                .1
                .clone(),
        }
    };
    let env: Vec<_> =
        list(&container["env"]).iter().map(|v| (text(&v["name"]), value_of(v))).collect();
    let expand = |arg: &Value| {
        env.iter()
            .fold(place(text(arg)), |arg, (name, value)| arg.replace(&format!("$({name})"), value))
    };
    let mut command = Command::new(binary(text(&container["command"][0])));
    command.args(list(&container["command"])[1..].iter().map(text));
    command.args(list(&container["args"]).iter().map(expand)).current_dir(cluster.dir());
    command.env_clear().env("PATH", "/usr/bin:/bin").envs(env);
    Process::spawn(name, command, cluster.dir())
}
