//! The routes that find runs, draw the graph, rerun a day and limit a key.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::json;

use super::senders::{numbers, two_masters};
use crate::api::caller::{Caller, column, text};
use crate::everyday::assert_has;
use crate::older_masters::list_as_first_release;
use crate::work::Work;

#[test]
fn runs_are_found_and_changed_by_tag_key_and_parameter_finished_or_not() {
    let cluster = Cluster::new();
    let [_leader, standby] = two_masters(&cluster, &[]);
    let api = Caller::of(&standby);
    cluster.jobs("- {name: render, params: {size: big}, run: {handler: noop}}");
    for number in 0..6 {
        let run = json!({
            "input": number,
            "key": format!("order,{number}"),
            "tags": {"team": if number < 4 { "a=b" } else { "c" }, "env": "prod"},
            "params": {"customer": number % 2},
            "priority": -number,
        });
        assert_eq!(api.post("/v1/jobs/render/runs", run).status, 201);
    }
    let filter = json!({"tags": {"team": "a=b"}, "params": {"customer": "1"}});
    assert_eq!(api.ok("CancelMany", json!({"filter": filter}))["changed"], "2");
    for (query, expected) in [
        ("state=cancelled", vec![1, 3]),
        ("tag=team=a=b", vec![0, 1, 2, 3]),
        ("tag=env=prod&param=customer=1", vec![1, 3, 5]),
        ("tag=env=prod&tag=team=c&job=render&since=1h", vec![4, 5]),
        ("key=order,3", vec![3]),
        ("key=order,4&state=cancelled", vec![]),
        ("param=size=big", vec![]),
    ] {
        assert_eq!(numbers(&api, query), expected, "{query}");
    }
    assert_eq!(api.get("/v1/runs?key=order,3").json()["runs"][0]["priority"], -3);
    assert_has(&api.get("/v1/audit").body, &["--tag team=a=b --param customer=1"]);
    assert_has(&api.get("/v1/runs?tag=team").body, &["tag: expected NAME=VALUE"]);

    let filter = json!({"key": "order,3", "states": ["RUN_STATE_CANCELLED"]});
    assert_eq!(api.ok("RetryMany", json!({"filter": filter}))["changed"], "1");
    assert_eq!(numbers(&api, "tag=env=prod&state=cancelled"), [1]);
    assert_eq!(numbers(&api, "key=order,3"), [3]);
}

#[test]
fn an_older_leader_is_sent_no_filter_that_it_would_ignore() {
    let cluster = Cluster::new();
    let [leader, standby] = two_masters(&cluster, &[]);
    let api = Caller::of(&standby);
    // A master whose lease lapses lists itself again, so the change is repeated until it shows.
    eventually("both refusals", PATIENCE, || {
        list_as_first_release(&cluster, leader.name());
        api.rpc("WhoAmI", json!({}));
        let listed = api.get("/v1/runs?tag=team=a").body;
        let cancelled = api.rpc("CancelMany", json!({"filter": {"key": "k"}})).body;
        let are_refused = listed.contains("filter.tags: the leader")
            && cancelled.contains("filter.key: the leader");
        if are_refused { Ok(()) } else { Err(listed + &cancelled) }
    });
}

#[test]
fn the_graph_has_each_jobs_runs_of_its_own_day_and_a_key_gets_its_limit() {
    let cluster = Cluster::new();
    let api = Caller::of(&cluster.master("m1", &[]));
    cluster.jobs(
        "
- name: extract
  schedule: {cron: '0 1 31 1 *', timezone: Asia/Tokyo}
  run: {handler: noop}
- name: report
  schedule: {cron: '0 23 31 1 *', timezone: America/New_York}
  needs: [{job: extract}]
  run: {handler: noop}
- name: render
  params: {customer: nobody}
  concurrency: {limit: 2, key: '{customer}'}
  run: {handler: noop}
",
    );
    let plan = api.post("/v1/jobs/extract/rerun", json!({"day": "2020-01-31"})).json();
    assert_eq!(column(&plan["runs"], "job"), ["extract", "report"]);
    let ids = column(&plan["runs"], "id");
    api.ok("Cancel", json!({"id": ids[0]}));

    // In UTC one is due on the day before, and the other on the day after.
    let graph = api.get("/v1/graph?day=2020-01-31").json();
    assert_eq!(
        graph["edges"],
        json!([{"upstream": "extract", "downstream": "report", "same": "day"}])
    );
    for (at, state) in ["RUN_STATE_CANCELLED", "RUN_STATE_QUEUED"].into_iter().enumerate() {
        let runs = &graph["jobs"][at]["runs"];
        assert_eq!(
            (column(runs, "id"), text(&runs[0]["state"])),
            (vec![ids[at].clone()], state.into())
        );
    }
    assert_eq!(api.get("/v1/graph?day=2020-01-30").json()["jobs"][0]["runs"], json!([]));
    assert_has(&api.get("/v1/graph?day=Monday").body, &["day: "]);
    assert_eq!(api.get("/v1/graph?job=absent").status, 404);

    let limit = json!({"key": "acme", "concurrency": 5});
    assert_eq!(api.post("/v1/jobs/render/keys", limit).status, 200);
    let limit = &api.get("/v1/jobs/render/keys").json()["keys"][0]["limit"];
    assert_eq!((&limit["key"], &limit["concurrency"]), (&json!("acme"), &json!(5)));
}
