//! The outcome's fields in an HTTP follow-up.

use duely_harness::Cluster;
use duely_harness::http::{Response, Server};

#[test]
fn the_outcome_is_filled_into_the_url_the_headers_and_the_body() {
    let hook = Server::scripted([Response::new(200, "")]);
    let broken = Server::scripted([Response::new(400, r#"no "x" & y"#)]);
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.worker("w1", &[]);
    let job = r#"
name: nightly
run: {http: {url: "BROKEN"}}
on_failure:
  http:
    url: "HOOK/${job}?why=${reason}"
    headers: {X-Run: "${run} ${state}"}
    body: {text: "${job} failed: ${reason}"}
"#;
    cluster.apply(&job.replace("BROKEN", &broken.url("/")).replace("HOOK", &hook.url("")));
    let run = cluster.run("nightly", &[]);
    let reason = cluster.wait_state(&run, "failed")["reason"].as_str().unwrap().to_owned();
    assert!(reason.contains(r#"no "x" & y"#), "{reason}");

    let request = &hook.wait_requests(1)[0];
    assert_eq!(request.json()["text"], format!("nightly failed: {reason}"));
    assert_eq!(request.header("x-run"), Some(&*format!("{run} failed")));
    let path = &request.path;
    assert!(path.starts_with("/nightly?why=") && path.contains("no%20%22x%22%20%26%20y"), "{path}");
}
