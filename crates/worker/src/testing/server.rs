//! What a master does for steps, in memory and on a clock that the test moves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use duely_proto::direct::{Child, StepRecord, StepReport, StepSummary, step_report};
use duely_proto::v1::{StepKind, StepState};
use duely_proto::wire::{AttemptRef, Ending, Grant, Outcome};
use duely_proto::{RunId, limits};

use super::waits::{Step, kind_of};
use crate::{Failure, FailureKind};

enum Stage {
    Due,
    Waiting,
    Ended(Result<String, Failure>),
}

pub(super) struct Run {
    /// For its next attempt.
    grant: Grant,
    stage: Stage,
    /// How its last attempt left its steps.
    summary: StepSummary,
    pub steps: Vec<Step>,
    by_name: BTreeMap<String, usize>,
    /// The names and data of those that no step has taken.
    signals: VecDeque<(String, String)>,
    pub log: Vec<u8>,
}

impl Run {
    pub fn result(&self) -> Option<&Result<String, Failure>> {
        match &self.stage {
            Stage::Ended(result) => Some(result),
            Stage::Due | Stage::Waiting => None,
        }
    }

    pub fn step(&self, name: &str) -> Option<&Step> {
        self.by_name.get(name).map(|index| &self.steps[*index])
    }

    fn is_due(&self) -> bool {
        let is_over = |name: &String| self.step(name).is_some_and(|step| !step.is_waiting());
        match self.stage {
            Stage::Due => true,
            Stage::Waiting => self.summary.awaited.iter().any(is_over),
            Stage::Ended(_) => false,
        }
    }
}

pub(super) struct Server {
    pub began: i64,
    pub now: i64,
    pub runs: Vec<Run>,
    pub fencing_token: u64,
    jobs: BTreeSet<String>,
}

fn run_id(index: usize) -> RunId {
    RunId(index as u64 + 1)
}

fn cancellation() -> Failure {
    Failure::permanent("the run was cancelled").of_kind(FailureKind::Cancelled)
}

impl Server {
    pub fn new(jobs: BTreeSet<String>) -> Server {
        let now = duely_service::now_us();
        Server { began: now, now, runs: Vec::new(), fencing_token: 0, jobs }
    }

    pub fn add_run(
        &mut self,
        job: String,
        input: String,
        params: BTreeMap<String, String>,
    ) -> usize {
        let id = run_id(self.runs.len());
        let grant = Grant {
            attempt: Some(AttemptRef { run: id.0, ..AttemptRef::default() }),
            job,
            task_name: "main".into(),
            task_key: format!("test-{id}"),
            input,
            params,
            due_us: self.now,
            ..Grant::default()
        };
        self.runs.push(Run {
            grant,
            stage: Stage::Due,
            summary: StepSummary::default(),
            steps: Vec::new(),
            by_name: BTreeMap::new(),
            signals: VecDeque::new(),
            log: Vec::new(),
        });
        self.runs.len() - 1
    }

    /// Ends the waits that can end, and returns a run that needs an attempt.
    pub fn next_due(&mut self) -> Option<usize> {
        for run in 0..self.runs.len() {
            for step in 0..self.runs[run].steps.len() {
                self.end_wait(run, step);
            }
        }
        self.runs.iter().position(Run::is_due)
    }

    pub fn skip_to_timer(&mut self, limit: i64) -> bool {
        let timers = self.runs.iter().flat_map(|run| &run.steps).filter_map(|step| step.until);
        let Some(next) = timers.min().filter(|next| *next <= limit) else { return false };
        self.now = self.now.max(next);
        true
    }

    pub fn begin_attempt(&mut self, run: usize) -> (Grant, Vec<StepRecord>) {
        let run = &mut self.runs[run];
        run.grant.number += 1;
        (run.grant.clone(), run.steps.iter().map(|step| step.record.clone()).collect())
    }

    pub fn end_attempt(&mut self, index: usize, outcome: Outcome) {
        let (run, ending) = (&mut self.runs[index], outcome.ending());
        run.summary = outcome.steps.unwrap_or_default();
        if let Some(checkpoint) = outcome.checkpoint {
            run.grant.checkpoint = checkpoint;
        }
        run.stage = match ending {
            Ending::Suspended => Stage::Waiting,
            Ending::Failed => Stage::Ended(Err(Failure::new(outcome.error))),
            Ending::Succeeded if !run.grant.cancelled => Stage::Ended(Ok(outcome.result)),
            _ => Stage::Ended(Err(cancellation())),
        };
        if ending != Ending::Suspended {
            self.cancel_waits(index);
        }
    }

    pub fn report(&mut self, run: usize, report: StepReport) -> StepRecord {
        let StepReport { name, timeout_us, kind, .. } = report;
        let kind = kind.expect("the SDK gives every report a kind");
        let Run { steps, by_name, .. } = &mut self.runs[run];
        let index = *by_name.entry(name.clone()).or_insert(steps.len());
        if index == steps.len() {
            steps.push(Step::new(name.clone(), kind_of(&kind)));
        }
        let (step, now) = (&mut steps[index], self.now);
        step.set_state(StepState::Waiting);
        step.until = timeout_us.map(|timeout| now.saturating_add(timeout));
        let given = name.split_once('#').map_or(name.as_str(), |(given, _)| given);
        if index >= limits::RUN_STEPS {
            let cause = format!("is past the limit of {} steps for a run", limits::RUN_STEPS);
            step.fail(StepState::Failed, &cause);
        } else if given.len() > limits::NAME || given.contains(char::is_control) {
            let cause = format!("needs a name of at most {} printable bytes", limits::NAME);
            step.fail(StepState::Failed, &cause);
        } else if let step_report::Kind::Child(child) = kind {
            self.start_child(run, index, child);
        } else {
            step.take(now, kind);
        }
        self.end_wait(run, index);
        self.runs[run].steps[index].record.clone()
    }

    pub fn signal(&mut self, run: usize, name: &str, data: String) {
        let run = &mut self.runs[run];
        assert!(run.result().is_none(), "the run has ended, and takes no signal {name:?}");
        run.signals.push_back((name.into(), data));
    }

    pub fn decide(&mut self, run: usize, step: &str, approves: bool, by: &str, note: &str) {
        let run = &mut self.runs[run];
        let index = run.by_name.get(step).unwrap_or_else(|| panic!("the run has no step {step:?}"));
        run.steps[*index].decide(approves, by, note);
    }

    pub fn cancel(&mut self, index: usize) {
        let run = &mut self.runs[index];
        if run.result().is_none() && !std::mem::replace(&mut run.grant.cancelled, true) {
            let has_started = run.grant.number > 0;
            run.stage = if has_started { Stage::Due } else { Stage::Ended(Err(cancellation())) };
            self.cancel_waits(index);
        }
    }

    pub fn retry(&mut self, run: usize) {
        let run = &mut self.runs[run];
        let has_failed = matches!(run.result(), Some(Err(_))) && !run.grant.cancelled;
        assert!(has_failed, "only a run that has failed can be retried");
        for step in &mut run.steps {
            let was_cut_short = step.record.state() == StepState::Cancelled;
            if was_cut_short || run.summary.uncaught.contains(&step.record.name) {
                step.reset();
            }
        }
        run.stage = Stage::Due;
    }

    fn start_child(&mut self, run: usize, step: usize, child: Child) {
        if !self.jobs.contains(&child.job) {
            let cause = format!("failed: the test kit has no handler called {:?}", child.job);
            return self.runs[run].steps[step].fail(StepState::Failed, &cause);
        }
        let started = self.add_run(child.job, child.input, child.params);
        let step = &mut self.runs[run].steps[step];
        (step.child, step.record.child) = (Some(started), run_id(started).to_string());
        if child.detached {
            step.succeed(String::new());
        }
    }

    fn cancel_waits(&mut self, run: usize) {
        let mut children = Vec::new();
        for step in self.runs[run].steps.iter_mut().filter(|step| step.is_waiting()) {
            step.set_state(StepState::Cancelled);
            children.extend(step.child);
        }
        children.into_iter().for_each(|child| self.cancel(child));
    }

    /// Ends the step, if it waits and what it waits for has come.
    fn end_wait(&mut self, run: usize, index: usize) {
        let (owner, step) = (&self.runs[run], &self.runs[run].steps[index]);
        if !step.is_waiting() {
            return;
        }
        let signal = owner.signals.iter().position(|(name, _)| step.signals.contains(name));
        let result = step.child.and_then(|child| self.runs[child].result().cloned());
        let mut children = step.children.iter().filter_map(|name| owner.step(name));
        let winner = children.find(|child| !child.is_waiting()).map(|child| child.record.clone());

        let Run { steps, signals, .. } = &mut self.runs[run];
        let step = &mut steps[index];
        if let Some((name, data)) = signal.and_then(|position| signals.remove(position)) {
            step.set_winner(StepKind::Signal, name);
            step.succeed(data);
        } else if let Some(result) = result {
            match result {
                Ok(json) => step.succeed(json),
                Err(failure) => step.fail(StepState::Failed, &format!("failed: {failure}")),
            }
        } else if let Some(winner) = winner {
            step.set_state(winner.state());
            (step.record.value, step.record.error) = (winner.value, winner.error);
            step.set_winner(StepKind::Child, winner.name);
        } else if step.until.is_some_and(|until| until <= self.now) {
            step.expire();
            if let Some(child) = step.child {
                self.cancel(child);
            }
        }
    }
}
