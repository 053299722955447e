//! The Helm chart, on a real API server and with the real programs.

use std::collections::BTreeSet;

use duely_harness::{Certificates, Cluster, PATIENCE, eventually, free_port, http, output};
use duely_harness::{repository, shared_etcd, shared_kafka};
use serde_json::{Value, json};

use super::kubernetes::{ApiServer, Secrets, start_pod};
use super::{list, render, text};

const ADMIN: &str = "an-admin-token-of-the-test-alone";

fn named<'a>(objects: &'a Value, kind: &str, name: &str) -> Option<&'a Value> {
    list(&objects["items"])
        .iter()
        .find(|item| item["kind"] == kind && item["metadata"]["name"] == name)
}

/// One test, because the API server is slow to start.
#[test]
fn the_chart_passes_strict_validation_and_its_pods_run_a_job() {
    let cluster = Cluster::new();
    let server = ApiServer::start(&cluster);
    the_plain_manifests_apply(&server);
    every_option_applies(&server);
    a_pool_that_runs_pods_may_do_no_more_than_it_needs(&server);
    the_pods_run_a_job(&cluster, &server);
    one_server_and_its_direct_workers_run_a_job(&server);
}

#[test]
fn the_chart_sets_the_number_of_replicas_and_the_token_command() {
    let rendered = |kafka: Value| render(&json!({"kafka": kafka})).ok();
    assert!(rendered(json!({"replication": 3})).contains("- --replication=3\n"));
    assert!(rendered(json!({"brokers": ["a:9092", "b:9092"]})).contains("- --replication=2\n"));
    let both = rendered(json!({"tokenCommand": "cat /token"}));
    assert_eq!(both.matches(r#"DUELY_KAFKA_TOKEN_COMMAND, value: "cat /token""#).count(), 2);
}

fn the_plain_manifests_apply(server: &ApiServer) {
    let plain = std::fs::read_to_string(repository().join("deploy/manifests/duely.yaml")).unwrap();
    let misspelt = server.apply(&plain.replace("readOnlyRootFilesystem", "readOnlyRoot"));
    assert!(misspelt.fails(1).contains("readOnlyRoot"));
    let as_root = server.apply(&plain.replace("runAsNonRoot: true", "runAsNonRoot: false"));
    assert!(as_root.fails(1).contains("PodSecurity"));

    let objects: Value = serde_json::from_str(&server.apply(&plain).ok()).unwrap();
    let scaler =
        &named(&objects, "HorizontalPodAutoscaler", "duely-worker-default").unwrap()["spec"];
    assert_eq!((&scaler["minReplicas"], &scaler["maxReplicas"]), (&json!(3), &json!(20)));
    let target = json!({"type": "AverageValue", "averageValue": "100"});
    assert_eq!(
        scaler["metrics"][0]["pods"],
        json!({"metric": {"name": "kafka_consumer_lag"}, "target": target})
    );
    assert!(
        list(&objects["items"])
            .iter()
            .all(|item| item["kind"] != "Secret" && item["kind"] != "ScaledObject")
    );
}

fn every_option_applies(server: &ApiServer) {
    let secured =
        json!({"caSecret": "ca", "credentialsSecret": "user", "workerCredentialsSecret": "less"});
    let mut values = json!({
        "image": {"pullSecrets": ["pull"]},
        "kafka": secured, "etcd": secured, "tls": {"secret": "tls"},
        "master": {"alertWebhookSecret": "hook", "webhookSecrets": {"Shop_2": "shop-hooks"}, "allowedHosts": ["*.example.com"], "nodeSelector": {"a": "b"}},
        "workers": {"Video_2": {"maxReplicas": 50, "serviceAccountName": "jobs", "labels": {"gpu": true}, "httpAllow": ["*.example.com"], "tolerations": [{"operator": "Exists"}]}, "app": {"direct": true, "probes": false}},
        "autoscaling": {"mode": "keda", "keda": {"kafkaAuthentication": "kafka"}},
        "serviceMonitor": {"tokenSecret": "viewer"},
        "networkPolicy": {"workerEgress": [{"to": [{"namespaceSelector": {}}]}]},
    });
    let objects: Value = serde_json::from_str(&server.apply(&render(&values).ok()).ok()).unwrap();
    let trigger =
        &named(&objects, "ScaledObject", "duely-worker-video-2").unwrap()["spec"]["triggers"][0];
    assert_eq!(trigger["metadata"]["consumerGroup"], "duely.dispatch.default.Video_2");
    assert!(named(&objects, "HorizontalPodAutoscaler", "duely-worker-video-2").is_none());
    let master =
        &named(&objects, "Deployment", "duely-master").unwrap()["spec"]["template"]["spec"];
    assert!(list(&master["containers"][0]["args"]).contains(&json!("--dispatch-partitions=51")));
    let hooks =
        ["--webhook-secrets=/etc/duely/webhooks", "/etc/duely/webhooks/Shop_2", "shop-hooks"];
    assert!(hooks.iter().all(|it| master.to_string().contains(it)), "{master}");

    let direct = named(&objects, "Deployment", "duely-worker-app").unwrap().to_string();
    assert!(direct.contains("https://duely-gateway.duely.svc:7420"), "{direct}");
    assert!(["KAFKA", "ETCD", "/etc/duely/kafka", "Probe"].iter().all(|it| !direct.contains(it)));
    let lists_unready =
        |name| &named(&objects, "Service", name).unwrap()["spec"]["publishNotReadyAddresses"];
    assert_eq!(["duely-gateway", "duely"].map(lists_unready), [&json!(true), &Value::Null]);

    let mut from_zero = values.clone();
    from_zero["workers"]["app"]["minReplicas"] = json!(0);
    from_zero["autoscaling"] = json!({"hpa": {"scaleToZero": true}});
    // This server, like any by default, lacks the feature gate. That is why the chart asks.
    assert!(server.apply(&render(&from_zero).ok()).fails(1).contains("minReplicas"));

    values["workers"]["Video_2"]["slot"] = json!(1);
    assert!(render(&values).fails(1).contains("workers.Video_2.slot: there is no such setting"));
}

fn a_pool_that_runs_pods_may_do_no_more_than_it_needs(server: &ApiServer) {
    server.namespace("jobs");
    let volumes = json!([{"name": "extra", "emptyDir": {}}]);
    let mounts = json!([{"name": "extra", "mountPath": "/extra"}]);
    let values = json!({
        "kafka": {"certSecret": "cert"}, "etcd": {"certSecret": "cert"},
        "master": {"extraVolumes": volumes, "extraVolumeMounts": mounts},
        "networkPolicy": {"workerEgress": [{"to": [{"podSelector": {}}]}]},
        "workers": {"pods": {"pods": {"enabled": true, "namespaces": ["jobs"]}}},
    });
    let objects: Value = serde_json::from_str(&server.apply(&render(&values).ok()).ok()).unwrap();
    let master = named(&objects, "Deployment", "duely-master").unwrap().to_string();
    assert!(master.contains("/extra") && master.contains("client-etcd/tls.key"), "{master}");

    let rights = |namespace: &str| {
        let account = "--as=system:serviceaccount:duely:duely-worker-pods";
        let all = server.kubectl(&["auth", "can-i", "--list", account, "-n", namespace], "").ok();
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        all.lines().map(words).collect::<BTreeSet<_>>()
    };
    let needed = [
        "events [] [] [list]",
        "jobs.batch [] [] [create list watch patch delete]",
        "pods [] [] [list watch]",
        "pods/log [] [] [get]",
        "secrets [] [] [create]",
    ];
    eventually("the pool's rights", PATIENCE, || {
        let more = Vec::from_iter(&rights("jobs") - &rights("duely"));
        if more == needed { Ok(()) } else { Err(format!("{more:?}")) }
    });
}

fn secrets(certificates: &Certificates) -> Secrets {
    let read = |path: String| std::fs::read_to_string(path).unwrap();
    Secrets::from([
        (("duely-admin", "token"), ADMIN.into()),
        (("tls", "ca.crt"), read(certificates.ca())),
        (("tls", "tls.crt"), read(certificates.cert())),
        (("tls", "tls.key"), read(certificates.key())),
        (("jobs", "GREETING"), "hello".into()),
    ])
}

/// The certificate does not name the address that the masters advertise, as in a real cluster.
fn the_pods_run_a_job(cluster: &Cluster, server: &ApiServer) {
    let certificates = Certificates::for_names("DNS:duely.duely.svc,DNS:localhost");
    let mut secrets = secrets(&certificates);
    let ports = [(); 3].map(|()| free_port());
    let deployment = |name: &str, master_port: u16| {
        let values = json!({
            "cluster": cluster.name(),
            "etcd": {"urls": [shared_etcd()]},
            "kafka": {"brokers": [shared_kafka()], "options": {"socket.send.buffer.bytes": 2097152}},
            "tls": {"secret": "tls"},
            "master": {"port": master_port},
            "workers": {"default": {"port": ports[2], "allowShell": true, "jobSecrets": "jobs"}},
        });
        let objects = serde_json::from_str(&server.apply(&render(&values).ok()).ok()).unwrap();
        named(&objects, "Deployment", name).unwrap().clone()
    };
    let _masters = [0, 1].map(|at| {
        start_pod(
            cluster,
            &deployment("duely-master", ports[at]),
            &format!("master-{at}"),
            &secrets,
        )
    });
    let duely = |master: usize, args: &[&str], input: &str| {
        let mut command = cluster.duely_command(args);
        command.env("DUELY_SERVER", format!("https://localhost:{}", ports[master]));
        command.env("DUELY_TOKEN", ADMIN).env("DUELY_TLS_CA", certificates.ca());
        output(command, input.as_bytes())
    };
    for master in 0..2 {
        let job = "{name: greet, secrets: [GREETING], run: {shell: echo $GREETING >> out}}";
        eventually("each master to take a job", PATIENCE, || {
            let applied = duely(master, &["apply", "-f", "-"], job);
            if applied.code == 0 { Ok(()) } else { Err(applied) }
        });
    }
    let token = duely(0, &["token", "create", "pods", "--role", "worker", "-o", "json"], "").json();
    secrets.insert(("duely-worker", "token"), text(&token["secret"]).into());
    let workers = deployment("duely-worker-default", ports[0]);
    let worker = start_pod(cluster, &workers, "worker-0", &secrets);
    assert!(!cluster.dir().join("worker-0/tls/tls.key").exists());

    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let path =
            text(&workers["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"]["path"]);
        eventually(probe, PATIENCE, || {
            http::get(&format!("http://127.0.0.1:{}{path}", ports[2]))
                .is_ok_and(|answer| answer.status == 200)
        });
    }
    (0..2).for_each(|master| drop(duely(master, &["run", "greet", "--wait"], "").ok()));
    assert_eq!(cluster.lines("out"), ["hello", "hello"]);
    worker.term();
    assert!(worker.wait().success());
}

fn one_server_and_its_direct_workers_run_a_job(server: &ApiServer) {
    let cluster = Cluster::embedded();
    let certificates = Certificates::for_names("DNS:duely.duely.svc,DNS:localhost");
    let (mut secrets, ports) = (secrets(&certificates), [free_port(), free_port()]);
    let values = json!({
        "serve": {"enabled": true, "storageClassName": "fast"},
        "tls": {"secret": "tls"},
        "master": {"port": ports[0]},
        "workers": {"default": {"port": ports[1], "allowShell": true, "jobSecrets": "jobs", "slots": 3, "labels": {"a": 1, "b": "x=y"}}},
    });
    let manifests = render(&values).ok().replace("duely-gateway.duely.svc:", "127.0.0.1:");
    assert!(
        !manifests.to_lowercase().contains("duely_kafka") && !manifests.contains("consumer_lag")
    );
    let objects: Value = serde_json::from_str(&server.apply(&manifests).ok()).unwrap();
    assert!(named(&objects, "Deployment", "duely-master").is_none());
    let set = named(&objects, "StatefulSet", "duely-master").unwrap();
    let serving = start_pod(&cluster, set, "master-0", &secrets);

    cluster.set_env("DUELY_TOKEN", ADMIN);
    cluster.set_env("DUELY_TLS_CA", &certificates.ca());
    let address = format!("https://localhost:{}", ports[0]);
    let duely = |args: &[&str]| cluster.try_json(&[args, &["--server", &address]].concat());
    cluster.write(
        "job.yaml",
        "{name: greet, secrets: [GREETING], run: {shell: echo $GREETING >> out}}",
    );
    eventually("the server to take a job", PATIENCE, || duely(&["apply", "-f", "job.yaml"]));
    let token = duely(&["token", "create", "pods", "--role", "worker"]).unwrap();
    secrets.insert(("duely-worker", "token"), text(&token["secret"]).into());

    // Its volume holds the job and the token.
    serving.restart();
    let pool = named(&objects, "Deployment", "duely-worker-default").unwrap();
    let _worker = start_pod(&cluster, pool, "worker-0", &secrets);
    eventually("the worker to be ready", PATIENCE, || {
        http::get(&format!("http://127.0.0.1:{}/readyz", ports[1])).is_ok_and(|it| it.status == 200)
    });
    duely(&["run", "greet", "--wait"]).unwrap();
    assert_eq!(cluster.lines("out"), ["hello"]);
    let workers = duely(&["workers"]).unwrap();
    let seen = list(&workers).iter().map(|it| json!([it["name"], it["slots"], it["labels"]]));
    assert_eq!(seen.collect::<Vec<_>>(), [json!(["worker-0", 3, {"a": "1", "b": "x=y"}])]);
}
