//! A Kafka cluster of a test's own.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::host::nth;
use crate::kafka_client::java;
use crate::{
    Certificates, Host, KafkaClient, Process, Proxy, cached, free_port, output, repository,
    temp_dir,
};

const COMMON: &str = include_str!("../../../scripts/kafka/common.properties");
const CLUSTER_ID: &str = "ZHVlbHkta2Fma2EtdGVzdA";

/// How to start a [`Kafka`].
#[derive(Clone)]
pub struct KafkaOptions {
    /// The number of brokers.
    pub nodes: usize,
    /// At most this many of them, the first ones, are also controllers.
    pub controllers: usize,
    /// Where each runs, if not on loopback.
    pub hosts: Vec<Host>,
    /// Serve clients over TLS.
    pub tls: Option<Certificates>,
    /// Demand SCRAM-SHA-512, and accept this user and password.
    pub scram: Option<(String, String)>,
    /// Demand OAUTHBEARER, and accept any unsigned JWT that has not expired.
    pub oauth: bool,
    /// Refuse topic settings as `scripts/kafka/ManagedPolicy.java` says.
    pub topic_policy: bool,
    /// Put a [`Proxy`] between each broker and its clients: see [`Kafka::proxies`].
    pub proxied: bool,
    /// More `key=value` lines for each broker.
    pub properties: Vec<String>,
    /// More flags for each broker's JVM, which override the harness's own.
    pub java_flags: Vec<String>,
}

impl Default for KafkaOptions {
    fn default() -> Self {
        let (hosts, properties, java_flags) = <_>::default();
        Self {
            nodes: 1,
            controllers: usize::MAX,
            hosts,
            tls: None,
            scram: None,
            oauth: false,
            topic_policy: false,
            proxied: false,
            properties,
            java_flags,
        }
    }
}

/// A private Kafka. Its addresses stay the same across restarts. A broker costs some ten seconds
/// of CPU to start, so prefer the shared one.
pub struct Kafka {
    nodes: Vec<Process>,
    ports: Vec<Ports>,
    proxies: Vec<Proxy>,
    options: KafkaOptions,
    dir: TempDir,
}

struct Ports {
    host: Host,
    client: u16,
    /// Plain and never proxied: for the other brokers, and for the harness.
    internal: u16,
    controller: u16,
}

impl Kafka {
    /// Starts one plain broker, and waits until it serves.
    pub fn start() -> Self {
        Self::with(KafkaOptions::default())
    }

    /// Starts the brokers, and waits until they serve.
    pub fn with(options: KafkaOptions) -> Self {
        let ports = |index| Ports {
            host: nth(&options.hosts, index),
            client: free_port(),
            internal: free_port(),
            controller: free_port(),
        };
        let ports: Vec<_> = (0..options.nodes).map(ports).collect();
        let proxied = ports.iter().filter(|_| options.proxied);
        let proxies =
            proxied.map(|p| Proxy::to(&format!("{}:{}", p.host.address, p.client))).collect();
        let mut kafka = Self { nodes: Vec::new(), ports, proxies, options, dir: temp_dir() };
        if kafka.options.topic_policy {
            kafka.compile_policy();
        }
        for index in 0..kafka.ports.len() {
            std::fs::write(kafka.config(index), kafka.properties(index))
                .expect("a broker's config");
            kafka.format(index);
            let mut flags = vec!["-Xmx512m", "-Dlog4j2.level=INFO"];
            flags.extend(kafka.options.java_flags.iter().map(String::as_str));
            let mut command = java(&kafka.classes(), &flags, "kafka.Kafka");
            command.arg(kafka.config(index));
            let command = kafka.ports[index].host.enter(command);
            kafka.nodes.push(Process::spawn(&format!("kafka{index}"), command, kafka.dir.path()));
        }
        kafka.nodes.iter().for_each(|node| wait_started(node, 0));
        kafka
    }

    /// Every broker's address, as `--kafka` takes them.
    pub fn brokers(&self) -> String {
        (0..self.ports.len()).map(|index| self.advertised(index)).collect::<Vec<_>>().join(",")
    }

    /// A client that needs no password and passes no proxy.
    pub fn client(&self) -> KafkaClient {
        let internal = self.ports.iter().map(|p| format!("{}:{}", p.host.address, p.internal));
        KafkaClient::new(&internal.collect::<Vec<_>>().join(","))
    }

    /// One broker, to kill or freeze.
    pub fn node(&self, index: usize) -> &Process {
        &self.nodes[index]
    }

    /// Each broker's proxy, if [`KafkaOptions::proxied`] was set.
    pub fn proxies(&self) -> &[Proxy] {
        &self.proxies
    }

    /// Kills every broker.
    pub fn kill(&self) {
        self.nodes.iter().for_each(Process::kill9);
    }

    /// Starts the brokers that are down, and waits until they serve.
    pub fn restart(&self) {
        let down = self.nodes.iter().filter(|node| !node.is_running());
        let down: Vec<_> = down.map(|node| (node, starts(node))).collect();
        down.iter().for_each(|(node, _)| node.restart());
        down.iter().for_each(|&(node, before)| wait_started(node, before));
    }

    /// Kills every broker, deletes all data, and starts again empty.
    pub fn wipe(&self) {
        self.kill();
        std::fs::remove_dir_all(self.dir.path().join("data")).expect("Kafka's data is removed");
        (0..self.nodes.len()).for_each(|index| self.format(index));
        self.restart();
    }

    /// The directory in which a broker keeps its partitions.
    pub fn data_dir(&self, index: usize) -> PathBuf {
        self.dir.path().join(format!("data/{index}"))
    }

    /// The brokers' class path, besides Kafka's jars.
    fn classes(&self) -> [PathBuf; 1] {
        [self.dir.path().join("classes")]
    }

    fn compile_policy(&self) {
        let mut javac = Command::new("javac");
        javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-d"]).args(self.classes());
        javac.arg("-cp").arg(cached("kafka").join("*"));
        javac.arg(repository().join("scripts/kafka/ManagedPolicy.java"));
        output(javac, b"").ok();
    }

    fn advertised(&self, index: usize) -> String {
        let Ports { host, client, .. } = &self.ports[index];
        let direct = format!("{}:{client}", host.address);
        self.proxies.get(index).map_or(direct, |proxy| proxy.address().into())
    }

    fn config(&self, index: usize) -> PathBuf {
        self.dir.path().join(format!("kafka{index}.properties"))
    }

    fn format(&self, index: usize) {
        let mut command: Command = java(&self.classes(), &[], "kafka.tools.StorageTool");
        command.args(["format", "-t", CLUSTER_ID, "-c"]).arg(self.config(index));
        if let Some((user, password)) = &self.options.scram {
            command
                .args(["--add-scram", &format!("SCRAM-SHA-512=[name={user},password={password}]")]);
        }
        output(command, b"").ok();
    }

    fn properties(&self, index: usize) -> String {
        let Ports { host: Host { address, .. }, client, internal, controller } = &self.ports[index];
        let voters = self.ports.iter().enumerate().take(self.options.controllers);
        let voters: Vec<_> =
            voters.map(|(id, p)| format!("{id}@{}:{}", p.host.address, p.controller)).collect();
        let protocol = match (&self.options.tls, self.options.scram.is_some() || self.options.oauth)
        {
            (None, false) => "PLAINTEXT",
            (Some(_), false) => "SSL",
            (None, true) => "SASL_PLAINTEXT",
            (Some(_), true) => "SASL_SSL",
        };
        let role = if index < self.options.controllers {
            format!(",CONTROLLER://{address}:{controller}")
        } else {
            "\nprocess.roles=broker".into()
        };
        let mut text = format!(
            "{COMMON}node.id={index}\n\
             controller.quorum.voters={voters}\n\
             listeners=CLIENT://{address}:{client},INTERNAL://{address}:{internal}{role}\n\
             advertised.listeners=CLIENT://{advertised},INTERNAL://{address}:{internal}\n\
             listener.security.protocol.map=CLIENT:{protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT\n\
             inter.broker.listener.name=INTERNAL\n\
             log.dirs={data}\n\
             offsets.topic.replication.factor={replicas}\n",
            voters = voters.join(","),
            advertised = self.advertised(index),
            data = self.data_dir(index).display(),
            replicas = self.ports.len().min(3),
        );
        if let Some(tls) = &self.options.tls {
            let read = |path| std::fs::read_to_string(path).expect("a PEM file");
            let store = self.dir.path().join("keystore.pem");
            std::fs::write(&store, read(tls.key()) + &read(tls.cert())).expect("a key store");
            let _ =
                writeln!(text, "ssl.keystore.type=PEM\nssl.keystore.location={}", store.display());
            let _ = writeln!(text, "ssl.truststore.type=PEM\nssl.truststore.location={}", tls.ca());
        }
        if self.options.scram.is_some() {
            text += "sasl.enabled.mechanisms=SCRAM-SHA-512\n\
                     listener.name.client.scram-sha-512.sasl.jaas.config=\
                     org.apache.kafka.common.security.scram.ScramLoginModule required;\n";
        }
        if self.options.oauth {
            text += "sasl.enabled.mechanisms=OAUTHBEARER\n\
                     listener.name.client.oauthbearer.sasl.jaas.config=\
                     org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
                     unsecuredLoginStringClaim_sub=\"broker\";\n";
        }
        if self.options.topic_policy {
            text += "create.topic.policy.class.name=ManagedPolicy\n\
                     alter.config.policy.class.name=ManagedPolicy\n";
        }
        text + &self.options.properties.join("\n")
    }
}

fn starts(node: &Process) -> usize {
    node.log().matches("Kafka Server started").count()
}

fn wait_started(node: &Process, starts_before: usize) {
    node.wait_until("start", || starts(node) > starts_before);
}
