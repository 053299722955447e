//! Which runs would meet a run's needs.

use std::sync::Arc;

use duely_proto::store::{MetNeed, RunExtras};
use duely_proto::v1::{Need, Trigger};
use duely_proto::{RunId, Same};
use duely_spec::Period;

use crate::state::{Definition, Run, State};
use crate::time::{Span, Time};
use crate::want::{Match, Want};

/// What the run still needs.
pub(crate) fn wants(state: &State, id: RunId, run: &Run) -> Vec<Want> {
    let (needs, mut wants) = (&run.definition.spec.needs, Vec::new());
    let extras = if needs.is_empty() { return wants } else { run.extras() };
    for (number, need) in (0..).zip(needs) {
        let want = |matching, newer_than, pinned| Want {
            namespace: run.definition.namespace.clone(),
            job: need.job.as_str().into(),
            matching,
            newer_than,
            slot: MetNeed { need: number, pinned, by: 0 },
        };
        let any = |newer_than| want(matching(state, run, &extras, need), newer_than, 0);
        let pins = Vec::from_iter(extras.pinned.iter().filter(|pin| pin.need == number));
        wants.extend(pins.is_empty().then(|| any(RunId::MIN)));
        wants.extend(pins.iter().map(|pin| match pin.run {
            0 => any(id),
            run => want(Match::Run(RunId(run)), RunId::MIN, run),
        }));
    }
    wants.retain(|want| !extras.met.iter().any(|met| MetNeed { by: 0, ..*met } == want.slot));
    wants
}

fn matching(state: &State, run: &Run, extras: &RunExtras, need: &Need) -> Match {
    let (definition, schedule) = (&run.definition, extras.schedule as usize);
    let jitter =
        if run.trigger == Trigger::Schedule { definition.jitter(schedule) } else { Span::ZERO };
    let instant = run.due - jitter;
    let around = |period| {
        let times = duely_spec::period_around(period, instant.0, definition.timezone(schedule));
        Match::Due(Time(times.start), Time(times.end) - Span::MICRO)
    };
    match need.sameness().unwrap_or(Same::Day) {
        Same::Instant => {
            let upstream = state.job_named(&definition.namespace, &need.job);
            let jitters = |job: Arc<Definition>| {
                (0..job.spec.all_schedules().len()).map(move |schedule| job.jitter(schedule))
            };
            let upstream = upstream.map(|(_, job)| job.current());
            Match::Instant(instant, upstream.into_iter().flat_map(jitters).collect())
        }
        Same::Hour => around(Period::Hour),
        Same::Day => around(Period::Day),
        Same::Param(name) => {
            let value = extras.params.get(name).or(definition.spec.params.get(name));
            Match::Param(name.into(), value.cloned().unwrap_or_default())
        }
    }
}
