//! HTTP jobs, against loopback servers.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use duely_harness::http::{self, Request, Response, Server};
use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::handlers::{endings, started, wait_log};

const RETRY: &str = "retry: {attempts: 3, backoff: 10ms}";

fn apply(cluster: &Cluster, http: Value, fields: &str) {
    cluster.apply(&format!("name: job\nrun: {{http: {http}}}\n{fields}"));
}

/// Calls a URL that the job's request named, with its token.
fn call_back(request: &Request, url: &str, mut body: Value) -> u16 {
    body["token"] = request.header("duely-token").unwrap().into();
    http::post(request.header(url).unwrap(), &body.to_string()).unwrap().status
}

#[test]
fn a_400_fails_at_once() {
    let (server, (cluster, _)) =
        (Server::scripted([Response::new(400, "no such order")]), started(&[]));
    apply(&cluster, json!({"url": server.url("/")}), RETRY);
    let run = cluster.wait_state(&cluster.run("job", &[]), "failed");
    assert_eq!(run["attempts"][0]["error"], "HTTP 400 Bad Request: no such order");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_503_is_retried_under_one_key_and_no_sooner_than_it_asks() {
    let times = std::sync::Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let server = Server::start(move |index, _| {
        seen.lock().unwrap().push(Instant::now());
        match index {
            0 => Response::new(503, ""),
            1 => Response::new(503, "").with_header("Retry-After", "2"),
            _ => Response::new(204, ""),
        }
    });
    let (cluster, _) = started(&[]);
    apply(&cluster, json!({"url": server.url("/")}), RETRY);
    let run = cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    assert_eq!(endings(&run), ["failed", "failed", "succeeded"]);
    let requests = server.requests();
    let all = |name| requests.iter().map(|r| r.header(name).unwrap()).collect::<Vec<_>>();
    assert_eq!(all("duely-attempt"), ["1", "2", "3"]);
    assert_eq!(all("idempotency-key"), [all("idempotency-key")[0]; 3]);
    let times = times.lock().unwrap();
    assert!(times[2] - times[1] >= Duration::from_secs(2));
}

#[test]
fn an_endless_body_ends_at_the_cap_and_a_silent_service_at_the_timeout() {
    let server = Server::start(|_, request| match request.path.as_str() {
        "/endless" => Response::new(200, "more ").endless(),
        _ => Response::new(200, "").after(PATIENCE),
    });
    let (cluster, _) = started(&[]);
    apply(&cluster, json!({"url": server.url("/endless")}), "");
    let run = cluster.run("job", &[]);
    assert_eq!(cluster.wait_state(&run, "succeeded")["attempts"][0]["log_cut"], true);
    wait_log(&cluster, &run, "the response was not read past 8 MiB");

    apply(&cluster, json!({"url": server.url("/silent")}), "timeout: 500ms");
    assert_eq!(endings(&cluster.wait_state(&cluster.run("job", &[]), "failed")), ["timed_out"]);
}

#[test]
fn secrets_fill_the_url_and_headers_and_proxy_variables_are_ignored() {
    let server = Server::start(|_, request| {
        Response::new(401, &format!("bad {}", request.header("authorization").unwrap_or_default()))
    });
    let (proxy, cluster) = (Server::scripted([Response::new(200, "")]), Cluster::new());
    cluster.master("m1", &[]);
    cluster.write("secrets/HOOK", server.url("/hook/abc\n"));
    cluster.write("secrets/KEY", "s3cr3t-key\n");
    let mut command = cluster.command(duely_harness::binary("duely-worker"));
    command.env("http_proxy", proxy.url("")).env_remove("no_proxy").env_remove("NO_PROXY");
    cluster.worker_from(command, "w1", &["--secrets-dir", "secrets"]);
    let headers = json!({"Authorization": "Bearer ${secret.KEY}"});
    let http = json!({"url": "${secret.HOOK}?order=${param.order}", "headers": headers});
    apply(&cluster, http, "secrets: [HOOK, KEY]");
    let run = cluster.wait_state(&cluster.run("job", &["--param", "order=1&admin=yes"]), "failed");
    assert_eq!(run["attempts"][0]["error"], "HTTP 401 Unauthorized: bad Bearer ***");
    assert_eq!(server.requests()[0].path, "/hook/abc?order=1%26admin%3Dyes");
    assert!(proxy.requests().is_empty());
}

#[test]
fn a_worker_offers_a_secret_whose_file_appears_while_it_runs() {
    let (server, cluster) = (Server::scripted([Response::new(200, "")]), Cluster::new());
    cluster.master("m1", &[]);
    cluster.write("secrets/OLD", "unused");
    cluster.worker("w1", &["--secrets-dir", "secrets"]);
    let http = json!({"url": server.url("/"), "headers": {"Key": "${secret.NEW}"}});
    apply(&cluster, http, "secrets: [NEW]");
    let run = cluster.run("job", &[]);
    eventually("the run to wait for its secret", PATIENCE, || {
        Some(cluster.duely(&["why", &run]).ok()).filter(|why| why.contains("the secrets NEW"))
    });
    // As Kubernetes does, so that the worker never sees an empty file.
    std::fs::rename(cluster.write("staged", "s3cr3t-key"), cluster.dir().join("secrets/NEW"))
        .unwrap();
    cluster.wait_state(&run, "succeeded");
    assert_eq!(server.requests()[0].header("key"), Some("s3cr3t-key"));
}

#[test]
fn the_allow_list_holds_for_redirects_and_follow_ups() {
    let outside = Server::scripted([Response::new(200, "")]);
    let inside =
        Server::scripted([Response::new(307, "").with_header("Location", &outside.url("/"))]);
    let (cluster, _) = started(&["--http-allow", "localhost"]);
    let follow_up = format!("on_failure: {{http: {{url: '{}'}}}}", outside.url("/"));
    apply(&cluster, json!({"url": inside.url("/").replace("127.0.0.1", "localhost")}), &follow_up);
    cluster.run("job", &[]);
    let failed = eventually("the run and its follow-up to fail", PATIENCE, || {
        let runs = cluster.duely_json(&["runs", "--state", "failed"]);
        if runs.as_array().unwrap().len() == 2 { Ok(runs) } else { Err(runs) }
    });
    for run in failed.as_array().unwrap() {
        assert!(run["reason"].as_str().unwrap().contains("--http-allow does not list it"), "{run}");
    }
    assert_eq!((inside.requests().len(), outside.requests().len()), (1, 0));
}

#[test]
fn an_asynchronous_job_needs_no_worker_and_completes_with_its_token() {
    let (server, (cluster, worker)) = (Server::scripted([Response::new(202, "")]), started(&[]));
    apply(&cluster, json!({"url": server.url("/"), "async": true}), "stall_timeout: 5m");
    let run = cluster.run("job", &[]);
    let request = &server.wait_requests(1)[0];
    worker.wait_log("accepted");
    worker.term();
    assert_eq!(worker.wait().code(), Some(0));

    let progress = json!({"fraction": 0.25, "message": "encoding"});
    assert_eq!(call_back(request, "duely-heartbeat-url", json!({"progress": progress})), 200);
    let shown = cluster.duely_json(&["show", &run]);
    assert_eq!((endings(&shown), &shown["attempts"][0]["progress"]), (vec!["running"], &progress));
    assert_eq!(call_back(request, "duely-callback-url", json!({"result": {"frames": 7}})), 200);
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], json!({"frames": 7}));
    assert_eq!(call_back(request, "duely-callback-url", json!({"error": "too late"})), 404);
}

#[test]
fn a_service_that_fails_or_falls_silent_is_asked_again_with_its_checkpoint() {
    // It completes before it has even answered 202, as a quick service may.
    let server = Server::start(|index, request| {
        match index {
            0 => {
                call_back(request, "duely-heartbeat-url", json!({"checkpoint": "frame-9"}));
                call_back(request, "duely-callback-url", json!({"error": "out of disk"}))
            }
            1 => 0,
            _ => call_back(request, "duely-callback-url", json!({})),
        };
        Response::new(202, "")
    });
    let (cluster, _) = started(&[]);
    let fields = format!("{RETRY}\nstall_timeout: 4s");
    apply(&cluster, json!({"url": server.url("/"), "async": true}), &fields);
    let run = cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    assert_eq!(endings(&run), ["failed", "lost", "succeeded"]);
    let requests = server.requests();
    assert_eq!(requests[2].json()["checkpoint"], "frame-9");
    assert_eq!(call_back(&requests[1], "duely-heartbeat-url", json!({})), 404);
}

#[test]
fn an_asynchronous_job_keeps_its_lock_until_it_is_cancelled() {
    let (server, (cluster, worker)) = (Server::scripted([Response::new(202, "")]), started(&[]));
    apply(&cluster, json!({"url": server.url("/"), "async": true}), "lock: k\nstall_timeout: 5m");
    let first = cluster.run("job", &[]);
    worker.wait_log("accepted");
    let second = cluster.run("job", &[]);
    let locks = format!("/{}/locks/", cluster.name());
    assert!(
        cluster.etcdctl(&["get", "--prefix", &locks]).ok().contains(&format!("{first} of job"))
    );

    cluster.duely(&["cancel", &first]).ok();
    let requests = server.wait_requests(2);
    assert_eq!(call_back(&requests[0], "duely-heartbeat-url", json!({})), 404);
    let token =
        |at: usize| requests[at].header("duely-fencing-token").unwrap().parse::<u64>().unwrap();
    assert!(token(1) > token(0));
    assert_eq!(call_back(&requests[1], "duely-callback-url", json!({})), 200);
    cluster.wait_state(&second, "succeeded");
    eventually("the lock's release", PATIENCE, || {
        cluster.etcdctl(&["get", "--prefix", &locks]).ok().is_empty()
    });
}

#[test]
fn a_redirect_may_be_raw_utf8_and_keeps_credentials_and_an_empty_body_has_a_length() {
    let server = Server::start(|index, request| match (index, request.header("host")) {
        (0, Some(host)) => {
            Response::new(307, "").with_header("Location", &format!("http://{host}/café"))
        }
        _ => Response::new(204, ""),
    });
    let (cluster, _) = started(&[]);
    let url = server.url("/").replace("://", "://ann:pw@");
    apply(&cluster, json!({"url": url, "body": ""}), "");
    cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    let moved = &server.requests()[1];
    assert_eq!(moved.path, "/caf%C3%A9");
    assert_eq!(moved.header("authorization"), Some("Basic YW5uOnB3"));
    assert_eq!(moved.header("content-length"), Some("0"));
}
