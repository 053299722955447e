//! Sessions, and each way in which a sign-in can fail. The console's tests have the browser's part.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::access::ADMIN;
use crate::access::provider::{CLIENT_SECRET, Provider, query};
use crate::api::caller::{Caller, column, text};
use crate::everyday::assert_has;

const ROLES: [&str; 4] = ["--oidc-role", "ops=operator", "--oidc-role", "leads=admin:shop"];

#[test]
fn a_session_is_begun_on_one_master_finished_on_another_and_names_the_person() {
    let (cluster, provider) = (Cluster::new(), Provider::start());
    let nodes = ["m1", "m2"].map(|name| provider.master(&cluster, name, &ROLES));
    let [leader, standby] = nodes.each_ref().map(Caller::of);
    let admin = standby.holding(ADMIN);
    let request = provider.begin(&leader, json!({"groups": ["ops", "leads", "x"]}), CLIENT_SECRET);
    let finished = standby.ok("FinishSignIn", request);
    assert_eq!(finished["session"]["groups"], json!(["leads", "ops"]));
    let ann = standby.holding(&text(&finished["secret"]));
    let bob = provider.sign_in(&standby, json!({"email": "bob@example.com", "groups": "ops"}));
    let bob = standby.holding(&bob);
    let under_way = provider.begin(&leader, json!({"groups": "ops"}), CLIENT_SECRET);

    nodes[0].term();
    eventually("m2 to lead", PATIENCE, || admin.leader() == "m2");
    standby.ok("FinishSignIn", under_way);
    // She is an admin, but not in this namespace.
    let steps = |role| json!([{"name": "ok", "approval": {"role": role, "not_submitter": true}}]);
    let jobs = json!([{"name": "a", "steps": steps("admin")}, {"name": "b", "steps": steps("")}]);
    ann.ok("Apply", json!({"jobs": jobs}));
    let [high, own] = [bob.submit("", "a"), ann.submit("", "b")];
    for (id, words) in [(&high, "needs the role admin"), (&own, "ann@example.com submitted")] {
        ann.wait_run("", id, "WAITING");
        assert_has(&ann.refusal("ApproveStep", json!({"id": id}), "permission_denied"), &[words]);
    }
    let step = bob.ok("ApproveStep", json!({"id": own}));
    assert_eq!(column(&step["decisions"], "actor"), ["bob@example.com"]);

    bob.ok("SignOut", json!({}));
    admin.ok("EndSessions", json!({"name": "ann@example.com"}));
    for person in [&ann, &bob] {
        assert_has(&person.refusal("WhoAmI", json!({}), "unauthenticated"), &["was ended at"]);
    }
    assert_eq!(admin.ok("ListTokens", json!({}))["sessions"], json!([]));
    let entries = &admin.ok("ListAudit", json!({"actor": "bob@example.com"}))["entries"];
    let actions = ["session.end", "run.approve", "run.submit", "session.begin"];
    assert_eq!(column(entries, "action"), actions);
}

#[test]
fn each_wrong_sign_in_is_told_what_was_wrong() {
    let (cluster, provider) = (Cluster::new(), Provider::start());
    let flags = [&ROLES[..], &["--session-lifetime", "1s"]].concat();
    let api = Caller::of(&provider.master(&cluster, "m1", &flags));
    for (claims, key, words) in [
        (json!({}), "another-key-than-the-provider-s-own", "Signature"),
        (json!({"nonce": "of another sign-in"}), CLIENT_SECRET, "nonce"),
        (json!({"aud": "another client"}), CLIENT_SECRET, "audience"),
        (json!({"iss": "https://other.example"}), CLIENT_SECRET, "issuer"),
        (json!({"exp": 1_000_000_000}), CLIENT_SECRET, "Expired"),
    ] {
        let request = provider.begin(&api, claims, key);
        assert_has(&api.refusal("FinishSignIn", request, "unauthenticated"), &[words]);
    }
    let request = provider.begin(&api, json!({"groups": ["sales"]}), CLIENT_SECRET);
    let refusal = api.refusal("FinishSignIn", request, "permission_denied");
    assert_eq!(refusal, "no group of ann@example.com maps to a role: the provider lists sales");

    // A browser that is led to the callback with a code that it did not ask for is not signed in.
    let url = api.get("/v1/login?moved=1").header("location").unwrap().to_owned();
    let code = provider.code(&url, json!({"groups": "ops"}), CLIENT_SECRET);
    let back = api.get(&format!("/v1/login/callback?code={code}&state={}", query(&url)["state"]));
    let cookie = back.header("set-cookie").unwrap().split(';').next().unwrap();
    let options = api.with("cookie", cookie).get("/v1/session").json();
    assert_has(&text(&options["refusal"]), &["did not begin in this browser"]);

    let ann = api.holding(&provider.sign_in(&api, json!({"groups": "ops"})));
    eventually("the session to expire", PATIENCE, || {
        ann.rpc("WhoAmI", json!({})).body.contains("the session of ann@example.com expired at 2")
    });
}

#[test]
fn a_provider_that_is_down_shows_in_status_and_stops_nothing_else() {
    let (cluster, provider) = (Cluster::new(), Provider::start());
    let api = Caller::of(&provider.master(&cluster, "m1", &ROLES));
    let [ann, lead] = ["ops", "leads"]
        .map(|group| api.holding(&provider.sign_in(&api, json!({"groups": group}))));
    provider.proxy.cut();
    cluster.node("m1").term();
    cluster.node("m1").wait();
    provider.master(&cluster, "m1", &ROLES[..2]);
    let is_shown = || {
        let status: Value = ann.ok("GetStatus", json!({}));
        column(&status["findings"], "cause").contains(&"identity_provider".into())
    };
    eventually("the warning", PATIENCE, is_shown);
    let refusal = api.refusal("BeginSignIn", json!({"loopback_port": 4000}), "failed_precondition");
    assert_has(&refusal, &["the identity provider at http://127.0.0.1", "cannot be used"]);
    assert_has(&lead.refusal("WhoAmI", json!({}), "unauthenticated"), &["to a role any more"]);
    provider.proxy.restore();
    eventually("the warning to go", PATIENCE, || !is_shown());
}

#[test]
fn a_master_with_wrong_flags_says_which_and_does_not_start() {
    let cluster = Cluster::embedded();
    let own = "--oidc-client-id duely --oidc-role a=admin --public-url http://localhost";
    for (flags, words) in [
        ("--oidc-issuer http://localhost".into(), "--public-url"),
        (format!("{own} --oidc-issuer http://id.example"), "it must use https"),
        (format!("{own} --oidc-issuer http://localhost --oidc-ca absent"), "--oidc-ca absent"),
        (format!("{own} --oidc-issuer http://localhost --oidc-role b=root"), "\"root\" is not"),
    ] {
        let server = cluster.serve(&Vec::from_iter(flags.split(' ')));
        assert!(!server.wait().success());
        assert_has(&server.log(), &[words]);
    }
}
