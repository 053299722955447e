//! `limit`: a number of permits that an operator sets, shared by a namespace's jobs.

use duely_proto::v1::{Explanation, LimitRange};

use super::gate::{Allowance, Gate, Wait};
use crate::state::{Name, State};
use crate::words::because;
use crate::workers::Workers;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Limit {
    pub namespace: Name,
    pub name: Name,
}

impl Gate for Limit {
    fn allowance(&self, state: &State, _: &Workers) -> Allowance {
        let limit = state.limit(&self.namespace, &self.name);
        limit.map_or(Allowance::Unlimited, |limit| Allowance::Permits(limit as usize))
    }

    fn explain(&self, Wait { state, capacity, waiters, .. }: &Wait) -> Explanation {
        let name = &self.name;
        if let Some(adaptive) = state.adaptive_limit(&self.namespace, name) {
            let LimitRange { min, max } = adaptive.range;
            let sentence = format!(
                "The shared limit {name}, which adapts from {min} to {max}, is now {capacity} and \
                 used up; {waiters} in line."
            );
            let advice = match *capacity < max as usize {
                true => "It rises as its tasks succeed, and falls when they are throttled.".into(),
                false => format!("Raise it with `duely limit set {name} --adaptive --max N`."),
            };
            return because("limit", sentence, advice);
        }
        let state = match capacity {
            0 => "is 0, which pauses it".into(),
            _ => format!("of {capacity} is used up"),
        };
        let sentence = format!("The shared limit {name} {state}; {waiters} in line.");
        because("limit", sentence, format!("Raise it with `duely limit set {name} N`."))
    }

    fn shared_as(&self) -> Option<(&'static str, &str)> {
        Some(("limit", &self.name))
    }
}
