//! Each namespace's use of its submit rate, and the runs that wait for it.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::RunId;

use super::quotas::quotas;
use crate::context::Context;
use crate::refusal::Refusal;
use crate::state::{Name, State};
use crate::time::{Mono, Span};
use crate::words::count;

/// How many slowed runs of one namespace are released before the leader takes other input.
const RELEASED_A_PASS: usize = 1_000;

#[derive(Default)]
pub(crate) struct SubmitRates {
    usage: BTreeMap<Name, Usage>,
}

#[derive(Default)]
struct Usage {
    /// When the submissions so far will have been paid for.
    paid: Mono,
    /// Runs that are stored, and wait for the rate to let them go on.
    slowed: BTreeSet<RunId>,
}

impl Usage {
    /// When `runs` more are within the rate. A second's allowance can build up.
    fn room_at(&self, runs: usize, rate: u32) -> Mono {
        if rate == 0 { Mono::LONG_AGO } else { self.paid + cost(runs, rate) - Span::secs(1) }
    }

    fn take_one(&mut self, now: Mono, rate: u32) -> bool {
        let has_room = self.room_at(1, rate) <= now;
        if has_room && rate != 0 {
            self.paid = self.paid.max(now) + cost(1, rate);
        }
        has_room
    }
}

fn cost(runs: usize, rate: u32) -> Span {
    Span::secs(1) / i64::from(rate) * runs as i64
}

impl SubmitRates {
    /// Submissions a second; 0 for no quota.
    pub fn rate(state: &State, namespace: &str) -> u32 {
        quotas(state, namespace).max_submit_rate
    }

    /// A request of more runs than the rate allows in a second needs that second's whole allowance.
    /// Its other runs are slowed.
    pub fn check(
        &self,
        cx: &Context,
        namespace: &str,
        runs: usize,
        rate: u32,
    ) -> Result<(), Refusal> {
        let Some(usage) = self.usage.get(namespace).filter(|_| rate != 0) else { return Ok(()) };
        let backlog = match usage.slowed.len() {
            0 if usage.room_at(runs.min(rate as usize), rate) <= cx.mono() => return Ok(()),
            0 => String::new(),
            slowed => format!(", which is still letting go of {}", count(slowed, "earlier run")),
        };
        Err(Refusal::exhausted(format!(
            "this would pass namespace {namespace}'s quota of {rate} submissions a second{backlog}"
        )))
    }

    /// Counts one submission. If it is past the rate, gives how long it is expected to wait.
    pub fn take_one(&mut self, cx: &Context, namespace: &Name, rate: u32) -> Option<Span> {
        if rate == 0 {
            return None;
        }
        let usage = self.usage.entry(namespace.clone()).or_default();
        let is_within = usage.slowed.is_empty() && usage.take_one(cx.mono(), rate);
        (!is_within)
            .then(|| (usage.room_at(usage.slowed.len() + 1, rate) - cx.mono()).max(Span::MICRO))
    }

    pub fn slow_down(&mut self, namespace: &Name, run: RunId) {
        self.usage.entry(namespace.clone()).or_default().slowed.insert(run);
    }

    pub fn slowed(&self, namespace: &str) -> Option<&BTreeSet<RunId>> {
        self.usage.get(namespace).map(|usage| &usage.slowed)
    }

    /// The slowed runs that each namespace's rate now lets go on.
    pub fn release(&mut self, cx: &Context) -> Vec<RunId> {
        let mut released = Vec::new();
        for (namespace, usage) in self.usage.iter_mut().filter(|(_, it)| !it.slowed.is_empty()) {
            let rate = SubmitRates::rate(cx.state(), namespace);
            let next = || {
                (!usage.slowed.is_empty() && usage.take_one(cx.mono(), rate))
                    .then(|| usage.slowed.pop_first())?
            };
            released.extend(std::iter::from_fn(next).take(RELEASED_A_PASS));
        }
        released
    }

    pub fn next_release(&self, state: &State) -> Option<Mono> {
        let waiting = self.usage.iter().filter(|(_, usage)| !usage.slowed.is_empty());
        waiting.map(|(name, usage)| usage.room_at(1, SubmitRates::rate(state, name))).min()
    }

    pub fn forget_run(&mut self, namespace: &str, run: RunId) {
        if let Some(usage) = self.usage.get_mut(namespace) {
            usage.slowed.remove(&run);
        }
    }

    pub fn forget_namespace(&mut self, namespace: &str) {
        self.usage.remove(namespace);
    }
}
