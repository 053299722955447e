//! An etcd cluster of a test's own.

use std::process::Command;

use tempfile::TempDir;

use crate::host::nth;
use crate::{Certificates, Host, Output, Process, cached, free_port, output, temp_dir};

/// `etcdctl`, pointed at comma-separated endpoints.
pub fn etcdctl(endpoints: &str) -> Command {
    let mut command = Command::new(cached("bin/etcdctl"));
    command.args(["--endpoints", endpoints]);
    command
}

/// How to start an [`Etcd`].
#[derive(Clone)]
pub struct EtcdOptions {
    /// The number of members.
    pub nodes: usize,
    /// Where each runs, if not on loopback.
    pub hosts: Vec<Host>,
    /// Serve clients over TLS.
    pub tls: Option<Certificates>,
    /// Demand a password, and give this one to the user `root`.
    pub password: Option<String>,
    /// More arguments for each member.
    pub args: Vec<String>,
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self { nodes: 1, hosts: Vec::new(), tls: None, password: None, args: Vec::new() }
    }
}

/// A private etcd. Its addresses stay the same across restarts.
pub struct Etcd {
    nodes: Vec<Process>,
    urls: Vec<String>,
    options: EtcdOptions,
    dir: TempDir,
}

impl Etcd {
    /// Starts one plain member, and waits until it serves.
    pub fn start() -> Self {
        Self::with(EtcdOptions::default())
    }

    /// Starts the members, and waits until they serve.
    pub fn with(options: EtcdOptions) -> Self {
        let dir = temp_dir();
        let addresses = |scheme: &str| -> Vec<String> {
            let hosts = (0..options.nodes).map(|index| nth(&options.hosts, index).address);
            hosts.map(|host| format!("{scheme}://{host}:{}", free_port())).collect()
        };
        let urls = addresses(if options.tls.is_some() { "https" } else { "http" });
        let peers = addresses("http");
        let all: Vec<_> =
            peers.iter().enumerate().map(|(i, url)| format!("etcd{i}={url}")).collect();
        let start = |index: usize| {
            let (name, url, peer) = (format!("etcd{index}"), &urls[index], &peers[index]);
            let mut command = Command::new(cached("bin/etcd"));
            command.current_dir(dir.path());
            command.args(["--name", &name, "--data-dir", &format!("data/{name}")]);
            command.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
            command.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
            command.args(["--initial-cluster", &all.join(",")]);
            command.args(["--logger", "zap", "--bcrypt-cost", "4"]).args(&options.args);
            if let Some(tls) = &options.tls {
                command.args(["--cert-file", &tls.cert(), "--key-file", &tls.key()]);
            }
            Process::spawn(&name, nth(&options.hosts, index).enter(command), dir.path())
        };
        let nodes = (0..options.nodes).map(start).collect();
        let etcd = Self { nodes, urls, options, dir };
        etcd.initialize();
        etcd
    }

    fn initialize(&self) {
        self.wait_ready();
        if let Some(password) = &self.options.password {
            let root = format!("root:{password}");
            for args in [
                &["user", "add", &root][..],
                &["user", "grant-role", "root", "root"],
                &["auth", "enable"],
            ] {
                output(self.anonymous(&self.urls(), args), b"").ok();
            }
        }
    }

    /// Every member's client URL, as `--etcd` takes them.
    pub fn urls(&self) -> String {
        self.urls.join(",")
    }

    /// One member's client URL.
    pub fn url(&self, index: usize) -> &str {
        &self.urls[index]
    }

    /// One member, to kill, freeze or restart.
    pub fn node(&self, index: usize) -> &Process {
        &self.nodes[index]
    }

    /// Kills every member.
    pub fn kill(&self) {
        self.nodes.iter().for_each(Process::kill9);
    }

    /// Starts the members that are down, and waits until all serve.
    pub fn restart(&self) {
        self.nodes.iter().filter(|node| !node.is_running()).for_each(Process::restart);
        self.wait_ready();
    }

    /// Kills every member, deletes all data, and starts again empty.
    pub fn wipe(&self) {
        self.kill();
        std::fs::remove_dir_all(self.dir.path().join("data")).expect("etcd's data is removed");
        self.nodes.iter().for_each(Process::restart);
        self.initialize();
    }

    /// Runs `etcdctl`, signed in if need be.
    pub fn ctl(&self, args: &[&str]) -> Output {
        let mut command = self.anonymous(&self.urls(), &[]);
        if let Some(password) = &self.options.password {
            command.args(["--user", "root", "--password", password]);
        }
        command.args(args);
        output(command, b"")
    }

    fn anonymous(&self, endpoints: &str, args: &[&str]) -> Command {
        let mut command = etcdctl(endpoints);
        if let Some(tls) = &self.options.tls {
            command.args(["--cacert", &tls.ca(), "--cert", &tls.cert(), "--key", &tls.key()]);
        }
        command.args(args);
        command
    }

    fn wait_ready(&self) {
        for (node, url) in self.nodes.iter().zip(&self.urls) {
            node.wait_until("serve", || {
                let read = ["--dial-timeout=500ms", "--command-timeout=1s", "get", "ready"];
                let answer = output(self.anonymous(url, &read), b"");
                answer.code == 0
                    || ["user name is empty", "permission denied"]
                        .iter()
                        .any(|refusal| answer.stderr.contains(refusal))
            });
        }
    }
}
