//! Masters and workers as real processes, driven through the `duely` command.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    KafkaClient, Output, PATIENCE, Process, binary, etcdctl, eventually, free_port, http, lock,
    output, shared_etcd, shared_kafka, temp_dir, unique_name,
};

const FINAL_STATES: [&str; 5] = ["succeeded", "failed", "cancelled", "skipped", "missed"];

/// One cluster with a name and a directory of its own.
///
/// Every program runs in that directory, so a job's `echo >> out` shows in `lines("out")`. When
/// the cluster is dropped its processes are killed and its topics leave the shared broker.
pub struct Cluster {
    name: String,
    /// etcd's URLs and Kafka's brokers.
    services: Option<(String, String)>,
    nodes: Mutex<Vec<Node>>,
    env: Mutex<Vec<(String, String)>>,
    dir: TempDir,
}

/// A master or a worker. It dereferences to its [`Process`]; clones are the same node.
#[derive(Clone)]
pub struct Node {
    process: Arc<Process>,
    address: String,
    serves_api: bool,
}

impl Deref for Node {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Node {
    /// The `HOST:PORT` that it listens on.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The URL of a path, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Sends a GET, once the node listens.
    #[track_caller]
    pub fn get(&self, path: &str) -> http::Response {
        eventually(&format!("{} to answer", self.name()), PATIENCE, || http::get(&self.url(path)))
    }

    /// Sends a POST of JSON.
    #[track_caller]
    pub fn post(&self, path: &str, json: &str) -> http::Response {
        http::post(&self.url(path), json).unwrap_or_else(|error| panic!("POST {path}: {error}"))
    }

    /// Waits until `/readyz` passes.
    #[track_caller]
    pub fn wait_ready(&self) -> &Self {
        self.wait_until("be ready", || {
            http::get(&self.url("/readyz")).is_ok_and(|r| r.status == 200)
        });
        self
    }

    /// The sum of a metric's samples whose name and labels start with `series`, if it has any.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = self.get("/metrics").body;
        let rests = text.lines().filter_map(|line| line.strip_prefix(series));
        let samples = rests.filter(|rest| series.contains('{') || rest.starts_with([' ', '{']));
        samples.filter_map(|rest| rest.rsplit(' ').next()?.parse().ok()).reduce(|a: f64, b| a + b)
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}

impl Cluster {
    /// A cluster on the shared etcd and Kafka, with no process yet.
    pub fn new() -> Self {
        Self::on(&shared_etcd(), &shared_kafka())
    }

    /// A cluster on these services, as `--etcd` and `--kafka` take them.
    pub fn on(etcd: &str, kafka: &str) -> Self {
        Self::with(Some((etcd.into(), kafka.into())))
    }

    /// A cluster with no services, for [`dev`](Self::dev).
    pub fn embedded() -> Self {
        Self::with(None)
    }

    fn with(services: Option<(String, String)>) -> Self {
        let (nodes, env) = Default::default();
        Self { name: unique_name(), services, nodes, env, dir: temp_dir() }
    }

    /// Its `--cluster`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its directory, which also holds each node's log.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A master's `--data-dir`.
    pub fn data_dir(&self, master: &str) -> PathBuf {
        self.dir().join(format!("{master}.data"))
    }

    /// Writes a file in the directory, and returns its whole path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.dir().join(name);
        std::fs::create_dir_all(path.parent().expect("a directory")).expect("a directory");
        std::fs::write(&path, content).expect("a file in the test's directory");
        path.display().to_string()
    }

    /// The complete lines of a file in the directory; none if it does not exist.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.dir().join(name)).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|l| l.strip_suffix('\n')).map(String::from).collect()
    }

    /// Waits until a file has at least `count` lines, and returns them all.
    #[track_caller]
    pub fn wait_lines(&self, name: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} lines in {name}"), PATIENCE, || {
            let lines = self.lines(name);
            if lines.len() >= count { Ok(lines) } else { Err(format!("{lines:?}")) }
        })
    }

    /// Sets a variable, such as `DUELY_TOKEN`, for every program started from now on.
    pub fn set_env(&self, name: &str, value: &str) {
        lock(&self.env).push((name.into(), value.into()));
    }

    /// A program to run in the directory, without the `DUELY_*` variables of whoever runs the test.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("DUELY_") {
                command.env_remove(name);
            }
        }
        command.current_dir(self.dir()).envs(lock(&self.env).iter().cloned());
        command
    }

    /// Starts a master, and waits until it listens or exits.
    ///
    /// A flag in `extra` replaces the harness's own, such as `--etcd`. Using a name again kills
    /// that node if it still runs, and reuses its port and its data.
    pub fn master(&self, name: &str, extra: &[&str]) -> Node {
        self.master_from(self.command(binary("duely-master")), name, extra)
    }

    /// Starts a [`command`](Self::command) that takes a master's flags.
    pub fn master_from(&self, command: Command, name: &str, extra: &[&str]) -> Node {
        let mut flags = self.flags(name);
        flags.push(("--data-dir", self.data_dir(name).display().to_string()));
        self.start(name, command, flags, extra, true)
    }

    /// Starts a worker, without waiting, and otherwise as [`master`](Self::master) does. Process
    /// jobs need `--allow-shell` in `extra`.
    pub fn worker(&self, name: &str, extra: &[&str]) -> Node {
        self.worker_from(self.command(binary("duely-worker")), name, extra)
    }

    /// Starts a [`command`](Self::command) that takes a worker's flags.
    pub fn worker_from(&self, command: Command, name: &str, extra: &[&str]) -> Node {
        self.start(name, command, self.flags(name), extra, false)
    }

    /// The same, as a direct worker of the masters that have been started.
    pub fn direct_worker_from(&self, command: Command, name: &str, extra: &[&str]) -> Node {
        let flags = vec![("--server", self.servers()), ("--name", name.into())];
        self.start(name, command, flags, extra, false)
    }

    /// Starts `duely dev` as the node `dev`, and waits until it listens or exits.
    pub fn dev(&self, extra: &[&str]) -> Node {
        self.dev_from(self.command(binary("duely")), extra)
    }

    /// The same, with a [`command`](Self::command) that takes the arguments of `duely`.
    pub fn dev_from(&self, mut command: Command, extra: &[&str]) -> Node {
        command.arg("dev");
        let flags = vec![("--data-dir", self.data_dir("dev").display().to_string())];
        self.start("dev", command, flags, extra, true)
    }

    /// Starts `duely serve` as the node `serve`, and otherwise as [`dev`](Self::dev) does.
    pub fn serve(&self, extra: &[&str]) -> Node {
        self.serve_from(self.command(binary("duely")), extra)
    }

    /// The same, with a [`command`](Self::command) that takes the arguments of `duely`.
    pub fn serve_from(&self, mut command: Command, extra: &[&str]) -> Node {
        command.args(["serve", "--name", "serve"]);
        let flags = vec![("--data-dir", self.data_dir("serve").display().to_string())];
        self.start("serve", command, flags, extra, true)
    }

    fn services(&self) -> (&str, &str) {
        let (etcd, kafka) = self.services.as_ref().expect("a cluster on etcd and Kafka");
        (etcd, kafka)
    }

    fn flags(&self, name: &str) -> Vec<(&'static str, String)> {
        let (etcd, kafka) = self.services();
        let flags =
            [("--etcd", etcd), ("--kafka", kafka), ("--cluster", &self.name), ("--name", name)];
        flags.map(|(flag, value)| (flag, value.to_owned())).into()
    }

    fn start(
        &self,
        name: &str,
        mut command: Command,
        mut flags: Vec<(&str, String)>,
        extra: &[&str],
        serves_api: bool,
    ) -> Node {
        let old = lock(&self.nodes).extract_if(.., |node| node.name() == name).next();
        old.iter().for_each(|old| old.kill9());
        let given = extra.windows(2).find(|pair| pair[0] == "--listen").map(|pair| pair[1].into());
        let address = given.or(old.map(|old| old.address));
        let address = address.unwrap_or_else(|| format!("127.0.0.1:{}", free_port()));
        flags.push(("--listen", address.clone()));
        for (flag, value) in flags.iter().filter(|(flag, _)| !extra.contains(flag)) {
            command.args([flag, value.as_str()]);
        }
        command.args(extra);
        let process = Arc::new(Process::spawn(name, command, self.dir()));
        let node = Node { process, address, serves_api };
        lock(&self.nodes).push(node.clone());
        if serves_api {
            eventually(&format!("{name} to listen"), PATIENCE, || {
                !node.is_running() || std::net::TcpStream::connect(node.address()).is_ok()
            });
        }
        node
    }

    /// The node with this name.
    #[track_caller]
    pub fn node(&self, name: &str) -> Node {
        let node = lock(&self.nodes).iter().find(|node| node.name() == name).cloned();
        node.unwrap_or_else(|| panic!("no node is called {name}"))
    }

    /// The masters' addresses, as `--server` takes them. Dead and frozen ones come last.
    pub fn servers(&self) -> String {
        let nodes = lock(&self.nodes);
        let mut masters: Vec<_> = nodes.iter().filter(|node| node.serves_api).collect();
        masters.sort_by_cached_key(|node| (node.is_frozen(), !node.is_running()));
        // Without an address the command would fall back on its default, which is not ours.
        if masters.is_empty() {
            return format!("127.0.0.1:{}", free_port());
        }
        masters.iter().map(|node| node.address()).collect::<Vec<_>>().join(",")
    }

    /// The `duely` command, pointed at the masters.
    pub fn duely_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(binary("duely"));
        command.env("DUELY_SERVER", self.servers()).args(args);
        command
    }

    /// Runs `duely`, whether it succeeds or not.
    #[track_caller]
    pub fn duely(&self, args: &[&str]) -> Output {
        output(self.duely_command(args), b"")
    }

    /// Runs `duely -o json`, which must succeed.
    #[track_caller]
    pub fn duely_json(&self, args: &[&str]) -> Value {
        self.try_json(args).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Runs `duely -o json`, for a check in [`eventually`].
    pub fn try_json(&self, args: &[&str]) -> Result<Value, String> {
        let output = self.duely(&[args, &["-o", "json"]].concat());
        if output.code == 0 { Ok(output.json()) } else { Err(output.to_string()) }
    }

    /// Waits for a leader, applies a job file, which must succeed, and returns what was printed.
    #[track_caller]
    pub fn apply(&self, yaml: &str) -> String {
        self.leader_name(|_| true);
        output(self.duely_command(&["apply", "-f", "-"]), yaml.as_bytes()).ok()
    }

    /// Runs `duely run JOB`, and returns the run's id.
    #[track_caller]
    pub fn run(&self, job: &str, extra: &[&str]) -> String {
        match &self.duely_json(&[&["run", job], extra].concat())["id"] {
            Value::String(id) => id.clone(),
            id => id.to_string(),
        }
    }

    /// Waits until `duely status` names a leader that is neither dead nor frozen.
    #[track_caller]
    pub fn leader(&self) -> Node {
        let usable =
            |node: &Node, name: &str| node.name() == name && node.is_running() && !node.is_frozen();
        self.node(&self.leader_name(|name| lock(&self.nodes).iter().any(|node| usable(node, name))))
    }

    #[track_caller]
    fn leader_name(&self, accept: impl Fn(&str) -> bool) -> String {
        eventually("a leader", PATIENCE, || {
            // The exit code is left aside: an unhealthy cluster can still have a leader.
            let status = self.duely(&["status", "-o", "json"]);
            let json: Value = serde_json::from_str(&status.stdout).unwrap_or_default();
            let name = json["leader"].as_str().filter(|name| !name.is_empty() && accept(name));
            name.map(String::from).ok_or(status)
        })
    }

    /// Waits until a run is in `state`, and returns it. Another final state fails at once.
    #[track_caller]
    pub fn wait_state(&self, run: &str, state: &str) -> Value {
        eventually(&format!("run {run} to be {state}"), 2 * PATIENCE, || {
            let shown = self.duely(&["show", run, "-o", "json"]);
            let json: Value = serde_json::from_str(&shown.stdout).unwrap_or_default();
            match json["state"].as_str().unwrap_or_default() {
                now if now == state => Ok(json),
                now if FINAL_STATES.contains(&now) => panic!("run {run} is not {state}: {json:#}"),
                _ => Err(shown),
            }
        })
    }

    /// Runs `etcdctl` against the cluster's etcd.
    pub fn etcdctl(&self, args: &[&str]) -> Output {
        let mut command = etcdctl(self.services().0);
        command.args(args);
        output(command, b"")
    }

    /// A client of the cluster's Kafka.
    pub fn kafka(&self) -> KafkaClient {
        KafkaClient::new(self.services().1)
    }

    /// The whole name of one of its topics, given for example `journal.0`.
    pub fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in std::mem::take(&mut *lock(&self.nodes)) {
            // The last handle's own destructor kills it, after noting whether it had crashed.
            if Arc::strong_count(&node.process) > 1 {
                node.kill9();
            }
        }
        if let Some((_, kafka)) = &self.services
            && std::env::var("DUELY_TEST_KAFKA").is_ok_and(|shared| shared == *kafka)
        {
            self.kafka().delete_cluster(&self.name);
        }
    }
}
