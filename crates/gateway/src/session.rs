//! One stream of a direct worker.

use std::collections::{BTreeMap, VecDeque};

use duely_ledger::SAFE_SILENCE;
use duely_proto::direct::server_message::Kind as ToWorker;
use duely_proto::direct::{self, Ack, Ending, Heartbeat, LockAnswer, Start, worker_message};
use duely_proto::limits;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{self, HeartbeatAck, NamedLocks, from_worker, to_worker};

use crate::lease::{Heard, Lease, Situation};
use crate::locks::{Locks, Purpose};
use crate::outbox::Outbox;
use crate::{Effect, End, Input, LockKey, translate};

/// The stream ends when nothing has come from a leader for this long.
const LEADER_SILENCE: i64 = 5 * SECOND;
/// When the worker has been sent nothing for this long, it gets one empty message. So it can give
/// a frozen gateway up soon, and yet stay with one that only waits for a leader.
const LULL: i64 = 650 * MILLI;
/// A busy lock makes a worker send far more heartbeats than it takes to show that it is alive. One
/// that comes this soon after the last, and says the same of the worker, counts only for its locks.
const MIN_HEARTBEAT_GAP: i64 = 100 * MILLI;
/// How many heartbeats may wait for the leader's ack.
const MOST_UNACKED: usize = 64;

/// A claim that has had no answer.
#[derive(Debug)]
struct OpenClaim {
    made: i64,
    /// The longest that the worker has gone without a sign of life since then.
    longest_silence: i64,
}

/// Call [`step`](Self::step) for each input, and [`flush`](Self::flush) after each burst of inputs
/// and at [`next_wake`](Self::next_wake).
#[derive(Debug)]
pub struct Session {
    outbox: Outbox,
    lease: Lease,
    locks: Locks,
    open: BTreeMap<u64, OpenClaim>,
    is_welcomed: bool,
    leader_heard: i64,
    /// When the worker is next sent an empty message, unless another goes first.
    lull_ends: Option<i64>,
    /// The heartbeats that the leader has yet to acknowledge, each with its started claims.
    unacked: VecDeque<(Heard, Vec<u64>)>,
    /// When the latest heartbeat arrived that has had an ack.
    alive: i64,
    /// The named locks of the last heartbeat that went to the leader.
    named_locks: Option<Vec<direct::Lock>>,
    /// When the last heartbeat came that counted in full, and its `draining` and `starved`.
    last_full: Option<(i64, bool, String)>,
    /// The last report whose confirmation the worker may be waiting for.
    awaited_report: u64,
    has_left: bool,
    end: Option<End>,
}

impl Session {
    /// For a hello from [`link_hello`](crate::link_hello), which the caller sends first on the link.
    pub fn new(now: i64, worker: &wire::WorkerInfo) -> Session {
        Session {
            outbox: Outbox::default(),
            lease: Lease::default(),
            locks: Locks::new(format!("{}{}", duely_proto::LOCK_OWNER, worker.name)),
            open: BTreeMap::new(),
            is_welcomed: false,
            leader_heard: now,
            lull_ends: None,
            unacked: VecDeque::new(),
            alive: now,
            named_locks: None,
            last_full: None,
            awaited_report: 0,
            has_left: false,
            end: None,
        }
    }

    pub fn step(&mut self, now: i64, input: Input) {
        match input {
            _ if self.end.is_some() || self.has_left => {}
            Input::Worker(message) => {
                let taken = message.kind.map_or(Ok(()), |kind| self.take_from_worker(now, kind));
                self.end = taken.err().map(End::Invalid);
            }
            Input::Leader(message) => {
                self.leader_heard = now;
                message.kind.into_iter().for_each(|kind| self.take_from_leader(now, kind));
            }
            Input::Renewed(result) => self.take_renewal(now, result),
            Input::Locked { id, result: Ok(()) } => match self.locks.taken(id) {
                Some(Purpose::Start(start)) => self.start(now, *start),
                Some(Purpose::Answer(answer)) => self.outbox.tell_worker(ToWorker::Lock(answer)),
                Some(Purpose::Ahead) | None => {}
            },
            Input::Locked { id, result: Err(cause) } => {
                // It may be one of the worker's own keys that is in the way.
                self.lease.check_soon();
                self.lock_failed(id, &cause);
            }
        }
    }

    /// Gives all that is to be done.
    pub fn flush(&mut self, now: i64) -> Vec<Effect> {
        if self.lease.is_fresh(now) && !self.has_left {
            self.locks.take_wanted(&mut self.outbox, false);
        }
        let is_leaderless = now >= self.leader_heard + LEADER_SILENCE;
        let end = self.end.take().or(is_leaderless.then_some(End::NoLeader));
        let mut effects = self.outbox.take();
        if matches!(effects.first(), Some(Effect::ToWorker(_))) {
            self.lull_ends = Some(now + LULL);
        } else if self.lull_ends.take_if(|at| now >= *at).is_some() && end.is_none() {
            effects.push(Effect::ToWorker(direct::ToWorker::default()));
        }
        effects.extend(end.map(Effect::End));
        effects
    }

    /// When [`flush`](Self::flush) must next be called, at the latest.
    pub fn next_wake(&self) -> i64 {
        (self.leader_heard + LEADER_SILENCE).min(self.lull_ends.unwrap_or(i64::MAX))
    }

    /// The error says how the worker has broken the protocol.
    fn take_from_worker(&mut self, now: i64, message: worker_message::Kind) -> Result<(), String> {
        use worker_message::Kind;
        match message {
            Kind::Hello(_) => return Err("hello: a stream has only one".into()),
            Kind::Claim(_) | Kind::Report(_) if !self.is_welcomed => {
                return Err("claims and reports must wait for the stream's welcome".into());
            }
            Kind::Heartbeat(beat) => self.take_heartbeat(now, beat),
            Kind::Claim(direct::Claim { id, fast_only }) => {
                self.open.insert(id, OpenClaim { made: now, longest_silence: 0 });
                self.outbox.claim(wire::Claim { id, fast_only, ..wire::Claim::default() });
            }
            Kind::Report(direct::Report { id, claim, kind }) => {
                self.take_report(id, claim, kind.ok_or("report: it is of no known kind")?);
            }
            Kind::Log(log) => self.outbox.push(Effect::Log(translate::log(log)?)),
            Kind::Goodbye(_) => {
                self.has_left = true;
                self.outbox.tell_leader(from_worker::Kind::Goodbye(wire::Goodbye {}));
                self.outbox.push(Effect::Revoke);
            }
        }
        Ok(())
    }

    fn take_heartbeat(&mut self, now: i64, beat: Heartbeat) {
        self.locks.take_heartbeat(&mut self.outbox, &beat);
        let named = beat.locks.iter().filter(|lock| lock.id != lock.claim);
        if self.is_welcomed
            && self.named_locks.as_ref().is_none_or(|it| it.iter().ne(named.clone()))
        {
            let locks = self.named_locks.insert(named.cloned().collect()).clone();
            self.outbox.tell_leader(from_worker::Kind::Locks(NamedLocks { locks, as_of: beat.id }));
        }
        let is_repeat = |(at, draining, starved): &(i64, bool, String)| {
            now - at < MIN_HEARTBEAT_GAP && (*draining, starved) == (beat.draining, &beat.starved)
        };
        if !self.last_full.as_ref().is_some_and(is_repeat) {
            self.last_full = Some((now, beat.draining, beat.starved.clone()));
            self.show_life(Heard { id: beat.id, at: now }, beat);
        }
    }

    /// Passes a heartbeat on to etcd and to the leader.
    fn show_life(&mut self, heard: Heard, beat: Heartbeat) {
        let situation = Situation {
            runs_attempts: !beat.started.is_empty(),
            has_locks: !self.locks.is_empty(),
            leader_answers: self.is_welcomed && self.unacked.is_empty(),
        };
        if let Some(check_keys) = self.lease.begin_renewal(heard, situation) {
            self.locks.begin_check();
            self.outbox.push(Effect::Renew { check_keys });
        }
        if self.is_welcomed {
            self.outbox.tell_leader(from_worker::Kind::Heartbeat(translate::heartbeat(&beat)));
            if self.unacked.len() == MOST_UNACKED {
                self.unacked.pop_front();
            }
            self.unacked.push_back((heard, beat.started));
        }
    }

    fn take_report(&mut self, id: u64, claim: u64, kind: direct::report::Kind) {
        if matches!(kind, direct::report::Kind::Outcome(_)) {
            self.locks.release_claim(&mut self.outbox, claim);
        }
        if !matches!(kind, direct::report::Kind::Outcome(_) | direct::report::Kind::Step(_)) {
            self.awaited_report = id;
        }
        let kind = translate::report(kind).unwrap_or_else(|error| {
            self.outbox.stop(claim, Ending::Lost);
            let ending = wire::Ending::Failed.into();
            let outcome = wire::Outcome { ending, error, no_retry: true, ..<_>::default() };
            wire::report::Kind::Outcome(outcome)
        });
        self.outbox.report(id, claim, kind);
    }

    fn take_from_leader(&mut self, now: i64, message: to_worker::Kind) {
        use to_worker::Kind;
        match message {
            Kind::Welcome(wire::Welcome { leader, warnings, .. }) => {
                (self.is_welcomed, self.last_full) = (true, None);
                warnings.into_iter().for_each(|it| self.outbox.tell_worker(ToWorker::Warning(it)));
                let (max_value_bytes, max_body_bytes) = (limits::VALUE as u32, limits::BODY as u32);
                let welcome = direct::Welcome { leader, max_value_bytes, max_body_bytes };
                self.outbox.tell_worker(ToWorker::Welcome(welcome));
            }
            Kind::Invalid(wire::Invalid { errors }) => {
                self.end = Some(End::Invalid(translate::summary(&errors)));
                for error in errors {
                    self.outbox.tell_worker(ToWorker::DeclarationError(error));
                }
            }
            Kind::Answers(wire::Answers { grants, refused, locks_ahead, .. }) => {
                for wire::LockAhead { claim, lock, .. } in locks_ahead {
                    if self.open.contains_key(&claim) {
                        self.locks.want(claim, claim, &lock, Purpose::Ahead);
                    }
                }
                grants.into_iter().for_each(|it| self.take_grant(now, translate::start(it)));
                for claim in refused {
                    self.locks.give_up_ahead(&mut self.outbox, claim);
                    self.refuse(claim);
                }
            }
            Kind::Ack(ack) => self.take_ack(now, &ack),
            Kind::Kill(wire::Kill { claims }) => {
                for claim in claims {
                    match self.locks.give_up_start(claim) {
                        true => self.hand_back(claim, wire::Ending::HandedBack, ""),
                        false => self.outbox.stop(claim, Ending::Cancelled),
                    }
                }
            }
            Kind::Drain(_) => self.outbox.tell_worker(ToWorker::Drain(direct::Drain {})),
            Kind::Committed(wire::Committed { reports }) => {
                let is_draining = self.last_full.as_ref().is_some_and(|(_, draining, _)| *draining);
                for id in reports {
                    match is_draining || id <= self.awaited_report {
                        true => self.outbox.tell_worker(ToWorker::Committed(id)),
                        false => self.outbox.confirm_in_passing(id),
                    }
                }
            }
            Kind::Slots(slots) => self.outbox.tell_worker(ToWorker::Slots(slots)),
            Kind::Step(news) => self.outbox.tell_worker(ToWorker::Step(news)),
            Kind::Lock(answer) => self.take_lock_answer(answer),
            // These are for workers that consume from Kafka.
            Kind::Offer(_) | Kind::Pong(_) => {}
        }
    }

    fn take_grant(&mut self, now: i64, start: Start) {
        if start.lock.is_empty() || (self.lease.is_fresh(now) && self.locks.hand_over(start.claim))
        {
            return self.start(now, start);
        }
        let (claim, name) = (start.claim, start.lock.clone());
        self.locks.want(claim, claim, &name, Purpose::Start(Box::new(start)));
    }

    fn start(&mut self, now: i64, start: Start) {
        let Some(claim) = self.open.remove(&start.claim) else { return };
        // The attempt may have been replaced during such a silence, while its grant was on the way.
        // The worker cannot tell, since it has had an ack since.
        if claim.longest_silence.max(now - self.alive.max(claim.made)) >= start.max_silence_us {
            let cause = "the worker had been out of touch for too long";
            return self.hand_back(start.claim, wire::Ending::HandedBack, cause);
        }
        self.outbox.tell_worker(ToWorker::Start(start));
    }

    fn refuse(&mut self, claim: u64) {
        self.open.remove(&claim);
        self.outbox.tell_worker(ToWorker::Refused(claim));
    }

    /// Gives back a grant of which the worker has not been told.
    fn hand_back(&mut self, claim: u64, ending: wire::Ending, cause: &str) {
        let outcome =
            wire::Outcome { ending: ending.into(), error: cause.into(), ..<_>::default() };
        self.outbox.report(0, claim, wire::report::Kind::Outcome(outcome));
        self.refuse(claim);
    }

    fn take_lock_answer(&mut self, answer: LockAnswer) {
        let mut listed = self.named_locks.iter().flatten();
        match listed.find(|lock| lock.id == answer.id && lock.fencing_token == 0) {
            None => {}
            Some(_) if answer.fencing_token == 0 => self.outbox.tell_worker(ToWorker::Lock(answer)),
            Some(lock) => self.locks.want(lock.id, lock.claim, &lock.name, Purpose::Answer(answer)),
        }
    }

    /// A task goes back to the leader, to wait without a slot. A handler has to wait where it is.
    fn lock_failed(&mut self, id: u64, cause: &str) {
        if self.locks.give_up_start(id) {
            self.hand_back(id, wire::Ending::LockBusy, cause);
        }
        if let Some(name) = self.locks.not_taken(id) {
            let warning = format!("lock {name} could not be taken in etcd, so far: {cause}");
            self.outbox.tell_worker(ToWorker::Warning(warning));
        }
    }

    fn take_ack(&mut self, now: i64, ack: &HeartbeatAck) {
        while let Some((beat, started)) = self.unacked.pop_front_if(|(beat, _)| beat.id <= ack.id) {
            if beat.id == ack.id {
                let ended = ack.ended.iter().filter(|claim| started.contains(claim));
                ended.for_each(|claim| self.outbox.stop(*claim, Ending::Lost));
                self.acknowledge(now, beat, false);
            }
        }
    }

    fn take_renewal(&mut self, now: i64, result: Result<Vec<LockKey>, String>) {
        let Some(beat) = self.lease.end_renewal(result.is_ok()) else { return };
        match result {
            Ok(keys) => {
                let lost = self.locks.end_check(&keys);
                lost.into_iter().for_each(|claim| self.outbox.stop(claim, Ending::Lost));
                self.acknowledge(now, beat, true);
                self.locks.take_wanted(&mut self.outbox, true);
            }
            Err(cause) => {
                self.locks.wanted().into_iter().for_each(|id| self.lock_failed(id, &cause))
            }
        }
    }

    fn acknowledge(&mut self, now: i64, beat: Heard, locks: bool) {
        if now - self.alive >= SAFE_SILENCE {
            for claim in self.open.values_mut() {
                claim.longest_silence = claim.longest_silence.max(now - self.alive.max(claim.made));
            }
        }
        self.alive = self.alive.max(beat.at);
        self.outbox.tell_worker(ToWorker::Ack(Ack { heartbeat: beat.id, locks }));
    }
}
