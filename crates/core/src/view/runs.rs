//! Runs and their attempts.

use duely_proto::time::{Micros, duration, timestamp};
use duely_proto::v1::{self, AttemptState, Mode, RunFilter, RunState};
use duely_proto::wire::{AttemptRef, Phase};
use duely_proto::{RunId, TaskId, limits, log_id, or_default};

use crate::state::{Progress, Run, Stage, State, TaskRef, results};
use crate::words::count;
use crate::{Leader, Now};

/// How many running attempts come with a run.
const ATTEMPTS: usize = 100;

/// The items of the stage that an attempt belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fanout {
    pub namespace: String,
    pub list: u64,
    pub items: u32,
    pub batch: u32,
}

impl State {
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
        let matches = |run: &Run| run.matches(namespace, filter, now);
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
        self.runs.get(&id).is_some_and(|run| run.matches(namespace, filter, now))
    }

    /// All unfinished runs that pass the filter, newest first, each with what made it.
    pub fn unfinished_runs(
        &self,
        namespace: &str,
        filter: &RunFilter,
        now: i64,
    ) -> Vec<(v1::Trigger, v1::RunBrief)> {
        let runs = self.runs.iter().rev().filter(|(_, run)| run.matches(namespace, filter, now));
        let brief = |(id, run): (RunId, &Run)| {
            let (state, due) = (run.state(now).into(), Some(timestamp(run.due)));
            (run.trigger, v1::RunBrief { id: id.to_string(), state, due })
        };
        runs.map(brief).collect()
    }

    pub fn running_attempts(&self, namespace: &str) -> Vec<v1::Attempt> {
        let workers = self.workers.values().filter(|worker| worker.info.namespace == namespace);
        workers
            .flat_map(|worker| worker.claims.values())
            .filter_map(|at| self.attempt_record(*at))
            .collect()
    }

    /// `None` unless the attempt is running and the secret is its own.
    pub fn fanout(&self, attempt: &AttemptRef) -> Option<Fanout> {
        let (run, &Stage { list, items, batch, .. }) = self.stage_of(self.proven(attempt)?)?;
        Some(Fanout { namespace: run.definition.namespace.to_string(), list, items, batch })
    }

    /// The task's running attempt. Until its worker reports, it counts as started when it was granted.
    pub(crate) fn attempt_record(&self, at: TaskRef) -> Option<v1::Attempt> {
        let (run, stage) = self.stage_of(at)?;
        let task = stage.open.get(&at.task.index())?;
        let attempt = task.attempt.as_deref()?;
        let due = task.waiting.as_ref().map_or(stage.since, |waiting| waiting.since_us);
        Some(v1::Attempt {
            run: at.run.to_string(),
            task: stage.task_name(at.task),
            number: task.attempts,
            state: AttemptState::Running.into(),
            worker: self.worker_name(attempt),
            namespace: run.definition.namespace.to_string(),
            job: run.definition.spec.name.clone(),
            queue: run.definition.plan(at.task.stage()).queue.into(),
            due: Some(timestamp(due)),
            offered: Some(timestamp(attempt.offered_us)),
            received: Some(timestamp(attempt.received_us)),
            started: Some(timestamp(attempt.granted_us.max(attempt.accepted_us))),
            held: (attempt.held_us > 0).then(|| duration(attempt.held_us)),
            via_topic: attempt.via_topic,
            fencing_token: attempt.fencing_token,
            log_id: log_id(&attempt.secret),
            ..v1::Attempt::default()
        })
    }
}

impl Leader {
    /// An unfinished run, with its running attempts.
    pub fn run(&self, namespace: &str, id: RunId, now: Now) -> Option<v1::Run> {
        let run = self.state.run_in(namespace, id)?;
        let mut view = run_view(id, run, run.state(now.wall), true);
        view.reason = self.explain_run(id, run, now).sentence;
        let stages = run.progress.iter().flat_map(|progress| progress.stages.iter().enumerate());
        let running = stages.filter(|(_, stage)| stage.running > 0).flat_map(|(number, stage)| {
            let running = stage.open.values().filter(|task| task.attempt.is_some());
            running.map(move |task| TaskRef {
                run: id,
                task: TaskId::new(number, stage.phase, task.index),
            })
        });
        view.attempts = running.take(ATTEMPTS).filter_map(|at| self.running_attempt(at)).collect();
        Some(view)
    }

    pub(super) fn running_attempt(&self, at: TaskRef) -> Option<v1::Attempt> {
        Some(v1::Attempt { progress: self.progress_of(at), ..self.state.attempt_record(at)? })
    }
}

impl Run {
    fn matches(&self, namespace: &str, filter: &RunFilter, now: i64) -> bool {
        let facts = || (self.state(now), attempt_count(self));
        &*self.definition.namespace == namespace
            && passes(filter, &self.definition.spec.name, self.due, facts)
    }
}

/// Whether a run passes a filter.
pub fn matches_filter(run: &v1::Run, filter: &RunFilter) -> bool {
    passes(filter, &run.job, run.due.micros(), || (run.state(), run.attempt_count))
}

fn passes(filter: &RunFilter, job: &str, due: i64, facts: impl Fn() -> (RunState, u32)) -> bool {
    (filter.job.is_empty() || filter.job == job)
        && filter.since.is_none_or(|since| due >= since.micros())
        && filter.until.is_none_or(|until| due <= until.micros())
        && (filter.states.is_empty() && filter.min_attempts == 0 || {
            let (state, attempts) = facts();
            (filter.states.is_empty() || filter.states.contains(&state.into()))
                && attempts >= filter.min_attempts
        })
}

/// Fills in how many tasks of each stage were cancelled. That follows from the other counts, so
/// it is not stored.
pub fn count_cancelled(run: &mut v1::Run) {
    for stage in run.stages.iter_mut().filter(|stage| stage.state() == RunState::Cancelled) {
        let others = stage.running + stage.succeeded + stage.failed;
        stage.cancelled = stage.tasks.saturating_sub(others);
    }
}

fn attempt_count(run: &Run) -> u32 {
    let Some(progress) = &run.progress else { return 0 };
    let running = progress
        .stages
        .iter()
        .filter(|stage| stage.running > 0)
        .flat_map(|stage| stage.open.values());
    running.map(|task| task.attempts).fold(progress.most_attempts, u32::max)
}

fn run_view(id: RunId, run: &Run, state: RunState, with_stages: bool) -> v1::Run {
    let (definition, extras) = (&run.definition, run.extras());
    let started = run.progress.as_ref().map(|progress| progress.started).filter(|at| *at != 0);
    let stage_view = |number: usize| {
        let plan = definition.plan(number);
        let unopened = Stage::new(&plan);
        let stage = run
            .progress
            .as_ref()
            .and_then(|progress| progress.stages.get(number))
            .unwrap_or(&unopened);
        // The tasks of the phases that are behind it.
        let (before, tolerated) = match stage.phase {
            Phase::Main | Phase::Split => (0, 0),
            Phase::Map => (1, 0),
            Phase::Reduce => (1 + stage.map_tasks(), stage.tolerated.len() as u32),
        };
        v1::Stage {
            name: plan.name.into(),
            after: plan.after.to_vec(),
            mode: plan.mode.into(),
            state: left_as(stage.state(plan.fanout.max_failed), state).into(),
            tasks: before + stage.tasks,
            running: stage.running,
            succeeded: before - tolerated + stage.succeeded(),
            failed: tolerated + stage.failed,
            items: stage.items,
            cancelled: 0,
        }
    };
    v1::Run {
        id: id.to_string(),
        namespace: definition.namespace.to_string(),
        job: definition.spec.name.clone(),
        version: definition.version,
        state: state.into(),
        trigger: run.trigger.into(),
        queue: or_default(&definition.spec.queue).into(),
        due: Some(timestamp(run.due)),
        started: started.map(timestamp),
        params: extras.params,
        input: extras.input,
        key: extras.key,
        attempt_count: attempt_count(run),
        stages: (0..definition.stages()).filter(|_| with_stages).map(stage_view).collect(),
        parent: if extras.parent == 0 { String::new() } else { RunId(extras.parent).to_string() },
        traceparent: extras.traceparent,
        ..v1::Run::default()
    }
}

/// How a stage or a task shows, given the state of its run: none stays unfinished in a finished run.
pub(super) fn left_as(state: RunState, run: RunState) -> RunState {
    match run {
        _ if state.is_final() || !run.is_final() => state,
        RunState::Cancelled | RunState::Missed => run,
        _ if state == RunState::Scheduled => RunState::Skipped,
        _ => RunState::Cancelled,
    }
}

pub(crate) fn finished_run(id: RunId, run: &Run, state: RunState, reason: String) -> v1::Run {
    let definition = &run.definition;
    let is_simple = definition.spec.steps.is_empty() && definition.plan(0).mode == Mode::Single;
    let stages = run.progress.as_ref().map_or(&[][..], |progress| &progress.stages);
    let result = match stages {
        _ if !run.has_started() => Ok(String::new()),
        [only] if definition.spec.steps.is_empty() => results::of_stage(only),
        _ => results::by_step(stages.iter().filter(|stage| stage.opened), limits::RESULTS),
    };
    let (result, reason) = match result {
        Ok(result) => (result, reason),
        Err(cause) if reason.contains(&cause) => (String::new(), reason),
        Err(cause) => {
            let left_out = format!(
                "its result is left out, because {cause}; `duely tasks {id}` has each task's"
            );
            let reason = if reason.is_empty() { left_out } else { format!("{reason}; {left_out}") };
            (String::new(), reason)
        }
    };
    v1::Run { reason, result, ..run_view(id, run, state, !is_simple) }
}

/// Why a step that all its upstream steps have let go was never opened, if there is one.
fn step_without_input(run: &Run, progress: &Progress) -> Option<String> {
    progress.stages.iter().enumerate().find_map(|(number, stage)| {
        let is_stuck = !stage.opened && progress.is_reached(&run.definition, number);
        let cause = is_stuck.then(|| progress.step_input(&run.definition, number))?.err()?;
        Some(format!("step {} cannot be given its input: {cause}", stage.name))
    })
}

/// Why a run with nothing left to do has failed, if it has.
pub(crate) fn failure(run: &Run, progress: &Progress) -> Option<String> {
    let max_failed = |number| run.definition.plan(number).fanout.max_failed;
    let mut stages = progress.stages.iter().enumerate();
    let Some((number, stage)) =
        stages.find(|(number, stage)| stage.state(max_failed(*number)) == RunState::Failed)
    else {
        return step_without_input(run, progress);
    };
    let Some(task) = stage.open.values().find(|task| task.state() == RunState::Failed) else {
        return Some("every worker of the broadcast left before it had run".into());
    };
    let name = stage.task_name(TaskId::new(number, stage.phase, task.index));
    let tries = if task.attempts > 1 {
        format!(" (after {} attempts)", task.attempts)
    } else {
        String::new()
    };
    let error = if task.error.is_empty() { "failed" } else { &task.error };
    Some(match stage.phase {
        Phase::Map => format!(
            "{} of {} failed, and max_failed is {}; {name}: {error}",
            stage.failed_items(),
            count(stage.items, "item"),
            max_failed(number)
        ),
        _ if stage.failed > 1 => {
            format!("{} of {} tasks failed; {name}: {error}", stage.failed, stage.tasks)
        }
        _ if name == "main" => format!("{error}{tries}"),
        _ => format!("{name}: {error}{tries}"),
    })
}
