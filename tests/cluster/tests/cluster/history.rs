//! The history index on a master's disk.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use duely_harness::{Cluster, PATIENCE, eventually};

pub fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Text that does not compress.
pub fn noise(bytes: usize) -> String {
    let word = |at: usize| format!("{:016x}", duely_proto::log_id(&at.to_be_bytes()));
    (0..bytes / 16).map(word).collect()
}

fn size(dir: &Path) -> u64 {
    files(dir).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn retention_frees_the_disk() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply("{name: noisy, run: {shell: 'yes 0123456789 | head -c 200000'}}");
    let input = cluster.write("input.json", format!("\"{}\"", noise(200_000)));
    let runs = Vec::from_iter((0..15).map(|_| cluster.run("noisy", &["--input", &input])));
    runs.iter().for_each(|run| drop(cluster.wait_state(run, "succeeded")));
    assert_eq!(cluster.duely(&["logs", &runs[14]]).ok().trim_end().len(), 200_000);
    master.term();
    master.wait();
    let dir = cluster.data_dir("m1");
    assert!(size(&dir) > 5_000_000, "{}", size(&dir));

    let master = cluster.master("m1", &["--history-retention", "1s", "--log-retention", "1s"]);
    eventually("a small index", PATIENCE, || match size(&dir) {
        ..1_000_000 => Ok(()),
        bytes => Err(bytes),
    });
    cluster.leader();
    assert_eq!(cluster.duely_json(&["runs"]), serde_json::json!([]));
    assert_eq!(master.metric("duely_history_rebuilds_total"), Some(0.0));
}

#[test]
fn a_corrupt_index_is_rebuilt() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply("{name: hello, run: {shell: echo hi}}");
    let run = cluster.run("hello", &[]);
    let before = cluster.wait_state(&run, "succeeded");
    master.term();
    master.wait();
    for path in files(&cluster.data_dir("m1")) {
        if path.extension().is_some_and(|extension| extension == "db") {
            let file = std::fs::File::options().write(true).open(path).unwrap();
            file.write_all_at(&[0x55; 16_384], 100).unwrap();
        }
    }

    let master = cluster.master("m1", &[]);
    assert_eq!(cluster.wait_state(&run, "succeeded"), before);
    eventually("the log", PATIENCE, || cluster.duely(&["logs", &run]).stdout == "hi\n");
    assert_eq!(master.metric("duely_history_rebuilds_total"), Some(2.0));
    master.wait_log("throwing the history index away");
}
