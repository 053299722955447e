//! A record that has rotted on the broker's disk, and a disk that takes no more writes.

use std::fs::File;
use std::os::unix::fs::FileExt;

use duely_harness::{Cluster, Kafka, binary, output};

use super::{JOB, submission, wait_finding, wait_unready};
use crate::everyday::{assert_has, runs, wait_runs};

/// Places in a segment's first batch: the top of its length, its format, and its first record.
const LENGTH: u64 = 9;
const MAGIC: u64 = 16;
const RECORD: u64 = 64;

/// Flips one bit of a topic's first segment. Doing it again repairs the topic.
fn flip(kafka: &Kafka, topic: &str, place: u64) {
    let path = kafka.data_dir(0).join(format!("{topic}-0/00000000000000000000.log"));
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, place).unwrap();
    file.write_all_at(&[byte[0] ^ 0x40], place).unwrap();
}

pub fn a_damaged_record_is_named_and_never_skipped(cluster: &Cluster, kafka: &Kafka) {
    let (journal, submit) = (cluster.topic("journal.0"), cluster.topic("submit.0"));
    let master = cluster.master("m1", &[]);
    cluster.apply(JOB);
    master.kill9();
    (0..2).for_each(|_| cluster.kafka().produce(&submit, 0, &[&submission()]));
    flip(kafka, &journal, RECORD);
    flip(kafka, &submit, MAGIC);

    let master = cluster.master("m1", &[]);
    let cause =
        format!("cannot read topic {journal} at offset 0: a record is damaged on the broker");
    wait_finding(cluster, "error", &[&cause]);
    wait_unready(&master, &[&cause]);
    assert_eq!(master.metric(r#"duely_backend_problems{kind="read"}"#), Some(1.0));
    assert_has(&master.post("/v1/rpc/Submit", r#"{"runs": [{"job": "hello"}]}"#).body, &[&cause]);

    flip(kafka, &journal, RECORD);
    wait_finding(cluster, "error", &[&format!("cannot read topic {submit} at offset 0")]);
    assert_eq!(runs(cluster, "").len(), 0);
    flip(kafka, &submit, MAGIC);
    wait_runs(cluster, "", 2);
    master.wait_ready();

    // With this damage the client has no error to give: it waits for the rest of the batch.
    master.kill9();
    flip(kafka, &journal, LENGTH);
    let master = cluster.master("m1", &[]);
    let cause = format!("cannot read topic {journal} at offset");
    wait_unready(&master, &[&cause, "but Kafka sends no records"]);
    flip(kafka, &journal, LENGTH);
    master.wait_ready();
}

/// A limit on the size of files stands in for the full disk, which would need root to make.
#[test]
fn a_disk_that_takes_no_more_is_the_cause_in_status_and_in_the_refusal() {
    let cluster = Cluster::embedded();
    let mut command = cluster.command("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(binary("duely"));
    let dev = cluster.dev_from(command, &[]);
    cluster.apply(JOB);
    let limit = |bytes: &str| {
        let mut prlimit = cluster.command("prlimit");
        prlimit.args([format!("--pid={}", dev.pid()), format!("--fsize={bytes}:")]);
        output(prlimit, b"").ok();
    };
    limit("1");
    let words = ["cannot write to topic duely.journal.0", "File too large"];
    let refusal = cluster.duely(&["run", "hello"]);
    assert_ne!(refusal.code, 0);
    assert_has(&refusal.stderr, &words);
    wait_finding(&cluster, "error", &words);
    wait_unready(&dev, &words);

    limit("unlimited");
    cluster.leader();
    cluster.wait_state(&cluster.run("hello", &[]), "succeeded");
    dev.wait_ready();
}
