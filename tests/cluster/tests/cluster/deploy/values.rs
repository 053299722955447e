//! What the chart makes of its values, where only another program could show a mistake.

use serde_json::{Value, json};

use super::rendered::Rendered;
use super::{list, render};

const POOL: &str = "duely-worker-default";

fn keda(kafka: Value, keda: Value) -> Rendered {
    Rendered::with(json!({"kafka": kafka, "autoscaling": {"mode": "keda", "keda": keda}}))
}

#[test]
fn keda_gets_names_that_resolve_from_its_own_namespace() {
    let brokers = ["kafka:9092", "a.kafka.svc:9092,b:1", "10.0.0.1:9092", "[fd00::1]:9092"];
    let chart =
        keda(json!({"brokers": brokers}), json!({"prometheusAddress": "http://prom:9090/p"}));
    assert_eq!(
        chart.trigger(POOL, "kafka")["metadata"]["bootstrapServers"],
        "kafka.duely.svc:9092,a.kafka.svc:9092,b.duely.svc:1,10.0.0.1:9092,[fd00::1]:9092"
    );
    let demand = &chart.trigger(POOL, "prometheus")["metadata"];
    assert_eq!(demand["serverAddress"], "http://prom.duely.svc:9090/p");
    assert_eq!(demand["ignoreNullValues"], "false");

    let bare = json!({"autoscaling": {"mode": "keda", "keda": {"prometheusAddress": "prom:9090"}}});
    assert!(render(&bare).fails(1).contains("prometheusAddress: \"prom:9090\" is not a URL"));
}

#[test]
fn keda_signs_in_to_kafka_as_the_pool_does() {
    for tls in [json!({"tls": true}), json!({"caSecret": "ca"}), json!({"certSecret": "cert"})] {
        let chart = keda(tls, json!({"kafkaAuthentication": "own"}));
        let trigger = chart.trigger(POOL, "kafka");
        assert_eq!(trigger["metadata"]["tls"], "enable");
        assert_eq!(trigger["authenticationRef"]["name"], "own");
        assert!(chart.all("TriggerAuthentication").is_empty());
    }

    let kafka = json!({
        "caSecret": "ca", "certSecret": "masters", "workerCertSecret": "cert",
        "credentialsSecret": "masters", "workerCredentialsSecret": "user", "saslMechanism": "PLAIN",
    });
    let chart = keda(kafka, json!({"kafkaMetadata": {"tls": "", "allowIdleConsumers": true}}));
    let trigger = chart.trigger(POOL, "kafka");
    let found = ["sasl", "tls", "allowIdleConsumers"].map(|key| trigger["metadata"][key].as_str());
    assert_eq!(found, [Some("plaintext"), None, Some("true")]);
    assert_eq!(trigger["authenticationRef"]["name"], POOL);
    let secrets = list(&chart.get("TriggerAuthentication", POOL)["spec"]["secretTargetRef"]).iter();
    assert_eq!(
        Value::from_iter(secrets.map(|it| json!([it["parameter"], it["name"], it["key"]]))),
        json!([
            ["ca", "ca", "ca.crt"],
            ["cert", "cert", "tls.crt"],
            ["key", "cert", "tls.key"],
            ["username", "user", "username"],
            ["password", "user", "password"],
        ])
    );

    let chart = keda(json!({"tokenCommand": "cat /token"}), json!({}));
    assert!(chart.trigger(POOL, "kafka").is_null() && !chart.trigger(POOL, "prometheus").is_null());
}

#[test]
fn a_pool_scales_from_zero_only_where_something_can_bring_it_back() {
    let pool = json!({"direct": true, "image": "shop:4", "command": [], "minReplicas": 0});
    let values = |scaling: Value| json!({"workers": {"default": pool}, "autoscaling": scaling});
    let refusal = render(&values(json!({"mode": "hpa"}))).fails(1);
    assert!(refusal.contains("workers.default.minReplicas: an HPA needs 1 or more"), "{refusal}");

    let chart = Rendered::with(values(json!({"hpa": {"scaleToZero": true}})));
    let scaler = &chart.get("HorizontalPodAutoscaler", POOL)["spec"];
    assert_eq!(
        json!([scaler["minReplicas"], scaler["metrics"][0]["type"]]),
        json!([0, "External"])
    );

    let chart = Rendered::with(values(json!({"mode": "keda"})));
    assert_eq!(chart.get("ScaledObject", POOL)["spec"]["minReplicaCount"], 0);
    assert_eq!(chart.trigger(POOL, "prometheus")["metadata"]["activationThreshold"], "0");
    assert_eq!(chart.trigger(POOL, "kafka")["metadata"]["lagThreshold"], "100");
}

#[test]
fn prometheus_finds_the_pools_that_serve_metrics_and_no_others() {
    let chart = Rendered::with(json!({
        "serviceMonitor": {"labels": {"team": "jobs"}},
        "workers": {
            "ours": {"direct": true},
            "python": {"direct": true, "command": ["python", "-m", "shop"]},
            "rust": {"direct": true, "command": ["shop"], "metrics": true},
        },
    }));
    let labels = &chart.get("ServiceMonitor", "duely")["metadata"]["labels"];
    assert_eq!([&labels["release"], &labels["team"]], ["kube-prometheus-stack", "jobs"]);
    let selector = chart.get("Service", "duely-workers")["spec"]["selector"].as_object().unwrap();
    let is_found = |pool: &str| {
        let labels = &chart.pod(&format!("duely-worker-{pool}"))["metadata"]["labels"];
        selector.iter().all(|(key, value)| labels[key] == *value)
    };
    assert_eq!(["default", "ours", "python", "rust"].map(is_found), [true, true, false, true]);
}

#[test]
fn programs_are_told_the_sizes_at_which_their_pods_would_end() {
    let chart = Rendered::with(json!({
        "master": {"dataSize": "1.5Gi"},
        "workers": {
            "default": {"allowShell": true, "tmpSize": "500M"},
            "elsewhere": {"allowShell": true, "extraArgs": ["--temp-dir=/data"]},
        },
    }));
    assert_eq!(chart.variable("duely-master", "DUELY_DATA_SIZE").unwrap(), "1610612736");
    assert_eq!(chart.variable(POOL, "DUELY_TEMP_SIZE").unwrap(), "500000000");
    assert_eq!(chart.variable(POOL, "DUELY_CLEAR_TEMP_DIR").unwrap(), "true");
    let memory = chart.variable(POOL, "DUELY_MEMORY_LIMIT").unwrap();
    assert_eq!(memory["resourceFieldRef"]["resource"], "limits.memory");
    // A volume of the user's own is never cleared.
    assert_eq!(chart.variable("duely-worker-elsewhere", "DUELY_CLEAR_TEMP_DIR"), None);

    let wrong = render(&json!({"workers": {"default": {"tmpSize": "1GB"}}})).fails(1);
    assert!(wrong.contains("workers.default.tmpSize: \"1GB\" is not a size"), "{wrong}");
}

#[test]
fn a_pool_that_runs_pods_gets_its_flags_its_token_and_a_way_to_the_api_server() {
    let pods = json!({"enabled": true, "namespaces": ["jobs", "etl"], "serviceAccounts": ["s3"]});
    let chart = Rendered::with(json!({
        "networkPolicy": {"workerEgress": [{"to": [{"podSelector": {}}]}]},
        "workers": {"own": {"pods": pods, "direct": true, "serviceAccountName": "mine"}, "pods": {"pods": pods}},
    }));
    let pod = &chart.pod("duely-worker-pods")["spec"];
    for flag in ["--allow-pods", "--pod-namespace=jobs,etl", "--pod-service-account=s3"] {
        assert!(list(&pod["containers"][0]["args"]).contains(&json!(flag)), "{pod}");
    }
    assert_eq!(chart.variable("duely-worker-own", "DUELY_POD_NAMESPACE").unwrap(), "jobs,etl");
    let account = |pool: &str| {
        let pod = &chart.pod(&format!("duely-worker-{pool}"))["spec"];
        json!([pod["serviceAccountName"], pod["automountServiceAccountToken"]])
    };
    assert_eq!(
        json!(["default", "own", "pods"].map(account)),
        json!([[null, false], ["mine", true], ["duely-worker-pods", true]])
    );
    assert_eq!(chart.all("ServiceAccount").len(), 1);
    let policy = &chart.get("NetworkPolicy", "duely-worker-pods")["spec"];
    assert_eq!(policy["podSelector"]["matchLabels"]["duely/pool"], "duely-worker-pods");
    assert_eq!(policy["egress"], json!([{"ports": [{"port": 443}, {"port": 6443}]}]));

    for (pods, cause) in [
        (json!({"enabled": true}), "pods.namespaces: name the namespaces"),
        (json!({"namespace": "a"}), "pods.namespace: there is no such setting"),
        (json!({"namespaces": "a"}), "pods.namespaces: expected a list"),
        (json!({"namespaces": ["a,b"]}), "\"a,b\" is not a name in Kubernetes"),
        (json!(true), "pods: expected {enabled: true"),
    ] {
        let refusal = render(&json!({"workers": {"default": {"pods": pods}}})).fails(1);
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn signing_in_gets_its_flags_and_only_a_pool_without_shell_jobs_gets_a_token_file() {
    let oidc = json!({"issuer": "https://id", "clientSecret": "client", "roles": ["a=admin:b,c"]});
    let mut values = json!({"auth": {"oidc": oidc}, "workers": {"shell": {"allowShell": true}}});
    assert!(render(&values).fails(1).contains("master.publicUrl: "));
    values["master"] = json!({"publicUrl": "https://jobs"});
    let chart = Rendered::with(values);
    let pod = &chart.pod("duely-master")["spec"];
    for flag in ["--oidc-role=a=admin:b,c", "--oidc-client-secret-file=/etc/duely/oidc/secret"] {
        assert!(list(&pod["containers"][0]["args"]).contains(&json!(flag)), "{flag}");
    }
    assert!(list(&pod["volumes"]).iter().any(|it| it["secret"]["secretName"] == "client"));
    let has_file = |pool| chart.variable(pool, "DUELY_TOKEN_FILE").is_some();
    assert_eq!([POOL, "duely-worker-shell"].map(has_file), [true, false]);
}

#[test]
fn the_bound_on_history_and_the_finished_topic_become_flags() {
    let flags = ["--history-max-bytes=10737418240", "--finished-topic", "--finished-retention=7d"];
    let mut values = json!({"master": {"historyMaxBytes": "10Gi", "finishedTopic": true}});
    let (plain, set) = (render(&json!({})).ok(), render(&values).ok());
    assert!(flags.iter().all(|flag| set.contains(flag) && !plain.contains(flag)));
    values["serve"] = json!({"enabled": true});
    assert!(render(&values).fails(1).contains("master.finishedTopic: it needs Kafka"));
}
