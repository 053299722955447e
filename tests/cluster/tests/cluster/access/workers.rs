//! What a worker's token allows.

use duely_harness::{Cluster, PATIENCE, eventually};
use duely_proto::wire::link_client::LinkClient;
use duely_proto::wire::{self, from_worker, report};
use duely_proto::{RunId, TaskId};
use futures::StreamExt;
use prost::Message;
use serde_json::json;
use tonic::{Code, Status, Streaming};

use super::{ADMIN, guarded, mint};
use crate::api::caller::{Caller, RUNTIME, column};

/// Opens a link as a worker of this namespace would, and waits to be welcomed.
fn open_link(caller: &Caller, namespace: &str) -> Result<Streaming<wire::ToWorker>, Status> {
    let worker = wire::WorkerInfo {
        id: 7,
        name: "bare".into(),
        namespace: namespace.into(),
        queue: "default".into(),
        slots: 1,
        lease_ttl_us: 3_000_000,
        ..Default::default()
    };
    let kind = Some(from_worker::Kind::Hello(wire::Hello {
        worker: Some(worker),
        stream: 1,
        ..Default::default()
    }));
    let sent = futures::stream::iter([wire::FromWorker { kind }]).chain(futures::stream::pending());
    let mut client = LinkClient::new(caller.channel());
    RUNTIME.block_on(async {
        let mut received = client.open(caller.request(sent)).await?.into_inner();
        assert!(received.message().await?.is_some(), "the link ended without a word");
        Ok(received)
    })
}

#[test]
fn a_worker_claims_and_reports_only_its_own_namespaces_work() {
    let cluster = Cluster::new();
    let nobody = Caller::of(&guarded(&cluster, "m1", &[]));
    let admin = nobody.holding(ADMIN);
    for name in ["shop", "bank"] {
        admin.ok("PutNamespace", json!({"name": name}));
        let script = format!("echo $DUELY_WORKER >> {name}; until [ -e go ]; do sleep 0.1; done");
        admin.define(name, "work", &script);
    }
    let [shop, bank] = ["shop", "bank"].map(|name| mint(&admin, name, "WORKER", &[name]));
    let code = |caller: &Caller, namespace| open_link(caller, namespace).err().map(|s| s.code());
    assert_eq!(code(&nobody, "bank"), Some(Code::Unauthenticated));
    assert_eq!(code(&nobody.holding(&shop), "bank"), Some(Code::PermissionDenied));
    assert_eq!(code(&nobody.holding(&shop), ""), Some(Code::PermissionDenied));

    let worker = |name, namespace, token| {
        cluster.worker(name, &["--allow-shell", "--namespace", namespace, "--token", token])
    };
    let id = admin.submit("bank", "work");
    worker("misplaced", "bank", &shop).wait_log("bank");
    worker("of-shop", "shop", &shop);
    admin.submit("shop", "work");
    assert_eq!(cluster.wait_lines("shop", 1), ["of-shop"]);
    assert_eq!(admin.ok("ListWorkers", json!({"namespace": "bank"}))["workers"], json!([]));
    worker("of-bank", "bank", &bank);
    assert_eq!(cluster.wait_lines("bank", 1), ["of-bank"]);

    // Every worker can write to `results`, but only the one with the grant has its secret.
    let run = RunId::parse(&id).unwrap().0;
    let attempt = Some(wire::AttemptRef { run, task: TaskId::MIN.0, secret: vec![0; 16] });
    let outcome = wire::Outcome { ending: wire::Ending::Failed.into(), ..Default::default() };
    let report = wire::Report { attempt, kind: Some(report::Kind::Outcome(outcome)) };
    let reports = wire::Reports { reports: vec![report] }.encode_to_vec();
    cluster.kafka().produce(&cluster.topic("results.0"), 0, &[&reports]);
    cluster.write("go", "");
    let run = admin.wait_run("bank", &id, "SUCCEEDED");
    assert_eq!(column(&run["attempts"], "worker"), ["of-bank"]);
}

#[test]
fn revoking_a_token_closes_its_workers_links() {
    let cluster = Cluster::new();
    let admin = Caller::of(&guarded(&cluster, "m1", &[])).holding(ADMIN);
    let secret = mint(&admin, "pool", "WORKER", &[]);
    let worker = cluster.worker("w1", &["--allow-shell", "--token", &secret]);
    admin.define("", "work", "echo $DUELY_WORKER >> out");
    admin.wait_run("", &admin.submit("", "work"), "SUCCEEDED");

    admin.ok("RevokeToken", json!({"name": "pool"}));
    worker.wait_log("was revoked");
    let id = admin.submit("", "work");
    eventually("the worker to be shown as shut out", PATIENCE, || {
        let why = admin.ok("Why", json!({"subject": id}));
        if why["sentence"] == "Worker w1 is shut out: its token pool was revoked." {
            Ok(())
        } else {
            Err(why)
        }
    });
    assert_eq!(cluster.lines("out"), ["w1"]);
}
