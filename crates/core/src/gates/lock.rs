//! `lock`: one task at a time, across a namespace's jobs.

use duely_proto::v1::Explanation;

use super::gate::{Allowance, Gate, Wait};
use crate::state::{Definition, Name, State, lock_of};
use crate::time::Span;
use crate::words::{because, span};
use crate::workers::Workers;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lock {
    pub namespace: Name,
    pub name: Name,
}

impl Gate for Lock {
    fn allowance(&self, _: &State, _: &Workers) -> Allowance {
        Allowance::Permits(1)
    }

    fn explain(&self, wait: &Wait) -> Explanation {
        let (name, Wait { state, waiters, .. }) = (&self.name, wait);
        let Some(holder) = wait.first_holder else {
            return because("dispatching", format!("Lock {name} has just come free."), "");
        };
        let how = match state.attempt(holder) {
            Some(attempt) => {
                let held = span(wait.now - lock_of(attempt, name).1);
                format!("on worker {} for {held}", state.worker_name(attempt))
            }
            None if state.task(holder).is_some_and(|task| task.left_pod().is_some()) => {
                "whose pod waits for a worker to adopt it".into()
            }
            None => "which has yet to start".into(),
        };
        let (run, job) = (holder.run, &state.runs[&holder.run].definition.spec.name);
        let mut sentence = format!(
            "It waits for lock {name}, held by run {run} of job {job}, {how}; {waiters} in line."
        );
        if let Some(timeout) = self.timeout(wait.definition).filter(|_| !wait.is_running) {
            let (waited, timeout) = (span(wait.waited), span(timeout));
            sentence += &format!(" It has used {waited} of its lock_timeout of {timeout}.");
        }
        because("lock", sentence, format!("See `duely why {run}`, or cancel that run."))
    }

    fn shared_as(&self) -> Option<(&'static str, &str)> {
        Some(("lock", &self.name))
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    fn timeout(&self, definition: &Definition) -> Option<Span> {
        definition.spec.lock_timeout.map(Span::of)
    }
}
