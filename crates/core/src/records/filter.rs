//! Which runs a filter picks.

use duely_proto::v1::{self, RunFilter, RunState};

use super::runs::attempt_count;
use crate::state::Run;
use crate::time::Time;

/// Whether an unfinished run passes a filter.
pub(crate) fn run_matches(run: &Run, namespace: &str, filter: &RunFilter, now: Time) -> bool {
    let facts = || (run.state(now), attempt_count(run));
    &*run.definition.namespace == namespace
        && passes(filter, &run.definition.spec.name, run.due, facts)
}

/// Whether a run passes a filter.
pub fn matches_filter(run: &v1::Run, filter: &RunFilter) -> bool {
    passes(filter, &run.job, Time::of(run.due), || (run.state(), run.attempt_count))
}

fn passes(filter: &RunFilter, job: &str, due: Time, facts: impl Fn() -> (RunState, u32)) -> bool {
    (filter.job.is_empty() || filter.job == job)
        && filter.since.is_none_or(|since| due >= Time::of(since))
        && filter.until.is_none_or(|until| due <= Time::of(until))
        && (filter.states.is_empty() && filter.min_attempts == 0 || {
            let (state, attempts) = facts();
            (filter.states.is_empty() || filter.states.contains(&state.into()))
                && attempts >= filter.min_attempts
        })
}
