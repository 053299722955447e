//! What becomes of an instant while its namespace is in maintenance.
//!
//! Maintenance is downtime that was planned. So a schedule keeps as many runs waiting as its
//! `misfire` would make up for, and its other instants go on record as skipped.

use duely_proto::RunId;
use duely_proto::store::Skips;
use duely_proto::v1::{Maintenance, Misfire, Trigger};

use super::instants::Instants;
use crate::runs::{Runs, Series};
use crate::state::{Run, State};
use crate::words::{shortened, with_note};

const REASON: &str = "the namespace was in maintenance";
/// How much of the note each skipped instant repeats, in bytes.
const NOTE: usize = 200;
/// How many of a job's runs are looked at, to find those of one of its schedules.
const MOST_LOOKED_AT: usize = 10_000;

/// Why the schedule's next instant is skipped, if it is. `misfire: all` keeps `most` runs.
pub(super) fn reason_to_skip(
    (state, runs): (&State, &Runs),
    instants: &Instants,
    maintenance: &Maintenance,
    most: u64,
) -> Option<String> {
    let kept = match instants.definition.spec.misfire() {
        // It has no further instant until this one has run.
        _ if instants.definition.after_last().is_some() => return None,
        Misfire::Skip => 0,
        Misfire::Once | Misfire::Unspecified => 1,
        Misfire::All => most,
    };
    (unstarted(state, runs, instants) >= kept)
        .then(|| format!("{REASON}{}", with_note(&shortened(&maintenance.note, NOTE))))
}

pub(crate) fn are_of_maintenance(skips: &Skips) -> bool {
    skips.reason.starts_with(REASON)
}

/// How many runs of the schedule are waiting to start.
fn unstarted(state: &State, runs: &Runs, instants: &Instants) -> u64 {
    let job = instants.definition.job;
    let (tally, series) = (&state.jobs[&job].tally, Series::Regular(job));
    if instants.definition.spec.schedules.len() < 2 {
        return tally.unstarted + runs.waiting().len(series) as u64;
    }
    let is_own = |run: &Run| {
        run.trigger == Trigger::Schedule
            && !run.has_started()
            && run.extras().schedule as usize == instants.index
    };
    let all = runs.waiting().of(series).chain(tally.active.iter().copied());
    let own = |id: &RunId| state.runs.get(id).is_some_and(is_own);
    all.take(MOST_LOOKED_AT).filter(own).count() as u64
}
