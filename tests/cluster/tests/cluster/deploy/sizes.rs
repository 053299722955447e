//! Workers and masters keep within the sizes at which Kubernetes would end their pods.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::text;
use crate::handlers::{started, wait_log};

/// Starts a job that runs `script`, says so, and goes on until the file `go` exists.
fn hold(cluster: &Cluster, name: &str, script: &str) -> String {
    let script =
        script.replace("HOLD", &format!("echo >> {name}; until [ -e go ]; do sleep 0.1; done"));
    cluster.apply(&json!({"name": name, "run": {"shell": script}}).to_string());
    cluster.run(name, &[])
}

fn error_of(cluster: &Cluster, run: &str) -> String {
    let run: Value = cluster.wait_state(run, "failed");
    text(&run["attempts"][0]["error"]).into()
}

#[test]
fn attempts_that_are_too_large_together_lose_their_largest() {
    let (cluster, _worker) = started(&["--allow-shell", "--memory-limit=400MiB"]);
    let take = |name, mib| {
        hold(
            &cluster,
            name,
            &format!("(head -c {mib}M /dev/zero; HOLD) | tail -c {mib}M >/dev/null"),
        )
    };
    let large = take("large", 250);
    cluster.wait_lines("large", 1);
    let small = [take("first", 60), take("second", 60)];
    let error = error_of(&cluster, &large);
    assert!(error.contains("of memory, the most of any attempt"), "{error}");
    assert!(error.ends_with("of its 400 MiB"), "{error}");
    cluster.write("go", "");
    small.iter().for_each(|run| drop(cluster.wait_state(run, "succeeded")));
}

#[test]
fn the_attempt_that_fills_the_scratch_volume_is_stopped_and_its_files_go() {
    let (cluster, worker) =
        started(&["--allow-shell", "--temp-dir=scratch", "--temp-size=40MiB", "--clear-temp-dir"]);
    let modest =
        hold(&cluster, "modest", "head -c 5M /dev/zero > $TMPDIR/mine; HOLD; test -s $TMPDIR/mine");
    cluster.wait_lines("modest", 1);
    for (name, script) in [
        ("closed", "for n in 1 2 3; do head -c 10M /dev/zero > $(mktemp); done; HOLD"),
        ("outside", "exec 3> scratch/large; head -c 30M /dev/zero >&3; HOLD"),
    ] {
        let error = error_of(&cluster, &hold(&cluster, name, script));
        assert!(error.contains("of files, the most of any attempt"), "{name}: {error}");
        assert!(error.ends_with("of its 40 MiB"), "{name}: {error}");
    }
    eventually("the large file to go", PATIENCE, || !cluster.dir().join("scratch/large").exists());

    // What an attempt has left behind keeps new ones away, and goes once the worker is idle.
    let left = cluster.write("scratch/left/behind", vec![1; 20 << 20]);
    eventually("the floor", PATIENCE, || {
        cluster.duely(&["workers"]).stdout.contains("starved")
            && worker.log().contains("--temp-size")
    });
    assert!(std::fs::exists(&left).unwrap());
    cluster.write("go", "");
    cluster.wait_state(&modest, "succeeded");
    worker.wait_log("deleted what earlier attempts left");
    assert!(!std::fs::exists(&left).unwrap());
    cluster.wait_state(&hold(&cluster, "later", "mktemp"), "succeeded");
}

#[test]
fn a_worker_deletes_nothing_from_a_volume_that_it_was_not_told_to_clear() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    let theirs = cluster.write("scratch/theirs", vec![1; 8 << 20]);
    let worker = cluster.worker("w1", &["--allow-shell", "--temp-dir=scratch", "--temp-size=8MiB"]);
    worker.wait_log("0 MiB of --temp-size is free, below --min-free-disk of 2 MiB");
    let run = hold(&cluster, "job", "true");
    eventually("the cause", PATIENCE, || {
        cluster.duely(&["why", &run]).stdout.contains("--temp-size")
    });
    std::fs::remove_file(theirs).unwrap();
    cluster.wait_state(&run, "succeeded");

    let wrong = cluster.worker("w2", &["--clear-temp-dir", "--temp-size=1GiB"]);
    assert_eq!(wrong.wait().code(), Some(2));
    assert!(wrong.log().contains("--temp-dir"));
}

#[test]
fn history_gives_up_its_oldest_output_and_then_stands_still_within_its_size() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &["--data-size=64MiB"]);
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply("{name: job, run: {shell: echo $DUELY_RUN_ID}}");
    let run = || {
        let run = cluster.run("job", &[]);
        wait_log(&cluster, &run, &run);
        run
    };
    let (oldest, is_up) = (run(), || master.metric("duely_history_up") == Some(1.));
    // It stands for an index that has grown.
    let fill = |mib: usize| {
        let own = master.metric("duely_history_disk_bytes").unwrap() as usize;
        std::fs::write(cluster.data_dir("m1").join("filler"), vec![1; (mib << 20) - own]).unwrap();
    };
    fill(54);
    master.wait_log("deleting the oldest output before --log-retention");
    eventually("the output to go", PATIENCE, || {
        !cluster.duely(&["logs", &oldest]).stdout.starts_with(&oldest)
    });
    assert!(is_up());

    fill(62);
    cluster.apply("{name: tick, schedule: {every: 1s}, run: {shell: echo >> ticks}}");
    master.wait_log("too near its --data-size of 64 MiB");
    assert!(!is_up());
    cluster.wait_lines("ticks", cluster.lines("ticks").len() + 2);

    std::fs::remove_file(cluster.data_dir("m1").join("filler")).unwrap();
    eventually("history to go on", PATIENCE, is_up);
    cluster.wait_state(&run(), "succeeded");
}
