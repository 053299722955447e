//! Tokens that expire, show their last use, and are rotated.

use duely_harness::{Cluster, PATIENCE, binary, eventually};
use serde_json::{Value, json};

use crate::access::{ADMIN, guarded, mint};
use crate::api::caller::{Caller, text};
use crate::everyday::assert_has;

/// The refusal over HTTP, which gRPC must give too.
fn refusal(api: &Caller, secret: &str) -> String {
    let message = api.holding(secret).refusal("WhoAmI", json!({}), "unauthenticated");
    let status = api.holding(secret).grpc::<()>("duely.v1.Scheduler/WhoAmI", ()).unwrap_err();
    assert_eq!(status.message(), message);
    message
}

fn token(cluster: &Cluster, args: &str) -> Value {
    cluster.duely_json(&Vec::from_iter(["token"].into_iter().chain(args.split(' '))))
}

#[test]
fn a_use_on_any_master_is_shown_and_outlasts_them_all_once_the_format_allows() {
    let cluster = Cluster::new();
    cluster.set_env("DUELY_TOKEN", ADMIN);
    let nodes = ["m1", "m2"].map(|name| guarded(&cluster, name, &[]));
    let api = Caller::of(&nodes[1]);
    let last_use = |index: usize| token(&cluster, "list")[index]["last_used"].clone();
    let plain = mint(&api.holding(ADMIN), "plain", "VIEWER", &[]);
    assert_eq!(last_use(0), Value::Null);
    // A standby answers this by itself.
    api.holding(&plain).ok("WhoAmI", json!({}));
    eventually("the leader to hear of the use", PATIENCE, || last_use(0).is_string());
    token(&cluster, "revoke plain");
    assert_eq!(refusal(&api, &plain), "token \"plain\" was revoked");
    assert_has(&refusal(&api, "duely_0123"), &["the token is unknown"]);

    let dated = text(&token(&cluster, "create dated --expires 30d")["secret"]);
    api.holding(&dated).ok("WhoAmI", json!({}));
    eventually("the use to be in the journal", PATIENCE, || {
        api.holding(&dated).ok("WhoAmI", json!({}))["token"]["last_used"].is_string()
    });
    for node in &nodes {
        node.term();
        node.wait();
    }
    let api = Caller::of(&guarded(&cluster, "m1", &[]));
    assert!(last_use(0).is_string());
    let new = text(&token(&cluster, "rotate dated --overlap 1h")["secret"]);
    for secret in [&dated, &new] {
        assert_eq!(api.holding(secret).ok("WhoAmI", json!({}))["token"]["name"], "dated");
    }
    assert_has(&cluster.duely(&["login"]).fails(1), &["has no identity provider"]);
    assert_has(&cluster.duely(&["token", "list"]).ok(), &["LAST USED", "(old secret: in "]);
    let newest = text(&token(&cluster, "rotate dated --overlap 0s")["secret"]);
    for secret in [&dated, &new] {
        assert_has(&refusal(&api, secret), &["was rotated, and this secret ended at 2"]);
    }
    token(&cluster, "revoke dated");
    assert_has(&refusal(&api, &newest), &["token \"dated\" was revoked at 2"]);
    let usage = cluster.duely(&["token", "create", "a", "--expires", "0s"]).fails(2);
    assert_has(&usage, &["--expires", "longer than 0s"]);
}

#[test]
fn workers_follow_their_token_file_and_are_cut_off_when_the_token_expires() {
    let cluster = Cluster::new();
    cluster.set_env("DUELY_TOKEN", ADMIN);
    let admin = Caller::of(&guarded(&cluster, "m1", &[])).holding(ADMIN);
    let store = |token: Value| cluster.write("token", format!("{}\r\n", text(&token["secret"])));
    let file = store(token(&cluster, "create pool --role worker"));
    let flags = ["--allow-shell", "--slots", "1", "--token-file", &file];
    let program = cluster.command(binary("duely-worker"));
    let workers = [cluster.worker("w1", &flags), cluster.direct_worker_from(program, "w2", &flags)];
    admin.define("", "work", "echo $DUELY_WORKER >> out; until [ -e go ]; do sleep 0.1; done");
    let runs = [(); 2].map(|()| admin.submit("", "work"));
    cluster.wait_lines("out", 2);

    // Their attempts go on through a rotation, even one with no overlap.
    store(token(&cluster, "rotate pool --overlap 0s"));
    cluster.write("go", "");
    for id in runs.into_iter().chain([admin.submit("", "work")]) {
        assert_eq!(admin.wait_run("", &id, "SUCCEEDED")["attempts"].as_array().unwrap().len(), 1);
    }

    // Only the workers use it. A busy machine can miss the last quarter of a short life.
    let brief = ["4s", "12s", "24s"].into_iter().find_map(|life| {
        cluster.duely(&["token", "revoke", "brief"]);
        let brief = token(&cluster, &format!("create brief --role worker --expires {life}"));
        store(brief.clone());
        let end: jiff::Timestamp = text(&brief["expires"]).parse().unwrap();
        let is_warned = eventually("a warning or the end", PATIENCE, || {
            let status = admin.ok("GetStatus", json!({})).to_string();
            let is_warned = status.contains("Token brief is in use, and expires at")
                && admin.get("/metrics").body.contains("duely_tokens_expiring 1");
            (is_warned || jiff::Timestamp::now() > end).then_some(is_warned)
        });
        is_warned.then_some(brief)
    });
    let brief = brief.expect("status to warn before the token expires");
    workers.iter().for_each(|worker| worker.wait_log("expired at 2"));
    assert_has(&refusal(&admin, &text(&brief["secret"])), &["token \"brief\" expired at 2"]);
    store(token(&cluster, "rotate brief --expires 1h"));
    admin.wait_run("", &admin.submit("", "work"), "SUCCEEDED");
}
