//! Logs, counts and remembers why this master took the lead from another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use duely_core::Verdict;
use duely_proto::{time, v1};

use super::Shared;

const CAUSES: [&str; 3] = ["vacant", "gone", "silent"];

#[derive(Default)]
pub(crate) struct Takeovers {
    /// From whom this master is about to take the key, if from anyone, and the cause's index.
    intended: Mutex<Option<Option<(String, usize)>>>,
    last: Mutex<Option<v1::Takeover>>,
    counts: [AtomicU64; CAUSES.len()],
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Takeovers {
    /// Without a verdict, the key is free. `from` is unknown to a first leader.
    pub(super) fn intend(&self, from: Option<String>, verdict: Option<Verdict>) {
        let cause = match verdict {
            None => 0,
            Some(Verdict::Gone) => 1,
            Some(Verdict::Silent) => 2,
        };
        *lock(&self.intended) = Some(from.map(|from| (from, cause)));
    }

    /// How this master last came to lead.
    pub fn last(&self) -> Option<v1::Takeover> {
        lock(&self.last).clone()
    }

    /// By cause.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        CAUSES.into_iter().zip(self.counts.iter().map(|count| count.load(Relaxed)))
    }
}

/// Holding the key is no takeover yet: the barrier must follow.
pub(super) async fn record(shared: Arc<Shared>) {
    let (takeovers, mut leadership) = (&shared.takeovers, shared.leadership.subscribe());
    while leadership.changed().await.is_ok() {
        let epoch = Some(leadership.borrow_and_update().clone()).filter(|now| now.leading);
        let Some(epoch) = epoch.map(|now| now.epoch) else { continue };
        let Some(intended) = lock(&takeovers.intended).take() else { continue };
        *lock(&takeovers.last) = intended.clone().map(|(from, cause)| {
            let time = Some(time::timestamp(duely_service::now_us()));
            v1::Takeover { from, cause: CAUSES[cause].into(), time }
        });
        if let Some((from, cause)) = intended {
            takeovers.counts[cause].fetch_add(1, Relaxed);
            let (partition, cause) = (shared.number, CAUSES[cause]);
            tracing::info!(partition, epoch, from, cause, "took the lead");
        }
    }
}
