//! The steps that most tests of jobs and runs take.

use duely_harness::{Cluster, Output, PATIENCE, eventually, output};
use serde_json::Value;

/// A master that leads, and no worker.
pub fn master_only() -> Cluster {
    let cluster = Cluster::new();
    cluster.master("m1", &["--dispatch-partitions", "2"]).wait_ready();
    cluster.leader();
    cluster
}

/// A master, and a worker that runs shell jobs.
pub fn with_worker() -> Cluster {
    let cluster = master_only();
    add_worker(&cluster, "w1");
    cluster
}

/// Starts a worker that runs shell jobs, and waits until the leader knows it.
pub fn add_worker(cluster: &Cluster, name: &str) {
    cluster.worker(name, &["--allow-shell", "--slots", "16"]).wait_ready();
    eventually(&format!("{name} to join"), PATIENCE, || {
        column(&cluster.duely_json(&["workers"]), "name").contains(&name)
    });
}

/// Runs a command line whose arguments hold no space.
#[track_caller]
pub fn duely(cluster: &Cluster, line: &str) -> Output {
    cluster.duely(&words(line))
}

/// Like [`duely`], with standard input.
#[track_caller]
pub fn piped(cluster: &Cluster, line: &str, input: impl AsRef<[u8]>) -> Output {
    output(cluster.duely_command(&words(line)), input.as_ref())
}

/// Like [`duely`], with `-o json`. It must succeed.
#[track_caller]
pub fn json(cluster: &Cluster, line: &str) -> Value {
    cluster.duely_json(&words(line))
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// All the runs that these flags of `duely runs` match, in the order of their due times.
#[track_caller]
pub fn runs(cluster: &Cluster, flags: &str) -> Vec<Value> {
    let Value::Array(mut runs) = json(cluster, &format!("runs --limit 0 {flags}")) else {
        panic!("`duely runs` prints an array");
    };
    runs.sort_by_cached_key(|run| millis(&run["due"]));
    runs
}

/// Waits until at least `count` runs match.
#[track_caller]
pub fn wait_runs(cluster: &Cluster, flags: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{count} runs with {flags}"), PATIENCE, || match runs(cluster, flags) {
        runs if runs.len() >= count => Ok(runs),
        runs => Err(Value::from(runs)),
    })
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One text field of every object of an array.
#[track_caller]
pub fn column<'a>(array: &'a Value, field: &str) -> Vec<&'a str> {
    array.as_array().expect("an array").iter().map(|row| text(&row[field])).collect()
}

/// A printed time, in Unix milliseconds.
#[track_caller]
pub fn millis(time: &Value) -> i64 {
    text(time).parse::<jiff::Timestamp>().expect("an RFC 3339 time").as_millisecond()
}

pub fn rfc3339(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).expect("a time in range").to_string()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Shell that waits until the test writes a file of this name.
pub fn until_file(name: &str) -> String {
    format!("until test -e {name}; do sleep 0.05; done")
}
