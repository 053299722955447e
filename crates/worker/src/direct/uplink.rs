//! One attempt of a direct worker: its start and its reports, in the protocol's terms.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use duely_ledger::{DirectInput, direct_outcome};
use duely_proto::direct::{self, Start, StepReport};
use duely_proto::wire::{self, AttemptRef, Ending, Grant};
use duely_proto::{RunId, v1};
use futures::channel::oneshot;

use super::inbox::{Event, Inbox};
use crate::Failure;
use crate::host::lock;

pub(crate) struct DirectUplink {
    inbox: Arc<Inbox>,
    /// Without what has moved to the grant.
    start: Box<Start>,
    has_named_lock: AtomicBool,
}

/// A named lock, which is released when this is dropped.
#[derive(Debug)]
pub(crate) struct HeldLock {
    pub fencing_token: u64,
    _release: oneshot::Sender<()>,
}

impl HeldLock {
    /// For the test kit, which runs one attempt at a time.
    pub fn uncontended(fencing_token: u64) -> HeldLock {
        HeldLock { fencing_token, _release: oneshot::channel().0 }
    }
}

/// The start as the handlers know it. Phases have the same numbers in both protocols.
fn take_grant(start: &mut Start) -> Grant {
    let run = RunId::parse(&start.run_id).map_or(0, |run| run.0);
    let range = |direct::ItemRange { list, first, count, batched }| wire::ItemRange {
        list,
        first,
        count,
        batched,
    };
    Grant {
        claim: start.claim,
        attempt: Some(AttemptRef { run, ..AttemptRef::default() }),
        job: take(&mut start.job),
        task_name: take(&mut start.task),
        task_key: take(&mut start.task_key),
        number: start.attempt_number,
        action: start.action.take(),
        params: take(&mut start.params),
        input: take(&mut start.input),
        input_reference: take(&mut start.input_reference),
        has_steps: start.has_steps,
        cancelled: start.cancelled,
        pod_attempt: start.pod_attempt,
        adopts: start.adopts,
        due_us: start.due_us,
        granted_us: start.granted_us,
        timeout_us: start.timeout_us,
        stall_timeout_us: start.stall_timeout_us,
        secrets: take(&mut start.secrets),
        shard: start.shard,
        shards: start.shards,
        phase: start.phase,
        items: start.items.map(range),
        lock: start.lock.clone(),
        fencing_token: start.fencing_token,
        state: start.state.take(),
        checkpoint: take(&mut start.checkpoint),
        memory: start.memory,
        traceparent: take(&mut start.traceparent),
        step: take(&mut start.step_name),
        follow_up: start.follow_up,
        offered_us: start.offered_us,
        // The claim stood, so the offer had no way to go.
        received_us: start.offered_us,
        ..Grant::default()
    }
}

impl DirectUplink {
    pub(super) fn new(inbox: &Arc<Inbox>, mut start: Box<Start>) -> (Box<Grant>, DirectUplink) {
        let grant = Box::new(take_grant(&mut start));
        (grant, DirectUplink { inbox: inbox.clone(), start, has_named_lock: false.into() })
    }

    pub fn token(&self) -> &str {
        &self.start.token
    }

    pub fn deadline(&self) -> i64 {
        lock(&self.inbox.liveness).deadline(&self.start)
    }

    /// Whether the handler has ever asked for one.
    pub fn has_named_lock(&self) -> bool {
        self.has_named_lock.load(Relaxed)
    }

    pub async fn progress(&self, v1::Progress { fraction, message }: v1::Progress) {
        let progress = direct::Progress { claim: self.start.claim, fraction, message };
        self.inbox.tell(DirectInput::Progress(progress)).await;
    }

    pub async fn checkpoint(&self, checkpoint: String) {
        self.inbox.tell(DirectInput::Checkpoint { claim: self.start.claim, checkpoint }).await;
    }

    /// Whether the chunk was committed before the attempt ended.
    pub async fn items(&self, wire::Items { first, items }: wire::Items) -> bool {
        let (committed, commit) = oneshot::channel();
        let items = direct::Items { first, items };
        self.inbox.send(Event::Items { claim: self.start.claim, items, committed }).await;
        commit.await.is_ok()
    }

    pub async fn step(&self, report: StepReport) {
        self.inbox.tell(DirectInput::Step { claim: self.start.claim, report }).await;
    }

    pub fn log(&self, sequence: u32, data: Vec<u8>, last: bool) -> bool {
        let piece = direct::Log { token: self.start.token.clone(), sequence, data, last };
        self.inbox.try_tell(DirectInput::Log { claim: self.start.claim, piece })
    }

    /// Dropping the future gives up the wait.
    pub async fn lock(&self, name: &str) -> Result<HeldLock, Failure> {
        self.has_named_lock.store(true, Relaxed);
        let ((answer, answered), (release, released)) = (oneshot::channel(), oneshot::channel());
        let claim = self.start.claim;
        self.inbox.send(Event::Lock { claim, name: name.into(), answer, released }).await;
        match answered.await {
            Ok(Ok(fencing_token)) => Ok(HeldLock { fencing_token, _release: release }),
            Ok(Err(cause)) => Err(Failure::new(format!("cannot take the lock {name:?}: {cause}"))),
            Err(oneshot::Canceled) => Err(Failure::stopped()),
        }
    }

    pub async fn end(&self, mut outcome: wire::Outcome, has_started: bool) {
        let (claim, checkpoint) = (self.start.claim, outcome.checkpoint.take());
        let (started_us, ended_us) =
            if has_started { (outcome.started_us, outcome.ended_us) } else { (0, 0) };
        let end = if outcome.ending() == Ending::Unspecified {
            DirectInput::Accepted { claim, started_us }
        } else {
            DirectInput::Ended {
                claim,
                outcome: direct_outcome(wire::Outcome { started_us, ended_us, ..outcome }),
            }
        };
        self.inbox.send(Event::Ended { claim, checkpoint, end }).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_protocols_number_phases_alike() {
        for phase in (0..).map_while(|number: i32| direct::Phase::try_from(number).ok()) {
            let name = wire::Phase::try_from(phase as i32).unwrap().as_str_name();
            assert_eq!(name, phase.as_str_name());
        }
    }
}
