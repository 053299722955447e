//! `concurrency` and `per_worker`: how many of one job's tasks may run at once.

use duely_proto::v1::Explanation;

use super::gate::{Allowance, Gate, Wait};
use crate::state::{JobId, Name, State};
use crate::words::because;
use crate::workers::Workers;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Concurrency {
    pub job: JobId,
    pub key: Option<Name>,
}

/// The start of a sentence on a limit that may be by key.
pub(super) fn whose(key: &Option<Name>) -> String {
    key.as_ref().map_or("The job's".into(), |key| format!("Key {key}'s"))
}

impl Gate for Concurrency {
    fn allowance(&self, state: &State, _: &Workers) -> Allowance {
        let Some(job) = state.jobs.get(&self.job) else { return Allowance::Unlimited };
        let own = self.key.as_ref().and_then(|key| job.key_limits.get(key)?.concurrency);
        Allowance::Permits(own.unwrap_or_else(|| job.spec().concurrency) as usize)
    }

    fn explain(&self, Wait { capacity, waiters, definition, .. }: &Wait) -> Explanation {
        let (whose, job) = (whose(&self.key), &definition.spec.name);
        if self.key.is_some() && *capacity == 0 {
            return because(
                "concurrency",
                format!("{whose} concurrency limit is 0, which pauses it; {waiters} in line."),
                format!("Let it go on with `duely job limit {job} KEY --clear`."),
            );
        }
        let sentence =
            format!("{whose} concurrency limit of {capacity} is used up; {waiters} in line.");
        let advice = match &self.key {
            Some(_) => {
                format!("Raise it with `duely job limit {job} KEY --concurrency N`, or wait.")
            }
            None => "Raise `concurrency`, or wait.".into(),
        };
        because("concurrency", sentence, advice)
    }
}

/// `per_worker` times the workers of a queue, since more could not be claimed anyway. Dispatch
/// keeps each single worker within the limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PerWorker {
    pub job: JobId,
    pub queue: Name,
}

impl Gate for PerWorker {
    fn allowance(&self, state: &State, workers: &Workers) -> Allowance {
        let Some(job) = state.jobs.get(&self.job) else { return Allowance::Unlimited };
        let live = workers.live(state, &job.latest().namespace, &self.queue).count();
        Allowance::Permits(job.spec().per_worker as usize * live.max(1))
    }

    fn explain(&self, Wait { waiters, .. }: &Wait) -> Explanation {
        let sentence = format!("Each worker is at the job's per_worker limit; {waiters} in line.");
        because("per_worker", sentence, "Add workers, or raise `per_worker`.")
    }

    fn depends_on_workers(&self) -> bool {
        true
    }
}
