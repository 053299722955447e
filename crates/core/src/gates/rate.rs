//! `rate`: how many of one job's tasks may start in a span of time.

use duely_proto::v1::Explanation;

use super::gate::{Allowance, Gate, Release, Wait};
use crate::state::{JobId, State};
use crate::time::Span;
use crate::words::{because, count, span};
use crate::workers::Workers;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rate(pub JobId);

impl Rate {
    fn setting(&self, state: &State) -> Option<(u32, Span)> {
        let rate = state.jobs.get(&self.0)?.spec().rate?;
        Some((rate.count, rate.per.map_or(Span::secs(1), Span::of)))
    }
}

impl Gate for Rate {
    fn allowance(&self, state: &State, _: &Workers) -> Allowance {
        let Some((count, per)) = self.setting(state) else { return Allowance::Unlimited };
        Allowance::Starts { count, per, last: state.jobs[&self.0].last_start }
    }

    fn release(&self) -> Release {
        Release::WhenAttemptStarts
    }

    fn explain(&self, Wait { state, waiters, .. }: &Wait) -> Explanation {
        let (starts, per) = self.setting(state).unwrap_or_default();
        let (starts, per) = (count(starts, "start"), span(per));
        let sentence = format!("The job's rate limit allows {starts} in {per}; {waiters} in line.");
        because("rate", sentence, "Raise `rate`, or wait.")
    }
}
