//! Four ways for jobs to be late, and whether `why`, `latency` and `status` name the cause.

use duely_harness::{Cluster, PATIENCE, binary, cached, eventually, now_ms, output};
use serde_json::Value;

/// Runs until the file `open` exists.
const GATE: &str = "{shell: 'until test -e open; do sleep 0.1; done'}";
/// Long enough to outweigh whatever a loaded machine adds to the other segments.
const INCIDENT_MS: i64 = 5_000;

/// A cluster whose one worker has already run something, so that its start makes nothing late.
fn warm(slots: &str) -> Cluster {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell", "--slots", slots]);
    warm_up(&cluster);
    cluster
}

fn warm_up(cluster: &Cluster) {
    cluster.apply("{name: warm-up, run: {handler: noop}}");
    let joined = || cluster.duely_json(&["workers"]).as_array().is_some_and(|all| !all.is_empty());
    eventually("the worker", PATIENCE, joined);
    cluster.wait_state(&cluster.run("warm-up", &[]), "succeeded");
}

/// Waits until `why` gives this cause, and returns its sentence.
fn why(cluster: &Cluster, subject: &str, cause: &str) -> String {
    eventually(&format!("why {subject} to be {cause}"), PATIENCE, || {
        let answer = cluster.try_json(&["why", subject])?;
        let sentence = answer["sentence"].as_str().filter(|_| answer["cause"] == cause);
        sentence.map(String::from).ok_or(answer.to_string())
    })
}

/// Waits until `status` is unhealthy and gives this cause first, and returns its sentence.
fn finding(cluster: &Cluster, cause: &str) -> String {
    eventually(&format!("status to find {cause}"), PATIENCE, || {
        let status = cluster.try_json(&["status"])?;
        let first = &status["findings"][0];
        let named = first["cause"] == cause && status["health"] != "ok";
        let sentence = first["sentence"].as_str().filter(|_| named);
        sentence.map(String::from).ok_or(status["findings"].to_string())
    })
}

/// Waits until `status` finds nothing wrong but the lateness that the incident left behind.
fn healthy(cluster: &Cluster) {
    eventually("health", PATIENCE, || {
        let findings = &cluster.try_json(&["status"])?["findings"];
        let over =
            findings.as_array().is_some_and(|all| all.iter().all(|it| it["cause"] == "late"));
        if over { Ok(()) } else { Err(findings.to_string()) }
    });
}

/// A row of `latency`, once it has an attempt.
fn latency(cluster: &Cluster, by: &str, name: &str) -> Value {
    eventually(&format!("the latency of {name}"), PATIENCE, || {
        let report = cluster.try_json(&["latency", "--by", by])?;
        let row = report["rows"].as_array().into_iter().flatten().find(|row| row["name"] == name);
        row.cloned().ok_or(report["rows"].to_string())
    })
}

fn max_ms(row: &Value, segment: &str) -> f64 {
    row[segment]["max_ms"].as_f64().unwrap_or_else(|| panic!("no {segment} in {row}"))
}

fn let_it_last(since_ms: i64) {
    eventually("the incident to last", PATIENCE, || now_ms() - since_ms > INCIDENT_MS);
}

#[test]
fn a_full_pool() {
    let cluster = warm("1");
    cluster
        .apply(&format!("[{{name: hog, run: {GATE}}}, {{name: victim, run: {{handler: noop}}}}]"));
    cluster.wait_state(&cluster.run("hog", &[]), "running");
    let (victim, since) = (cluster.run("victim", &[]), now_ms());

    assert!(why(&cluster, &victim, "slots_full").contains("default"));
    why(&cluster, "victim", "slots_full");
    assert!(finding(&cluster, "slots_full").contains("default"));
    // The attempt that fills the pool shows while it still runs.
    assert_eq!(latency(&cluster, "job", "hog")["execution"]["count"], 0);

    let_it_last(since);
    cluster.write("open", "");
    cluster.wait_state(&victim, "succeeded");
    let row = latency(&cluster, "job", "victim");
    assert_eq!(row["dominant"], "queue", "{row}");
    assert_eq!(max_ms(&row, "held"), 0.0, "{row}");
    assert_eq!(cluster.duely_json(&["latency", "--slowest", "1"])["slowest"][0]["run"], victim);
    healthy(&cluster);
}

#[test]
fn a_held_lock() {
    let cluster = warm("4");
    cluster.apply(&format!(
        "[{{name: holder, lock: ledger, run: {GATE}}},
          {{name: waiter, lock: ledger, run: {{handler: noop}}}}]"
    ));
    let holder = cluster.run("holder", &[]);
    cluster.wait_state(&holder, "running");
    let (waiter, since) = (cluster.run("waiter", &[]), now_ms());

    for sentence in [why(&cluster, &waiter, "lock"), finding(&cluster, "lock")] {
        assert!(sentence.contains("ledger") && sentence.contains(&holder), "{sentence}");
    }

    let_it_last(since);
    cluster.write("open", "");
    cluster.wait_state(&waiter, "succeeded");
    let row = latency(&cluster, "job", "waiter");
    assert_eq!(row["dominant"], "held", "{row}");
    assert!(max_ms(&row, "held") >= INCIDENT_MS as f64, "{row}");
    healthy(&cluster);
}

#[test]
fn a_worker_whose_clock_is_fast() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    let mut cc = cluster.command("cc");
    cc.args("-Wall -Wextra -Werror -shared -fPIC -o timed_wait.so -x c -".split(' '));
    output(cc, include_bytes!("timed_wait.c")).ok();
    let libraries = [cluster.dir().join("timed_wait.so"), cached("bin/libfaketimeMT.so.1")];
    let mut command = cluster.command(binary("duely-worker"));
    command.env("LD_PRELOAD", std::env::join_paths(libraries).unwrap());
    command.envs([("FAKETIME", "+170s"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    cluster.worker_from(command, "fast", &["--allow-shell"]);
    warm_up(&cluster);

    assert!(finding(&cluster, "clock_skew").contains("fast"));
    let offset = cluster.duely_json(&["workers"])[0]["clock_offset_ms"].as_f64().unwrap();
    assert!((offset - 170_000.0).abs() < 5_000.0, "{offset}");

    cluster.apply(&format!("{{name: timed, timeout: 2m, run: {GATE}}}"));
    let run = cluster.run("timed", &[]);
    why(&cluster, &run, "running");
    cluster.write("open", "");
    cluster.wait_state(&run, "succeeded");

    // Uncorrected, the offset would show whole in one of these.
    let row = latency(&cluster, "worker", "fast");
    for segment in ["lateness", "dispatch", "queue", "execution"] {
        assert!(max_ms(&row, segment) < 60_000.0, "{row}");
    }
}

#[test]
fn a_queue_with_no_worker() {
    let cluster = warm("1");
    cluster.apply("{name: encode, queue: video, run: {handler: noop}}");
    let (run, since) = (cluster.run("encode", &[]), now_ms());

    assert!(why(&cluster, &run, "no_worker").contains("video"));
    why(&cluster, "encode", "no_worker");
    assert!(finding(&cluster, "no_worker").contains("video"));

    let_it_last(since);
    cluster.worker("w2", &["--queue", "video"]);
    cluster.wait_state(&run, "succeeded");
    let row = latency(&cluster, "queue", "video");
    assert_eq!(row["dominant"], "queue", "{row}");
    assert_eq!(cluster.duely_json(&["latency"])["rows"][0]["name"], "video");
    healthy(&cluster);
}
