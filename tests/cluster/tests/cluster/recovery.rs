//! Everything comes back from Kafka, or the master says why it cannot.

use duely_harness::{Cluster, Etcd, Node, PATIENCE, eventually, shared_kafka};
use duely_proto::frame;
use duely_proto::store::SnapshotChunk;

use crate::ticks::{Ticks, WORKER};

const TRIMMING: &[&str] = &["--snapshot-interval", "1s", "--history-retention", "2s"];
const ECHO: &str = "{name: echo, run: {shell: echo $DUELY_RUN_ID | tee -a out}}";

/// Waits until the topic no longer holds this offset.
fn wait_trimmed(cluster: &Cluster, topic: &str, offset: u64) {
    let (kafka, topic) = (cluster.kafka(), cluster.topic(topic));
    eventually(&format!("{topic} to be trimmed past {offset}"), 2 * PATIENCE, || {
        let extent = kafka.offsets(&topic, 0);
        if extent.0 > offset { Ok(()) } else { Err(format!("{extent:?}")) }
    });
}

fn journal_end(cluster: &Cluster) -> u64 {
    cluster.kafka().offsets(&cluster.topic("journal.0"), 0).1
}

fn everything_comes_back(trimmed: bool) {
    let etcd = Etcd::start();
    let cluster = Cluster::on(&etcd.urls(), &shared_kafka());
    let start = |flags| ["m1", "m2"].map(|name| cluster.master(name, flags));
    let mut masters = start(if trimmed { TRIMMING } else { &[] });
    cluster.worker("w1", WORKER);
    cluster.apply(ECHO);
    let ticks = Ticks::apply(&cluster, 3, 500);
    let pending = cluster.run("echo", &["--in", "24h", "--key", "order-1"]);
    if trimmed {
        wait_trimmed(&cluster, "journal.0", journal_end(&cluster));
        wait_trimmed(&cluster, "results.0", 0);
        wait_trimmed(&cluster, "snapshots.0", 0);
        // From here on history is kept, so that there is some to come back.
        masters = start(&[]);
        cluster.leader();
    }
    let finished = cluster.run("echo", &[]);
    let shown =
        [cluster.wait_state(&finished, "succeeded"), cluster.wait_state(&pending, "scheduled")];
    let jobs = cluster.duely(&["export"]).ok();
    let soon = cluster.run("echo", &["--in", "3s"]);

    masters.iter().for_each(|master| master.kill9());
    for master in &masters {
        std::fs::remove_dir_all(cluster.data_dir(master.name())).unwrap();
    }
    etcd.wipe();
    start(&[]);

    cluster.leader();
    assert_eq!(cluster.duely(&["export"]).ok(), jobs);
    assert_eq!(cluster.wait_state(&finished, "succeeded"), shown[0]);
    assert_eq!(cluster.wait_state(&pending, "scheduled")["due"], shown[1]["due"]);
    assert_eq!(cluster.run("echo", &["--key", "order-1"]), pending);
    eventually("the log", PATIENCE, || {
        cluster.duely(&["logs", &finished]).stdout.contains(&finished)
    });
    cluster.wait_state(&soon, "succeeded");
    ticks.wait_unbroken();
    assert_eq!(cluster.lines("out"), [finished, soon]);
}

#[test]
fn jobs_runs_and_history_outlive_every_master_its_disk_and_etcd() {
    everything_comes_back(false);
}

#[test]
fn they_also_do_once_the_journal_has_been_trimmed() {
    everything_comes_back(true);
}

#[test]
fn a_standby_that_falls_behind_the_journals_start_loads_a_snapshot() {
    let cluster = Cluster::new();
    let masters = ["m1", "m2"].map(|name| cluster.master(name, TRIMMING));
    cluster.worker("w1", WORKER);
    masters.iter().for_each(|master| _ = master.wait_ready());
    let leader = cluster.leader();
    let standby = masters.iter().find(|master| master.name() != leader.name()).unwrap();

    standby.stop();
    let ticks = Ticks::apply(&cluster, 1, 200);
    ticks.wait_unbroken();
    cluster.apply(ECHO);
    wait_trimmed(&cluster, "journal.0", journal_end(&cluster));
    standby.cont();
    standby.wait_log("looking for a newer snapshot");

    leader.kill9();
    ticks.wait_unbroken();
    let run = cluster.run("echo", &[]);
    assert_eq!(cluster.wait_lines("out", 1), [run]);
}

/// A dead master of a cluster whose job `echo` is in snapshots only.
fn trimmed_cluster() -> (Cluster, Node) {
    let cluster = Cluster::new();
    let master = cluster.master("m1", TRIMMING);
    cluster.worker("w1", WORKER);
    cluster.apply(ECHO);
    wait_trimmed(&cluster, "journal.0", journal_end(&cluster));
    master.kill9();
    (cluster, master)
}

#[test]
fn a_torn_or_unsound_snapshot_is_passed_over_for_an_older_one() {
    let (cluster, master) = trimmed_cluster();
    let (kafka, topic) = (cluster.kafka(), cluster.topic("snapshots.0"));
    let sound = kafka.consume(&topic, 0).pop().unwrap();
    let mut chunk: SnapshotChunk = frame::decode(frame::SNAPSHOT, &sound).unwrap();
    chunk.offset = journal_end(&cluster) as i64;
    let torn = SnapshotChunk { id: 1, last: false, ..chunk.clone() };
    chunk.piece.pop();
    let unsound = SnapshotChunk { id: 2, ..chunk };
    let [torn, unsound] = [torn, unsound].map(|chunk| frame::encode(frame::SNAPSHOT, &chunk));
    kafka.produce(&topic, 0, &[&torn, &unsound]);

    master.restart();
    master.wait_log("passed over a corrupt message");
    cluster.leader();
    let run = cluster.run("echo", &[]);
    assert_eq!(cluster.wait_lines("out", 1), [run]);
}

#[test]
fn a_trimmed_journal_without_a_snapshot_stops_the_master() {
    let (cluster, master) = trimmed_cluster();
    let topic = cluster.topic("snapshots.0");
    let cut = format!(
        r#"{{"version":1,"partitions":[{{"topic":"{topic}","partition":0,"offset":-1}}]}}"#
    );
    let args = ["--offset-json-file", &cluster.write("cut.json", cut)];
    duely_harness::kafka_tool("DeleteRecordsCommand", &shared_kafka(), &args).ok();

    master.restart();
    assert_eq!(master.wait().code(), Some(1));
    assert!(master.log().contains(&format!("no sound snapshot in {topic}")), "{}", master.log());
}

#[test]
fn duely_dev_keeps_everything_through_kill_9() {
    let cluster = Cluster::embedded();
    let dev = cluster.dev(&[]);
    cluster.apply(ECHO);
    let finished = cluster.run("echo", &[]);
    cluster.wait_state(&finished, "succeeded");
    let soon = cluster.run("echo", &["--in", "5s"]);
    cluster.apply("{name: beat, schedule: {every: 1h}, run: {shell: 'true'}}");
    let jobs = cluster.duely(&["export"]).ok();
    let next = cluster.duely_json(&["job", "get", "beat"])["next"].clone();
    assert!(!next.is_null());

    dev.restart();
    cluster.leader();
    assert_eq!(cluster.duely(&["export"]).ok(), jobs);
    assert_eq!(cluster.duely_json(&["job", "get", "beat"])["next"], next);
    cluster.wait_state(&finished, "succeeded");
    assert!(cluster.duely(&["logs", &finished]).ok().contains(&finished));
    cluster.wait_state(&soon, "succeeded");
    assert_eq!(cluster.lines("out"), [finished, soon]);
}
