//! The least Kafka ACLs and etcd permissions of docs/security.md are enough.

use duely_harness::{
    Cluster, Etcd, EtcdOptions, Kafka, KafkaOptions, PATIENCE, eventually, kafka_tool,
};
use serde_json::{Value, json};

use crate::api::caller::Caller;
use crate::work::Work;

/// A broker on which the users `master` and `worker` may do only what the manual lists.
fn kafka(cluster: &str) -> Kafka {
    let properties = [
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        // The broker's own listeners, which the test's tools use too.
        "super.users=User:ANONYMOUS",
        "sasl.enabled.mechanisms=PLAIN",
        "listener.name.client.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required \
         user_master=\"master-password\" user_worker=\"worker-password\";",
    ];
    let kafka = Kafka::with(KafkaOptions {
        scram: Some(("unused".into(), "unused".into())),
        properties: properties.map(String::from).into(),
        ..KafkaOptions::default()
    });
    let allow = |user: &str, pattern: &str, resources: &str, operations: &str| {
        let mut args = format!(
            "--add --allow-principal User:{user} --resource-pattern-type {pattern} {resources}"
        );
        args.extend(operations.split(' ').map(|operation| format!(" --operation {operation}")));
        let args = args.replace("C.", &format!("{cluster}."));
        kafka_tool("AclCommand", kafka.client().brokers(), &Vec::from_iter(args.split(' '))).ok();
    };
    allow(
        "master",
        "prefixed",
        "--topic C.",
        "Create Read Write Delete Alter DescribeConfigs AlterConfigs",
    );
    allow("master", "prefixed", "--group C.", "Read");
    allow("worker", "prefixed", "--topic C.dispatch.shop. --group C.dispatch.shop.", "Read");
    allow("worker", "literal", "--topic C.results.0 --topic C.logs.0", "Write");
    allow("worker", "literal", "--topic C.journal.0", "Describe");
    kafka
}

#[track_caller]
fn assert_nothing_denied(kafka: &Kafka) {
    assert_eq!(kafka.node(0).log().lines().find(|line| line.contains("is Denied")), None);
}

fn etcd(cluster: &str) -> Etcd {
    let etcd = Etcd::with(EtcdOptions { password: Some("root".into()), ..EtcdOptions::default() });
    for user in ["master", "worker"] {
        etcd.ctl(&["role", "add", user]).ok();
        etcd.ctl(&["user", "add", &format!("{user}:{user}-password")]).ok();
        etcd.ctl(&["user", "grant-role", user, user]).ok();
    }
    for (role, permission, prefix) in [
        ("master", "readwrite", ""),
        ("worker", "read", "leader/"),
        ("worker", "read", "masters/"),
        ("worker", "read", "namespaces/"),
        ("worker", "readwrite", "workers/0/"),
        ("worker", "readwrite", "locks/shop/"),
    ] {
        let prefix = format!("/{cluster}/{prefix}");
        etcd.ctl(&["role", "grant-permission", role, "--prefix", permission, &prefix]).ok();
    }
    etcd
}

#[test]
#[ignore = "slow: make test-long"]
fn masters_and_workers_need_no_more_than_the_manual_grants() {
    let (kafka, etcd) = (kafka("least"), etcd("least"));
    let cluster = Cluster::on(&etcd.urls(), &kafka.brokers());
    cluster.set_env("DUELY_NAMESPACE", "shop");
    cluster.set_env("DUELY_KAFKA_SASL_MECHANISM", "plain");
    let sign_in = |user: &str| {
        for service in ["KAFKA", "ETCD"] {
            cluster.set_env(&format!("DUELY_{service}_USER"), user);
            cluster.set_env(&format!("DUELY_{service}_PASSWORD"), &format!("{user}-password"));
        }
    };
    sign_in("master");
    let flags = ["--cluster", "least", "--snapshot-interval", "3s"];
    let first = cluster.master("m1", &flags);
    Caller::of(first.wait_ready()).leader();
    Caller::of(&first).ok("PutNamespace", json!({"name": "shop"}));
    // These settings differ, so this master also alters topics.
    let changed = ["--log-retention", "1d", "--dispatch-partitions", "30"];
    let second = cluster.master("m2", &[&flags[..], &changed].concat());
    sign_in("worker");
    let worker = cluster.worker("w1", &["--cluster", "least", "--allow-shell"]);

    let api = Caller::of(second.wait_ready());
    cluster.apply("{name: settle, lock: budget, run: {shell: echo done}}");
    for _ in ["before the failover", "after it"] {
        let id = api.submit("shop", "settle");
        api.wait_run("shop", &id, "SUCCEEDED");
        let shows = |method: &str, request: Value, pointer: &str, expected: &str| {
            eventually(method, 2 * PATIENCE, || {
                assert_nothing_denied(&kafka);
                let answer = api.rpc(method, request.clone()).json();
                if answer.pointer(pointer) == Some(&json!(expected)) { Ok(()) } else { Err(answer) }
            });
        };
        shows("GetLogs", json!({"namespace": "shop", "id": id}), "/logs/0/text", "done\n");
        shows("ListQueues", json!({"namespace": "shop"}), "/queues/0/lag", "0");
        first.kill9();
        cluster.leader();
    }
    // With no worker to do it, the leader commits past the ticket of a cancelled run.
    cluster.apply("{name: stranded, queue: empty, run: {handler: noop}}");
    let stranded = api.submit("shop", "stranded");
    cluster.wait_row(&["queues"], json!({"name": "empty", "lag": 1}));
    cluster.duely(&["cancel", &stranded]).ok();
    cluster.wait_row(&["queues"], json!({"name": "empty", "lag": 0}));

    let client = kafka.client();
    eventually("a trim", PATIENCE, || client.offsets("least.snapshots.0", 0).0 > 0);
    eventually("more partitions", PATIENCE, || {
        client.offsets("least.dispatch.shop.default", 29).0 == 0
    });
    worker.wait_ready();
    assert_nothing_denied(&kafka);
    for node in [&first, &second, &worker] {
        let log = node.log().to_lowercase();
        let telling = ["authoriz", "permission denied", "-password"];
        assert!(!telling.iter().any(|word| log.contains(word)), "{log}");
    }
}
