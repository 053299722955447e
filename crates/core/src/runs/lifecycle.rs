//! Moving a run on, from its due time to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duely_proto::store::event::Kind;
use duely_proto::store::{RunActivated, RunStopping, UndoBegun};
use duely_proto::v1::{self, RunState, Trigger};
use duely_proto::{RunId, formats};

use super::chains::Chains;
use super::deadlines;
use super::lookahead::{Lookahead, look_again_at, look_at};
use super::needs::NeedyRuns;
use super::overlap::WaitingRuns;
use super::stages::{self, Next};
use super::wants::wants;
use crate::ahead::{MOST_AHEAD, Timing};
use crate::context::{Change, Context, EndedRun, Timer, TimerHandle};
use crate::io::Probe;
use crate::records::run_ended;
use crate::state::{Definition, Job, JobId, Name, Run, Stopping, Use};
use crate::tenants::SubmitRates;
use crate::time::{Span, Time};
use crate::workers::Workers;

/// A run that needs others is not missed until it has been due for this long under this leader.
const FOR_HISTORY: Span = Span::secs(1);

#[derive(Default)]
pub(crate) struct Runs {
    /// Each run has one timer at most: for its due time, and then for its expiry.
    timers: BTreeMap<RunId, TimerHandle>,
    needy: NeedyRuns,
    waiting: WaitingRuns,
    /// Runs with a stage that cannot count its tasks until there is a worker.
    without_worker: BTreeSet<RunId>,
    pub(super) rates: SubmitRates,
    chains: Chains,
    lookahead: Lookahead,
}

impl Runs {
    pub fn waiting(&self) -> &WaitingRuns {
        &self.waiting
    }

    pub fn needy(&self) -> &NeedyRuns {
        &self.needy
    }

    pub fn without_worker(&self) -> &BTreeSet<RunId> {
        &self.without_worker
    }

    pub fn rates(&self) -> &SubmitRates {
        &self.rates
    }

    pub fn chains(&self) -> &Chains {
        &self.chains
    }

    /// Whether this leader has a timer for a run that is not activated, or has it wait somewhere.
    pub fn has_taken_up(&self, id: RunId, run: &Run) -> bool {
        self.timers.contains_key(&id)
            || self.waiting.contains(id, run)
            || self.needy.awaited_by(id).next().is_some()
            || self.chains.put_off_with(run.definition.job, id).is_some()
            || self.rates.slowed(&run.definition.namespace).is_some_and(|it| it.contains(&id))
    }

    /// An earlier leader may have decided ahead any run that this one has yet to take up.
    pub fn assume_decided_ahead(&mut self, cx: &Context) {
        self.lookahead.note_decided(cx.wall() + MOST_AHEAD);
    }

    /// Whether a run that is not activated has fallen due, even if the clock has gone back since.
    pub fn has_fallen_due(&self, cx: &Context, id: RunId, run: &Run) -> bool {
        run.due <= cx.wall()
            || self.waiting.contains(id, run)
            || self.needy.awaited_by(id).next().is_some()
    }

    /// How long it is until every run that was decided ahead is due.
    pub fn decided_for(&self, cx: &Context) -> Span {
        self.lookahead.reach(cx.wall())
    }

    /// Whether a run that is nearly due may be made ready now.
    pub fn may_go_ahead(&mut self, cx: &Context, definition: &Definition, due: Time) -> bool {
        self.lookahead.allows(cx, definition, due)
    }

    /// Has a run that was admitted go on at its due time.
    pub(super) fn plan(
        &mut self,
        cx: &mut Context,
        id: RunId,
        definition: &Definition,
        due: Time,
        timing: Timing,
    ) {
        match timing == Timing::Ahead || due <= cx.wall() {
            true => self.fall_due(cx, id, timing),
            false => self.await_due(cx, id, definition, due),
        }
    }

    /// Takes up a run that an earlier leader left, or that has been reopened. `change` tells the
    /// other subjects which, if the run is under way.
    pub fn adopt(&mut self, cx: &mut Context, id: RunId, run: &Run, change: Change) {
        if run.progress.is_none() {
            return self.await_due(cx, id, &run.definition, run.due);
        }
        if run.is_early(cx.wall()) {
            self.lookahead.note_decided(run.due);
        }
        if run.stages().any(|(_, stage)| !stage.opened) {
            self.without_worker.insert(id);
        }
        self.await_expiry(cx, id);
        cx.announce(change);
    }

    pub fn nearly_due(&mut self, cx: &mut Context, id: RunId) {
        let Some(run) = cx.state().runs.get(&id) else { return };
        let (due, is_fast) = (run.due, run.definition.is_fast());
        let is_one_off = run.trigger == Trigger::Submit && !run.is_slowed_past(due);
        if is_one_off && self.lookahead.allows(cx, &run.definition, due) {
            return self.fall_due(cx, id, Timing::Ahead);
        }
        match look_again_at(&run.definition, due, cx.wall()).filter(|_| is_one_off) {
            Some(at) => self.set_timer(cx, id, is_fast, at, Timer::RunNearlyDue(id)),
            None => self.set_timer(cx, id, is_fast, due, Timer::RunDue(id)),
        }
    }

    pub fn due(&mut self, cx: &mut Context, id: RunId) {
        match cx.state().runs.get(&id).is_some_and(|run| run.is_slowed_past(cx.wall())) {
            true => self.slow_down(cx, id),
            false => self.fall_due(cx, id, Timing::WhenDue),
        }
    }

    /// A run that collects events has a new due time.
    pub fn due_changed(&mut self, cx: &mut Context, id: RunId) {
        let Run { definition, due, .. } = cx.state().runs[&id].clone();
        if !self.rates.slowed(&definition.namespace).is_some_and(|slowed| slowed.contains(&id)) {
            self.await_due(cx, id, &definition, due);
        }
    }

    /// Asks history about the needs that are new.
    pub fn look_for_upstream(&mut self, cx: &mut Context) {
        self.needy.ask(cx);
    }

    pub fn upstream_found(&mut self, cx: &mut Context, probe: Probe, found: Option<&v1::Run>) {
        let free = self.needy.take_answer(cx, probe, found);
        free.into_iter().for_each(|id| self.go_on(cx, id, true, Timing::WhenDue));
    }

    pub fn upstream_ended(&mut self, cx: &mut Context, ended: &v1::Run) {
        for id in self.needy.take_ended(cx, ended) {
            self.go_on(cx, id, true, Timing::WhenDue);
        }
    }

    /// When the run ends as missed, unless it has started by then.
    pub fn expiry(&self, id: RunId, run: &Run) -> Option<Time> {
        let is_needy = self.needy.awaited_by(id).next().is_some();
        run.expiry().into_iter().chain(is_needy.then(|| run.needs_deadline()).flatten()).min()
    }

    /// Keeps a run back until its namespace's submit rate lets it go on.
    pub(super) fn slow_down(&mut self, cx: &mut Context, id: RunId) {
        self.rates.slow_down(&cx.state().runs[&id].definition.namespace, id);
        self.await_expiry(cx, id);
    }

    /// Keeps back a run that another has led to, if its job has had its share of those for now.
    pub(super) fn puts_off(&mut self, cx: &Context, id: RunId, definition: &Definition) -> bool {
        definition.has_branches() && !self.chains.lets_pass(cx.mono(), definition.job, id)
    }

    pub fn release_slowed(&mut self, cx: &mut Context) {
        for id in self.rates.release(cx).into_iter().chain(self.chains.release(cx.mono())) {
            if let Some(Run { definition, due, .. }) = cx.state().runs.get(&id).cloned() {
                self.plan(cx, id, &definition, due, Timing::WhenDue);
            }
        }
    }

    /// Activates the runs that no earlier run blocks any more. True if there was any.
    pub fn activate_unblocked(&mut self, cx: &mut Context) -> bool {
        let mut was_any = false;
        while let Some(id) = self.waiting.take_unblocked(cx.state()) {
            was_any = true;
            activate(cx, id, true, Timing::WhenDue);
        }
        was_any
    }

    /// Opens each stage and phase that can be opened, and ends the run when none is left to work.
    pub fn advance(&mut self, cx: &mut Context, workers: &Workers, id: RunId, timing: Timing) {
        self.without_worker.remove(&id);
        loop {
            match stages::next(cx, workers, id) {
                Some(Next::Open(opening)) => {
                    cx.announce(Change::StageOpened {
                        run: id,
                        stage: opening.stage as usize,
                        timing,
                    });
                    cx.record(Kind::StageOpened(opening));
                }
                Some(Next::WaitForWorker) => {
                    self.without_worker.insert(id);
                    return;
                }
                Some(Next::Undo) => {
                    cx.record(Kind::UndoBegun(UndoBegun { run: id.0, since_us: cx.wall().0 }));
                    return cx.announce(Change::RunReopened(id));
                }
                Some(Next::End(state, reason)) => return self.end(cx, id, state, reason),
                Some(Next::WaitForTasks) | None => return,
            }
        }
    }

    pub fn task_settled(&mut self, cx: &mut Context, workers: &Workers, id: RunId) {
        self.advance(cx, workers, id, Timing::WhenDue);
        // A run whose grant came back counts as unstarted again.
        if cx.state().runs.get(&id).is_some_and(|run| run.expiry().is_some()) {
            self.await_expiry(cx, id);
        }
    }

    pub fn workers_changed(&mut self, cx: &mut Context, workers: &Workers) {
        for id in self.without_worker.clone() {
            self.advance(cx, workers, id, Timing::WhenDue);
        }
    }

    pub fn jobs_changed(&mut self, jobs: &BTreeSet<JobId>) {
        jobs.iter().for_each(|job| self.waiting.recheck(*job));
    }

    /// The runs that wait for these jobs now wait for them under their new names.
    pub fn jobs_renamed(&mut self, cx: &Context, namespace: &Name, old_names: &[Name]) {
        let needing = old_names.iter().flat_map(|name| self.needy.needing(namespace, name));
        for id in BTreeSet::from_iter(needing) {
            let run = &cx.state().runs[&id];
            self.needy.add(id, run.definition.job, wants(cx.state(), id, run));
        }
    }

    pub fn namespace_deleted(&mut self, namespace: &str) {
        self.rates.forget_namespace(namespace);
    }

    pub fn forget_past(&mut self, cx: &Context) {
        self.lookahead.forget_past(cx.wall());
    }

    /// Ends a run that has not started in time. `cause` says what it waited for.
    pub fn expire(&mut self, cx: &mut Context, id: RunId, cause: &str) {
        let run = &cx.state().runs[&id];
        if run.expiry() == self.expiry(id, run) {
            return self.miss(cx, id, &format!(". {cause}"));
        }
        let span = Span::of(run.definition.spec.needs_timeout);
        self.stop(
            cx,
            id,
            RunState::Missed,
            format!("its needs were not met within {span}. {cause}"),
        );
    }

    /// Decides the run's outcome. It ends at once, or as soon as its running attempts have stopped;
    /// until then they keep their locks and permits.
    pub fn stop(&mut self, cx: &mut Context, id: RunId, state: RunState, reason: String) {
        if cx.state().runs.get(&id).is_some_and(|run| run.stopping().is_none()) {
            self.decide_outcome(cx, id, Stopping { state, reason, may_undo: false }, true);
        }
    }

    /// Stops a run, after which its handlers that use steps get to undo their work.
    pub fn cancel(&mut self, cx: &mut Context, id: RunId, reason: String) {
        if cx.state().runs.get(&id).is_some_and(|run| run.stopping().or(run.undoing()).is_none()) {
            let may_undo = cx.state().format() >= formats::STEPS;
            self.decide_outcome(
                cx,
                id,
                Stopping { state: RunState::Cancelled, reason, may_undo },
                true,
            );
        }
    }

    /// Ends a run without waiting for workers, whatever outcome was decided before.
    pub fn force_end(&mut self, cx: &mut Context, id: RunId, state: RunState, reason: String) {
        self.decide_outcome(cx, id, Stopping { state, reason, may_undo: false }, false);
    }

    fn decide_outcome(
        &mut self,
        cx: &mut Context,
        id: RunId,
        outcome: Stopping,
        waits_for_workers: bool,
    ) {
        let has_more_to_do = cx.state().runs[&id].progress.as_deref().is_some_and(|progress| {
            let will_undo = outcome.may_undo && progress.tasks_to_undo().next().is_some();
            progress.running() > 0
                || progress.steps.any_waits()
                || will_undo
                || progress.has_left_pod()
        });
        if !has_more_to_do {
            return self.end(cx, id, outcome.state, outcome.reason);
        }
        cx.record(Kind::RunStopping(RunStopping { run: id.0, verdict: Some(outcome.stored()) }));
        cx.announce(Change::RunStopping { run: id, waits_for_workers });
    }

    fn fall_due(&mut self, cx: &mut Context, id: RunId, timing: Timing) {
        let Some(run) = cx.state().runs.get(&id) else { return };
        if run.expiry().is_some_and(|at| at < cx.wall()) {
            return self.miss(cx, id, ": it was found too late");
        }
        if timing == Timing::Ahead {
            self.lookahead.note_decided(run.due);
        }
        let wants = wants(cx.state(), id, run);
        if wants.is_empty() {
            return self.go_on(cx, id, false, timing);
        }
        self.needy.add(id, run.definition.job, wants);
        // History gets a moment to answer, however late the run is found.
        match self.expiry(id, run) {
            Some(at) => {
                self.set_timer(cx, id, true, at.max(cx.wall() + FOR_HISTORY), Timer::RunExpires(id))
            }
            None => cx.cancel_timer(self.timers.remove(&id)),
        }
    }

    /// Activates a run that is due and has no need left, unless earlier runs stand in its way.
    fn go_on(&mut self, cx: &mut Context, id: RunId, was_held: bool, timing: Timing) {
        let is_blocked = self.waiting.add_if_blocked(cx.state(), id, &cx.state().runs[&id]);
        self.await_expiry(cx, id);
        if !is_blocked {
            activate(cx, id, was_held, timing);
        }
    }

    fn miss(&mut self, cx: &mut Context, id: RunId, detail: &str) {
        let span = Span::of(cx.state().runs[&id].definition.spec.expires);
        self.stop(
            cx,
            id,
            RunState::Missed,
            format!("not started within {span} of its due time{detail}"),
        );
    }

    fn end(&mut self, cx: &mut Context, id: RunId, state: RunState, reason: String) {
        cx.cancel_timer(self.timers.remove(&id));
        self.without_worker.remove(&id);
        let run = &cx.state().runs[&id];
        let (definition, job) = (&run.definition, run.definition.job);
        self.needy.remove(id);
        self.chains.forget(job, id);
        self.waiting.remove(id, run);
        self.waiting.recheck(job);
        self.rates.forget_run(&definition.namespace, id);
        let ended = run_ended(id, run, state, reason, cx.wall(), Span(cx.config().key_window));
        let Definition { namespace, spec, .. } = &**definition;
        let is_followed = run.trigger == Trigger::Child
            || spec.follow_ups().next().is_some()
            || self.needy.is_needed(namespace, &spec.name)
            || !cx.state().users(namespace, &Use::Success(spec.name.as_str().into())).is_empty();
        let followed = ended.run.as_ref().filter(|_| is_followed).map(|record| {
            let (definition, extras) = (definition.clone(), run.extras());
            Box::new(EndedRun { definition, extras, record: record.clone() })
        });
        ended.run.iter().for_each(|record| deadlines::run_ended(cx, id, record));
        let counts = |job: &&Arc<Job>| job.counts_failure_of(&cx.state().runs[&id]);
        if state == RunState::Failed
            && let Some(counting) = cx.state().jobs.get(&job).filter(counts)
        {
            let in_a_row = counting.failures_in_a_row.saturating_add(1);
            let run = Box::new(ended.run.clone().unwrap_or_default());
            cx.announce(Change::FailureCounted { job, run, in_a_row });
        }
        ended.run.iter().for_each(|record| cx.note_outcome(job, record));
        cx.record(Kind::RunEnded(Box::new(ended)));
        cx.announce(Change::RunEnded { run: id, job, followed });
    }

    fn await_due(&mut self, cx: &mut Context, id: RunId, definition: &Definition, due: Time) {
        let (at, timer) = match due > cx.wall() {
            true => (look_at(definition, due), Timer::RunNearlyDue(id)),
            false => (due, Timer::RunDue(id)),
        };
        self.set_timer(cx, id, definition.is_fast(), at, timer);
    }

    fn await_expiry(&mut self, cx: &mut Context, id: RunId) {
        match cx.state().runs.get(&id).and_then(Run::expiry) {
            Some(at) => self.set_timer(cx, id, true, at, Timer::RunExpires(id)),
            None => cx.cancel_timer(self.timers.remove(&id)),
        }
    }

    fn set_timer(&mut self, cx: &mut Context, id: RunId, is_fast: bool, at: Time, timer: Timer) {
        let earlier = self.timers.insert(id, cx.set_timer(is_fast, at, timer));
        cx.cancel_timer(earlier);
    }
}

fn activate(cx: &mut Context, id: RunId, was_blocked: bool, timing: Timing) {
    let run = &cx.state().runs[&id];
    let extras = run.extras();
    let since = run.due.max(Time(extras.asked_us.max(extras.reopened_us)).min(cx.wall()));
    let held = if was_blocked { cx.wall() - since } else { Span::ZERO };
    cx.record(Kind::RunActivated(RunActivated { run: id.0, since_us: since.0, held_us: held.0 }));
    cx.announce(Change::RunActivated(id, timing));
}
