//! Runs: made once, in their order, stage by stage, ended once, and followed up once.

use std::collections::BTreeMap;
use std::rc::Rc;

use duely_proto::store::{ItemsAdded, RunEnded, RunHead, StageOpened};
use duely_proto::time::Micros;
use duely_proto::v1::{self, FollowUp, JobSpec, Overlap, RunState, Trigger};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, log_id};

use super::branches::{self, Decision};
use super::children::{self, Caller};
use super::run::{Run, Stage};
use super::steps::Steps;
use super::{Oracle, collecting, events, lateness, needs, pods};
use crate::events::jobs::SCHEDULE;
use crate::handlers::item;

impl Oracle {
    pub fn unfinished(&self) -> impl Iterator<Item = u64> {
        self.unfinished.iter().copied()
    }

    pub fn finished(&self) -> impl Iterator<Item = &RunEnded> {
        self.finished.keys().filter_map(|id| self.in_history(*id))
    }

    pub fn in_history(&self, id: u64) -> Option<&RunEnded> {
        self.finished.get(&id).filter(|_| !self.forgotten.contains(&id)).map(Box::as_ref)
    }

    /// History drops the run, if it has finished.
    pub fn forget(&mut self, id: u64) {
        self.forgotten.extend(self.finished.get(&id).map(|_| id));
    }

    pub fn is_child(&self, id: u64) -> bool {
        self.runs[&id].trigger == Trigger::Child
    }

    pub fn key_of(&self, id: u64) -> Option<v1::RunKey> {
        let run = self.runs.get(&id).filter(|run| !run.key.is_empty())?;
        Some(v1::RunKey { job: run.spec.name.clone(), key: run.key.clone() })
    }

    /// Of runs, and of the records that stand for runs which never were.
    pub fn run_ids(&self) -> impl Iterator<Item = u64> {
        self.unfinished().chain(self.finished.keys().copied())
    }

    pub(super) fn unfinished_run(&mut self, id: u64) -> &mut Run {
        check!(self.unfinished.contains(&id), "final-is-final", "r-{id} is not under way");
        self.runs.get_mut(&id).expect("it was created")
    }

    pub(super) fn spec_in(&self, head: &RunHead) -> Rc<JobSpec> {
        let own = head.extras.as_ref().and_then(|extras| extras.definition.as_ref());
        let own = own.and_then(|own| own.version.clone()?.spec).map(Rc::new);
        let kept = || self.jobs.get(head.job)?.versions.get(&head.version).cloned();
        own.or_else(kept).unwrap_or_else(|| panic!("[one-history] {head:?} names no version"))
    }

    pub(super) fn run_created(&mut self, head: RunHead) {
        let (id, spec, trigger) = (head.id, self.spec_in(&head), head.trigger());
        let is_new = !self.runs.contains_key(&id) && !self.finished.contains_key(&id);
        check!(is_new, "one-history", "r-{id} is created twice");
        let is_own = RunId(id).partition() == self.partition;
        check!(
            is_own,
            "unique-ids",
            "r-{id} would be routed away from partition {}",
            self.partition
        );
        self.count("runs");
        let extras = head.extras.map(|extras| *extras).unwrap_or_default();
        let input = self.bodies.expand(id, &extras.input);
        let caller = Some(Caller { run: extras.caller, step: extras.caller_step });
        let caller = caller.filter(|_| trigger == Trigger::Child);
        let earlier = self.runs.get(&extras.parent.max(extras.caller));
        let mut submitter = earlier.and_then(|earlier| earlier.submitter);
        match (trigger, caller) {
            (Trigger::Schedule, _) => {
                let own = &spec.all_schedules()[extras.schedule as usize].params;
                check!(extras.params == *own, "instant-once", "r-{id} has {:?}", extras.params);
                self.account((head.job, extras.schedule as usize), 1, head.due_us);
            }
            (Trigger::FollowUp, _) => self.follow_up_made(extras.parent),
            (Trigger::Submit, _) => submitter = self.submissions.became_run(&input, id, &extras),
            (_, Some(caller)) => children::created(self, id, caller),
            _ => {}
        }
        self.quotas.run_created(id, trigger, &extras);
        if !extras.key.is_empty() {
            let earlier = self.keys.insert((head.job, extras.key.clone()), (id, None));
            check!(earlier.is_none(), "key-once", "r-{id} has the key of {earlier:?}");
        }
        let is_on_time = !matches!(trigger, Trigger::Submit | Trigger::Event)
            || (head.due_us <= self.last_batch
                && !self.stepped.contains(&self.leader)
                && !self.quotas.may_slow_runs());
        let is_due_at_once = is_on_time && !needs::may_be_paced(self, head.job, &spec);
        let run = Run {
            job: head.job,
            spec,
            trigger,
            due: head.due_us,
            key: extras.key.clone(),
            params: extras.params.clone(),
            input,
            submitter,
            caller,
            extras,
            created: self.now,
            found_due_in: is_due_at_once.then(|| self.epoch()),
            collection: None,
            met: Vec::new(),
            has_opened: false,
            succeeded_until: 0,
            active: false,
            stopping: false,
            undoing: false,
            steps: Steps::default(),
            signals: Vec::new(),
            rerun_after: BTreeMap::new(),
            stages: BTreeMap::new(),
            tasks: BTreeMap::new(),
            ended_attempts: 0,
            job_state: None,
        };
        self.runs.insert(id, run);
        self.unfinished.insert(id);
        lateness::due_changed(self, id);
        needs::run_created(self, id);
        if trigger == Trigger::Event {
            collecting::created(self, id);
        }
    }

    /// `count` instants, the last of them due at `last`, have become a run or a record.
    fn account(&mut self, (id, schedule): (u32, usize), count: u64, last: i64) {
        check!(
            last <= self.latest_wall + duely_core::FORESIGHT,
            "never-early",
            "job {id} fired {last} far ahead of every clock"
        );
        *self.counts.entry("instants").or_default() += count;
        self.jobs.account(id, schedule, count, last);
        if schedule > 0 {
            self.count("instants of a second schedule");
        }
    }

    /// A record of skipped or missed instants, which may extend an earlier one.
    fn account_for_record(&mut self, id: u64, record: &v1::Run) {
        let (job, _) = self.jobs.named(&record.job).expect("only a job that exists skips instants");
        let earlier = self.finished.get(&id).and_then(|ended| ended.run.as_ref());
        check!(
            !record.reason.is_empty()
                && !self.runs.contains_key(&id)
                && earlier.is_none_or(|old| (&old.job, old.due) == (&record.job, record.due)),
            "instant-once",
            "{record:?} replaces {earlier:?}"
        );
        let known = earlier.map_or(0, |old| old.instants);
        let (is_new, schedule) = (earlier.is_none(), record.params.get(SCHEDULE));
        // A bare number parses as an id too.
        let mut names = record.reason.split(' ').filter(|word| word.starts_with("r-"));
        let overlapped =
            names.find_map(RunId::parse).filter(|_| record.reason.starts_with("overlap"));
        let overlapped = overlapped.map(|id| &self.runs[&id.0]);
        let schedule = schedule.map_or(0, |index| index.parse().expect("it is an index"));
        let is_others =
            |run: &Run| run.trigger == Trigger::Schedule && run.extras.schedule != schedule;
        let has_several = record.params.contains_key(SCHEDULE);
        check!(
            !has_several || !overlapped.is_some_and(is_others),
            "overlap-policy",
            "{record:?} is another schedule's"
        );
        self.account(
            (job, schedule as usize),
            record.instants - known,
            record.last_instant.micros(),
        );
        if is_new {
            lateness::instants_passed(self, id, job, record);
        }
    }

    fn follow_up_made(&mut self, parent: u64) {
        self.count("follow-ups");
        let owed = self.owed.entry(parent).or_default();
        check!(*owed > 0, "follow-up-once", "r-{parent} is followed up once too often");
        *owed -= 1;
    }

    pub(super) fn run_activated(&mut self, id: u64) {
        check!(!self.unfinished_run(id).active, "one-history", "r-{id} is activated twice");
        let run = &self.runs[&id];
        check!(
            run.due <= self.latest_wall + duely_core::FORESIGHT,
            "never-early",
            "r-{id} is active long before it is due"
        );
        if let Some(spec) = self.jobs.live(run.job).map(|job| job.spec()) {
            let others = self.unfinished.iter().map(|other| &self.runs[other]);
            let others = others.filter(|other| other.job == run.job && other.active);
            let backfills =
                others.clone().filter(|other| other.trigger == Trigger::Backfill).count();
            let all = others.count();
            let has_room = match run.trigger {
                _ if spec.stateful => all == 0,
                Trigger::Schedule => spec.overlap() == Overlap::Allow || all == backfills,
                Trigger::Backfill => backfills < run.extras.parallel as usize,
                _ => true,
            };
            check!(has_room, "overlap-policy", "r-{id} is active beside {all} others");
        }
        self.decided_ahead.extend((run.due > self.latest_wall).then(|| run.spec.clone()));
        self.decided_until = self.decided_until.max(run.due);
        self.unfinished_run(id).active = true;
    }

    pub(super) fn stage_opened(&mut self, opened: &StageOpened) {
        let (id, number, phase) = (opened.run, opened.stage as usize, opened.phase());
        let run = self.unfinished_run(id);
        let earlier = run.stages.get(&number);
        let split = earlier.and_then(|stage| stage.split);
        let decision = earlier.map_or_else(|| branches::decide(run, number), |it| it.decision);
        let is_due = match earlier {
            Some(stage) => stage.phase as i32 + 1 == phase as i32 && run.phase_passed(number),
            None => !matches!(decision, Decision::NotYet | Decision::Blocked),
        };
        let goes_on = run.active && !run.stopping && !run.undoing;
        check!(is_due && goes_on, "stage-order", "{opened:?} is out of order");
        let verdict = opened.verdict.as_ref().map(|verdict| verdict.state());
        let (expected, what) = match decision {
            Decision::Skipped => (Some(RunState::Skipped), "steps skipped"),
            Decision::Fails => (Some(RunState::Failed), "steps whose condition fails"),
            _ if run.spec.steps.get(number).is_some_and(|it| it.when() == v1::When::Failed) => {
                (None, "steps that follow a failure")
            }
            _ => (None, "stages opened"),
        };
        check!(verdict == expected, "branches", "{opened:?} is a step that {decision:?}");
        if !std::mem::replace(&mut run.has_opened, true) {
            needs::check_are_met(id, run);
        }
        if let Some(state) = verdict {
            run.task_mut(TaskId::new(number, phase, 0).0).state = state;
        }
        let batch = run.fanout(number).batch.max(1);
        let targets = opened.targets.clone();
        let items = split.map_or(0, |split| self.attempts[&split].items);
        let stage = Stage { decision, phase, tasks: opened.tasks, targets, items, split };
        self.unfinished_run(id).stages.insert(number, stage);
        self.count(what);
        if phase == Phase::Map {
            let split = split.expect("a split that passed has an attempt");
            let written: Vec<String> =
                (0..self.attempts[&split].items).map(|at| item(split, at)).collect();
            let listed = self.lists.get(&log_id(&split.to_be_bytes()));
            check!(
                listed == Some(&written) && opened.tasks == (written.len() as u32).div_ceil(batch),
                "items-once",
                "r-{id} opens {} tasks on {listed:?}, but its split wrote {written:?}",
                opened.tasks
            );
        }
    }

    pub(super) fn items_added(&mut self, added: ItemsAdded) {
        self.unfinished_run(added.run);
        let (list, items) =
            (self.lists.entry(added.list).or_default(), added.items.unwrap_or_default());
        check!(items.first as usize == list.len(), "items-once", "{items:?} follow {list:?}");
        list.extend(items.items);
    }

    pub(super) fn items_released(&mut self, id: u64) {
        let run = self.unfinished_run(id);
        let mut maps = run.stages.iter().filter(|(_, stage)| stage.phase != Phase::Main);
        let are_over = maps.all(|(number, _)| run.stage_passed(*number));
        check!(are_over, "items-once", "r-{id} gives up items that it needs");
        self.count("items released");
    }

    pub(super) fn undo_begun(&mut self, id: u64) {
        pods::check_run_has_none(self, id);
        let run = self.unfinished_run(id);
        let has_stopped = run.stopping && run.tasks.values().all(|task| task.running.is_none());
        check!(has_stopped, "undo-once", "r-{id} undoes its work before it has stopped");
        check!(!run.undoing, "undo-once", "r-{id} undoes its work twice");
        (run.stopping, run.undoing) = (false, true);
        for task in run.tasks.values_mut().filter(|task| task.may_undo && !task.state.is_final()) {
            (task.state, task.not_before) = (RunState::Queued, 0);
        }
        self.count("runs that undo their work");
    }

    pub(super) fn run_ended(&mut self, ended: Box<RunEnded>) {
        let (id, record) = (ended.id, ended.run.as_ref().expect("an end has a record"));
        check!(record.state().is_final(), "final-is-final", "r-{id} ends as {:?}", record.state());
        if ended.remains.is_some() {
            self.check_end(&ended);
        } else if record.trigger() == Trigger::FollowUp {
            self.count(if record.state() == RunState::Skipped {
                "follow-ups skipped by a quota"
            } else {
                "follow-ups that could not be created"
            });
            self.follow_up_made(RunId::parse(&record.parent).map_or(0, |parent| parent.0));
        } else {
            self.account_for_record(id, record);
        }
        self.finished.insert(id, ended);
    }

    fn check_end(&mut self, ended: &RunEnded) {
        let (id, record) = (ended.id, ended.run.as_ref().expect("an end has a record"));
        let (state, is_marked) = (record.state(), self.marked.contains(&id));
        self.unfinished_run(id);
        pods::check_run_has_none(self, id);
        self.unfinished.remove(&id);
        self.quotas.run_ended(id, state);
        super::jobs::run_ended(self, self.runs[&id].job, state, self.runs[&id].extras.ends_again);
        self.last_progress = self.now;
        let run = &self.runs[&id];
        let is_idle = run.tasks.values().all(|task| task.running.is_none());
        check!(is_idle, "attempt-once", "r-{id} ends while an attempt runs");
        let left = run.steps.waiting().next();
        check!(left.is_none(), "wait-ends", "r-{id} ends, and leaves {left:?}");
        let owes_undo = run.tasks.values().any(|task| task.may_undo && !task.state.is_final());
        check!(!owes_undo || is_marked, "undo-once", "r-{id} ends with work to undo");
        self.bodies.expand(id, &record.result);
        let has_failure = || {
            run.tasks
                .values()
                .any(|task| matches!(task.state, RunState::Failed | RunState::Skipped))
        };
        let has_timed_out = state == RunState::Missed && needs::has_timed_out(self, run);
        let is_passed = |at: usize| {
            run.stage_passed(at) || branches::outcome(run, at) == Some(RunState::Skipped)
        };
        check_is_kept(self, id, record);
        if state == RunState::Failed && !run.stopping && !is_marked {
            branches::check_none_is_left(id, run);
        }
        let is_earned = match state {
            _ if run.undoing => state == RunState::Cancelled,
            RunState::Succeeded => (0..run.spec.steps.len().max(1)).all(is_passed),
            RunState::Failed => has_failure(),
            RunState::Missed => (run.spec.expires.is_some() || has_timed_out) && !run.has_begun(),
            _ => true,
        };
        check!(
            is_earned || is_marked,
            "true-outcome",
            "r-{id} ends as {state:?}: {}",
            record.reason
        );

        if let Some((_, expires)) =
            self.keys.get_mut(&(run.job, run.key.clone())).filter(|(owner, _)| *owner == id)
        {
            *expires = Some(ended.key_expires_us);
        }
        let job = self.jobs.live_mut(run.job);
        let is_news = record.started.is_some() || job.is_some();
        if let Some((job, kept)) =
            job.zip(run.job_state.clone()).filter(|_| state == RunState::Succeeded)
        {
            job.state = kept;
        }
        let is_owed = |(field, _): &(&str, &FollowUp)| match *field {
            "on_success" => state == RunState::Succeeded,
            "on_failure" => matches!(state, RunState::Failed | RunState::Missed),
            field => field == "on_finish",
        };
        let owed = run.spec.follow_ups().filter(is_owed).count();
        *self.owed.entry(id).or_default() += if is_news { owed } else { 0 };
        lateness::run_ended(self, id, record);
        if state == RunState::Succeeded {
            self.runs.entry(id).and_modify(|run| run.succeeded_until = i64::MAX);
            events::run_succeeded(self, id);
            needs::run_succeeded(self, id);
        } else if has_timed_out {
            self.count("needs timed out");
        }
    }
}

/// The run ends with what it was given, through every retry and every event that it took.
fn check_is_kept(oracle: &Oracle, id: u64, record: &v1::Run) {
    let run = &oracle.runs[&id];
    let events =
        run.collection.as_ref().map_or(u32::from(run.trigger == Trigger::Event), |it| it.events);
    let is_kept = (&record.params, &record.tags, record.priority, record.events)
        == (&run.params, &run.extras.tags, run.extras.priority, events)
        && oracle.bodies.expand(id, &record.input) == run.input;
    check!(is_kept, "acknowledged-is-kept", "{record:?} is not what r-{id} was given");
}
