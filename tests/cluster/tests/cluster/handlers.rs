//! Process jobs, from the job file to the log.

use std::os::unix::fs::MetadataExt;

use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, Node, PATIENCE, binary, eventually};
use serde_json::{Value, json};

/// A master, and the worker `w1` with these flags.
pub fn started(flags: &[&str]) -> (Cluster, Node) {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    let worker = cluster.worker("w1", flags);
    (cluster, worker)
}

/// Applies the job `job`, with these fields and this script.
pub fn apply_shell(cluster: &Cluster, fields: &str, script: &str) {
    cluster.apply(&format!("name: job\nrun: {{shell: {}}}\n{fields}", json!(script)));
}

/// The states of the run's attempts, oldest first.
pub fn endings(run: &Value) -> Vec<&str> {
    run["attempts"].as_array().unwrap().iter().map(|a| a["state"].as_str().unwrap()).collect()
}

/// Waits until the run's log holds `text`, and returns it.
pub fn wait_log(cluster: &Cluster, run: &str, text: &str) -> String {
    eventually(&format!("{text:?} in the log"), PATIENCE, || {
        let log = cluster.duely(&["logs", run]).stdout;
        if log.contains(text) { Ok(log) } else { Err(log.chars().take(500).collect::<String>()) }
    })
}

pub fn wait_dead(pids: &[String]) {
    let dead = |pid| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |s| s.contains(") Z "))
    };
    eventually(&format!("processes {pids:?} to die"), PATIENCE, || pids.iter().all(dead));
}

fn wait_why(cluster: &Cluster, run: &str, text: &str) {
    eventually(&format!("`why` to say {text:?}"), PATIENCE, || {
        let why = cluster.duely(&["why", run]);
        if why.stdout.contains(text) { Ok(()) } else { Err(why) }
    });
}

#[test]
fn parameters_and_input_reach_a_process_as_text_and_its_result_comes_back() {
    let (cluster, _) = started(&["--allow-shell"]);
    let script = r#"printf '{"params": %s, "input": %s, "run": "%s"}' "$DUELY_PARAMS" \
        "$(cat "$DUELY_INPUT_FILE")" "$DUELY_RUN_ID" > "$DUELY_RESULT_FILE"; echo out; echo err >&2"#;
    apply_shell(&cluster, "params: {a: kept, b: replaced}", script);
    let input = cluster.write("input.json", "[1, 2]");
    let run = cluster.run("job", &["--param", "b=$(touch spliced)'; é", "--input", &input]);
    let params = json!({"a": "kept", "b": "$(touch spliced)'; é"});
    let result = json!({"params": params, "input": [1, 2], "run": run});
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], result);
    assert_eq!(wait_log(&cluster, &run, "err"), "out\nerr\n");
    assert!(!cluster.dir().join("spliced").exists());
}

#[test]
fn a_process_job_waits_for_a_worker_that_allows_it() {
    let (cluster, plain) = started(&[]);
    cluster.apply("{name: job, run: {exec: [sh, -c, 'echo $DUELY_WORKER >> out']}}");
    plain.wait_ready();
    let run = cluster.run("job", &[]);
    wait_why(&cluster, &run, "--allow-shell");
    cluster.worker("w2", &["--allow-shell"]);
    cluster.wait_state(&run, "succeeded");
    assert_eq!(cluster.lines("out"), ["w2"]);
}

#[test]
fn a_timeout_ends_the_whole_group_even_if_it_ignores_term() {
    let (cluster, _) = started(&["--allow-shell", "--kill-grace", "500ms"]);
    let script = "[ $DUELY_ATTEMPT = 1 ] || trap '' TERM
        sleep 300 & echo $! >> pids; echo $$ >> pids; exec sleep 300";
    apply_shell(&cluster, "timeout: 2s\nretry: {attempts: 2, backoff: 10ms}", script);
    let run = cluster.wait_state(&cluster.run("job", &[]), "failed");
    assert_eq!(endings(&run), ["timed_out", "timed_out"]);
    wait_dead(&cluster.wait_lines("pids", 4));
}

#[test]
fn a_flood_of_output_is_cut_in_bounded_memory() {
    let (cluster, worker) = started(&["--allow-shell"]);
    apply_shell(&cluster, "", "echo first; yes | head -c 200000000; echo last; exit 3");
    let id = cluster.run("job", &[]);
    let attempt = &cluster.wait_state(&id, "failed")["attempts"][0];
    assert_eq!((&attempt["exit_code"], &attempt["log_cut"]), (&json!(3), &json!(true)));
    let log = wait_log(&cluster, &id, "last\n");
    assert!(log.starts_with("first\ny\n") && log.contains("log cut") && log.len() < 1_100_000);

    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(peak_kib < 150_000, "the worker grew to {peak}");
}

#[test]
fn exit_65_fails_without_a_retry() {
    let (cluster, _) = started(&["--allow-shell"]);
    apply_shell(&cluster, "retry: {attempts: 5, backoff: 10ms}", "exit $((63 + DUELY_ATTEMPT))");
    let run = cluster.wait_state(&cluster.run("job", &[]), "failed");
    assert_eq!(endings(&run), ["failed", "failed"]);
}

#[test]
fn a_secret_comes_only_from_the_operator_and_reaches_no_log_or_topic() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    cluster.set_env("DB_PASSWORD", "hunter2-hunter2");
    cluster.worker("w1", &["--allow-shell"]).wait_ready();
    let script = r#"echo $DB_PASSWORD >> out; echo is $DB_PASSWORD
        echo "\"$DB_PASSWORD\"" > $DUELY_RESULT_FILE"#;
    apply_shell(&cluster, "secrets: [DB_PASSWORD]", script);
    let run = cluster.run("job", &[]);
    wait_why(&cluster, &run, "--secret");

    let flags = ["--allow-shell", "--secret", "DB_PASSWORD", "--log-level", "trace"];
    let worker = cluster.worker("w2", &flags);
    assert_eq!(cluster.wait_state(&run, "succeeded")["result"], "***");
    assert_eq!(wait_log(&cluster, &run, "\n"), "is ***\n");
    assert_eq!(cluster.lines("out"), ["hunter2-hunter2"]);
    let topics = ["journal.0", "results.0", "logs.0"].map(|topic| {
        String::from_utf8_lossy(&cluster.kafka().consume(&cluster.topic(topic), 0).concat()).into()
    });
    for text in topics.into_iter().chain([worker.log(), master.log(), worker.get("/metrics").body])
    {
        assert!(!text.is_empty() && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_process_cannot_see_the_workers_environment() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    // Root may read any process, so its worker runs without root's capabilities.
    let is_root = cluster.dir().metadata().unwrap().uid() == 0;
    let mut command = cluster.command(if is_root { "setpriv" } else { "env" });
    command.args(is_root.then_some("--bounding-set=-all")).arg(binary("duely-worker"));
    command.env("PRIVATE", "the-workers-own").env("SHARED", "for-jobs");
    cluster.worker_from(command, "w1", &["--allow-shell", "--pass-env", "SHARED"]);
    apply_shell(&cluster, "", "env; cat /proc/$PPID/environ; echo done");
    let log = wait_log(&cluster, &cluster.run("job", &[]), "done");
    assert!(log.contains("SHARED=for-jobs") && !log.contains("the-workers-own"), "{log}");
}

#[test]
fn a_checkpoint_outlives_its_worker() {
    let (cluster, worker) = started(&["--allow-shell"]);
    let script = r#"echo "from $(cat $DUELY_CHECKPOINT_FILE)" >> out
        [ $DUELY_ATTEMPT = 2 ] || { echo row-500 > $DUELY_CHECKPOINT_FILE; sleep 300; }"#;
    apply_shell(&cluster, "lost_after: 6s", script);
    let run = cluster.run("job", &[]);
    cluster.wait_lines("out", 1);
    eventually("the checkpoint to be reported", PATIENCE, || {
        let reports = cluster.kafka().consume(&cluster.topic("results.0"), 0).concat();
        String::from_utf8_lossy(&reports).contains("row-500")
    });
    worker.kill9();
    cluster.worker("w2", &["--allow-shell"]);
    assert_eq!(endings(&cluster.wait_state(&run, "succeeded")), ["lost", "succeeded"]);
    assert_eq!(cluster.lines("out"), ["from ", "from row-500"]);
}

#[test]
fn state_commits_only_with_success() {
    let (cluster, _) = started(&["--allow-shell"]);
    let script = r#"n=$(cat $DUELY_STATE_FILE); echo "saw $n" >> out
        echo $((n + 1)) > $DUELY_STATE_FILE; [ "$DUELY_PARAMS" = '{}' ]"#;
    apply_shell(&cluster, "stateful: true", script);
    cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    cluster.wait_state(&cluster.run("job", &["--param", "fail=yes"]), "failed");
    cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    assert_eq!(cluster.lines("out"), ["saw ", "saw 1", "saw 1", "saw 2"]);
}

#[test]
fn progress_is_shown_and_puts_off_a_stall_until_it_stops() {
    let (cluster, _) = started(&["--allow-shell"]);
    let script = "for i in $(seq 50); do echo 50% copying > $DUELY_PROGRESS_FILE; sleep 0.1; done
        until [ -e seen ]; do echo waiting; sleep 0.1; done; echo quiet >> out; sleep 300";
    apply_shell(&cluster, "stall_timeout: 4s", script);
    let run = cluster.run("job", &[]);
    eventually("progress", PATIENCE, || {
        let shown = cluster.duely_json(&["show", &run]);
        let progress = json!({"fraction": 0.5, "message": "copying"});
        if shown["attempts"][0]["progress"] == progress { Ok(()) } else { Err(shown) }
    });
    cluster.write("seen", "");
    assert_eq!(endings(&cluster.wait_state(&run, "failed")), ["stalled"]);
    assert_eq!(cluster.lines("out"), ["quiet"]);
}

#[test]
fn a_memory_cap_ends_the_attempt_and_spares_the_worker() {
    let (cluster, worker) = started(&["--allow-shell"]);
    let script =
        "[ $DUELY_ATTEMPT = 2 ] || (head -c 100000000 /dev/zero; sleep 300) | tail -c 100000000";
    apply_shell(&cluster, "memory: 20MiB\nretry: {attempts: 2, backoff: 10ms}", script);
    let run = cluster.wait_state(&cluster.run("job", &[]), "succeeded");
    let error = run["attempts"][0]["error"].as_str().unwrap();
    assert!(error.ends_with("over its cap of 20 MiB") && worker.is_running(), "{error}");
}

#[test]
fn a_worker_below_a_floor_claims_nothing_and_says_why() {
    let (cluster, hungry) = started(&["--allow-shell", "--min-free-memory", "1000000GiB"]);
    let cramped = cluster.worker("w2", &["--allow-shell", "--min-free-disk", "1000000GiB"]);
    hungry.wait_log("below --min-free-memory");
    cramped.wait_log("below --min-free-disk");
    apply_shell(&cluster, "", "echo $DUELY_WORKER >> out");
    let run = cluster.run("job", &[]);
    wait_why(&cluster, &run, "--min-free-");
    assert_eq!(cramped.metric("duely_worker_starved"), Some(1.0));
    cluster.worker("w3", &["--allow-shell"]);
    cluster.wait_state(&run, "succeeded");
    assert_eq!(cluster.lines("out"), ["w3"]);
}

#[test]
fn trace_context_passes_from_submit_to_handler_and_to_the_collector() {
    let (trace, parent) = ("4bf92f3577b34da6a3ce929d0e0e4700", "00f067aa0ba90200");
    let traceparent = format!("00-{trace}-{parent}-01");
    let (cluster, plain) = started(&["--allow-shell"]);
    apply_shell(&cluster, "", "echo $TRACEPARENT >> out");
    cluster.wait_state(&cluster.run("job", &["--traceparent", &traceparent]), "succeeded");
    plain.term();
    plain.wait();

    let collector = Server::scripted([Response::new(200, "{}")]);
    cluster.worker("w2", &["--allow-shell", "--otlp-endpoint", &collector.url("")]);
    let run = cluster.run("job", &["--traceparent", &traceparent]);
    let export = &collector.wait_requests(1)[0];
    let span = &export.json()["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
    assert_eq!(export.path, "/v1/traces");
    assert_eq!([&span["traceId"], &span["parentSpanId"], &span["name"]], [trace, parent, "job"]);
    let named = json!({"key": "duely.run", "value": {"stringValue": run}});
    assert!(span["attributes"].as_array().unwrap().contains(&named), "{span}");
    let own = format!("00-{trace}-{}-01", span["spanId"].as_str().unwrap());
    assert_eq!(cluster.lines("out"), [traceparent, own]);
}

#[test]
fn the_workers_log_line_has_the_run_and_every_time() {
    let (cluster, worker) = started(&["--allow-shell", "--log-format", "json"]);
    apply_shell(&cluster, "", "true");
    let run = cluster.run("job", &[]);
    worker.wait_log("attempt ended");
    let log = worker.log();
    let line = log.lines().find(|line| line.contains("attempt ended")).unwrap();
    let line: Value = serde_json::from_str(line).unwrap();
    assert_eq!([&line["run"], &line["ending"]], [&run, "succeeded"]);
    let times = ["due", "offered", "received", "started", "ended"];
    let times = times.map(|name| line[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(times.is_sorted(), "{line}");
}
