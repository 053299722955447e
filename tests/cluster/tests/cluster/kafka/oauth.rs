//! SASL/OAUTHBEARER, against a broker that takes unsigned tokens and checks their expiry.

use duely_harness::Cluster;
use duely_harness::http::{Response, Server};

use super::{run_a_job, wait_finding, wait_unready};

/// Unsigned JWTs for the subject `duely`, which expire in 2100 and in 2001.
const TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJkdWVseSIsImV4cCI6NDEwMjQ0NDgwMH0.";
const EXPIRED: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJkdWVseSIsImV4cCI6MTAwMDAwMDAwMH0.";
const BASIC: &str = "Basic ZHVlbHk6aHVudGVyMg==";

pub fn oidc_signs_in(cluster: &Cluster) {
    let issuer = Server::start(|_, request| match request.header("authorization") {
        Some(BASIC) => Response::new(200, &format!(r#"{{"access_token": "{TOKEN}"}}"#))
            .with_header("content-type", "application/json"),
        _ => Response::new(401, r#"{"error": "invalid_client"}"#),
    });
    let options = |secret: &str| {
        format!(
            "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.client.id=duely\n\
             sasl.oauthbearer.client.secret={secret}\nsasl.oauthbearer.token.endpoint.url={}",
            issuer.url("/token")
        )
    };
    cluster.set_env("no_proxy", "127.0.0.1");
    let master = cluster.master("m1", &["--kafka-option", &options("wrong")]);
    wait_unready(&master, &["OAUTHBEARER token", "invalid_client"]);

    let master = cluster.master("m1", &["--kafka-option", &options("hunter2")]);
    run_a_job(cluster, &["--kafka-option", &options("hunter2")]);
    assert!(!master.log().contains("hunter2") && !master.log().contains(TOKEN));
}

pub fn a_token_command_signs_in(cluster: &Cluster) {
    let flags = ["--kafka-token-command", "cat token && echo 2"];
    let master = cluster.master("m1", &flags);
    wait_unready(&master, &["--kafka-token-command failed", "cat: token"]);
    cluster.write("token", format!("{EXPIRED}\n"));
    wait_unready(&master, &["refused the sign-in"]);
    // The clients that were refused get the next token too.
    cluster.write("token", format!("{TOKEN}\n"));
    run_a_job(cluster, &flags);

    std::fs::remove_file(cluster.dir().join("token")).unwrap();
    wait_finding(cluster, "warning", &["--kafka-token-command failed"]);
    cluster.wait_state(&cluster.run("hello", &[]), "succeeded");
    assert!(!master.log().contains(TOKEN) && !master.log().contains(EXPIRED));
}
