//! Backups under load, and restores that are cut off.

use std::collections::BTreeSet;

use duely_harness::{Cluster, PATIENCE, eventually};
use duely_proto::backup::{Contents, read_record};
use duely_proto::v1::restore_request::Step;
use duely_proto::v1::{RestoreBegin, RestoreFinish, RestoreRequest, RestoreResponse};
use serde_json::json;

use super::{back_up, server};
use crate::api::caller::Caller;
use crate::work::{Work, rows, text};

/// A restore that the test takes step by step, as the command would.
struct Steps {
    caller: Caller,
    begin: Step,
    records: Vec<Vec<u8>>,
}

impl Steps {
    fn new(caller: Caller, file: &str) -> Steps {
        let bytes = std::fs::read(file).unwrap();
        let (parts, mut rest) = (Contents::read(&bytes[..]).unwrap().parts, &bytes[..]);
        let records = std::iter::from_fn(|| read_record(&mut rest).unwrap()).collect();
        Steps { caller, begin: Step::Begin(RestoreBegin { parts, resume: false }), records }
    }

    fn send(&self, partition: u32, step: Step) -> Result<RestoreResponse, tonic::Status> {
        let request = RestoreRequest { partition, id: 1, dry_run: false, step: Some(step) };
        self.caller.grpc("duely.v1.Scheduler/Restore", request)
    }

    /// Begins, and sends all of the partition's records.
    fn stage(&self, partition: u32) {
        self.send(partition, self.begin.clone()).unwrap();
        for record in &self.records {
            if duely_proto::backup::decode(record).unwrap().partition == partition {
                self.send(partition, Step::Record(record.clone())).unwrap();
            }
        }
    }
}

fn run_ids(cluster: &Cluster) -> Vec<String> {
    let runs = cluster.duely_json(&["runs", "--limit", "0"]);
    rows(&runs).iter().map(|run| text(&run["id"]).to_owned()).collect()
}

#[test]
fn a_backup_of_a_busy_cluster_has_each_run_exactly_once() {
    const RUNS: usize = 800;
    let source = Cluster::new().staffed(2, 1, 8);
    source.jobs("- {name: tick, rate: 100/s, run: {handler: noop}}");
    let input = json!({"input": "x".repeat(1000)});
    let submitted = source.submit("tick", vec![input; RUNS]);
    source.wait_state(&submitted[0], "succeeded");
    let (file, summary) = back_up(&source);
    let count = |name: &str| summary[name].as_u64().unwrap() as usize;
    assert_eq!(count("finished_runs") + count("unfinished_runs"), RUNS, "{summary}");

    let target = server(&["--slots", "0"]);
    target.duely(&["restore", &file]).ok();
    let restored = run_ids(&target);
    assert_eq!(restored.len(), RUNS);
    assert_eq!(BTreeSet::from_iter(restored), BTreeSet::from_iter(submitted));
    let attempts = target.duely_json(&["attempts", "--state", "succeeded", "--limit", "0"]);
    assert_eq!(rows(&attempts).len(), count("finished_runs"));
}

#[test]
fn a_backup_whose_leader_dies_is_not_continued_by_another() {
    let source = Cluster::new().staffed(2, 0, 0);
    let leader = source.leader();
    let standby = Caller::of(&source.node(if leader.name() == "m1" { "m2" } else { "m1" }));
    let first = standby.ok("Backup", json!({}));
    let next = json!({"page": first["next_page"]});
    let second = standby.ok("Backup", next.clone());
    assert_eq!(standby.ok("Backup", next), second);
    standby.refusal("Backup", json!({"page": "nonsense"}), "invalid_argument");
    source.fail_over();
    standby.refusal("Backup", json!({"page": second["next_page"]}), "aborted");
    back_up(&source);
}

#[test]
fn a_restore_that_is_cut_off_leaves_nothing_behind_even_through_a_failover() {
    let (first, second) = (server(&[]), server(&["--slots", "0"]));
    first.jobs("- {name: first, run: {handler: noop}}");
    first.duely(&["run", "first", "--wait"]).ok();
    second.jobs("- {name: second, run: {handler: noop}}");

    let target = Cluster::new().staffed(2, 0, 0);
    let steps = Steps::new(Caller::of(&target.leader()), &back_up(&first).0);
    steps.stage(0);
    target.fail_over();
    assert_eq!(target.duely_json(&["job", "list"]), json!([]));

    target.duely(&["restore", &back_up(&second).0]).ok();
    assert_eq!(rows(&target.duely_json(&["job", "list"])).len(), 1);
    assert!(run_ids(&target).is_empty());
    let audit = target.duely_json(&["audit", "--action", "job"]);
    assert_eq!(Vec::from_iter(rows(&audit).iter().map(|it| text(&it["subject"]))), ["second"]);
    let steps = Steps { caller: Caller::of(&target.leader()), ..steps };
    let late = steps.send(0, Step::Finish(RestoreFinish::default())).unwrap_err();
    assert!(late.message().starts_with("this restore was dropped"), "{late}");
}

#[test]
fn a_restore_that_stopped_between_two_partitions_is_completed_by_the_same_command() {
    let flags = ["--partitions", "2", "--slots", "0"];
    let (source, target) = (server(&flags), server(&flags));
    source.duely(&["namespace", "create", "shop"]).ok();
    for namespace in ["shop", "default"] {
        source.set_env("DUELY_NAMESPACE", namespace);
        source.jobs("- {name: hello, run: {handler: noop}}");
    }
    let (file, _) = back_up(&source);
    let steps = Steps::new(Caller::of(&target.node("serve")), &file);
    [0, 1].into_iter().for_each(|partition| steps.stage(partition));
    assert!(steps.send(1, Step::Finish(RestoreFinish::default())).unwrap().restored);

    target.duely(&["restore", &file]).ok();
    for namespace in ["shop", "default"] {
        eventually("the job", PATIENCE, || {
            target.try_json(&["job", "get", "hello", "-n", namespace])
        });
    }
}
