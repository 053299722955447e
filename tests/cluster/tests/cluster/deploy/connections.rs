//! The chart's programs on an IPv6 address, and with client certificates.

use std::net::TcpListener;

use duely_harness::{Certificates, Cluster, Etcd, EtcdOptions, Kafka, KafkaOptions, PATIENCE};
use duely_harness::{eventually, free_port, http, shared_etcd, shared_kafka};
use serde_json::{Value, json};

use super::kubernetes::{Secrets, start_pod};
use super::rendered::Rendered;
use super::text;

const ADMIN: &str = "an-admin-token-of-the-test-alone";

/// Starts a master and a worker at `ip`, probes both there, and returns what `script` prints.
fn run(
    cluster: &Cluster,
    mut values: Value,
    mut secrets: Secrets,
    ip: &str,
    script: &str,
) -> String {
    let ports = [free_port(), free_port()];
    values["cluster"] = json!(cluster.name());
    values["master"]["port"] = json!(ports[0]);
    values["workers"]["default"]["port"] = json!(ports[1]);
    values["workers"]["default"]["allowShell"] = json!(true);
    secrets.extend(["duely-admin", "duely-worker"].map(|name| ((name, "token"), ADMIN.into())));
    let chart = Rendered::with(values);
    let host = if ip.contains(':') { format!("[{ip}]") } else { ip.into() };
    let _pods =
        [("duely-master", ports[0]), ("duely-worker-default", ports[1])].map(|(name, port)| {
            // Spelt this way, every address is not replaced by the stand-in's own.
            let deployment = chart.get("Deployment", name).to_string().replace("[::]", "[::0]");
            let deployment = serde_json::from_str(&deployment.replace("$(POD_IP)", ip)).unwrap();
            let pod = start_pod(cluster, &deployment, name, &secrets);
            // `kubectl port-forward` comes by 127.0.0.1, whatever the pod's address.
            for host in [&host, "127.0.0.1"] {
                eventually(&format!("{name} to be ready at {host}"), PATIENCE, || {
                    http::get(&format!("http://{host}:{port}/readyz"))
                        .is_ok_and(|it| it.status == 200)
                });
            }
            pod
        });
    cluster.set_env("DUELY_TOKEN", ADMIN);
    let server = format!("{host}:{}", ports[0]);
    let duely = |args: &[&str]| cluster.try_json(&[args, &["--server", &server]].concat());
    cluster.write("job.yaml", json!({"name": "job", "run": {"shell": script}}).to_string());
    eventually("the master to take a job", PATIENCE, || duely(&["apply", "-f", "job.yaml"]));
    let status = duely(&["status"]).unwrap().to_string();
    assert!(status.contains(&format!("\"{server}\"")), "{status}");
    let run = duely(&["run", "job", "--wait"]).unwrap();
    eventually("the log", PATIENCE, || {
        let log = cluster.duely(&["logs", text(&run["id"]), "--server", &server]).stdout;
        Some(log).filter(|log| !log.is_empty())
    })
}

/// On a machine with no IPv6, it checks that the same arguments work there.
#[test]
fn pods_with_an_ipv6_address_pass_their_probes_and_find_each_other() {
    let ip = if TcpListener::bind("[::1]:0").is_ok() { "::1" } else { "127.0.0.1" };
    let values = json!({"etcd": {"urls": [shared_etcd()]}, "kafka": {"brokers": [shared_kafka()]}});
    assert_eq!(run(&Cluster::new(), values, Secrets::new(), ip, "echo here"), "here\n");
}

#[test]
#[ignore = "slow: make test-long"]
fn pods_show_their_client_certificates_and_have_their_extra_volumes() {
    let tls = Certificates::generate();
    let etcd = Etcd::with(EtcdOptions {
        tls: Some(tls.clone()),
        args: vec!["--client-cert-auth".into(), format!("--trusted-ca-file={}", tls.ca())],
        ..EtcdOptions::default()
    });
    let kafka = Kafka::with(KafkaOptions {
        tls: Some(tls.clone()),
        properties: vec!["listener.name.client.ssl.client.auth=required".into()],
        ..KafkaOptions::default()
    });
    let read = |path: String| std::fs::read_to_string(path).unwrap();
    let mut secrets = Secrets::from([(("ca", "ca.crt"), read(tls.ca()))]);
    for name in ["masters", "workers", "pool"] {
        secrets
            .extend([((name, "tls.crt"), read(tls.cert())), ((name, "tls.key"), read(tls.key()))]);
    }
    secrets.insert(("extra", "words"), "from a volume\n".into());
    let values = json!({
        "etcd": {"urls": [etcd.urls()], "caSecret": "ca", "certSecret": "masters", "workerCertSecret": "workers"},
        "kafka": {"brokers": [kafka.brokers()], "caSecret": "ca", "certSecret": "masters"},
        "workers": {"default": {
            "kafkaCertSecret": "pool",
            "extraVolumes": [{"name": "extra", "secret": {"secretName": "extra"}}],
            "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
            "extraEnv": [{"name": "WORDS", "value": "/extra/words"}],
            "extraArgs": ["--pass-env=WORDS"],
        }},
    });
    assert!(
        !Rendered::with(values.clone()).pod("duely-worker-default").to_string().contains("masters")
    );
    let cluster = Cluster::on(&etcd.urls(), kafka.client().brokers());
    assert_eq!(run(&cluster, values, secrets, "127.0.0.1", "cat $WORDS"), "from a volume\n");
}
