//! What handlers really did, checked against the journal.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::TaskSettled;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::AttemptState;
use duely_proto::wire::{Ending, Grant, Outcome, Phase, Report, report};
use duely_proto::{TaskId, log_id};

use super::attempts::Attempt;
use super::{Oracle, Secret, locks, secret_of};
use crate::handlers::result;
use crate::world::Pid;

/// How long after its thaw a worker may take to stop what it should no longer run.
const THAW: i64 = 150 * MILLI;
/// A wipe frees locks and roster keys before their leases end. A worker that cannot reach etcd
/// then goes on for its lease's length or its `lost_after`, which is at most this.
const WIPE: i64 = 8 * SECOND;

/// Which handlers are really running, and the faults that excuse one.
#[derive(Default)]
pub struct Handlers {
    pub(super) working: BTreeSet<Secret>,
    /// By lock: the token of the last handler to start, and until when another program holds it.
    pub(super) tokens_seen: BTreeMap<String, u64>,
    pub(super) outside: BTreeMap<String, i64>,
    /// Until when each process is frozen.
    frozen: BTreeMap<Pid, i64>,
    wiped_at: Option<i64>,
}

impl Handlers {
    pub fn frozen(&mut self, pid: Pid, until: i64) {
        self.frozen.insert(pid, until);
    }

    pub fn etcd_wiped(&mut self, now: i64) {
        self.wiped_at = Some(now);
        self.outside.clear();
    }

    pub fn died(&mut self, secret: Secret) {
        self.working.remove(&secret);
    }
}

pub(super) fn is_just_wiped(oracle: &Oracle) -> bool {
    oracle.handlers.wiped_at.is_some_and(|at| oracle.now < at + WIPE)
}

/// The two stated exceptions, in which a handler can outlast its right to run.
pub(super) fn is_excused(oracle: &Oracle, attempt: &Attempt) -> bool {
    let thaws = oracle.handlers.frozen.get(&(attempt.worker as Pid));
    thaws.is_some_and(|at| oracle.now < at + THAW) || is_just_wiped(oracle)
}

/// A master lets a grant go, while its clock shows `wall`.
pub fn grant_sent(oracle: &mut Oracle, pid: Pid, wall: i64, grant: &Grant) {
    let secret = secret_of(&grant.attempt.clone().unwrap_or_default().secret);
    let Some(attempt) = oracle.attempts.get(&secret) else {
        panic!("[start-is-committed] the journal has no start for {grant:?}");
    };
    // A clock that has stepped back may have shown the time already.
    let wall = if oracle.stepped.contains(&pid) { oracle.latest_wall } else { wall };
    check!(wall >= attempt.granted, "never-early", "{attempt:?} is let go at {wall}");
    if (attempt.granted, wall) == (grant.due_us, grant.due_us) {
        let kinds = [
            (true, "grants held until their instant"),
            (!attempt.lock.is_empty(), "grants held with a lock"),
            (!attempt.limit.is_empty(), "grants held with a limit"),
            (attempt.rate_before.is_some(), "grants held under a rate"),
            (grant.shards > 1, "grants of shards held"),
        ];
        kinds.into_iter().filter(|(is, _)| *is).for_each(|(_, kind)| oracle.count(kind));
    }
    attempt_mut(oracle, secret).is_withheld = false;
}

pub fn started(oracle: &mut Oracle, pid: Pid, grant: &Grant) {
    let named = grant.attempt.clone().unwrap_or_default();
    let secret = secret_of(&named.secret);
    let Some(attempt) = oracle.attempts.get(&secret) else {
        panic!("[start-is-committed] the journal has no start for {grant:?}");
    };
    let granted = (named.run, named.task, pid as u64, grant.number, &grant.lock);
    let journalled = (attempt.run, attempt.task, attempt.worker, attempt.number, &attempt.lock);
    check!(granted == journalled, "start-is-committed", "{grant:?} is not {attempt:?}");
    check!(!attempt.started, "attempt-once", "{attempt:?} starts twice");
    let is_current = attempt.recorded.is_none() || attempt.overruled;
    check!(is_current || is_just_wiped(oracle), "attempt-once", "{attempt:?} starts after its end");
    let is_given_state = grant.state.as_ref().is_none_or(|state| *state == attempt.job_state);
    check!(
        is_given_state || attempt.overruled || oracle.jobs.live(attempt.job).is_none(),
        "true-outcome",
        "{attempt:?} gets state {:?}",
        grant.state
    );
    check_items(oracle, attempt, grant);
    let is_cancelled = attempt.undoes || attempt.deletes_pod;
    check!(grant.cancelled == is_cancelled, "undo-once", "{attempt:?} gets {grant:?}");
    check!(grant.adopts == attempt.adopts.is_some(), "pod-once", "{attempt:?} gets {grant:?}");
    if attempt.recorded.is_none() {
        check_input(oracle, attempt, grant);
    }
    if !grant.input_reference.is_empty() {
        oracle.count("inputs read from bodies");
    }
    if !grant.lock.is_empty() {
        locks::check_use(oracle, secret, &grant.lock, grant.fencing_token);
    }
    oracle.count("handlers started");
    oracle.handlers.working.insert(secret);
    attempt_mut(oracle, secret).started = true;
}

fn check_input(oracle: &Oracle, attempt: &Attempt, grant: &Grant) {
    let (run, task) = (&oracle.runs[&attempt.run], TaskId(attempt.task));
    let input = oracle.bodies.received(attempt.run, &grant.input, &grant.input_reference);
    let is_the_runs = matches!(task.phase(), Phase::Main | Phase::Split)
        && run.spec.steps.get(task.stage()).is_none_or(|step| step.after.is_empty());
    check!(!is_the_runs || input == run.input, "body-is-kept", "{attempt:?} gets another input");
}

fn check_items(oracle: &Oracle, attempt: &Attempt, grant: &Grant) {
    let (Some(range), task) = (grant.items, TaskId(attempt.task)) else { return };
    let run = &oracle.runs[&attempt.run];
    let split = run.stages[&task.stage()].split.expect("a map follows its split");
    let (batch, items) = (run.fanout(task.stage()).batch.max(1), oracle.attempts[&split].items);
    let first = task.index() * batch;
    check!(
        (range.list, range.first, range.count)
            == (log_id(&split.to_be_bytes()), first, batch.min(items - first)),
        "items-once",
        "{attempt:?} is given {range:?}"
    );
}

fn attempt_mut(oracle: &mut Oracle, secret: Secret) -> &mut Attempt {
    oracle.attempts.get_mut(&secret).expect("it was granted")
}

pub fn accepted(oracle: &mut Oracle, secret: Secret) {
    oracle.handlers.working.remove(&secret);
    let attempt = attempt_mut(oracle, secret);
    (attempt.accepted, attempt.result) = (true, result(secret));
}

pub fn ended(oracle: &mut Oracle, secret: Secret, outcome: &Outcome, safe_until: i64) {
    oracle.handlers.working.remove(&secret);
    let result = oracle.bodies.meant(&outcome.result, &outcome.result_reference).to_owned();
    let attempt = attempt_mut(oracle, secret);
    (attempt.result, attempt.steps) = (result, outcome.steps.clone());
    (attempt.ending, attempt.safe_until) = (Some(outcome.ending()), safe_until);
    (attempt.no_retry, attempt.items) = (outcome.no_retry, outcome.items);
}

/// A report has reached `results`.
pub fn reported(oracle: &mut Oracle, report: &Report) {
    if let (Some(named), Some(report::Kind::Outcome(_))) = (&report.attempt, &report.kind) {
        let now = oracle.now;
        let attempt = attempt_mut(oracle, secret_of(&named.secret));
        attempt.reported_in_time |= now < attempt.safe_until;
    }
}

/// A direct worker has been told that it can forget an outcome.
pub fn outcome_committed(oracle: &mut Oracle, secret: Secret) {
    let attempt = &oracle.attempts[&secret];
    let is_settled = attempt.recorded.is_some() || attempt.has_left_worker;
    check!(is_settled, "committed-is-recorded", "the journal has no end for {attempt:?}");
    oracle.count("outcomes committed over a link");
}

/// A direct worker stops an attempt as lost, although nothing has kept it from a master.
pub fn check_is_overruled(oracle: &mut Oracle, secret: Secret) {
    let attempt = &oracle.attempts[&secret];
    let has_ended = attempt.overruled || (attempt.accepted && attempt.recorded.is_some());
    check!(has_ended, "outlives-masters", "{attempt:?} is stopped as lost");
}

/// The journal says how an attempt ended.
pub(super) fn check_recorded_end(
    oracle: &mut Oracle,
    secret: Secret,
    event: &TaskSettled,
    overruled: bool,
) {
    let state = event.attempt.as_ref().map_or(AttemptState::Unspecified, |record| record.state());
    let attempt = attempt_mut(oracle, secret);
    (attempt.recorded, attempt.overruled) = (Some(state), overruled);
    let attempt = &oracle.attempts[&secret];
    check!(
        !oracle.handlers.working.contains(&secret) || overruled || is_excused(oracle, attempt),
        "ended-means-stopped",
        "{attempt:?} is recorded as ended while its handler runs"
    );
    let is_true = |ending| attempt.ending == Some(ending) || attempt.accepted;
    let holds = match state {
        AttemptState::Unspecified => !attempt.started,
        AttemptState::Succeeded => {
            let recorded =
                event.attempt.as_ref().map(|it| oracle.bodies.expand(attempt.run, &it.result));
            is_true(Ending::Succeeded) && recorded.as_ref() == Some(&attempt.result)
        }
        AttemptState::Failed => is_true(Ending::Failed),
        AttemptState::TimedOut => {
            let was_stopped = !attempt.started || is_true(Ending::Killed);
            is_true(Ending::TimedOut) || (attempt.is_over_age && was_stopped)
        }
        AttemptState::Stalled => is_true(Ending::Stalled),
        AttemptState::Interrupted => is_true(Ending::Interrupted),
        AttemptState::Suspended => is_true(Ending::Suspended),
        AttemptState::Cancelled => {
            let has_undone =
                attempt.undoes && (is_true(Ending::Killed) || is_true(Ending::Succeeded));
            oracle.runs[&attempt.run].stopping || overruled || has_undone
        }
        AttemptState::Lost | AttemptState::Running => state == AttemptState::Lost,
    };
    check!(holds, "true-outcome", "{attempt:?} is recorded as {event:?}");
    if state == AttemptState::Lost {
        let had_finished = attempt.reported_in_time && attempt.ending != Some(Ending::Lost);
        check!(
            !had_finished || is_just_wiped(oracle),
            "finished-is-not-lost",
            "{attempt:?} is declared lost, though its outcome was on `results`"
        );
        oracle.count("attempts lost");
    } else if state == AttemptState::Unspecified {
        oracle.count("grants handed back");
    } else if state == AttemptState::Suspended {
        let has_gates = attempt.has_gates();
        oracle.count(if has_gates { "attempts suspended at a gate" } else { "attempts suspended" });
    }
}
