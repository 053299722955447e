//! Backups and targets that are refused, with nothing changed.

use duely_harness::{Cluster, free_port};
use serde_json::json;

use super::{back_up, server};
use crate::work::Work;

const HELLO: &str = "- {name: hello, run: {shell: echo hi}}";

#[test]
fn a_torn_backup_and_a_target_that_is_not_empty_are_refused() {
    let (source, target) = (server(&[]), server(&[]));
    source.jobs(HELLO);
    source.duely(&["run", "hello", "--wait"]).ok();
    let (file, _) = back_up(&source);
    let whole = std::fs::read(&file).unwrap();
    let mut changed = whole.clone();
    changed[whole.len() / 2] ^= 1;
    let torn = [&whole[..whole.len() - 1], &whole[..whole.len() / 2], &changed, &[]];
    for bytes in torn {
        let refusal = target.duely(&["restore", &target.write("torn", bytes)]).fails(1);
        assert!(refusal.contains("the backup is torn"), "{refusal}");
    }
    let jobs = target.write("jobs.yaml", HELLO);
    assert!(target.duely(&["restore", &jobs]).fails(1).contains("it is not a backup of Duely"));
    assert!(target.duely(&["restore", "absent"]).fails(1).contains("cannot restore absent"));
    assert!(target.duely(&["restore", &file, "--dry-run"]).ok().starts_with("Would restore 1 job"));
    assert_eq!(target.duely_json(&["job", "list"]), json!([]));
    assert_eq!(target.duely_json(&["audit"]), json!([]));

    let refusal = || target.duely(&["restore", &file]).fails(1);
    target.jobs("- {name: own, run: {handler: noop}}");
    assert!(refusal().contains("the target is not empty: partition 0 has 1 job"));
    target.duely(&["run", "own", "--wait"]).ok();
    target.duely(&["job", "delete", "own"]).ok();
    assert!(refusal().contains("finished runs in its history"));
    assert_eq!(target.duely_json(&["job", "list"]), json!([]));
}

#[test]
fn a_backup_that_fails_leaves_the_last_one_in_place() {
    let source = server(&["--slots", "0"]);
    let file = source.write("kept/duely.backup", "the last one");
    let nobody = format!("127.0.0.1:{}", free_port());
    source.duely(&["backup", &file, "--server", &nobody]).fails(1);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "the last one");
    assert_eq!(std::fs::read_dir(source.dir().join("kept")).unwrap().count(), 1);
    assert!(source.duely(&["backup", "kept"]).fails(1).contains("it is not a plain file"));
    assert!(source.duely(&["backup", "absent/b"]).fails(1).contains("there is no directory"));
}

#[test]
fn each_namespace_needs_its_partition() {
    let source = Cluster::new();
    source.master("m1", &["--partitions", "2"]);
    source.master("m2", &["--partitions", "2"]);
    source.jobs(HELLO);
    let narrow = server(&["--slots", "0"]);
    narrow.duely(&["restore", &back_up(&source).0, "--dry-run"]).ok();

    source.duely(&["namespace", "create", "shop"]).ok();
    source.set_env("DUELY_NAMESPACE", "shop");
    source.jobs(HELLO);
    let run = source.run("hello", &[]);
    let (file, _) = back_up(&source);
    let refusal = narrow.duely(&["restore", &file]).fails(1);
    assert!(refusal.contains("namespace shop") && refusal.contains("--partitions 2"), "{refusal}");

    // Its worker waits for the namespace.
    let wide = server(&["--partitions", "3", "--namespace", "shop"]);
    assert_eq!(wide.duely_json(&["restore", &file])["jobs"], 2);
    wide.duely(&["job", "get", "hello"]).ok();
    wide.set_env("DUELY_NAMESPACE", "shop");
    wide.wait_state(&run, "succeeded");
    assert!(wide.duely(&["restore", &file]).fails(1).contains("the target is not empty"));
}
