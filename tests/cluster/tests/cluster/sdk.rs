//! A worker built on the Rust SDK.

use duely_harness::{Cluster, PATIENCE, binary, eventually};
use serde_json::json;

use crate::work::{Work, text};

#[test]
fn a_handler_shows_progress_resumes_from_its_checkpoint_and_hears_a_cancel() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    let worker = cluster.worker_from(cluster.command(binary("example-worker")), "w1", &[]);
    cluster.jobs("- {name: review, retry: {attempts: 3}, lost_after: 8s, run: {handler: review}}");
    let runs =
        cluster.submit("review", [json!({"input": {"documents": 10_000}}), json!({"input": [[]]})]);
    let refused = cluster.wait_state(&runs[1], "failed");
    assert!(text(&refused["reason"]).contains("not what the handler takes"), "{refused}");
    assert_eq!(refused["attempt_count"], 1);

    let wait_progress = |attempt: usize| {
        eventually("progress", PATIENCE, || {
            let run = cluster.try_json(&["show", &runs[0]])?;
            let fraction = run["attempts"][attempt]["progress"]["fraction"].as_f64();
            fraction.filter(|fraction| *fraction > 0.0005).ok_or(run.to_string())
        })
    };
    wait_progress(0);
    worker.restart();
    wait_progress(1);
    cluster.duely(&["cancel", &runs[0]]).ok();
    let log = eventually("the handler's last words", PATIENCE, || {
        let log = cluster.duely(&["logs", &runs[0], "--attempt", "2"]).ok();
        if log.contains("stopped before document") { Ok(log) } else { Err(log) }
    });
    assert!(log.contains("main starts after") && !log.contains("after 0 of"), "{log}");
}
