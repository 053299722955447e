//! `duely dev` dies in the middle of a write, again and again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use duely_harness::Cluster;

use crate::sandbox;

pub fn run() {
    sandbox::run("ip link set lo up");
    let cluster = Cluster::embedded();
    let dev = cluster.dev(&[]);
    cluster.apply("{name: note, run: {shell: echo $DUELY_RUN_ID $DUELY_ATTEMPT >> out}}");
    let mut acknowledged = Vec::new();
    // Part of a record's header, a header and part of its body, and a page that was never written.
    for tail in [&[7][..], &[7; 40], &[0; 4096]] {
        acknowledged.extend(["0s", "2s"].map(|delay| cluster.run("note", &["--in", delay])));
        dev.kill9();
        let segments = last_segments(&cluster.data_dir("dev"));
        assert!(!segments.is_empty(), "there is no log to tear");
        for path in segments {
            let mut file = File::options().append(true).open(path).expect("a segment");
            file.write_all(tail).expect("a write");
        }
        dev.restart();
        cluster.leader();
    }
    acknowledged.iter().for_each(|run| drop(cluster.wait_state(run, "succeeded")));
    let starts = cluster.lines("out");
    let runs: BTreeSet<&str> = starts.iter().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(runs, acknowledged.iter().map(String::as_str).collect());
    assert_eq!(BTreeSet::from_iter(&starts).len(), starts.len(), "started twice: {starts:?}");
    println!("After three torn tails, every acknowledged run ran, and no attempt started twice.");
}

/// The file that each log under `dir` was being written to.
fn last_segments(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).expect("a directory").flatten();
    let (dirs, files): (Vec<_>, Vec<_>) = entries.map(|it| it.path()).partition(|it| it.is_dir());
    let last =
        files.into_iter().filter(|file| file.extension().is_some_and(|it| it == "log")).max();
    dirs.iter().flat_map(|dir| last_segments(dir)).chain(last).collect()
}
