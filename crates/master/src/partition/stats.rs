//! A partition's counters.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// What this master has seen of one partition since it started.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Messages passed over on `journal`.
    pub corrupt_journal: AtomicU64,
    /// Messages passed over on `snapshots`.
    pub corrupt_snapshots: AtomicU64,
    /// Messages passed over on `results`.
    pub corrupt_results: AtomicU64,
    /// Messages on `submit` that did not decode.
    pub corrupt_submit: AtomicU64,
    /// Batches that this master wrote and read back.
    pub commits: AtomicU64,
    /// Their size in all.
    pub commit_bytes: AtomicU64,
    /// The time from write to read-back, in all.
    pub commit_micros: AtomicU64,
    /// How many commits took up to each of [`Self::COMMIT_BOUNDS_US`], and longer than the one
    /// before. The slower ones are only in `commits`.
    pub commit_buckets: [AtomicU64; Self::COMMIT_BOUNDS_US.len()],
    /// The next offset to read on `journal`.
    pub journal_offset: AtomicI64,
    /// The bytes read from it.
    pub journal_bytes: AtomicU64,
    /// Dispatch events published.
    pub dispatched: AtomicU64,
    /// Refused messages of `submit` that were published on `rejects`.
    pub rejects: AtomicU64,
    /// Snapshots that this master wrote and verified.
    pub snapshots: AtomicU64,
    /// The size of the newest snapshot that it knows.
    pub snapshot_bytes: AtomicU64,
    /// When that was written, in Unix microseconds; 0 for none.
    pub snapshot_time_us: AtomicI64,
    /// Attempts that it declared lost.
    pub lost_attempts: AtomicU64,
    /// How often it began to lead.
    pub terms: AtomicU64,
    /// Workers' links that are open.
    pub links: AtomicU64,
    /// The direct workers' streams that this master holds, whoever leads.
    pub direct_streams: AtomicU64,
    /// How often it has asked etcd to renew a direct worker's lease.
    pub lease_renewals: AtomicU64,
    /// Pieces of direct workers' logs for which there was no room.
    pub dropped_log_pieces: AtomicU64,
    /// The bytes of bodies that it has written again, so that the journal could be trimmed.
    pub renewed_bytes: AtomicU64,
    /// Calls of webhooks that it has refused as leader, for their signatures.
    pub refused_webhooks: AtomicU64,
    /// Notices of alerts that a route will never get.
    pub dropped_alerts: AtomicU64,
}

impl Stats {
    /// The upper bounds of [`commit_buckets`](Self::commit_buckets).
    pub const COMMIT_BOUNDS_US: [u64; 10] =
        [500, 1_000, 2_000, 5_000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 5_000_000];

    /// The corrupt messages, by topic.
    pub fn corrupt(&self) -> [(&'static str, &AtomicU64); 4] {
        [
            ("journal", &self.corrupt_journal),
            ("snapshots", &self.corrupt_snapshots),
            ("results", &self.corrupt_results),
            ("submit", &self.corrupt_submit),
        ]
    }

    pub(super) fn count_commit(&self, bytes: u64, micros: u64) {
        self.commits.fetch_add(1, Relaxed);
        self.commit_bytes.fetch_add(bytes, Relaxed);
        self.commit_micros.fetch_add(micros, Relaxed);
        let bucket = Self::COMMIT_BOUNDS_US.partition_point(|bound| *bound < micros);
        if let Some(count) = self.commit_buckets.get(bucket) {
            count.fetch_add(1, Relaxed);
        }
    }
}
