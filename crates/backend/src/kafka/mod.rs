//! [`Topics`] on Kafka.

mod admin;
mod checks;
mod client;
mod config;
mod consumer;
mod ensure;
mod group;
mod member;
mod reader;
mod receipts;
mod sasl;
mod skip;
mod stalls;
mod token;
mod topic_settings;
mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};

use self::checks::Checks;
use self::client::{Client, Detached, Quiet, TopicQuery, at, offsets_of, partition_list};
use self::config::Settings;
use self::reader::KafkaReader;
use self::receipts::{JournalReader, Receipts};
use self::stalls::Readers;
use crate::health::{Fault, Monitor};
use crate::problems::Problems;
use crate::topics::check_topic_name;
use crate::{
    BackendArgs, Error, Member, Names, Offsets, PartitionLag, Problem, ProblemKind, Reader, Result,
    TopicSpec, Topics, Writer, lock, spawn_thread,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// How long an operation keeps starting new tries.
const PATIENCE: Duration = Duration::from_secs(6);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
/// The pause between two rounds of checks on topics and readers.
const CHECK_INTERVAL: Duration = Duration::from_secs(4);
/// Spares the brokers a caller that asks again at once for what they refuse.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// A trim is tried again only after the next snapshot.
const TRIM_PROBLEM_LASTS: Duration = Duration::from_secs(3600);
/// Clients that are needed now and then are closed after this long unused.
const IDLE_CLIENT: Duration = Duration::from_secs(20);
const MAX_OBSERVERS: usize = 64;

type QuietConsumer = Detached<Client<BaseConsumer<Quiet>>>;
type Admin = Detached<Client<AdminClient<Quiet>>>;

/// A client, and when it was last wanted.
type Cached<T> = (Arc<T>, Instant);

pub(crate) struct Kafka(Arc<Cluster>);

struct Cluster {
    settings: Settings,
    names: Names,
    replication: Option<u16>,
    monitor: Arc<Monitor>,
    problems: Problems,
    checks: Checks,
    readers: Readers,
    receipts: Arc<Receipts>,
    /// Asks for metadata and offsets, and never fetches.
    metadata_client: QuietConsumer,
    admin: Mutex<Option<Cached<Admin>>>,
    /// A client can read the commits of its own group only, so each group needs one.
    observers: Mutex<HashMap<String, Cached<QuietConsumer>>>,
}

impl Kafka {
    pub(crate) fn connect(args: &BackendArgs, names: &Names) -> Result<Self> {
        let mut settings = Settings::new(args)?;
        let monitor = Arc::new(Monitor::new(format!("Kafka at {}", settings.brokers)));
        let problems = Problems::beside(monitor.clone());
        if let Some(command) = &args.kafka_token_command {
            settings.use_token_command(&command.0, &problems)?;
        }
        let cluster = Arc::new(Cluster {
            metadata_client: Detached::new(settings.client(&[], Quiet::default())?),
            monitor,
            problems,
            checks: Checks::default(),
            readers: Readers::default(),
            receipts: Arc::default(),
            settings,
            names: names.clone(),
            replication: args.replication,
            admin: Mutex::default(),
            observers: Mutex::default(),
        });
        let weak = Arc::downgrade(&cluster);
        spawn_thread("kafka-probe", move || watch(&weak))?;
        let weak = Arc::downgrade(&cluster);
        spawn_thread("kafka-check", move || check(&weak))?;
        Ok(Self(cluster))
    }

    /// Runs blocking work off the runtime, again while Kafka is unavailable, for a few seconds.
    /// That covers a partition whose leader is moving, or has only just been created.
    async fn run<T: Send + 'static>(
        &self,
        topic: &str,
        work: impl Fn(&Cluster, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        check_topic_name(topic)?;
        let (cluster, topic) = (self.0.clone(), topic.to_owned());
        let (done, outcome) = tokio::sync::oneshot::channel();
        // Not `spawn_blocking`: a runtime that shuts down would wait for it through an outage.
        spawn_thread("kafka-request", move || {
            let deadline = Instant::now() + PATIENCE;
            let outcome = loop {
                match work(&cluster, &topic) {
                    Err(Error::Unavailable { operation, cause }) => {
                        if Instant::now() > deadline || done.is_closed() {
                            let cause = cluster.monitor.outage().unwrap_or(cause);
                            break Err(Error::Unavailable { operation, cause });
                        }
                        std::thread::sleep(Duration::from_millis(50));
                    }
                    outcome => break outcome,
                }
            };
            let _ = done.send(outcome);
        })?;
        outcome
            .await
            .map_err(|_| Error::unavailable("ask Kafka", "the request's thread panicked"))?
    }
}

fn watch(cluster: &Weak<Cluster>) {
    while let Some(cluster) = cluster.upgrade() {
        let pause = if cluster.probe() { PROBE_INTERVAL } else { PROBE_INTERVAL / 10 };
        cluster.tend_clients();
        drop(cluster);
        std::thread::sleep(pause);
    }
}

fn check(cluster: &Weak<Cluster>) {
    while let Some(cluster) = cluster.upgrade() {
        cluster.readers.round(&cluster);
        cluster.checks.round(&cluster);
        drop(cluster);
        std::thread::sleep(CHECK_INTERVAL);
    }
}

/// Serves a client's queued errors, which would otherwise pile up through an outage.
fn drain_events(consumer: &BaseConsumer<Quiet>) {
    while consumer.poll(Duration::ZERO).is_some() {}
}

impl Cluster {
    fn probe(&self) -> bool {
        let answer =
            self.metadata_client.fetch_metadata(Some(&self.names.journal(0)), PROBE_TIMEOUT);
        drain_events(&self.metadata_client);
        let mut last_error = lock(&self.metadata_client.context().last_error);
        if answer.is_ok() {
            *last_error = None;
            self.monitor.succeeded();
        } else if let Some(cause) = self.settings.tokens.as_ref().and_then(|it| it.failure()) {
            self.monitor.failed(Fault::NoToken, &cause);
        } else if let Some((fault, cause)) = &*last_error {
            self.monitor.failed(*fault, cause);
        } else {
            self.monitor.failed(Fault::Unreachable, "no broker answers");
        }
        answer.is_ok()
    }

    fn tend_clients(&self) {
        lock(&self.admin).take_if(|(_, used)| used.elapsed() > IDLE_CLIENT);
        lock(&self.observers).retain(|_, (observer, used)| {
            drain_events(observer);
            used.elapsed() < IDLE_CLIENT
        });
    }

    /// How many replicas a topic should have.
    fn replicas_for(&self, brokers: usize) -> usize {
        self.replication.map_or(brokers.clamp(1, 3), usize::from)
    }

    fn ask<'a>(&'a self, topic: &'a str) -> TopicQuery<'a, Quiet> {
        TopicQuery { consumer: &self.metadata_client, topic, timeout: REQUEST_TIMEOUT }
    }

    fn admin(&self) -> Result<Arc<Admin>> {
        let mut slot = lock(&self.admin);
        let admin = match slot.take() {
            Some((admin, _)) => admin,
            None => Arc::new(Detached::new(self.settings.client(&[], Quiet::default())?)),
        };
        *slot = Some((admin.clone(), Instant::now()));
        Ok(admin)
    }

    fn observer(&self, group: &str) -> Result<Arc<QuietConsumer>> {
        let mut observers = lock(&self.observers);
        if let Some((observer, used)) = observers.get_mut(group) {
            *used = Instant::now();
            return Ok(observer.clone());
        }
        let own = [("group.id", group), ("enable.auto.commit", "false")];
        let observer: Arc<QuietConsumer> =
            Arc::new(Detached::new(self.settings.client(&own, Quiet::default())?));
        if observers.len() < MAX_OBSERVERS {
            observers.insert(group.to_owned(), (observer.clone(), Instant::now()));
        }
        Ok(observer)
    }

    fn offsets(&self, topic: &str) -> Result<Offsets> {
        let ask = self.ask(topic);
        ask.partitions()?;
        Ok(ask.extents(&[0])?[0])
    }

    fn trim(&self, topic: &str, before: u64) -> Result<()> {
        let offsets = self.offsets(topic)?;
        if before <= offsets.start {
            return Ok(());
        }
        offsets.check(topic, before)?;
        let list = partition_list(topic, [(0, at(before))]);
        offsets_of(block_on(self.admin()?.delete_records(&list, &admin_options())))
            .map(drop)
            .map_err(|error| Error::unavailable(format!("trim {topic}"), error))
    }

    fn group_lag(&self, topic: &str) -> Result<Vec<PartitionLag>> {
        let partitions = self.ask(topic).partitions()?;
        let observer = self.observer(topic)?;
        let committed =
            TopicQuery { consumer: &observer, ..self.ask(topic) }.committed(&partitions)?;
        let extents = self.ask(topic).extents(&partitions)?;
        let rows = partitions.into_iter().zip(extents).zip(committed);
        Ok(rows
            .map(|((partition, offsets), committed)| PartitionLag { partition, offsets, committed })
            .collect())
    }
}

fn admin_options() -> AdminOptions {
    let timeout = Some(REQUEST_TIMEOUT);
    AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
}

#[async_trait]
impl Topics for Kafka {
    async fn ensure(&self, spec: &TopicSpec) -> Result<u32> {
        spec.check()?;
        let owned = spec.clone();
        let outcome = self.run(&spec.name, move |cluster, _| ensure::ensure(cluster, &owned)).await;
        let problem = |error| Problem::error(ProblemKind::Create, &spec.name, error);
        match &outcome {
            Ok(_) => self.0.problems.resolve(ProblemKind::Create, &spec.name),
            Err(error @ Error::Refused { .. }) => {
                self.0.problems.report(problem(error));
                tokio::time::sleep(REFUSAL_PAUSE).await;
            }
            Err(error) => self.0.problems.report_if_lasting(problem(error)),
        }
        outcome
    }

    async fn offsets(&self, topic: &str) -> Result<Offsets> {
        self.run(topic, Cluster::offsets).await
    }

    async fn trim(&self, topic: &str, before: u64) -> Result<()> {
        let outcome = self.run(topic, move |cluster, topic| cluster.trim(topic, before)).await;
        match &outcome {
            Err(error @ Error::Unavailable { .. }) if !self.0.problems.in_outage() => {
                let message = format!("topic {topic} grows without limit: {error}");
                let problem = Problem::warning(ProblemKind::Trim, topic, message);
                self.0.problems.report_for(problem, TRIM_PROBLEM_LASTS);
            }
            _ => self.0.problems.resolve(ProblemKind::Trim, topic),
        }
        outcome
    }

    async fn group_lag(&self, topic: &str) -> Result<Vec<PartitionLag>> {
        self.run(topic, Cluster::group_lag).await
    }

    async fn skip_unwanted(&self, topic: &str, unwanted: crate::Unwanted) -> Result<()> {
        self.run(topic, move |cluster, topic| skip::skip_unwanted(cluster, topic, &unwanted)).await
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(writer::KafkaWriter::new(&self.0, &[])?))
    }

    fn compressing_writer(&self) -> Result<Arc<dyn Writer>> {
        // librdkafka sets LZ4 up in a few microseconds, which a small record's commit can bear.
        Ok(Arc::new(writer::KafkaWriter::new(&self.0, &[("compression.type", "lz4")])?))
    }

    fn reader(&self, topic: &str, from: u64) -> Result<Box<dyn Reader>> {
        check_topic_name(topic)?;
        if !self.0.names.is_journal(topic) {
            return Ok(Box::new(KafkaReader::new(&self.0, topic, from, &[])?));
        }
        let fetcher = KafkaReader::new(&self.0, topic, from, &JournalReader::SETTINGS)?;
        Ok(Box::new(JournalReader::new(&self.0.receipts, topic, fetcher)))
    }

    async fn extents(&self, topic: &str) -> Result<Vec<Offsets>> {
        self.run(topic, consumer::extents).await
    }

    async fn offsets_after(&self, topic: &str, times: Vec<(u32, i64)>) -> Result<Vec<Option<u64>>> {
        self.run(topic, move |cluster, topic| consumer::offsets_after(cluster, topic, &times)).await
    }

    fn consumer(&self, topic: &str, unread: &[Offsets]) -> Result<Box<dyn crate::Consumer>> {
        check_topic_name(topic)?;
        Ok(Box::new(consumer::KafkaConsumer::new(&self.0, topic, unread)?))
    }

    fn member(&self, topic: &str, name: &str) -> Result<Arc<dyn Member>> {
        check_topic_name(topic)?;
        Ok(Arc::new(member::KafkaMember::join(&self.0, topic, name)?))
    }

    fn outage(&self) -> Option<String> {
        self.0.monitor.outage()
    }

    fn problems(&self) -> Vec<Problem> {
        self.0.problems.current()
    }
}
