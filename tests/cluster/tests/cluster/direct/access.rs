//! What a direct worker's token allows, on the leader and on a standby.

use duely_harness::{Cluster, Node};
use duely_proto::direct::gateway_client::GatewayClient;
use duely_proto::direct::{ItemRange, ReadItemsRequest, ReadOutcomesRequest};
use serde_json::json;
use tonic::Code;

use super::sample::{masters, run_with, sample};
use crate::api::caller::{Caller, RUNTIME};
use crate::everyday::assert_has;
use crate::work::{Work, text};

const ADMIN: &str = "the-operator-s-own-admin-token";

/// A cluster that asks for tokens, with the namespaces `shop` and `bank`.
fn guarded() -> (Cluster, [Node; 2]) {
    let cluster = Cluster::new();
    cluster.set_env("DUELY_ADMIN_TOKEN", ADMIN);
    cluster.set_env("DUELY_TOKEN", ADMIN);
    let masters = masters(&cluster);
    for name in ["shop", "bank"] {
        cluster.duely(&["namespace", "create", name]).ok();
    }
    (cluster, masters)
}

/// Creates a token for `shop` that is named after its role, and returns its secret.
fn token(cluster: &Cluster, role: &str) -> String {
    let create = ["token", "create", role, "--role", role, "--namespaces", "shop"];
    text(&cluster.duely_json(&create)["secret"]).to_owned()
}

#[test]
fn every_gateway_refuses_a_token_of_another_role_or_namespace_and_applies_no_job() {
    let (cluster, masters) = guarded();
    let [worker, viewer] = ["worker", "viewer"].map(|role| token(&cluster, role));
    let cases =
        [("", "shop", "token"), (&viewer, "shop", "role"), (worker.as_str(), "bank", "bank")];
    for master in &masters {
        for (token, namespace, reason) in cases {
            let env = [
                ("DUELY_SERVER", master.address()),
                ("DUELY_TOKEN", token),
                ("DUELY_NAMESPACE", namespace),
                ("SAMPLE_JOB", r#"{"name": "smuggled"}"#),
            ];
            let refused = sample(&cluster, &format!("{}-{reason}", master.name()), &env);
            assert!(!refused.wait().success());
            assert_has(&refused.log(), &[reason]);
        }
    }
    for namespace in ["shop", "bank"] {
        assert_eq!(cluster.duely_json(&["workers", "--namespace", namespace]), json!([]));
        assert_eq!(cluster.duely_json(&["job", "list", "--namespace", namespace]), json!([]));
    }
}

#[test]
fn a_worker_behind_a_standby_runs_only_its_namespace_until_its_token_is_revoked() {
    let (cluster, [_leader, standby]) = guarded();
    let secret = token(&cluster, "worker");
    let env = [
        ("DUELY_SERVER", standby.address()),
        ("DUELY_TOKEN", &secret),
        ("DUELY_NAMESPACE", "shop"),
    ];
    let worker = sample(&cluster, "w1", &env);
    let submit_in = |namespace| {
        cluster.set_env("DUELY_NAMESPACE", namespace);
        cluster.jobs("- {name: squares, mode: map_reduce, run: {handler: squares}}");
        run_with(&cluster, "squares", json!({"count": 4}))
    };
    let of_bank = submit_in("bank");
    assert_eq!(cluster.wait_state(&submit_in("shop"), "succeeded")["result"]["sum"], 14);

    cluster.duely(&["token", "revoke", "worker"]).ok();
    worker.wait_log("revoked");
    cluster.wait_why(&submit_in("shop"), "worker_refused");
    cluster.set_env("DUELY_NAMESPACE", "bank");
    cluster.wait_why(&of_bank, "no_worker");
}

#[test]
fn reading_a_map_needs_a_token_and_a_running_attempt() {
    let (cluster, masters) = guarded();
    let secret = token(&cluster, "worker");
    let codes = |caller: &Caller| {
        let mut gateway = GatewayClient::new(caller.channel());
        let range = Some(ItemRange { list: 1, first: 0, count: 1, batched: false });
        let items = caller.request(ReadItemsRequest { token: "made-up".into(), range });
        let outcomes = caller.request(ReadOutcomesRequest { token: "made-up".into() });
        RUNTIME.block_on(async {
            let items = async { gateway.read_items(items).await?.into_inner().message().await };
            let items = items.await.unwrap_err().code();
            let lines =
                async { gateway.read_outcomes(outcomes).await?.into_inner().message().await };
            [items, lines.await.unwrap_err().code()]
        })
    };
    for master in &masters {
        let nobody = Caller::of(master);
        assert_eq!(codes(&nobody), [Code::Unauthenticated; 2]);
        for code in codes(&nobody.holding(&secret)) {
            let is_final = [Code::InvalidArgument, Code::NotFound, Code::Unauthenticated];
            assert!(is_final.contains(&code), "{code}");
        }
    }
}
