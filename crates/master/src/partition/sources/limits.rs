//! What all readers of topics share, so that no number of jobs takes more memory or threads. Each
//! limit serves those who wait for it in the order of their coming.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

/// Consumers that are open at once. Each has a few threads, and a few MiB of records.
const CONSUMERS: usize = 32;
/// Questions about topics that are before Kafka at once.
const QUESTIONS: usize = 8;
/// Records that are before the core at once. This bounds what a call of the API waits behind.
const RECORDS: u32 = 1_024;
/// Each of this many bytes counts as a record too.
const BYTES_A_RECORD: usize = 4_096;

pub(super) struct Limits {
    consumers: Semaphore,
    questions: Semaphore,
    records: Semaphore,
    /// Each job that waits for a consumer holds a clone.
    waiting: Arc<()>,
}

async fn take(semaphore: &Semaphore, permits: u32) -> SemaphorePermit<'_> {
    semaphore.acquire_many(permits).await.expect("it is never closed")
}

impl Limits {
    pub fn new() -> Limits {
        Limits {
            consumers: Semaphore::new(CONSUMERS),
            questions: Semaphore::new(QUESTIONS),
            records: Semaphore::new(RECORDS as usize),
            waiting: Arc::new(()),
        }
    }

    /// The right to a consumer, if nobody else wants it.
    pub fn spare_consumer(&self) -> Option<SemaphorePermit<'_>> {
        self.consumers.try_acquire().ok()
    }

    pub async fn consumer(&self) -> SemaphorePermit<'_> {
        let _waiting = self.waiting.clone();
        take(&self.consumers, 1).await
    }

    pub fn is_consumer_wanted(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    pub async fn question(&self) -> SemaphorePermit<'_> {
        take(&self.questions, 1).await
    }

    pub async fn records(&self, count: usize, bytes: usize) -> SemaphorePermit<'_> {
        let cost = (count + bytes / BYTES_A_RECORD).clamp(1, RECORDS as usize);
        take(&self.records, cost as u32).await
    }
}
