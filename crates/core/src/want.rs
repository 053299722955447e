//! One need of one run, as the leader and history both look for what meets it.

use std::collections::BTreeSet;

use duely_proto::RunId;
use duely_proto::store::MetNeed;
use duely_proto::v1::{self, RunFilter};

use crate::state::Name;
use crate::time::{Span, Time};
use crate::words::moment;

/// No [`Match::Due`] is longer: a day on which the clocks go back by two hours.
pub(crate) const LONGEST_MATCH: Span = Span::secs(26 * 3600);

/// What makes a run of the upstream job the one that is needed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    /// From the first time to the second, both included.
    Due(Time, Time),
    /// An instant, for a run that is due then or after the jitter of one of its job's schedules.
    Instant(Time, BTreeSet<Span>),
    Param(String, String),
    Run(RunId),
}

/// One need of one run that has not been met.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub(crate) namespace: Name,
    pub(crate) job: Name,
    pub(crate) matching: Match,
    /// An older run does not count.
    pub(crate) newer_than: RunId,
    /// What goes on record once it is met, but for `by`.
    pub(crate) slot: MetNeed,
}

impl Want {
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// This run and older ones do not count.
    pub fn newer_than(&self) -> RunId {
        self.newer_than
    }

    /// Set if only this run will do.
    pub fn run(&self) -> Option<RunId> {
        if let Match::Run(run) = self.matching { Some(run) } else { None }
    }

    /// Passes every run that [`Want::is_about`] does, but for a record of many instants that
    /// begins before `since`.
    pub fn filter(&self) -> RunFilter {
        let mut filter = RunFilter { job: self.job.to_string(), ..RunFilter::default() };
        let mut between = |since: Time, until: Time| {
            (filter.since, filter.until) = (Some(since.timestamp()), Some(until.timestamp()));
        };
        match &self.matching {
            Match::Due(since, until) => between(*since, *until),
            Match::Instant(at, jitters) => {
                between(*at, *at + jitters.last().copied().unwrap_or(Span::ZERO))
            }
            Match::Param(name, value) => filter.params = [(name.clone(), value.clone())].into(),
            Match::Run(_) => {}
        }
        filter
    }

    /// Whether this run would meet the need, had it succeeded.
    pub fn is_about(&self, run: &v1::Run) -> bool {
        let (id, first) = (RunId::parse(&run.id), Time::of(run.due));
        let due = first..=Time::of(run.last_instant).max(first);
        (*run.namespace == *self.namespace && *run.job == *self.job && id > Some(self.newer_than))
            && match &self.matching {
                Match::Due(since, until) => due.start() <= until && since <= due.end(),
                Match::Instant(at, jitters) => {
                    due.contains(at) || jitters.iter().any(|jitter| due.contains(&(*at + *jitter)))
                }
                Match::Param(name, value) => run.params.get(name) == Some(value),
                Match::Run(run) => id == Some(*run),
            }
    }

    /// Such as "a run of job extract that is due at 02:00".
    pub(crate) fn words(&self) -> String {
        let job = &self.job;
        match &self.matching {
            Match::Due(since, until) => format!(
                "a run of job {job} that is due from {} to {}",
                moment(*since),
                moment(*until + Span::MICRO)
            ),
            Match::Instant(at, _) => format!("the run of job {job} for {at}"),
            Match::Param(name, value) => format!("a run of job {job} with {name}={value}"),
            Match::Run(run) => format!("run {run} of job {job}"),
        }
    }
}
