//! A longest age for attempts, caps for handlers, slots that change, and shards placed by a hash.

use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, PATIENCE, binary, cached, eventually};
use serde_json::json;

use crate::everyday::assert_has;
use crate::work::{Work, most_at_once, text};

/// It notes its TERM, and goes on until the file `exit` exists.
const STUBBORN: &str =
    "trap 'echo term >> out; sh hold exit; exit 1' TERM; echo start >> out; sh hold never";

#[track_caller]
fn wait_over_age(cluster: &Cluster, run: &str) {
    cluster.wait_state(run, "failed");
    let attempt = &cluster.duely_json(&["show", run])["attempts"][0];
    assert_eq!(attempt["state"], "timed_out", "{attempt}");
    assert_has(text(&attempt["error"]), &["max_attempt_age of 1s"]);
}

/// A failover comes between the order to stop an attempt and its end.
fn stops_what_already_runs(cluster: &Cluster) {
    let stuck = json!({"name": "stuck", "lock": "db", "run": {"shell": STUBBORN}});
    cluster.jobs(&format!("- {stuck}\n- {{name: next, lock: db, run: {{handler: noop}}}}"));
    let stuck = cluster.run("stuck", &[]);
    cluster.wait_lines("out", 1);
    cluster.duely(&["namespace", "set", "default", "--max-attempt-age", "1s"]).ok();
    assert_eq!(cluster.wait_lines("out", 2), ["start", "term"]);
    cluster.fail_over();
    let next = cluster.run("next", &[]);
    cluster.wait_why(&stuck, "over_age");
    cluster.wait_why(&next, "lock");
    cluster.duely(&["namespace", "set", "default", "--max-attempt-age", "0"]).ok();
    cluster.release("exit");
    wait_over_age(cluster, &stuck);
    cluster.wait_state(&next, "succeeded");
}

#[test]
fn no_attempt_outlives_its_namespaces_longest_age() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    cluster.hire("w1", 4, &["--kill-grace", "10m"]);
    stops_what_already_runs(&cluster);

    cluster.duely(&["namespace", "set", "default", "--max-attempt-age", "1s"]).ok();
    // Setting something else leaves it alone.
    cluster.duely(&["namespace", "set", "default", "--max-jobs", "9"]).ok();
    assert_has(&cluster.duely(&["namespace", "list"]).ok(), &["MAX AGE", " 1s"]);
    let service = Server::scripted([Response::new(202, "")]);
    let http = json!({"url": service.url("/"), "async": true});
    let job = json!({"name": "call", "timeout": "1h", "run": {"http": http}});
    let applied = cluster.duely(&["apply", "-f", &cluster.write("call.yaml", job.to_string())]);
    assert_has(&applied.stderr, &["timeout", "above the namespace's max_attempt_age"]);
    wait_over_age(&cluster, &cluster.run("call", &[]));
    let refusal = cluster.duely(&["namespace", "set", "default", "--max-attempt-age", "5ms"]);
    assert_has(&refusal.stderr, &["max_attempt_age: it must be from 1s"]);
}

#[test]
fn a_capped_handler_blocks_no_other() {
    let cluster = Cluster::new().staffed(1, 0, 0);
    cluster.hire("w1", 4, &["--handler-slots", "shell=2"]);
    cluster.jobs(
        "
- {name: heavy, priority: 9, run: {shell: sh span out - sh hold go}}
- {name: light, run: {handler: noop}}
",
    );
    let heavy = cluster.submit("heavy", vec![json!({}); 8]);
    cluster.wait_starts("out", 2);
    cluster.submit("light", vec![json!({}); 20]);
    cluster.wait_runs("light", "succeeded", 20);
    cluster.wait_why(&heavy[7], "handler_slots");
    assert_has(&cluster.duely(&["workers"]).ok(), &["shell(2/2)"]);
    let series = r#"duely_handler_slots_used{namespace="default",queue="default",handler="shell"}"#;
    assert_eq!(cluster.leader().metric(series), Some(2.0));
    cluster.release("go");
    cluster.wait_runs("heavy", "succeeded", 8);
    assert_eq!(most_at_once(&cluster.marks("out")), 2);

    let wrong = cluster.hire("w2", 4, &["--handler-slots", "shel=2"]);
    assert!(!wrong.wait().success());
    assert_has(&wrong.log(), &["--handler-slots: this worker does not run", "shel"]);
}

/// Lowers `w1` to one slot while it runs this many of the ten runs of `held`.
fn lowering_kills_nothing(cluster: &Cluster, running: usize) {
    cluster.duely(&["worker", "slots", "w1", "1"]).ok();
    cluster.wait_row(&["workers"], json!({"name": "w1", "slots": 1, "running": running}));
    cluster.release("go");
    cluster.wait_runs("held", "succeeded", 10);
    let marks = cluster.marks("out");
    assert_eq!((marks.len(), most_at_once(&marks)), (20, running as i32));
    assert_eq!(most_at_once(&marks[2 * running..]), 1, "{marks:?}");
}

fn submit_held(cluster: &Cluster) {
    cluster.jobs("- {name: held, run: {shell: sh span out - sh hold go}}");
    cluster.submit("held", vec![json!({}); 10]);
    cluster.wait_starts("out", 2);
}

#[test]
fn a_workers_slots_change_while_it_runs_and_last_through_a_failover() {
    let cluster = Cluster::new().staffed(2, 1, 2);
    submit_held(&cluster);
    assert_eq!(
        cluster.duely(&["worker", "slots", "w1", "5"]).ok().trim(),
        "Worker w1 has 5 slots."
    );
    cluster.wait_starts("out", 5);
    cluster.fail_over();
    cluster.wait_row(&["workers"], json!({"name": "w1", "slots": 5, "state": "ready"}));
    assert_eq!(cluster.node("w1").metric("duely_worker_slots"), Some(5.0));
    let demand = r#"duely_queue_demand{namespace="default",queue="default"}"#;
    eventually("the demand", PATIENCE, || cluster.leader().metric(demand) == Some(2.0));
    lowering_kills_nothing(&cluster, 5);
    cluster.wait_row(&["audit"], json!({"action": "worker.slots", "detail": "1, from 5"}));
    assert_has(&cluster.duely(&["worker", "slots", "w9", "1"]).stderr, &["no worker \"w9\""]);
}

#[test]
#[ignore = "slow: make test-long"]
fn a_released_worker_is_held_to_an_age_and_to_fewer_slots_but_is_not_raised() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    let released = cluster.command(cached("released").join("duely-worker"));
    cluster.worker_from(released, "w1", &["--allow-shell", "--slots", "2", "--kill-grace", "10m"]);
    submit_held(&cluster);
    let refusal = cluster.duely(&["worker", "slots", "w1", "3"]).stderr;
    assert_has(&refusal, &["too old to go above the 2"]);
    lowering_kills_nothing(&cluster, 2);
    cluster.write("out", "");
    stops_what_already_runs(&cluster);
}

#[test]
fn spread_shards_keep_their_workers() {
    let cluster = Cluster::new().staffed(1, 2, 1);
    let direct = cluster.command(binary("duely-worker"));
    cluster.direct_worker_from(direct, "w3", &["--allow-shell"]);
    cluster.wait_workers(3);
    cluster.jobs(
        r#"
- name: index
  mode: sharded
  shards: 6
  placement: {hash: "{tenant}", spread: true}
  run: {shell: echo $DUELY_SHARD $DUELY_WORKER >> $DUELY_RUN_ID}
"#,
    );
    let plan = || {
        let run = cluster.run("index", &["--param", "tenant=acme"]);
        cluster.wait_state(&run, "succeeded");
        cluster.sorted(&run)
    };
    let first = plan();
    let shards_of = |worker| first.iter().filter(|line| line.ends_with(worker)).count();
    assert_eq!(["w1", "w2", "w3"].map(shards_of), [2; 3]);
    assert_eq!([plan(), plan()], [first.clone(), first]);
}
