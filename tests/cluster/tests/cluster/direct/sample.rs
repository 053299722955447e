//! The Rust sample worker of `tests/conformance`, and its handler `hold`.

use duely_harness::{Cluster, Node, Process, binary};
use serde_json::{Value, json};

use crate::work::Work;

/// Starts masters `m1..`, of which `m1` leads.
pub fn masters<const N: usize>(cluster: &Cluster) -> [Node; N] {
    std::array::from_fn(|index| {
        let master = cluster.master(&format!("m{}", index + 1), &["--dispatch-partitions", "2"]);
        master.wait_ready();
        cluster.leader();
        master
    })
}

/// Starts a sample, without waiting. Unless `env` says otherwise, it knows every master.
pub fn sample(cluster: &Cluster, name: &str, env: &[(&str, &str)]) -> Process {
    let mut command = cluster.command(binary("duely-sample-worker"));
    command.env("DUELY_NAME", name).env("DUELY_SERVER", cluster.servers());
    command.env("DUELY_SLOTS", "8").envs(env.iter().copied());
    Process::spawn(name, command, cluster.dir())
}

/// Starts a sample, and waits until the leader lists it.
#[track_caller]
pub fn joined(cluster: &Cluster, name: &str, env: &[(&str, &str)]) -> Process {
    let worker = sample(cluster, name, env);
    cluster.wait_row(&["workers"], json!({"name": name, "state": "ready"}));
    worker
}

/// Submits a run with this input, and returns its id.
#[track_caller]
pub fn run_with(cluster: &Cluster, job: &str, input: Value) -> String {
    cluster.submit(job, [json!({"input": input})]).remove(0)
}

/// Checks that the cluster gives a direct worker a task, and takes its result.
#[track_caller]
pub fn assert_works(cluster: &Cluster) {
    cluster.jobs("- {name: echo, run: {handler: echo}}");
    let run = cluster.wait_state(&run_with(cluster, "echo", json!(7)), "succeeded");
    assert_eq!(run["result"], 7, "{run}");
}

/// Which lock a [`Held`] has. The lock has the job's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    None,
    OfJob,
    Named,
}

/// A run of `hold`, whose job and file have one name.
pub struct Held<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    lock: Lock,
    pub run: String,
}

impl<'a> Held<'a> {
    /// Starts it with the default `lost_after`, and waits until its handler has its lock.
    #[track_caller]
    pub fn start(cluster: &'a Cluster, name: &'a str, lock: Lock) -> Self {
        let mut job = json!({"name": name, "run": {"handler": "hold"}});
        let mut input = json!({"file": name});
        match lock {
            Lock::None => {}
            Lock::OfJob => job["lock"] = name.into(),
            Lock::Named => input["lock"] = name.into(),
        }
        cluster.apply(&job.to_string());
        let run = run_with(cluster, name, input);
        let held = Self { cluster, name, lock, run };
        cluster.wait_lines(name, held.opening().len());
        held
    }

    /// One of each kind.
    #[track_caller]
    pub fn of_each_kind(cluster: &'a Cluster) -> [Self; 3] {
        [("plain", Lock::None), ("locked", Lock::OfJob), ("named", Lock::Named)]
            .map(|(name, lock)| Self::start(cluster, name, lock))
    }

    fn opening(&self) -> &'static [&'static str] {
        if self.lock == Lock::Named { &["started", "locked"] } else { &["started"] }
    }

    /// Waits until the first attempt has written one more line, which must be `event`.
    #[track_caller]
    pub fn wait_event(&self, event: &str) {
        let expected = [self.opening(), &[event]].concat();
        let lines = self.cluster.wait_lines(self.name, expected.len());
        let events = lines.iter().filter_map(|line| line.split(' ').next());
        assert_eq!(Vec::from_iter(events.take(expected.len())), expected, "{}", self.name);
    }

    /// Lets the handler return.
    pub fn go(&self) {
        self.cluster.release(&format!("{}.go", self.name));
    }

    /// Lets it end, and checks that it ran once, from start to end.
    #[track_caller]
    pub fn finish_undisturbed(&self) {
        self.go();
        self.wait_event("done");
        assert_eq!(self.cluster.wait_state(&self.run, "succeeded")["attempt_count"], 1);
        assert_eq!(self.cluster.lines(self.name).len(), self.opening().len() + 1);
    }
}

/// Each lock key in etcd, with its lease and the revision that made it.
pub fn lock_keys(cluster: &Cluster) -> Vec<[Value; 3]> {
    let prefix = format!("/{}/locks/", cluster.name());
    let found = cluster.etcdctl(&["get", "--prefix", "-w", "json", &prefix]).json();
    let keys = found["kvs"].as_array().into_iter().flatten();
    keys.map(|key| ["key", "lease", "create_revision"].map(|field| key[field].clone())).collect()
}
