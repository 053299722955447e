//! The life of a run: created, due, its turn, its stages, its end.

use duely_proto::store::event::Kind;
use duely_proto::store::{RunActivated, RunEnded, RunStopping, StageOpened, Verdict};
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{Mode, Overlap, RunState, Trigger};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};
use duely_spec::format_duration;

use super::ahead::look_at;
use super::{Leader, Timer};
use crate::state::{Definition, JobId, Progress, Run, TaskRef, follow_ups};
use crate::view;

/// How many keys are forgotten in one event, give or take those of the same microsecond.
const KEYS_A_PASS: usize = 10_000;

/// A line of one job's runs, which go in order of due time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turn {
    Regular(JobId),
    Backfill(JobId),
}

impl Turn {
    pub fn both(job: JobId) -> [Turn; 2] {
        [Turn::Regular(job), Turn::Backfill(job)]
    }

    pub fn of(run: &Run) -> Turn {
        let job = run.definition.job;
        if run.trigger == Trigger::Backfill { Turn::Backfill(job) } else { Turn::Regular(job) }
    }
}

impl Leader {
    pub(super) fn next_run_id(&self) -> RunId {
        RunId(self.state.last_run + 1)
    }

    /// Has a run that was admitted go on at its due time.
    pub(super) fn plan_run(&mut self, id: RunId, definition: &Definition, due: i64) {
        if due <= self.now.wall { self.fall_due(id) } else { self.await_due(id, definition, due) }
    }

    /// The run's timer has gone off at its due time.
    pub(super) fn wake_run(&mut self, id: RunId) {
        match self.state.runs.get(&id).filter(|run| run.is_slowed_past(self.now.wall)) {
            Some(run) => self.slow_down(id, &run.definition.clone()),
            None => self.fall_due(id),
        }
    }

    /// Takes up a run that an earlier leader left, or that has been reopened.
    pub(super) fn adopt_run(&mut self, id: RunId, run: &Run) {
        let Some(progress) = &run.progress else {
            return self.await_due(id, &run.definition, run.due);
        };
        for (number, stage) in progress.stages.iter().enumerate().filter(|(_, stage)| stage.opened)
        {
            for (index, task) in &stage.open {
                let at = TaskRef { run: id, task: TaskId::new(number, stage.phase, *index) };
                self.seat(at);
                if task.attempt.as_ref().is_some_and(|attempt| attempt.accepted_us != 0) {
                    self.await_callback(at);
                }
            }
            self.seat_window(id, number, None);
        }
        if progress.stages.iter().any(|stage| !stage.opened) {
            self.workerless.insert(id);
        }
        self.await_expiry(id);
    }

    fn await_due(&mut self, id: RunId, definition: &Definition, due: i64) {
        let (at, timer) = match due > self.now.wall {
            true => (look_at(definition, due), Timer::RunSoon(id)),
            false => (due, Timer::Run(id)),
        };
        let earlier = self.run_alarms.insert(id, self.timers.set(definition.is_fast(), at, timer));
        self.timers.cancel(earlier);
    }

    pub(super) fn foresee_run(&mut self, id: RunId) {
        let Some(run) = self.state.runs.get(&id) else { return };
        let (definition, due) = (run.definition.clone(), run.due);
        let is_one_off = run.trigger == Trigger::Submit && !run.is_slowed_past(due);
        if is_one_off && self.may_go_ahead(&definition, due) {
            return self.as_of(due, |leader| leader.fall_due(id));
        }
        self.run_alarms.insert(id, self.timers.set(definition.is_fast(), due, Timer::Run(id)));
    }

    pub(super) fn await_expiry(&mut self, id: RunId) {
        self.timers.cancel(self.run_alarms.remove(&id));
        if let Some(at) = self.state.runs.get(&id).and_then(Run::expiry) {
            self.run_alarms.insert(id, self.timers.set(true, at, Timer::Expiry(id)));
        }
    }

    pub(super) fn expire(&mut self, id: RunId) {
        self.run_alarms.remove(&id);
        let Some(run) = self.state.runs.get(&id).filter(|run| run.expiry().is_some()) else {
            return;
        };
        let span = format_duration(run.definition.spec.expires.micros());
        let waited = self.explain_run(id, run, self.now).sentence;
        self.stop_run(
            id,
            RunState::Missed,
            format!("not started within {span} of its due time. {waited}"),
        );
    }

    fn fall_due(&mut self, id: RunId) {
        let Some(run) = self.state.runs.get(&id) else { return };
        if run.expiry().is_some_and(|at| at < self.now.wall) {
            let span = format_duration(run.definition.spec.expires.micros());
            let reason =
                format!("not started within {span} of its due time: it was found too late");
            return self.stop_run(id, RunState::Missed, reason);
        }
        let (turn, place) = (Turn::of(run), (run.due, id));
        let behind_others = run.trigger != Trigger::Submit || run.definition.spec.stateful;
        let must_wait = self.must_wait(run) || (behind_others && self.turns.contains_key(&turn));
        self.await_expiry(id);
        if must_wait {
            self.turns.entry(turn).or_default().insert(place);
            self.turns_to_check.insert(turn);
        } else {
            self.activate(id, false);
        }
    }

    fn must_wait(&self, run: &Run) -> bool {
        let Some(job) = self.state.jobs.get(&run.definition.job) else { return false };
        match run.trigger {
            // A run keeps its version, and so may use the state after its job has given it up.
            _ if job.spec().stateful || run.definition.spec.stateful => job.tally.activated() > 0,
            Trigger::Backfill => job.tally.backfills.len() >= run.extras().parallel.max(1) as usize,
            Trigger::Schedule => {
                job.spec().overlap() != Overlap::Allow && !job.tally.active.is_empty()
            }
            _ => false,
        }
    }

    /// Activates the runs whose turn has come. True if there was any line to look at.
    pub(super) fn take_turns(&mut self) -> bool {
        let turns = std::mem::take(&mut self.turns_to_check);
        for turn in &turns {
            while let Some(&(_, id)) = self.turns.get(turn).and_then(|waiting| waiting.first())
                && self.state.runs.get(&id).is_some_and(|run| !self.must_wait(run))
            {
                self.leave_turn(id);
                self.activate(id, true);
            }
        }
        !turns.is_empty()
    }

    fn leave_turn(&mut self, id: RunId) {
        let Some(run) = self.state.runs.get(&id).filter(|run| run.progress.is_none()) else {
            return;
        };
        let turn = Turn::of(run);
        if let Some(waiting) = self.turns.get_mut(&turn)
            && waiting.remove(&(run.due, id))
            && waiting.is_empty()
        {
            self.turns.remove(&turn);
        }
    }

    fn activate(&mut self, id: RunId, waited: bool) {
        let Some(run) = self.state.runs.get(&id) else { return };
        let since_us = run.due.max(run.extras().asked_us.min(self.now.wall));
        let held_us = if waited { self.now.wall - since_us } else { 0 };
        self.record(Kind::RunActivated(RunActivated { run: id.0, since_us, held_us }));
        self.advance(id);
    }

    /// Opens each stage and phase that can be opened, and ends the run when none is left to work.
    pub(super) fn advance(&mut self, id: RunId) {
        while let Some(opening) = self.next_opening(id) {
            let stage = opening.stage as usize;
            self.record(Kind::StageOpened(opening));
            self.seat_window(id, stage, None);
        }
        let Some(run) = self.state.runs.get(&id) else { return };
        let Some(progress) = run.progress.as_ref().filter(|progress| progress.running() == 0)
        else {
            return;
        };
        if let Some(verdict) = progress.verdict.clone() {
            return self.end_run(id, verdict.state(), verdict.reason);
        }
        if progress.stages.iter().any(|stage| stage.unfinished() > 0)
            || self.workerless.contains(&id)
        {
            return;
        }
        match view::failure(run, progress) {
            Some(reason) => self.end_run(id, RunState::Failed, reason),
            None => self.end_run(id, RunState::Succeeded, String::new()),
        }
    }

    fn next_opening(&mut self, id: RunId) -> Option<StageOpened> {
        self.workerless.remove(&id);
        let run = self.state.runs.get(&id)?;
        let progress = run.progress.as_deref().filter(|progress| progress.verdict.is_none())?;
        for (number, stage) in progress.stages.iter().enumerate() {
            if stage.unfinished() > 0 {
                continue;
            }
            let plan = run.definition.plan(number);
            let mut opening = StageOpened {
                run: id.0,
                stage: number as u32,
                since_us: self.now.wall.max(run.due),
                ..<_>::default()
            };
            if stage.opened {
                let next =
                    stage.next_phase().filter(|_| stage.phase_passed(plan.fanout.max_failed));
                let Some((phase, tasks)) = next else { continue };
                return Some(StageOpened { phase: phase.into(), tasks, ..opening });
            }
            // A step that cannot be given its input stays unopened, and fails the run.
            if !progress.is_reached(&run.definition, number)
                || (!plan.after.is_empty() && progress.step_input(&run.definition, number).is_err())
            {
                continue;
            }
            if plan.after.is_empty() {
                opening.since_us = progress.since;
            }
            let workers = || self.able_workers(&run.definition, number);
            match plan.mode {
                Mode::Map | Mode::MapReduce => {
                    (opening.phase, opening.tasks) = (Phase::Split.into(), 1)
                }
                Mode::Sharded if plan.fanout.shards > 0 => opening.tasks = plan.fanout.shards,
                Mode::Sharded => opening.tasks = workers().len() as u32,
                Mode::Broadcast => {
                    opening.targets = workers().iter().map(|worker| worker.0).collect();
                    opening.tasks = opening.targets.len() as u32;
                }
                Mode::Single | Mode::Unspecified => opening.tasks = 1,
            }
            if opening.tasks > 0 {
                return Some(opening);
            }
            self.workerless.insert(id);
        }
        None
    }

    /// Decides the run's outcome. It ends at once, or as soon as its running attempts have stopped;
    /// until then they keep their locks and permits.
    pub(super) fn stop_run(&mut self, id: RunId, state: RunState, reason: String) {
        self.recall(id);
        let Some(run) = self.state.runs.get(&id).filter(|run| run.verdict().is_none()) else {
            return;
        };
        if run.running() == 0 {
            return self.end_run(id, state, reason);
        }
        let verdict = Some(Verdict { state: state.into(), reason });
        self.record(Kind::RunStopping(RunStopping { run: id.0, verdict }));
        for at in self.line.tasks_of(id) {
            match self.state.attempt(at) {
                None => self.unseat(at),
                // No worker will report the end of an asynchronous job.
                Some(attempt) if attempt.accepted_us != 0 => self.abandon(at),
                Some(_) => self.order_kill(at),
            }
        }
    }

    fn end_run(&mut self, id: RunId, state: RunState, reason: String) {
        self.leave_turn(id);
        self.timers.cancel(self.run_alarms.remove(&id));
        self.workerless.remove(&id);
        self.line.tasks_of(id).into_iter().for_each(|at| self.unseat(at));
        let Some(run) = self.state.runs.get(&id) else { return };
        let definition = run.definition.clone();
        if let Some(pace) = self.paces.get_mut(&definition.namespace) {
            pace.slowed.remove(&id);
        }
        let mut record = view::finished_run(id, run, state, reason);
        record.ended = Some(timestamp(self.now.wall));
        let mut remains = run.stored(id);
        let progress =
            remains.progress.get_or_insert_with(|| Progress::new(&definition, 0, 0).stored());
        for stage in progress.stages.iter_mut().filter(|_| state == RunState::Succeeded) {
            stage.keys.clear();
            // The run's own result holds them too, unless it was too large.
            stage.results_dropped |= record.result.is_empty() && !stage.results.is_empty();
            stage.results.clear();
        }
        let mut depth = 0;
        if let Some(extras) = remains.head.as_mut().and_then(|head| head.extras.as_mut()) {
            (extras.params, extras.input, extras.key, extras.traceparent) = <_>::default();
            depth = extras.depth;
        }
        let followed = follow_ups(&definition.spec).next().map(|_| record.clone());
        let key_expires_us =
            if record.key.is_empty() { 0 } else { self.now.wall + self.config.key_window };
        let ended =
            RunEnded { id: id.0, run: Some(record), remains: Some(remains), key_expires_us };
        self.record(Kind::RunEnded(Box::new(ended)));
        let waiting =
            Turn::both(definition.job).into_iter().filter(|turn| self.turns.contains_key(turn));
        self.turns_to_check.extend(waiting);
        self.run_ended_for_clock(definition.job);
        if let Some(record) = followed {
            self.follow_up(&definition, id, depth, &record);
        }
    }

    pub(super) fn expire_keys(&mut self) {
        let expired = self.state.key_expiries.iter().take_while(|(at, ..)| *at <= self.now.wall);
        if let Some((until, ..)) = expired.take(KEYS_A_PASS).last() {
            self.record(Kind::KeysExpired(*until));
        }
    }
}
