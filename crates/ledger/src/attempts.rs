//! Granted claims, from the grant to the report.

use std::collections::BTreeMap;

use duely_proto::RunId;
use duely_proto::direct::{StepNews, StepReport};
use duely_proto::wire::{Accepted, AttemptRef, Ending, Grant, Outcome, Report, report};

use crate::Effect;
use crate::liveness::Liveness;
use crate::reports::Reports;
use crate::step_reports::StepReports;

#[derive(Debug)]
enum Stage {
    Locking(Box<Grant>),
    Running,
    /// An asynchronous HTTP job runs elsewhere, under this worker's lock.
    Holding {
        started_us: i64,
    },
}

/// How far the etcd key of a grant's lock has come, when the grant arrives.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Key {
    Untried,
    Taking,
    Held,
}

#[derive(Debug)]
struct Attempt {
    attempt: Option<AttemptRef>,
    stage: Stage,
    fast: bool,
    lost_after: i64,
    locked: bool,
    /// The first reason to stop.
    stop: Option<Ending>,
    fenced: bool,
    /// The leader has ended it already, so it is neither listed nor reported.
    forgotten: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Attempts {
    /// Each of these holds a slot.
    active: BTreeMap<u64, Attempt>,
    fast: usize,
    /// The report waits for the lock's release, so that the next holder finds it free.
    unlocking: BTreeMap<u64, Option<Report>>,
    pub reports: Reports,
    pub steps: StepReports,
    pub effects: Vec<Effect>,
}

pub(crate) fn unstarted(ending: Ending, error: &str) -> Outcome {
    Outcome { ending: ending.into(), error: error.into(), ..Outcome::default() }
}

/// Who a lock's key says that it is for.
pub(crate) fn holder(run: u64, job: &str, fencing_token: u64) -> String {
    format!("{} of {job}, token {fencing_token}", RunId(run))
}

impl Attempts {
    /// The slots held: in all, and of those kept for the fast lane.
    pub fn slots(&self) -> (usize, usize) {
        (self.active.len(), self.fast)
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_empty() && self.unlocking.is_empty()
    }

    pub fn is_running(&self, claim: u64) -> bool {
        self.active.contains_key(&claim)
    }

    pub fn listed(&self) -> impl Iterator<Item = u64> {
        let active = self.active.iter().filter(|(_, attempt)| !attempt.forgotten);
        let unlocking = self.unlocking.iter().filter(|(_, report)| report.is_some());
        let reported = self.steps.held().chain(self.reports.claims());
        active.map(|(id, _)| *id).chain(unlocking.map(|(id, _)| *id)).chain(reported)
    }

    /// How many ended attempts the leader has not confirmed.
    pub fn unconfirmed(&self) -> usize {
        self.steps.held().len() + self.reports.len()
    }

    pub fn report_step(&mut self, claim: u64, report: StepReport) {
        if self.active.get(&claim).is_some_and(|attempt| !attempt.forgotten) {
            self.steps.add(claim, report);
        }
    }

    pub fn step_news(&mut self, StepNews { claim, step }: StepNews) {
        if let Some(record) = step.filter(|_| self.is_running(claim)) {
            self.effects.push(Effect::Step { claim, record });
        }
    }

    pub fn step_committed(&mut self, now: i64, id: u64) {
        if let Some((claim, outcome)) = self.steps.committed(id) {
            self.reports.add(now, claim, outcome);
        }
    }

    /// Reports the outcomes that waited for steps which no link will now deliver.
    pub fn release_outcomes(&mut self, now: i64) {
        for claim in self.steps.held().collect::<Vec<_>>() {
            if let Some(outcome) = self.steps.abandon(claim) {
                self.reports.add(now, claim, outcome);
            }
        }
    }

    /// Fails the attempts that wait for a step's answer, which this leader will never give.
    pub fn fail_steps(&mut self, now: i64) {
        self.release_outcomes(now);
        for claim in self.steps.claims() {
            self.steps.abandon(claim);
            self.stop(now, claim, Ending::Failed);
        }
    }

    fn report_end(&mut self, now: i64, claim: u64, report: Report) {
        if self.steps.has(claim) {
            self.steps.hold(claim, report);
        } else {
            self.reports.add(now, claim, report);
        }
    }

    /// Reports a grant that will not start.
    pub fn decline(&mut self, now: i64, grant: Grant, outcome: Outcome) {
        let kind = Some(report::Kind::Outcome(outcome));
        self.reports.add(now, grant.claim, Report { attempt: grant.attempt, kind });
    }

    pub fn admit(&mut self, grant: Grant, fast: bool, key: Key) {
        let (claim, attempt) = (grant.claim, grant.attempt.clone());
        let (lost_after, locked) = (grant.lost_after_us, !grant.lock.is_empty());
        if locked && key == Key::Untried {
            let run = attempt.as_ref().map_or(0, |attempt| attempt.run);
            let holder = holder(run, &grant.job, grant.fencing_token);
            self.effects.push(Effect::Lock { claim, key: grant.lock.clone(), holder });
        }
        let stage = if locked && key != Key::Held {
            Stage::Locking(Box::new(grant))
        } else {
            self.effects.push(Effect::Start(Box::new(grant)));
            Stage::Running
        };
        self.fast += usize::from(fast);
        let (stop, fenced, forgotten) = (None, false, false);
        let attempt = Attempt { attempt, stage, fast, lost_after, locked, stop, fenced, forgotten };
        self.active.insert(claim, attempt);
    }

    pub fn locked(&mut self, now: i64, claim: u64, result: Result<(), String>) {
        let Some(attempt) = self.active.get_mut(&claim) else { return };
        if !matches!(attempt.stage, Stage::Locking(_)) {
            return;
        }
        let outcome = match (attempt.stop, result) {
            (Some(Ending::Killed), _) => unstarted(Ending::Killed, ""),
            (_, Err(why)) => unstarted(Ending::LockBusy, &why),
            (Some(_), Ok(())) => unstarted(Ending::HandedBack, "stopped before its start"),
            (None, Ok(())) => {
                if let Stage::Locking(grant) = std::mem::replace(&mut attempt.stage, Stage::Running)
                {
                    self.effects.push(Effect::Start(grant));
                }
                return;
            }
        };
        self.end(now, claim, report::Kind::Outcome(outcome));
    }

    pub fn accepted(&mut self, now: i64, claim: u64, started_us: i64) {
        let Some(attempt) = self.active.get_mut(&claim) else { return };
        let kind = report::Kind::Accepted(Accepted { started_us });
        if !attempt.locked {
            return self.end(now, claim, kind);
        }
        attempt.stage = Stage::Holding { started_us };
        match attempt.stop {
            Some(ending) => self.stop(now, claim, ending),
            None => {
                let report = Report { attempt: attempt.attempt.clone(), kind: Some(kind) };
                self.reports.add(now, claim, report);
            }
        }
    }

    /// Frees the slot, then the lock, and then reports.
    pub fn end(&mut self, now: i64, claim: u64, kind: report::Kind) {
        let Some(attempt) = self.active.remove(&claim) else { return };
        self.fast -= usize::from(attempt.fast);
        let report = Report { attempt: attempt.attempt, kind: Some(kind) };
        let report = (!attempt.forgotten).then_some(report);
        if attempt.locked {
            self.effects.push(Effect::Unlock { claim });
            self.unlocking.insert(claim, report);
        } else if let Some(report) = report {
            self.report_end(now, claim, report);
        }
    }

    pub fn unlocked(&mut self, now: i64, claim: u64) {
        if let Some(Some(report)) = self.unlocking.remove(&claim) {
            self.report_end(now, claim, report);
        }
    }

    pub fn stop(&mut self, now: i64, claim: u64, ending: Ending) {
        let Some(attempt) = self.active.get_mut(&claim) else { return };
        let news = attempt.stop.is_none() || (ending == Ending::Lost && !attempt.fenced);
        attempt.fenced |= ending == Ending::Lost;
        let first = *attempt.stop.get_or_insert(ending);
        match attempt.stage {
            Stage::Running if news => self.effects.push(Effect::Stop { claim, ending }),
            Stage::Running | Stage::Locking(_) => {}
            Stage::Holding { started_us } => {
                let outcome = Outcome { started_us, ..unstarted(first, "") };
                self.end(now, claim, report::Kind::Outcome(outcome));
            }
        }
    }

    pub fn stop_all(&mut self, now: i64, ending: Ending) {
        for claim in self.active.keys().copied().collect::<Vec<_>>() {
            self.stop(now, claim, ending);
        }
    }

    /// The leader has no running attempt for this claim, and may have replaced it.
    pub fn forget(&mut self, now: i64, claim: u64) {
        self.reports.confirm(claim);
        self.steps.abandon(claim);
        if let Some(report) = self.unlocking.get_mut(&claim) {
            *report = None;
        }
        if let Some(attempt) = self.active.get_mut(&claim) {
            attempt.forgotten = true;
            self.stop(now, claim, Ending::Killed);
        }
    }

    fn deadlines(&self, liveness: Liveness) -> impl Iterator<Item = (u64, i64)> {
        let unfenced = self.active.iter().filter(|(_, attempt)| !attempt.fenced);
        unfenced
            .map(move |(id, attempt)| (*id, liveness.deadline(attempt.lost_after, attempt.locked)))
    }

    pub fn next_deadline(&self, liveness: Liveness) -> Option<i64> {
        self.deadlines(liveness).map(|(_, deadline)| deadline).min()
    }

    /// Stops whatever the signs of life no longer cover.
    pub fn fence(&mut self, now: i64, liveness: Liveness) {
        let overdue: Vec<_> = self.deadlines(liveness).filter(|(_, at)| *at <= now).collect();
        for (claim, _) in overdue {
            self.stop(now, claim, Ending::Lost);
        }
    }
}
