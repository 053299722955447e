//! A run that has not succeeded by its deadline is late once, and no other run ever is.

use std::collections::BTreeMap;

use duely_proto::time::Micros;
use duely_proto::v1::{self, RunState, Trigger};

use super::Oracle;

/// By run: its job, and the deadline that it has yet to meet or to miss.
pub type Pending = BTreeMap<u64, (u32, i64)>;

/// The run is new, or collects events.
pub(super) fn due_changed(oracle: &mut Oracle, id: u64) {
    let run = &oracle.runs[&id];
    let is_exempt = run.trigger == Trigger::Backfill || run.extras.rerun || run.extras.late;
    if let Some(span) = run.spec.deadline.filter(|_| !is_exempt) {
        oracle.deadlines.insert(id, (run.job, run.due + span.micros()));
    }
}

/// A new record stands for instants that did not run. They are late by the first of them.
pub(super) fn instants_passed(oracle: &mut Oracle, id: u64, job: u32, record: &v1::Run) {
    let span = oracle.jobs.get(job).and_then(|job| job.spec().deadline);
    let excuses = ["the job was paused", "the namespace was in maintenance"];
    if let Some(span) = span.filter(|_| !excuses.iter().any(|it| record.reason.starts_with(it))) {
        oracle.deadlines.insert(id, (job, record.due.micros() + span.micros()));
    }
}

pub(super) fn run_ended(oracle: &mut Oracle, id: u64, record: &v1::Run) {
    let Some(&(_, deadline)) = oracle.deadlines.get(&id) else { return };
    let is_in_time = record.state() == RunState::Succeeded && record.ended.micros() <= deadline;
    if is_in_time || record.state() == RunState::Cancelled {
        oracle.deadlines.remove(&id);
        oracle.count(if is_in_time { "deadlines met" } else { "deadlines cancelled" });
    }
}

pub(super) fn declared(oracle: &mut Oracle, id: u64) {
    let Some((job, deadline)) = oracle.deadlines.remove(&id) else {
        panic!("[late-once] r-{id} is late, though it has no deadline left to miss");
    };
    check!(deadline < oracle.latest_wall, "late-once", "r-{id} is late before {deadline}");
    // A run that has ended no longer has a version of its own.
    let current = oracle.jobs.live(job).map(|job| job.spec());
    let (spec, what) = match oracle.runs.get_mut(&id) {
        Some(run) if oracle.unfinished.contains(&id) => {
            run.extras.late = true;
            let what = if run.has_begun() { "late while under way" } else { "late before a start" };
            (Some(&run.spec), what)
        }
        Some(_) => (current, "late after their end"),
        None => (current, "late without a run"),
    };
    *oracle.owed.entry(id).or_default() += spec.map_or(0, |spec| spec.on_late.len());
    oracle.quotas.allow_alert(id);
    oracle.count(what);
}

/// A leader has been at work since well before this time on its clock.
pub(super) fn check_none_is_overdue(oracle: &Oracle, until: i64) {
    let overdue = oracle.deadlines.iter().find(|(_, (_, deadline))| *deadline < until);
    check!(overdue.is_none(), "late-once", "at {until}, {overdue:?} has not been found late");
}
