//! `rate`: how many of one job's tasks, or of one key's, may start in a span of time.

use duely_proto::v1::Explanation;

use super::concurrency::whose;
use super::gate::{Allowance, Gate, Release, Wait};
use crate::state::{JobId, Name, State};
use crate::time::{Span, Time};
use crate::words::{because, count, span};
use crate::workers::Workers;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rate {
    pub job: JobId,
    pub key: Option<Name>,
}

impl Rate {
    fn setting(&self, state: &State) -> Option<(u32, Span)> {
        let job = state.jobs.get(&self.job)?;
        let own = self.key.as_ref().and_then(|key| job.key_limits.get(key)?.rate);
        let rate = own.or(job.spec().rate)?;
        Some((rate.count, rate.per.map_or(Span::secs(1), Span::of)))
    }

    /// How long one start takes to be paid for.
    pub fn interval(&self, state: &State) -> Span {
        self.setting(state).map_or(Span::ZERO, |(count, per)| per / count.max(1).into())
    }
}

impl Gate for Rate {
    fn allowance(&self, state: &State, _: &Workers) -> Allowance {
        let Some((count, per)) = self.setting(state) else { return Allowance::Unlimited };
        let last = match &self.key {
            None => state.jobs[&self.job].last_start,
            Some(key) => (state.rate_keys.get(self.job, key))
                .map_or(Time::UNSET, |known| known.expires - self.interval(state)),
        };
        Allowance::Starts { count, per, last }
    }

    fn release(&self) -> Release {
        Release::WhenAttemptStarts
    }

    fn explain(&self, Wait { state, waiters, .. }: &Wait) -> Explanation {
        let (starts, per) = self.setting(state).unwrap_or_default();
        let (whose, starts, per) = (whose(&self.key), count(starts, "start"), span(per));
        let sentence = format!("{whose} rate limit allows {starts} in {per}; {waiters} in line.");
        because("rate", sentence, "Raise `rate`, or wait.")
    }
}
