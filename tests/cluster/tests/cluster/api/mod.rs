//! The API, over gRPC and JSON, on the leader and through a standby.

pub mod caller;
mod failover;
mod refusals;
mod runs;
mod steps;

use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, Node, PATIENCE, eventually};
use duely_proto::v1::{self, submission::When};
use prost::Message;
use serde_json::json;

use caller::{Caller, column, text};

/// Two masters, the leader first.
fn pair(cluster: &Cluster) -> [Node; 2] {
    let mut masters = ["m1", "m2"].map(|name| cluster.master(name, &[]));
    let leader = Caller::of(masters[1].wait_ready()).leader();
    masters[0].wait_ready();
    masters.sort_by_key(|master| master.name() != leader);
    masters
}

/// One master with a worker that has joined.
fn working(cluster: &Cluster) -> Caller {
    let api = Caller::of(&cluster.master("m1", &[]));
    cluster.worker("w1", &["--allow-shell", "--slots", "4", "--max-log", "4MiB"]);
    eventually("the worker to join", PATIENCE, || {
        api.rpc("ListWorkers", json!({})).json()["workers"][0].is_object()
    });
    api
}

#[test]
fn any_master_answers_grpc_and_json() {
    let cluster = Cluster::new();
    let masters = pair(&cluster);
    cluster.worker("w1", &["--allow-shell"]);
    for (master, other) in [(&masters[0], &masters[1]), (&masters[1], &masters[0])] {
        let (api, other, job) = (Caller::of(master), Caller::of(other), master.name());
        api.with("x-duely-user", "zoë").define("", job, "echo 42 > $DUELY_RESULT_FILE");
        assert_eq!(other.get(&format!("/v1/jobs/{job}")).json()["author"], "zoë");

        let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let runs = vec![v1::Submission { job: job.into(), ..Default::default() }];
        let request = v1::SubmitRequest { runs, ..Default::default() };
        let submitted: v1::SubmitResponse =
            api.with("traceparent", trace).grpc("duely.v1.Scheduler/Submit", request).unwrap();
        let id = submitted.runs[0].id.clone();
        let shown = other.wait_run("", &id, "SUCCEEDED");
        assert_eq!(
            (text(&shown["result"]), text(&shown["traceparent"])),
            ("42".into(), trace.into())
        );

        let request = v1::GetRunRequest { id, ..Default::default() };
        let run: v1::Run = api.grpc("duely.v1.Scheduler/GetRun", request).unwrap();
        assert_eq!(serde_json::to_value(&run).unwrap(), shown);
        assert_eq!(run.attempts[0].worker, "w1");

        let missing = v1::JobRequest { name: "absent".into(), ..Default::default() };
        let status = api.grpc::<()>("duely.v1.Scheduler/GetJob", missing).unwrap_err();
        assert_eq!(status.code(), tonic::Code::NotFound);
        assert_eq!(api.refusal("GetJob", json!({"name": "absent"}), "not_found"), status.message());

        let status = api.ok("GetStatus", json!({}));
        assert_eq!(status["leader"], masters[0].name());
        assert_eq!(column(&status["masters"], "name"), ["m1", "m2"]);
        eventually("no lag", PATIENCE, || {
            api.ok("ListQueues", json!({}))["queues"][0]["lag"] == "0"
        });
        assert!(api.get("/").body.contains("<html"));
        assert!(api.get("/metrics").body.contains("duely_"));
    }
}

#[test]
fn the_friendly_routes_submit_and_find_runs() {
    let cluster = Cluster::new();
    let api = working(&cluster);
    api.define("", "echo", "cat $DUELY_INPUT_FILE > $DUELY_RESULT_FILE");
    assert_eq!(column(&api.get("/v1/jobs?search=ECH").json()["jobs"], "name"), ["echo"]);

    let body =
        "\u{feff}{\"params\": {\"order\": 4711}, \"input\": {\"a\":[1]}, \"key\": \"k\"}\r\n";
    let created = api.send("POST", "/v1/jobs/echo/runs", body);
    assert_eq!(created.status, 201, "{}", created.body);
    let again = api.send("POST", "/v1/jobs/echo/runs", body);
    assert_eq!((again.status, &again.json()["id"]), (200, &created.json()["id"]));
    let run = eventually("the run to end", PATIENCE, || {
        let run = api.get(&format!("{}?wait=30s", created.header("location").unwrap())).json();
        if run["ended"].is_string() { Ok(run) } else { Err(run) }
    });
    assert_eq!((&run["params"]["order"], &run["result"]), (&json!("4711"), &json!(r#"{"a":[1]}"#)));

    let later = text(&api.post("/v1/jobs/echo/runs", json!({"delay": "2h"})).json()["id"]);
    let ids = |query: &str| column(&api.get(&format!("/v1/runs?{query}")).json()["runs"], "id");
    assert_eq!(ids("job=echo"), [later.clone(), text(&run["id"])]);
    assert_eq!(ids("state=Succeeded,failed&since=1h"), [text(&run["id"])]);
    assert_eq!(ids("state=scheduled"), [later]);
    assert_eq!(api.post("/v1/jobs/absent/runs", json!({})).status, 404);

    let file = "{name: nightly, schedule: {cron: '0 2 * * *'}, run: {shell: 'true'}}";
    let checked = api.ok("CheckJobs", json!({"text": file}));
    assert!(text(&checked["jobs"][0]["next"][4]).contains("T02:00:00"), "{checked}");
    let checked = api.ok("CheckJobs", json!({"text": "name: a\nrun: {shell: x}\ntimout: 1s\n"}));
    assert_eq!(checked["errors"][0]["line"], 3, "{checked}");
}

#[test]
fn a_service_completes_an_attempt_through_any_master_with_its_token() {
    let cluster = Cluster::new();
    let standby = Caller::of(&pair(&cluster)[1]);
    cluster.worker("w1", &[]);
    let service = Server::scripted([Response::new(202, "")]);
    let job = json!({"name": "render", "run": {"http": {"url": service.url("/"), "async": true}}});
    standby.ok("Apply", json!({"jobs": [job]}));
    let id = standby.submit("", "render");
    let token = service.wait_requests(1)[0].header("duely-token").unwrap().to_owned();

    let beat = json!({"token": token, "progress": {"fraction": 0.5, "message": "half"}});
    assert_eq!(standby.post("/v1/attempts/heartbeat", beat).status, 200);
    let run = standby.wait_run("", &id, "RUNNING");
    assert_eq!(run["attempts"][0]["progress"]["message"], "half");

    let guessed = format!("{}{}", &token[..token.len() - 32], "0".repeat(32));
    let refused = standby.post("/v1/attempts/complete", json!({"token": guessed}));
    assert!((400..500).contains(&refused.status), "{refused:?}");
    let done = standby.holding(&token).post("/v1/attempts/complete", json!({"result": {"n": 3}}));
    assert_eq!(done.status, 200, "{}", done.body);
    assert_eq!(standby.wait_run("", &id, "SUCCEEDED")["result"], r#"{"n":3}"#);
}

#[test]
fn the_submit_topic_takes_runs_and_rejects_what_is_wrong() {
    let cluster = Cluster::new();
    let api = Caller::of(&cluster.master("m1", &[]));
    api.leader();
    api.define("", "expire", "true");
    let message = |job: &str| {
        let when = Some(When::Delay(duely_proto::time::duration(3_600_000_000)));
        let run = v1::Submission { job: job.into(), when, ..Default::default() };
        let kind = Some(v1::submit_message::Kind::Submit(run));
        v1::SubmitMessage { kind, ..Default::default() }.encode_to_vec()
    };
    let kafka = cluster.kafka();
    kafka.produce(&cluster.topic("submit.0"), 0, &[&message("absent"), &message("expire")]);
    eventually("the run", PATIENCE, || api.get("/v1/runs").json()["runs"][0]["job"] == "expire");
    let reject =
        eventually("the reject", PATIENCE, || kafka.consume(&cluster.topic("rejects.0"), 0).pop());
    let reject = v1::Reject::decode(&reject[..]).unwrap();
    assert_eq!((reject.offset, &reject.message), (0, &message("absent")));
    assert!(reject.reason.contains("absent"), "{}", reject.reason);
}

#[test]
fn namespaces_of_every_partition_are_served_by_every_master() {
    let cluster = Cluster::new();
    let masters = ["m1", "m2"].map(|name| cluster.master(name, &["--partitions", "2"]));
    let apis = masters.each_ref().map(|master| Caller::of(master.wait_ready()));
    eventually("each master to lead one partition", 2 * PATIENCE, || {
        let masters = apis[0].ok("GetStatus", json!({}))["masters"].clone();
        let leads = |at: usize| masters[at]["leads"].as_array().map_or(0, Vec::len);
        if (leads(0), leads(1)) == (1, 1) { Ok(()) } else { Err(masters) }
    });
    let mut partitions = Vec::new();
    for (index, name) in ["a", "b", "c", "d"].into_iter().enumerate() {
        let (api, other) = (&apis[index / 2], &apis[1 - index / 2]);
        let placed = api.ok("PutNamespace", json!({"name": name, "max_jobs": 1}));
        partitions.push(placed["partition"].as_u64().unwrap());
        other.define(name, "only", "true");
        let second = json!({"namespace": name, "jobs": [{"name": "more", "run": {"shell": "x"}}]});
        api.refusal("Apply", second, "resource_exhausted");
        let id = other.submit(name, "only");
        assert_eq!(api.wait_run(name, &id, "QUEUED")["namespace"], name);
        api.refusal("GetRun", json!({"id": id}), "not_found");
    }
    assert!(partitions.contains(&0) && partitions.contains(&1), "{partitions:?}");
    for (index, name) in ["a", "b", "c", "d"].into_iter().enumerate() {
        let (api, namespace) = (&apis[index / 2], json!({"namespace": name}));
        api.refusal("DeleteNamespace", namespace.clone(), "failed_precondition");
        api.ok("CancelMany", namespace.clone());
        api.ok("DeleteJob", json!({"namespace": name, "name": "only"}));
        api.ok("DeleteNamespace", namespace.clone());
        api.refusal("ListJobs", namespace, "not_found");
    }
}
