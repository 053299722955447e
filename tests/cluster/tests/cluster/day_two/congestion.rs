//! An adaptive limit and a fixed one, each in front of a service that congests.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::json;

use crate::everyday::assert_has;
use crate::work::Work;

const CALL: Duration = Duration::from_millis(100);
const GAUGE: &str = r#"duely_adaptive_limit{namespace="default",limit="adaptive"}"#;

#[derive(Default)]
struct Service {
    capacity: AtomicUsize,
    busy: AtomicUsize,
    served: AtomicUsize,
    throttled: AtomicUsize,
}

impl Service {
    /// Applies a job that calls it under the limit of the same name, and gives it a backlog.
    fn start(cluster: &Cluster, name: &str) -> (Arc<Service>, Server) {
        let service = Arc::new(Service { capacity: 4.into(), ..<_>::default() });
        let shared = service.clone();
        let server = Server::start(move |_, _| shared.answer());
        let retry = json!({"attempts": 1000, "backoff": "100ms", "max_backoff": "100ms"});
        let run = json!({"http": {"url": server.url("/")}});
        cluster.jobs(&format!(
            "- {}",
            json!({"name": name, "limit": name, "retry": retry, "run": run})
        ));
        cluster.submit(name, vec![json!({}); 3000]);
        (service, server)
    }

    /// A call above the capacity takes as long as any other, and comes to nothing.
    fn answer(&self) -> Response {
        let capacity = self.capacity.load(SeqCst);
        let admit = |busy| (busy < capacity).then_some(busy + 1);
        let is_admitted = self.busy.fetch_update(SeqCst, SeqCst, admit).is_ok();
        std::thread::sleep(CALL);
        self.busy.fetch_sub(is_admitted.into(), SeqCst);
        let (count, status) =
            if is_admitted { (&self.served, 200) } else { (&self.throttled, 429) };
        count.fetch_add(1, SeqCst);
        Response::new(status, "")
    }

    fn throttled_share(&self) -> f64 {
        let (served, throttled) = (self.served.load(SeqCst), self.throttled.load(SeqCst));
        println!("{served} calls served, {throttled} throttled");
        throttled as f64 / (served + throttled) as f64
    }
}

#[test]
fn an_adaptive_limit_follows_a_capacity_that_changes() {
    let cluster = Cluster::new().staffed(2, 1, 64);
    cluster.duely(&["queue", "pause", "default"]).ok();
    cluster.duely(&["limit", "set", "adaptive", "24", "--adaptive", "--max", "24"]).ok();
    cluster.duely(&["limit", "set", "fixed", "24"]).ok();
    let [(adaptive, _first), (fixed, _second)] =
        ["adaptive", "fixed"].map(|name| Service::start(&cluster, name));
    cluster.duely(&["queue", "resume", "default"]).ok();

    let leader = cluster.leader();
    for (capacity, expected) in [(4, 1.0..=8.0), (16, 14.0..=24.0), (4, 1.0..=8.0)] {
        [&adaptive, &fixed].iter().for_each(|service| service.capacity.store(capacity, SeqCst));
        let (began, enough) = (Instant::now(), adaptive.served.load(SeqCst) + 25 * capacity);
        let mut values = Vec::new();
        eventually(&format!("the limit to come near {capacity}"), 2 * PATIENCE, || {
            values.extend(leader.metric(GAUGE).filter(|value| values.last() != Some(value)));
            let is_near = values.last().is_some_and(|value| expected.contains(value));
            (is_near && adaptive.served.load(SeqCst) >= enough)
                .then_some(())
                .ok_or(format!("{values:?}"))
        });
        println!("capacity {capacity}, for {:.1?}: {values:?}", began.elapsed());
    }
    let shares = [adaptive.throttled_share(), fixed.throttled_share()];
    println!("throttled: {shares:.2?}");
    // A slow machine thins the calls out, which flatters the fixed limit.
    assert!(shares[0] < shares[1] * 0.8, "{shares:?}");
    let why = cluster.wait_why("adaptive", "limit");
    assert_has(&why.to_string(), &["adapts from 1 to 24"]);

    cluster.duely(&["queue", "pause", "default"]).ok();
    let before = cluster.wait_row(&["limit", "list"], json!({"name": "adaptive", "running": 0}));
    assert_eq!(before["adaptive"], json!({"min": 1, "max": 24}));
    cluster.fail_over();
    cluster.wait_row(&["limit", "list"], before);
}

#[test]
fn a_shell_job_says_that_it_was_throttled_by_its_exit_code() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs("- {name: call, limit: api, run: {shell: exit $(cat code)}}");
    cluster.duely(&["limit", "set", "api", "8", "--adaptive", "--min", "2", "--max", "8"]).ok();
    for (code, value) in [("1", 8), ("75", 6)] {
        cluster.write("code", code);
        cluster.wait_state(&cluster.run("call", &[]), "failed");
        cluster.wait_row(&["limit", "list"], json!({"name": "api", "value": value}));
    }
    assert_has(&cluster.duely(&["limit", "list"]).ok(), &["ADAPTS", "2 to 8"]);
    for (flags, cause) in [
        (&["--adaptive"][..], "--max"),
        (&["4", "--max", "8"], "--adaptive"),
        (&["none", "--adaptive", "--max", "8"], "takes no --adaptive"),
    ] {
        assert_has(&cluster.duely(&[&["limit", "set", "api"], flags].concat()).fails(2), &[cause]);
    }
}
