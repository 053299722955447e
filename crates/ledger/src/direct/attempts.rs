//! Started claims and their locks, until the report that ends each.

use std::collections::BTreeMap;

use duely_proto::direct::{
    Ending, Lock, LockAnswer, Log, Outcome, Progress, Start, StepNews, report,
};
use duely_proto::time::SECOND;

use super::DirectEffect;
use super::liveness::{DirectLiveness, MaxSilence};
use super::logs::Logs;
use super::outbox::Outbox;

/// How long an outcome waits for the rest of its log on a stream that is slow to take it.
const LOG_WAIT: i64 = SECOND;

#[derive(Debug)]
struct ListedLock {
    /// `None` for the job's own.
    handle: Option<u64>,
    lock: Lock,
}

#[derive(Debug)]
struct Attempt {
    fast: bool,
    max_silence: MaxSilence,
    locks: Vec<ListedLock>,
    progress: Option<Progress>,
    /// When an asynchronous HTTP job started that now runs elsewhere, under this worker's lock.
    accepted: Option<i64>,
    /// The first reason to stop.
    stop: Option<Ending>,
    fenced: bool,
    log_cut: bool,
}

impl Attempt {
    fn holds_lock(&self) -> bool {
        self.locks.iter().any(|listed| listed.lock.fencing_token != 0)
    }

    fn deadline(&self, liveness: DirectLiveness) -> i64 {
        if self.fenced { i64::MAX } else { self.max_silence.deadline(liveness, self.holds_lock()) }
    }
}

/// An attempt whose handler has ended, and whose log has still to go out.
#[derive(Debug)]
struct Ended {
    fast: bool,
    kind: report::Kind,
    /// Set once there is a stream for the log.
    report_by: Option<i64>,
}

#[derive(Debug)]
pub(super) struct Attempts {
    running: BTreeMap<u64, Attempt>,
    ended: BTreeMap<u64, Ended>,
    /// How many of both hold a slot of the fast lane.
    fast: usize,
    /// The claim of each lock that has had no answer.
    waiting_locks: BTreeMap<u64, u64>,
    pub logs: Logs,
    pub outbox: Outbox,
    pub effects: Vec<DirectEffect>,
}

impl Attempts {
    pub fn new(log_buffer: usize) -> Attempts {
        Attempts {
            running: BTreeMap::new(),
            ended: BTreeMap::new(),
            fast: 0,
            waiting_locks: BTreeMap::new(),
            logs: Logs::new(log_buffer),
            outbox: Outbox::default(),
            effects: Vec::new(),
        }
    }

    /// The slots held: in all, and of those kept for the fast lane.
    pub fn slots(&self) -> (usize, usize) {
        (self.running.len() + self.ended.len(), self.fast)
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// How many reports are not committed, with those that are not made yet.
    pub fn uncommitted(&self) -> usize {
        self.ended.len() + self.outbox.uncommitted()
    }

    /// Every claim from its start until its end is committed, in order.
    pub fn started(&self) -> Vec<u64> {
        let held = self.running.keys().chain(self.ended.keys()).copied();
        let mut claims: Vec<u64> = held.chain(self.outbox.ended_claims()).collect();
        claims.sort_unstable();
        claims
    }

    pub fn locks(&self) -> Vec<Lock> {
        let listed = self.running.values().flat_map(|attempt| &attempt.locks);
        listed.map(|listed| listed.lock.clone()).collect()
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.running.values().filter_map(|attempt| attempt.progress.clone()).collect()
    }

    pub fn start(&mut self, start: Start, fast: bool) {
        let Start { claim, fencing_token, .. } = start;
        let own_lock = (!start.lock.is_empty()).then(|| ListedLock {
            handle: None,
            lock: Lock { id: claim, claim, name: start.lock.clone(), fencing_token },
        });
        let attempt = Attempt {
            fast,
            max_silence: MaxSilence::of(&start),
            locks: own_lock.into_iter().collect(),
            progress: None,
            accepted: None,
            stop: None,
            fenced: false,
            log_cut: false,
        };
        self.fast += usize::from(fast);
        self.running.insert(claim, attempt);
        self.effects.push(DirectEffect::Start(Box::new(start)));
    }

    pub fn report(&mut self, claim: u64, kind: report::Kind) {
        if self.running.contains_key(&claim) {
            self.outbox.report(claim, kind);
        }
    }

    pub fn committed(&mut self, id: u64) {
        if let Some(report) = self.outbox.forget(id)
            && matches!(report.kind, Some(report::Kind::Items(_)))
            && self.running.contains_key(&report.claim)
        {
            self.effects.push(DirectEffect::ItemsCommitted { claim: report.claim });
        }
    }

    pub fn step_news(&mut self, StepNews { claim, step }: StepNews) {
        if let Some(record) = step.filter(|_| self.running.contains_key(&claim)) {
            self.effects.push(DirectEffect::Step { claim, record });
        }
    }

    pub fn set_progress(&mut self, progress: Progress) {
        if let Some(attempt) = self.running.get_mut(&progress.claim) {
            attempt.progress = Some(progress);
        }
    }

    pub fn log(&mut self, claim: u64, piece: Log) {
        if let Some(attempt) = self.running.get_mut(&claim) {
            attempt.log_cut |= !self.logs.add(claim, piece);
        }
    }

    pub fn accepted(&mut self, claim: u64, started_us: i64) {
        let Some(attempt) = self.running.get_mut(&claim) else { return };
        let kind = report::Kind::AcceptedUs(started_us);
        if !attempt.holds_lock() {
            return self.end(claim, kind);
        }
        attempt.accepted = Some(started_us);
        match attempt.stop {
            Some(ending) => self.stop(claim, ending),
            None => self.report(claim, kind),
        }
    }

    pub fn end(&mut self, claim: u64, mut kind: report::Kind) {
        let Some(attempt) = self.running.remove(&claim) else { return };
        for listed in &attempt.locks {
            self.waiting_locks.remove(&listed.lock.id);
        }
        if let report::Kind::Outcome(outcome) = &mut kind {
            outcome.log_cut |= attempt.log_cut;
        }
        if self.logs.has(claim) {
            self.ended.insert(claim, Ended { fast: attempt.fast, kind, report_by: None });
        } else {
            self.fast -= usize::from(attempt.fast);
            self.outbox.report_end(claim, kind);
        }
    }

    /// Sends logs, and then the outcomes that waited for them. Call it only on a welcomed stream.
    pub fn send_logs(&mut self, now: i64) {
        self.logs.send(self.ended.keys().copied(), &mut self.outbox);
        let is_due = |claim: &u64, ended: &mut Ended| {
            !self.logs.has(*claim) || now >= *ended.report_by.get_or_insert(now + LOG_WAIT)
        };
        for (claim, ended) in self.ended.extract_if(.., is_due) {
            self.fast -= usize::from(ended.fast);
            self.outbox.report_end(claim, ended.kind);
        }
    }

    /// When an outcome stops waiting for its log.
    pub fn next_report(&self) -> i64 {
        self.ended.values().filter_map(|ended| ended.report_by).min().unwrap_or(i64::MAX)
    }

    pub fn stream_ended(&mut self) {
        self.outbox.stream_ended();
        self.logs.taken();
        self.ended.values_mut().for_each(|ended| ended.report_by = None);
    }

    /// Whether the list of locks has changed.
    pub fn lock(&mut self, claim: u64, handle: u64, name: String) -> bool {
        let Some(attempt) = self.running.get_mut(&claim) else { return false };
        let lock = Lock { id: self.outbox.next_id(), claim, name, fencing_token: 0 };
        self.waiting_locks.insert(lock.id, claim);
        attempt.locks.push(ListedLock { handle: Some(handle), lock });
        true
    }

    /// Whether the list of locks has changed.
    pub fn unlock(&mut self, claim: u64, handle: u64) -> bool {
        let Some(attempt) = self.running.get_mut(&claim) else { return false };
        let released = attempt.locks.extract_if(.., |it| it.handle == Some(handle)).next();
        released.inspect(|listed| _ = self.waiting_locks.remove(&listed.lock.id)).is_some()
    }

    /// Returns the attempt's deadline, which a lock may have brought forward.
    pub fn lock_answered(
        &mut self,
        now: i64,
        answer: LockAnswer,
        liveness: DirectLiveness,
    ) -> Option<i64> {
        let claim = self.waiting_locks.remove(&answer.id)?;
        let attempt = self.running.get_mut(&claim)?;
        let index = attempt.locks.iter().position(|listed| listed.lock.id == answer.id)?;
        let handle = attempt.locks[index].handle?;
        if answer.fencing_token == 0 {
            attempt.locks.remove(index);
            self.effects.push(DirectEffect::Locked { claim, handle, result: Err(answer.error) });
            return None;
        }
        attempt.locks[index].lock.fencing_token = answer.fencing_token;
        let deadline = attempt.deadline(liveness);
        // A handler must not enter a lock that is in doubt already. It is stopped instead.
        if now < deadline && !attempt.fenced {
            let result = Ok(answer.fencing_token);
            self.effects.push(DirectEffect::Locked { claim, handle, result });
        }
        Some(deadline)
    }

    pub fn stop(&mut self, claim: u64, ending: Ending) {
        let Some(attempt) = self.running.get_mut(&claim) else { return };
        let news = attempt.stop.is_none() || (ending == Ending::Lost && !attempt.fenced);
        attempt.fenced |= ending == Ending::Lost;
        let first = *attempt.stop.get_or_insert(ending);
        if let Some(started_us) = attempt.accepted {
            let outcome = Outcome { ending: first.into(), started_us, ..Outcome::default() };
            self.end(claim, report::Kind::Outcome(outcome));
        } else if news {
            self.effects.push(DirectEffect::Stop { claim, ending });
        }
    }

    pub fn stop_all(&mut self, ending: Ending) {
        for claim in self.running.keys().copied().collect::<Vec<_>>() {
            self.stop(claim, ending);
        }
    }

    /// Stops whatever the acks no longer cover, and returns the next deadline.
    pub fn fence(&mut self, now: i64, liveness: DirectLiveness) -> i64 {
        let overdue = self.running.iter().filter(|(_, attempt)| attempt.deadline(liveness) <= now);
        for claim in overdue.map(|(claim, _)| *claim).collect::<Vec<_>>() {
            self.stop(claim, Ending::Lost);
        }
        self.running.values().map(|attempt| attempt.deadline(liveness)).min().unwrap_or(i64::MAX)
    }
}
