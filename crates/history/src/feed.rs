//! What a follower's thread shares with the rest of the process.

use std::path::PathBuf;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use duely_backend::Topics;
use tokio::sync::watch;

use crate::error::{Error, Fault, Result};
use crate::store::Store;
use crate::{Space, lock, now};

/// What becomes of a file when its topic is not the one that filled it.
#[derive(Clone, Copy)]
pub(crate) enum OnMismatch {
    Rebuild,
    Stop,
    /// It keeps its rows, and takes the new topic from its start.
    ReadAgain,
}

/// What others may know of a follower, and ask of it.
pub(crate) struct Feed {
    pub store: Arc<Store>,
    pub corrupt: AtomicU64,
    pub rebuilds: AtomicU64,
    pub topics: Arc<dyn Topics>,
    pub topic: String,
    /// Queries see every record below this.
    pub position: watch::Sender<i64>,
    /// The highest offset that anyone has waited for.
    pub wanted: AtomicI64,
    /// Ends the follower's rest. It rings under `resting`, so the follower cannot miss it.
    alarm: Condvar,
    resting: Mutex<()>,
    /// Queries see every record appended before this time.
    pub complete_us: AtomicI64,
    /// The topic had nothing more when last asked.
    pub idle: AtomicBool,
    trouble: Mutex<Option<String>>,
    pub stopping: AtomicBool,
    pub on_mismatch: OnMismatch,
    /// The topic may have been replaced while it was being read.
    pub must_check: AtomicBool,
    pub is_mismatched: AtomicBool,
    pub space: Mutex<Space>,
}

impl Feed {
    pub fn new(
        path: PathBuf,
        topics: Arc<dyn Topics>,
        topic: String,
        on_mismatch: OnMismatch,
    ) -> Arc<Feed> {
        Arc::new(Feed {
            store: Store::new(path),
            corrupt: AtomicU64::new(0),
            rebuilds: AtomicU64::new(0),
            topics,
            topic,
            position: watch::Sender::new(0),
            wanted: AtomicI64::new(0),
            alarm: Condvar::new(),
            resting: Mutex::default(),
            complete_us: AtomicI64::new(now()),
            idle: AtomicBool::new(false),
            trouble: Mutex::default(),
            stopping: AtomicBool::new(false),
            on_mismatch,
            must_check: AtomicBool::new(false),
            is_mismatched: AtomicBool::new(false),
            space: Mutex::default(),
        })
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
    }

    pub fn position(&self) -> i64 {
        *self.position.borrow()
    }

    pub fn lag(&self) -> Duration {
        let behind = now() - self.complete_us.load(Relaxed);
        Duration::from_micros(if self.idle.load(Relaxed) { 0 } else { behind.max(0) as u64 })
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    pub async fn reached(&self, wanted: i64, patience: Duration) -> Result<()> {
        self.wanted.fetch_max(wanted, SeqCst);
        if self.is_awaited() {
            let _resting = lock(&self.resting);
            self.alarm.notify_one();
        }
        // The caller would rather hear of a full disk now than wait for it to empty.
        let patience = if self.trouble().is_some() { Duration::ZERO } else { patience };
        let mut position = self.position.subscribe();
        if tokio::time::timeout(patience, position.wait_for(|at| *at >= wanted)).await.is_ok() {
            return Ok(());
        }
        Err(match self.trouble() {
            _ if self.stopping.load(Relaxed) => Error::Stopped,
            Some(cause) => Error::Unavailable { operation: "bring history up to date", cause },
            None => Error::Behind { at: self.position(), wanted },
        })
    }

    pub async fn caught_up(&self, patience: Duration) -> Result<()> {
        let offsets = self.topics.offsets(&self.topic).await.map_err(|error| {
            Error::Unavailable { operation: "bring history up to date", cause: error.to_string() }
        })?;
        self.reached(offsets.end as i64, patience).await
    }

    /// Counts a message that is passed over. A flood of them is logged ever more thinly.
    pub fn pass_over(&self, offset: u64, cause: &dyn std::fmt::Display) {
        let count = self.corrupt.fetch_add(1, Relaxed) + 1;
        if count <= 100 || count.is_power_of_two() {
            let topic = &self.topic;
            tracing::warn!(topic, offset, count, %cause, "history passed over a corrupt message");
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.wanted.load(SeqCst) > self.position()
    }

    /// Lets records gather, unless someone waits for them.
    pub fn rest(&self, time: Duration) {
        drop(self.alarm.wait_timeout_while(lock(&self.resting), time, |_| !self.is_awaited()));
    }

    pub fn report(&self, cause: &Fault) {
        let file = self.store.path.display();
        if lock(&self.trouble).replace(format!("{file}: {cause}")).is_none() {
            tracing::error!(%file, %cause, "the history index cannot advance; scheduling goes on");
        }
    }

    pub fn recovered(&self) {
        if lock(&self.trouble).take().is_some() {
            tracing::info!(file = %self.store.path.display(), "the history index advances again");
        }
    }
}
