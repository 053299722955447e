//! History that bytes bound, and the topic that hands finished runs to a warehouse.

use std::collections::{BTreeMap, BTreeSet};

use duely_harness::{Cluster, Node, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::history::noise;

const PUBLISH: &str = "--finished-topic";
const BRIEF: [&str; 2] = ["--history-retention=1s", "--snapshot-interval=500ms"];
const NOOP: &str = "{name: quick, run: {handler: noop}}";

fn call(master: &Node, method: &str, request: Value) -> Value {
    let answer = master.post(&format!("/v1/rpc/{method}"), &request.to_string());
    serde_json::from_str(&answer.body).unwrap()
}

fn submit(master: &Node, runs: impl IntoIterator<Item = Value>) -> Vec<String> {
    let answer = call(master, "Submit", json!({"runs": Vec::from_iter(runs)}));
    let runs = answer["runs"].as_array().unwrap_or_else(|| panic!("{answer}"));
    runs.iter().map(|run| run["id"].as_str().unwrap().into()).collect()
}

/// It does not read the run, which a short retention may have dropped by then.
fn finish_one(cluster: &Cluster) -> String {
    let run = submit(&cluster.leader(), [json!({"job": "quick"})]).remove(0);
    eventually("the run to end", PATIENCE, || cluster.duely_json(&["status"])["pending_runs"] == 0);
    run
}

/// The last message of each key, once these runs all have one.
fn published(cluster: &Cluster, runs: &[String]) -> BTreeMap<String, Value> {
    let topic = cluster.topic("finished.0");
    cluster.kafka().offsets(&topic, 0);
    eventually("the runs to be published", PATIENCE, || {
        let messages = cluster.kafka().consume_keyed(&topic, 0).into_iter();
        let last = BTreeMap::from_iter(messages.map(|(key, json)| {
            (String::from_utf8(key).unwrap(), serde_json::from_slice(&json).unwrap())
        }));
        match runs.iter().find(|run| !last.contains_key(*run)) {
            Some(missing) => Err(missing.clone()),
            None => Ok(last),
        }
    })
}

fn wait_status(cluster: &Cluster, words: &str) {
    eventually(words, PATIENCE, || {
        let status = cluster.duely(&["status"]).stdout;
        let status = Vec::from_iter(status.split_whitespace()).join(" ");
        if status.contains(words) { Ok(()) } else { Err(status) }
    });
}

fn journal_start(cluster: &Cluster) -> u64 {
    cluster.kafka().offsets(&cluster.topic("journal.0"), 0).0
}

fn journal_end(cluster: &Cluster) -> u64 {
    cluster.kafka().offsets(&cluster.topic("journal.0"), 0).1
}

fn stop(master: Node) {
    master.term();
    master.wait();
}

#[test]
fn every_finished_run_is_published_though_the_leader_is_killed() {
    let cluster = Cluster::new();
    let masters = ["m1", "m2"].map(|name| cluster.master(name, &[PUBLISH]));
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply(NOOP);
    cluster.apply("{name: flaky, retry: {attempts: 2}, run: {shell: 'test $DUELY_ATTEMPT = 2'}}");
    let (leader, input) = (cluster.leader(), noise(300_000));
    let special =
        submit(&leader, [json!({"job": "flaky"}), json!({"job": "quick", "input": input})]);
    published(&cluster, &special);
    let spread = (0..300)
        .map(|at| json!({"job": "quick", "delay": format!("{}.{:02}s", at / 100, at % 100)}));
    let runs = [submit(&leader, spread), special.clone()].concat();
    eventually("some to be published", PATIENCE, || {
        leader.metric("duely_finished_messages_total") >= Some(50.0)
    });
    leader.kill9();

    let found = published(&cluster, &runs);
    let next = masters.into_iter().find(|master| master.is_running()).unwrap();
    assert_eq!(BTreeSet::from_iter(found.keys()), BTreeSet::from_iter(&runs));
    for (id, message) in &found {
        assert_eq!(*message, call(&next, "GetRun", json!({"id": id})));
    }
    assert_eq!(found[&special[0]]["attempts"][1]["state"], "ATTEMPT_STATE_SUCCEEDED");
    assert_eq!(found[&special[1]]["input"], input);
    assert_eq!(next.metric("duely_finished_gaps_total"), Some(0.0));

    // A master with an empty disk goes on from the bookmark, and not from the journal's start.
    stop(next);
    let fresh = cluster.master("m3", &[PUBLISH]);
    published(&cluster, &[finish_one(&cluster)]);
    let messages = cluster.kafka().consume_keyed(&cluster.topic("finished.0"), 0);
    assert!(fresh.metric("duely_finished_messages_total") < Some(300.0), "{}", messages.len());
}

#[test]
fn a_topic_that_takes_nothing_holds_history_back_and_not_scheduling() {
    let cluster = Cluster::new();
    let topic = cluster.topic("finished.0");
    cluster.kafka().create_topic_with(&topic, &[("max.message.bytes", "100")]);
    let master = cluster.master("m1", &[PUBLISH, BRIEF[0], BRIEF[1]]);
    cluster.worker("w1", &[]);
    cluster.apply(NOOP);
    let first = finish_one(&cluster);
    let after_first = journal_end(&cluster);
    wait_status(&cluster, &format!("finished runs do not reach {topic}"));
    assert_eq!(master.metric("duely_finished_up"), Some(0.0));
    assert_eq!(master.get("/readyz").status, 200);
    eventually("the retention to pass many times", PATIENCE, || {
        finish_one(&cluster);
        master.metric("duely_finished_lag_seconds") > Some(5.0)
    });
    assert!(journal_start(&cluster) < after_first);

    cluster.kafka().start_deleting_topic(&topic);
    eventually("the topic to work", PATIENCE, || master.metric("duely_finished_up") == Some(1.0));
    let found = published(&cluster, std::slice::from_ref(&first));
    assert_eq!(found[&first]["attempts"][0]["worker"], "w1");
    eventually("the journal to be trimmed", PATIENCE, || {
        finish_one(&cluster);
        journal_start(&cluster) > after_first
    });
    assert_eq!(master.metric("duely_finished_gaps_total"), Some(0.0));
}

#[test]
fn runs_that_were_trimmed_while_the_topic_was_off_are_told_of() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[PUBLISH]);
    cluster.worker("w1", &[]);
    cluster.apply(NOOP);
    published(&cluster, &[finish_one(&cluster)]);
    let bookmarks = cluster.topic("finished-bookmarks.0");
    eventually("a bookmark", PATIENCE, || cluster.kafka().offsets(&bookmarks, 0).1 > 0);
    stop(master);

    let (end, master) = (journal_end(&cluster), cluster.master("m1", &BRIEF));
    eventually("the journal to be trimmed", PATIENCE, || {
        finish_one(&cluster);
        journal_start(&cluster) > end
    });
    stop(master);

    let master = cluster.master("m1", &[PUBLISH]);
    wait_status(&cluster, "may lack some finished runs");
    published(&cluster, &[finish_one(&cluster)]);
    assert_eq!(master.metric("duely_finished_gaps_total"), Some(1.0));
}

#[test]
fn a_server_without_kafka_refuses_the_topic() {
    let cluster = Cluster::embedded();
    let dir = cluster.dir().join("data");
    let refusal = cluster.duely(&["dev", PUBLISH, "--data-dir", dir.to_str().unwrap()]);
    assert!(refusal.code == 2 && refusal.stderr.contains("needs Kafka"), "{}", refusal.stderr);
}

#[test]
fn bytes_bound_the_index_and_the_journal_but_spare_what_is_needed() {
    let flags = ["--history-max-bytes=1MiB", "--snapshot-interval=1s"];
    let cluster = Cluster::new();
    let master = cluster.master("m1", &flags);
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply(NOOP);
    cluster.apply("{name: held, run: {shell: 'wc -c < $DUELY_INPUT_FILE > size'}}");
    cluster.duely(&["job", "pause", "held"]).ok();
    let unfinished = submit(&master, [json!({"job": "held", "input": noise(300_000)})]).remove(0);
    let fill = |master: &Node| {
        let one = |_| {
            let run = submit(master, [json!({"job": "quick", "input": noise(100_000)})]).remove(0);
            call(master, "GetRun", json!({"id": run, "wait": "30s"}));
            run
        };
        Vec::from_iter((0..15).map(one))
    };
    let is_kept =
        |master: &Node, run: &str| call(master, "GetRun", json!({"id": run}))["id"] == run;
    let runs = fill(&master);
    wait_status(&cluster, "--history-max-bytes has removed the older runs");
    eventually("a journal of 1 MiB", PATIENCE, || {
        let records = cluster.kafka().consume(&cluster.topic("journal.0"), 0);
        // The unfinished run's input is written again, and does not count.
        match records.iter().map(Vec::len).sum() {
            ..1_400_000 => Ok(()),
            bytes => Err::<(), usize>(bytes),
        }
    });
    assert!(!is_kept(&master, &runs[0]) && is_kept(&master, &runs[14]));
    assert!(master.metric("duely_history_reach_seconds") < Some(3_600.0));

    stop(master);
    let master = cluster.master("m2", &flags);
    wait_status(&cluster, "History on master m2 reaches back");
    assert!(is_kept(&master, &runs[14]));
    cluster.duely(&["job", "resume", "held"]).ok();
    cluster.wait_state(&unfinished, "succeeded");
    assert_eq!(cluster.wait_lines("size", 1), ["300000"]);

    let keyed = cluster.run("quick", &["--key", "once"]);
    cluster.wait_state(&keyed, "succeeded");
    fill(&master);
    wait_status(&cluster, "since a run must outlast its idempotency key");
    assert_eq!(master.metric("duely_history_oversized"), Some(1.0));
    assert!(is_kept(&master, &keyed));
}
