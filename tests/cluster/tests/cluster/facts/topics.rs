//! Users' Kafka topics as triggers.

use std::ops::Range;

use duely_harness::{Cluster, PATIENCE, eventually, kafka_tool};
use serde_json::{Value, json};

use super::senders::{events, finding, numbers, two_masters, wait_once_each};
use crate::api::caller::{Caller, text};
use crate::everyday::{assert_has, piped};
use crate::work::Work;

fn allow(api: &Caller, namespace: &str, topics: &[&str]) {
    api.ok("PutNamespace", json!({"name": namespace, "kafka_topics": {"names": topics}}));
}

/// A line of a list of jobs.
fn job(name: &str, topic: &str) -> String {
    format!("- {{name: {name}, trigger: {{kafka: {{topic: {topic}}}}}, run: {{handler: noop}}}}\n")
}

/// Writes each number as a record.
fn produce(cluster: &Cluster, topic: &str, partition: u32, numbers: Range<u32>) {
    let texts = Vec::from_iter(numbers.map(|number| number.to_string()));
    let payloads = Vec::from_iter(texts.iter().map(String::as_bytes));
    cluster.kafka().produce(topic, partition, &payloads);
}

/// One master whose namespace `default` may read a topic, which does not exist yet.
fn allowed_topic(cluster: &Cluster) -> (Caller, String) {
    let (api, topic) = (Caller::of(&cluster.master("m1", &[])), cluster.topic("orders"));
    api.leader();
    allow(&api, "default", &[&topic]);
    (api, topic)
}

#[track_caller]
fn wait_finding(api: &Caller, namespace: &str, cause: &str) -> String {
    eventually(&format!("the finding {cause}"), PATIENCE, || finding(api, namespace, cause))
}

#[test]
fn each_record_of_every_partition_makes_its_run_once_across_failovers() {
    let cluster = Cluster::new();
    let [leader, standby] = two_masters(&cluster, &[]);
    let (api, topic) = (Caller::of(&standby), cluster.topic("orders"));
    cluster.kafka().create_partitions(&topic, 3);
    produce(&cluster, &topic, 1, 9_000..9_010);
    allow(&api, "default", &[&topic]);
    cluster.jobs(&(job("book", &topic) + &job("count", &topic)));

    produce(&cluster, &topic, 0, 0..100);
    wait_once_each(&api, "job=book", 0..100);
    std::thread::scope(|scope| {
        for part in 0..8 {
            let start = 100 + part * 100;
            produce(&cluster, &topic, part % 3, start..start + 100);
            if part == 3 {
                scope.spawn(|| leader.kill9());
            }
        }
    });
    cluster.kafka().create_partitions(&topic, 5);
    produce(&cluster, &topic, 4, 900..950);
    wait_once_each(&api, "job=book", 0..950);

    leader.restart();
    leader.wait_ready();
    standby.kill9();
    // A record that was read twice would come before the last one of its partition.
    (0..5).for_each(|part| produce(&cluster, &topic, part, 950 + part..951 + part));
    let api = Caller::of(&leader);
    for job in ["book", "count"] {
        wait_once_each(&api, &format!("job={job}"), 0..955);
    }
    assert_eq!(events(&api, "failed=true"), Vec::<Value>::new());
}

#[test]
fn an_unreadable_record_and_a_flood_stop_nothing_else_and_are_on_record() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--partitions", "2"]);
    let (api, topic) = (Caller::of(master.wait_ready()), cluster.topic("orders"));
    cluster.kafka().create_topic(&topic);
    let shop = json!({"name": "shop", "max_pending_runs": 5, "kafka_topics": {"names": [topic]}});
    let placed = eventually("both partitions to have a leader", PATIENCE, || {
        let answer = api.rpc("PutNamespace", shop.clone());
        if answer.status == 200 { Ok(answer.json()) } else { Err(answer.body) }
    });
    assert_eq!(placed["partition"], 1);
    let listener = "- {name: hear, trigger: {event: ping}, run: {handler: noop}}\n";
    let jobs = format!("jobs:\n{}{listener}", job("book", &topic));
    piped(&cluster, "apply -f - --namespace shop", jobs).ok();
    cluster.jobs(listener);

    cluster.kafka().produce(&topic, 0, &[b"\xff not text", b"{not JSON"]);
    produce(&cluster, &topic, 0, 0..12);
    assert_has(&wait_finding(&api, "shop", "topic_waiting"), &["book", "quota of 5 pending runs"]);
    wait_once_each(&api, "namespace=shop&job=book", 0..5);
    let lag = || master.metric(r#"duely_trigger_lag{namespace="shop""#);
    eventually("the lag", PATIENCE, || lag() == Some(7.0));

    let effect =
        |path: &str| api.post(path, json!({})).json()["event"]["outcomes"][0]["effect"].clone();
    assert_eq!(effect("/v1/events/ping?namespace=shop"), "EVENT_EFFECT_REFUSED");
    assert_eq!(effect("/v1/events/ping"), "EVENT_EFFECT_STARTED");
    assert_eq!(finding(&api, "default", "topic_waiting"), None);
    let failed = events(&api, "namespace=shop&failed=true");
    assert_eq!(failed.len(), 3, "{failed:?}");
    assert_has(&text(&failed[0]["outcomes"][0]["reason"]), &["quota of 5 pending runs"]);
    for (event, place, cause) in [(&failed[1], "0@1", "JSON"), (&failed[2], "0@0", "UTF-8")] {
        assert!(event["source_id"] == place && text(&event["error"]).contains(cause), "{event}");
    }

    api.ok("PutNamespace", json!({"name": "shop", "max_pending_runs": 0}));
    wait_once_each(&api, "namespace=shop&job=book", 0..12);
    eventually("the wait to end", PATIENCE, || {
        lag() == Some(0.0) && finding(&api, "shop", "topic_waiting").is_none()
    });
}

#[test]
fn a_topic_is_read_only_while_it_is_allowed_and_what_it_loses_meanwhile_is_on_record() {
    let cluster = Cluster::new();
    let (api, topic) = allowed_topic(&cluster);
    let refusal =
        piped(&cluster, "apply -f -", format!("jobs:\n{}", job("spy", "payroll"))).fails(1);
    assert_has(&refusal, &["trigger.kafka.topic", "may not read"]);
    for (name, cause) in [
        (cluster.topic("journal.0"), "Duely's own"),
        (cluster.topic("dispatch.bank.default"), "Duely's own"),
        ("two words".to_owned(), "letters"),
    ] {
        let request = json!({"name": "default", "kafka_topics": {"names": [name]}});
        assert_has(
            &api.refusal("PutNamespace", request, "invalid_argument"),
            &["kafka_topics", cause],
        );
    }

    cluster.kafka().create_topic(&topic);
    cluster.jobs(&job("book", &topic));
    produce(&cluster, &topic, 0, 0..2);
    wait_once_each(&api, "job=book", 0..2);
    allow(&api, "default", &[]);
    produce(&cluster, &topic, 0, 100..103);
    produce(&cluster, &topic, 0, 2..4);
    let before =
        json!({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 5}]});
    let file = cluster.write("delete.json", before.to_string());
    kafka_tool("DeleteRecordsCommand", cluster.kafka().brokers(), &["--offset-json-file", &file])
        .ok();
    assert_has(&wait_finding(&api, "default", "topic_not_allowed"), &["book"]);
    assert_eq!(numbers(&api, "job=book"), [0, 1]);

    allow(&api, "default", &[&topic]);
    wait_once_each(&api, "job=book", 0..4);
    assert_has(&text(&events(&api, "failed=true")[0]["error"]), &["offsets 2 to 4", "book"]);
}

#[test]
fn a_topic_may_come_late_and_be_made_anew_shorter_or_longer() {
    let cluster = Cluster::new();
    let (api, topic) = allowed_topic(&cluster);
    cluster.jobs(&job("book", &topic));
    assert_has(&wait_finding(&api, "default", "topic_unreadable"), &["book", "does not exist"]);
    cluster.kafka().create_topic(&topic);
    produce(&cluster, &topic, 0, 0..5);
    wait_once_each(&api, "job=book", 0..5);

    let make_anew = |numbers: Range<u32>| {
        cluster.kafka().delete_topic(&topic);
        cluster.kafka().create_topic(&topic);
        produce(&cluster, &topic, 0, numbers);
    };
    make_anew(5..7);
    wait_once_each(&api, "job=book", 0..7);
    // Only the records' times can show a new leader that this one is another.
    let master = cluster.node("m1");
    master.kill9();
    make_anew(7..20);
    master.restart();
    master.wait_ready();
    wait_once_each(&api, "job=book", 0..20);

    let losses = events(&api, "failed=true");
    assert_eq!(losses.len(), 2, "{losses:?}");
    assert!(losses.iter().all(|loss| text(&loss["error"]).contains("made anew")), "{losses:?}");
    eventually("the finding to go", PATIENCE, || {
        finding(&api, "default", "topic_unreadable").is_none()
    });
}

#[test]
fn more_jobs_than_consumers_all_get_their_turn() {
    let cluster = Cluster::new();
    let (api, topic) = allowed_topic(&cluster);
    cluster.kafka().create_partitions(&topic, 2);
    cluster.jobs(&String::from_iter((0..40).map(|number| job(&format!("j{number}"), &topic))));
    for partition in 0..2 {
        produce(&cluster, &topic, partition, partition..partition + 1);
        let count = 40 * (partition as usize + 1);
        eventually("a run of each job", PATIENCE, || numbers(&api, "").len() >= count);
    }
    assert_eq!(numbers(&api, ""), [[0_u32; 40], [1; 40]].concat());
}
