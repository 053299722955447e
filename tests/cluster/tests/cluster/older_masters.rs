//! A request is kept away from a master that would ignore some of its fields.

use std::io::Write;
use std::process::Stdio;

use duely_harness::{Cluster, PATIENCE, etcdctl, eventually, shared_etcd};
use duely_proto::wire::MasterInfo;
use prost::Message;

/// Lists a master in etcd as the first release does, with no format.
fn list_as_first_release(cluster: &Cluster, name: &str) {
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
    let refusals = eventually("both refusals", PATIENCE, || {
        list_as_first_release(&cluster, "m1");
        let by_client = cluster.duely(&["audit", "--actor", "ann"]).stderr;
        standby.post("/v1/rpc/WhoAmI", "{}");
        let by_standby = standby.get("/v1/audit?actor=ann").body;
        let both = [by_client, by_standby];
        if both.iter().all(|text| text.contains("upgrade the masters")) {
            Ok(both)
        } else {
            Err(both.join("\n"))
        }
    });
    assert!(refusals[0].contains("actor: this cluster has a master of an older"), "{refusals:?}");
    assert!(refusals[1].contains("actor: the leader, m1, is of an older"), "{refusals:?}");
    cluster.duely(&["audit"]).ok();
    assert_eq!(standby.get("/v1/audit").status, 200);
}
