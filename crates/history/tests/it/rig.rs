//! A journal to write to, a history that follows it, and the events to put there.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use duely_backend::{Backend, Retention, TopicSpec, Writer};
use duely_history::{History, Settings};
use duely_proto::fence::Pen;
use duely_proto::store::event::Kind;
use duely_proto::store::{Batch, Event, ItemsAdded, RunEnded, RunHead, StoredRun, TaskSettled};
use duely_proto::time::timestamp;
use duely_proto::v1::{Attempt, AttemptState, Run, RunFilter, RunState};
use duely_proto::wire::{Items, LogChunk, LogChunks, MasterInfo};
use duely_proto::{RunId, TaskId};
use prost::Message;
use tempfile::TempDir;

pub const HOUR: i64 = 3_600_000_000;
pub const LIST: u64 = u64::MAX - 5;

pub struct Rig {
    pub history: History,
    pub backend: Backend,
    settings: Settings,
    writer: Arc<dyn Writer>,
    pen: Pen,
    pub dir: TempDir,
}

impl Rig {
    /// With a day's retention.
    pub async fn new() -> Rig {
        let day = Duration::from_secs(24 * 3600);
        Rig::with(Settings { run_retention: day, log_retention: day, ..Settings::default() }).await
    }

    pub async fn with(settings: Settings) -> Rig {
        let dir = TempDir::new().unwrap();
        let backend = Backend::embedded(dir.path().join("topics")).unwrap();
        for topic in [backend.names.journal(0), backend.names.logs(0)] {
            backend.topics.ensure(&TopicSpec::log(topic, Retention::Forever)).await.unwrap();
        }
        let history =
            History::start(dir.path().join("index"), backend.clone(), 0, settings).unwrap();
        let (pen, barrier) = Pen::open(0, 1, u64::MAX, MasterInfo::default());
        let writer = backend.topics.writer().unwrap();
        let rig = Rig { history, backend, settings, writer, pen, dir };
        rig.append(&barrier).await;
        rig
    }

    pub fn index(&self) -> PathBuf {
        self.dir.path().join("index")
    }

    /// Stops the history if it runs, and starts another on the same files.
    pub async fn restart(&mut self) {
        self.history.stop().await;
        self.history =
            History::start(self.index(), self.backend.clone(), 0, self.settings).unwrap();
    }

    /// Appends a record to the journal, and gives its offset.
    pub async fn append(&self, record: &[u8]) -> i64 {
        let topic = self.backend.names.journal(0);
        self.writer.send_tracked(&topic, 0, record).unwrap().await.unwrap();
        self.backend.topics.offsets(&topic).await.unwrap().end as i64 - 1
    }

    /// Appends a batch without waiting for history, and gives its start.
    pub async fn write(&mut self, time_us: i64, events: impl IntoIterator<Item = Kind>) -> i64 {
        let events = events.into_iter().map(|kind| Event { kind: Some(kind) }).collect();
        let mut start = None;
        for record in self.pen.write(&Batch { time_us, events }.encode_to_vec()) {
            start.get_or_insert(self.append(&record).await);
        }
        start.unwrap()
    }

    /// Appends a batch, and waits until queries see it.
    pub async fn commit(&mut self, events: impl IntoIterator<Item = Kind>) {
        self.write(now(), events).await;
        self.settle().await;
    }

    pub async fn settle(&self) {
        eventually("history to catch up", async || self.history.caught_up().await.is_ok()).await;
    }

    pub async fn append_to_logs(&self, message: &[u8]) {
        self.writer.send_tracked(&self.backend.names.logs(0), 0, message).unwrap().await.unwrap();
        eventually("the logs", async || self.history.logs_caught_up().await.is_ok()).await;
    }

    /// Each chunk is a sequence, its text, and whether it is the last.
    pub async fn log(&self, run: u64, secret: [u8; 16], chunks: &[(u32, &str, bool)]) {
        let chunk = |&(sequence, text, last): &(u32, &str, bool)| LogChunk {
            secret: secret.into(),
            sequence,
            data: text.into(),
            last,
            run,
        };
        self.append_to_logs(
            &LogChunks { chunks: chunks.iter().map(chunk).collect() }.encode_to_vec(),
        )
        .await;
    }

    /// The finished runs of the default namespace.
    pub async fn ids(&self) -> Vec<u64> {
        let all = RunFilter::default();
        let page = self.history.list_runs("default", &all, RunId::MAX, usize::MAX).await;
        page.unwrap().rows.iter().map(|ended| ended.id).collect()
    }
}

pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !check().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64
}

pub fn run(id: u64, state: RunState) -> Run {
    Run {
        id: RunId(id).to_string(),
        namespace: "default".into(),
        job: "job".into(),
        queue: "default".into(),
        state: state.into(),
        due: Some(timestamp(id as i64)),
        attempt_count: 1,
        ..Run::default()
    }
}

pub fn ended(run: Run) -> Kind {
    let id = RunId::parse(&run.id).unwrap().0;
    Kind::RunEnded(Box::new(RunEnded { id, run: Some(run), ..RunEnded::default() }))
}

pub fn succeeded(id: u64) -> Kind {
    ended(run(id, RunState::Succeeded))
}

pub fn reopened(id: u64) -> Kind {
    Kind::RunReopened(StoredRun {
        head: Some(RunHead { id, ..RunHead::default() }),
        ..StoredRun::default()
    })
}

pub fn attempt(run: u64, number: u32, state: AttemptState) -> Attempt {
    Attempt {
        run: RunId(run).to_string(),
        number,
        state: state.into(),
        namespace: "default".into(),
        job: "job".into(),
        queue: "default".into(),
        worker: "w1".into(),
        ..Attempt::default()
    }
}

pub fn settled(task: TaskId, attempt: Attempt) -> Kind {
    let success = attempt.state() == AttemptState::Succeeded;
    Kind::TaskSettled(Box::new(TaskSettled {
        run: RunId::parse(&attempt.run).unwrap().0,
        task: task.0,
        state: if success { RunState::Succeeded } else { RunState::Failed }.into(),
        attempt: Some(attempt),
        ..TaskSettled::default()
    }))
}

pub fn items(run: u64, first: u32, items: impl IntoIterator<Item = impl ToString>) -> Kind {
    let items = Items { first, items: items.into_iter().map(|item| item.to_string()).collect() };
    Kind::ItemsAdded(ItemsAdded { run, list: LIST, items: Some(items), ..ItemsAdded::default() })
}

/// Text that does not compress.
pub fn noise(seed: u64, bytes: u64) -> String {
    (0..bytes / 16)
        .map(|at| format!("{:016x}", duely_proto::log_id(&(seed << 32 | at).to_be_bytes())))
        .collect()
}
