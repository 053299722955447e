//! What the tests share. A test's own thread may block: the runtime has another for its tasks.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use duely_backend::{
    Backend, BackendArgs, Error, GroupEvent, Member, Reader, Record, Result, Retention, TopicSpec,
};
use duely_harness::{KafkaClient, PATIENCE, eventually, shared_etcd, shared_kafka, unique_name};
use tempfile::TempDir;

pub const TICK: Duration = Duration::from_millis(50);
/// A lease that outlasts any test.
pub const LONG: Duration = Duration::from_secs(300);

pub struct Fixture {
    backend: Backend,
    /// The embedded back end's directory.
    dir: Option<TempDir>,
}

impl Fixture {
    pub fn embedded() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { backend: Backend::embedded(dir.path()).unwrap(), dir: Some(dir) }
    }

    pub fn shared() -> Self {
        let args = BackendArgs::new(&shared_etcd(), &shared_kafka(), &unique_name());
        Self { backend: healthy(args.connect().unwrap()), dir: None }
    }
}

impl Deref for Fixture {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if self.dir.is_none() {
            KafkaClient::new(&shared_kafka()).delete_cluster(self.names.cluster());
        }
    }
}

pub fn healthy(backend: Backend) -> Backend {
    eventually("both services to answer", PATIENCE, || {
        let health = backend.health();
        if health.is_ok() { Ok(()) } else { Err(health) }
    });
    backend
}

/// Repeats a call that a busy machine, or an outage that is ending, can make time out.
pub async fn patiently<T>(call: impl AsyncFn() -> Result<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call().await {
            Err(Error::Unavailable { .. }) if Instant::now() < deadline => {
                tokio::time::sleep(TICK).await;
            }
            outcome => return outcome.unwrap(),
        }
    }
}

pub async fn ensure(backend: &Backend, name: &str, partitions: u32, retention: Retention) -> u32 {
    let spec = TopicSpec { name: name.into(), partitions, retention };
    patiently(async || backend.topics.ensure(&spec).await).await
}

pub async fn journal(backend: &Backend) -> String {
    let topic = backend.names.journal(0);
    ensure(backend, &topic, 1, Retention::Forever).await;
    topic
}

pub async fn queue(backend: &Backend, partitions: u32) -> String {
    let topic = backend.names.dispatch("default", "default");
    ensure(backend, &topic, partitions, Retention::Forever).await;
    topic
}

/// Writes each number as text.
pub async fn write(backend: &Backend, topic: &str, partition: u32, numbers: std::ops::Range<u64>) {
    let writer = backend.topics.writer().unwrap();
    for number in numbers {
        writer.send(topic, partition, number.to_string().as_bytes()).unwrap();
    }
    writer.flush().await.unwrap();
}

pub fn numbers(records: &[Record]) -> Vec<u64> {
    records.iter().map(|record| str::from_utf8(&record.payload).unwrap().parse().unwrap()).collect()
}

pub fn read(reader: &mut dyn Reader, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    let deadline = Instant::now() + PATIENCE;
    while records.len() < count {
        assert!(Instant::now() < deadline, "read only {} of {count} records", records.len());
        records.extend(reader.poll(TICK).unwrap());
    }
    records
}

pub fn read_error(reader: &mut dyn Reader) -> Error {
    eventually("the reader to fail", PATIENCE, || reader.poll(TICK).err())
}

/// A member and what it has been told, checked for order as it arrives.
pub struct TestMember {
    pub member: Arc<dyn Member>,
    pub owned: BTreeSet<u32>,
    pub records: Vec<Record>,
}

impl TestMember {
    pub fn join(backend: &Backend, topic: &str) -> Self {
        let member = backend.topics.member(topic, "test").unwrap();
        Self { member, owned: BTreeSet::new(), records: Vec::new() }
    }

    pub fn poll(&mut self, max: usize) -> &mut Self {
        let before = self.records.len();
        for event in self.member.poll(max, TICK).unwrap() {
            match event {
                GroupEvent::Assigned(new) => assert!(new.iter().all(|&p| self.owned.insert(p))),
                GroupEvent::Revoked(old) => assert!(old.iter().all(|p| self.owned.remove(p))),
                GroupEvent::Record(record) => {
                    assert!(self.owned.contains(&record.partition));
                    self.records.push(record);
                }
            }
        }
        assert!(self.records.len() - before <= max);
        self
    }

    pub fn wait_owned(&mut self, count: usize) {
        eventually("partitions", PATIENCE, || self.poll(0).owned.len() == count);
    }

    pub fn take(&mut self, count: usize) -> Vec<u64> {
        eventually("records", PATIENCE, || {
            let missing = count - self.records.len();
            self.poll(missing).records.len() == count
        });
        numbers(&std::mem::take(&mut self.records))
    }

    pub fn wait_lag(&self, lag: u64) {
        eventually(&format!("a lag of {lag}"), PATIENCE, || match self.member.lag() {
            seen if seen == lag => Ok(()),
            seen => Err(seen),
        });
    }
}

/// The lines logged in this process that hold `text`, since this was first called.
pub fn logged(text: &str) -> Vec<String> {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static INSTALL: Once = Once::new();

    struct Sink;
    impl std::io::Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOG.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    INSTALL.call_once(|| tracing_subscriber::fmt().with_ansi(false).with_writer(|| Sink).init());
    let log = LOG.lock().unwrap();
    String::from_utf8_lossy(&log).lines().filter(|l| l.contains(text)).map(String::from).collect()
}
