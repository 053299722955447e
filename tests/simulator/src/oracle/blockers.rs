//! What keeps work from ending, until an operator lifts it.

use std::collections::BTreeSet;

use duely_proto::RunId;
use duely_proto::v1::JobSpec;
use duely_proto::v1::job_trigger::Source;

use super::schedules::Job;
use super::{Oracle, needs};
use crate::jobs::closes_a_cycle;

pub struct Blockers {
    /// The jobs that could go on making runs: by a schedule, or in a cycle of follow-ups, children
    /// and triggers.
    pub endless: Vec<JobSpec>,
    pub paused_jobs: Vec<String>,
    pub paused_queues: Vec<String>,
    pub is_in_maintenance: bool,
    pub zero_limits: Vec<String>,
    /// Each with its job's name first.
    pub paused_keys: Vec<(String, String)>,
    /// They wait for their needs with no timeout.
    pub needy_runs: BTreeSet<RunId>,
}

impl Blockers {
    pub fn of(oracle: &Oracle) -> Blockers {
        let jobs = || oracle.jobs.all_live().map(|(_, job)| job);
        let zeros = oracle.limits.iter().filter(|(_, value)| **value == 0);
        let is_endless = |job: &&JobSpec| {
            let is_triggered = matches!(job.trigger_source(), Some(Source::Job(_)));
            !job.all_schedules().is_empty() || closes_a_cycle(job) || is_triggered
        };
        let paused_keys = |job: &Job| {
            let paused = job.key_limits.values().filter(|limit| limit.concurrency == Some(0));
            Vec::from_iter(paused.map(|limit| (job.spec().name.clone(), limit.key.clone())))
        };
        Blockers {
            endless: jobs().map(|job| &**job.spec()).filter(is_endless).cloned().collect(),
            paused_jobs: jobs()
                .filter(|job| job.paused)
                .map(|job| job.spec().name.clone())
                .collect(),
            paused_queues: oracle.paused_queues.iter().cloned().collect(),
            is_in_maintenance: oracle.is_in_maintenance,
            zero_limits: zeros.map(|(name, _)| name.clone()).collect(),
            paused_keys: jobs().flat_map(paused_keys).collect(),
            needy_runs: needs::waiting_without_end(oracle),
        }
    }
}
