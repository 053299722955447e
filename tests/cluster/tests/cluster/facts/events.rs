//! Named events and the successes of jobs: what each starts, and what is on record of it.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::everyday::{assert_has, column, duely, json, master_only, piped, runs, text};
use crate::work::{Work, rows};

/// Emits an event, and gives it as it is on record.
#[track_caller]
pub fn emit(cluster: &Cluster, name: &str, data: Value) -> Value {
    cluster.duely_json(&["emit", name, "--data", &data.to_string()])["event"].clone()
}

/// Such as `["audit filtered", "ship started"]`.
#[track_caller]
fn effects(event: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", text(&it["job"]), text(&it["effect"]));
    let mut lines = Vec::from_iter(rows(&event["outcomes"]).iter().map(line));
    lines.sort();
    lines
}

/// Waits until `duely events` with these flags lists exactly these events.
#[track_caller]
fn wait_listed(cluster: &Cluster, flags: &str, events: &[&Value]) {
    let wanted = Vec::from_iter(events.iter().map(|event| text(&event["id"])));
    eventually(&format!("{wanted:?} with {flags:?}"), PATIENCE, || {
        let listed = json(cluster, &format!("events {flags}"));
        (column(&listed, "id") == wanted).then_some(()).ok_or(listed.to_string())
    });
}

#[test]
fn a_condition_that_fails_on_one_event_is_on_record_and_stops_no_other() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        r#"
- name: ship
  trigger: {event: order.paid, if: event.total > 0, params: {order: event.id}}
  run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}
- {name: tally, trigger: {event: order.paid}, run: {handler: noop}}
"#,
    );
    let lacking = emit(&cluster, "order.paid", json!({"id": "A0"}));
    let free = emit(&cluster, "order.paid", json!({"id": "A1", "total": 0}));
    let paid = emit(&cluster, "order.paid", json!({"id": "A2", "total": 40}));
    let unheard = emit(&cluster, "order.lost", json!(null));
    assert_eq!(effects(&lacking), ["ship error", "tally started"]);
    assert_eq!(effects(&free), ["ship filtered", "tally started"]);
    assert_eq!(effects(&paid), ["ship started", "tally started"]);
    assert!(effects(&unheard).is_empty(), "{unheard}");

    cluster.wait_runs("tally", "succeeded", 3);
    cluster.wait_runs("ship", "succeeded", 1);
    let [shipped] = &runs(&cluster, "--job ship")[..] else { panic!("not one run") };
    assert_eq!([&shipped["trigger"], &shipped["event"]], [&json!("event"), &paid["id"]]);
    assert_eq!(shipped["params"], json!({"order": "A2"}));
    assert_eq!(shipped["result"], json!({"id": "A2", "total": 40}));

    wait_listed(&cluster, "", &[&unheard, &paid, &free, &lacking]);
    wait_listed(&cluster, "--job ship", &[&paid, &free, &lacking]);
    wait_listed(&cluster, "--name order.lost", &[&unheard]);
    wait_listed(&cluster, "--failed", &[&lacking]);
    let started = format!("ship: started {}", text(&shipped["id"]));
    assert_has(&duely(&cluster, "events").ok(), &[&started, "is false", "nothing: no job has"]);
    let whole = duely(&cluster, &format!("events {}", text(&lacking["id"]))).ok();
    assert_has(&whole, &["error", "if: ", "total", r#"{"id":"A0"}"#]);
    assert_has(&duely(&cluster, "events e-999").fails(1), &["e-999"]);
}

#[test]
fn an_event_with_an_id_counts_once_across_a_failover() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    cluster.jobs("- {name: ship, trigger: {event: paid}, run: {handler: noop}}");
    assert_eq!(json(&cluster, "why ship")["cause"], "no_event");
    let first = json(&cluster, "emit paid --id payment-1");
    assert_eq!(first["duplicate"], false);
    cluster.fail_over();

    let again = json(&cluster, "emit paid --id payment-1");
    assert_eq!([&again["duplicate"], &again["event"]["id"]], [&json!(true), &first["event"]["id"]]);
    assert_has(&duely(&cluster, "emit paid --id payment-1").ok(), &["The id is known"]);
    let other = json(&cluster, "emit paid --id payment-2");
    wait_listed(&cluster, "", &[&other["event"], &first["event"]]);
    assert_eq!(runs(&cluster, "--job ship").len(), 2);
}

#[test]
fn a_success_triggers_a_job_with_its_result_and_its_parameters() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        "
- {name: count, run: {shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE && test ! -e broken}}
- {name: alarm, trigger: {job: count, if: event.result > 10}, run: {handler: noop}}
",
    );
    let count = |input: &str| piped(&cluster, "run count -p site=north --input - --wait", input);
    count("3").ok();
    cluster.release("broken");
    count("50").fails(1);
    assert!(runs(&cluster, "--job alarm").is_empty());

    let failed = cluster.wait_row(&["runs"], json!({"job": "count", "state": "failed"}));
    std::fs::remove_file(cluster.dir().join("broken")).unwrap();
    duely(&cluster, &format!("retry {} --wait", text(&failed["id"]))).ok();
    let alarm = cluster.wait_row(&["runs"], json!({"job": "alarm", "state": "succeeded"}));
    assert_eq!(alarm["params"], json!({"site": "north"}));
    let event = cluster.wait_row(&["events"], json!({"id": alarm["event"]}));
    assert_eq!([&event["source"], &event["source_id"]], [&json!("job"), &failed["id"]]);
    assert_eq!(rows(&json(&cluster, "events")).len(), 2);
}

#[test]
fn a_flood_past_a_quota_is_on_record_and_stops_no_other_namespace() {
    let cluster = master_only();
    let job = "{name: ship, trigger: {event: paid}, run: {handler: noop}}";
    cluster.apply(job);
    duely(&cluster, "namespace set default --max-pending-runs 2").ok();
    duely(&cluster, "namespace create other").ok();
    piped(&cluster, "-n other apply -f -", job).ok();

    let send = |id: u32| duely(&cluster, &format!("emit paid --id {id} -o json"));
    let flood = [1, 2, 3, 4].map(send);
    assert_eq!(flood.each_ref().map(|sent| sent.code), [0, 0, 1, 1]);
    let flood = flood.map(|sent| sent.json()["event"].clone());
    let all = Vec::from_iter(flood.iter().flat_map(effects));
    assert_eq!(all, ["ship started", "ship started", "ship refused", "ship refused"]);
    wait_listed(&cluster, "--failed", &[&flood[3], &flood[2]]);
    let refused = duely(&cluster, "emit paid");
    assert_has(&refused.stdout, &["refused", "quota of 2"]);
    assert_has(&refused.fails(1), &["a quota refused event e-5 for job ship", "send it again"]);
    assert_eq!(effects(&json(&cluster, "-n other emit paid")["event"]), ["ship started"]);

    // Only the ids of the refused events are still free.
    duely(&cluster, "cancel --job ship --yes").ok();
    assert_eq!(effects(&send(3).json()["event"]), ["ship started"]);
    assert_eq!([1, 3].map(|id| send(id).json()["duplicate"] == true), [true, true]);

    // There is room for one run, and the event has two jobs.
    cluster.apply(&job.replace("ship", "tally"));
    assert_has(&send(6).fails(1), &["went into another job's run", "duely run"]);
    assert_eq!(send(6).json()["duplicate"], true);
}

#[test]
fn a_bad_condition_and_a_bad_event_are_refused_by_their_cause() {
    let cluster = master_only();
    cluster
        .write("f.yaml", "name: a\nrun: {handler: noop}\ntrigger:\n  event: e\n  if: evnt.x > 1\n");
    assert_has(&duely(&cluster, "apply -f f.yaml").fails(1), &["f.yaml:5:", "trigger.if", "evnt"]);
    for (line, code, cause) in [
        ("emit", 2, "<NAME>"),
        ("emit paid --data yes", 2, "not JSON"),
        ("emit paid --data-file nowhere", 1, "nowhere"),
        ("emit a/b", 1, "not a valid name"),
        ("events e-1 --failed", 2, "cannot be used with"),
    ] {
        assert_has(&duely(&cluster, line).fails(code), &[cause]);
    }
    assert_eq!(json(&cluster, "events"), json!([]));
}

#[test]
fn the_command_shows_a_webhooks_url_and_keeps_a_namespaces_topics() {
    let cluster = master_only();
    let hook = "{webhook: {scheme: github, secret: repository}}";
    cluster.apply(&format!("{{name: build, trigger: {hook}, run: {{handler: noop}}}}"));
    let url = cluster.node("m1").url("/v1/hooks/default/build");
    assert_has(&duely(&cluster, "job show build").ok(), &[&format!("# Webhook URL: {url}\n")]);
    assert_eq!(json(&cluster, "job show build")["webhook_url"], url);
    assert_has(&duely(&cluster, "job list").ok(), &["on a call of its webhook"]);

    let set = |flag: &str| json(&cluster, &format!("namespace set default {flag}"));
    let allowed = json!({"names": ["orders", "refunds"]});
    assert_eq!(set("--kafka-topics orders,refunds")["kafka_topics"], allowed);
    assert_eq!(set("--max-jobs 9")["kafka_topics"], allowed);
    assert_has(&duely(&cluster, "namespace list").ok(), &["orders,refunds"]);
    let emptied = cluster.duely_json(&["namespace", "set", "default", "--kafka-topics", ""]);
    assert_eq!([&emptied["kafka_topics"], &emptied["max_jobs"]], [&json!(null), &json!(9)]);
}
