//! Looking into Kafka, and writing to it, from outside Duely.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::{FromClientConfig, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::{Output, PATIENCE, cached, eventually, output};

/// A JVM on Kafka's jars and `classes`, tuned to start cheaply and not to run fast.
pub(crate) fn java(classes: &[PathBuf], flags: &[&str], class: &str) -> Command {
    let class_path = std::env::join_paths(classes.iter().chain([&cached("kafka").join("*")]));
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms128m"]).args(flags);
    command.arg("-cp").arg(class_path.expect("paths without a colon")).arg(class);
    command
}

/// Runs one of Kafka's own tools, named by its class below `org.apache.kafka.tools`.
pub fn kafka_tool(class: &str, brokers: &str, args: &[&str]) -> Output {
    let mut command = java(&[], &[], &format!("org.apache.kafka.tools.{class}"));
    command.args(["--bootstrap-server", brokers]).args(args);
    output(command, b"")
}

/// A plain client. Each call makes its own connection.
pub struct KafkaClient {
    brokers: String,
}

impl KafkaClient {
    /// For comma-separated brokers.
    pub fn new(brokers: &str) -> Self {
        Self { brokers: brokers.into() }
    }

    /// The brokers that it talks to.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    fn client<T: FromClientConfig>(&self, settings: &[(&str, &str)]) -> T {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set_log_level(RDKafkaLogLevel::Emerg);
        for (key, value) in settings {
            config.set(*key, *value);
        }
        config.create().expect("a Kafka client")
    }

    /// Appends messages to a partition, and waits until they are acknowledged.
    pub fn produce(&self, topic: &str, partition: u32, payloads: &[&[u8]]) {
        self.produce_with(&[], topic, partition, payloads);
    }

    /// The same, with more of the producer's settings.
    pub fn produce_with(
        &self,
        settings: &[(&str, &str)],
        topic: &str,
        partition: u32,
        payloads: &[&[u8]],
    ) {
        let in_order = [("message.timeout.ms", "60000"), ("max.in.flight", "1")];
        let producer: FutureProducer = self.client(&[&in_order, settings].concat());
        let send = |payload: &&[u8]| {
            let record =
                FutureRecord::<(), _>::to(topic).partition(partition as i32).payload(*payload);
            producer.send_result(record).map_err(|(error, _)| error).expect("room in the queue")
        };
        for delivery in payloads.iter().map(send).collect::<Vec<_>>() {
            block_on(delivery).expect("a delivery report").expect("an acknowledgement");
        }
    }

    /// Every message that a partition holds now.
    pub fn consume(&self, topic: &str, partition: u32) -> Vec<Vec<u8>> {
        self.consume_keyed(topic, partition).into_iter().map(|(_, payload)| payload).collect()
    }

    /// The same, each after its key.
    pub fn consume_keyed(&self, topic: &str, partition: u32) -> Vec<(Vec<u8>, Vec<u8>)> {
        let consumer: BaseConsumer = self.client(&[
            ("group.id", "harness"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ]);
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition as i32, Offset::Beginning).expect("an offset");
        consumer.assign(&list).expect("an assignment");
        let (mut payloads, owned) = (Vec::new(), |it: Option<&[u8]>| it.unwrap_or(&[]).to_vec());
        loop {
            match consumer.poll(PATIENCE).expect("an answer from Kafka") {
                Ok(message) => payloads.push((owned(message.key()), owned(message.payload()))),
                Err(KafkaError::PartitionEOF(_)) => return payloads,
                Err(error) => panic!("cannot read {topic}: {error}"),
            }
        }
    }

    /// The start and the end of a partition. Waits for it to exist.
    pub fn offsets(&self, topic: &str, partition: u32) -> (u64, u64) {
        let consumer: BaseConsumer = self.client(&[]);
        let (start, end) = eventually(&format!("the offsets of {topic}"), PATIENCE, || {
            consumer.fetch_metadata(Some(topic), PATIENCE)?;
            consumer.fetch_watermarks(topic, partition as i32, Duration::from_secs(5))
        });
        (start as u64, end as u64)
    }

    /// Brings a topic up to this many partitions. A new one has the broker's default settings.
    pub fn create_partitions(&self, topic: &str, partitions: u32) {
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        let options = AdminOptions::new();
        let new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(1));
        if block_on(admin.create_topics([&new], &options)).expect("an answer")[0].is_err() {
            let more = NewPartitions::new(topic, partitions as usize);
            let grown = block_on(admin.create_partitions([&more], &options)).expect("an answer");
            assert!(grown[0].is_ok(), "{grown:?}");
        }
        self.offsets(topic, partitions - 1);
    }

    /// A topic's settings.
    pub fn config(&self, topic: &str) -> BTreeMap<String, String> {
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        let topic = ResourceSpecifier::Topic(topic);
        let answer = admin.describe_configs([&topic], &AdminOptions::new());
        let entries = block_on(answer).expect("an answer").remove(0).expect("a topic").entries;
        entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()
    }

    /// Runs Kafka's consumer-group tool.
    pub fn group_tool(&self, args: &[&str]) -> Output {
        kafka_tool("consumer.group.ConsumerGroupCommand", &self.brokers, args)
    }

    /// A group's lag in each partition, by Kafka's own tool; `None` where it has no commit.
    pub fn group_lag(&self, group: &str) -> BTreeMap<u32, Option<u64>> {
        let table = self.group_tool(&["--describe", "--group", group]).ok();
        let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let header = rows.find(|row| row.first() == Some(&"GROUP")).unwrap_or_default();
        let cell = |row: &[&str], name: &str| -> Option<u64> {
            row.get(header.iter().position(|title| *title == name)?)?.parse().ok()
        };
        rows.filter_map(|row| Some((cell(&row, "PARTITION")? as u32, cell(&row, "LAG")))).collect()
    }

    /// Creates a topic of one partition, with the broker's default settings.
    pub fn create_topic(&self, topic: &str) {
        self.create_topic_with(topic, &[]);
    }

    /// The same, with these settings.
    pub fn create_topic_with(&self, topic: &str, settings: &[(&str, &str)]) {
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        let new = NewTopic::new(topic, 1, TopicReplication::Fixed(1));
        let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
        let outcome = block_on(admin.create_topics([&new], &AdminOptions::new()));
        outcome.expect("an answer").remove(0).expect("a new topic");
        self.offsets(topic, 0);
    }

    /// The topics whose names begin with `prefix`.
    pub fn topics(&self, prefix: &str) -> Vec<String> {
        let consumer: BaseConsumer = self.client(&[]);
        let listed = consumer.fetch_metadata(None, PATIENCE).expect("a list of topics");
        let names = listed.topics().iter().map(|topic| topic.name());
        names.filter(|name| name.starts_with(prefix)).map(String::from).collect()
    }

    /// Has a topic deleted, for one that a master may make anew before it is seen to go.
    pub fn start_deleting_topic(&self, topic: &str) {
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        let outcome = block_on(admin.delete_topics(&[topic], &AdminOptions::new()));
        outcome.expect("an answer").remove(0).expect("a topic to delete");
    }

    /// Deletes a topic, and waits until the broker no longer lists it.
    pub fn delete_topic(&self, topic: &str) {
        self.start_deleting_topic(topic);
        eventually(&format!("{topic} to go"), PATIENCE, || {
            self.topics(topic).iter().all(|name| name != topic)
        });
    }

    /// Deletes a cluster's topics if it can. It never panics, so a destructor may call it.
    pub fn delete_cluster(&self, cluster: &str) {
        let timeout = Duration::from_secs(10);
        let admin: AdminClient<DefaultClientContext> = self.client(&[]);
        let Ok(metadata) = admin.inner().fetch_metadata(None, timeout) else { return };
        let prefix = format!("{cluster}.");
        let names = metadata.topics().iter().map(|topic| topic.name());
        let names: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        if !names.is_empty() {
            let options = AdminOptions::new().request_timeout(Some(timeout));
            let _ = block_on(admin.delete_topics(&names, &options));
        }
    }
}
