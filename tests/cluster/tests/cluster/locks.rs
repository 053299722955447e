//! Locks, and their fencing tokens.

use duely_harness::{Cluster, Etcd, PATIENCE, Process, etcdctl, eventually};
use duely_harness::{shared_etcd, shared_kafka};
use serde_json::json;

use crate::work::{Work, assert_exclusive, most_at_once, rows, text};

const HOLDER: &str = "sh span out $DUELY_JOB sh hold go";

#[test]
fn a_lock_by_item_keeps_only_the_same_key_apart() {
    let cluster = Cluster::new().staffed(1, 2, 4);
    cluster.jobs(
        r#"
- name: albums
  mode: map
  lock: "album/{item.album}"
  run:
    shell: |
      case $DUELY_PHASE in
        split) for n in $(seq 12); do echo "{\"album\": $((n % 3))}"; done > $DUELY_ITEMS_FILE ;;
        map) sh span out $(tr -dc 0-9 < $DUELY_INPUT_FILE) sh hold go ;;
      esac
"#,
    );
    let run = cluster.run("albums", &[]);
    cluster.wait_starts("out", 3);
    cluster.wait_row(&["locks"], json!({"key": "album/2", "waiting": 3}));
    cluster.release("go");
    cluster.wait_state(&run, "succeeded");
    let marks = cluster.marks("out");
    assert_eq!((marks.len(), most_at_once(&marks)), (24, 3));
    for album in ["0", "1", "2"] {
        assert_exclusive(marks.iter().filter(|mark| mark.label == album));
    }
}

#[test]
fn etcdctl_and_a_job_keep_each_other_out_and_lock_timeout_ends_a_wait() {
    let cluster = Cluster::new().staffed(1, 1, 1);
    cluster.jobs(&format!(
        "
- {{name: patient, lock: 'budget/{{account}}', timeout: 5m, run: &run {{shell: {HOLDER}}}}}
- {{name: hasty, lock: budget/7, lock_timeout: 1s, retry: {{attempts: 3}}, run: *run}}
- {{name: free, run: {{handler: noop}}}}
"
    ));
    let key = format!("/{}/locks/default/budget/7", cluster.name());
    let outsider = |name: &str| {
        let mut command = etcdctl(&shared_etcd());
        command.current_dir(cluster.dir()).env("DUELY_WORKER", "-");
        command.args(["lock", &key, "--", "sh", "span", "out", name, "sh", "hold", name]);
        Process::spawn(name, command, cluster.dir())
    };
    let times_out = || {
        let failed = cluster.wait_state(&cluster.run("hasty", &[]), "failed");
        assert!(text(&failed["reason"]).contains("not free within 1s"), "{failed}");
    };
    let before = outsider("before");
    cluster.wait_starts("out", 1);
    times_out();
    let run = cluster.run("patient", &["--param", "account=7"]);
    eventually("why to blame the outsider", PATIENCE, || {
        text(&cluster.wait_why(&run, "lock")["sentence"]).contains("outside Duely")
    });
    cluster.wait_state(&cluster.run("free", &[]), "succeeded");

    cluster.release("before");
    before.wait();
    cluster.wait_starts("out", 2);
    let after = outsider("after");
    eventually("etcdctl to wait its turn", PATIENCE, || {
        let keys = cluster.etcdctl(&["get", "--prefix", "--keys-only", &key]).ok();
        keys.split_whitespace().count() == 2
    });
    times_out();
    cluster.release("after");
    cluster.release("go");
    assert_eq!(cluster.wait_state(&run, "succeeded")["attempt_count"], 1);
    after.wait();
    assert_eq!(cluster.starts("out"), ["before", "patient", "after"]);
    assert_eq!(most_at_once(&cluster.marks("out")), 1);
}

#[test]
fn scheduled_runs_take_a_lock_ahead_share_it_with_no_one_and_leave_no_key() {
    let cluster = Cluster::new().staffed(1, 2, 2);
    cluster.jobs(
        "
- {name: often, lock: one, schedule: {every: 1s}, run: &run {shell: sh span out - true}}
- {name: rival, lock: one, schedule: {every: 2s}, priority: -1, run: *run}
",
    );
    cluster.wait_starts("out", 5);
    cluster.duely(&["job", "pause", "rival"]).ok();
    eventually("a start that was decided ahead", 2 * PATIENCE, || {
        let runs = cluster.duely_json(&["runs", "--job", "often", "--state", "succeeded"]);
        rows(&runs).first().is_some_and(|run| {
            let attempt = &cluster.duely_json(&["show", text(&run["id"])])["attempts"][0];
            attempt["due"].is_string() && attempt["received"] == attempt["due"]
        })
    });
    cluster.duely(&["job", "pause", "often"]).ok();
    let locks = format!("/{}/locks/", cluster.name());
    eventually("no key to be left", PATIENCE, || {
        cluster.etcdctl(&["get", "--prefix", "--keys-only", &locks]).ok().trim().is_empty()
    });
    assert_exclusive(&cluster.marks("out"));
}

#[test]
fn tokens_keep_rising_after_etcd_is_wiped() {
    let etcd = Etcd::start();
    let cluster = Cluster::on(&etcd.urls(), &shared_kafka()).staffed(1, 1, 4);
    cluster.jobs("- {name: fenced, lock: one, run: {shell: sh span out - true}}");
    let run_three = |total| {
        cluster.submit("fenced", vec![json!({}); 3]);
        cluster.wait_runs("fenced", "succeeded", total);
    };
    run_three(3);
    etcd.wipe();
    run_three(6);
    cluster.node("m1").kill9();
    etcd.wipe();
    cluster.master("m2", &[]);
    cluster.leader();
    run_three(9);
    assert_eq!(cluster.starts("out").len(), 9);
    assert_exclusive(&cluster.marks("out"));
}
