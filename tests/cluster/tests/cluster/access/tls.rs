//! TLS on the API, on forwarding and on the link.

use duely_harness::{Certificates, Cluster, Node, PATIENCE, eventually, http, output};

use super::ADMIN;

#[test]
fn tls_covers_the_api_forwarding_and_the_link() {
    let (cluster, own, foreign) =
        (Cluster::new(), Certificates::generate(), Certificates::generate());
    cluster.set_env("DUELY_ADMIN_TOKEN", ADMIN);
    cluster.set_env("DUELY_TOKEN", ADMIN);
    cluster.set_env("DUELY_TLS_CA", &own.ca());
    let master = |name, ca: &str| {
        cluster.master(name, &["--tls-cert", &own.cert(), "--tls-key", &own.key(), "--tls-ca", ca])
    };
    let leader = master("m1", &own.ca());
    assert_eq!(cluster.leader().name(), "m1");
    let (standby, distrustful) = (master("m2", &own.ca()), master("m3", &foreign.ca()));

    // Unlike the `duely` command, curl stays with the master that it is given.
    let curl = |master: &Node, path: &str, extra: &[&str]| {
        let mut curl = cluster.command("curl");
        curl.args(["-sSi", "--noproxy", "*", "--cacert", &own.ca(), "--oauth2-bearer", ADMIN]);
        curl.arg(format!("https://{}{path}", master.address())).args(extra);
        output(curl, b"").stdout
    };
    let await_answer = |master: &Node, path: &str, part: &str| {
        eventually(part, PATIENCE, || {
            let answer = curl(master, path, &[]);
            if answer.contains(part) { Ok(answer) } else { Err(answer) }
        })
    };
    cluster.apply("{name: hello, run: {shell: echo $DUELY_WORKER >> out}}");
    let forwarded = await_answer(&standby, "/v1/jobs", "\"hello\"");
    assert!(forwarded.contains("strict-transport-security"), "{forwarded}");
    await_answer(&distrustful, "/v1/health", "certificate");
    let body = format!(r#"{{"token": "{ADMIN}"}}"#);
    let signed_in =
        curl(&leader, "/v1/session", &["-H", "content-type: application/json", "-d", &body]);
    assert!(signed_in.contains("SameSite=Strict; Secure"), "{signed_in}");

    assert!(!http::get(&leader.url("/healthz")).is_ok_and(|answer| answer.status == 200));
    let id = cluster.run("hello", &[]);
    cluster
        .worker("doubter", &["--allow-shell", "--tls-ca", &foreign.ca()])
        .wait_log("certificate");
    cluster.worker("w1", &["--allow-shell"]);
    cluster.wait_state(&id, "succeeded");
    assert_eq!(cluster.lines("out"), ["w1"]);
}
