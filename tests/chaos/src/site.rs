//! The cluster under trial.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use duely_client::{Client, v1};
use duely_harness::{
    Cluster, Etcd, EtcdOptions, Host, Kafka, KafkaOptions, Node, PATIENCE, binary, eventually,
};

use crate::{block_on, handlers, network, sandbox, say};

const MASTERS: usize = 3;
const WORKERS: usize = 4;
/// The size of a master's disk, which is memory and takes only what is written.
pub const DISK: &str = "8g";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Master,
    /// One that consumes from Kafka.
    Worker,
    DirectWorker,
    Kafka,
    Etcd,
}

/// Reads the flag that says how many workers are direct.
pub fn direct_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(0..=WORKERS as u64)
}

pub struct Site {
    pub client: Client,
    pub masters: Vec<Node>,
    /// The direct ones come last.
    pub workers: Vec<Node>,
    pub cluster: Cluster,
    pub kafka: Kafka,
    pub etcd: Etcd,
    /// In the order of [`Role`].
    hosts: [Vec<Host>; 6],
}

impl Site {
    /// `flags` are for the masters, and `direct` of the workers are direct.
    pub fn start(flags: &[&str], direct: usize) -> Site {
        say(format_args!(
            "starting three etcd members, three brokers, three masters and four workers, \
             {direct} of them direct"
        ));
        let consuming = WORKERS - direct;
        let hosts = [
            vec![network::create()],
            network::hosts(10, MASTERS),
            network::hosts(20, consuming),
            network::hosts(20 + consuming, direct),
            network::hosts(30, 3),
            network::hosts(40, 3),
        ];
        let [_, master_hosts, worker_hosts, direct_hosts, kafka_hosts, etcd_hosts] = hosts.clone();
        let etcd = Etcd::with(EtcdOptions { nodes: 3, hosts: etcd_hosts, ..<_>::default() });
        let kafka = Kafka::with(KafkaOptions { nodes: 3, hosts: kafka_hosts, ..<_>::default() });
        let cluster = Cluster::on(&etcd.urls(), &kafka.brokers());

        let master = |(host, number): (&Host, usize)| {
            let (name, listen) = (format!("m{number}"), format!("{}:7420", host.address));
            let disk = cluster.data_dir(&name);
            std::fs::create_dir(&disk).expect("a mount point");
            sandbox::run(&format!("mount -t tmpfs -o size={DISK} none {}", disk.display()));
            let command = host.enter(cluster.command(binary("duely-master")));
            cluster.master_from(
                command,
                &name,
                &[&["--listen", &listen, "--insecure"], flags].concat(),
            )
        };
        let masters: Vec<Node> = master_hosts.iter().zip(0..).map(master).collect();
        let worker = |(host, number): (&Host, usize)| {
            let (name, listen) = (format!("w{number}"), format!("{}:7421", host.address));
            let mut command: Command = cluster.command(std::env::current_exe().expect("its path"));
            handlers::make_worker(&mut command, number >= consuming);
            let flags =
                ["--listen", &listen, "--slots", "1000", "--allow-shell", "--drain-timeout", "2s"];
            // A line for each of a million attempts would bury the lines that matter.
            let quiet = ["--log-level", "info,duely_worker::attempt=warn"];
            let (command, flags) = (host.enter(command), [&flags[..], &quiet].concat());
            if number < consuming {
                return cluster.worker_from(command, &name, &flags);
            }
            // Each begins at another master, so that standbys hold streams too.
            let mut servers: Vec<&str> = masters.iter().map(Node::address).collect();
            servers.rotate_left(number % MASTERS);
            let servers = ["--server", &servers.join(",")];
            cluster.direct_worker_from(command, &name, &[&flags[..], &servers].concat())
        };
        let workers: Vec<Node> =
            worker_hosts.iter().chain(&direct_hosts).zip(0..).map(worker).collect();
        let client = Client::builder(masters.iter().map(Node::address)).build().expect("a client");
        let site = Site { client, masters, workers, cluster, kafka, etcd, hosts };
        site.wait_ready();
        site.check_replication();
        site
    }

    pub fn wait_ready(&self) {
        for node in self.masters.iter().chain(&self.workers) {
            node.wait_ready();
        }
    }

    fn check_replication(&self) {
        let config = self.kafka.client().config(&self.cluster.topic("journal.0"));
        assert_eq!(config["min.insync.replicas"], "2", "the journal is not on three brokers");
    }

    pub fn hosts(&self, role: Role) -> &[Host] {
        &self.hosts[role as usize]
    }

    /// The workers of one kind.
    pub fn workers_of(&self, role: Role) -> &[Node] {
        let (consuming, direct) = self.workers.split_at(self.hosts(Role::Worker).len());
        if role == Role::DirectWorker { direct } else { consuming }
    }

    /// The master that last welcomed a direct worker.
    pub fn gateway_of(&self, worker: &Node) -> Option<&Node> {
        let log = worker.log();
        let line = log.lines().rfind(|line| line.contains("linked to the leader"))?;
        self.masters.iter().find(|master| line.contains(master.address()))
    }

    /// Where the handlers write.
    pub fn witness_file(&self) -> PathBuf {
        self.cluster.dir().join(crate::witness::FILE)
    }

    /// The index of the master that says it leads, if one does just now.
    pub fn leader(&self) -> Option<usize> {
        let ask = self.client.api().get_status(v1::NamespaceRequest::default());
        // On a busy machine, status first waits 2 s for history.
        let status = block_on(async { tokio::time::timeout(Duration::from_secs(5), ask).await });
        let name = status.ok()?.ok()?.leader;
        self.masters.iter().position(|master| master.name() == name)
    }

    pub fn wait_leader(&self) -> usize {
        eventually("a leader", 2 * PATIENCE, || self.leader())
    }

    /// Stops a master or a worker with SIGTERM, and starts it again.
    pub fn restart_gently(&self, node: &Node) {
        node.term();
        let status = node.wait();
        assert!(status.success(), "{} answered SIGTERM with {status}", node.name());
        node.restart();
        node.wait_ready();
    }

    /// Fails if a master or a worker has ended by itself, or has ever panicked.
    pub fn check_alive(&self) {
        for node in self.masters.iter().chain(&self.workers) {
            assert!(node.is_running(), "{} ended with {:?}", node.name(), node.exit_status());
            assert!(!node.log().contains("panicked"), "{} panicked", node.name());
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let services = (0..3).flat_map(|index| [self.kafka.node(index), self.etcd.node(index)]);
            let nodes = self.masters.iter().chain(&self.workers).map(|node| &**node);
            let kept = std::env::temp_dir();
            for process in nodes.chain(services) {
                let _ = std::fs::write(kept.join(format!("{}.log", process.name())), process.log());
            }
            for file in [crate::witness::FILE, crate::workflows::FILE] {
                let _ = std::fs::copy(self.cluster.dir().join(file), kept.join(file));
            }
        }
    }
}
