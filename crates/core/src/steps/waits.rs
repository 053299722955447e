//! What follows from a step's change, and the ends of waits that nothing answers.

use std::collections::BTreeMap;

use duely_proto::direct::StepNews;
use duely_proto::store::event::Kind;
use duely_proto::store::{StoredStep, TaskSettled, Waiting};
use duely_proto::v1::{Mode, RunState, StepKind, StepState};
use duely_proto::wire::to_worker;
use duely_proto::{RunId, TaskId};

use super::recording::{ended, failed, give_up_wait, put, steps_of, succeeded, won_by_child};
use crate::context::{Context, Timer, TimerHandle};
use crate::queues::Queues;
use crate::records::{SHORT_LINGER, step_record, waits_for};
use crate::state::{Run, Stage, TaskRef, WorkerId};
use crate::tasks::{Tasks, give_up, settle};
use crate::time::{Span, Time};
use crate::words::span;
use crate::workers::Workers;

/// How long a handler keeps its slot for an answer that may come soon, while nothing needs it.
const LONG_LINGER: Span = Span::millis(50);

#[derive(Default)]
pub(crate) struct Waits {
    /// For each run's earliest deadline.
    timers: BTreeMap<RunId, TimerHandle>,
    /// The packed runs that have been read, and so unpacked, since the last pass.
    read: Vec<RunId>,
}

/// What is looked at to tell a worker of a step.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub tasks: &'a Tasks,
    pub queues: &'a Queues,
    pub workers: &'a Workers,
}

impl Waits {
    /// Sets the run's timer to what its steps say now.
    pub fn wind(&mut self, cx: &mut Context, id: RunId) {
        cx.cancel_timer(self.timers.remove(&id));
        let Some(run) = cx.state().runs.get(&id) else { return };
        let deadline = match run.summary() {
            Some(summary) => summary.deadline.if_set(),
            None => run.progress.as_ref().and_then(|it| Some(it.steps.deadlines().next()?.0)),
        };
        let is_fast = run.definition.is_fast();
        let set = |at| (id, cx.set_timer(is_fast, at, Timer::StepsDue(id)));
        self.timers.extend(deadline.map(set));
    }

    pub fn note_read(&mut self, cx: &Context, id: RunId) {
        self.read.extend(cx.state().runs.get(&id).is_some_and(Run::is_packed).then_some(id));
    }

    pub fn pack_read_runs(&mut self, cx: &mut Context) {
        self.read.drain(..).for_each(|id| cx.pack_again(id));
    }

    pub fn step_changed(&mut self, cx: &mut Context, scope: Scope, run: RunId, number: u32) {
        if let Some(step) = steps_of(cx.state(), run).and_then(|steps| steps.get(number)).cloned() {
            let at = TaskRef { run, task: TaskId(step.task) };
            tell_worker(cx, scope, at, &step);
            if step.state() != StepState::Waiting {
                end_firsts(cx, run, &step);
                wake(cx, at, step);
            }
        }
        self.wind(cx, run);
        self.note_read(cx, run);
    }

    /// Ends the run's waits whose time has come.
    pub fn due(&mut self, cx: &mut Context, run: RunId) {
        let now = cx.wall();
        let due = steps_of(cx.state(), run).into_iter().flat_map(|steps| {
            let due = steps.deadlines().take_while(|(until, _)| *until <= now);
            due.filter_map(|(_, number)| steps.get(number).cloned())
        });
        for step in due.collect::<Vec<_>>() {
            match step.kind() {
                StepKind::Sleep => put(cx, run, succeeded(cx, step, String::new())),
                StepKind::Code => put(cx, run, ended(cx, step, StepState::Queued)),
                _ => time_out(cx, run, step),
            }
        }
        self.wind(cx, run);
    }

    /// A task that is over leaves no wait behind.
    pub fn task_settled(&mut self, cx: &mut Context, at: TaskRef) {
        let progress = cx.state().runs.get(&at.run).and_then(|run| run.progress.as_deref());
        let Some(progress) = progress.filter(|progress| progress.steps.any_waits()) else { return };
        let goes_on = progress.task(at.task).is_some_and(|task| !task.state().is_final());
        if !(goes_on && progress.wants(at.task)) {
            let own = progress.steps.of_task(at.task).cloned().collect();
            cancel(cx, at.run, own, "no longer waits for it");
        }
        release_items(cx, at.run);
        self.note_read(cx, at.run);
    }

    pub fn run_stopping(&mut self, cx: &mut Context, run: RunId) {
        if let Some(steps) = steps_of(cx.state(), run).filter(|steps| steps.any_waits()) {
            let all = steps.all().cloned().collect();
            cancel(cx, run, all, "was stopped");
        }
    }
}

fn cancel(cx: &mut Context, run: RunId, steps: Vec<StoredStep>, reason: &str) {
    for step in steps.into_iter().filter(|step| step.state() == StepState::Waiting) {
        give_up_wait(cx, run, ended(cx, step, StepState::Cancelled), reason);
    }
}

fn time_out(cx: &mut Context, run: RunId, step: StoredStep) {
    let Some(progress) = cx.state().runs[&run].progress.as_deref() else { return };
    let (what, timeout) = (waits_for(progress, &step), Time(step.until_us) - Time(step.started_us));
    let error = format!("timed out after {}, waiting for {what}", span(timeout));
    give_up_wait(cx, run, failed(cx, step, StepState::TimedOut, &error), "timed out on it");
}

/// The attempt of a stopping run is told to stop instead.
fn tell_worker(cx: &mut Context, scope: Scope, at: TaskRef, step: &StoredStep) {
    let attempt = cx.state().attempt(at).filter(|_| cx.state().runs[&at.run].stopping().is_none());
    let Some((attempt, entry)) = attempt.zip(scope.tasks.get(at)) else { return };
    let is_timer = matches!(step.kind(), StepKind::Sleep | StepKind::Code);
    let may_end_soon = !is_timer || Time(step.until_us) - cx.wall() < LONG_LINGER;
    let is_in_the_way = entry.holds_gates() || !scope.queues[entry.queue].ready.is_empty();
    let linger = if may_end_soon && !is_in_the_way { LONG_LINGER } else { SHORT_LINGER };
    let news = StepNews { claim: attempt.claim, step: Some(step_record(step, linger)) };
    scope.workers.send_after_commit(cx, WorkerId(attempt.worker), to_worker::Kind::Step(news));
}

/// Ends the steps that wait for the first of several children, this one among them.
fn end_firsts(cx: &mut Context, run: RunId, child: &StoredStep) {
    let waits_for_it = |step: &&StoredStep| {
        child.state().is_final() && step.wait.iter().any(|it| it.children.contains(&child.number))
    };
    let listening = steps_of(cx.state(), run).into_iter().flat_map(|steps| steps.listening());
    for first in listening.filter(waits_for_it).cloned().collect::<Vec<_>>() {
        put(cx, run, won_by_child(cx, first, child));
    }
}

/// Lets the step's task go on, if it waits for that step.
fn wake(cx: &mut Context, at: TaskRef, step: StoredStep) {
    let progress = cx.state().runs[&at.run].progress.as_deref().filter(|it| it.wants(at.task));
    let task = progress.and_then(|progress| progress.task(at.task));
    let Some(task) = task.filter(|task| task.awaited.contains(&step.number)) else { return };
    if !step.name.is_empty() {
        let since_us = Time(step.until_us).if_set().unwrap_or(cx.wall()).0;
        let waiting = Some(Waiting { since_us, ..task.waiting.clone().unwrap_or_default() });
        settle(cx, at, RunState::Queued, TaskSettled { waiting, ..<_>::default() });
    } else if step.state() == StepState::Succeeded {
        settle(cx, at, RunState::Succeeded, TaskSettled { result: step.value, ..<_>::default() });
    } else {
        give_up(cx, at, RunState::Failed, step.error);
    }
}

/// A run may wait for months, and must not keep the journal that long for maps that are over.
fn release_items(cx: &mut Context, id: RunId) {
    let run = &cx.state().runs[&id];
    let is_over = |(number, stage): (usize, &Stage)| {
        !matches!(stage.mode, Mode::Map | Mode::MapReduce)
            || !stage.opened
            || stage.state(run.definition.plan(number).fanout.max_failed) == RunState::Succeeded
    };
    if run.progress.as_ref().is_some_and(|it| it.items_offset.is_some())
        && run.stages().all(is_over)
    {
        cx.record(Kind::ItemsReleased(id.0));
    }
}
