//! Streams, claims, heartbeats and the drain.

use std::collections::BTreeMap;

use duely_proto::direct::{
    Claim, Ending, Goodbye, Heartbeat, Outcome, Start, report, server_message, worker_message,
};
use duely_proto::time::SECOND;

use super::attempts::Attempts;
use super::liveness::{DirectLiveness, Heartbeats};
use super::stream::Stream;
use super::{DirectConfig, DirectEffect, DirectInput};
use crate::Load;
use crate::ledger::HEARTBEAT;
use crate::reports::TOO_MANY;
use crate::slots::free_slots;

/// How long a drain waits for its last reports to be committed.
const COMMIT_TIMEOUT: i64 = 10 * SECOND;
/// How long it then waits for the stream to end.
const GOODBYE_TIMEOUT: i64 = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lifecycle {
    Serving,
    Draining { until: i64 },
    Interrupting,
    Committing { until: i64 },
    Leaving { until: i64 },
    Stopped,
}

/// One direct worker's decisions. Call [`step`](Self::step) for each input, and
/// [`flush`](Self::flush) at the start, after each burst of inputs and at
/// [`next_wake`](Self::next_wake).
#[derive(Debug)]
pub struct DirectLedger {
    config: DirectConfig,
    lifecycle: Lifecycle,
    stream: Stream,
    ever_welcomed: bool,
    /// The stream's welcome has come, and what it calls for has not been sent yet.
    must_resend: bool,
    heartbeats: Heartbeats,
    next_heartbeat: i64,
    /// No attempt's deadline is earlier.
    fence_at: i64,
    open: BTreeMap<u64, Claim>,
    open_fast: usize,
    attempts: Attempts,
    starved: String,
}

impl DirectLedger {
    pub fn new(config: DirectConfig) -> DirectLedger {
        DirectLedger {
            lifecycle: Lifecycle::Serving,
            stream: Stream::new(config.seed),
            ever_welcomed: false,
            must_resend: false,
            heartbeats: Heartbeats::default(),
            next_heartbeat: i64::MAX,
            fence_at: i64::MAX,
            open: BTreeMap::new(),
            open_fast: 0,
            attempts: Attempts::new(config.log_buffer),
            starved: String::new(),
            config,
        }
    }

    pub fn step(&mut self, now: i64, input: DirectInput) {
        // First, so that an ack that comes too late revives nothing.
        self.fence(now);
        match input {
            DirectInput::Received { stream, message } => {
                if self.stream.is_current(stream) && !self.has_left() {
                    self.stream.heard(now);
                    for kind in message.messages.into_iter().filter_map(|message| message.kind) {
                        self.receive(now, kind);
                    }
                }
            }
            DirectInput::Closed { stream, refused } => {
                if self.stream.is_current(stream) {
                    self.closed(now, refused);
                }
            }
            DirectInput::LogsTaken { stream } => {
                if self.stream.is_current(stream) {
                    self.attempts.logs.taken();
                }
            }
            DirectInput::Ended { claim, outcome } => {
                self.attempts.end(claim, report::Kind::Outcome(outcome));
            }
            DirectInput::Accepted { claim, started_us } => {
                self.attempts.accepted(claim, started_us);
            }
            DirectInput::Checkpoint { claim, checkpoint } => {
                self.attempts.report(claim, report::Kind::Checkpoint(checkpoint));
            }
            DirectInput::Items { claim, items } => {
                self.attempts.report(claim, report::Kind::Items(items));
            }
            DirectInput::Step { claim, report } => {
                self.attempts.report(claim, report::Kind::Step(report));
            }
            DirectInput::Progress(progress) => self.attempts.set_progress(progress),
            DirectInput::Log { claim, piece } => self.attempts.log(claim, piece),
            DirectInput::Lock { claim, handle, name } => {
                if self.attempts.lock(claim, handle, name) {
                    self.next_heartbeat = now;
                }
            }
            DirectInput::Unlock { claim, handle } => {
                if self.attempts.unlock(claim, handle) {
                    self.next_heartbeat = now;
                }
            }
            DirectInput::Starved(why) => {
                if why.is_empty() != self.starved.is_empty() {
                    self.next_heartbeat = now;
                }
                self.starved = why;
            }
            DirectInput::Drain => self.drain(now),
        }
    }

    /// Fires what is due, fills the free slots, and returns all that is to be done. `wall` is the
    /// worker's own clock at `now`, in Unix microseconds, which heartbeats carry.
    pub fn flush(&mut self, now: i64, wall: i64) -> Vec<DirectEffect> {
        self.fence(now);
        self.advance_drain(now);
        if !self.has_left() {
            self.keep_stream(now);
            if self.stream.is_open() {
                self.speak(now, wall);
            }
        }
        let is_drained = self.finish_drain(now);
        let mut effects = std::mem::take(&mut self.attempts.effects);
        effects.extend(self.attempts.outbox.take().into_iter().map(DirectEffect::Send));
        if is_drained {
            self.lifecycle = Lifecycle::Stopped;
            effects.push(DirectEffect::Drained { uncommitted: self.attempts.uncommitted() });
        }
        effects
    }

    /// When [`flush`](Self::flush) must next be called, at the latest.
    pub fn next_wake(&self) -> i64 {
        let heartbeat = if self.stream.is_open() { self.next_heartbeat } else { i64::MAX };
        let wake = heartbeat.min(self.stream.deadline());
        let wake = wake.min(self.fence_at).min(self.attempts.next_report());
        match self.lifecycle {
            Lifecycle::Serving | Lifecycle::Interrupting => wake,
            Lifecycle::Draining { until } | Lifecycle::Committing { until } => wake.min(until),
            Lifecycle::Leaving { until } => until,
            Lifecycle::Stopped => i64::MAX,
        }
    }

    pub fn liveness(&self) -> DirectLiveness {
        self.heartbeats.liveness()
    }

    /// Whether the current stream has had its welcome. The worker is healthy only then.
    pub fn is_welcomed(&self) -> bool {
        self.attempts.outbox.welcomed
    }

    /// How many slots it has now. A leader can change that.
    pub fn slots(&self) -> u32 {
        self.config.slots
    }

    pub fn load(&self) -> Load {
        let running = self.attempts.running();
        let unreported = self.attempts.slots().0 - running;
        Load {
            buffered: 0,
            asked: self.open.len(),
            running,
            unconfirmed: unreported + self.attempts.outbox.ended_claims().len(),
        }
    }

    fn has_left(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Leaving { .. } | Lifecycle::Stopped)
    }

    fn receive(&mut self, now: i64, message: server_message::Kind) {
        use server_message::Kind;
        match message {
            Kind::Welcome(_) => self.must_resend = !self.is_welcomed(),
            Kind::Ack(ack) => self.heartbeats.ack(ack),
            Kind::Start(start) => self.start(now, start),
            Kind::Refused(claim) => _ = self.answered(claim),
            Kind::Stop(stop) => {
                // An ending from a later release still stops the attempt.
                let known = Some(stop.ending()).filter(|ending| *ending != Ending::Unspecified);
                self.attempts.stop(stop.claim, known.unwrap_or(Ending::Cancelled));
            }
            Kind::Committed(id) => self.attempts.committed(id),
            Kind::Lock(answer) => {
                if let Some(deadline) = self.attempts.lock_answered(now, answer, self.liveness()) {
                    self.fence_at = self.fence_at.min(deadline);
                    self.fence(now);
                }
            }
            Kind::Step(news) => self.attempts.step_news(news),
            Kind::Slots(slots) => self.config.slots = slots,
            Kind::Drain(_) => self.drain(now),
            Kind::Warning(_) | Kind::DeclarationError(_) => {}
        }
        self.ever_welcomed |= self.must_resend;
    }

    fn closed(&mut self, now: i64, refused: bool) {
        self.stream.close(now, self.is_welcomed() || self.must_resend);
        self.attempts.stream_ended();
        self.must_resend = false;
        if refused && !self.ever_welcomed && !self.has_left() {
            self.lifecycle = Lifecycle::Stopped;
            self.attempts.effects.push(DirectEffect::Refused);
        }
    }

    fn keep_stream(&mut self, now: i64) {
        if self.stream.is_open() && now >= self.stream.deadline() {
            self.attempts.effects.push(DirectEffect::Close);
            self.closed(now, false);
        }
        if !self.stream.is_open() && now >= self.stream.deadline() {
            self.attempts.effects.push(DirectEffect::Open { stream: self.stream.open(now) });
            self.next_heartbeat = now;
        }
    }

    /// Says all that there is to say on the open stream, with the logs last.
    fn speak(&mut self, now: i64, wall: i64) {
        let must_resend = std::mem::take(&mut self.must_resend);
        if must_resend || now >= self.next_heartbeat {
            self.heartbeat(now, wall);
        }
        if must_resend {
            self.attempts.outbox.welcomed = true;
            self.attempts.outbox.repeat_reports();
            for claim in self.open.values() {
                self.attempts.outbox.send(worker_message::Kind::Claim(*claim));
            }
        }
        if self.is_welcomed() {
            self.claim_free_slots();
            self.attempts.send_logs(now);
            // For the slots of the outcomes that waited for those logs.
            self.claim_free_slots();
        }
    }

    fn claim_free_slots(&mut self) {
        let is_starved = !self.starved.is_empty() || self.attempts.outbox.is_full();
        if self.lifecycle != Lifecycle::Serving || is_starved {
            return;
        }
        let (held, held_fast) = self.attempts.slots();
        let used = (held + self.open.len(), held_fast + self.open_fast);
        let (ordinary, fast) = free_slots(self.config.slots, self.config.fast_slots, used);
        for index in 0..ordinary + fast {
            let claim = Claim { id: self.attempts.outbox.next_id(), fast_only: index >= ordinary };
            self.open.insert(claim.id, claim);
            self.attempts.outbox.send(worker_message::Kind::Claim(claim));
        }
        self.open_fast += fast;
    }

    /// Closes a claim. Only its first answer finds it, which is why each id starts at most once.
    fn answered(&mut self, claim: u64) -> Option<Claim> {
        let claim = self.open.remove(&claim)?;
        self.open_fast -= usize::from(claim.fast_only);
        Some(claim)
    }

    fn start(&mut self, now: i64, start: Start) {
        let Some(claim) = self.answered(start.claim) else { return };
        let deadline = self.liveness().deadline(&start);
        let why = if self.lifecycle != Lifecycle::Serving {
            "the worker is draining"
        } else if now >= deadline {
            "the worker had been out of touch for too long"
        } else {
            self.fence_at = self.fence_at.min(deadline);
            return self.attempts.start(start, claim.fast_only);
        };
        let ending = Ending::HandedBack.into();
        let outcome = Outcome { ending, error: why.into(), ..Outcome::default() };
        self.attempts.outbox.report_end(claim.id, report::Kind::Outcome(outcome));
    }

    fn fence(&mut self, now: i64) {
        if now >= self.fence_at {
            self.fence_at = self.attempts.fence(now, self.liveness());
        }
    }

    fn heartbeat(&mut self, now: i64, wall: i64) {
        let id = self.attempts.outbox.next_id();
        self.heartbeats.sent(now, id);
        self.next_heartbeat = now + HEARTBEAT;
        let is_full = self.attempts.outbox.is_full();
        let heartbeat = Heartbeat {
            id,
            time_us: wall,
            open: self.open.keys().copied().collect(),
            started: self.attempts.started(),
            locks: self.attempts.locks(),
            progress: self.attempts.progress(),
            draining: self.lifecycle != Lifecycle::Serving,
            starved: if is_full { TOO_MANY.into() } else { self.starved.clone() },
        };
        self.attempts.outbox.send(worker_message::Kind::Heartbeat(heartbeat));
    }

    fn drain(&mut self, now: i64) {
        if self.lifecycle == Lifecycle::Serving {
            self.lifecycle =
                Lifecycle::Draining { until: now.saturating_add(self.config.drain_timeout) };
            self.next_heartbeat = now;
            self.attempts.effects.push(DirectEffect::Draining);
        }
    }

    fn advance_drain(&mut self, now: i64) {
        if matches!(self.lifecycle, Lifecycle::Draining { until } if now >= until) {
            self.lifecycle = Lifecycle::Interrupting;
            self.attempts.stop_all(Ending::Interrupted);
        }
        if matches!(self.lifecycle, Lifecycle::Draining { .. } | Lifecycle::Interrupting)
            && self.attempts.running() == 0
        {
            self.lifecycle = Lifecycle::Committing { until: now + COMMIT_TIMEOUT };
        }
    }

    /// Says goodbye when it is time, and returns whether the drain is over.
    fn finish_drain(&mut self, now: i64) -> bool {
        let has_logs_to_send = self.is_welcomed() && !self.attempts.logs.is_empty();
        match self.lifecycle {
            Lifecycle::Committing { until } if self.attempts.uncommitted() > 0 => now >= until,
            Lifecycle::Committing { until } if has_logs_to_send && now < until => false,
            Lifecycle::Committing { .. } if self.stream.is_open() => {
                self.attempts.outbox.send(worker_message::Kind::Goodbye(Goodbye {}));
                self.lifecycle = Lifecycle::Leaving { until: now + GOODBYE_TIMEOUT };
                false
            }
            Lifecycle::Committing { .. } => true,
            Lifecycle::Leaving { until } => now >= until || !self.stream.is_open(),
            _ => false,
        }
    }
}
