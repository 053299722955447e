//! `status`, `why` and the commands' warnings give the true cause.

use duely_harness::{Cluster, PATIENCE, eventually, http, now_ms};
use serde_json::json;

use crate::everyday::{assert_has, duely, json, millis};
use crate::ticks::wait_past;
use crate::work::{Work, text};

#[test]
fn status_names_a_pause_and_a_name_that_nothing_uses_gets_a_warning() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(
        "
- {name: j, run: {handler: noop}, limit: 'cust/{c}', params: {c: a}, on_failure: {job: alert}}
- {name: alert, run: {handler: noop}}
",
    );
    assert_eq!(duely(&cluster, "queue pause default").stderr, "");
    cluster.run("j", &[]);
    let status = json(&cluster, "status");
    let finding = &status["findings"][0];
    assert_eq!((&status["health"], &finding["cause"]), (&json!("ok"), &json!("queue_paused")));
    assert_eq!(
        (&finding["subject_kind"], &finding["subject"]),
        (&json!("queue"), &json!("default"))
    );
    assert_has(&duely(&cluster, "status").ok(), &["Queue default is paused", "1 task"]);

    for (command, warning) in [
        ("limit set cust/* 2", "no job or run uses a limit"),
        ("queue pause defualt", "no job, run or worker uses a queue"),
        ("job delete alert", "follow-up of 1 job (j)"),
    ] {
        let output = duely(&cluster, command);
        assert_has(&output.stderr, &["warning: ", warning]);
        output.ok();
    }
}

#[test]
fn why_counts_who_is_ahead_and_a_lock_wait_outlasts_a_failover() {
    let cluster = Cluster::new().staffed(2, 1, 1);
    cluster.jobs(
        "
- {name: locked, lock: k, lock_timeout: 1h, run: {shell: sh span out - sh hold go}}
- {name: j, run: {handler: noop}}
",
    );
    // A starved worker can lose its lease, which passes the lock on. The last of these still waits.
    let locked = cluster.submit("locked", vec![json!({}); 8]);
    cluster.wait_starts("out", 1);
    let runs = cluster.submit("j", vec![json!({}); 30]);
    assert_has(text(&cluster.wait_why(&runs[29], "slots_full")["sentence"]), &["29 are ahead"]);

    let waiting_since = now_ms();
    wait_past(waiting_since + 2_000);
    cluster.fail_over();
    let least = (now_ms() - waiting_since) / 1000;
    let why = cluster.wait_why(&locked[7], "lock");
    let used = text(&why["sentence"]).split("has used ").nth(1).unwrap().split(' ').next().unwrap();
    // A wait of a minute or more is written with other units, and is long enough.
    assert!(used.trim_end_matches('s').parse().unwrap_or(i64::MAX) >= least, "{why}");
}

#[test]
fn a_queue_with_no_worker_has_its_backlog_as_its_lag_and_its_alerts_are_sent() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.hire("w1", 1, &[]);
    let server = http::Server::scripted([http::Response::new(200, "")]);
    cluster.jobs(&format!(
        "
- {{name: j, queue: empty, run: {{handler: noop}}}}
- {{name: brief, queue: empty, run: {{handler: noop}}, expires: 1s, on_failure: {{http: {{url: '{}'}}}}}}
",
        server.url("/alert")
    ));
    cluster.wait_workers(1);
    let runs = cluster.submit("j", vec![json!({}); 3]);
    let wait_lag = |lag: u64| {
        cluster.wait_row(&["queues"], json!({"name": "empty", "backlog": lag, "lag": lag}));
    };
    wait_lag(3);
    cluster.duely(&["mark", &runs[0], "succeeded"]).ok();
    wait_lag(2);
    cluster.run("brief", &[]);
    assert_eq!(server.wait_requests(1)[0].json()["state"], "missed");
    duely(&cluster, "cancel --job j --yes").ok();
    wait_lag(0);
    eventually("Kafka's own tool to agree", PATIENCE, || {
        let lags = cluster.kafka().group_lag(&cluster.topic("dispatch.default.empty"));
        if lags.values().all(|lag| *lag == Some(0)) { Ok(()) } else { Err(format!("{lags:?}")) }
    });
}

#[test]
fn large_results_arrive_or_name_their_limit_and_cancelled_shards_are_counted() {
    let cluster = Cluster::new().staffed(1, 1, 8);
    cluster.write("result", format!("\"{}\"", "x".repeat(40_000)));
    let pipeline = |name, shards| {
        format!(
            "
- name: {name}
  steps:
  - {{name: a, mode: sharded, shards: {shards}, run: {{shell: cp result $DUELY_RESULT_FILE}}}}
  - {{name: b, after: [a], run: {{shell: wc -c < $DUELY_INPUT_FILE >> size}}}}"
        )
    };
    let held = "\n- {name: held, mode: sharded, shards: 3, run: {shell: sh span out - sh hold go}}";
    cluster.jobs(&(pipeline("fits", 4) + &pipeline("over", 30) + held));
    cluster.wait_state(&cluster.run("fits", &[]), "succeeded");
    assert_eq!(cluster.lines("size"), [(4 * 40_003 + 7).to_string()]);
    let over = cluster.wait_state(&cluster.run("over", &[]), "failed");
    assert_has(text(&over["reason"]), &["step b", "limit of 1 MiB"]);

    let held = cluster.run("held", &[]);
    cluster.wait_starts("out", 3);
    cluster.duely(&["cancel", &held]).ok();
    eventually("the shards to stop", PATIENCE, || {
        let stage = cluster.duely_json(&["show", &held])["stages"][0].clone();
        if stage["cancelled"] == 3 { Ok(()) } else { Err(stage) }
    });
}

#[test]
fn a_lock_wait_is_counted_from_its_start_after_a_restart() {
    const TIMEOUT_MS: i64 = 10_000;
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(&format!(
        "
- {{name: patient, lock: k, run: {{shell: sh span out - sh hold go}}}}
- {{name: hasty, lock: k, lock_timeout: {TIMEOUT_MS}ms, run: {{handler: noop}}}}
"
    ));
    cluster.submit("patient", vec![json!({}); 8]);
    cluster.wait_starts("out", 1);
    let (hasty, since) = (cluster.run("hasty", &[]), now_ms());
    let master = cluster.leader();
    master.kill9();
    wait_past(since + TIMEOUT_MS);
    master.restart();
    cluster.leader();
    let leading = now_ms();
    let failed = cluster.wait_state(&hasty, "failed");
    assert_has(text(&failed["reason"]), &["not free within 10s"]);
    assert!(millis(&failed["ended"]) < leading + TIMEOUT_MS / 2, "{failed:#}");

    let least = (now_ms() - since) / 1000;
    let status = duely(&cluster, "status").stdout;
    let waited = status.split("has waited ").nth(1).and_then(|rest| rest.split('.').next());
    // A wait of a minute or more is written with other units, and is long enough.
    let waited = waited.expect(&status).trim_end_matches('s').parse().unwrap_or(i64::MAX);
    assert!(waited >= least, "{status}");
}

#[test]
fn status_warns_while_alerts_do_not_reach_their_webhook() {
    let server = http::Server::scripted([404, 200].map(|status| http::Response::new(status, "")));
    let cluster = Cluster::new();
    cluster.master("m1", &["--alert-webhook", &server.url("/s3cret"), "--alert-mute", "late"]);
    cluster.hire("w1", 1, &[]);
    cluster.jobs("- {name: a, run: {shell: exit 1}}\n- {name: b, run: {shell: exit 1}}");
    let wait_warning = |is_wanted: bool| {
        eventually("the warning to come or go", PATIENCE, || {
            let status = duely(&cluster, "status").stdout;
            assert!(!status.contains("s3cret"), "{status}");
            let is_shown = status.contains("--alert-webhook: it answered 404");
            if is_shown == is_wanted { Ok(()) } else { Err(status) }
        });
    };
    cluster.run("a", &[]);
    wait_warning(true);
    cluster.run("b", &[]);
    wait_warning(false);
}
