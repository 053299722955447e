//! Which runs a filter picks.

use std::collections::BTreeMap;

use duely_proto::v1::{self, RunFilter, RunState};

use super::runs::attempt_count;
use crate::state::Run;
use crate::time::Time;

/// Whether an unfinished run passes a filter.
pub(crate) fn run_matches(run: &Run, namespace: &str, filter: &RunFilter, now: Time) -> bool {
    let facts = || (run.state(now), attempt_count(run));
    &*run.definition.namespace == namespace
        && passes(filter, &run.definition.spec.name, run.due, facts)
        && (filter.key.is_empty() && filter.tags.is_empty() && filter.params.is_empty() || {
            let extras = run.extras();
            has_marks(filter, &extras.key, &extras.tags, &extras.params)
        })
}

/// Whether a run passes a filter. Neither of these two looks at its `labels`, which are the job's.
pub(crate) fn matches_filter(run: &v1::Run, filter: &RunFilter) -> bool {
    passes(filter, &run.job, Time::of(run.due), || (run.state(), run.attempt_count))
        && has_marks(filter, &run.key, &run.tags, &run.params)
}

type Strings = BTreeMap<String, String>;

fn has_marks(filter: &RunFilter, key: &str, tags: &Strings, params: &Strings) -> bool {
    let has =
        |wanted: &Strings, own: &Strings| wanted.iter().all(|(name, it)| own.get(name) == Some(it));
    (filter.key.is_empty() || filter.key == key)
        && has(&filter.tags, tags)
        && has(&filter.params, params)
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
