//! The back end of a single process: topics in files, and a coordinator in memory.
//!
//! ```text
//! lock
//! topics/<name>/settings, commits
//! topics/<name>/<partition>/start, <first offset>.log
//! ```
//!
//! A record is in its file before it is acknowledged, so it survives the death of the process. It
//! is synced within a second, which bounds what a power cut can take. With [`Syncing::BeforeRead`],
//! a power cut takes nothing that has been read.

mod clients;
mod consumer;
mod coordinator;
mod log;
mod segment;
mod sync;
mod topic;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use async_trait::async_trait;

use self::clients::{FileMember, FileReader, FileWriter};
pub(crate) use self::coordinator::MemoryCoordinator;
use self::topic::Topic;
use crate::problems::Problems;
use crate::topics::check_topic_name;
use crate::{
    Consumer, Error, Member, Offsets, PartitionLag, Problem, ProblemKind, Reader, Result,
    TopicSpec, Topics, Writer, lock,
};

const TEND_INTERVAL: Duration = Duration::from_secs(1);
const NUMBERS_VERSION: u32 = 1;

type TopicMap = Mutex<HashMap<String, Arc<Topic>>>;

/// When records reach the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syncing {
    EachSecond,
    /// Also before a reader gets them, except in topics that expire. The reader waits for the disk
    /// and the writer does not, so all that is written meanwhile shares the next sync.
    BeforeRead,
}

pub(crate) struct FileTopics(Arc<Store>);

struct Store {
    dir: PathBuf,
    syncing: Syncing,
    topics: Arc<TopicMap>,
    problems: Problems,
    /// The janitor stops when the sender is dropped.
    janitor: Option<(flume::Sender<()>, JoinHandle<()>)>,
    lock: File,
}

impl FileTopics {
    pub(crate) fn open(root: &Path, syncing: Syncing) -> Result<Self> {
        let dir = root.join("topics");
        let failed = |error: io::Error| Error::storage(root, error);
        sync::create_dirs(&dir).map_err(failed)?;
        let lock = File::create(root.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::storage(root, "another process is using this directory")
            }
            TryLockError::Error(error) => failed(error),
        })?;

        let (topics, problems) = Default::default();
        let mut store = Store { dir, syncing, topics, problems, janitor: None, lock };
        for entry in fs::read_dir(&store.dir).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.path().is_dir() && check_topic_name(&name).is_ok() {
                store.topic(&name)?;
            }
        }
        let (stop, stopped) = flume::bounded(0);
        let (topics, problems) = (store.topics.clone(), store.problems.clone());
        let janitor = std::thread::Builder::new().name("log-janitor".into());
        store.janitor = Some((
            stop,
            janitor.spawn(move || tend(&topics, &problems, &stopped)).map_err(failed)?,
        ));
        Ok(Self(Arc::new(store)))
    }
}

fn tend(topics: &TopicMap, problems: &Problems, stopped: &flume::Receiver<()>) {
    while stopped.recv_timeout(TEND_INTERVAL) == Err(flume::RecvTimeoutError::Timeout) {
        let topics: Vec<_> = lock(topics).values().cloned().collect();
        for topic in topics {
            if let Err(error) = topic.tend() {
                let message = format!("cannot save topic {}: {error}", topic.name);
                problems.report(Problem::error(ProblemKind::Write, &topic.name, message));
            }
        }
    }
}

impl Store {
    /// Passes an outcome on, and reports it if the disk or a file failed. `verb` follows "cannot".
    fn reported<T>(
        &self,
        kind: ProblemKind,
        verb: &str,
        topic: &str,
        outcome: Result<T>,
    ) -> Result<T> {
        match &outcome {
            Err(error @ Error::Storage { .. }) => {
                let message = format!("cannot {verb} topic {topic}: {error}");
                self.problems.report(Problem::error(kind, topic, message));
            }
            // Another reader of the topic may still be stuck.
            Ok(_) if kind != ProblemKind::Read => self.problems.resolve(kind, topic),
            _ => {}
        }
        outcome
    }

    /// The topic, which has no partitions if it does not exist yet.
    fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        check_topic_name(name)?;
        let mut topics = lock(&self.topics);
        if let Some(topic) = topics.get(name) {
            return Ok(topic.clone());
        }
        let topic = Arc::new(Topic::open(name, self.dir.join(name))?);
        topics.insert(name.into(), topic.clone());
        Ok(topic)
    }

    fn existing(&self, name: &str) -> Result<Arc<Topic>> {
        lock(&self.topics).get(name).cloned().ok_or_else(|| Error::NoTopic { topic: name.into() })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((stop, janitor)) = self.janitor.take() {
            drop(stop);
            let _ = janitor.join();
        }
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = self.lock.unlock();
    }
}

#[async_trait]
impl Topics for FileTopics {
    async fn ensure(&self, spec: &TopicSpec) -> Result<u32> {
        spec.check()?;
        let outcome = self.0.topic(&spec.name)?.ensure(spec);
        self.0.reported(ProblemKind::Create, "create", &spec.name, outcome)
    }

    async fn offsets(&self, topic: &str) -> Result<Offsets> {
        Ok(self.0.existing(topic)?.with_partition(0)?.logs[0].offsets())
    }

    async fn trim(&self, topic: &str, before: u64) -> Result<()> {
        let topic = self.0.existing(topic)?;
        let log = &mut topic.with_partition(0)?.logs[0];
        log.offsets().check(&topic.name, before.max(log.offsets().start))?;
        self.0.reported(ProblemKind::Trim, "trim", &topic.name, log.trim(before))
    }

    async fn group_lag(&self, topic: &str) -> Result<Vec<PartitionLag>> {
        let topic = self.0.existing(topic)?;
        let state = topic.with_partition(0)?;
        Ok((0..state.logs.len() as u32).map(|partition| state.lag(partition)).collect())
    }

    async fn skip_unwanted(&self, topic: &str, unwanted: crate::Unwanted) -> Result<()> {
        self.0.existing(topic)?.skip_unwanted(&unwanted)
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(FileWriter { store: self.0.clone(), failure: Default::default() }))
    }

    fn reader(&self, topic: &str, from: u64) -> Result<Box<dyn Reader>> {
        Ok(Box::new(FileReader::new(self.0.clone(), self.0.topic(topic)?, from)))
    }

    async fn extents(&self, topic: &str) -> Result<Vec<Offsets>> {
        let topic = self.0.existing(topic)?;
        let state = topic.with_partition(0)?;
        Ok(state.logs.iter().map(|log| log.offsets()).collect())
    }

    async fn offsets_after(&self, topic: &str, times: Vec<(u32, i64)>) -> Result<Vec<Option<u64>>> {
        let topic = self.0.existing(topic)?;
        let find = |(partition, time_ms)| consumer::offset_after(&topic, partition, time_ms);
        times.into_iter().map(find).collect()
    }

    fn consumer(&self, topic: &str, unread: &[Offsets]) -> Result<Box<dyn Consumer>> {
        let topic = self.0.existing(topic)?;
        Ok(Box::new(consumer::FileConsumer::new(self.0.clone(), topic, unread)))
    }

    fn member(&self, topic: &str, _name: &str) -> Result<Arc<dyn Member>> {
        Ok(Arc::new(FileMember::join(self.0.clone(), self.0.topic(topic)?)))
    }

    fn outage(&self) -> Option<String> {
        None
    }

    fn problems(&self) -> Vec<Problem> {
        self.0.problems.current()
    }
}

/// Makes `path` hold `content`, whole or not at all, and returns it open for writing.
fn replace_file(path: &Path, content: &[u8]) -> Result<File> {
    let replace = || {
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(content)?;
        file.sync_data()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()?;
        io::Result::Ok(file)
    };
    replace().map_err(|error| Error::storage(path, error))
}

/// Saves a few numbers as one line: `v1 <numbers> <CRC of what precedes it>`.
fn write_numbers(path: &Path, numbers: &[u64]) -> Result<()> {
    let mut line = format!("v{NUMBERS_VERSION}");
    line.extend(numbers.iter().map(|number| format!(" {number}")));
    let line = format!("{line} {:08x}\n", crc32fast::hash(line.as_bytes()));
    replace_file(path, line.as_bytes()).map(drop)
}

fn read_numbers(path: &Path) -> Result<Option<Vec<u64>>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| Error::storage(path, error))?,
    };
    let damaged = || Error::storage(path, "the file is damaged");
    let (line, crc) = text.trim_end().rsplit_once(' ').ok_or_else(damaged)?;
    let mut words = line.split(' ');
    match words.next().and_then(|word| word.strip_prefix('v')?.parse().ok()) {
        Some(NUMBERS_VERSION) if crc == format!("{:08x}", crc32fast::hash(line.as_bytes())) => {
            words.map(|word| word.parse().map_err(|_| damaged())).collect::<Result<_>>().map(Some)
        }
        Some(version) if version > NUMBERS_VERSION => Err(newer_format(path, version)),
        _ => Err(damaged()),
    }
}

fn newer_format(path: &Path, version: u32) -> Error {
    Error::storage(path, format!("it has format {version}, which needs a newer release of Duely"))
}
