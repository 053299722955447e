//! The command itself: exit codes, output forms, `next`, `dev` and `bench`.

use std::process::Stdio;

use duely_harness::{Cluster, Process};
use serde_json::{Value, json};

use crate::everyday::{
    assert_has, column, duely, json, master_only, piped, runs, text, until_file, with_worker,
};

#[test]
fn next_follows_the_daylight_saving_rules_without_a_server() {
    let offline = Cluster::embedded();
    let next = |cron: &str, zone: &str, after: &str, expected: &[&str]| {
        let count = expected.len().to_string();
        let args =
            ["next", "--cron", cron, "--timezone", zone, "--after", after, "--count", &count];
        let expected: Value = expected.iter().map(|time| format!("{time}:00.000000Z")).collect();
        assert_eq!(offline.duely_json(&args), expected, "{cron} in {zone}");
    };
    let (east, west) = ("America/New_York", "America/Los_Angeles");
    next("30 2 * * *", east, "2025-03-08T12:00Z", &["2025-03-09T07:00", "2025-03-10T06:30"]);
    next("30 1 * * *", east, "2025-11-01T12:00Z", &["2025-11-02T05:30", "2025-11-03T06:30"]);
    let both_passes = ["2025-11-02T08:00", "2025-11-02T09:00", "2025-11-02T10:00"];
    next("0 * * * *", west, "2025-11-02T07:30Z", &both_passes);
    next("0 0 * * *", "America/Santiago", "2025-09-06T12:00Z", &["2025-09-07T04:00"]);
    next("0 0 29 2 *", "UTC", "2096-03-01", &["2104-02-29T00:00"]);

    let words = offline.duely(&["next", "--quartz", "0 30 2 ? * 2-6"]).ok();
    assert_has(&words, &["at 02:30 on Monday to Friday"]);
    assert_has(&offline.duely(&["next", "--cron", "0 0 31 6 *"]).fails(1), &["never fires"]);
    assert_has(&offline.duely(&["next", "--cron", "61 * * * *"]).fails(1), &["minute", "61"]);
}

#[test]
fn help_needs_no_server() {
    for line in ["--help", "runs -h", "job pause --help", "dev --help"] {
        assert_has(&duely(&Cluster::embedded(), line).ok(), &["Usage: duely"]);
    }
}

#[test]
fn wrong_usage_exits_with_2_and_a_missing_master_with_1() {
    let offline = Cluster::embedded();
    for (line, cause) in [
        ("next", "--cron"),
        ("runs --state done", "succeeded"),
        ("run a --in soon", "not a duration"),
        ("run a --param novalue", "NAME=VALUE"),
        ("apply -f jobs.yaml --prune", "--owner"),
        ("cancel", "name a run"),
        ("cancel --key k", "--job"),
        ("runs --server a:b", "HOST:PORT"),
    ] {
        assert_has(&duely(&offline, line).fails(2), &[cause]);
    }
    let servers = offline.servers();
    let error = duely(&offline, &format!("--server {servers} runs")).fails(1);
    assert_has(&error, &["no master answers", &servers, "duely dev"]);
}

#[test]
fn the_schema_and_the_completions_need_no_server() {
    let offline = Cluster::embedded();
    assert_has(
        &duely(&offline, "schema").json().to_string(),
        &["json-schema.org", "misfire_after"],
    );
    assert_has(&duely(&offline, "completions bash").ok(), &["backfill", "--min-attempts"]);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let offline = Cluster::embedded();
    let mut command = offline.duely_command(&["next", "--cron", "@hourly", "--count", "20000"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn a_run_is_printed_for_people_and_for_scripts() {
    let cluster = with_worker();
    cluster.apply(
        "- {name: echo, run: {shell: 'echo hello; cat $DUELY_INPUT_FILE > $DUELY_RESULT_FILE'}}\n\
         - {name: fail, run: {shell: exit 3}}",
    );
    let run = piped(&cluster, "-o json run echo --input - --wait", r#"{"sum": 6}"#).json();
    assert_eq!((text(&run["state"]), &run["result"]), ("succeeded", &json!({"sum": 6})));
    assert_eq!((text(&run["job"]), &run["attempt_count"]), ("echo", &json!(1)));
    assert_eq!(text(&run["due"]).len(), "2030-01-31T09:00:00.000000Z".len());
    let id = text(&run["id"]);
    assert_eq!(duely(&cluster, &format!("logs -f {id}")).ok(), "hello\n");
    assert_has(&duely(&cluster, &format!("show {id}")).ok(), &["on w1", "offered", "succeeded"]);

    let failed = duely(&cluster, "run fail --wait -o json");
    let run = failed.json();
    assert_eq!((text(&run["state"]), &run["result"]), ("failed", &Value::Null));
    assert_has(&failed.fails(1), &["failed", "duely logs"]);
    assert_eq!(json(&cluster, "attempts --state failed")[0]["exit_code"], 3);
    assert_has(&duely(&cluster, "show r-999").fails(1), &["r-999"]);

    let job = json(&cluster, "job get fail");
    assert_eq!(job["definition"], json!({"name": "fail", "run": {"shell": "exit 3"}}));
    assert_eq!(json(&cluster, "status")["leader"], "m1");

    let id = cluster.run("echo", &["--in", "1h", "--param", "note=\x1b[2Ja\nb"]);
    let shown = duely(&cluster, &format!("show {id}")).ok();
    assert!(!shown.contains('\x1b') && shown.contains(r"[2Ja\nb"), "{shown}");
}

#[test]
fn logs_follow_a_run_until_it_ends() {
    let cluster = with_worker();
    let script = format!("echo first; {}; echo second", until_file("go"));
    cluster.apply(&format!("{{name: talk, run: {{shell: '{script}'}}}}"));
    let run = cluster.run("talk", &[]);
    let logs = Process::spawn("logs", cluster.duely_command(&["logs", "-f", &run]), cluster.dir());
    logs.wait_log("first");
    assert!(logs.is_running());
    cluster.write("go", "");
    assert!(logs.wait().success());
    assert_eq!(logs.log(), "first\nsecond\n");
}

#[test]
fn bench_accounts_for_every_run_and_cleans_up() {
    let cluster = with_worker();
    for load in ["--rate 400", "--rate 0 --lane fast"] {
        let report = json(&cluster, &format!("bench --runs 200 --lead 5s --timeout 60s {load}"));
        let counts = ["runs", "unstarted", "doubled"].map(|name| report[name].as_u64());
        assert_eq!(counts, [Some(200), Some(0), Some(0)], "{report:#}");
        let figures = ["p50_ms", "p99_ms", "max_ms"].map(|name| report[name].as_f64().unwrap());
        assert!(figures[0] > 0.0 && figures.is_sorted(), "{report:#}");
    }
    assert_eq!(runs(&cluster, "--state succeeded").len(), 400);
    assert_eq!(json(&cluster, "job list"), json!([]));
}

#[test]
fn bench_fails_when_runs_never_start_or_storing_overruns_the_lead() {
    let cluster = master_only();
    let idle = duely(&cluster, "bench --runs 8 --rate 0 --lead 3s --timeout 300ms -o json");
    assert_eq!(idle.json()["unstarted"], 8);
    assert!(idle.json()["p50_ms"].as_f64() > Some(300.0), "{idle}");
    assert_has(&idle.fails(1), &["8 runs never started"]);

    assert_has(&duely(&cluster, "bench --lead 1ms").fails(1), &["overran", "--lead"]);
    assert_eq!(json(&cluster, "job list"), json!([]));
}

#[test]
fn dev_applies_its_files_survives_a_kill_and_stops_on_interrupt() {
    let cluster = Cluster::embedded();
    let script = format!("echo $DUELY_ATTEMPT >> attempts; {}", until_file("go"));
    cluster.write("jobs/slow.yaml", format!("{{name: slow, run: {{shell: '{script}'}}}}"));
    let dev = cluster.dev(&["-f", "jobs"]);
    dev.wait_log(&dev.url("/"));
    let (running, later) = (cluster.run("slow", &[]), cluster.run("slow", &["--in", "1h"]));
    cluster.wait_lines("attempts", 1);

    dev.restart();
    assert_eq!(cluster.wait_lines("attempts", 2), ["1", "2"]);
    cluster.write("go", "");
    let run = cluster.wait_state(&running, "succeeded");
    assert_eq!(column(&run["attempts"], "state"), ["lost", "succeeded"]);
    assert_eq!(json(&cluster, &format!("show {later}"))["state"], "scheduled");

    dev.interrupt();
    assert!(dev.wait().success());
}

#[test]
fn dev_runs_the_example_jobs_and_refuses_a_bad_file() {
    let cluster = Cluster::embedded();
    cluster.write("bad.yaml", "name: a\nrun: {shel: x}\n");
    assert_has(&duely(&cluster, "dev -f bad.yaml").fails(1), &["bad.yaml:2", "shel"]);

    let examples = duely_harness::repository().join("examples/jobs");
    let dev = cluster.dev(&["-f", examples.to_str().unwrap()]);
    dev.wait_log(&dev.url("/"));
    assert_eq!(json(&cluster, "run greet -p name=Ada --wait")["result"], json!({"name": "Ada"}));
    assert_eq!(json(&cluster, "run daily-report --wait")["state"], "succeeded");
}
