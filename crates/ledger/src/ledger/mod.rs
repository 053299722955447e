//! Claims and heartbeats.

mod drain;

use std::collections::{BTreeMap, VecDeque};

use duely_proto::formats;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::Progress;
use duely_proto::wire::{
    Answers, Claim, ClaimProgress, Claims, Ending, FromWorker, Grant, Heartbeat, HeartbeatAck,
    Offer, from_worker, report, to_worker,
};

use self::drain::{CONFIRM_HEARTBEAT, Lifecycle};
use crate::attempts::{Attempts, unstarted};
use crate::keys_ahead::KeysAhead;
use crate::liveness::{Liveness, MARGIN, NEVER, SAFE_SILENCE, max_silence};
use crate::reports::TOO_MANY;
use crate::slots::free_slots;
use crate::tickets::{KafkaOffset, Tickets};
use crate::{Config, Effect, Input, Load};

pub(crate) const HEARTBEAT: i64 = 500 * MILLI;
/// A worker unheard for this long claims nothing, since it would hand most grants back. A shorter
/// span would stop all work whenever etcd and the leader are merely slow.
const CLAIM_SILENCE: i64 = 5 * SECOND;
/// How many heartbeats without an ack are remembered.
const HEARTBEATS_IN_FLIGHT: usize = 128;

/// A claim that has had no answer.
#[derive(Debug)]
struct OpenClaim {
    claim: Claim,
    at: Option<KafkaOffset>,
    /// The worker's longest silence since it asked. The leader may have granted the claim and then
    /// given the attempt up, and a later sign of life does not undo that.
    silence: i64,
    killed: bool,
}

#[derive(Debug)]
struct SentHeartbeat {
    id: u64,
    sent: i64,
    /// An ack may call these ended only because their grants had not been made yet.
    unanswered: Vec<u64>,
}

/// One worker's claims. Call [`step`](Self::step) for each input, and [`flush`](Self::flush) after
/// each burst of them and at [`next_wake`](Self::next_wake).
#[derive(Debug)]
pub struct Ledger {
    config: Config,
    lifecycle: Lifecycle,
    linked: bool,
    leader_knows_steps: bool,
    liveness: Liveness,
    /// No attempt's deadline is earlier.
    fence_at: i64,
    tickets: Tickets,
    asked: BTreeMap<u64, OpenClaim>,
    asked_fast: usize,
    last_claim: u64,
    unsent: Vec<Claim>,
    attempts: Attempts,
    keys_ahead: KeysAhead,
    heartbeats: VecDeque<SentHeartbeat>,
    last_heartbeat: u64,
    next_heartbeat: i64,
    progress: BTreeMap<u64, Progress>,
    starved: String,
    clock_offset: i64,
}

impl Ledger {
    pub fn new(config: Config) -> Ledger {
        Ledger {
            config,
            lifecycle: Lifecycle::Serving,
            linked: false,
            leader_knows_steps: false,
            liveness: Liveness::default(),
            fence_at: i64::MAX,
            tickets: Tickets::default(),
            asked: BTreeMap::new(),
            asked_fast: 0,
            last_claim: 0,
            unsent: Vec::new(),
            attempts: Attempts::default(),
            keys_ahead: KeysAhead::default(),
            heartbeats: VecDeque::new(),
            last_heartbeat: 0,
            next_heartbeat: NEVER,
            progress: BTreeMap::new(),
            starved: String::new(),
            clock_offset: 0,
        }
    }

    pub fn step(&mut self, now: i64, input: Input) {
        // First, so that a sign of life that comes too late revives nothing.
        self.fence(now);
        match input {
            Input::Dispatch { partition, offset, ticket, transit_us } => {
                if self.lifecycle == Lifecycle::Serving {
                    self.tickets.add((partition, offset), ticket, transit_us);
                }
            }
            Input::Revoked(partitions) => self.tickets.revoke(&partitions),
            Input::Link(message) => self.receive(now, message.kind),
            Input::Unlinked => {
                self.linked = false;
                self.keys_ahead.release_all(&mut self.attempts.effects);
            }
            Input::LeaseAlive { sent } => {
                let until = sent + self.config.lease_ttl - MARGIN;
                self.liveness.lease_until = self.liveness.lease_until.max(until);
                self.heard(now, sent);
            }
            Input::LeaseGone => {
                (self.liveness.lease_until, self.fence_at) = (NEVER, NEVER);
                self.keys_ahead.release_all(&mut self.attempts.effects);
                self.fence(now);
            }
            Input::Locked { claim, result } if self.keys_ahead.has(claim) => {
                let is_open = self.asked.contains_key(&claim);
                self.keys_ahead.locked(&mut self.attempts.effects, (claim, is_open), result);
            }
            Input::Locked { claim, result } => self.attempts.locked(now, claim, result),
            Input::Unlocked { claim } => self.attempts.unlocked(now, claim),
            Input::Ended { claim, outcome } => {
                self.attempts.end(now, claim, report::Kind::Outcome(outcome));
            }
            Input::Accepted { claim, started_us } => self.attempts.accepted(now, claim, started_us),
            Input::Step { claim, report } => self.attempts.report_step(claim, report),
            Input::Progress { claim, progress } => {
                if self.attempts.is_running(claim) {
                    self.progress.insert(claim, progress);
                }
            }
            Input::Starved(why) => {
                if why.is_empty() != self.starved.is_empty() {
                    self.next_heartbeat = now;
                }
                self.starved = why;
            }
            Input::ClockOffset(offset) => self.clock_offset = offset,
            Input::Drain => self.drain(now),
        }
    }

    /// Fires what is due, fills the free slots, and returns all that is to be done.
    pub fn flush(&mut self, now: i64) -> Vec<Effect> {
        self.fence(now);
        while self.may_claim(now)
            && self.free().0 > 0
            && let Some((ticket, at, transit_us)) = self.tickets.take()
        {
            self.ask(Claim { ticket: Some(ticket), transit_us, ..Claim::default() }, Some(at));
        }
        let claims = std::mem::take(&mut self.unsent);
        if !claims.is_empty() {
            self.send(from_worker::Kind::Claims(Claims { claims }));
        }
        self.send_steps(now);
        self.advance_drain(now);
        if now >= self.next_heartbeat && self.lifecycle != Lifecycle::Stopped {
            self.heartbeat(now);
        }
        let mut effects = std::mem::take(&mut self.attempts.effects);
        self.tickets.commit(&mut effects);
        let reports = self.attempts.reports.take_outgoing();
        if !reports.is_empty() {
            effects.push(Effect::Report(reports));
        }
        self.finish_drain(now, &mut effects);
        effects
    }

    /// When [`flush`](Self::flush) must next be called, at the latest.
    pub fn next_wake(&self) -> i64 {
        let wake = self.next_heartbeat.min(self.fence_at);
        match self.lifecycle {
            Lifecycle::Draining { until } | Lifecycle::Confirming { until } => wake.min(until),
            Lifecycle::Serving | Lifecycle::Interrupting => wake,
            Lifecycle::Stopped => i64::MAX,
        }
    }

    /// How many more dispatch events the buffer takes.
    pub fn room(&self) -> usize {
        self.config.buffer.saturating_sub(self.tickets.len())
    }

    pub fn liveness(&self) -> Liveness {
        self.liveness
    }

    #[deprecated = "renamed to `liveness`"]
    pub fn signs(&self) -> Liveness {
        self.liveness
    }

    /// How many slots it has now. A leader can change that.
    pub fn slots(&self) -> u32 {
        self.config.slots
    }

    pub fn load(&self) -> Load {
        Load {
            buffered: self.tickets.len(),
            asked: self.asked.len(),
            running: self.attempts.slots().0,
            unconfirmed: self.attempts.unconfirmed(),
        }
    }

    fn receive(&mut self, now: i64, message: Option<to_worker::Kind>) {
        match message {
            Some(to_worker::Kind::Welcome(welcome)) => {
                self.linked = true;
                self.leader_knows_steps = welcome.format >= formats::STEPS;
                self.attempts.steps.repeat();
                self.attempts.effects.retain(|effect| !matches!(effect, Effect::Send(_)));
                self.unsent = self.asked.values().map(|asked| asked.claim).collect();
                // A leader refuses a repeated claim whose run is stopping. But one that has since
                // forgotten this worker may grant it another task, which the old order is not for.
                self.asked.values_mut().for_each(|asked| asked.killed = false);
                self.next_heartbeat = now;
            }
            Some(to_worker::Kind::Answers(answers)) => self.answers(now, answers),
            Some(to_worker::Kind::Ack(ack)) => self.ack(now, ack),
            Some(to_worker::Kind::Offer(offer)) => self.offer(now, offer),
            Some(to_worker::Kind::Kill(kill)) => {
                for claim in kill.claims {
                    match self.asked.get_mut(&claim) {
                        Some(asked) => asked.killed = true,
                        None => self.attempts.stop(now, claim, Ending::Killed),
                    }
                }
            }
            Some(to_worker::Kind::Step(news)) => self.attempts.step_news(news),
            Some(to_worker::Kind::Committed(committed)) => {
                committed.reports.into_iter().for_each(|id| self.attempts.step_committed(now, id));
            }
            Some(to_worker::Kind::Slots(slots)) => self.config.slots = slots,
            Some(to_worker::Kind::Drain(_)) => self.drain(now),
            // A pong is the link's, and the rest are for direct workers.
            Some(_) | None => {}
        }
    }

    fn send(&mut self, kind: from_worker::Kind) {
        if self.linked {
            self.attempts.effects.push(Effect::Send(FromWorker { kind: Some(kind) }));
        }
    }

    fn send_steps(&mut self, now: i64) {
        let is_last_flush =
            matches!(self.lifecycle, Lifecycle::Confirming { until } if now >= until);
        if !self.linked || is_last_flush {
            self.attempts.release_outcomes(now);
        } else if !self.leader_knows_steps {
            self.attempts.fail_steps(now);
        } else {
            for reports in self.attempts.steps.take_unsent() {
                self.send(from_worker::Kind::Reports(reports));
            }
        }
    }

    fn free(&self) -> (usize, usize) {
        let (held, held_fast) = self.attempts.slots();
        let used = (held + self.asked.len(), held_fast + self.asked_fast);
        free_slots(self.config.slots, self.config.fast_slots, used)
    }

    fn may_claim(&self, now: i64) -> bool {
        self.linked
            && self.lifecycle == Lifecycle::Serving
            && self.starved.is_empty()
            && now < self.liveness.heard + CLAIM_SILENCE
            && !self.attempts.reports.is_full()
    }

    fn ask(&mut self, mut claim: Claim, at: Option<KafkaOffset>) {
        self.last_claim += 1;
        claim.id = self.last_claim;
        self.asked_fast += usize::from(claim.fast_only);
        self.unsent.push(claim);
        self.asked.insert(claim.id, OpenClaim { claim, at, silence: 0, killed: false });
    }

    fn offer(&mut self, now: i64, offer: Offer) {
        if !self.may_claim(now) {
            return;
        }
        let (ordinary, fast) = self.free();
        let fast = fast.min(offer.fast.min(offer.count) as usize);
        let ordinary = ordinary.min(offer.count as usize - fast);
        for index in 0..fast + ordinary {
            self.ask(Claim { fast_only: index < fast, ..Claim::default() }, None);
        }
    }

    /// Closes a claim. Only its first answer finds it, which is why each id starts at most once.
    fn answered(&mut self, claim: u64) -> Option<OpenClaim> {
        let asked = self.asked.remove(&claim)?;
        self.asked_fast -= usize::from(asked.claim.fast_only);
        if let Some(at) = asked.at {
            self.tickets.settle(at);
        }
        Some(asked)
    }

    fn answers(&mut self, now: i64, answers: Answers) {
        for lock in answers.locks_ahead {
            if self.asked.contains_key(&lock.claim) && now < self.liveness.lease_until {
                self.keys_ahead.take(&mut self.attempts.effects, lock);
            }
        }
        for grant in answers.grants {
            if let Some(asked) = self.answered(grant.claim) {
                self.granted(now, &asked, grant);
                self.keys_ahead.close(&mut self.attempts.effects, asked.claim.id);
            }
        }
        for claim in answers.refused {
            self.answered(claim);
            self.keys_ahead.close(&mut self.attempts.effects, claim);
        }
        self.tickets.void_below(answers.floor);
    }

    fn granted(&mut self, now: i64, asked: &OpenClaim, grant: Grant) {
        let locked = !grant.lock.is_empty();
        let silence = asked.silence.max(now - self.liveness.heard);
        let declined = if asked.killed {
            unstarted(Ending::Killed, "")
        } else if self.lifecycle != Lifecycle::Serving {
            unstarted(Ending::HandedBack, "the worker is draining")
        } else if silence >= max_silence(grant.lost_after_us) {
            unstarted(Ending::HandedBack, "the worker had been out of touch for too long")
        } else if locked && now >= self.liveness.lease_until {
            unstarted(Ending::LockBusy, "the worker cannot reach etcd")
        } else {
            match self.keys_ahead.hand_over(&grant) {
                Ok(key) => {
                    let deadline = self.liveness.deadline(grant.lost_after_us, locked);
                    self.fence_at = self.fence_at.min(deadline);
                    return self.attempts.admit(grant, asked.claim.fast_only, key);
                }
                Err(outcome) => *outcome,
            }
        };
        self.attempts.decline(now, grant, declined);
    }

    fn ack(&mut self, now: i64, ack: HeartbeatAck) {
        self.tickets.void_below(ack.floor);
        let Some(index) = self.heartbeats.iter().position(|heartbeat| heartbeat.id == ack.id)
        else {
            return;
        };
        let Some(heartbeat) = self.heartbeats.drain(..=index).next_back() else { return };
        self.heard(now, heartbeat.sent);
        for claim in ack.ended {
            if heartbeat.unanswered.binary_search(&claim).is_err() {
                self.attempts.forget(now, claim);
            }
        }
    }

    fn heard(&mut self, now: i64, sent: i64) {
        let silence = now - self.liveness.heard;
        if silence >= SAFE_SILENCE {
            self.asked.values_mut().for_each(|asked| asked.silence = asked.silence.max(silence));
        }
        self.liveness.heard = self.liveness.heard.max(sent);
    }

    fn fence(&mut self, now: i64) {
        if now >= self.fence_at {
            self.attempts.fence(now, self.liveness);
            self.fence_at = self.attempts.next_deadline(self.liveness).unwrap_or(i64::MAX);
        }
    }

    fn heartbeat(&mut self, now: i64) {
        let confirming = matches!(self.lifecycle, Lifecycle::Confirming { .. });
        self.next_heartbeat = now + if confirming { CONFIRM_HEARTBEAT } else { HEARTBEAT };
        self.attempts.reports.repeat_overdue(now);
        self.progress.retain(|claim, _| self.attempts.is_running(*claim));
        if !self.linked {
            return;
        }
        self.last_heartbeat += 1;
        let unanswered: Vec<u64> = self.asked.keys().copied().collect();
        let mut claims: Vec<u64> = self.attempts.listed().chain(unanswered.clone()).collect();
        claims.sort_unstable();
        claims.dedup();
        if self.heartbeats.len() == HEARTBEATS_IN_FLIGHT {
            self.heartbeats.pop_front();
        }
        self.heartbeats.push_back(SentHeartbeat { id: self.last_heartbeat, sent: now, unanswered });
        // Progress is repeated, since a new leader knows none.
        let progress = self
            .progress
            .iter()
            .map(|(&claim, progress)| ClaimProgress { claim, progress: Some(progress.clone()) });
        let starved =
            if self.attempts.reports.is_full() { TOO_MANY.into() } else { self.starved.clone() };
        self.send(from_worker::Kind::Heartbeat(Heartbeat {
            id: self.last_heartbeat,
            claims,
            last_claim: self.last_claim,
            draining: self.lifecycle != Lifecycle::Serving,
            starved,
            clock_offset_us: self.clock_offset,
            progress: progress.collect(),
            time_us: 0,
        }));
    }
}
