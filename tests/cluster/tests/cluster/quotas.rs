//! Quotas bind every way of making a run, and lose nothing that keeps to them.

use duely_client::v1::{self, submit_message::Kind};
use duely_harness::{Cluster, PATIENCE, eventually};
use prost::Message;
use serde_json::json;

use crate::everyday::{assert_has, duely, json, piped};
use crate::work::{Work, rows};

#[test]
fn a_backlog_on_the_submit_topic_and_a_large_request_are_slowed_and_all_run() {
    let cluster = Cluster::new().staffed(1, 1, 8);
    cluster.jobs("- {name: j, run: {handler: noop}}");
    duely(&cluster, "namespace set default --max-submit-rate 20").ok();
    cluster.submit("j", vec![json!({}); 21]);
    cluster.wait_runs("j", "succeeded", 21);

    let master = cluster.leader();
    master.term();
    master.wait();
    let kind = Some(Kind::Submit(v1::Submission { job: "j".into(), ..<_>::default() }));
    let message = v1::SubmitMessage { kind, ..<_>::default() }.encode_to_vec();
    cluster.kafka().produce(&cluster.topic("submit.0"), 0, &[&message[..]; 100]);
    master.restart();
    cluster.wait_runs("j", "succeeded", 121);
    assert_eq!(cluster.kafka().offsets(&cluster.topic("rejects.0"), 0), (0, 0));
}

#[test]
fn one_tenants_backlog_does_not_hold_up_anothers() {
    let cluster = Cluster::new().staffed(1, 1, 8);
    cluster.jobs("- {name: j, run: {handler: noop}}");
    duely(&cluster, "namespace create slow").ok();
    duely(&cluster, "namespace set slow --max-submit-rate 1").ok();
    piped(&cluster, "apply -f - --namespace slow", "{name: j, run: {handler: noop}}").ok();
    let message = |namespace: &str| {
        let kind = Some(Kind::Submit(v1::Submission { job: "j".into(), ..<_>::default() }));
        v1::SubmitMessage { kind, namespace: namespace.into() }.encode_to_vec()
    };
    let (kafka, topic) = (cluster.kafka(), cluster.topic("submit.0"));
    // At its rate, this backlog outlasts the test's patience many times over.
    kafka.produce(&topic, 0, &[&message("slow")[..]; 1_000]);
    kafka.produce(&topic, 0, &[&message("default")]);
    cluster.wait_runs("j", "succeeded", 1);
    assert_eq!(json(&cluster, "status --namespace slow")["pending_runs"], 1_000);
}

#[test]
fn follow_ups_that_double_stay_within_the_quota_and_end() {
    let cluster = Cluster::new().staffed(1, 1, 8);
    cluster.jobs(
        "
- {name: a, run: {handler: noop}, on_success: {job: b}, on_finish: {job: b}}
- {name: b, run: {handler: noop}, on_success: {job: a}, on_finish: {job: a}}
",
    );
    duely(&cluster, "namespace set default --max-pending-runs 10").ok();
    cluster.run("a", &[]);
    eventually("the chains to end", 2 * PATIENCE, || {
        let pending = json(&cluster, "status")["pending_runs"].as_u64().unwrap();
        assert!(pending <= 10, "{pending} runs are pending");
        if pending == 0 { Ok(()) } else { Err(pending) }
    });
    let skipped = json(&cluster, "runs --state skipped --limit 1");
    assert_has(&rows(&skipped)[0]["reason"].to_string(), &["quota of 10 pending runs"]);
}

#[test]
fn queues_and_bytes_have_quotas_with_defaults() {
    let cluster = Cluster::new();
    cluster.master("m1", &["--max-pending-bytes", "25KiB"]);
    cluster.jobs("- {name: j, run: {handler: noop}}");
    let job = |n| format!("- {{name: j{n}, queue: q{n}, run: {{handler: noop}}}}\n");
    cluster.write("many.yaml", (0..501).map(job).collect::<String>());
    assert_has(&duely(&cluster, "apply -f many.yaml").fails(1), &["502 queues", "quota of 500"]);
    duely(&cluster, "namespace set default --max-queues 502").ok();
    duely(&cluster, "apply -f many.yaml").ok();

    cluster.write("input", "1".repeat(10_000));
    let submit = "run j --input input";
    duely(&cluster, submit).ok();
    duely(&cluster, "namespace set default --max-pending-bytes 15000").ok();
    assert_has(&duely(&cluster, submit).fails(1), &["quota of 15000 pending bytes"]);
    duely(&cluster, "namespace set default --max-pending-bytes 0").ok();
    duely(&cluster, submit).ok();
    assert_has(&duely(&cluster, submit).fails(1), &["limit of 25600 pending bytes"]);
    assert_eq!(json(&cluster, "namespace list")[0]["max_queues"], 502);
}
