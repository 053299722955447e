//! The index of finished runs, attempts, events, bodies and logs on a master's disk.
//!
//! A [`History`] follows one partition's journal and `logs` topic, each on its own thread and into
//! its own SQLite file. It is a cache: a file that is damaged or of another version is thrown away
//! and filled again. So is the index of another journal, unless it is to be kept. It decides
//! nothing, and scheduling never waits for it.
//!
//! Queries see what is committed to the index, which is about 100 ms behind. Call
//! [`History::reached`] first to see a particular write. Queries by run id do not check the
//! namespace: the caller does.

mod bookmark;
mod error;
mod export;
mod feed;
mod follow;
mod histogram;
mod journal;
mod latency;
mod logs;
mod maps;
mod query;
mod reach;
mod store;
mod trends;
mod watch;

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use duely_backend::Backend;
use duely_proto::RunId;
use duely_proto::store::RunEnded;
use duely_proto::v1::{
    Attempt, GetLatencyRequest, GetLatencyResponse, GetTrendsRequest, GetTrendsResponse,
};

pub use bookmark::Bookmark;
pub use error::{Error, Result};
pub use export::Export;
pub use latency::{BOUNDS_US, Buckets, NamespaceTotals, QueueTotals, SEGMENTS, StepTotals};
pub use logs::{LogInfo, LogPage};
pub use query::{Expansion, Outcomes, Page, StageTimes, StaleChunks};
pub use reach::{Excess, Needed, Reach};
pub use trends::Present;
pub use watch::RunWatch;

use feed::{Feed, OnMismatch};

/// How long [`History::reached`] waits.
const PATIENCE: Duration = Duration::from_secs(10);

/// How much history to keep.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a run stays after its end, with its attempts, items and bodies. Events and audit
    /// entries stay as long.
    pub run_retention: Duration,
    /// The most that those may take, in the index and in the journal each. The oldest go first.
    pub max_bytes: Option<u64>,
    /// No run goes until [`History::keep_unpublished_from`] has passed it.
    pub is_published: bool,
    /// How long output stays after it was written.
    pub log_retention: Duration,
    /// What one attempt's log may hold. Workers cut logs themselves; this guards against the rest.
    pub max_log_bytes: u64,
}

impl Default for Settings {
    fn default() -> Settings {
        let week = Duration::from_secs(7 * 24 * 3600);
        Settings {
            run_retention: week,
            max_bytes: None,
            is_published: false,
            log_retention: week,
            max_log_bytes: 64 << 20,
        }
    }
}

/// Figures for metrics. Counts are since the start of the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// Messages passed over on the journal.
    pub corrupt_journal: u64,
    /// Messages passed over on `logs`.
    pub corrupt_logs: u64,
    /// How often a file was thrown away.
    pub rebuilds: u64,
    /// The size of the index's files.
    pub disk_bytes: u64,
    /// Of that, the size of the files of output.
    pub log_bytes: u64,
}

/// How much room the index has, on a volume whose limit the file system does not enforce.
#[derive(Clone, Debug, Default)]
pub struct Space {
    /// The oldest output is deleted before its time, until its file holds no more than this.
    pub log_bytes: Option<u64>,
    /// Why nothing may be added. The index then does as on a full disk.
    pub full: Option<String>,
}

/// One partition's history. Clones share it, and its threads end with the last of them.
#[derive(Clone)]
pub struct History(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

/// What the handle and the threads have in common.
struct Shared {
    settings: Settings,
    /// Set in an index of maps alone: the start of its first batch.
    maps_from: Option<u64>,
    journal: Arc<Feed>,
    logs: Arc<Feed>,
    watches: Arc<watch::Watches>,
    latency: Mutex<latency::Latency>,
    cpu_waits: journal::amend::CpuWaits,
    /// Negative while there is none.
    trim_point: AtomicI64,
    keep_items_from: AtomicI64,
    limits: Mutex<reach::Limits>,
    /// The offset of a hole in the journal that the index has gone on without.
    skipped_hole: Mutex<Option<i64>>,
}

impl Shared {
    fn stop(&self) {
        self.journal.stop();
        self.logs.stop();
    }
}

impl History {
    /// Starts to follow the partition, with its files in `dir`, which no other history may use.
    ///
    /// It does not block, and the topics need not exist yet. Trouble with the disk is logged and
    /// retried, so the only error is that a thread cannot be started.
    pub fn start(
        dir: impl AsRef<Path>,
        backend: Backend,
        partition: u32,
        settings: Settings,
    ) -> Result<History> {
        History::open(dir.as_ref(), backend, partition, settings, (OnMismatch::Rebuild, None))
    }

    /// Like [`start`](Self::start), but an index that another journal filled is kept, and stops.
    pub fn start_keeping(
        dir: impl AsRef<Path>,
        backend: Backend,
        partition: u32,
        settings: Settings,
    ) -> Result<History> {
        History::open(dir.as_ref(), backend, partition, settings, (OnMismatch::Stop, None))
    }

    /// An index of nothing but items, map tasks and bodies, from the items of a run whose
    /// `items_offset` is `floor` on. `None` if the journal does not show them there.
    pub async fn start_for_maps(
        dir: &Path,
        backend: Backend,
        partition: u32,
        floor: i64,
    ) -> Option<History> {
        let (topics, journal) = (backend.topics.clone(), backend.names.journal(partition));
        let find = move || maps::find_start(&*topics, &journal, floor);
        let start = tokio::task::spawn_blocking(find).await.ok()??;
        History::open(dir, backend, partition, <_>::default(), (OnMismatch::Stop, Some(start))).ok()
    }

    fn open(
        dir: &Path,
        Backend { topics, names, .. }: Backend,
        partition: u32,
        settings: Settings,
        (on_mismatch, maps_from): (OnMismatch, Option<u64>),
    ) -> Result<History> {
        let shared = Arc::new(Shared {
            settings,
            maps_from,
            journal: Feed::new(
                dir.join(bookmark::RUNS_FILE),
                topics.clone(),
                names.journal(partition),
                on_mismatch,
            ),
            logs: Feed::new(
                dir.join("logs.db"),
                topics,
                names.logs(partition),
                OnMismatch::ReadAgain,
            ),
            watches: Arc::default(),
            latency: Mutex::new(latency::Latency::new(now())),
            cpu_waits: <_>::default(),
            trim_point: AtomicI64::new(-1),
            keep_items_from: AtomicI64::new(i64::MAX),
            limits: Mutex::new(reach::Limits {
                unpublished_from: settings.is_published.then_some(0),
                ..<_>::default()
            }),
            skipped_hole: Mutex::default(),
        });
        let owner = Owner { shared: shared.clone(), threads: Mutex::default() };
        let runs = follow::spawn(&shared.journal, journal::Runs::new(shared.clone()))?;
        let logs = || follow::spawn(&shared.logs, logs::Logs::new(shared.clone()));
        let logs = maps_from.is_none().then(logs).transpose()?;
        lock(&owner.threads).extend([runs].into_iter().chain(logs));
        Ok(History(Arc::new(owner)))
    }

    /// Ends the threads, and waits until the files are closed.
    pub async fn stop(&self) {
        self.shared().stop();
        let threads = std::mem::take(&mut *lock(&self.0.threads));
        let join = move || threads.into_iter().for_each(|thread| drop(thread.join()));
        drop(tokio::task::spawn_blocking(join).await);
    }

    /// Waits until queries see every journal record below `offset`. After ten seconds it gives
    /// [`Error::Behind`]. While there is [trouble](Self::trouble), it gives that without waiting.
    pub async fn reached(&self, offset: i64) -> Result<()> {
        self.shared().journal.reached(offset, PATIENCE).await
    }

    /// Waits until queries see all that the journal holds now. It asks the broker.
    pub async fn caught_up(&self) -> Result<()> {
        self.shared().journal.caught_up(PATIENCE).await
    }

    /// Waits until queries see all that `logs` holds now. It asks the broker.
    ///
    /// An attempt that wrote nothing has no last chunk, so this is how to know that nothing more
    /// will come.
    pub async fn logs_caught_up(&self) -> Result<()> {
        self.shared().logs.caught_up(PATIENCE).await
    }

    /// Queries see every journal record below this offset.
    pub fn position(&self) -> i64 {
        self.shared().journal.position()
    }

    /// How far the index is behind the journal, in time.
    pub fn lag(&self) -> Duration {
        self.shared().journal.lag()
    }

    /// Why the index does not advance, if it does not: a full disk, or a record of a newer format.
    pub fn trouble(&self) -> Option<String> {
        self.shared().journal.trouble().or_else(|| self.shared().logs.trouble())
    }

    /// Why new output does not reach the index, if it does not.
    pub fn logs_trouble(&self) -> Option<String> {
        self.shared().logs.trouble()
    }

    /// Has each file check that its topic is still the one that filled it.
    pub fn check_topics(&self) {
        self.shared().journal.must_check.store(true, Relaxed);
        self.shared().logs.must_check.store(true, Relaxed);
    }

    /// Whether an index that is to be kept has stopped, because the journal is another or shorter.
    pub fn has_lost_its_journal(&self) -> bool {
        self.shared().journal.is_mismatched.load(Relaxed)
    }

    /// The offset of the last hole in the journal that the index has skipped, once for each.
    pub fn take_skipped_hole(&self) -> Option<i64> {
        lock(&self.shared().skipped_hole).take()
    }

    /// Figures for metrics.
    pub fn stats(&self) -> Stats {
        let Shared { journal, logs, .. } = self.shared();
        Stats {
            corrupt_journal: journal.corrupt.load(Relaxed),
            corrupt_logs: logs.corrupt.load(Relaxed),
            rebuilds: journal.rebuilds.load(Relaxed) + logs.rebuilds.load(Relaxed),
            disk_bytes: journal.store.disk_bytes() + logs.store.disk_bytes(),
            log_bytes: logs.store.disk_bytes(),
        }
    }

    /// Holds until it is called again.
    pub fn set_space(&self, space: Space) {
        *lock(&self.shared().journal.space) = space.clone();
        *lock(&self.shared().logs.space) = space;
    }

    /// The start of a batch below which the journal holds nothing that history needs: nothing
    /// within retention, and no item or body of a run that goes on or could still be retried. `None`
    /// until it is known.
    pub fn trim_point(&self) -> Option<i64> {
        Some(self.shared().trim_point.load(Relaxed)).filter(|offset| *offset >= 0)
    }

    /// Keeps the items at or after this journal offset, whatever their age.
    pub fn keep_items_from(&self, offset: Option<i64>) {
        self.shared().keep_items_from.store(offset.unwrap_or(i64::MAX), Relaxed);
    }

    /// How far back it reaches now.
    pub fn reach(&self) -> Reach {
        lock(&self.shared().limits).reach(self.shared().settings.run_retention)
    }

    /// Holds until it is called again. Before the first call, bytes remove nothing.
    pub fn keep_needed(&self, needed: Needed) {
        lock(&self.shared().limits).needed = Some(needed);
    }

    /// Keeps the runs that ended at or after this journal offset, whatever their age and size.
    pub fn keep_unpublished_from(&self, offset: i64) {
        lock(&self.shared().limits).unpublished_from = Some(offset);
    }

    /// Tells of each change to a run from now on: an attempt's end, its own, and new output.
    /// Take the watch first, then query, then wait.
    pub fn watch(&self, run: RunId) -> RunWatch {
        self.shared().watches.watch(run)
    }

    /// Waits, without limit, until the run has ended.
    pub async fn wait_ended(&self, run: RunId) -> Result<RunEnded> {
        let mut watch = self.watch(run);
        loop {
            match self.run(run).await? {
                Some(ended) => return Ok(ended),
                None => watch.changed().await,
            }
        }
    }

    /// A namespace's latency up to `now`, over the attempts that ended in the request's window
    /// (an hour at most) and those in `running`.
    pub async fn latency(
        &self,
        request: GetLatencyRequest,
        running: Vec<Attempt>,
        now: i64,
    ) -> Result<GetLatencyResponse> {
        let question = latency::Question::new(&request, now)?;
        let window = lock(&self.shared().latency).window(&question);
        let answer = move || window.report(&question, running);
        tokio::task::spawn_blocking(answer).await.map_err(|_| Error::Stopped)
    }

    /// Tells how long an attempt waited for a CPU, before a batch ends it that does not say so.
    pub fn note_cpu_wait(&self, log_id: u64, wait_us: i64) {
        self.shared().cpu_waits.add(log_id, wait_us);
    }

    /// A namespace's lateness, durations, outcomes and load, as far back as the retention.
    pub async fn trends(
        &self,
        request: GetTrendsRequest,
        present: Present,
    ) -> Result<GetTrendsResponse> {
        let Shared { settings, journal, .. } = self.shared();
        let question = trends::Question::new(request, micros(settings.run_retention), present.now)?;
        journal.store.read("read trends", move |db| trends::report(db, &question, &present)).await
    }

    /// Holds the index still, for a backup. The index itself goes on.
    pub async fn export(&self) -> Result<Export> {
        Export::begin(self.0.shared.clone()).await
    }

    /// What each queue has done since this history started, for metrics.
    pub fn totals(&self) -> Vec<QueueTotals> {
        lock(&self.shared().latency).totals()
    }

    /// The steps that have ended since this history started, for metrics.
    pub fn step_totals(&self) -> StepTotals {
        lock(&self.shared().latency).step_totals()
    }

    /// A namespace's events and late runs since this history started, for metrics.
    pub fn namespace_totals(&self, namespace: &str) -> NamespaceTotals {
        lock(&self.shared().latency).namespace_totals(namespace)
    }

    fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

/// Unix microseconds.
fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros)
}

fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or(i64::MAX)
}

/// Nothing here is left half changed by a panic in a way that matters to a cache.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
