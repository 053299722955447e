//! What can be read from the state alone, and so from a clone of it on another thread.
//!
//! Times that callers give and get here are plain microseconds.

use std::collections::BTreeMap;

use duely_proto::store::{RunEnded, WorkerServed};
use duely_proto::v1::{self, RunFilter};
use duely_proto::wire::AttemptRef;
use duely_proto::{RunId, or_default};

use crate::operator::mark::to_be_marked;
use crate::operator::retry::retried;
use crate::records::{attempt_record, matches_filter, page_size, run_matches};
use crate::schedules::Instants;
use crate::state::labels::Labelled;
use crate::state::{Job, Name, Run, Stage, State, Use};
use crate::time::Time;

/// How many due times a job shows, alone and in a list.
const NEXT: usize = 5;
const NEXT_IN_LIST: usize = 3;

/// The items of the stage that an attempt belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fanout {
    pub namespace: String,
    pub list: u64,
    pub items: u32,
    pub batch: u32,
    /// The journal offset after which the run's items lie.
    pub floor: Option<i64>,
}

impl State {
    /// In order of name.
    pub fn list_jobs(&self, request: &v1::ListJobsRequest, now: i64) -> v1::ListJobsResponse {
        let Some(tenant) = self.tenants.get(or_default(&request.namespace)) else {
            return <_>::default();
        };
        let search = request.search.trim().to_lowercase();
        let labelled = Labelled::of(self, or_default(&request.namespace), &request.labels);
        let matches = |name: &str, id| {
            labelled.has(id) && (search.is_empty() || name.to_lowercase().contains(&search))
        };
        let total = if search.is_empty() && request.labels.is_empty() {
            tenant.jobs.len()
        } else {
            tenant.jobs.iter().filter(|(name, id)| matches(name, **id)).count()
        };
        let from = Name::from(request.page.as_str());
        let mut rest = tenant.jobs.range(from..).filter(|(name, id)| matches(name, **id));
        let page =
            rest.by_ref().take(page_size(request.limit)).filter_map(|(_, id)| self.jobs.get(id));
        let jobs = page.map(|job| job_record(self, job, Time(now), NEXT_IN_LIST)).collect();
        let next_page = rest.next().map(|(name, _)| name.to_string()).unwrap_or_default();
        v1::ListJobsResponse { jobs, next_page, total: total as u64 }
    }

    pub fn job(&self, namespace: &str, name: &str, now: i64) -> Option<v1::Job> {
        let (_, job) = self.job_named(namespace, name)?;
        Some(v1::Job {
            state: job.state.as_deref().unwrap_or_default().into(),
            named_by: [Use::Job, Use::Need, Use::Success]
                .into_iter()
                .flat_map(|used| Vec::from_iter(self.user_names(namespace, &used(name.into()))))
                .collect(),
            ..job_record(self, job, Time(now), NEXT)
        })
    }

    /// How long after each of its instants a job's run is due.
    pub fn jitter(&self, namespace: &str, name: &str) -> i64 {
        self.job_named(namespace, name).map_or(0, |(_, job)| job.current().jitter(0).0)
    }

    /// The same for each of its schedules.
    pub fn jitters(&self, namespace: &str, name: &str) -> Vec<i64> {
        let Some((_, job)) = self.job_named(namespace, name) else { return Vec::new() };
        let current = job.current();
        (0..current.spec.all_schedules().len()).map(|index| current.jitter(index).0).collect()
    }

    /// The time that the job's `every` would count from, if this definition were applied at `now`.
    /// `None` for a new job.
    pub fn anchor_after_apply(&self, namespace: &str, spec: &v1::JobSpec, now: i64) -> Option<i64> {
        let (_, job) = self.job_named(namespace, &spec.name)?;
        let kind = |spec: &v1::JobSpec| {
            Vec::from_iter(spec.all_schedules().iter().map(|it| it.kind.clone()))
        };
        Some(if kind(&job.spec()) == kind(spec) { job.anchor.0 } else { now })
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
        busy.iter().take(limit).map(|job| workload_of(job)).collect()
    }

    /// The list, the count of items and the batch size of each stage of an unfinished run.
    pub fn item_lists(&self, namespace: &str, id: RunId) -> Option<Vec<(u64, u32, u32)>> {
        let stages = self.run_in(namespace, id)?.progress.iter().flat_map(|it| &it.stages);
        Some(stages.map(|stage| (stage.list, stage.items, stage.batch)).collect())
    }

    /// Unfinished runs below `before`, newest first.
    pub fn find_runs(
        &self,
        namespace: &str,
        filter: &RunFilter,
        before: RunId,
        limit: usize,
        now: i64,
    ) -> Vec<RunId> {
        let labelled = Labelled::of(self, namespace, &filter.labels);
        let matches = |run: &Run| {
            labelled.has(run.definition.job) && run_matches(run, namespace, filter, Time(now))
        };
        self.runs
            .between(RunId::MIN, before)
            .rev()
            .filter(|(id, run)| *id < before && matches(run))
            .map(|(id, _)| id)
            .take(limit)
            .collect()
    }

    /// Whether a run is unfinished, and passes the filter.
    pub fn run_matches(&self, namespace: &str, filter: &RunFilter, id: RunId, now: i64) -> bool {
        let labelled = Labelled::of(self, namespace, &filter.labels);
        self.runs.get(&id).is_some_and(|run| {
            labelled.has(run.definition.job) && run_matches(run, namespace, filter, Time(now))
        })
    }

    /// Whether a finished run passes the filter.
    pub fn finished_run_matches(&self, filter: &RunFilter, run: &v1::Run) -> bool {
        let is_labelled = |(id, _)| Labelled::of(self, &run.namespace, &filter.labels).has(id);
        matches_filter(run, filter)
            && (filter.labels.is_empty()
                || self.job_named(&run.namespace, &run.job).is_some_and(is_labelled))
    }

    /// All unfinished runs that pass the filter, newest first, each with what made it.
    pub fn unfinished_runs(
        &self,
        namespace: &str,
        filter: &RunFilter,
        now: i64,
    ) -> Vec<(v1::Trigger, v1::RunBrief)> {
        let runs = self
            .runs
            .iter()
            .rev()
            .filter(|(_, run)| run_matches(run, namespace, filter, Time(now)));
        let brief = |(id, run): (RunId, &Run)| {
            let (state, due) = (run.state(Time(now)).into(), Some(run.due.timestamp()));
            (run.trigger, v1::RunBrief { id: id.to_string(), state, due })
        };
        runs.map(brief).collect()
    }

    /// For each of these filters in turn, the newest `limit` unfinished runs that pass it. Each
    /// names a job of its own.
    pub fn unfinished_runs_of(
        &self,
        namespace: &str,
        filters: &[RunFilter],
        limit: usize,
        now: i64,
    ) -> Vec<Vec<v1::RunBrief>> {
        let place = |(at, filter): (usize, &RunFilter)| {
            let (id, job) = self.job_named(namespace, &filter.job)?;
            (job.tally.pending > 0).then_some((id, at))
        };
        let places = BTreeMap::from_iter(filters.iter().enumerate().filter_map(place));
        let mut found = vec![Vec::<v1::RunBrief>::new(); filters.len()];
        for (id, run) in self.runs.iter().rev().take_while(|_| !places.is_empty()) {
            if let Some(&at) = places.get(&run.definition.job)
                && found[at].len() < limit
                && run_matches(run, namespace, &filters[at], Time(now))
            {
                let (state, due) = (run.state(Time(now)).into(), Some(run.due.timestamp()));
                found[at].push(v1::RunBrief { id: id.to_string(), state, due });
            }
        }
        found
    }

    pub fn running_attempts(&self, namespace: &str) -> Vec<v1::Attempt> {
        let workers = self.workers.values().filter(|worker| worker.info.namespace == namespace);
        workers
            .flat_map(|worker| worker.claims.values())
            .filter_map(|at| attempt_record(self, *at))
            .collect()
    }

    /// The slots that a namespace's workers have, each from its joining until `now`.
    pub fn serving(&self, namespace: &str, now: i64) -> Vec<WorkerServed> {
        let workers = self.workers.values().filter(|worker| worker.info.namespace == namespace);
        workers.map(|worker| worker.served_until(Time(now))).collect()
    }

    /// `None` unless the attempt is running and the secret is its own.
    pub fn fanout(&self, attempt: &AttemptRef) -> Option<Fanout> {
        let (run, &Stage { list, items, batch, .. }) =
            self.stage_of(self.task_of_attempt(attempt)?)?;
        let floor = run.progress.as_ref()?.items_offset;
        Some(Fanout { namespace: run.definition.namespace.to_string(), list, items, batch, floor })
    }

    /// Why a finished run cannot be retried, if it cannot. The words do not name the run.
    pub fn retry_obstacle(&self, namespace: &str, ended: RunEnded, now: i64) -> Option<String> {
        retried(self, namespace, ended, Time(now)).err().map(|refusal| refusal.message)
    }

    /// The same for a mark with this outcome.
    pub fn mark_obstacle(
        &self,
        namespace: &str,
        ended: RunEnded,
        outcome: v1::RunState,
        now: i64,
    ) -> Option<String> {
        to_be_marked(self, namespace, ended, outcome, Time(now)).err().map(|it| it.message)
    }
}

pub(super) fn workload_of(job: &Job) -> v1::Workload {
    v1::Workload {
        job: job.spec().name.clone(),
        scheduled: job.tally.pending.saturating_sub(job.tally.activated()),
        queued: job.tally.activated().saturating_sub(job.tally.running + job.tally.waiting),
        waiting: job.tally.waiting,
        running: job.tally.running,
    }
}

fn job_record(state: &State, job: &Job, now: Time, count: usize) -> v1::Job {
    let current = job.current();
    let (next, broken) = match Instants::of(state, job) {
        Err(cause) => (Vec::new(), cause.into()),
        Ok(all) => {
            let mut next = Vec::new();
            for instants in &all {
                let from = instants.cursor(job).max(if job.pause_note.is_some() {
                    now
                } else {
                    Time::UNSET
                });
                let first = instants.next_firing(job, from);
                let firings =
                    std::iter::successors(first, |it| instants.next_firing(job, it.instant));
                next.extend(firings.take(count).map(|firing| firing.due));
            }
            next.sort_unstable();
            (next.into_iter().take(count).map(Time::timestamp).collect(), String::new())
        }
    };
    let schedules = Vec::from_iter(current.spec.all_schedules().iter().map(duely_spec::describe));
    v1::Job {
        namespace: current.namespace.to_string(),
        name: current.spec.name.clone(),
        version: current.version,
        spec: Some((*current.spec).clone()),
        author: current.author.clone(),
        updated: Some(current.time.timestamp()),
        revision: job.revision(),
        owner: job.owner.clone(),
        declared: job.is_declared,
        paused: job.pause_note.is_some(),
        pause_note: job.pause_note.clone().unwrap_or_default(),
        self_paused: job.self_paused,
        failures_in_a_row: job.failures_in_a_row,
        broken,
        schedule_words: schedules.join("; "),
        next,
        pending: job.tally.pending,
        active: job.tally.activated(),
        ..v1::Job::default()
    }
}
