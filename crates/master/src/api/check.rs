//! What jobs would do if they were applied: the editor's preview, and the warnings of an apply.

use std::collections::HashMap;
use std::sync::Arc;

use duely_core::State;
use duely_proto::time::{Micros, Timestamp, timestamp};
use duely_proto::v1::{
    ApplyRequest, Calendar, CheckJobsRequest, CheckJobsResponse, FileError, Job, JobSpec, Schedule,
    schedule,
};
use duely_proto::{limits, or_default};
use duely_spec::{Days, Invalid, Source, Timetable, warnings};

use super::call::{Call, off_thread};
use super::error::Result;
use super::table::methods;

methods! {
    CheckJobs: Viewer, local, check_jobs, body_limit(limits::REQUEST);
}

/// How many fire times `CheckJobs` previews.
const PREVIEWED_TIMES: usize = 5;
/// How many of a file's jobs get a preview.
const PREVIEWED_JOBS: usize = 1_000;
/// How many warnings an answer holds. One more counts the rest.
const WARNINGS: usize = 1_000;

async fn check_jobs(call: Call, request: CheckJobsRequest) -> Result<CheckJobsResponse> {
    let state = call.partition.state().await;
    off_thread(move || check_text(&state, &request)).await
}

fn check_text(state: &State, request: &CheckJobsRequest) -> CheckJobsResponse {
    let (file, source) = match Source::read("", request.text.as_bytes()) {
        Ok(read) => read,
        Err(errors) => {
            let errors = errors.into_iter().map(message).collect();
            return CheckJobsResponse { errors, ..<_>::default() };
        }
    };
    let planner = Planner::new(state, &request.namespace, &file.calendars);
    let mut answer = CheckJobsResponse { calendars: file.calendars, ..<_>::default() };
    let mut found = Capped::default();
    found.extend(source.warnings().iter().cloned());
    for (index, spec) in file.jobs.into_iter().enumerate() {
        let (namespace, name) = (request.namespace.clone(), spec.name.clone());
        let mut job = Job { namespace, name, ..Job::default() };
        let locate = |remark| source.locate(index, remark);
        found.extend(warnings::of_job(&spec).into_iter().map(locate));
        found.extend(planner.cut_short(&spec).map(locate));
        match planner.plans(&spec) {
            Ok(plans) => {
                found.extend(plans.iter().flat_map(Plan::warnings).map(locate));
                if index < PREVIEWED_JOBS {
                    (job.next, job.schedule_words) = (next_times(&plans), schedule_words(&spec));
                }
            }
            Err(invalid) if answer.errors.len() < PREVIEWED_JOBS => {
                job.schedule_words = schedule_words(&spec);
                answer.errors.push(message(locate(invalid)));
            }
            Err(_) => {}
        }
        answer.jobs.push(Job { spec: Some(spec), ..job });
    }
    let rest = found.rest().map(|cause| FileError { cause, ..FileError::default() });
    answer.warnings = found.kept.into_iter().map(message).chain(rest).collect();
    answer
}

fn message(error: duely_spec::FileError) -> FileError {
    let duely_spec::FileError { line, column, field, cause, .. } = error;
    FileError { line, column, field, cause }
}

/// The warnings for an apply, each as `job "NAME": FIELD: CAUSE`. It passes over invalid parts.
pub(super) fn warnings(state: &State, request: &ApplyRequest) -> Vec<String> {
    let planner = Planner::new(state, &request.namespace, &request.calendars);
    let mut found = Capped::default();
    for spec in &request.jobs {
        let plans = planner.plans(spec).unwrap_or_default();
        let all = warnings::of_job(spec).into_iter().chain(plans.iter().flat_map(Plan::warnings));
        let all = all.chain(planner.cut_short(spec));
        found.extend(all.map(|warning| warnings::sentence(&spec.name, &warning)));
    }
    let rest = found.rest();
    found.kept.into_iter().chain(rest).collect()
}

/// The first warnings, and a count of the others.
struct Capped<T> {
    kept: Vec<T>,
    dropped: usize,
}

impl<T> Default for Capped<T> {
    fn default() -> Self {
        Capped { kept: Vec::new(), dropped: 0 }
    }
}

impl<T> Capped<T> {
    fn extend(&mut self, mut warnings: impl Iterator<Item = T>) {
        self.kept.extend(warnings.by_ref().take(WARNINGS - self.kept.len()));
        self.dropped += warnings.count();
    }

    fn rest(&self) -> Option<String> {
        (self.dropped > 0).then(|| format!("{} more warnings are not shown", self.dropped))
    }
}

/// Reads schedules as the leader would after an apply.
struct Planner<'a> {
    state: &'a State,
    namespace: &'a str,
    /// The stored calendars, replaced by those of the request.
    calendars: HashMap<String, Arc<Days>>,
    now: i64,
}

/// The instants that one of a job's schedules has still to fire.
struct Plan<'a> {
    schedule: &'a Schedule,
    spec: &'a JobSpec,
    /// The schedule's place among the job's.
    index: usize,
    timetable: Timetable,
    after: i64,
    jitter: i64,
}

impl<'a> Planner<'a> {
    fn new(state: &'a State, namespace: &'a str, given: &[Calendar]) -> Self {
        let namespace = duely_proto::or_default(namespace);
        let days = |calendar: &Calendar| {
            Some((calendar.name.clone(), Arc::new(duely_spec::calendar_days(calendar).ok()?)))
        };
        let calendars = state.calendars(namespace).iter().chain(given).filter_map(days).collect();
        Planner { state, namespace, calendars, now: duely_service::now_us() }
    }

    /// The job's timeouts that are above the namespace's longest age for an attempt.
    fn cut_short(&self, spec: &JobSpec) -> impl Iterator<Item = Invalid> + use<> {
        let age = self.state.directory().max_attempt_age_us(or_default(self.namespace));
        age.map(|age| warnings::of_timeouts(spec, age)).into_iter().flatten()
    }

    fn plans<'s>(&self, spec: &'s JobSpec) -> Result<Vec<Plan<'s>>, Invalid> {
        (0..spec.all_schedules().len()).map(|index| self.plan(spec, index)).collect()
    }

    fn plan<'s>(&self, spec: &'s JobSpec, index: usize) -> Result<Plan<'s>, Invalid> {
        let schedule = &spec.all_schedules()[index];
        let anchor = self.state.anchor_after_apply(self.namespace, spec, self.now);
        let days = self.calendars.get(&schedule.calendar).cloned();
        let timetable = Timetable::with_days(schedule, anchor.unwrap_or(self.now), days)
            .map_err(|invalid| warnings::in_schedule(spec, index, invalid))?;
        let jitter = duely_spec::jitter(self.namespace, &spec.name, schedule.jitter.micros());
        let after = match (anchor, &schedule.kind) {
            // An instant that has passed, but whose jitter has not, is still to come.
            (Some(anchor), _) => anchor.max(self.now - jitter),
            // A new job still fires a time that has only just passed.
            (None, Some(schedule::Kind::At(_))) => self.now.saturating_sub(spec.misfire_after_us()),
            (None, _) => self.now,
        };
        Ok(Plan { schedule, spec, index, timetable, after, jitter })
    }
}

impl Plan<'_> {
    fn warnings(&self) -> Vec<Invalid> {
        let found = warnings::of_timetable(self.schedule, &self.timetable, self.after, self.jitter);
        found
            .into_iter()
            .map(|warning| warnings::in_schedule(self.spec, self.index, warning))
            .collect()
    }
}

/// The first due times of all of a job's schedules together.
fn next_times(plans: &[Plan]) -> Vec<Timestamp> {
    let mut times = Vec::new();
    for plan in plans {
        let next = |after: i64| plan.timetable.next_after(after);
        let instants = std::iter::successors(next(plan.after), |&at| next(at));
        times.extend(instants.take(PREVIEWED_TIMES).map(|at| at + plan.jitter));
    }
    times.sort_unstable();
    times.into_iter().take(PREVIEWED_TIMES).map(timestamp).collect()
}

fn schedule_words(spec: &JobSpec) -> String {
    Vec::from_iter(spec.all_schedules().iter().map(duely_spec::describe)).join("; ")
}
