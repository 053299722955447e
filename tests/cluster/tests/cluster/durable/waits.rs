//! A job file's waits, as an operator sees them and across a failover.

use duely_harness::Cluster;
use serde_json::{Value, json};

use crate::everyday::{assert_has, column, duely, json, master_only, millis, runs, text};
use crate::work::{Work, rows};

const WAITS: &str = "
- {name: nap, steps: [{name: rest, sleep: 1h}, {name: then, after: rest, sleep: 1s}]}
- {name: parcel, steps: [{name: pack, wait_for: packed, timeout: 2h}]}
- {name: release, steps: [{name: ok, approval: {}}]}
";

#[test]
fn waiting_needs_no_worker_is_healthy_and_is_explained() {
    let cluster = master_only();
    cluster.jobs(WAITS);
    let [nap, parcel, release] = ["nap", "parcel", "release"].map(|job| cluster.run(job, &[]));
    for (run, cause, words, lasts_ms) in [
        (&nap, "sleep", "rest", Some(3_600_000)),
        (&parcel, "signal", "packed", Some(7_200_000)),
        (&release, "approval", "approv", None),
    ] {
        let step = cluster.wait_state(run, "waiting")["steps"][0].clone();
        assert_eq!((text(&step["kind"]), text(&step["state"])), (cause, "waiting"));
        let why = cluster.wait_why(run, cause);
        assert_has(text(&why["sentence"]), &[words]);
        let until = Some(&step["until"]).filter(|until| !until.is_null());
        assert_eq!(until.map(|until| millis(until) - millis(&step["started"])), lasts_ms);
        // To the minute.
        let until = until.map_or("", |until| &text(until)[11..16]);
        assert_has(text(&why["sentence"]), &[until]);
    }
    assert_eq!(runs(&cluster, "--state waiting").len(), 3);
    assert_eq!(runs(&cluster, "--state queued,running"), [] as [Value; 0]);

    let status = json(&cluster, "status");
    let counts = [&status["waiting_runs"], &status["runs_awaiting_approval"], &status["backlog"]];
    assert_eq!((text(&status["health"]), counts), ("ok", [&json!(3), &json!(1), &json!(0)]));
    assert!(rows(&status["workload"]).iter().all(|job| job["waiting"] == 1), "{status:#}");
    assert_has(&duely(&cluster, "status").ok(), &["3 runs; `duely approvals`", "WAITING"]);
    assert_has(&duely(&cluster, &format!("show {parcel}")).ok(), &["packed", "times out in "]);
    assert_eq!(
        column(&json(&cluster, &format!("steps {nap} --state scheduled")), "name"),
        ["then"]
    );
    assert_has(&duely(&cluster, &format!("steps {nap} nothing")).fails(1), &["no step", "nothing"]);

    // An export changes nothing, so `approval: {}` has come back as it went in.
    let exported = duely(&cluster, "export").ok();
    assert_has(&exported, &["approval: {}", "sleep: 1h", "wait_for: packed"]);
    cluster.apply(&exported);
    assert_eq!(json(&cluster, "job get release")["version"], 1);

    assert_eq!(json(&cluster, "cancel --state waiting --yes")["changed"], 3);
    assert_eq!(cluster.wait_state(&parcel, "cancelled")["steps"][0]["state"], "cancelled");
    assert_eq!(json(&cluster, "approvals"), json!([]));
    assert_eq!(json(&cluster, "status")["waiting_runs"], 0);
}

#[test]
fn waits_and_what_they_have_had_outlast_their_leader() {
    let cluster = Cluster::new().staffed(2, 1, 1);
    cluster.jobs(
        "
- name: order
  steps:
    - {name: charge, run: {shell: echo charge >> out; echo 7 > $DUELY_RESULT_FILE}}
    - {name: rest, after: charge, sleep: 4s}
    - {name: check, after: charge, approval: {count: 2}}
    - {name: pack, after: check, wait_for: packed}
    - {name: ship, after: [rest, pack], run: {shell: echo ship >> out; cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}}
- {name: forgotten, steps: [{name: pack, wait_for: packed, timeout: 4s}]}
",
    );
    let approve = |run: &str, user: &str| {
        cluster.set_env("USER", user);
        cluster.duely(&["approve", run])
    };
    let run = cluster.run("order", &[]);
    cluster.wait_row(&["approvals"], json!({"run": run}));
    approve(&run, "ann").ok();
    let signal = format!("signal {run} packed --data 12 --id once");
    assert_eq!(json(&cluster, &signal)["duplicate"], false);
    let forgotten = cluster.run("forgotten", &[]);

    cluster.fail_over();
    assert_eq!(json(&cluster, &signal)["duplicate"], true);
    assert_eq!(cluster.wait_state(&run, "waiting")["unread_signals"], json!(["packed"]));
    approve(&run, "bob").ok();
    let ended = cluster.wait_state(&run, "succeeded");
    assert_eq!(ended["result"]["ship"], json!({"rest": null, "pack": 12}), "{ended:#}");
    assert_eq!(cluster.lines("out"), ["charge", "ship"]);
    let [charge, rest, check, _, ship] = rows(&ended["steps"]) else { panic!("{ended:#}") };
    assert_eq!(
        (&charge["result"], column(&check["decisions"], "actor")),
        (&json!(7), vec!["ann", "bob"])
    );
    assert!(millis(&rest["ended"]) >= millis(&rest["started"]) + 4000, "{rest:#}");
    assert!(millis(&ship["ended"]) >= millis(&rest["started"]) + 4000, "{ended:#}");
    assert_eq!(cluster.wait_state(&forgotten, "failed")["steps"][0]["state"], "timed_out");
}

#[test]
fn the_example_waits_for_its_approval_and_its_signal() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    let example = duely_harness::repository().join("examples/jobs/release.yaml");
    cluster.duely(&["apply", "-f", example.to_str().unwrap()]).ok();
    let run = cluster.run("release", &["--key", "v2"]);
    cluster.wait_why(&run, "approval");
    duely(&cluster, &format!("approve {run} --note fine")).ok();
    duely(&cluster, r#"signal --job release --key v2 healthy --data {"errors":0}"#).ok();
    assert_eq!(
        cluster.wait_state(&run, "succeeded")["result"]["roll-out"]["canary-health"]["errors"],
        0
    );
    let shown = duely(&cluster, &format!("show {run}")).ok();
    assert_has(&shown, &["STEP", "TOOK", "sign-off", "approval", r#"{"errors":0}"#]);
}
