//! Inputs, results and signals of up to 8 MiB.

use duely_client::{Client, Code, NewRun, NewSignal};
use duely_harness::http::{self, Response, Server};
use duely_harness::{Cluster, Node, PATIENCE, eventually};
use duely_proto::bodies::Reference;
use duely_proto::v1::{self, submit_message::Kind};
use duely_proto::{direct, limits};
use prost::Message;
use serde_json::{Value, json};

use crate::api::caller::{Caller, RUNTIME};
use crate::direct::sample::{joined, masters};
use crate::work::{Work, text};

/// A JSON string of exactly `size` bytes, in which no stretch is like another.
pub fn value(mark: char, size: usize) -> String {
    let mut json = String::from('"');
    for number in 0..(size - 2) / 100 {
        json.push_str(&format!("{mark}{number:097}é"));
    }
    json.push_str(&"-".repeat(size - 1 - json.len()));
    json + "\""
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_same(found: &str, expected: &str) {
    let start = |text: &str| text.chars().take(200).collect::<String>();
    let (sizes, starts) = ([found, expected].map(str::len), [found, expected].map(start));
    assert!(found == expected, "{sizes:?} bytes, which begin as {starts:?}");
}

pub fn client(master: &Node) -> Client {
    RUNTIME.block_on(async { Client::builder([master.address()]).build().unwrap() })
}

#[track_caller]
pub fn ok<T>(call: impl Future<Output = duely_client::Result<T>>) -> T {
    RUNTIME.block_on(call).unwrap()
}

/// Waits for the run to succeed, and gives it whole.
#[track_caller]
pub fn succeeded(client: &Client, run: &str) -> v1::Run {
    let ended = async { tokio::time::timeout(3 * PATIENCE, client.wait(run)).await };
    let run = RUNTIME.block_on(ended).expect("the run ends").unwrap();
    assert_eq!(run.state(), v1::RunState::Succeeded, "{}", run.reason);
    run
}

fn read(cluster: &Cluster, file: &str) -> String {
    std::fs::read_to_string(cluster.dir().join(file)).unwrap()
}

/// Checks every answer that could hold the run's values, but for those that give them whole.
fn assert_left_out(api: &Caller, run: &str, job: &str) {
    let size = json!(limits::BODY.to_string());
    let left_out = |row: &Value, field: &str| {
        assert!(row[field] == "" && row[format!("{field}_size")] == size, "{field} of {row}");
    };
    let listed = &api.ok("ListRuns", json!({"filter": {"job": job}}))["runs"][0];
    left_out(listed, "input");
    left_out(listed, "result");
    left_out(&api.ok("ListTasks", json!({"id": run}))["tasks"][0]["attempt"], "result");
    left_out(&api.ok("ListAttempts", json!({"job": job}))["attempts"][0], "result");
    for (method, request) in [
        ("ListRuns", json!({})),
        ("ListAttempts", json!({})),
        ("ListAudit", json!({})),
        ("GetLatency", json!({"slowest": 100})),
        ("GetJob", json!({"name": job})),
        ("Why", json!({"subject": run})),
    ] {
        let answer = api.ok(method, request).to_string();
        assert!(answer.len() < 100_000 && !answer.contains("duely-body"), "{method}");
    }
}

#[test]
fn values_of_8_mib_pass_through_a_standby_and_outlast_every_masters_disk() {
    let cluster = Cluster::new();
    let [leader, standby] = masters(&cluster);
    let _direct = joined(&cluster, "direct", &[("DUELY_SERVER", standby.address())]);
    cluster.hire("consuming", 2, &[]);
    cluster.jobs(
        "
- {name: echo, run: {handler: echo}, on_success: {job: record}}
- {name: record, run: {shell: cp $DUELY_INPUT_FILE outcome}}
- name: join
  steps:
    - {name: copy, run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}}
    - {name: news, wait_for: news}
    - {name: gate, wait_for: open}
    - {name: last, after: [copy, news, gate], run: {shell: cp $DUELY_INPUT_FILE joined}}
",
    );
    let (api, via_standby) = (Caller::of(&standby), client(&standby));
    let (input, data) = (value('i', limits::BODY), value('s', limits::BODY));
    let echo = ok(via_standby.submit(NewRun::of("echo").input_text(&input))).id;
    let run = succeeded(&via_standby, &echo);
    assert_same(&run.input, &input);
    assert_same(&run.result, &input);
    assert_eq!((run.input_size, run.result_size), (0, 0));
    let attempt = run.attempts.last().unwrap();
    assert_eq!((attempt.result.len(), attempt.result_size), (0, limits::BODY as u64));
    let one = v1::ListTasksRequest { id: echo.clone(), limit: 1, ..Default::default() };
    let task = ok(via_standby.api().list_tasks(one)).tasks.remove(0);
    assert_same(&task.attempt.unwrap().result, &input);
    cluster.wait_runs("record", "succeeded", 1);
    assert!(read(&cluster, "outcome").ends_with(&format!(",\"result\":{input}}}")));
    assert_left_out(&api, &echo, "echo");

    let smaller = value('p', 1 << 20);
    let join = ok(via_standby.submit(NewRun::of("join").key("k").input_text(&smaller))).id;
    ok(via_standby.signal(NewSignal::to_key("join", "k", "news").data_text(&data)));
    cluster.wait_state(&join, "waiting");
    let sizes =
        ok(via_standby.steps(&join)).into_iter().map(|it| (it.result.len(), it.result_size));
    assert_eq!(Vec::from_iter(sizes), [(0, 1 << 20), (0, 8 << 20), (0, 0), (0, 0)]);

    [leader, standby].iter().for_each(|master| master.kill9());
    let heir = client(cluster.master("m3", &[]).wait_ready());
    cluster.leader();
    assert_same(&ok(heir.step(&join, "news")).unwrap().result, &data);
    ok(heir.signal(NewSignal::to_run(&join, "open")));
    let joined = format!(r#"{{"copy":{smaller},"news":{data},"gate":null"#);
    assert_same(&succeeded(&heir, &join).result, &format!(r#"{joined},"last":null}}"#));
    assert_same(&read(&cluster, "joined"), &format!("{joined}}}"));
    assert_same(&ok(heir.run(&echo)).result, &input);
}

#[test]
fn a_reduce_gets_large_results_whole_from_a_worker_and_from_a_callback() {
    let service =
        Server::scripted([(200, "[1, 2]"), (202, ""), (200, "")].map(|(status, body)| {
            Response::new(status, body).with_header("content-type", "application/json")
        }));
    let cluster = Cluster::new().staffed(1, 1, 2);
    let results = [value('a', limits::BODY), value('b', 100_000)];
    cluster.write("result-0", &results[0]);
    cluster.write("result-1", format!("[\n{}\r\n]", results[1]));
    cluster.jobs(&format!(
        "
- name: shell
  mode: map_reduce
  run:
    shell: |
      case $DUELY_PHASE in
        split) seq 0 1 > $DUELY_ITEMS_FILE ;;
        map) cp result-$(cat $DUELY_INPUT_FILE) $DUELY_RESULT_FILE ;;
        reduce) cp $DUELY_INPUT_FILE outcomes ;;
      esac
- name: service
  mode: map_reduce
  map: {{batch: 2}}
  stall_timeout: 5m
  run: {{http: {{url: '{}', async: true}}}}
",
        service.url("/")
    ));
    let line = |item, result: &str| {
        format!("{{\"item\":{item},\"state\":\"succeeded\",\"result\":{result}}}")
    };
    cluster.wait_state(&cluster.run("shell", &[]), "succeeded");
    let lines = [line(0, &results[0]), line(1, &format!("[{}]", results[1]))];
    assert_same(&read(&cluster, "outcomes"), &(lines.join("\n") + "\n"));

    let run = cluster.run("service", &[]);
    let map = &service.wait_requests(2)[1];
    let token = map.header("duely-token").unwrap();
    let halves = [value('c', limits::BODY / 2), value('d', limits::BODY / 2 - 3)];
    let complete = |space: &str| {
        let body =
            format!(r#"{{"token":"{token}","result":[{},{space}{}]}}"#, halves[0], halves[1]);
        http::post(map.header("duely-callback-url").unwrap(), &body).unwrap()
    };
    let over = complete(" ");
    assert!(over.status == 400 && over.body.contains("result: ") && over.body.contains("8388608"));
    assert_eq!(complete("").status, 200);
    cluster.wait_state(&run, "succeeded");
    let reduce = &service.requests()[2].body;
    assert!(reduce.contains(&line(1, &halves[0])) && reduce.contains(&line(2, &halves[1])));
}

#[test]
fn text_that_looks_like_a_reference_stays_text() {
    let cluster = Cluster::new().staffed(1, 1, 2);
    let client = client(&cluster.node("m1"));
    let lookalike = Reference { body: 0xab, size: 70_000 }.to_string();
    cluster.jobs(
        "
- name: copy
  steps:
    - {name: news, wait_for: news}
    - {name: copy, run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}}
    - {name: last, after: [news, copy], run: {shell: cp $DUELY_INPUT_FILE joined}}
",
    );
    let id = ok(client.submit(NewRun::of("copy").input_text(&lookalike))).id;
    ok(client.signal(NewSignal::to_run(&id, "news").data_text(&lookalike)));
    let run = succeeded(&client, &id);
    let listed = ok(client.api().list_runs(Default::default())).runs.remove(0);
    assert_eq!((&listed.input, &listed.result), (&run.input, &run.result));
    assert_eq!(run.input, lookalike);

    let parsed = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let same = parsed(&lookalike);
    assert_eq!(parsed(&read(&cluster, "joined")), json!({"news": same, "copy": same}));
    assert_eq!(parsed(&run.result), json!({"news": same, "copy": same, "last": null}));
    let steps = ok(client.steps(&id));
    assert_eq!([&steps[0], &steps[1]].map(|step| parsed(&step.result)), [same.clone(), same]);
}

#[test]
fn one_byte_over_is_refused_by_name_on_every_way_in() {
    let service = Server::scripted([Response::new(202, "")]);
    let cluster = Cluster::new().staffed(1, 1, 1);
    let master = cluster.node("m1");
    let (api, client) = (Caller::of(&master), client(&master));
    let url = service.url("/");
    cluster.jobs(&format!(
        "
- {{name: wait, steps: [{{name: news, wait_for: news}}]}}
- {{name: held, stall_timeout: 5m, run: {{http: {{url: '{url}', async: true}}}}}}
"
    ));
    let (most, over) = (value('m', limits::BODY), value('o', limits::BODY + 1));
    let names = |message: &str, field: &str| {
        assert!(message.contains(field) && message.contains("limit of 8388608"), "{message}");
    };
    let refused = |error: duely_client::Error, field| {
        assert_eq!(error.code(), Some(Code::InvalidArgument), "{error}");
        names(&error.to_string(), field);
    };
    let submit = client.submit(NewRun::of("wait").input_text(&over));
    refused(RUNTIME.block_on(submit).unwrap_err(), "input: ");
    let created = api.send("POST", "/v1/jobs/wait/runs", format!(r#"{{"input":{most}}}"#));
    let id = text(&created.json()["id"]).to_owned();
    let signal = |data: &str| NewSignal::to_run(&id, "news").data_text(data);
    refused(RUNTIME.block_on(client.signal(signal(&over))).unwrap_err(), "data: ");

    // Kafka limits what a message takes once it is compressed.
    let messages = [&over, &most].map(|data| {
        let kind = Some(Kind::Signal(signal(data).into()));
        v1::SubmitMessage { kind, ..Default::default() }.encode_to_vec()
    });
    let settings = [("compression.type", "zstd"), ("message.max.bytes", "9000000")];
    let (kafka, topic) = (cluster.kafka(), cluster.topic("submit.0"));
    kafka.produce_with(&settings, &topic, 0, &[&messages[0], &messages[1]]);
    let run = succeeded(&client, &id);
    assert_same(&run.input, &most);
    assert_same(&run.result, &format!(r#"{{"news":{most}}}"#));
    let reject =
        eventually("the reject", PATIENCE, || kafka.consume(&cluster.topic("rejects.0"), 0).pop());
    names(&v1::Reject::decode(&reject[..]).unwrap().reason, "data: ");

    cluster.run("held", &[]);
    let token = service.wait_requests(1)[0].header("duely-token").unwrap().to_owned();
    let write = |data: &str| {
        let piece = direct::ValuePiece { token: token.clone(), data: data.into() };
        api.grpc::<direct::WrittenValue>("duely.worker.v1.Gateway/WriteValue", piece)
    };
    let too_large = write(&over).unwrap_err();
    assert_eq!(too_large.code(), Code::InvalidArgument);
    names(too_large.message(), "the value");
    assert!(write("[1,").unwrap_err().message().starts_with("the value is not JSON"));
    let read = |reference: String| {
        let request = direct::ReadValueRequest { token: token.clone(), reference };
        api.grpc::<direct::Lines>("duely.worker.v1.Gateway/ReadValue", request)
    };
    let written = Reference::parse(&write("[1,\n2]").unwrap().reference).unwrap();
    assert_eq!(read(written.to_string()).unwrap().data, b"[1,2]");
    for wrong in [Reference { size: 4, ..written }, Reference { body: !written.body, ..written }] {
        assert_eq!(read(wrong.to_string()).unwrap_err().code(), Code::DataLoss);
    }
}

#[test]
fn large_requests_that_wait_for_their_turn_do_not_stall_their_connection() {
    let cluster = Cluster::embedded();
    let api = Caller::of(&cluster.dev(&[]));
    api.leader();
    let runs = vec![NewRun::of("absent").input_text(value('x', 3 << 20)).into()];
    let request = v1::SubmitRequest { runs, ..Default::default() };
    let submit = || api.grpc::<v1::SubmitResponse>("duely.v1.Scheduler/Submit", request.clone());
    let codes = std::thread::scope(|scope| {
        let threads = [(); 16].map(|()| scope.spawn(submit));
        threads.map(|thread| thread.join().unwrap().unwrap_err().code())
    });
    assert_eq!(codes, [Code::NotFound; 16]);
}
