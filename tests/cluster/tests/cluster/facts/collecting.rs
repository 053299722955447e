//! `debounce` and `batch`, by key.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::events::emit;
use crate::everyday::{assert_has, duely, json, millis, text};
use crate::work::Work;

/// A job whose result is its input, and whose trigger has this field.
fn echo(name: &str, collecting: &str) -> String {
    let trigger = format!("{{event: {name}, params: {{user: event.user}}, {collecting}}}");
    let run = "{shell: cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE}";
    format!("- {{name: {name}, trigger: {trigger}, run: {run}}}\n")
}

fn data(user: &str, number: u32) -> Value {
    json!({"user": user, "number": number})
}

/// The run that an event went into, after checking how.
#[track_caller]
fn run_of(event: &Value, effect: &str) -> String {
    assert_eq!(event["outcomes"][0]["effect"], effect, "{event:#}");
    text(&event["outcomes"][0]["run"]).to_owned()
}

#[test]
fn a_debounced_key_keeps_its_last_event_across_a_failover() {
    let cluster = Cluster::new().staffed(2, 0, 0);
    cluster.jobs(&echo("edit", r#"debounce: {key: "{user}", quiet: 1h}"#));
    let ann = run_of(&emit(&cluster, "edit", data("ann", 1)), "started");
    let bob = run_of(&emit(&cluster, "edit", data("bob", 2)), "started");
    assert_eq!(run_of(&emit(&cluster, "edit", data("ann", 3)), "joined"), ann);
    cluster.fail_over();
    let last = emit(&cluster, "edit", data("ann", 4));
    assert_eq!(run_of(&last, "joined"), ann);

    let why = cluster.wait_why(&ann, "collecting");
    assert_has(text(&why["sentence"]), &["for key ann", "3 events"]);
    assert_has(&duely(&cluster, "why edit").ok(), &["2 runs collecting events"]);
    let run = cluster.wait_state(&ann, "scheduled");
    assert_eq!(run["input"], data("ann", 4).to_string());
    assert_eq!(millis(&run["due"]) - millis(&last["time"]), 3_600_000);
    assert_has(&duely(&cluster, &format!("show {ann}")).ok(), &["3 events, of which"]);
    assert_eq!(json(&cluster, &format!("show {bob}"))["events"], 1);

    duely(&cluster, &format!("cancel {ann}")).ok();
    assert_ne!(run_of(&emit(&cluster, "edit", data("ann", 5)), "started"), ann);
}

#[test]
fn events_that_never_stop_get_a_run_after_max() {
    let cluster = Cluster::new().staffed(1, 1, 2);
    cluster.jobs(&echo("edit", r#"debounce: {key: "{user}", quiet: 2s, max: 3s}"#));
    let first = emit(&cluster, "edit", data("ann", 0));
    let (run, mut last_joined) = (run_of(&first, "started"), 0);
    eventually("an event to start the next run", PATIENCE, || {
        let event = emit(&cluster, "edit", data("ann", last_joined + 1));
        let has_joined = event["outcomes"][0]["run"] == run;
        last_joined += u32::from(has_joined);
        !has_joined
    });
    let ended = cluster.wait_state(&run, "succeeded");
    assert_eq!(ended["result"], data("ann", last_joined));
    let waited = millis(&ended["due"]) - millis(&first["time"]);
    assert!((2000..=3000).contains(&waited), "{waited}");
}

#[test]
fn a_batch_runs_when_its_key_is_full_or_has_waited() {
    let cluster = Cluster::new().staffed(2, 1, 2);
    let by_size = echo("full", r#"batch: {key: "{user}", size: 3, wait: 1h}"#);
    cluster.jobs(&(by_size + &echo("slow", "batch: {size: 100, wait: 200ms}")));
    let ann = run_of(&emit(&cluster, "full", data("ann", 1)), "started");
    let bob = run_of(&emit(&cluster, "full", data("bob", 2)), "started");
    assert_eq!(run_of(&emit(&cluster, "full", data("ann", 3)), "joined"), ann);
    cluster.fail_over();
    assert_eq!(run_of(&emit(&cluster, "full", data("ann", 4)), "joined"), ann);
    assert_ne!(run_of(&emit(&cluster, "full", data("ann", 5)), "started"), ann);

    let list = json!([data("ann", 1), data("ann", 3), data("ann", 4)]);
    assert_eq!(cluster.wait_state(&ann, "succeeded")["result"], list);
    cluster.wait_why(&bob, "collecting");
    let alone = run_of(&emit(&cluster, "slow", data("ann", 6)), "started");
    assert_eq!(cluster.wait_state(&alone, "succeeded")["result"], json!([data("ann", 6)]));
}
