//! What an operator can look up: a task's items, a long live log, and the audit trail.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::Value;

fn column(rows: &Value, name: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[name].as_str().unwrap().into()).collect()
}

#[test]
fn a_map_task_shows_its_items_while_it_runs_and_afterwards() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell"]);
    let script = "if [ $DUELY_PHASE = split ]; then (echo 1.10; seq 2 7) > $DUELY_ITEMS_FILE; \
                  else echo >> started; until [ -e go ]; do sleep 0.05; done; fi";
    cluster
        .apply(&format!("{{name: m, mode: map, map: {{batch: 5}}, run: {{shell: '{script}'}}}}"));
    let run = cluster.run("m", &[]);
    cluster.wait_lines("started", 2);
    let check = || {
        let table = cluster.duely(&["tasks", &run]).stdout;
        assert!(table.contains("1.10, 2, 3 and 2 more") && table.contains("6, 7"), "{table}");
        let items = cluster.duely(&["tasks", &run, "--items", "map-0"]).stdout;
        assert_eq!(items, "1.10\n2\n3\n4\n5\n");
    };
    check();
    cluster.write("go", "");
    cluster.wait_state(&run, "succeeded");
    check();
    let refusal = cluster.duely(&["tasks", &run, "--items", "split"]).stderr;
    assert!(refusal.contains("split is not a map task"), "{refusal}");
}

#[test]
fn a_live_log_says_why_it_has_stopped() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell"]);
    let script = "yes | head -c 800000; until [ -e go ]; do sleep 0.05; done; echo end";
    cluster.apply(&format!("{{name: noisy, run: {{shell: '{script}'}}}}"));
    let run = cluster.run("noisy", &[]);
    let live = eventually("the notice", PATIENCE, || {
        Some(cluster.duely(&["logs", &run])).filter(|logs| logs.stderr.contains("--max-log"))
    });
    assert_eq!(live.stdout.len(), 768 << 10);
    cluster.write("go", "");
    assert!(cluster.duely(&["logs", "-f", &run]).stdout == "y\n".repeat(400_000) + "end\n");
    assert_eq!(cluster.duely(&["logs", &run]).stderr, "");
}

#[test]
fn the_audit_trail_can_be_filtered() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    cluster.set_env("USER", "ann");
    cluster.apply("[{name: Alpha, run: {handler: noop}}, {name: beta, run: {handler: noop}}]");
    cluster.set_env("USER", "bob");
    cluster.duely(&["job", "pause", "beta"]).ok();
    cluster.duely(&["queue", "pause", "default"]).ok();
    let subjects =
        |filter: &[&str]| column(&cluster.duely_json(&[&["audit"], filter].concat()), "subject");
    assert_eq!(subjects(&["--actor", "Bob"]), ["default", "beta"]);
    assert_eq!(subjects(&["--action", "job"]), ["beta", "beta", "Alpha"]);
    assert_eq!(subjects(&["--action", "job.pause", "--since", "1h"]), ["beta"]);
    assert_eq!(subjects(&["--search", "alP"]), ["Alpha"]);
    for nothing in [["--until", "1h"], ["--action", "jo"], ["--search", "%"]] {
        assert_eq!(subjects(&nothing), [""; 0]);
    }

    let first = master.get("/v1/audit?actor=ann&limit=1").json();
    let page = first.get("nextPage").or(first.get("next_page")).unwrap().as_str().unwrap();
    let second = master.get(&format!("/v1/audit?actor=ann&limit=1&page={page}")).json();
    assert_eq!([first, second].map(|it| column(&it["entries"], "subject")), [["beta"], ["Alpha"]]);
}

#[test]
fn a_namespace_that_is_made_again_has_no_past() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.duely(&["namespace", "create", "shop"]).ok();
    cluster.set_env("DUELY_NAMESPACE", "shop");
    let worker = cluster.worker("w1", &["--allow-shell"]);
    cluster.apply("{name: hello, run: {shell: echo hi}}");
    let run = cluster.run("hello", &[]);
    assert_eq!(cluster.duely(&["logs", "-f", &run]).stdout, "hi\n");
    worker.term();
    worker.wait();
    cluster.duely(&["job", "delete", "hello"]).ok();
    eventually("the deletion", PATIENCE, || cluster.try_json(&["namespace", "delete", "shop"]));

    cluster.duely(&["namespace", "create", "shop"]).ok();
    for list in ["runs", "attempts"] {
        assert_eq!(cluster.duely_json(&[list]), serde_json::json!([]));
    }
    assert_eq!(column(&cluster.duely_json(&["audit"]), "action"), ["namespace.set"]);
    for command in ["show", "logs", "tasks"] {
        assert!(cluster.duely(&[command, &run]).stderr.contains("has no run"), "{command}");
    }
}
