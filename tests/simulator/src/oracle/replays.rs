//! What handlers ran and were given at their steps, checked against the journal and each other.
//!
//! Only an attempt that the journal has as running is judged. One that it has ended can do nothing
//! that counts, and `ended-means-stopped` says when its handler may still be there.

use duely_proto::RunId;
use duely_proto::direct::{StepRecord, StepReport};
use duely_proto::time::MILLI;
use duely_proto::v1::StepState;

use super::steps::Step;
use super::{Oracle, Secret};

const SHORT_LINGER: i64 = 10 * MILLI;
const LONG_LINGER: i64 = 50 * MILLI;

/// How a call returned.
pub enum Given {
    Value(StepRecord),
    Error(StepRecord),
    Cancellation,
}

/// The same, as the handler sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Value {
        value: String,
        winner: String,
    },
    /// From a call that only starts a child: its run's id.
    Started(String),
    Error(StepState, String),
    Cancellation,
}

fn step_of<'a>(oracle: &'a Oracle, secret: Secret, name: &str) -> Option<&'a Step> {
    let attempt = &oracle.attempts[&secret];
    oracle.runs[&attempt.run].steps.named(attempt.task, name)
}

pub fn function_runs(oracle: &mut Oracle, secret: Secret, name: &str) {
    oracle.count("step functions run");
    let step = step_of(oracle, secret, name).filter(|_| oracle.open.contains(&secret));
    check!(
        step.is_none_or(|it| matches!(it.stored.state(), StepState::Queued | StepState::Cancelled)),
        "step-once",
        "the function of {step:?} runs again in r-{}",
        oracle.attempts[&secret].run
    );
}

pub fn reported(oracle: &mut Oracle, secret: Secret, report: &StepReport) {
    let attempt = oracle.attempts.get_mut(&secret).expect("it was granted");
    attempt.step_reports.insert((report.name.clone(), report.revision), report.clone());
}

/// A handler that holds a lock or a permit gives it up almost as soon as it waits.
pub fn check_linger(oracle: &Oracle, secret: Secret, record: &StepRecord) {
    let attempt = &oracle.attempts[&secret];
    let most = if attempt.has_gates() { SHORT_LINGER } else { LONG_LINGER };
    check!(record.linger_us <= most, "wait-holds-nothing", "{attempt:?} is told {record:?}");
}

pub fn given(oracle: &mut Oracle, secret: Secret, name: &str, only_starts: bool, given: Given) {
    if !oracle.open.contains(&secret) {
        return;
    }
    let run = oracle.attempts[&secret].run;
    let seen = match given {
        Given::Value(record) | Given::Error(record) if record.error.contains("every master") => {
            return oracle.count("steps refused until the masters are listed");
        }
        Given::Value(record) if only_starts => Seen::Started(record.child),
        Given::Value(StepRecord { value, value_reference, winner, .. }) => {
            if !value_reference.is_empty() {
                oracle.count("step values read from bodies");
            }
            Seen::Value { value: oracle.bodies.received(run, &value, &value_reference), winner }
        }
        Given::Error(record) => Seen::Error(record.state(), record.error),
        Given::Cancellation => Seen::Cancellation,
    };
    let Some(Step { stored, .. }) = step_of(oracle, secret, name) else {
        panic!("[replay-is-same] r-{run} is given {seen:?} for {name}, which is not on record");
    };
    let is_recorded = match &seen {
        Seen::Value { value, winner } => {
            stored.state() == StepState::Succeeded
                && *value == oracle.bodies.expand(run, &stored.value)
                && stored.wait.iter().all(|wait| wait.winner == *winner)
        }
        Seen::Started(child) => RunId::parse(child).map_or(0, |id| id.0) == stored.child,
        Seen::Error(state, error) => (*state, error) == (stored.state(), &stored.error),
        Seen::Cancellation => stored.state() == StepState::Cancelled && oracle.runs[&run].undoing,
    };
    check!(is_recorded, "replay-is-same", "r-{run} is given {seen:?} for {stored:?}");

    let (number, steps) = (stored.number, &mut oracle.unfinished_run(run).steps);
    match steps.get_mut(number).seen.insert(only_starts, seen.clone()) {
        Some(earlier) => {
            check!(earlier == seen, "replay-is-same", "r-{run} {name}: {earlier:?}, then {seen:?}");
            oracle.count("steps replayed");
        }
        None if seen == Seen::Cancellation => oracle.count("cancellations given to handlers"),
        None => {}
    }
}
