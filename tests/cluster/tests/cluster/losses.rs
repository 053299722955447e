//! Kafka loses or damages what it held: a journal record, one topic, or everything.

use duely_client::v1::submit_message::Kind;
use duely_client::{NewRun, v1};
use duely_harness::{Cluster, Node, PATIENCE, eventually};
use prost::Message;
use serde_json::Value;

use crate::ticks::WORKER;

const ECHO: &str = "{name: echo, run: {shell: echo $DUELY_PARAMS | tee -a out}}";

fn with_job(master_flags: &[&str]) -> (Cluster, Node) {
    let cluster = Cluster::new();
    let master = cluster.master("m1", master_flags);
    cluster.apply(ECHO);
    (cluster, master)
}

fn status(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.duely(&["status", "-o", "json"]).stdout).unwrap_or_default()
}

/// Waits for a finding of this cause that has these words. Gives the health and the sentence.
fn wait_finding(cluster: &Cluster, cause: &str, words: &str) -> (String, String) {
    eventually(&format!("a finding {cause} with {words:?}"), PATIENCE, || {
        let status = status(cluster);
        let findings = status["findings"].as_array().into_iter().flatten();
        let mut sentences =
            findings.filter(|it| it["cause"] == cause).filter_map(|it| it["sentence"].as_str());
        match sentences.find(|sentence| sentence.contains(words)) {
            Some(sentence) => Ok((status["health"].as_str().unwrap().into(), sentence.into())),
            None => Err(status.to_string()),
        }
    })
}

/// The last value of `--recover` in a text that begins with this action.
fn advised(text: &str, action: &str) -> String {
    let value = text.split_whitespace().rfind(|word| word.starts_with(&format!("{action}:")));
    value.unwrap_or_else(|| panic!("{text}")).trim_end_matches('.').into()
}

fn job_names(cluster: &Cluster) -> Vec<String> {
    let jobs = cluster.duely_json(&["job", "list"]);
    let name = |job: &Value| job["spec"]["name"].as_str().or(job["name"].as_str()).unwrap().into();
    jobs.as_array().unwrap().iter().map(name).collect()
}

fn replace_topic(cluster: &Cluster, suffix: &str, messages: &[Vec<u8>]) {
    let (kafka, topic) = (cluster.kafka(), cluster.topic(suffix));
    kafka.delete_topic(&topic);
    kafka.create_topic(&topic);
    kafka.produce(&topic, 0, &Vec::from_iter(messages.iter().map(Vec::as_slice)));
}

fn submissions(names: &[&str]) -> Vec<Vec<u8>> {
    let message = |name: &&str| {
        let kind = Kind::Submit(NewRun::of("echo").param("n", *name).into());
        v1::SubmitMessage { kind: Some(kind), ..<_>::default() }.encode_to_vec()
    };
    names.iter().map(message).collect()
}

fn submit(cluster: &Cluster, name: &str) {
    cluster.kafka().produce(&cluster.topic("submit.0"), 0, &[&submissions(&[name])[0]]);
}

fn wait_run_count(cluster: &Cluster, count: usize) {
    eventually(&format!("{count} runs"), PATIENCE, || {
        let runs = cluster.try_json(&["runs"])?;
        if runs.as_array().unwrap().len() == count { Ok(()) } else { Err(runs.to_string()) }
    });
}

#[test]
fn a_damaged_record_keeps_every_master_from_leading_until_the_operator_skips_it() {
    let (cluster, master) = with_job(&[]);
    cluster.apply("{name: casualty, run: {shell: 'true'}}");
    cluster.apply("{name: later, run: {shell: 'true'}}");
    let first = cluster.run("later", &[]);
    cluster.duely(&["cancel", &first]).ok();
    cluster.wait_state(&first, "cancelled");
    master.kill9();
    std::fs::remove_dir_all(cluster.data_dir("m1")).unwrap();
    let mut journal = cluster.kafka().consume(&cluster.topic("journal.0"), 0);
    let names_it = |record: &Vec<u8>| record.windows(8).any(|bytes| bytes == b"casualty");
    let offset = journal.iter().position(names_it).unwrap();
    *journal[offset].last_mut().unwrap() ^= 1;
    replace_topic(&cluster, "journal.0", &journal);

    let other = cluster.master("m2", &[]);
    let (health, sentence) =
        wait_finding(&cluster, "journal_damaged", &format!("offset {offset} "));
    assert!(health == "error" && !sentence.contains("  "), "{health}: {sentence}");
    let ready = other.get("/readyz");
    assert!(ready.status == 503 && ready.body.contains("is damaged"), "{}", ready.body);
    assert_eq!(other.metric(r#"duely_backend_problems{kind="journal_damaged"}"#), Some(1.0));
    assert_eq!(cluster.kafka().offsets(&cluster.topic("journal.0"), 0).1, journal.len() as u64);

    // The other master has no such flag, and goes on from this one's snapshot.
    let master = cluster.master("m1", &["--recover", &advised(&sentence, "skip-record")]);
    other.wait_ready();
    master.kill9();
    cluster.leader();
    assert_eq!(job_names(&cluster), ["echo", "later"]);
    cluster.wait_state(&first, "cancelled");
    assert_ne!(cluster.run("later", &[]), first);
}

#[test]
fn after_kafka_is_wiped_a_master_keeps_its_index_and_refuses_until_told() {
    let (cluster, mut master) = with_job(&[]);
    let mut flag = "skip-record:0:0".to_owned();
    // The second time, the flag from the first is still on, and the master is running.
    for wipe in 1..=2 {
        let run = cluster.run("echo", &[]);
        cluster.duely(&["cancel", &run]).ok();
        cluster.wait_state(&run, "cancelled");
        if wipe == 1 {
            master.kill9();
            for topic in ["journal.0", "layout"] {
                cluster.kafka().delete_topic(&cluster.topic(topic));
            }
        } else {
            replace_topic(&cluster, "journal.0", &[]);
            assert_eq!(master.wait().code(), Some(1));
        }
        master = cluster.master("m1", &["--recover", &flag]);
        assert_eq!(master.wait().code(), Some(1));
        let advice = advised(&master.log(), "new-journal");
        assert_ne!(advice, flag);
        flag = advice;

        master = cluster.master("m1", &["--recover", &flag]);
        cluster.leader();
        assert_eq!(job_names(&cluster), [] as [&str; 0]);
        let kept = format!("history-0.old-{}/runs.db", flag.rsplit(':').next().unwrap());
        assert!(cluster.data_dir("m1").join(kept).exists());
        cluster.apply(ECHO);
    }
}

#[test]
fn a_deleted_topic_is_an_error_and_work_goes_on_once_it_is_made_anew() {
    let (cluster, master) = with_job(&["--snapshot-interval", "2s"]);
    cluster.worker("w1", WORKER);
    submit(&cluster, "before");
    cluster.wait_lines("out", 1);
    cluster.wait_state("r-1", "succeeded");
    let has_log = |run: &str, text: &str| cluster.duely(&["logs", run]).stdout.contains(text);
    eventually("the first log", PATIENCE, || has_log("r-1", "before"));

    let kafka = cluster.kafka();
    let topics = ["results.0", "submit.0", "snapshots.0", "logs.0", "rejects.0", "layout"];
    let topics = topics.map(|suffix| cluster.topic(suffix));
    topics.iter().for_each(|topic| kafka.delete_topic(topic));
    for topic in &topics {
        assert_eq!(wait_finding(&cluster, "topic_missing", topic).0, "error");
    }
    topics.iter().for_each(|topic| kafka.create_topic(topic));
    topics.iter().for_each(|topic| drop(wait_finding(&cluster, "lost_messages", topic)));

    submit(&cluster, "after");
    cluster.wait_lines("out", 2);
    cluster.wait_state("r-2", "succeeded");
    eventually("the second log", PATIENCE, || has_log("r-2", "after"));
    assert!(has_log("r-1", "before"));
    eventually("a snapshot", PATIENCE, || kafka.offsets(&topics[2], 0).1 > 0);
    assert_eq!(kafka.config(&topics[0])["retention.ms"], "-1");
    assert_eq!(kafka.consume(&topics[5], 0).len(), 1);
    assert_eq!(status(&cluster)["health"], "warning");

    master.restart();
    submit(&cluster, "restarted");
    cluster.wait_lines("out", 3);
    wait_run_count(&cluster, 3);
}

#[test]
fn a_submit_topic_that_was_replaced_and_refilled_while_no_master_ran_waits_for_the_operator() {
    let (cluster, mut master) = with_job(&[]);
    submit(&cluster, "a");
    wait_run_count(&cluster, 1);
    for (action, names, runs) in
        [("resume-submit", &["a", "b"][..], 2), ("reread-submit", &["c", "d", "e"], 5)]
    {
        master.kill9();
        // Within a second of the last message, a new topic is taken for a broker's fast clock.
        let killed = duely_harness::now_ms();
        eventually("the clock to move on", PATIENCE, || duely_harness::now_ms() > killed + 1_000);
        replace_topic(&cluster, "submit.0", &submissions(names));
        master.restart();
        let (health, sentence) = wait_finding(&cluster, "topic_replaced", "submit.0");
        assert_eq!(health, "error");
        master = cluster.master("m1", &["--recover", &advised(&sentence, action)]);
        wait_run_count(&cluster, runs);
    }
}

#[test]
fn the_number_of_partitions_outlives_the_layout_topic() {
    let cluster = Cluster::new();
    cluster.master("m1", &["--partitions", "2"]).wait_ready().kill9();
    cluster.kafka().delete_topic(&cluster.topic("layout"));
    cluster.master("m1", &[]).wait_ready();
    assert_eq!(status(&cluster)["configuration"]["partitions"], "2");
}

#[test]
fn runs_go_on_when_a_queues_topic_is_deleted() {
    let (cluster, _) = with_job(&[]);
    cluster.worker("w1", WORKER);
    cluster.wait_state(&cluster.run("echo", &[]), "succeeded");
    let (kafka, topic) = (cluster.kafka(), cluster.topic("dispatch.default.default"));
    let oldest = kafka.consume(&topic, 0).remove(0);
    kafka.start_deleting_topic(&topic);
    eventually("a run to go through a new topic", PATIENCE, || {
        cluster.wait_state(&cluster.run("echo", &[]), "succeeded");
        kafka.topics(&topic).contains(&topic)
            && kafka.consume(&topic, 0).first().is_some_and(|first| *first != oldest)
    });
}
