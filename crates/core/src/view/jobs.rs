//! Jobs and calendars.

use duely_proto::or_default;
use duely_proto::time::timestamp;
use duely_proto::v1;

use super::page_size;
use crate::leader::{jitter, next_due, timetable};
use crate::state::{Job, State, Use};

/// How many due times a job shows, alone and in a list.
const NEXT: usize = 5;
const NEXT_IN_LIST: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub jobs: u64,
    pub pending_runs: u64,
    pub pending_bytes: u64,
}

impl State {
    pub fn counts(&self, namespace: &str) -> Counts {
        let counts = |tenant: &crate::state::Tenant| Counts {
            jobs: tenant.jobs.len() as u64,
            pending_runs: tenant.pending_runs,
            pending_bytes: tenant.pending_bytes,
        };
        self.tenants.get(namespace).map(counts).unwrap_or_default()
    }

    /// In order of name.
    pub fn list_jobs(&self, request: &v1::ListJobsRequest, now: i64) -> v1::ListJobsResponse {
        let Some(tenant) = self.tenants.get(or_default(&request.namespace)) else {
            return <_>::default();
        };
        let search = request.search.trim().to_lowercase();
        let matches = |name: &str| search.is_empty() || name.to_lowercase().contains(&search);
        let total = if search.is_empty() {
            tenant.jobs.len()
        } else {
            tenant.jobs.keys().filter(|name| matches(name)).count()
        };
        let from = crate::state::Name::from(request.page.as_str());
        let mut rest = tenant.jobs.range(from..).filter(|(name, _)| matches(name));
        let page =
            rest.by_ref().take(page_size(request.limit)).filter_map(|(_, id)| self.jobs.get(id));
        let jobs = page.map(|job| self.job_view(job, now, NEXT_IN_LIST)).collect();
        let next_page = rest.next().map(|(name, _)| name.to_string()).unwrap_or_default();
        v1::ListJobsResponse { jobs, next_page, total: total as u64 }
    }

    pub fn job(&self, namespace: &str, name: &str, now: i64) -> Option<v1::Job> {
        let (_, job) = self.job_named(namespace, name)?;
        Some(v1::Job {
            state: job.state.as_deref().unwrap_or_default().into(),
            named_by: self.user_names(namespace, &Use::Job(name.into())).collect(),
            ..self.job_view(job, now, NEXT)
        })
    }

    /// How long after each of its instants a job's run is due.
    pub fn jitter(&self, namespace: &str, name: &str) -> i64 {
        self.job_named(namespace, name).map_or(0, |(_, job)| jitter(&job.current()))
    }

    /// The time that the job's `every` would count from, if this definition were applied at `now`.
    /// `None` for a new job.
    pub fn anchor_after_apply(&self, namespace: &str, spec: &v1::JobSpec, now: i64) -> Option<i64> {
        let (_, job) = self.job_named(namespace, &spec.name)?;
        let kind = |spec: &v1::JobSpec| spec.schedule.as_ref().map(|it| it.kind.clone());
        Some(if kind(&job.spec()) == kind(spec) { job.anchor } else { now })
    }

    /// Newest first.
    pub fn job_versions(&self, namespace: &str, name: &str) -> Option<Vec<v1::JobVersion>> {
        let versions = &self.job_named(namespace, name)?.1.versions;
        let with_diff = |at: usize| {
            let before = at.checked_sub(1).and_then(|at| versions[at].stored().spec);
            let version = versions[at].stored();
            v1::JobVersion {
                diff: duely_spec::diff(before.as_ref(), version.spec.as_ref()),
                ..version
            }
        };
        Some((0..versions.len()).rev().map(with_diff).collect())
    }

    pub fn calendars(&self, namespace: &str) -> Vec<v1::Calendar> {
        let stored =
            self.tenants.get(namespace).into_iter().flat_map(|tenant| tenant.calendars.values());
        stored.filter_map(|stored| stored.calendar.clone()).collect()
    }

    /// The jobs with the most runs that are due.
    pub fn workload(&self, namespace: &str, limit: usize) -> Vec<v1::Workload> {
        let mut busy: Vec<_> = self
            .jobs_of(namespace)
            .map(|(_, job)| job)
            .filter(|job| job.tally.pending > 0)
            .collect();
        busy.sort_by_key(|job| std::cmp::Reverse((job.tally.activated(), job.tally.pending)));
        let row = |job: &&std::sync::Arc<Job>| v1::Workload {
            job: job.spec().name.clone(),
            scheduled: job.tally.pending.saturating_sub(job.tally.activated()),
            queued: job.tally.activated().saturating_sub(job.tally.running),
            running: job.tally.running,
        };
        busy.iter().take(limit).map(row).collect()
    }

    fn job_view(&self, job: &Job, now: i64, count: usize) -> v1::Job {
        let current = job.current();
        let (next, broken) = match timetable(self, job, job.anchor) {
            None => <_>::default(),
            Some(Err(cause)) => (Vec::new(), cause.into()),
            Some(Ok(timetable)) => {
                let from = if job.pause_note.is_some() { job.cursor.max(now) } else { job.cursor };
                let instants = std::iter::successors(next_due(job, &timetable, from), |(at, _)| {
                    next_due(job, &timetable, *at)
                });
                (instants.take(count).map(|(_, due)| timestamp(due)).collect(), String::new())
            }
        };
        v1::Job {
            namespace: current.namespace.to_string(),
            name: current.spec.name.clone(),
            version: current.version,
            spec: Some((*current.spec).clone()),
            author: current.author.clone(),
            updated: Some(timestamp(current.time)),
            revision: job.revision(),
            owner: job.owner.clone(),
            paused: job.pause_note.is_some(),
            pause_note: job.pause_note.clone().unwrap_or_default(),
            broken,
            schedule_words: current
                .spec
                .schedule
                .as_ref()
                .map(duely_spec::describe)
                .unwrap_or_default(),
            next,
            pending: job.tally.pending,
            active: job.tally.activated(),
            ..v1::Job::default()
        }
    }
}
