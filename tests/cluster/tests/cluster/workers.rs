//! Workers join, leave and die under running jobs.

use duely_harness::{Cluster, PATIENCE, eventually, now_ms};
use serde_json::Value;

use crate::ticks::{HELD, WORKER};

fn started() -> Cluster {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.worker("w1", WORKER);
    cluster
}

fn wait_listed(cluster: &Cluster, name: &str, listed: bool) {
    eventually(&format!("{name} to be listed: {listed}"), PATIENCE, || {
        let workers = cluster.duely_json(&["workers"]);
        let found = workers.as_array().unwrap().iter().any(|worker| worker["name"] == name);
        if found == listed { Ok(()) } else { Err(workers) }
    });
}

fn attempts(run: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let describe = |attempt: &Value| text(&attempt["worker"]) + " " + &text(&attempt["state"]);
    run["attempts"].as_array().unwrap().iter().map(describe).collect()
}

fn a_job_runs_once_while_workers_come_and_go(least_ms: i64) {
    let cluster = started();
    cluster.apply(&format!("{{name: held, run: {{shell: '{HELD}'}}}}"));
    let run = cluster.run("held", &[]);
    cluster.wait_lines("out", 1);
    let (began, kafka, queue) =
        (now_ms(), cluster.kafka(), cluster.topic("dispatch.default.default"));
    let offers = kafka.consume(&queue, 0);
    assert!(!offers.is_empty(), "the run was not offered on the queue's topic");

    let mut round = 0;
    while round < 2 || now_ms() < began + least_ms {
        let name = format!("guest-{round}");
        let guest = cluster.worker(&name, WORKER);
        wait_listed(&cluster, &name, true);
        // The job's offer is delivered again, as a rebalance may do.
        kafka.produce(&queue, round % 24, &[&offers[0]]);
        if round % 2 == 0 {
            guest.term();
            assert_eq!(guest.wait().code(), Some(0));
            wait_listed(&cluster, &name, false);
        } else {
            guest.kill9();
        }
        round += 1;
    }

    cluster.write("release", "");
    assert_eq!(attempts(&cluster.wait_state(&run, "succeeded")), ["w1 succeeded"]);
    assert_eq!(cluster.lines("out"), ["start 1 w1", "end"]);
}

#[test]
fn a_job_runs_once_while_workers_join_and_leave() {
    a_job_runs_once_while_workers_come_and_go(0);
}

#[test]
#[ignore = "slow: make test-long"]
fn a_job_of_thirty_seconds_runs_once_while_workers_join_and_leave() {
    a_job_runs_once_while_workers_come_and_go(30_000);
}

/// A zombie only waits for whoever inherited it to reap it.
fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
}

#[test]
fn a_killed_workers_children_die_and_the_next_attempt_runs_elsewhere() {
    let cluster = started();
    cluster.apply(
        "name: parent
run:
  shell: |
    echo start $DUELY_ATTEMPT $DUELY_WORKER $DUELY_TASK_KEY >> out
    [ $DUELY_ATTEMPT = 1 ] || exit 0
    sleep 300 &
    printf '%s\\n' $$ $! >> pids
    wait",
    );
    let run = cluster.run("parent", &[]);
    let pids = cluster.wait_lines("pids", 2);
    cluster.worker("w2", WORKER);
    wait_listed(&cluster, "w2", true);
    assert!(pids.iter().all(|pid| is_alive(pid)));

    cluster.node("w1").kill9();
    let lines = cluster.wait_lines("out", 2);
    assert!(!pids.iter().any(|pid| is_alive(pid)), "attempt 1 overlaps attempt 2");
    let key = lines[0].strip_prefix("start 1 w1 ").unwrap();
    assert_eq!(attempts(&cluster.wait_state(&run, "succeeded")), ["w1 lost", "w2 succeeded"]);
    assert_eq!(cluster.lines("out")[1..], [format!("start 2 w2 {key}")]);
}

#[test]
fn a_job_that_finished_just_before_its_worker_died_is_not_rerun() {
    let cluster = started();
    cluster.apply(&format!("{{name: held, run: {{shell: '{HELD}'}}}}"));
    let run = cluster.run("held", &[]);
    cluster.wait_lines("out", 1);
    cluster.worker("w2", WORKER);
    wait_listed(&cluster, "w2", true);

    // With the leader frozen, the worker is sure to die before its result has been read.
    let master = cluster.node("m1");
    master.stop();
    cluster.write("release", "");
    let (kafka, results) = (cluster.kafka(), cluster.topic("results.0"));
    eventually("the result to be in Kafka", PATIENCE, || kafka.offsets(&results, 0).1 > 0);
    cluster.node("w1").kill9();
    // Past `lost_after`, so that the leader wakes to both the silence and the result.
    crate::ticks::wait_past(now_ms() + 9_000);
    master.cont();

    assert_eq!(attempts(&cluster.wait_state(&run, "succeeded")), ["w1 succeeded"]);
    wait_listed(&cluster, "w1", false);
    assert_eq!(cluster.lines("out"), ["start 1 w1", "end"]);
}

#[test]
fn an_attempt_records_when_it_was_due_offered_received_and_started() {
    let cluster = started();
    cluster.apply("{name: hello, run: {shell: echo hello}}");
    let run = cluster.wait_state(&cluster.run("hello", &["--in", "1s"]), "succeeded");
    let times = ["due", "offered", "received", "started", "ended"].map(|name| {
        let text = run["attempts"][0][name].as_str().unwrap_or_else(|| panic!("no {name}: {run}"));
        text.parse::<jiff::Timestamp>().unwrap()
    });
    assert!(times.is_sorted(), "{times:?}");
    assert!(times.iter().any(|time| time.as_microsecond() % 1000 != 0), "{times:?}");
}
