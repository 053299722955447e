//! A run begins only after the runs that it needs have succeeded, and does not wait once they have.

use std::collections::BTreeSet;

use duely_proto::RunId;
use duely_proto::store::NeedMet;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::job_trigger::Source;
use duely_proto::v1::{JobSpec, Need, RerunResponse, Step, Trigger, When};

use super::Oracle;
use super::run::Run;
use super::schedules::jitter_of;
use crate::events::jobs::{ZONE, ZONE_OFFSET};
use crate::world::START_TIME;

const HOUR: i64 = 3_600 * SECOND;
const DAY: i64 = 24 * HOUR;

/// Of a job with branches, so many runs that others lead to go on at once.
const PACE: usize = 100;

/// One need of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    need: Need,
    /// In a rerun: the one run that will do, or 0 for any that is newer than the one that needs it.
    pin: Option<u64>,
}

#[derive(Default)]
pub struct Needs {
    /// What this batch must still meet, because it has a matching success.
    owed: Vec<(u64, Want)>,
    /// The runs of the rerun that is being created.
    rerun: Vec<u64>,
    /// A question to history may be without its answer until this time.
    pub history_lags_until: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Match {
    No,
    /// It depends on what the upstream job's jitter was when the leader looked.
    Perhaps,
    Yes,
}

fn zone_offset(run: &Run) -> i64 {
    let schedule = run.spec.all_schedules().get(run.extras.schedule as usize);
    if schedule.is_some_and(|it| it.timezone == ZONE) { ZONE_OFFSET } else { 0 }
}

fn instant(oracle: &Oracle, run: &Run) -> i64 {
    let jitter = jitter_of(oracle.namespace, &run.spec, run.extras.schedule as usize);
    if run.trigger == Trigger::Schedule { run.due - jitter } else { run.due }
}

fn matches(oracle: &Oracle, run: &Run, need: &Need, upstream: &Run) -> Match {
    let own = instant(oracle, run);
    let period = |time: i64, length: i64| (time + zone_offset(run)).div_euclid(length);
    let is_same = match need.same.as_str() {
        _ if upstream.spec.name != need.job => false,
        "" | "day" => period(own, DAY) == period(upstream.due, DAY),
        "hour" => period(own, HOUR) == period(upstream.due, HOUR),
        "instant" if upstream.due == own => true,
        "instant" => {
            let has_jitter = |spec: &JobSpec| {
                let mut all = 0..spec.all_schedules().len();
                all.any(|index| own + jitter_of(oracle.namespace, spec, index) == upstream.due)
            };
            let versions = || oracle.jobs.versions_named(&need.job);
            let has_stayed = oracle.jobs.live(upstream.job).is_some_and(|job| {
                job.versions.len() == versions().count() && versions().all(has_jitter)
            });
            if !has_stayed && versions().any(has_jitter) {
                return Match::Perhaps;
            }
            has_stayed
        }
        _ => {
            let value = run.params.get("account").or(run.spec.params.get("account"));
            upstream.params.get("account") == value
        }
    };
    if is_same { Match::Yes } else { Match::No }
}

fn meets(oracle: &Oracle, id: u64, want: &Want, upstream: u64) -> Match {
    let Some(other) = oracle.runs.get(&upstream) else { return Match::No };
    match want.pin {
        Some(0) if upstream <= id => Match::No,
        Some(0) | None => matches(oracle, &oracle.runs[&id], &want.need, other),
        Some(pin) if pin == upstream && other.spec.name == want.need.job => Match::Yes,
        Some(_) => Match::No,
    }
}

fn unmet(run: &Run) -> Vec<Want> {
    let wants_of = |(number, need): (u32, &Need)| {
        let pins = run.extras.pinned.iter().filter(|pin| pin.need == number);
        let mut pins = Vec::from_iter(pins.map(|pin| Some(pin.run)));
        pins.extend(pins.is_empty().then_some(None));
        Vec::from_iter(pins.into_iter().map(|pin| Want { need: need.clone(), pin }))
    };
    (0..).zip(&run.spec.needs).flat_map(wants_of).filter(|want| !run.met.contains(want)).collect()
}

/// The runs that have not been activated, each with what it still needs.
fn waiting(oracle: &Oracle) -> impl Iterator<Item = (u64, &Run, Want)> {
    let runs = oracle.unfinished().map(|id| (id, &oracle.runs[&id])).filter(|(_, run)| !run.active);
    runs.flat_map(|(id, run)| unmet(run).into_iter().map(move |want| (id, run, want)))
}

/// The runs that only an operator can end.
pub(super) fn waiting_without_end(oracle: &Oracle) -> BTreeSet<RunId> {
    let endless = waiting(oracle).filter(|(_, run, _)| run.spec.needs_timeout.is_none());
    endless.map(|(id, ..)| RunId(id)).collect()
}

/// In a rerun, no old success stands in for a run that the rerun has made.
pub(super) fn run_created(oracle: &mut Oracle, id: u64) {
    let run = &oracle.runs[&id];
    if !run.extras.rerun || run.trigger != Trigger::Backfill {
        return;
    }
    let wants = unmet(run);
    for need in &run.spec.needs {
        for new in &oracle.needs.rerun {
            let is_pinned = wants.contains(&Want { need: need.clone(), pin: Some(*new) });
            let found = matches(oracle, run, need, &oracle.runs[new]);
            let is_sound = found == Match::Perhaps || is_pinned == (found == Match::Yes);
            check!(is_sound, "needs-first", "r-{id} has {wants:?}, in a rerun with r-{new}");
        }
    }
    oracle.needs.rerun.push(id);
}

pub(super) fn rerun_made(oracle: &mut Oracle) {
    oracle.needs.rerun.clear();
    oracle.count("reruns of a day");
}

/// Each run of a rerun is on record, and is due on the day that was asked for. `day` is 0 for the
/// one on which the simulation began.
pub fn check_plan(oracle: &Oracle, day: i64, is_dry_run: bool, plan: &RerunResponse) {
    for planned in plan.runs.iter().filter(|planned| planned.due.is_some()) {
        let run = RunId::parse(&planned.id).and_then(|id| oracle.runs.get(&id.0));
        let is_as_planned = |run: &Run| {
            (&run.spec.name, run.due) == (&planned.job, planned.due.micros())
                && (run.due + zone_offset(run)) / DAY == START_TIME / DAY + day
        };
        let is_true =
            if is_dry_run { planned.id.is_empty() } else { run.is_some_and(is_as_planned) };
        check!(is_true, "acknowledged-is-kept", "a rerun of day {day} has {planned:?}");
    }
}

pub(super) fn met(oracle: &mut Oracle, NeedMet { run: id, met }: NeedMet) {
    let met = met.expect("the event names a need");
    oracle.unfinished_run(id);
    let run = &oracle.runs[&id];
    let need = run.spec.needs.get(met.need as usize);
    let is_it = |want: &Want| need == Some(&want.need) && want.pin.unwrap_or(0) == met.pinned;
    let want = unmet(run).into_iter().find(is_it).filter(|_| !run.active);
    let want = want.unwrap_or_else(|| panic!("[needs-first] r-{id} does not wait for {met:?}"));
    // History's answer may be on its way while the success is taken back.
    let has_succeeded =
        oracle.runs.get(&met.by).is_some_and(|it| it.succeeded_until >= run.created);
    let is_true = has_succeeded && meets(oracle, id, &want, met.by) != Match::No;
    check!(is_true, "needs-first", "r-{} does not meet {want:?} of r-{id}", met.by);
    let was_owed = oracle.needs.owed.contains(&(id, want.clone()));
    oracle.count(if was_owed { "needs met at once" } else { "needs met later" });
    oracle.count(match (want.pin, want.need.same.as_str()) {
        (Some(_), _) => "needs met within a rerun",
        (_, "instant") => "needs met by instant",
        (_, "" | "day" | "hour") => "needs met by day or hour",
        _ => "needs met by parameter",
    });
    oracle.unfinished_run(id).met.push(want);
}

/// The run opens its first stage ever.
pub(super) fn check_are_met(id: u64, run: &Run) {
    let unmet = unmet(run);
    check!(unmet.is_empty(), "needs-first", "r-{id} begins without {unmet:?}");
}

/// Whether the run has waited for a need as long as it may.
pub(super) fn has_timed_out(oracle: &Oracle, run: &Run) -> bool {
    let since = run.due.max(run.extras.reopened_us);
    let is_over =
        run.spec.needs_timeout.is_some_and(|it| since + it.micros() <= oracle.latest_wall);
    is_over && !run.active && !unmet(run).is_empty()
}

/// Whether a new run of this job may be put off, and so begin to wait for its needs only later.
pub(super) fn may_be_paced(oracle: &Oracle, job: u32, spec: &JobSpec) -> bool {
    let is_branch = |step: &Step| {
        !step.condition.is_empty() || matches!(step.when(), When::Failed | When::Always)
    };
    !spec.needs.is_empty()
        && spec.steps.iter().any(is_branch)
        && oracle.runs.values().filter(|run| run.job == job).count() >= PACE
}

pub(super) fn run_succeeded(oracle: &mut Oracle, upstream: u64) {
    let owed = waiting(oracle).filter(|(id, run, want)| {
        run.found_due_in == Some(oracle.epoch()) && meets(oracle, *id, want, upstream) == Match::Yes
    });
    let owed = Vec::from_iter(owed.map(|(id, _, want)| (id, want)));
    oracle.needs.owed.extend(owed);
}

/// A success meets the needs of the runs that wait for it in the batch that records it.
pub(super) fn check_batch_is_whole(oracle: &mut Oracle) {
    for (id, want) in std::mem::take(&mut oracle.needs.owed) {
        let is_over = oracle.runs[&id].met.contains(&want) || !oracle.unfinished.contains(&id);
        check!(is_over, "needs-end", "r-{id} still waits for {want:?}, which has succeeded");
    }
}

/// A leader has been at work since well before this time on its clock, and so has asked history.
pub(super) fn check_none_waits_in_vain(oracle: &Oracle, until: i64) {
    if oracle.last_commit < oracle.needs.history_lags_until || oracle.quotas.may_slow_runs() {
        return;
    }
    let has_had_time = |run: &Run| run.due < until && run.created < oracle.last_commit - SECOND;
    for (id, _, want) in waiting(oracle).filter(|(_, run, _)| has_had_time(run)) {
        let is_success = |it: &u64| {
            oracle.runs.get(it).is_some_and(|it| it.succeeded_until == i64::MAX)
                && meets(oracle, id, &want, *it) == Match::Yes
        };
        let found = oracle.finished().map(|ended| ended.id).find(is_success);
        check!(found.is_none(), "needs-end", "r-{id} waits for {want:?}, and there is {found:?}");
    }
}

/// No job comes after itself, through needs and triggers.
pub(super) fn check_no_cycle(oracle: &Oracle) {
    let mut left = Vec::from_iter(oracle.jobs.all_live().map(|(_, job)| job.spec().clone()));
    let comes_after = |job: &JobSpec, other: &JobSpec| {
        job.needs.iter().any(|need| need.job == other.name)
            || matches!(job.trigger_source(), Some(Source::Job(name)) if *name == other.name)
    };
    while let Some(free) = left.iter().position(|job| !left.iter().any(|it| comes_after(job, it))) {
        left.swap_remove(free);
    }
    check!(left.is_empty(), "no-cycle", "these come after one another: {left:?}");
}
