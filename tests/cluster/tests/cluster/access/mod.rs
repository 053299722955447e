//! Tokens, roles, tenants and TLS.

mod permissions;
pub mod provider;
mod tls;
mod walk;
mod workers;

use duely_harness::{Cluster, Node, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::api::caller::{Caller, column, text};

pub const ADMIN: &str = "the-operator-s-own-admin-token";

/// A master that asks for tokens, once it has a leader.
pub fn guarded(cluster: &Cluster, name: &str, extra: &[&str]) -> Node {
    let file = cluster.write("admin.token", format!("\u{feff}{ADMIN}\r\n"));
    let master = cluster.master(name, &[&["--admin-token-file", &file], extra].concat());
    Caller::of(master.wait_ready()).holding(ADMIN).leader();
    master
}

/// Creates a token, and returns its secret.
pub fn mint(admin: &Caller, name: &str, role: &str, namespaces: &[&str]) -> String {
    let token = json!({"name": name, "role": format!("ROLE_{role}"), "namespaces": namespaces});
    text(&admin.ok("CreateToken", token)["secret"])
}

#[test]
fn a_token_works_on_every_master_until_it_is_revoked() {
    let cluster = Cluster::new();
    let [leader, standby] = ["m1", "m2"].map(|name| Caller::of(&guarded(&cluster, name, &[])));
    let admin = standby.holding(ADMIN);
    for name in ["shop", "bank"] {
        admin.ok("PutNamespace", json!({"name": name}));
    }
    let secret = mint(&admin, "ci", "OPERATOR", &["shop"]);
    for api in [standby.holding(&secret), leader.holding(&secret)] {
        assert_eq!(api.ok("WhoAmI", json!({}))["token"]["name"], "ci");
        assert_eq!(column(&api.ok("ListNamespaces", json!({}))["namespaces"], "name"), ["shop"]);
        api.with("x-duely-user", "someone else").define("shop", "job", "true");
        assert_eq!(api.get("/v1/jobs/job?namespace=shop").json()["author"], "ci");
    }

    // Tokens are in the journal, so they outlive every master.
    for name in ["m1", "m2"] {
        cluster.node(name).restart();
    }
    for (name, api) in [("m1", &leader), ("m2", &standby)] {
        cluster.node(name).wait_ready();
        api.holding(&secret).ok("WhoAmI", json!({}));
    }
    admin.leader();
    admin.ok("RevokeToken", json!({"name": "ci"}));
    for api in [&standby, &leader] {
        api.holding(&secret).refusal("ListJobs", json!({"namespace": "shop"}), "unauthenticated");
    }
    standby.holding(&secret).refusal("WhoAmI", json!({}), "unauthenticated");
    admin.refusal("RevokeToken", json!({"name": "admin"}), "failed_precondition");
    admin.refusal("CreateToken", json!({"name": "admin", "role": 3}), "invalid_argument");
    admin.refusal("CreateToken", json!({"name": "roleless"}), "invalid_argument");
}

#[test]
fn tokens_can_be_turned_on_one_master_at_a_time() {
    let cluster = Cluster::new();
    let open = Caller::of(&cluster.master("m1", &[]));
    open.leader();
    let secret = mint(&open, "ci", "OPERATOR", &[]);
    let ci = Caller::of(&guarded(&cluster, "m2", &[])).holding(&secret);
    ci.with("x-duely-user", "someone else").define("", "job", "true");
    assert_eq!(open.get("/v1/jobs/job").json()["author"], "ci");

    cluster.node("m1").term();
    eventually("the guarded master to lead", PATIENCE, || ci.leader() == "m2");
    cluster.master("m1", &[]).wait_ready();
    open.refusal("ListJobs", json!({}), "unauthenticated");
    open.holding(&secret).ok("ListJobs", json!({}));
}

#[test]
fn there_is_no_default_token_and_a_weak_one_stops_the_master() {
    let cluster = Cluster::new();
    let api = Caller::of(cluster.master("m1", &["--auth", "--public-metrics"]).wait_ready());
    for guess in ["admin", "duely", "duely_", ADMIN] {
        api.holding(guess).refusal("WhoAmI", json!({}), "unauthenticated");
    }
    assert_eq!((api.get("/metrics").status, api.get("/v1/health").status), (200, 401));

    let weak = cluster.master("m2", &["--admin-token-file", &cluster.write("weak", "hunter2\n")]);
    assert!(!weak.wait().success());
    assert!(weak.log().contains("needs 24") && !weak.log().contains("hunter2"), "{}", weak.log());
}

#[test]
fn a_run_of_another_namespace_cannot_be_reached_by_its_id() {
    let cluster = Cluster::new();
    let admin = Caller::of(&guarded(&cluster, "m1", &[])).holding(ADMIN);
    admin.ok("PutNamespace", json!({"name": "shop"}));
    let shop = admin.holding(&mint(&admin, "shop", "ADMIN", &["shop"]));
    admin.define("", "private", "true");
    let [waiting, ended] = [(); 2].map(|()| admin.submit("", "private"));
    admin.ok("Cancel", json!({"id": ended}));
    for id in [&waiting, &ended] {
        for method in ["GetRun", "ListTasks", "GetLogs", "Cancel", "RetryRun"] {
            shop.refusal(method, json!({"namespace": "shop", "id": id}), "not_found");
        }
        let mark = json!({"namespace": "shop", "id": id, "state": "RUN_STATE_SUCCEEDED"});
        shop.refusal("Mark", mark, "not_found");
        shop.refusal("Why", json!({"namespace": "shop", "subject": id}), "not_found");
    }
    let filter = json!({"states": ["RUN_STATE_QUEUED", "RUN_STATE_CANCELLED"]});
    for method in ["CancelMany", "RetryMany"] {
        assert_eq!(shop.ok(method, json!({"namespace": "shop", "filter": filter}))["matched"], "0");
    }
    for method in ["ListRuns", "ListAudit", "GetStatus", "ListQueues", "GetLatency", "GetTrends"] {
        let answer = shop.ok(method, json!({"namespace": "shop"})).to_string();
        assert!(!answer.contains("private"), "{method}: {answer}");
    }
    admin.wait_run("", &waiting, "QUEUED");
    admin.wait_run("", &ended, "CANCELLED");
}

#[test]
fn quotas_refuse_a_request_whole() {
    let cluster = Cluster::new();
    let api = Caller::of(&cluster.master("m1", &[]));
    api.leader();
    api.ok("PutNamespace", json!({"name": "small", "max_jobs": 2, "max_pending_runs": 3}));
    let jobs = |names: &[&str]| {
        let jobs = names.iter().map(|name| json!({"name": name, "run": {"shell": "true"}}));
        json!({"namespace": "small", "jobs": jobs.collect::<Value>()})
    };
    api.refusal("Apply", jobs(&["a", "b", "c"]), "resource_exhausted");
    assert_eq!(api.get("/v1/jobs?namespace=small").json()["total"], "0");
    api.ok("Apply", jobs(&["a", "b"]));

    let runs = |count| json!({"namespace": "small", "runs": vec![json!({"job": "a"}); count]});
    api.ok("Submit", runs(2));
    let refusal = api.rpc("Submit", runs(2));
    assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1")));
    api.ok("Submit", runs(1));
    assert_eq!(api.ok("CancelMany", json!({"namespace": "small"}))["changed"], "3");
    api.ok("Submit", runs(3));

    api.ok("PutNamespace", json!({"name": "small", "max_submit_rate": 10}));
    eventually("the rate to bite", PATIENCE, || api.rpc("Submit", runs(10)).status == 429);
    eventually("the rate to allow more", PATIENCE, || api.rpc("Submit", runs(10)).status == 200);
    api.define("", "a", "true");
    api.ok("Submit", json!({"runs": vec![json!({"job": "a"}); 100]}));
}

#[test]
fn the_audit_trail_says_who_did_what() {
    let cluster = Cluster::new();
    guarded(&cluster, "m1", &[]);
    let admin = Caller::of(&guarded(&cluster, "m2", &[])).holding(ADMIN);
    admin.ok("PutNamespace", json!({"name": "shop"}));
    let [ann, bob] = ["ann", "bob"].map(|name| admin.holding(&mint(&admin, name, "OPERATOR", &[])));
    ann.define("shop", "settle", "true");
    let id = bob.submit("shop", "settle");
    ann.ok("Cancel", json!({"namespace": "shop", "id": id}));
    bob.ok("PauseJob", json!({"namespace": "shop", "name": "settle", "note": "month end"}));
    admin.ok("RevokeToken", json!({"name": "bob"}));

    let trail = |namespace: &str| -> Vec<String> {
        let entries = admin.ok("ListAudit", json!({"namespace": namespace}))["entries"].clone();
        let rows = column(&entries, "actor").into_iter().zip(column(&entries, "action"));
        rows.rev().map(|(actor, action)| format!("{actor} {action}")).collect()
    };
    let expected = ["ann job.apply", "bob run.submit", "ann run.cancel", "bob job.pause"];
    assert!(trail("shop").ends_with(&expected.map(String::from)), "{:?}", trail("shop"));
    let tokens = ["admin token.create", "admin token.create", "admin token.revoke"];
    assert!(trail("").ends_with(&tokens.map(String::from)), "{:?}", trail(""));
}

#[test]
fn the_console_signs_in_with_a_cookie_that_other_sites_cannot_use() {
    let cluster = Cluster::new();
    let [leader, standby] = ["m1", "m2"].map(|name| Caller::of(&guarded(&cluster, name, &[])));
    let admin = leader.holding(ADMIN);
    let sign_in = |token: &str| leader.post("/v1/session", json!({"token": token}));
    assert_eq!(sign_in("wrong").status, 401);
    let refused = sign_in(&mint(&admin, "pool", "WORKER", &[]));
    assert_eq!((refused.status, refused.header("set-cookie")), (403, None));

    let answer = sign_in(&mint(&admin, "ann", "OPERATOR", &[]));
    let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"));
    let browser = standby.with("cookie", &format!("theme=dark; {cookie}"));
    let apply = json!({"jobs": [{"name": "job", "run": {"shell": "true"}}]});
    assert!(browser.refusal("Apply", apply.clone(), "permission_denied").contains("X-Duely-Csrf"));
    let console = browser.with("x-duely-csrf", "1");
    console.with("origin", "http://other.example").refusal(
        "Apply",
        apply.clone(),
        "permission_denied",
    );
    assert_eq!(admin.get("/v1/jobs/job").status, 404);
    console.ok("Apply", apply);
    assert_eq!(console.get("/v1/jobs/job").json()["author"], "ann");

    let signed_out = console.send("DELETE", "/v1/session", "");
    assert!(signed_out.header("set-cookie").unwrap().contains("=; Path=/; Max-Age=0"));
    admin.ok("RevokeToken", json!({"name": "ann"}));
    console.refusal("ListJobs", json!({}), "unauthenticated");
}

#[test]
fn no_secret_shows_in_logs_errors_metrics_exports_or_kafka() {
    let cluster = Cluster::new();
    let verbose = ["--log-level", "debug"];
    let masters = ["m1", "m2"].map(|name| guarded(&cluster, name, &verbose));
    let admin = Caller::of(&masters[1]).holding(ADMIN);
    let [pool, revoked] = ["pool", "old"].map(|name| mint(&admin, name, "WORKER", &[]));
    admin.ok("RevokeToken", json!({"name": "old"}));
    let password = "correct-horse-battery-staple";
    cluster.write("secrets/DB", password);
    let flags = ["--allow-shell", "--token", &pool, "--secrets-dir", "secrets"];
    let worker = cluster.worker("w1", &[&flags[..], &verbose].concat());
    let run = json!({"shell": "printenv DB > seen; env; echo $DB >&2; exit 1"});
    admin.ok("Apply", json!({"jobs": [{"name": "leaky", "secrets": ["DB"], "run": run}]}));
    let id = admin.submit("", "leaky");
    let mut shown = admin.wait_run("", &id, "FAILED").to_string();
    assert_eq!(cluster.lines("seen"), [password]);

    shown += &eventually("the whole log", PATIENCE, || {
        Some(admin.ok("GetLogs", json!({"id": id}))).filter(|logs| logs["finished"] == true)
    })
    .to_string();
    assert!(shown.contains("DUELY_RUN_ID"), "{shown}");
    for method in ["GetStatus", "ListTokens", "WhoAmI", "ListAudit", "ListWorkers", "ListAttempts"]
    {
        shown += &admin.ok(method, json!({})).to_string();
    }
    for refused in
        [admin.holding(&pool), admin.holding(&revoked), admin.with("authorization", ADMIN)]
    {
        shown += &refused.rpc("ListJobs", json!({})).body;
    }
    shown += &admin.post("/v1/session", json!({"token": revoked})).body;
    shown += &(admin.get("/metrics").body + &worker.get("/metrics").body);
    shown += &cluster.duely(&["export", "--token", ADMIN]).ok();
    shown += &cluster.etcdctl(&["get", "--prefix", &format!("/{}/", cluster.name())]).ok();
    for topic in ["journal.0", "results.0", "logs.0"] {
        shown +=
            &String::from_utf8_lossy(&cluster.kafka().consume(&cluster.topic(topic), 0).concat());
    }
    shown.extend(masters.iter().chain([&worker]).map(|node| node.log()));
    for secret in [ADMIN, &pool, &revoked, password] {
        let line = shown.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "{secret} shows");
    }
}

#[test]
fn a_namespace_that_is_made_again_has_none_of_the_old_tokens() {
    let cluster = Cluster::new();
    let admin = Caller::of(&guarded(&cluster, "m1", &[])).holding(ADMIN);
    for name in ["shop", "bank"] {
        admin.ok("PutNamespace", json!({"name": name}));
    }
    let only = admin.holding(&mint(&admin, "only", "OPERATOR", &["shop"]));
    let both = admin.holding(&mint(&admin, "both", "OPERATOR", &["shop", "bank"]));
    only.ok("ListJobs", json!({"namespace": "shop"}));

    let deleted = cluster.duely(&["namespace", "delete", "shop", "--token", ADMIN]);
    assert!(deleted.code == 0 && deleted.stderr.contains("token only"), "{deleted}");
    admin.ok("PutNamespace", json!({"name": "shop"}));
    only.refusal("ListJobs", json!({"namespace": "shop"}), "unauthenticated");
    both.refusal("ListJobs", json!({"namespace": "shop"}), "permission_denied");
    both.ok("ListJobs", json!({"namespace": "bank"}));
}
