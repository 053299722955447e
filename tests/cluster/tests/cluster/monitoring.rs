//! Metrics and webhook alerts.

use std::collections::BTreeSet;

use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, PATIENCE, binary, eventually, output, repository};

const GATE: &str = "{shell: 'until test -e open; do sleep 0.1; done'}";

/// The words of a file that have the form of one of our metrics.
fn metrics_named_in(file: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(repository().join(file)).unwrap();
    let ours = |word: &&str| ["duely_", "kafka_", "process_"].iter().any(|it| word.starts_with(it));
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(ours).map(String::from).collect()
}

#[test]
fn every_metric_that_the_rules_the_dashboard_and_the_manual_name_is_exported() {
    let cluster = Cluster::new();
    let nodes = [
        cluster.master("m1", &["--finished-topic"]),
        cluster.worker("w1", &["--handler-slots", "http=1"]),
    ];
    cluster.apply("{name: unlabelled, run: {handler: noop}}");
    cluster.duely(&["limit", "set", "api", "--adaptive", "--min", "1", "--max", "4"]).ok();
    cluster.wait_state(&cluster.run("unlabelled", &[]), "succeeded");
    let topic = cluster.topic("orders");
    cluster.duely(&["namespace", "set", "default", "--kafka-topics", &topic]).ok();
    let trigger = format!("trigger: {{kafka: {{topic: {topic}}}}}");
    cluster.apply(&format!("{{name: unlabelled, {trigger}, run: {{handler: noop}}}}"));
    eventually("the topic's metrics", PATIENCE, || nodes[0].metric("duely_trigger_lag"));

    let text = nodes.map(|node| node.get("/metrics").body).concat();
    assert!(!text.contains("unlabelled"), "a job's name is a label:\n{text}");
    // The manual names a histogram without a suffix, as its TYPE line does.
    let lines = text.lines().map(|line| line.strip_prefix("# TYPE ").unwrap_or(line));
    let exported: BTreeSet<_> = lines.filter_map(|line| line.split(['{', ' ']).next()).collect();
    for file in
        ["deploy/monitoring/alerts.yml", "deploy/monitoring/dashboard.json", "docs/monitoring.md"]
    {
        let named = metrics_named_in(file);
        assert!(named.len() > 10, "{file} names only {named:?}");
        let missing = Vec::from_iter(named.iter().filter(|name| !exported.contains(&name[..])));
        assert!(missing.is_empty(), "{file} names {missing:?}, and these are exported:\n{text}");
    }
}

#[test]
fn the_leader_alone_reports_demand_and_outcomes() {
    let cluster = Cluster::new();
    let masters = [cluster.master("m1", &[]), cluster.master("m2", &[])];
    cluster.worker("w1", &["--allow-shell", "--slots", "2"]);
    cluster.apply(&format!("{{name: gate, run: {GATE}}}"));
    (0..5).for_each(|_| drop(cluster.run("gate", &[])));

    let expect = |series: &str, value: f64| {
        eventually(&format!("{series} to add up to {value}"), PATIENCE, || {
            let sum: f64 = masters.iter().filter_map(|master| master.metric(series)).sum();
            if sum == value { Ok(()) } else { Err(sum) }
        });
    };
    expect("duely_leader", 1.0);
    expect("duely_queue_running", 2.0);
    expect("duely_queue_backlog", 3.0);
    expect(r#"duely_queue_demand{namespace="default",queue="default"}"#, 2.5);

    cluster.write("open", "");
    expect("duely_queue_demand", 0.0);
    expect(r#"duely_runs_total{namespace="default",queue="default",state="succeeded"}"#, 5.0);
    expect("duely_lateness_seconds_count", 5.0);

    cluster.kafka().produce(&cluster.topic("logs.0"), 0, &[b"\xff not a log"]);
    expect(r#"duely_corrupt_messages_total{partition="0",topic="logs"}"#, 2.0);
}

/// What the webhook has accepted, as `status alert subject`.
fn notices(server: &Server, refused: usize) -> Vec<String> {
    let bodies = server.requests().into_iter().skip(refused).map(|request| request.json());
    let notice = |body: serde_json::Value| {
        let fields = ["status", "alert", "job", "queue"].map(|field| body[field].as_str());
        Vec::from_iter(fields.into_iter().flatten()).join(" ")
    };
    bodies.map(notice).collect()
}

fn wait_for(server: &Server, refused: usize, notice: &str) {
    eventually(notice, PATIENCE, || {
        let all = notices(server, refused);
        if all.iter().any(|it| it == notice) { Ok(()) } else { Err(format!("{all:?}")) }
    });
}

#[test]
fn each_alert_fires_once_and_recovers() {
    let server = Server::scripted([Response::new(503, ""), Response::new(200, "")]);
    let url = server.url("/hook/s3cret");
    let mut flags = vec!["--alert-webhook", &url];
    for flag in
        ["--alert-late", "--alert-long-running", "--alert-no-worker", "--alert-resolve-after"]
    {
        flags.extend([flag, "3s"]);
    }
    let cluster = Cluster::new();
    let masters = [cluster.master("m1", &flags), cluster.master("m2", &flags)];
    cluster.worker("w1", &["--allow-shell"]);
    cluster.worker("w2", &["--allow-shell", "--queue", "narrow", "--slots", "1"]);
    cluster.apply(&format!(
        "- {{name: flaky, run: {{shell: test -e open}}}}
- {{name: hog, queue: narrow, run: {GATE}}}
- {{name: patient, queue: narrow, run: {{handler: noop}}}}
- {{name: urgent, queue: narrow, expires: 5s, run: {{handler: noop}}}}
- {{name: stranded, queue: nowhere, run: {{handler: noop}}}}"
    ));
    eventually("both workers", PATIENCE, || cluster.duely_json(&["workers"])[1].is_object());
    let failed = [(); 3].map(|()| cluster.run("flaky", &[]));
    cluster.wait_state(&cluster.run("hog", &[]), "running");
    let [patient, _, stranded] = ["patient", "urgent", "stranded"].map(|job| cluster.run(job, &[]));

    let alerts = [
        "run_failed flaky",
        "long_running hog",
        "late narrow",
        "run_missed urgent",
        "no_worker nowhere",
    ];
    alerts.iter().for_each(|alert| wait_for(&server, 1, &format!("firing {alert}")));
    failed.iter().for_each(|run| drop(cluster.wait_state(run, "failed")));

    cluster.write("open", "");
    cluster.duely(&["cancel", &stranded]).ok();
    cluster.wait_state(&patient, "succeeded");
    cluster.run("flaky", &[]);
    cluster.apply("{name: urgent, run: {handler: noop}}");
    cluster.run("urgent", &[]);
    alerts.iter().for_each(|alert| wait_for(&server, 1, &format!("resolved {alert}")));

    let all = notices(&server, 1);
    for alert in alerts {
        let told = Vec::from_iter(all.iter().filter_map(|notice| notice.strip_suffix(alert)));
        assert_eq!(told, ["firing ", "resolved "], "{alert} in {all:?}");
    }
    let requests = server.requests();
    assert_eq!(requests[0].body, requests[1].body, "the refused notice is sent again");
    let status = cluster.duely(&["status"]).ok();
    assert!(masters.iter().map(|it| it.log()).chain([status]).all(|text| !text.contains("s3cret")));
}

#[test]
fn a_new_leader_sends_the_recovery_of_a_job_and_not_its_failure_again() {
    let server = Server::scripted([Response::new(204, "")]);
    let url = server.url("/");
    let flags = ["--alert-webhook", &url, "--alert-resolve-after", "0", "--alert-mute", "late"];
    let cluster = Cluster::new();
    for name in ["m1", "m2"] {
        cluster.master(name, &flags).wait_ready();
    }
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply("{name: flaky, run: {shell: test -e open}}");
    cluster.run("flaky", &[]);
    wait_for(&server, 0, "firing run_failed flaky");

    cluster.leader().kill9();
    cluster.leader();
    cluster.wait_state(&cluster.run("flaky", &[]), "failed");
    cluster.write("open", "");
    cluster.run("flaky", &[]);
    wait_for(&server, 0, "resolved run_failed flaky");
    assert_eq!(notices(&server, 0), ["firing run_failed flaky", "resolved run_failed flaky"]);
}

#[test]
fn a_bad_webhook_is_refused_without_being_repeated() {
    let cluster = Cluster::embedded();
    let mut master = cluster.command(binary("duely-master"));
    master.args(["--alert-webhook", "127.0.0.1/s3cret"]);
    let error = output(master, b"").fails(2);
    assert!(
        error.contains("--alert-webhook: expected a URL") && !error.contains("s3cret"),
        "{error}"
    );
}
