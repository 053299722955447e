//! The routes of steps, signals and approvals, and how a waiting run shows in figures and logs.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::caller::{Caller, column, text};
use super::pair;
use crate::direct::sample::{joined, run_with};
use crate::work::{Work, rows};

fn time(value: &Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}

#[test]
fn the_friendly_routes_signal_approve_list_and_retry_through_a_standby() {
    let cluster = Cluster::new();
    let [leader, standby] = pair(&cluster);
    let api = Caller::of(&standby).with("x-duely-user", "ann");
    cluster.hire("w1", 2, &[]);
    cluster.jobs(
        "
- name: order
  steps:
    - {name: packed, wait_for: packed}
    - {name: check, after: [packed], approval: {description: Ship it?}}
    - {name: ship, after: [check], run: {shell: echo 7 > $DUELY_RESULT_FILE}}
",
    );
    let id = text(&api.post("/v1/jobs/order/runs", json!({"key": "a/b"})).json()["id"]);
    let post = |path: &str, body| api.post(&format!("/v1/runs/{id}/{path}"), body);
    let steps = |query: &str| api.get(&format!("/v1/runs/{id}/steps{query}")).json();

    // Long enough to be kept outside the leader's memory, and short enough for a list.
    let data = json!({"boxes": "b".repeat(1_000)});
    let signal = json!({"key": "a/b", "name": "packed", "data": data, "id": "s1"});
    let sent = api.post("/v1/jobs/order/signals", signal).json();
    assert_eq!(sent, json!({"run": id, "duplicate": false}));
    let pending = api.get("/v1/approvals").json()["approvals"][0].clone();
    assert_eq!((&pending["run"], &pending["step"]["name"]), (&json!(id), &json!("check")));
    assert_eq!(
        column(&api.get("/v1/runs?state=waiting").json()["runs"], "id"),
        std::slice::from_ref(&id)
    );
    let status = api.ok("GetStatus", json!({}));
    assert!(status["waiting_runs"] == "1" && status["runs_awaiting_approval"] == "1", "{status}");
    for gauge in ["duely_waiting_runs", "duely_runs_awaiting_approval"] {
        assert_eq!((leader.metric(gauge), standby.metric(gauge)), (Some(1.0), None));
    }
    assert_eq!(steps("")["steps"][0]["result"], data.to_string());

    let note = "n".repeat(300);
    let approved = post("approve", json!({"note": note})).json();
    let approvals = json!({"approvals": [{"by": "ann", "note": note}]});
    assert_eq!(approved["result"], approvals.to_string());
    api.wait_run("", &id, "SUCCEEDED");
    let shipped = steps("?name=ship")["steps"][0].clone();
    assert!(shipped["result"] == "7" && time(&shipped["started"]) <= time(&shipped["ended"]));
    assert_eq!(column(&steps("?limit=1&page=1")["steps"], "name"), ["check"]);
    assert_eq!(post("signals", json!({"name": "packed", "id": "s1"})).json()["duplicate"], true);

    for (path, body, status, cause) in [
        ("signals", json!({"name": "packed"}), 409, "it has ended as succeeded"),
        ("signals", json!({"name": "packed", "key": "a/b"}), 400, "key: "),
        ("signals", json!({"data": 1}), 400, "missing field `name`"),
        ("approve", json!({}), 409, "it has already ended as succeeded"),
        ("reject?stp=a", json!({}), 400, "stp: "),
    ] {
        let answer = post(path, body);
        assert!(answer.status == status && answer.body.contains(cause), "{path}: {answer:?}");
    }
    assert_eq!(steps("?page=x")["code"], "invalid_argument");
    assert_eq!(api.post("/v1/jobs/order/signals", json!({"name": "packed"})).status, 400);

    assert_eq!(post("retry", json!({"from": "check"})).json()["state"], "RUN_STATE_WAITING");
    assert_eq!(steps("?name=ship")["steps"][0]["started"], Value::Null);
    assert_eq!(post("reject", json!({"step": "check"})).json()["state"], "STEP_STATE_REJECTED");
    api.wait_run("", &id, "FAILED");
    assert_eq!(post("retry", json!({})).status, 200);
    assert_eq!(post("approve", json!({})).status, 200);
    api.wait_run("", &id, "SUCCEEDED");
    assert!(time(&steps("?name=ship")["steps"][0]["started"]) > time(&shipped["ended"]));

    let waiting = api.submit("", "order");
    api.wait_run("", &waiting, "WAITING");
    assert_eq!(api.ok("CancelMany", json!({}))["changed"], "1");
    api.wait_run("", &waiting, "CANCELLED");
}

#[test]
fn a_suspended_attempt_is_no_failure_and_its_log_is_followed_to_the_runs_end() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    let api = Caller::of(&master);
    let _worker = joined(&cluster, "w1", &[]);
    cluster.jobs("- {name: script, run: {handler: script}}");
    let ops = json!([
        {"op": "wait", "name": "go"},
        {"op": "step", "name": "last", "fail": 1, "retry": {"attempts": 2, "backoff_ms": 1}},
    ]);
    let id = run_with(&cluster, "script", json!({"file": "script", "ops": ops}));
    api.wait_run("", &id, "WAITING");

    let (mut cursor, mut output) = (String::new(), String::new());
    let mut follow = || {
        let answer = api.ok("GetLogs", json!({"id": id, "cursor": cursor, "wait": "0.1s"}));
        output.extend(rows(&answer["logs"]).iter().map(|log| text(&log["text"])));
        cursor = text(&answer["cursor"]);
        (answer["finished"] == true, cursor.clone())
    };
    eventually("the suspended attempt's log to end", PATIENCE, || match follow() {
        (true, _) => panic!("the log of a waiting run has finished"),
        (false, cursor) => cursor == "0.t0-1",
    });
    assert_eq!(api.post(&format!("/v1/runs/{id}/signals"), json!({"name": "go"})).status, 200);
    eventually("the log to finish", PATIENCE, || follow().0);
    assert_eq!(output.matches("last broke").count(), 1, "{output}");

    let samples = api.ok("GetLatency", json!({}))["samples"].clone();
    let sum = |field| rows(&samples).iter().filter_map(|it| it[field].as_u64()).sum::<u64>();
    assert_eq!((sum("succeeded"), sum("failed")), (1, 0));
    let attempts = r#"duely_attempts_total{namespace="default",queue="default",state="suspended""#;
    assert!(master.metric(attempts) >= Some(1.0));
    for kind in ["code", "signal"] {
        let series = format!(r#"duely_steps_total{{partition="0",kind="{kind}""#);
        assert_eq!(master.metric(&series), Some(1.0), "{kind}");
    }
}
