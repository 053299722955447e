//! An attempt's way to its cluster, which is all that differs between the two kinds of worker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use duely_ledger::Input;
use duely_proto::direct::StepReport;
use duely_proto::v1::Progress;
use duely_proto::wire::{Ending, Grant, Items, LogChunk, Outcome, Report, report};
use duely_proto::{AttemptToken, formats, limits};

use super::Attempt;
use crate::direct::DirectUplink;
use crate::host::lock;
use crate::node::Node;
use crate::testing::TestUplink;

pub(crate) enum Uplink {
    Kafka(Arc<Node>),
    Direct(DirectUplink),
    Test(TestUplink),
}

/// Sends a report on `results`, and says whether Kafka took it.
async fn deliver(node: &Node, grant: &Grant, kind: report::Kind) -> bool {
    match node.outbox.track(Report { attempt: grant.attempt.clone(), kind: Some(kind) }) {
        Ok(delivery) => delivery.await.is_ok(),
        Err(_) => false,
    }
}

impl Uplink {
    pub fn is_direct(&self) -> bool {
        matches!(self, Uplink::Direct(_))
    }

    /// Whether the leader takes steps and large values. A gateway always does.
    pub fn knows_steps(&self) -> bool {
        match self {
            Uplink::Kafka(node) => node.leader_format.load(Relaxed) >= formats::STEPS,
            Uplink::Direct(_) | Uplink::Test(_) => true,
        }
    }

    /// The most bytes of a value within a report.
    pub fn largest_reported(&self) -> usize {
        if matches!(self, Uplink::Test(_)) { limits::BODY } else { limits::VALUE }
    }

    /// Names the attempt, and proves that this worker has it.
    pub fn token(&self, grant: &Grant) -> String {
        match self {
            Uplink::Kafka(_) => {
                grant.attempt.as_ref().map(AttemptToken::encode).unwrap_or_default()
            }
            Uplink::Direct(direct) => direct.token().into(),
            Uplink::Test(_) => String::new(),
        }
    }

    /// The instant from which the attempt must not start.
    pub fn deadline(&self, grant: &Grant) -> i64 {
        match self {
            Uplink::Kafka(node) => {
                lock(&node.liveness).deadline(grant.lost_after_us, !grant.lock.is_empty())
            }
            Uplink::Direct(direct) => direct.deadline(),
            Uplink::Test(_) => i64::MAX,
        }
    }

    /// What the worker did that made it stop the attempt as lost.
    pub fn why_lost(&self, grant: &Grant) -> &'static str {
        let has_named_lock = matches!(self, Uplink::Direct(direct) if direct.has_named_lock());
        match self {
            _ if has_named_lock || !grant.lock.is_empty() => "could no longer be sure of the lock",
            Uplink::Kafka(_) => "reached neither etcd nor a leader",
            Uplink::Direct(_) | Uplink::Test(_) => "was out of touch with the cluster for too long",
        }
    }

    pub async fn progress(&self, grant: &Grant, progress: Progress) {
        match self {
            Uplink::Kafka(node) => {
                node.tell(Input::Progress { claim: grant.claim, progress }).await;
            }
            Uplink::Direct(direct) => direct.progress(progress).await,
            Uplink::Test(_) => {}
        }
    }

    /// Returns `false` if the caller must send it again.
    pub async fn checkpoint(&self, grant: &Grant, checkpoint: String) -> bool {
        match self {
            Uplink::Kafka(node) => deliver(node, grant, report::Kind::Checkpoint(checkpoint)).await,
            Uplink::Direct(direct) => {
                direct.checkpoint(checkpoint).await;
                true
            }
            Uplink::Test(_) => true,
        }
    }

    /// Waits until the chunk is safe. Returns `false` if the caller must send it again.
    pub async fn items(&self, grant: &Grant, chunk: Items) -> bool {
        match self {
            Uplink::Kafka(node) => deliver(node, grant, report::Kind::Items(chunk)).await,
            Uplink::Direct(direct) => direct.items(chunk).await,
            Uplink::Test(_) => true,
        }
    }

    /// The answer comes through [`steps::learn`](super::steps::learn).
    pub async fn step(&self, attempt: &Attempt, report: StepReport) {
        match self {
            Uplink::Kafka(node) => {
                node.tell(Input::Step { claim: attempt.grant.claim, report }).await
            }
            Uplink::Direct(direct) => direct.step(report).await,
            Uplink::Test(test) => test.step(attempt, report).await,
        }
    }

    /// Whether the piece was queued.
    pub fn log(&self, grant: &Grant, sequence: u32, data: Vec<u8>, last: bool) -> bool {
        match self {
            Uplink::Kafka(node) => grant.attempt.as_ref().is_none_or(|attempt| {
                let (secret, run) = (attempt.secret.clone(), attempt.run);
                node.outbox.log(LogChunk { secret, sequence, data, last, run })
            }),
            Uplink::Direct(direct) => direct.log(sequence, data, last),
            Uplink::Test(test) => {
                test.log(&data);
                true
            }
        }
    }

    /// An outcome with no ending stands for an asynchronous HTTP job that was accepted.
    pub async fn end(&self, grant: &Grant, outcome: Outcome, has_started: bool) {
        let (claim, started_us) = (grant.claim, outcome.started_us);
        match self {
            Uplink::Kafka(node) if outcome.ending() == Ending::Unspecified => {
                node.tell(Input::Accepted { claim, started_us }).await;
            }
            Uplink::Kafka(node) => node.tell(Input::Ended { claim, outcome }).await,
            Uplink::Direct(direct) => direct.end(outcome, has_started).await,
            Uplink::Test(test) => test.end(outcome),
        }
    }
}
