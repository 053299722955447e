//! The runs that are due and held back, which the state alone cannot tell from those that are not due.

use std::collections::BTreeMap;

use duely_proto::v1::Workload;

use super::sources::View;

/// How many runs of each job wait for an earlier run, or for their needs.
pub struct HeldRuns(BTreeMap<String, u64>);

impl HeldRuns {
    pub(crate) fn of(view: &View, namespace: &str) -> HeldRuns {
        let mut counts = BTreeMap::new();
        for (first, runs) in view.runs.waiting().firsts().chain(view.runs.needy().firsts()) {
            if let Some(run) = view.state.run_in(namespace, first) {
                *counts.entry(run.definition.spec.name.clone()).or_default() += runs as u64;
            }
        }
        HeldRuns(counts)
    }

    /// Counts them as queued, which is the state that each of them shows.
    pub fn count_as_queued(&self, mut workload: Vec<Workload>) -> Vec<Workload> {
        for row in &mut workload {
            let held = self.0.get(&row.job).map_or(0, |held| row.scheduled.min(*held));
            row.scheduled -= held;
            row.queued += held;
        }
        workload
    }
}
