//! How the publishing of finished runs is going, for status, metrics and trimming.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use duely_service::now_us;

use super::bookmarks::Bookmark;

/// One partition's, as this master knows it.
pub(crate) struct Progress {
    /// Messages that this master has published.
    pub messages: AtomicU64,
    /// How often it found that the journal had lost records before they were published.
    pub gaps: AtomicU64,
    /// The journal offset of the latest stored bookmark.
    saved: AtomicI64,
    /// Every run that ended before this journal offset, or before this time, is published.
    offset: AtomicI64,
    complete_us: AtomicI64,
    is_failing: AtomicBool,
}

impl Default for Progress {
    fn default() -> Self {
        let (messages, gaps, saved, offset, is_failing) = Default::default();
        Self { messages, gaps, saved, offset, complete_us: AtomicI64::new(now_us()), is_failing }
    }
}

impl Progress {
    /// How far the topic is behind a journal that ends at `end`.
    pub fn lag(&self, end: i64) -> Duration {
        let is_behind = self.offset.load(Relaxed) < end;
        let micros = if is_behind { now_us() - self.complete_us.load(Relaxed) } else { 0 };
        Duration::from_micros(micros.max(0) as u64)
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// The first offset of the journal that the next leader would read. It reads the record before
    /// its bookmark too, to see that the journal is the same.
    pub fn needed_from(&self) -> u64 {
        (self.saved.load(Relaxed) - 1).max(0) as u64
    }

    /// Says whether it was failing before.
    pub(super) fn set_failing(&self, is_failing: bool) -> bool {
        self.is_failing.swap(is_failing, Relaxed)
    }

    pub(super) fn set_saved(&self, offset: i64) {
        self.saved.store(offset, Relaxed);
    }

    pub(super) fn note(&self, published: Option<Bookmark>, end: i64) {
        let Bookmark { offset, time_us, .. } = published.unwrap_or_default();
        let has_moved = self.offset.swap(offset, Relaxed) != offset;
        if offset >= end {
            self.complete_us.store(now_us(), Relaxed);
        } else if has_moved && time_us > 0 {
            self.complete_us.store(time_us, Relaxed);
        }
    }
}
