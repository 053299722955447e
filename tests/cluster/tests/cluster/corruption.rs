//! Bad job files, corrupt messages, and records from a later release.

use duely_harness::{Cluster, Node, PATIENCE, eventually};
use duely_proto::frame;
use duely_proto::store::{Record, SnapshotChunk};

use crate::ticks::{Ticks, WORKER};

const JUNK: &[u8] = b"\xff\xff\xff\xff not a message";

#[test]
fn a_bad_job_file_is_refused_whole() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.leader();
    let good = "- name: good\n  run: {shell: 'true'}\n- name: bad\n  run: {shell: 'true'}\n";
    for (line, words) in [
        ("  timout: 5s", &["timout", "timeout"][..]),
        ("  timeout: soon", &["timeout", "soon"]),
        ("  schedule: {cron: '61 * * * *'}", &["cron", "61"]),
    ] {
        cluster.write("jobs.yaml", format!("{good}{line}\n"));
        let error = cluster.duely(&["apply", "-f", "jobs.yaml"]).fails(1);
        assert!(error.contains("jobs.yaml:5"), "{error}");
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
    assert_eq!(cluster.duely_json(&["job", "list"]), serde_json::json!([]));
}

fn wait_counted(node: &Node, topic: &str) {
    let label = format!("topic=\"{topic}\"");
    eventually(&format!("{} to count the message on {topic}", node.name()), PATIENCE, || {
        let metrics = node.get("/metrics").body;
        let wanted = |line: &&str| match topic {
            "dispatch" => line.starts_with("duely_worker_corrupt_messages_total"),
            _ => line.starts_with("duely_corrupt_messages_total") && line.contains(&label),
        };
        let count = metrics.lines().find(wanted).and_then(|line| line.rsplit(' ').next());
        count.is_some_and(|count| count.parse::<f64>().unwrap() >= 1.0)
    });
    eventually(&format!("{} to log the message on {topic}", node.name()), PATIENCE, || {
        node.log().lines().any(|line| line.contains("WARN") && line.contains(topic))
    });
}

#[test]
fn a_corrupt_message_on_any_topic_is_counted_and_logged_and_stops_nothing() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--snapshot-interval", "10s"]);
    let worker = cluster.worker("w1", WORKER);
    let ticks = Ticks::apply(&cluster, 2, 250);
    ticks.wait_unbroken();

    let kafka = cluster.kafka();
    let mut flipped = kafka.consume(&cluster.topic("journal.0"), 0).pop().unwrap();
    *flipped.last_mut().unwrap() ^= 1;
    for topic in ["journal", "snapshots", "results", "submit", "logs"] {
        kafka.produce(&cluster.topic(&format!("{topic}.0")), 0, &[JUNK, b"", &flipped]);
        wait_counted(&master, topic);
    }
    kafka.produce(&cluster.topic("dispatch.default.default"), 0, &[JUNK, b""]);
    wait_counted(&worker, "dispatch");
    kafka.produce(&cluster.topic("layout"), 0, &[JUNK]);
    ticks.wait_unbroken();

    // Replay meets them all again.
    master.kill9();
    std::fs::remove_dir_all(cluster.data_dir("m1")).unwrap();
    master.restart();
    ticks.wait_unbroken();
    master.wait_ready();
}

fn a_newer_format_stops_the_master(topic: &str, record: &[u8]) {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--snapshot-interval", "10s"]);
    cluster.leader();
    cluster.kafka().produce(&cluster.topic(topic), 0, &[record]);
    // It does not get past the record by starting again, either.
    for start in 1..=2 {
        assert_eq!(master.wait().code(), Some(1));
        let log = master.log();
        let last = log.lines().last().unwrap();
        let format = format!("has format {}", frame::FORMAT + 1);
        assert!(last.contains(&format) && last.contains("upgrade this master"), "{log}");
        assert_eq!(log.matches("starting").count(), start, "{log}");
        master.restart();
    }
}

#[test]
fn a_journal_record_of_a_newer_format_is_never_skipped() {
    let record = frame::encode_as(frame::FORMAT + 1, frame::JOURNAL, &Record::default());
    a_newer_format_stops_the_master("journal.0", &record);
}

#[test]
fn nor_is_a_snapshot_of_a_newer_format() {
    let chunk = frame::encode_as(frame::FORMAT + 1, frame::SNAPSHOT, &SnapshotChunk::default());
    a_newer_format_stops_the_master("snapshots.0", &chunk);
}
