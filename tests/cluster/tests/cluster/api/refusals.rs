//! Requests from other sites, and oversized, slow and malformed ones.

use std::io::{Read, Write};
use std::net::TcpStream;

use duely_harness::{Cluster, Node, PATIENCE};
use serde_json::json;
use tonic::Code;

use super::caller::{Caller, text};

#[test]
fn other_hosts_and_origins_are_refused() {
    let cluster = Cluster::new();
    let flags = ["--allowed-host", "jobs.example", "--advertise", "localhost"];
    let master = cluster.master("m1", &flags);
    let api = Caller::of(master.wait_ready());
    api.leader();
    for path in ["/", "/v1/jobs", "/metrics"] {
        assert_eq!(api.with("host", "rebound.example").get(path).status, 403, "{path}");
        assert_eq!(api.with("host", "Jobs.Example:443").get(path).status, 200, "{path}");
    }
    let apply = json!({"jobs": [{"name": "planted", "run": {"shell": "true"}}]});
    for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
        api.with("origin", origin).refusal("Apply", apply.clone(), "permission_denied");
    }
    // These are the types that a form can send.
    for kind in ["text/plain", "application/x-www-form-urlencoded"] {
        let form = api.with("content-type", kind);
        assert_eq!(form.rpc("Apply", apply.clone()).status, 415);
        let grpc = form.send("POST", "/duely.v1.Scheduler/CancelMany", [0; 5]);
        assert_eq!(grpc.header("grpc-status"), Some("3"));
    }
    assert_eq!(api.get("/v1/jobs/planted").status, 404);
    api.with("origin", &master.url("")).ok("Apply", apply);

    for path in ["/", "/v1/jobs", "/absent"] {
        let answer = api.get(path);
        let policy = answer.header("content-security-policy").unwrap();
        assert!(
            policy.starts_with("default-src 'self';") && !policy.contains("unsafe"),
            "{policy}"
        );
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
        assert_eq!(answer.header("access-control-allow-origin"), None);
    }
    assert_eq!(api.get("/v1/jobs").header("cache-control"), Some("no-store"));
}

/// Sends these bytes and no more, and returns all that comes back until the master hangs up.
fn answer_to(master: &Node, bytes: impl AsRef<[u8]>) -> String {
    let mut stream = TcpStream::connect(master.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "it never hung up");
    }
    String::from_utf8_lossy(&answer).into()
}

fn head(path: &str, length: usize) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    )
}

#[test]
fn oversized_slow_and_malformed_requests_are_refused_and_harm_nothing() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    let api = Caller::of(master.wait_ready());
    api.leader();
    api.define("", "kept", "true");
    std::thread::scope(|scope| {
        let slow_body = scope.spawn(|| answer_to(&master, head("/v1/rpc/Apply", 100) + "{"));
        let slow_head = scope.spawn(|| answer_to(&master, "GET /v1/jobs HTTP/1.1\r\nhost: loc"));
        let silent = scope.spawn(|| answer_to(&master, ""));
        oversized(&master, &api);
        malformed(&master, &api);
        assert!(slow_body.join().unwrap().starts_with("HTTP/1.1 408"));
        assert!(!slow_head.join().unwrap().contains("200 OK"));
        assert_eq!(silent.join().unwrap(), "");
    });
    assert_eq!(api.get("/v1/jobs").json()["total"], "1");
    assert_eq!(api.get("/v1/runs").json()["runs"], json!([]));
    assert!(!master.log().contains("panicked"), "{}", master.log());
}

fn oversized(master: &Node, api: &Caller) {
    // No body follows, so the refusal rests on the declared length alone.
    for (path, length) in [
        ("/v1/rpc/Apply", 65 << 20),
        ("/v1/runs/r-1/signals", 33 << 20),
        ("/v1/attempts/complete", 33 << 20),
        ("/v1/attempts/heartbeat", 2 << 20),
    ] {
        let answer = answer_to(master, head(path, length));
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("limit of"), "{answer}");
    }
    let status = api.grpc::<()>("duely.v1.Scheduler/GetJob", "n".repeat(2 << 20)).unwrap_err();
    assert_eq!(status.code(), Code::OutOfRange, "{status}");
    let flood = format!(r#"{{"jobs": [{}{{}}]}}"#, "{},".repeat(300_000));
    assert_eq!(api.send("POST", "/v1/rpc/Apply", flood).status, 413);
    let answer = api.post("/v1/jobs/kept/runs", json!({"input": "i".repeat(8 << 20)})).json();
    assert!(text(&answer["message"]).contains("input: "), "{answer}");
    let long = api.refusal("GetJob", json!({"name": "n".repeat(500_000)}), "not_found");
    assert!(long.len() < 3_000);
}

fn malformed(master: &Node, api: &Caller) {
    assert!(answer_to(master, "NOT HTTP AT ALL\r\n\r\n").starts_with("HTTP/1.1 400"));
    let deep = format!(r#"{{"runs": {}"#, "[".repeat(100_000));
    for (body, cause) in [
        (&br#"{"runs": [{"job": "kept"}, {"job": 5}]}"#[..], "runs[1].job: invalid type"),
        (br#"{"runs": [{"job": "kept", "at": "noon"}]}"#, "runs[0].at: "),
        (br#"{"run": []}"#, "unknown field `run`"),
        (br#"{"runs": [{"job": "kept"}"#, "not JSON"),
        (b"{\"namespace\": \"\xff\"}", "not JSON"),
        (deep.as_bytes(), "runs[0]: "),
    ] {
        let answer = api.send("POST", "/v1/rpc/Submit", body);
        assert!(answer.status == 400 && answer.body.contains(cause), "{cause}: {}", answer.body);
    }
    for (path, status, cause) in [
        ("/v1/runs?limit=many", 400, "limit: "),
        ("/v1/runs?state=done", 400, "state: "),
        ("/v1/runs?stat=failed", 400, "stat: "),
        ("/v1/runs?page=%C3%A9", 400, "page: "),
        ("/v1/runs?namespace=absent", 404, "does not exist"),
        ("/v1/jobs/%FF", 400, "UTF-8"),
        ("/v1/rpc/ListJobs", 405, "does not take GET"),
        ("/v1/absent", 404, "not a route"),
    ] {
        let answer = api.get(path);
        assert!(
            answer.status == status && text(&answer.json()["message"]).contains(cause),
            "{answer:?}"
        );
    }
    api.refusal("Explode", json!({}), "unimplemented");
    let code = |path: &str, bytes: &[u8]| api.grpc::<()>(path, bytes.to_vec()).unwrap_err().code();
    assert_eq!(code("duely.v1.Scheduler/GetJob", b"\xff\xfe"), Code::InvalidArgument);
    assert_eq!(code("duely.v1.Scheduler/Explode", b""), Code::Unimplemented);
    assert_eq!(code("other.Service/Method", b""), Code::Unimplemented);
}
