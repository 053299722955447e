//! A finished run that is under way again: only what was asked for runs anew.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::TaskId;
use duely_proto::store::{StoredProgress, StoredRun, StoredStep};
use duely_proto::v1::{RunState, StepState};

use super::Oracle;
use super::branches::{self, Decision};
use super::run::{Run, Task};
use super::steps::Step;

#[derive(Clone, PartialEq)]
pub enum Asked {
    Mark,
    Retry,
    RetryFrom(String),
}

/// What operators have asked of finished runs.
#[derive(Default)]
pub struct Reopenings {
    /// The last request for each run.
    asked: BTreeMap<u64, Asked>,
    /// By run and the name that users see: each step's task.
    tasks: BTreeMap<(u64, String), u64>,
}

impl Reopenings {
    pub fn ask(&mut self, run: u64, asked: Asked) {
        self.asked.insert(run, asked);
    }

    pub fn name_step(&mut self, run: u64, name: &str, task: u64) {
        self.tasks.insert((run, name.into()), task);
    }

    pub(super) fn was_asked(&self, run: u64) -> bool {
        self.asked.contains_key(&run)
    }
}

pub(super) fn run_reopened(oracle: &mut Oracle, StoredRun { head, progress, signals }: StoredRun) {
    let head = head.expect("a run has a head");
    let (id, spec) = (head.id, oracle.spec_in(&head));
    let was_asked = oracle.reopenings.was_asked(id) && oracle.finished.remove(&id).is_some();
    check!(was_asked, "final-is-final", "r-{id} is reopened, and nobody asked for that");
    let asked = oracle.reopenings.asked[&id].clone();
    let is_from_a_step = matches!(asked, Asked::RetryFrom(_));
    oracle.count(if is_from_a_step { "runs retried from a step" } else { "runs reopened" });
    oracle.quotas.run_reopened(id, head.extras.as_deref(), oracle.marked.contains(&id));
    oracle.unfinished.insert(id);
    let run = oracle.runs.get_mut(&id).expect("it was created");
    let extras = head.extras.map(|extras| *extras).unwrap_or_default();
    if run.stages.is_empty() && (run.job, &run.spec.needs) != (head.job, &spec.needs) {
        run.met.clear();
    }
    (run.extras.pinned, run.extras.reopened_us) = (extras.pinned, extras.reopened_us);
    run.extras.ends_again = extras.ends_again;
    (run.created, run.found_due_in) = (oracle.now, None);
    run.succeeded_until = run.succeeded_until.min(oracle.now);
    run.collection.iter_mut().for_each(|collection| collection.is_open = false);
    (run.job, run.spec, run.active) = (head.job, spec, progress.is_some());
    // Its caller has had its outcome, and waits no more.
    (run.stopping, run.undoing, run.caller) = (false, false, None);
    let progress = progress.unwrap_or_default();
    if let Asked::RetryFrom(name) = &asked {
        rewind(run, &progress, name, oracle.reopenings.tasks[&(id, name.clone())]);
    }
    if asked != Asked::Mark {
        forget_branches(id, run, &progress);
    }
    requeue_tasks(id, run, &progress);
    requeue_steps(id, run, &progress.steps);
    let is_kept = signals.len() == run.signals.len()
        && signals.iter().zip(&run.signals).all(|(now, before)| {
            (&now.id, now.taken) == (&before.id, before.taken) && (now.taken || now == before)
        });
    check!(is_kept, "signal-once", "r-{id} has {signals:?} in place of {:?}", run.signals);
    if !run.key.is_empty() {
        let key = oracle.keys.entry((run.job, run.key.clone())).or_insert((id, None));
        key.1.take_if(|_| key.0 == id);
    }
}

/// Forgets the step of this name and task, and all that came after it.
fn rewind(run: &mut Run, progress: &StoredProgress, name: &str, task: u64) {
    let (first, spec) = (TaskId(task).stage(), run.spec.clone());
    let mut anew = branches::downstream(run, &[first].into());
    anew.insert(first);
    number_attempts_on(run, progress, &anew);
    if spec.steps.iter().all(|step| step.name != name) {
        anew.remove(&first);
        let own = name.rsplit('/').next().and_then(|own| run.steps.named(task, own));
        let from = own.expect("it was listed").stored.number;
        let is_later =
            |step: &StoredStep| step.task == task && (step.number >= from || step.undoes);
        run.steps.0.retain(|_, step| !is_later(&step.stored));
        run.tasks.remove(&task);
    }
    forget_stages(run, &anew);
    run.job_state = None;
}

/// A retry decides anew the steps that went by a failure, and those whose `if` failed.
fn forget_branches(id: u64, run: &mut Run, progress: &StoredProgress) {
    let opened = || run.stages.keys().copied();
    let has_failed = |at: &usize| branches::outcome(run, *at) == Some(RunState::Failed);
    let failed = BTreeSet::from_iter(opened().filter(has_failed));
    let mut due = branches::downstream(run, &failed);
    due.extend(failed.iter().filter(|at| run.stages[at].decision == Decision::Fails));
    let is_unopened = |at: &usize| progress.stages.get(*at).is_none_or(|stage| !stage.opened);
    let anew = BTreeSet::from_iter(opened().filter(is_unopened));
    let has_had_no_attempt = |at: usize| {
        let mut own = run.tasks.iter().filter(|(task, _)| TaskId(**task).stage() == at);
        own.all(|(_, task)| task.attempts == run.rerun_after.get(&at).copied().unwrap_or(0))
    };
    for at in opened() {
        let is_sound = anew.contains(&at) == due.contains(&at)
            || (anew.contains(&at) && failed.contains(&at) && has_had_no_attempt(at));
        check!(is_sound, "branches", "r-{id} decides {anew:?} anew, in place of {due:?}");
    }
    number_attempts_on(run, progress, &anew);
    forget_stages(run, &anew);
}

fn number_attempts_on(run: &mut Run, progress: &StoredProgress, anew: &BTreeSet<usize>) {
    let last_attempt = run.tasks.values().map(|task| task.attempts).max().unwrap_or(0);
    for stage in anew {
        let after = progress.stages.get(*stage).map_or(last_attempt, |stage| stage.rerun_after);
        check!(after >= last_attempt, "attempt-once", "numbers from {after} on come again");
        run.rerun_after.insert(*stage, after);
    }
}

fn forget_stages(run: &mut Run, anew: &BTreeSet<usize>) {
    run.steps.0.retain(|_, step| !anew.contains(&TaskId(step.stored.task).stage()));
    run.tasks.retain(|task, _| !anew.contains(&TaskId(*task).stage()));
    run.stages.retain(|stage, _| !anew.contains(stage));
}

fn requeue_tasks(id: u64, run: &mut Run, progress: &StoredProgress) {
    for (number, stage) in progress.stages.iter().enumerate() {
        for again in stage.open.iter().filter(|task| task.state() == RunState::Queued) {
            let own = TaskId::new(number, stage.phase(), again.index).0;
            let may_undo = run.has_handler(number) && run.steps.all().any(|step| step.task == own);
            // One that was passed over has its number from before any retry from a step.
            let untouched = || Task { attempts: again.attempts, ..Task::default() };
            let task = run.tasks.entry(own).or_insert_with(untouched);
            check!(task.state != RunState::Succeeded, "final-is-final", "r-{id} reruns a success");
            *task = Task {
                attempts: task.attempts,
                state: RunState::Queued,
                may_undo,
                ..Task::default()
            };
        }
    }
}

/// Of the steps of a task that runs again, those that were cancelled or failed it run anew.
fn requeue_steps(id: u64, run: &mut Run, stored: &[StoredStep]) {
    let is_queued = |task| run.tasks.get(&task).is_some_and(|it| it.state == RunState::Queued);
    for step in run.steps.0.values_mut().filter(|step| is_queued(step.stored.task)) {
        if step.stored.uncaught || step.stored.state() == StepState::Cancelled {
            step.requeue();
        }
    }
    let essence =
        |step: &StoredStep| (step.number, step.name.clone(), step.state(), step.value.clone());
    let (expected, found) = (run.steps.all().map(essence), stored.iter().map(essence));
    let (expected, found) = (Vec::from_iter(expected), Vec::from_iter(found));
    check!(expected == found, "step-once", "r-{id} is reopened with {found:?}, not {expected:?}");
    // A job file's wait that has failed its task is about to begin again.
    for Step { stored, .. } in run.steps.0.values_mut() {
        if stored.name.is_empty() && is_queued(stored.task) {
            check!(stored.state() != StepState::Succeeded, "step-once", "r-{id} reruns {stored:?}");
            (stored.state, stored.wait) = (StepState::Queued.into(), None);
        }
    }
}
