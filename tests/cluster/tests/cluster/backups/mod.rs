//! `duely backup` and `duely restore`, between `duely serve` and clusters.

mod contents;
mod faults;
mod refusals;

use duely_harness::Cluster;
use serde_json::Value;

use crate::work::Work;

/// `duely serve`, with shell jobs and no tokens.
fn server(extra: &[&str]) -> Cluster {
    let server = Cluster::embedded();
    server.serve(&[&["--insecure", "--allow-shell"], extra].concat());
    server.write_scripts();
    server.leader();
    server
}

/// Gives the file's whole path, and what the command said of it.
#[track_caller]
fn back_up(source: &Cluster) -> (String, Value) {
    let file = source.dir().join("duely.backup").display().to_string();
    let summary = source.duely_json(&["backup", &file]);
    (file, summary)
}

#[track_caller]
fn number(run: &str) -> u64 {
    run.strip_prefix("r-").unwrap().parse().unwrap()
}
