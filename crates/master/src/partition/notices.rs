//! Counts the core's notices, and logs them away from the scheduling thread, which a blocked
//! standard error must not stall.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use duely_core::Notice;
use tokio::sync::mpsc;

use super::Shared;

/// Past this many lines waiting, a notice is only counted.
const BACKLOG: usize = 1024;

#[derive(Clone)]
pub(super) struct Notices(mpsc::Sender<Notice>);

impl Notices {
    pub fn channel() -> (Self, mpsc::Receiver<Notice>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (Self(sender), receiver)
    }
}

impl Shared {
    pub(super) fn notice(&self, notice: Notice) {
        let stats = &self.stats;
        let counter = match &notice {
            Notice::Committed { bytes, took } => {
                return stats.count_commit(*bytes as u64, (*took).max(0) as u64);
            }
            Notice::CpuWait { log_id, wait } => return self.history.note_cpu_wait(*log_id, *wait),
            Notice::Corrupt { topic, .. } => {
                stats.corrupt().into_iter().find(|(name, _)| name == topic).map(|(_, count)| count)
            }
            Notice::AttemptLost { .. } => Some(&stats.lost_attempts),
            Notice::AlertDropped { .. } => Some(&stats.dropped_alerts),
            _ => None,
        };
        if let Some(counter) = counter {
            counter.fetch_add(1, Relaxed);
        }
        // Replay goes through every leader since the snapshot.
        if !matches!(notice, Notice::NewLeader { .. }) || self.has_caught_up() {
            let _ = self.notices.0.try_send(notice);
        }
    }
}

pub(super) async fn log(shared: Arc<Shared>, mut notices: mpsc::Receiver<Notice>) {
    let partition = shared.number;
    while let Some(notice) = notices.recv().await {
        match notice {
            Notice::Committed { .. } | Notice::CpuWait { .. } => {}
            Notice::Corrupt { topic, offset, cause } => {
                tracing::warn!(partition, topic, offset, cause, "passed over a corrupt message");
            }
            Notice::NewLeader { name, epoch } => {
                tracing::info!(partition, leader = name, epoch, "a new leader has begun");
            }
            Notice::SteppedDown(cause) => {
                tracing::warn!(partition, "not leading: {cause}");
                shared.last_step_down.send_replace(Some(cause));
            }
            Notice::WorkerJoined { name } => tracing::info!(worker = name, "a worker joined"),
            Notice::WorkerLeft { name, cause } => {
                tracing::info!(worker = name, cause, "a worker left");
            }
            Notice::AttemptLost { run, task, worker } => {
                tracing::warn!(run, task, worker, "an attempt was lost with its worker");
            }
            Notice::RunLate { namespace, job, run } => {
                tracing::warn!(namespace, job, run, "a run has not succeeded by its deadline");
            }
            Notice::Alert { id, status, run, summary } => {
                let alert = format!("{}/{id}", shared.backend().names.cluster());
                tracing::info!(alert, status, run, summary, "alert");
            }
            Notice::AlertDropped { id, route, cause } => {
                let alert = format!("{}/{id}", shared.backend().names.cluster());
                tracing::error!(alert, route, cause, "gave up on an alert");
            }
            Notice::JobBroken { namespace, job, cause } => {
                tracing::error!(namespace, job, cause, "a job cannot be scheduled");
            }
        }
    }
}
