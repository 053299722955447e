//! The export of spans to a collector that wants a key, has a private CA, and is not always well.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use duely_harness::{Certificates, Cluster, PATIENCE, eventually};
use duely_service::Listener;
use serde_json::Value;
use tokio::runtime::Runtime;

const KEY: &str = "Bearer open,sesame";
/// The status, `Retry-After` and body of each answer in turn. Then come successes.
const SCRIPT: [(u16, &str, &str); 5] = [
    (429, "2", ""),
    (503, "soon", ""),
    (200, "", "{}"),
    (400, "", "your key is Bearer open,sesame"),
    (200, "", r#"{"partialSuccess": {"rejectedSpans": "1"}}"#),
];

/// When each request came, and the run of its first span.
type Seen = Arc<Mutex<Vec<(Instant, String)>>>;

fn collector(runtime: &Runtime, certificates: &Certificates) -> (String, Seen) {
    let seen = Seen::default();
    let record = seen.clone();
    let answer = async move |headers: HeaderMap, body: String| {
        assert_eq!(headers["authorization"], KEY);
        assert_eq!(headers["x-team"], "a");
        let body: Value = serde_json::from_str(&body).unwrap();
        let span = &body["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
        let run = span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == "duely.run");
        let mut seen = record.lock().unwrap();
        let (status, wait, body) = SCRIPT.get(seen.len()).copied().unwrap_or((200, "", ""));
        seen.push((Instant::now(), run.unwrap()["value"]["stringValue"].as_str().unwrap().into()));
        (StatusCode::from_u16(status).unwrap(), [("retry-after", wait)], body)
    };
    let listener = runtime.block_on(Listener::bind("127.0.0.1:0")).unwrap();
    let (cert, key) = (certificates.cert(), certificates.key());
    let listener = listener.with_tls(Path::new(&cert), Path::new(&key)).unwrap();
    let url = format!("https://{}", listener.local_addr());
    runtime.spawn(listener.serve(Router::new().route("/v1/traces", post(answer)), <_>::default()));
    (url, seen)
}

#[test]
fn spans_go_over_tls_with_headers_and_only_passing_refusals_are_retried() {
    let (runtime, certificates) = (Runtime::new().unwrap(), Certificates::generate());
    let (url, seen) = collector(&runtime, &certificates);
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.apply("{name: job, run: {handler: noop}}");
    cluster.set_env("DUELY_LOG_LEVEL", "debug");
    cluster.set_env("DUELY_OTLP_HEADER", "Authorization=Bearer%20open%2Csesame,x-team=a");

    let stranger = Certificates::generate();
    let doubting = cluster.worker("w1", &["--otlp-endpoint", &url, "--otlp-ca", &stranger.ca()]);
    cluster.run("job", &[]);
    doubting.wait_log("invalid peer certificate");
    doubting.term();
    doubting.wait();
    assert!(doubting.log().contains("dropped spans") && seen.lock().unwrap().is_empty());

    let worker = cluster.worker("w2", &["--otlp-endpoint", &url, "--otlp-ca", &certificates.ca()]);
    let runs = [3, 4, 5, 6].map(|requests| {
        let run = cluster.run("job", &[]);
        let count = || Some(seen.lock().unwrap().len());
        eventually("an export", PATIENCE, || count().filter(|it| *it >= requests).ok_or("too few"));
        run
    });
    let (times, sent): (Vec<_>, Vec<_>) = seen.lock().unwrap().iter().cloned().unzip();
    assert_eq!(sent, [0, 0, 0, 1, 2, 3].map(|index| runs[index].clone()));
    assert!(times[1] - times[0] >= Duration::from_secs(2), "Retry-After was not heeded");
    assert!(times[2] - times[1] >= Duration::from_secs(1), "the backoff did not grow");
    assert_eq!(worker.metric("duely_worker_dropped_spans_total"), Some(2.0));
    let log = worker.log();
    assert!(
        log.contains("dropped spans") && log.contains("400") && !log.contains("sesame"),
        "{log}"
    );
}
