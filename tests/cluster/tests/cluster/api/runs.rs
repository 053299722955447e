//! Reads and changes that join the leader's runs with history's.

use std::collections::BTreeSet;

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::caller::{Caller, column, text};
use super::working;

/// A bulk action's `matched`, `changed` and `more`.
fn counts(answer: Value) -> Value {
    json!([answer["matched"], answer["changed"], answer["more"]])
}

#[test]
fn a_submission_that_waits_gets_the_run_that_history_will_have() {
    let cluster = Cluster::new();
    let api = working(&cluster);
    let noop = json!({"handler": "noop"});
    let steps = json!([{"name": "a", "run": noop}, {"name": "b", "after": ["a"], "run": noop}]);
    let retry = json!({"attempts": 2, "backoff": "0.01s"});
    let jobs = json!([
        {"name": "plain", "run": {"shell": "echo 42 > $DUELY_RESULT_FILE"}},
        {"name": "failing", "run": {"shell": "exit 3"}, "retry": retry},
        {"name": "pipeline", "steps": steps},
    ]);
    api.ok("Apply", json!({"jobs": jobs}));
    let submit =
        |run, wait| api.ok("Submit", json!({"runs": [run], "wait": wait}))["runs"][0].take();
    // Tags raise the journal's format, so both formats are compared.
    for tags in [json!({}), json!({"team": "a"})] {
        for (job, attempts) in [("plain", 1), ("failing", 2), ("pipeline", 2)] {
            let told = submit(json!({"job": job, "input": "7", "tags": tags}), "30s");
            assert_eq!(column(&told["run"]["attempts"], "worker"), vec!["w1"; attempts]);
            assert_eq!(told["run"], api.ok("GetRun", json!({"id": told["id"]})));
        }
    }

    let later = submit(json!({"job": "plain", "delay": "3600s"}), "0.05s");
    assert_eq!((later["id"].is_string(), &later["run"]), (true, &Value::Null));
    let two = json!({"runs": [{"job": "plain"}, {"job": "plain"}], "wait": "1s"});
    assert_eq!(
        api.refusal("Submit", two, "invalid_argument"),
        "wait: it needs exactly one run, not 2"
    );
}

#[test]
fn a_run_is_listed_once_while_it_ends() {
    let cluster = Cluster::new();
    let api = working(&cluster);
    api.ok("Apply", json!({"jobs": [{"name": "tick", "run": {"handler": "noop"}}]}));
    let runs = (0..400).map(|n| json!({"job": "tick", "delay": format!("{}s", n as f64 / 125.0)}));
    let submitted = api.ok("Submit", json!({"runs": runs.collect::<Value>()}));
    let all = BTreeSet::from_iter(column(&submitted["runs"], "id"));
    eventually("every run to end", 2 * PATIENCE, || {
        let runs = api.ok("ListRuns", json!({"limit": 1000}))["runs"].clone();
        let ids = column(&runs, "id");
        assert_eq!((ids.len(), &BTreeSet::from_iter(ids)), (all.len(), &all));
        column(&runs, "state").iter().all(|state| state == "RUN_STATE_SUCCEEDED")
    });

    // Pages of 7 end exactly where the 14 unfinished runs do.
    api.ok("Submit", json!({"runs": vec![json!({"job": "tick", "delay": "3600s"}); 14]}));
    let whole = column(&api.ok("ListRuns", json!({"limit": 1000}))["runs"], "id");
    let (mut paged, mut page) = (Vec::new(), String::new());
    while paged.is_empty() || !page.is_empty() {
        let answer = api.ok("ListRuns", json!({"limit": 7, "page": page}));
        paged.extend(column(&answer["runs"], "id"));
        page = text(&answer["next_page"]);
    }
    assert_eq!((paged.len(), paged), (414, whole));
}

/// Follows a log to its end.
fn follow(api: &Caller, mut request: Value) -> String {
    let mut output = String::new();
    request["wait"] = "5s".into();
    eventually("the log to finish", 2 * PATIENCE, || {
        let answer = api.ok("GetLogs", request.clone());
        output.extend(column(&answer["logs"], "text"));
        request["cursor"] = answer["cursor"].clone();
        answer["finished"] == true
    });
    output
}

#[test]
fn a_log_is_followed_while_it_runs_and_to_its_last_line() {
    let cluster = Cluster::new();
    let api = working(&cluster);
    api.define("", "chatty", "echo first; until [ -e go ]; do sleep 0.1; done; seq 200000");
    let id = api.submit("", "chatty");
    let early = eventually("the first line", PATIENCE, || {
        let answer = api.ok("GetLogs", json!({"id": id, "wait": "5s"}));
        if column(&answer["logs"], "text") == ["first\n"] { Ok(answer) } else { Err(answer) }
    });
    assert_eq!(early["finished"], false);
    cluster.write("go", "");
    let rest = follow(&api, json!({"id": id, "cursor": early["cursor"]}));
    assert!(rest == (1..=200_000).map(|n| format!("{n}\n")).collect::<String>(), "{}", rest.len());

    api.define("", "silent", "true");
    assert_eq!(follow(&api, json!({"id": api.submit("", "silent")})), "");
}

#[test]
fn every_task_of_a_wide_run_has_its_log_and_its_attempt() {
    let cluster = Cluster::new();
    let api = working(&cluster);
    let fanout = json!({"mode": "MODE_SHARDED", "shards": 300});
    let job = json!({"name": "wide", "fanout": fanout, "run": {"shell": "echo $DUELY_SHARD"}});
    api.ok("Apply", json!({"jobs": [job]}));
    let id = api.submit("", "wide");
    let output = follow(&api, json!({"id": id}));
    let mut shards: Vec<u32> = output.lines().map(|line| line.parse().unwrap()).collect();
    shards.sort_unstable();
    assert_eq!(shards, Vec::from_iter(0..300));
    assert_eq!(follow(&api, json!({"id": id, "task": "shard-299"})), "299\n");
    api.refusal("GetLogs", json!({"id": id, "task": "reduce"}), "not_found");

    let tasks = api.ok("ListTasks", json!({"id": id, "page": "298"}))["tasks"].clone();
    assert_eq!(column(&tasks, "name"), ["shard-298", "shard-299"]);
    assert_eq!(tasks[1]["attempt"]["state"], "ATTEMPT_STATE_SUCCEEDED");
    assert_eq!(api.ok("GetRun", json!({"id": id}))["attempts"].as_array().unwrap().len(), 100);
}

#[test]
fn finished_runs_are_explained_retried_and_marked() {
    let cluster = Cluster::new();
    let api = working(&cluster);
    api.define("", "flaky", "echo $DUELY_RUN_ID >> out; test -e mended");
    let ids = [(); 4].map(|()| api.submit("", "flaky"));
    ids.iter().for_each(|id| drop(api.wait_run("", id, "FAILED")));
    let [retried, marked, ..] = &ids;

    let why = api.ok("Why", json!({"subject": retried}));
    assert!(text(&why["sentence"]).contains("failed") && why["cause"] == "finished", "{why}");
    let refusal = api.refusal("Cancel", json!({"id": retried}), "failed_precondition");
    assert!(refusal.ends_with("it has already ended as failed"), "{refusal}");
    let run = api.ok("Mark", json!({"id": marked, "state": "RUN_STATE_SUCCEEDED"}));
    assert_eq!(run["state"], "RUN_STATE_SUCCEEDED");

    // Of retries that race, one reopens the run.
    cluster.write("mended", "");
    let accepted = std::thread::scope(|scope| {
        let calls = [(); 6].map(|()| scope.spawn(|| api.rpc("RetryRun", json!({"id": retried}))));
        calls.map(|call| call.join().unwrap().status)
    });
    assert_eq!(accepted.iter().filter(|status| **status == 200).count(), 1, "{accepted:?}");
    let run = api.wait_run("", retried, "SUCCEEDED");
    assert_eq!(
        column(&run["attempts"], "state"),
        ["ATTEMPT_STATE_FAILED", "ATTEMPT_STATE_SUCCEEDED"]
    );

    let counted = api.ok("RetryMany", json!({"filter": {"job": "flaky"}, "dry_run": true}));
    assert_eq!(counts(counted), json!(["2", "0", false]));
    assert_eq!(api.ok("RetryMany", json!({"filter": {"job": "flaky"}}))["changed"], "2");
    ids.iter().for_each(|id| drop(api.wait_run("", id, "SUCCEEDED")));
    assert_eq!(cluster.lines("out").len(), 7);

    let later = text(&api.post("/v1/jobs/flaky/runs", json!({"delay": "1h"})).json()["id"]);
    api.refusal("RetryRun", json!({"id": later}), "failed_precondition");
    for _ in 0..2 {
        assert_eq!(api.ok("Cancel", json!({"id": later}))["outcome"], "CANCEL_OUTCOME_CANCELLED");
    }
    for method in ["GetRun", "Cancel", "RetryRun", "GetLogs", "ListTasks"] {
        api.refusal(method, json!({"id": "r-999"}), "not_found");
        api.refusal(method, json!({"id": "flaky"}), "invalid_argument");
    }
}

#[test]
fn a_bulk_cancel_says_when_there_is_more() {
    let cluster = Cluster::new();
    let api = Caller::of(&cluster.master("m1", &[]));
    api.leader();
    api.define("", "later", "true");
    for count in [10_000, 5] {
        api.ok("Submit", json!({"runs": vec![json!({"job": "later", "delay": "3600s"}); count]}));
    }
    assert_eq!(api.ok("CancelMany", json!({"dry_run": true}))["matched"], "10005");
    assert_eq!(counts(api.ok("CancelMany", json!({}))), json!(["10000", "10000", true]));
    assert_eq!(counts(api.ok("CancelMany", json!({}))), json!(["5", "5", false]));
}
