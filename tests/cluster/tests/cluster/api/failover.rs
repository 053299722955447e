//! What callers see while the leader is lost.

use duely_harness::{Cluster, PATIENCE, Proxy, eventually, shared_etcd, shared_kafka};
use serde_json::json;

use super::caller::{Caller, column};
use super::pair;

#[test]
fn a_standby_holds_a_call_until_a_dead_leader_is_replaced() {
    let cluster = Cluster::new();
    let [leader, standby] = pair(&cluster);
    let api = Caller::of(&standby);
    api.define("", "later", "true");
    leader.kill9();
    let run = json!({"key": "k", "delay": "1h"});
    // A loaded machine can take longer to fail over than a call waits.
    eventually("the submission to be taken", PATIENCE, || {
        let answer = api.post("/v1/jobs/later/runs", run.clone());
        assert!([200, 201, 502, 503].contains(&answer.status), "{answer:?}");
        answer.status < 300
    });
    assert_eq!(api.leader(), standby.name());
    assert_eq!(column(&api.get("/v1/runs").json()["runs"], "key"), ["k"]);
}

#[test]
fn a_frozen_leader_holds_no_call_and_only_safe_ones_are_repeated() {
    let cluster = Cluster::new();
    let [leader, standby] = pair(&cluster);
    let api = Caller::of(&standby);
    api.define("", "later", "true");
    leader.stop();
    let submit = |key: &str| api.post("/v1/jobs/later/runs", json!({"key": key, "delay": "1h"}));
    let (read, keyed, unkeyed) = std::thread::scope(|scope| {
        let (read, keyed) = (scope.spawn(|| api.get("/v1/jobs")), scope.spawn(|| submit("k")));
        let unkeyed = submit("");
        (read.join().unwrap(), keyed.join().unwrap(), unkeyed)
    });
    assert_eq!(column(&read.json()["jobs"], "name"), ["later"]);
    assert_eq!(keyed.status, 201, "{}", keyed.body);
    assert_eq!(unkeyed.json()["code"], "unknown", "{}", unkeyed.body);

    // The old leader now reads the requests that it was sent, and must do nothing with them.
    leader.cont();
    let thawed = Caller::of(&leader);
    eventually("the old leader to follow", PATIENCE, || thawed.leader() == standby.name());
    assert_eq!(column(&thawed.get("/v1/runs").json()["runs"], "key"), ["k"]);
}

#[test]
fn status_and_health_answer_without_a_leader() {
    let etcd = Proxy::to(&shared_etcd());
    let cluster = Cluster::on(&etcd.url(), &shared_kafka());
    let [leader, standby] = pair(&cluster);
    let api = Caller::of(&standby);
    let health = api.get("/v1/health");
    assert_eq!((health.status, &health.json()["leader"]), (200, &json!(leader.name())));

    etcd.cut();
    leader.kill9();
    eventually("both causes", PATIENCE, || {
        let health = api.get("/v1/health");
        assert_eq!((health.status, &health.json()["status"]), (503, &json!("error")));
        let causes = column(&health.json()["reasons"], "cause");
        if causes == ["no_leader", "etcd"] { Ok(()) } else { Err(health.body) }
    });
    assert_eq!(api.ok("GetStatus", json!({}))["leader"], "");
    let ready = api.get("/readyz");
    assert!(ready.status == 503 && ready.body.contains("etcd"), "{ready:?}");
    assert_eq!(api.get("/healthz").status, 200);
    api.refusal("Submit", json!({"runs": [{"job": "any"}]}), "unavailable");

    etcd.restore();
    eventually("health to return", PATIENCE, || api.get("/v1/health").json()["status"] == "ok");
}
