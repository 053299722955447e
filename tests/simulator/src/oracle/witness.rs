//! What handlers really did, held against the journal.

use duely_proto::store::TaskSettled;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::AttemptState;
use duely_proto::wire::{Ending, Grant, Outcome, Report, report};
use duely_proto::{TaskId, log_id};

use super::attempts::Attempt;
use super::{Oracle, Secret, secret_of};
use crate::handlers::result;
use crate::world::Pid;

/// How long after its thaw a worker may take to stop what it should no longer run.
const THAW: i64 = 150 * MILLI;
/// A wipe frees locks and roster keys before their leases end. A worker that cannot reach etcd
/// then goes on for its lease's length or its `lost_after`, which is at most this.
const WIPE: i64 = 8 * SECOND;

impl Oracle {
    pub fn frozen(&mut self, pid: Pid, until: i64) {
        self.frozen.insert(pid, until);
    }

    pub fn etcd_wiped(&mut self) {
        self.wiped_at = Some(self.now);
        self.outside.clear();
    }

    fn is_just_wiped(&self) -> bool {
        self.wiped_at.is_some_and(|at| self.now < at + WIPE)
    }

    /// The two stated exceptions, in which a handler can outlast its right to run.
    fn is_excused(&self, attempt: &Attempt) -> bool {
        let thaws = self.frozen.get(&(attempt.worker as Pid));
        thaws.is_some_and(|at| self.now < at + THAW) || self.is_just_wiped()
    }

    fn check_lock_is_free(&self, lock: &str) {
        let mut working = self.working.iter().map(|secret| &self.attempts[secret]);
        let holder = working.find(|other| other.lock == lock && !self.is_excused(other));
        check!(
            holder.is_none(),
            "lock-excludes",
            "{lock} is taken while {holder:?} works under it"
        );
    }

    pub fn locked_outside(&mut self, lock: &str, until: i64) {
        self.check_lock_is_free(lock);
        self.outside.insert(lock.into(), until);
    }

    /// A master lets a grant go, while its clock shows `wall`.
    pub fn grant_sent(&mut self, pid: Pid, wall: i64, grant: &Grant) {
        let secret = secret_of(&grant.attempt.clone().unwrap_or_default().secret);
        let Some(attempt) = self.attempts.get(&secret) else {
            panic!("[start-is-committed] the journal has no start for {grant:?}");
        };
        // A clock that has stepped back may have shown the time already.
        let wall = if self.stepped.contains(&pid) { self.latest_wall } else { wall };
        check!(wall >= attempt.granted, "never-early", "{attempt:?} is let go at {wall}");
        if (attempt.granted, wall) == (grant.due_us, grant.due_us) {
            self.count("grants held until their instant");
        }
    }

    pub fn handler_started(&mut self, pid: Pid, grant: &Grant) {
        let named = grant.attempt.clone().unwrap_or_default();
        let secret = secret_of(&named.secret);
        let Some(attempt) = self.attempts.get(&secret) else {
            panic!("[start-is-committed] the journal has no start for {grant:?}");
        };
        let granted = (named.run, named.task, pid as u64, grant.number, &grant.lock);
        let journalled = (attempt.run, attempt.task, attempt.worker, attempt.number, &attempt.lock);
        check!(granted == journalled, "start-is-committed", "{grant:?} is not {attempt:?}");
        check!(!attempt.started, "attempt-once", "{attempt:?} starts twice");
        let is_current = attempt.recorded.is_none() || attempt.overruled;
        check!(
            is_current || self.is_just_wiped(),
            "attempt-once",
            "{attempt:?} starts after its end"
        );
        let is_given_state = grant.state.as_ref().is_none_or(|state| *state == attempt.job_state);
        check!(
            is_given_state || attempt.overruled || self.jobs[&attempt.job].deleted,
            "true-outcome",
            "{attempt:?} gets state {:?}",
            grant.state
        );
        self.check_items(attempt, grant);
        if !attempt.lock.is_empty() {
            let (lock, token) = (&attempt.lock, grant.fencing_token);
            self.check_lock_is_free(lock);
            let is_outside = self.outside.get(lock).is_some_and(|until| self.now < *until);
            check!(
                !is_outside || self.is_just_wiped(),
                "lock-excludes",
                "another program holds {lock}"
            );
            let seen = self.tokens_seen.entry(lock.clone()).or_default();
            check!(
                token > *seen || attempt.recorded.is_some(),
                "tokens-rise",
                "{lock}: {token} after {seen}"
            );
            *seen = token.max(*seen);
        }
        self.count("handlers started");
        self.working.insert(secret);
        self.attempt(secret).started = true;
    }

    fn check_items(&self, attempt: &Attempt, grant: &Grant) {
        let (Some(range), task) = (grant.items, TaskId(attempt.task)) else { return };
        let run = &self.runs[&attempt.run];
        let split = run.stages[&task.stage()].split.expect("a map follows its split");
        let (batch, items) = (run.fanout(task.stage()).batch.max(1), self.attempts[&split].items);
        let first = task.index() * batch;
        check!(
            (range.list, range.first, range.count)
                == (log_id(&split.to_be_bytes()), first, batch.min(items - first)),
            "items-once",
            "{attempt:?} is given {range:?}"
        );
    }

    fn attempt(&mut self, secret: Secret) -> &mut Attempt {
        self.attempts.get_mut(&secret).expect("it was granted")
    }

    pub fn handler_died(&mut self, secret: Secret) {
        self.working.remove(&secret);
    }

    pub fn handler_accepted(&mut self, secret: Secret) {
        self.working.remove(&secret);
        self.attempt(secret).accepted = true;
    }

    pub fn handler_ended(&mut self, secret: Secret, outcome: &Outcome, safe_until: i64) {
        self.working.remove(&secret);
        let attempt = self.attempt(secret);
        (attempt.ending, attempt.safe_until) = (Some(outcome.ending()), safe_until);
        (attempt.no_retry, attempt.items) = (outcome.no_retry, outcome.items);
    }

    /// A report has reached `results`.
    pub fn reported(&mut self, report: &Report) {
        if let (Some(named), Some(report::Kind::Outcome(_))) = (&report.attempt, &report.kind) {
            let now = self.now;
            let attempt = self.attempt(secret_of(&named.secret));
            attempt.reported_in_time |= now < attempt.safe_until;
        }
    }

    /// The journal says how an attempt ended.
    pub(super) fn attempt_ended(&mut self, secret: Secret, event: &TaskSettled, overruled: bool) {
        let state =
            event.attempt.as_ref().map_or(AttemptState::Unspecified, |record| record.state());
        let attempt = self.attempt(secret);
        (attempt.recorded, attempt.overruled) = (Some(state), overruled);
        let attempt = &self.attempts[&secret];
        check!(
            !self.working.contains(&secret) || overruled || self.is_excused(attempt),
            "ended-means-stopped",
            "{attempt:?} is recorded as ended while its handler runs"
        );
        let is_true = |ending| attempt.ending == Some(ending) || attempt.accepted;
        let holds = match state {
            AttemptState::Unspecified => !attempt.started,
            AttemptState::Succeeded => {
                let recorded = event.attempt.as_ref().map(|record| &record.result);
                is_true(Ending::Succeeded) && recorded == Some(&result(secret))
            }
            AttemptState::Failed => is_true(Ending::Failed),
            AttemptState::TimedOut => is_true(Ending::TimedOut),
            AttemptState::Stalled => is_true(Ending::Stalled),
            AttemptState::Interrupted => is_true(Ending::Interrupted),
            AttemptState::Cancelled => self.runs[&attempt.run].stopping || overruled,
            AttemptState::Lost | AttemptState::Running => state == AttemptState::Lost,
        };
        check!(holds, "true-outcome", "{attempt:?} is recorded as {event:?}");
        if state == AttemptState::Lost {
            let had_finished = attempt.reported_in_time && attempt.ending != Some(Ending::Lost);
            check!(
                !had_finished || self.is_just_wiped(),
                "finished-is-not-lost",
                "{attempt:?} is declared lost, though its outcome was on `results`"
            );
            self.count("attempts lost");
        } else if state == AttemptState::Unspecified {
            self.count("grants handed back");
        }
    }
}
