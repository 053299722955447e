//! A leader's batches, from their sealing until they are read back.

use std::collections::VecDeque;

use duely_proto::fence::{EncodedBatch, MOST_IN_FLIGHT, Pen, Position};

use super::effects::Effects;
use crate::context::Deferred;
use crate::io::{Effect, Notice};
use crate::leader::Leader;
use crate::refusal::{Refusal, RefusalKind};
use crate::state::{State, apply_batch};
use crate::time::{Clocks, Mono, Span};

/// Submissions wait while this many bytes are uncommitted.
const MOST_UNCOMMITTED: usize = 16 << 20;
/// How often the leader's state is kept as the one to fall back on.
const CHECKPOINT_EVERY: Span = Span::secs(1);

struct InFlight {
    /// Of its last record.
    sequence: u64,
    sent: Mono,
    bytes: usize,
    effects: Vec<Deferred>,
    /// The state just after it.
    checkpoint: Option<State>,
}

/// One epoch of leadership on this master.
pub(super) struct Term {
    pub leader: Leader,
    pen: Pen,
    in_flight: VecDeque<InFlight>,
    /// The last state known to be committed, and the batches committed since.
    base: (State, Position),
    tail: Vec<EncodedBatch>,
    /// The tail has a batch that the leader did not write.
    has_foreign_batch: bool,
    last_checkpoint: Mono,
    /// Set once it decides nothing more: when it gives up waiting for its last commit.
    pub yield_by: Option<Mono>,
}

impl Term {
    pub fn new(leader: Leader, pen: Pen, base: (State, Position), now: Clocks) -> Term {
        let (in_flight, tail) = (VecDeque::new(), Vec::new());
        let (has_foreign_batch, last_checkpoint) = (false, now.mono);
        Term {
            leader,
            pen,
            in_flight,
            base,
            tail,
            has_foreign_batch,
            last_checkpoint,
            yield_by: None,
        }
    }

    pub fn barrier(&self) -> u64 {
        self.pen.barrier()
    }

    pub fn base(&self) -> &(State, Position) {
        &self.base
    }

    /// When the oldest unconfirmed batch was written.
    pub fn waiting_since(&self) -> Option<Mono> {
        self.in_flight.front().map(|batch| batch.sent)
    }

    pub fn is_drained(&self) -> bool {
        self.in_flight.is_empty() && self.leader.outbox().is_empty()
    }

    pub fn is_congested(&self) -> bool {
        let sent: usize = self.in_flight.iter().map(|batch| batch.bytes).sum();
        sent + self.leader.outbox().len() > MOST_UNCOMMITTED
    }

    /// When the open batch must be sealed, if there is room for it.
    pub fn seal_by(&self) -> Option<Mono> {
        self.leader.outbox().seal_by().filter(|_| self.in_flight.len() < MOST_IN_FLIGHT)
    }

    /// Writes the open batch if it is time, and lets go what no longer waits for anything.
    pub fn seal(&mut self, now: Clocks, at: Position, effects: &mut Effects) {
        effects.extend(self.leader.outbox_mut().take_immediate());
        if !self.leader.outbox().needs_write() {
            self.checkpoint_if_quiet(now, at);
            let deferred = self.leader.outbox_mut().take_deferred();
            return match self.in_flight.back_mut() {
                Some(last) => last.effects.extend(deferred),
                None => {
                    self.leader.note_released(&deferred, now);
                    effects.release(now.mono, deferred, at.offset);
                }
            };
        }
        if !self.seal_by().is_some_and(|by| by <= now.mono || self.yield_by.is_some()) {
            return;
        }
        let (batch, deferred) = self.leader.seal(now);
        self.pen.set_format(self.leader.state().format());
        effects.extend(self.pen.write(&batch).into_iter().map(Effect::Append));
        let checkpoint = (now.mono - self.last_checkpoint >= CHECKPOINT_EVERY).then(|| {
            self.last_checkpoint = now.mono;
            self.leader.state().clone()
        });
        let (sequence, sent, bytes) = (self.pen.sequence(), now.mono, batch.len());
        self.in_flight.push_back(InFlight { sequence, sent, bytes, effects: deferred, checkpoint });
    }

    /// Without this, the last batches before a quiet spell would stay out of every snapshot.
    fn checkpoint_if_quiet(&mut self, now: Clocks, at: Position) {
        let is_due = now.mono - self.last_checkpoint >= CHECKPOINT_EVERY;
        if is_due && self.in_flight.is_empty() && !self.tail.is_empty() {
            self.last_checkpoint = now.mono;
            self.rebase(self.leader.state().clone(), at);
        }
    }

    fn rebase(&mut self, state: State, at: Position) {
        let (old, _) = std::mem::replace(&mut self.base, (state, at));
        self.leader.outbox_mut().retire(old);
        self.tail.clear();
    }

    /// Takes a batch that was read back as valid. False if it is not the one that was due.
    pub fn commit(
        &mut self,
        now: Clocks,
        at: Position,
        batch: EncodedBatch,
        effects: &mut Effects,
    ) -> bool {
        self.tail.push(batch);
        let Some(done) = self.in_flight.pop_front_if(|sent| sent.sequence == at.sequence) else {
            self.has_foreign_batch = true;
            return false;
        };
        self.leader.outbox_mut().confirm(at.offset);
        self.leader.note_released(&done.effects, now);
        effects.release(now.mono, done.effects, at.offset);
        effects.push(Effect::Notice(Notice::Committed {
            bytes: done.bytes,
            took: (now.mono - done.sent).0,
        }));
        if let Some(state) = done.checkpoint {
            self.rebase(state, at);
        }
        true
    }

    /// Drops what is uncommitted, answers those who waited for it, and gives the committed state.
    pub fn end(&mut self, effects: &mut Effects) -> State {
        // After a handover there is nothing to drop, and a busy second need not be replayed.
        if self.is_drained() && !self.has_foreign_batch {
            return self.leader.state().clone();
        }
        let written = self
            .in_flight
            .drain(..)
            .flat_map(|batch| batch.effects)
            .map(|deferred| (deferred, true));
        let unwritten =
            self.leader.outbox_mut().take_deferred().into_iter().map(|deferred| (deferred, false));
        for (deferred, was_written) in written.chain(unwritten) {
            let Effect::Reply { id, offset, .. } = deferred.effect else { continue };
            let refusal = if was_written && deferred.changed {
                let message = "the leader changed before the request was confirmed: it may or may \
                               not have taken effect";
                Refusal::new(RefusalKind::Unknown, message)
            } else {
                Refusal::not_leader()
            };
            effects.push(Effect::Reply { id, offset, result: Err(refusal) });
        }
        let mut state = self.base.0.clone();
        for batch in self.tail.iter().filter_map(|batch| batch.decode().ok()) {
            apply_batch(&mut state, &batch);
        }
        state
    }
}
