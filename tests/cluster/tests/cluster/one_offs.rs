//! Submitting and cancelling single runs: by command, gRPC, JSON and Kafka.

use std::collections::BTreeSet;
use std::time::Duration;

use duely_client::v1::submit_message::Kind;
use duely_client::{Client, Error, NewRun, v1};
use duely_harness::{Cluster, PATIENCE, eventually, now_ms, output, repository};
use prost::Message;
use serde_json::{Value, json};

use crate::everyday::{
    add_worker, assert_has, column, duely, json, master_only, millis, piped, rfc3339, runs, text,
    wait_runs, with_worker,
};

const RECORD: &str = "{name: record, run: {shell: 'echo $DUELY_PARAMS >> out'}}";

fn on_topic(kind: Kind) -> Vec<u8> {
    v1::SubmitMessage { kind: Some(kind), ..Default::default() }.encode_to_vec()
}

fn produce(cluster: &Cluster, messages: &[Vec<u8>]) {
    let messages: Vec<&[u8]> = messages.iter().map(Vec::as_slice).collect();
    cluster.kafka().produce(&cluster.topic("submit.0"), 0, &messages);
}

#[test]
fn a_run_takes_parameters_a_time_and_a_key() {
    let cluster = with_worker();
    cluster.apply(
        "{name: record, params: {a: default, b: kept}, required_params: [order], \
         run: {shell: 'echo $DUELY_PARAMS >> out'}}",
    );
    assert_has(&duely(&cluster, "run record").fails(1), &["order"]);

    let at = now_ms() + 1000;
    let submit = format!("run record -p order=1 -p a=x=y --key k --at {}", rfc3339(at));
    let id = duely(&cluster, &submit).ok();
    let run = cluster.wait_state(id.trim(), "succeeded");
    assert!(millis(&run["due"]) == at && millis(&run["started"]) >= at, "{run:#}");

    // The key outlives the run.
    assert_eq!(duely(&cluster, &submit).ok(), id);
    assert_eq!(cluster.lines("out"), [r#"{"a":"x=y","b":"kept","order":"1"}"#]);
}

#[test]
fn a_batch_is_taken_whole_or_not_at_all() {
    let cluster = with_worker();
    cluster.apply(RECORD);
    let good = "\u{feff}{\"params\": {\"n\": 1}, \"key\": \"a\"}\r\n\r\n{\"key\": \"a\"}\r\n";
    for (bad, parts) in [
        (r#"{"parms": {}}"#, ["<stdin>:4", "parms"]),
        (r#"{"in": "soon"}"#, ["<stdin>:4", "duration"]),
        (r#"{"job": "nothing"}"#, ["nothing", "job"]),
    ] {
        assert_has(
            &piped(&cluster, "run record --batch -", format!("{good}{bad}")).fails(1),
            &parts,
        );
    }
    assert_eq!(runs(&cluster, ""), [] as [Value; 0]);

    let answer = piped(&cluster, "run record --batch - --wait -o json", good).json();
    assert_eq!((&answer[0]["id"], &answer[1]["duplicate"]), (&answer[1]["id"], &json!(true)));
    assert_eq!(cluster.lines("out"), [r#"{"n":"1"}"#]);
}

#[test]
fn past_a_limit_nothing_is_stored() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--max-pending-runs", "5"]);
    cluster.apply(RECORD);
    let batch = |lines: String| piped(&cluster, "run record --batch -", lines);
    let long = |size| "x".repeat(size);
    for (bad, field) in [
        (json!({"input": long((8 << 20) + 1)}), "input"),
        (json!({"params": {"a": long(32 * 1024)}}), "params"),
        (json!({"key": long(257)}), "key"),
    ] {
        assert_has(&batch(format!("{{}}\n{bad}")).fails(1), &[field, "limit"]);
    }
    assert_has(&piped(&cluster, "run record --input -", long(9 << 20)).fails(1), &["8 MiB"]);
    cluster.write("large", long(8 << 20));
    let copies = piped(&cluster, "run record --input large --batch -", "{}\n".repeat(10_000));
    assert_has(&copies.fails(1), &["<stdin>:8", "64 MiB"]);
    assert_has(&batch("{}\n".repeat(6)).fails(1), &["5"]);
    let too_many = json!({"runs": vec![json!({"job": "record"}); 10_001]});
    assert_has(&master.post("/v1/rpc/Submit", &too_many.to_string()).body, &["10000"]);
    assert_eq!(runs(&cluster, ""), [] as [Value; 0]);

    batch(format!("{}\n", json!({"input": long(256 * 1024)})).repeat(5)).ok();
    assert_eq!(runs(&cluster, "").len(), 5);
}

#[test]
fn cancel_by_key_says_what_it_found_and_holds_if_it_comes_first() {
    let cluster = with_worker();
    cluster.apply(RECORD);
    let cancel = |key: &str| duely(&cluster, &format!("cancel --job record --key {key} -o json"));

    let waiting = cluster.run("record", &["--key", "waiting", "--in", "30m"]);
    assert_eq!(cancel("waiting").json(), json!({"outcome": "cancelled", "id": waiting}));
    assert_eq!(cancel("waiting").json()["outcome"], "cancelled");
    cluster.wait_state(&waiting, "cancelled");

    assert_eq!(cancel("overtaken").json()["outcome"], "unknown");
    cluster.wait_state(&cluster.run("record", &["--key", "overtaken"]), "cancelled");

    json(&cluster, "run record --key done -p n=1 --wait");
    let late = cancel("done");
    assert_eq!((late.code, &late.json()["outcome"]), (1, &json!("already_started")));
    assert_eq!(cluster.lines("out"), [r#"{"n":"1"}"#]);
}

#[test]
fn any_master_takes_submissions_as_json() {
    let cluster = with_worker();
    cluster.apply(RECORD);
    let standby = cluster.master("m2", &[]);
    standby.wait_ready();
    let submit = r#"{"runs": [{"job": "record", "params": {"n": "1"}},
                             {"job": "record", "key": "k", "delay": "1800s"}]}"#;
    let answer = standby.post("/v1/rpc/Submit", submit).json();
    let cancel = standby.post("/v1/rpc/Cancel", r#"{"key": {"job": "record", "key": "k"}}"#);
    assert_eq!(cancel.json()["outcome"], "CANCEL_OUTCOME_CANCELLED");
    for (id, state) in column(&answer["runs"], "id").into_iter().zip(["succeeded", "cancelled"]) {
        cluster.wait_state(id, state);
    }
    assert_eq!(standby.post("/v1/rpc/Submit", r#"{"runs": [{"job": "nothing"}]}"#).status, 404);
}

#[test]
fn the_rust_client_awaits_typed_results_and_follows_the_leader() {
    let cluster = with_worker();
    cluster.master("m2", &[]).wait_ready();
    cluster.apply(
        "- {name: echo, run: {shell: 'cat $DUELY_INPUT_FILE > $DUELY_RESULT_FILE'}}\n\
         - {name: fail, run: {shell: exit 1}}",
    );
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::builder(cluster.servers().split(',')).patience(PATIENCE);
        let client = client.build().unwrap();
        let echo = |key: &str| NewRun::of("echo").key(key).input(&(7, key)).unwrap();
        assert_eq!(client.call::<(u8, String)>(echo("a")).await.unwrap(), (7, "a".into()));
        let failure = client.call::<()>(NewRun::of("fail")).await.unwrap_err();
        assert!(matches!(failure, Error::Unsuccessful(_)), "{failure}");
        client.submit(echo("later").after(Duration::from_secs(1800))).await.unwrap();

        cluster.leader().stop();
        assert_eq!(client.call::<(u8, String)>(echo("b")).await.unwrap(), (7, "b".into()));
        let outcome = client.cancel_key("echo", "later").await.unwrap();
        assert_eq!(outcome, v1::CancelOutcome::Cancelled);
    });
    assert_eq!(runs(&cluster, "--job echo").len(), 3);
}

#[test]
fn each_message_on_the_submit_topic_takes_effect_once_across_a_failover() {
    let cluster = master_only();
    cluster.master("m2", &[]).wait_ready();
    cluster.apply("{name: count, run: {handler: noop}}");
    let numbered = |n: u32| on_topic(Kind::Submit(NewRun::of("count").param("n", n).into()));
    produce(&cluster, &(0..300).map(numbered).collect::<Vec<_>>());
    wait_runs(&cluster, "", 1);
    cluster.leader().kill9();
    produce(&cluster, &(300..600).map(numbered).collect::<Vec<_>>());

    add_worker(&cluster, "w1");
    wait_runs(&cluster, "--state succeeded", 600);
    let all = runs(&cluster, "");
    let numbers: BTreeSet<&str> = all.iter().map(|run| text(&run["params"]["n"])).collect();
    assert_eq!((all.len(), numbers.len()), (600, 600));
}

#[test]
fn a_bad_message_on_the_submit_topic_goes_to_rejects_and_stops_nothing() {
    let cluster = with_worker();
    cluster.apply(RECORD);
    let submit = |run: NewRun| on_topic(Kind::Submit(run.into()));
    let messages = [
        b"\xff not protobuf".to_vec(),
        submit(NewRun::of("nothing")),
        submit(NewRun::of("record").param("a", "x".repeat(300_000))),
        on_topic(Kind::Cancel(v1::RunKey { job: "record".into(), key: "paid".into() })),
        submit(NewRun::of("record").key("paid").param("n", 1)),
        submit(NewRun::of("record").key("twice").param("n", 2)),
        submit(NewRun::of("record").key("twice").param("n", 2)),
    ];
    produce(&cluster, &messages);

    let rejects = eventually("three rejects", PATIENCE, || {
        Some(cluster.kafka().consume(&cluster.topic("rejects.0"), 0)).filter(|all| all.len() >= 3)
    });
    let rejects: Vec<_> = rejects.iter().map(|r| v1::Reject::decode(&r[..]).unwrap()).collect();
    assert_eq!(rejects.iter().map(|reject| reject.offset).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(rejects[0].message, messages[0]);
    for (reject, cause) in rejects.iter().zip(["SubmitMessage", "nothing", "params"]) {
        assert_has(&reject.reason, &[cause]);
    }
    wait_runs(&cluster, "--state succeeded", 1);
    assert_eq!(runs(&cluster, "--state scheduled,queued,running"), [] as [Value; 0]);
    assert_eq!(cluster.lines("out"), [r#"{"n":"2"}"#]);
}

#[test]
fn the_python_example_submits_and_cancels_over_grpc_and_through_kafka() {
    let cluster = with_worker();
    let example = repository().join("examples/python");
    let python = |args: String| {
        let mut command = cluster.command(example.join("run.sh"));
        command.args(args.split(' '));
        output(command, b"")
    };
    let grpc = |args: &str| python(format!("{args} --server {}", cluster.servers()));
    let (brokers, topic) = (cluster.kafka().brokers().to_owned(), cluster.topic("submit.0"));
    let kafka = |args: &str| python(format!("{args} --kafka {brokers} --topic {topic}")).ok();

    assert_has(&grpc("place 1").fails(1), &["expire-order"]);
    cluster.duely(&["apply", "-f", example.join("jobs.yaml").to_str().unwrap()]).ok();
    assert_eq!(grpc("place 1 2 1").ok(), "r-1 created\nr-2 created\nr-1 known\n");
    assert_eq!(kafka("pay 2 4"), "sent\nsent\n");
    kafka("place 4 3 --seconds 0.1");
    assert_eq!(cluster.wait_lines("expired-orders.txt", 1), [r#"expired {"order":"3"}"#]);
    assert_eq!(grpc("pay 1 3 9").ok(), "cancelled\nalready_started\nunknown\n");
    for id in ["r-1", "r-2"] {
        cluster.wait_state(id, "cancelled");
    }
    assert_eq!(cluster.lines("expired-orders.txt").len(), 1);
}
