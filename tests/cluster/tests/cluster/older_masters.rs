//! A rolling upgrade: an older master is sent no field, and no record, that it would misread.

use std::io::Write;
use std::process::Stdio;

use duely_harness::{Cluster, PATIENCE, etcdctl, eventually, shared_etcd};
use duely_proto::formats;
use duely_proto::wire::MasterInfo;
use prost::Message;
use serde_json::json;

use crate::everyday::{assert_has, piped};

/// Lists a master in etcd as the first release does, with no format. Gives its key.
pub fn list_as_first_release(cluster: &Cluster, name: &str) -> String {
    let (key, id) = eventually("the master's key", PATIENCE, || {
        let prefix = format!("/{}/masters/", cluster.name());
        let keys = cluster.etcdctl(&["get", "--prefix", "--keys-only", &prefix]).stdout;
        keys.split_whitespace().find_map(|key| {
            let value = etcdctl(&shared_etcd()).args(["get", "--print-value-only", key]).output();
            let info = MasterInfo::decode(value.ok()?.stdout.strip_suffix(b"\n")?).ok()?;
            (info.name == name).then(|| (key.to_owned(), info.id))
        })
    });
    let mut put = etcdctl(&shared_etcd());
    put.args(["put", &key]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut put = put.spawn().unwrap();
    let info = MasterInfo { id, name: name.into(), ..MasterInfo::default() };
    put.stdin.take().unwrap().write_all(&info.encode_to_vec()).unwrap();
    assert!(put.wait().unwrap().success());
    key
}

#[test]
fn a_newer_field_is_neither_sent_nor_forwarded_to_an_older_master() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.leader();
    let standby = cluster.master("m2", &[]);
    standby.wait_ready();
    assert_eq!(standby.get("/v1/audit?actor=ann").status, 200);
    cluster.duely(&["audit", "--actor", "ann"]).ok();

    // A master whose lease lapses lists itself again, so the change is repeated until it shows.
    let refusals = eventually("the refusals", PATIENCE, || {
        list_as_first_release(&cluster, "m1");
        let by_client = cluster.duely(&["audit", "--actor", "ann"]).stderr;
        standby.post("/v1/rpc/WhoAmI", "{}");
        let by_standby = standby.get("/v1/audit?actor=ann").body;
        let all = [by_client, by_standby, standby.get("/v1/approvals").body];
        if all.iter().all(|text| text.contains("upgrade the masters")) {
            Ok(all)
        } else {
            Err(all.join("\n"))
        }
    });
    assert!(refusals[0].contains("actor: this cluster has a master of an older"), "{refusals:?}");
    assert!(refusals[1].contains("actor: the leader, m1, is of an older"), "{refusals:?}");
    assert!(refusals[2].contains("ListApprovals: the leader, m1, is of an older"), "{refusals:?}");
    cluster.duely(&["audit"]).ok();
    assert_eq!(standby.get("/v1/audit").status, 200);
}

/// The format in the envelope of each of a topic's records.
fn formats_in(cluster: &Cluster, topic: &str) -> Vec<u32> {
    let records = cluster.kafka().consume(&cluster.topic(topic), 0);
    records.iter().map(|record| u32::from_be_bytes(record[4..8].try_into().unwrap())).collect()
}

#[test]
fn the_format_is_raised_only_when_a_job_needs_it_and_every_master_can_read_it() {
    const SPRING: &str = "{name: new, schedule: {spring: '0 0 0 1-7 * MON'}, run: {handler: noop}}";
    let cluster = Cluster::new();
    let leader = cluster.master("m1", &["--snapshot-interval", "1s"]);
    cluster.leader();
    cluster.worker("w1", &[]);
    // Its key is put with no lease, so it is listed until the key is deleted.
    let old = cluster.master("m2", &[]);
    let key = list_as_first_release(&cluster, old.wait_ready().name());
    old.kill9();
    list_as_first_release(&cluster, "m2");

    cluster.apply("{name: old, mode: sharded, shards: 2, lock: k, run: {handler: noop}}");
    cluster.wait_state(&cluster.run("old", &[]), "succeeded");
    assert_has(&piped(&cluster, "apply -f -", SPRING).fails(1), &["spring", "upgrade"]);
    // A client that does not ask first is refused by the leader.
    let job = json!({"name": "new", "schedule": {"spring": "@daily"}, "run": {"handler": "noop"}});
    let refusal = leader.post("/v1/rpc/Apply", &json!({"jobs": [job]}).to_string());
    assert_has(&refusal.body, &["m2 must be upgraded first"]);
    eventually("a snapshot", PATIENCE, || !formats_in(&cluster, "snapshots.0").is_empty());
    for topic in ["journal.0", "snapshots.0"] {
        assert!(formats_in(&cluster, topic).iter().all(|format| *format == formats::FIRST));
    }

    cluster.etcdctl(&["del", &key]).ok();
    old.restart();
    old.wait_ready();
    cluster.apply(SPRING);
    assert_eq!(formats_in(&cluster, "journal.0").last(), Some(&2));
    leader.kill9();
    cluster.leader();
    cluster.wait_state(&cluster.run("new", &[]), "succeeded");
}
