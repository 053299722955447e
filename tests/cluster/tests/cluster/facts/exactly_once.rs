//! Emitted events, and jobs' successes, while the leader dies.

use duely_client::{Client, NewEvent};
use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::senders::{events, send_across_failover, two_masters, wait_once_each};
use crate::api::caller::{Caller, RUNTIME, column, text};
use crate::work::Work;

#[test]
fn an_event_and_a_success_each_make_their_runs_once_across_a_failover() {
    let cluster = Cluster::new();
    let [leader, standby] = two_masters(&cluster, &[]);
    cluster.worker("w1", &[]);
    cluster.jobs(
        "
- {name: ship, trigger: {event: order.paid}, run: {handler: noop}}
- {name: mail, trigger: {event: order.paid, if: event >= 10}, run: {handler: noop}}
- {name: bill, trigger: {job: ship}, run: {handler: noop}}
",
    );
    let api = Caller::of(&standby);
    send_across_failover(&leader, 0..60, |number| {
        api.post(
            "/v1/events/order.paid",
            json!({"data": number, "id": format!("payment-{number}")}),
        )
    });
    wait_once_each(&api, "job=ship&state=succeeded", 0..60);
    wait_once_each(&api, "job=mail", 10..60);
    assert_eq!(events(&api, "name=order.paid").len(), 60);

    // A success and the run that it starts are on record together.
    let runs =
        |job: &str| api.get(&format!("/v1/runs?limit=1000&job={job}")).json()["runs"].clone();
    let successes = Value::from(events(&api, "job=bill"));
    let (mut shipped, mut heard) = (column(&runs("ship"), "id"), column(&successes, "source_id"));
    let (mut billed_for, mut ids) = (column(&runs("bill"), "event"), column(&successes, "id"));
    for list in [&mut shipped, &mut heard, &mut billed_for, &mut ids] {
        list.sort();
    }
    assert_eq!((shipped.len(), &heard, &billed_for), (60, &shipped, &ids));

    let filtered = r#"duely_events_total{namespace="default",effect="filtered"}"#;
    eventually("the count of events", PATIENCE, || standby.metric(filtered) == Some(10.0));
}

#[test]
fn the_client_emits_and_a_bad_event_is_refused_by_its_cause() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    cluster.jobs("- {name: ship, trigger: {event: paid}, run: {handler: noop}}");
    let answers = RUNTIME.block_on(async {
        let client = Client::builder([master.address()]).build().unwrap();
        let mut answers = Vec::new();
        for id in ["", "", "own", "own"] {
            answers
                .push(client.emit(NewEvent::named("paid").data(&7).unwrap().id(id)).await.unwrap());
        }
        answers
    });
    assert!(answers.iter().map(|answer| answer.duplicate).eq([false, false, false, true]));
    let ids = Vec::from_iter(answers.iter().map(|it| it.event.as_ref().unwrap().id.as_str()));
    assert_eq!(ids, ["e-1", "e-2", "e-3", "e-3"]);

    let api = Caller::of(&master);
    let event = |event: Value| api.refusal("Emit", json!({"event": event}), "invalid_argument");
    assert!(event(json!({"name": "paid", "data": "{"})).starts_with("data"));
    assert!(event(json!({"name": "a b"})).starts_with("name"));
    assert!(api.refusal("Emit", json!({}), "invalid_argument").starts_with("event"));
    let unwrapped = api.post("/v1/events/paid", json!({"order": 7})).json();
    assert!(text(&unwrapped["message"]).contains("expected `data` or `id`"), "{unwrapped}");
    assert_eq!(events(&api, "").len(), 3);
    assert_eq!(events(&api, "id=e-2")[0]["outcomes"][0]["effect"], "EVENT_EFFECT_STARTED");
}
