//! Signed calls of webhooks. OpenSSL makes the signatures, and shares no code with the masters.

use duely_harness::http::Response;
use duely_harness::{Cluster, now_ms, output};
use serde_json::json;

use super::senders::{events, finding, send_across_failover, two_masters, wait_once_each};
use crate::api::caller::{Caller, text};
use crate::everyday::{assert_has, duely};
use crate::work::Work;

const KEY: &str = "a key of the test's own.";
/// That key, as Standard Webhooks writes a secret.
const STANDARD_SECRET: &str = "whsec_YSBrZXkgb2YgdGhlIHRlc3QncyBvd24u";
const JOBS: &str = "
- {name: push, trigger: {webhook: {scheme: github, secret: repository}}, run: {handler: noop}}
- {name: paid, trigger: {webhook: {scheme: standard, secret: payments}}, run: {handler: noop}}
- {name: plain, run: {handler: noop}}
";

/// Makes the directory for `--webhook-secrets`, with a folder for `default`.
fn secrets_dir(cluster: &Cluster) -> String {
    std::fs::create_dir_all(cluster.dir().join("hooks/default")).unwrap();
    cluster.dir().join("hooks").display().to_string()
}

/// The HMAC of a text, as the rest of OpenSSL's command line writes it.
fn sign(cluster: &Cluster, key: &str, text: &str, rest: &str) -> String {
    let mut command = cluster.command("/bin/sh");
    command.args(["-c", &format!("openssl dgst -sha256 -hmac \"$0\" {rest}"), key]);
    output(command, text.as_bytes()).ok().split_whitespace().next().unwrap().to_owned()
}

/// A caller with the headers that GitHub sends with this body.
fn github(cluster: &Cluster, api: &Caller, key: &str, delivery: &str, body: &str) -> Caller {
    api.with("x-hub-signature-256", &format!("sha256={}", sign(cluster, key, body, "-r")))
        .with("x-github-delivery", delivery)
        .with("x-github-event", "push")
}

fn standard(cluster: &Cluster, api: &Caller, id: &str, age: i64, body: &str) -> Response {
    let time = now_ms() / 1000 - age;
    let signed = format!("{id}.{time}.{body}");
    let signature = sign(cluster, KEY, &signed, "-binary | openssl base64 -A");
    api.with("webhook-id", id)
        .with("webhook-timestamp", &time.to_string())
        .with("webhook-signature", &format!("v1,b2xk v1,{signature}"))
        .send("POST", "/v1/hooks/default/paid", body)
}

#[test]
fn a_call_that_a_quota_refuses_fails_and_can_be_sent_again() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--webhook-secrets", &secrets_dir(&cluster)]);
    cluster.write("hooks/default/payments", STANDARD_SECRET);
    cluster.jobs(JOBS);
    duely(&cluster, "namespace set default --max-pending-runs 1").ok();
    let (blocker, api) = (cluster.run("plain", &[]), Caller::of(&master));
    assert_eq!(standard(&cluster, &api, "only", 0, "1").status, 429);
    duely(&cluster, &format!("cancel {blocker}")).ok();
    assert_eq!(standard(&cluster, &api, "only", 0, "1").status, 201);
}

#[test]
fn each_delivery_of_either_scheme_makes_its_run_once_across_a_failover() {
    let cluster = Cluster::new();
    let [leader, standby] = two_masters(&cluster, &["--webhook-secrets", &secrets_dir(&cluster)]);
    cluster.write("hooks/default/repository", format!("{KEY}\n"));
    cluster.write("hooks/default/payments", STANDARD_SECRET);
    cluster.jobs(JOBS);
    let api = Caller::of(&standby);
    send_across_failover(&leader, 0..32, |number| {
        let (id, body) = (format!("delivery-{}", number / 2), (number / 2).to_string());
        match number % 2 {
            0 => github(&cluster, &api, KEY, &id, &body).send(
                "POST",
                "/v1/hooks/default/push",
                &body,
            ),
            _ => standard(&cluster, &api, &id, 0, &body),
        }
    });
    for job in ["push", "paid"] {
        wait_once_each(&api, &format!("job={job}"), 0..16);
        assert_eq!(events(&api, &format!("job={job}"))[0]["source_id"], "delivery-15");
    }
}

#[test]
fn a_stranger_learns_nothing_and_a_secret_changes_with_no_restart() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--webhook-secrets", &secrets_dir(&cluster)]);
    cluster.write("hooks/default/payments", STANDARD_SECRET);
    cluster.jobs(JOBS);
    let api = Caller::of(&master);
    let push = |key: &str, path: &str, body: &str| {
        github(&cluster, &api, key, &format!("delivery-{body}"), body).send("POST", path, body)
    };
    let hook = "/v1/hooks/default/push";

    let without_secret = push(KEY, hook, "0");
    assert_eq!(without_secret.status, 401);
    assert_has(&without_secret.body, &["signature"]);
    assert_has(
        &finding(&api, "default", "webhook_secret").unwrap(),
        &["push", "default/repository"],
    );
    cluster.write("hooks/default/repository", KEY);
    assert_eq!(finding(&api, "default", "webhook_secret"), None);
    for refused in [
        push("another key", hook, "0"),
        api.post(hook, json!(0)),
        github(&cluster, &api, KEY, "changed", "0").send("POST", hook, "1"),
        push(KEY, "/v1/hooks/default/paid", "0"),
        push(KEY, "/v1/hooks/default/plain", "0"),
        push(KEY, "/v1/hooks/default/absent", "0"),
        push(KEY, "/v1/hooks/absent/push", "0"),
    ] {
        assert_eq!((refused.status, &refused.body), (401, &without_secret.body));
    }
    let old = standard(&cluster, &api, "old", 3_600, "0");
    assert!(old.status == 401 && old.body.contains("webhook-timestamp"), "{old:?}");
    assert_eq!(master.metric("duely_refused_webhooks_total"), Some(9.0));

    let ping = github(&cluster, &api, KEY, "ping", "{}").with("x-github-event", "ping");
    assert_eq!(ping.send("POST", hook, "{}").status, 200);
    assert!(events(&api, "").is_empty());

    assert_eq!(push(KEY, hook, "0").status, 201);
    cluster.write("hooks/default/repository", format!("{KEY}\nthe new key\n"));
    assert_eq!([push(KEY, hook, "1").status, push("the new key", hook, "2").status], [201; 2]);
    cluster.write("hooks/default/repository", "the new key");
    assert_eq!(push(KEY, hook, "9").status, 401);

    let form = github(&cluster, &api, "the new key", "form", "payload=%33");
    let form = form.with("content-type", "application/x-www-form-urlencoded");
    assert_eq!(form.send("POST", hook, "payload=%33").status, 201);
    let unreadable = push("the new key", hook, "<xml/>").json();
    assert_has(&text(&unreadable["event"]["error"]), &["JSON"]);
    assert_eq!(events(&api, "job=push&failed=true")[0]["data"], "<xml/>");
    wait_once_each(&api, "job=push", 0..4);

    let journal = cluster.kafka().consume(&cluster.topic("journal.0"), 0).concat();
    let stored = String::from_utf8_lossy(&journal).into_owned() + &master.log();
    assert!([KEY, "the new key", STANDARD_SECRET].iter().all(|key| !stored.contains(key)));
}
