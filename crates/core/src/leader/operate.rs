//! What an operator does to runs: cancel, retry and mark.

use duely_proto::store::event::Kind;
use duely_proto::store::{
    RunEnded, RunExtras, RunStopping, StoredKey, StoredRun, TaskSettled, Verdict, Waiting,
};
use duely_proto::time::timestamp;
use duely_proto::v1::{
    AttemptState, CancelOutcome, CancelRequest, CancelResponse, MarkRequest, RunKey, RunState,
    cancel_request,
};
use duely_proto::wire::Phase;
use duely_proto::{RunId, limits, or_default};

use super::Leader;
use super::submit::check_params;
use crate::state::{Definition, Progress, Run, TaskRef};
use crate::{Finished, Refusal, Reply, view};

fn run_id(text: &str) -> Result<RunId, Refusal> {
    RunId::parse(text)
        .ok_or_else(|| Refusal::invalid(format!("id: {text:?} is not a run's id, such as r-42")))
}

fn no_run(id: RunId) -> Refusal {
    Refusal::not_found(format!("there is no unfinished run {id}"))
}

impl Leader {
    pub(super) fn cancel(
        &mut self,
        actor: &str,
        request: CancelRequest,
    ) -> Result<CancelResponse, Refusal> {
        let (ns, reason) = (or_default(&request.namespace), format!("cancelled by {actor}"));
        let (response, subject) = match request.target {
            None => return Err(Refusal::invalid("id: give a run's id, or a job and a key")),
            Some(cancel_request::Target::Key(key)) => {
                (self.cancel_key(ns, &key, reason)?, format!("{} key {}", key.job, key.key))
            }
            Some(cancel_request::Target::Id(id)) => {
                let id = run_id(&id)?;
                self.state.run_in(ns, id).ok_or_else(|| no_run(id))?;
                self.stop_run(id, RunState::Cancelled, reason);
                (
                    CancelResponse { outcome: CancelOutcome::Cancelled.into(), id: id.to_string() },
                    id.to_string(),
                )
            }
        };
        if response.outcome() != CancelOutcome::AlreadyStarted {
            self.audit(actor, ns, "run.cancel", &subject, String::new());
        }
        Ok(response)
    }

    pub(super) fn cancel_key(
        &mut self,
        ns: &str,
        RunKey { job, key }: &RunKey,
        reason: String,
    ) -> Result<CancelResponse, Refusal> {
        Refusal::check_size("job", job, limits::NAME)?;
        Refusal::check_size("key", key, limits::KEY)?;
        if key.is_empty() {
            return Err(Refusal::invalid("key: it is empty"));
        }
        let job = self.job_id(ns, job)?;
        let known = self.state.keys.get(&(job, key.as_str().into())).copied();
        let Some((id, started)) = known.and_then(|known| Some((known.run?, known.started))) else {
            // Its submission may still be on its way.
            let expires_us = self.now.wall + self.config.key_window;
            self.record(Kind::KeyPut(StoredKey {
                job: job.0,
                key: key.clone(),
                expires_us,
                ..<_>::default()
            }));
            return Ok(CancelResponse {
                outcome: CancelOutcome::Unknown.into(),
                id: String::new(),
            });
        };
        self.recall(id);
        let outcome = if self.state.runs.get(&id).map_or(started, Run::has_started) {
            CancelOutcome::AlreadyStarted
        } else {
            self.stop_run(id, RunState::Cancelled, reason);
            CancelOutcome::Cancelled
        };
        Ok(CancelResponse { outcome: outcome.into(), id: id.to_string() })
    }

    pub(super) fn cancel_many(
        &mut self,
        actor: &str,
        namespace: &str,
        runs: &[RunId],
    ) -> Result<Reply, Refusal> {
        let (ns, mut changed) = (or_default(namespace), 0);
        for id in runs {
            if self.state.run_in(ns, *id).is_some_and(|run| run.verdict().is_none()) {
                self.stop_run(*id, RunState::Cancelled, format!("cancelled by {actor}"));
                changed += 1;
            }
        }
        self.audit(actor, ns, "run.cancel", &format!("{changed} runs"), String::new());
        Ok(Reply::Changed(changed))
    }

    pub(super) fn retry(
        &mut self,
        actor: &str,
        namespace: &str,
        finished: Finished,
    ) -> Result<Reply, Refusal> {
        if finished.epoch != self.epoch {
            return Err(Refusal::not_leader());
        }
        let (ns, is_single, mut changed) =
            (or_default(namespace), finished.runs.len() == 1, Vec::new());
        for ended in finished.runs {
            let id = RunId(ended.id);
            let stored = match ended.run.as_ref().map(|run| run.state()) {
                Some(RunState::Succeeded) => Err(Refusal::precondition(format!(
                    "run {id} succeeded: there is nothing to retry"
                ))),
                _ => self.reopened(ns, ended, true),
            };
            match stored {
                Ok(stored) => self.reopen(id, stored),
                Err(refusal) if is_single => return Err(refusal),
                Err(_) => continue,
            }
            self.advance(id);
            changed.push(id);
        }
        let subject = if let [only] = changed[..] {
            only.to_string()
        } else {
            format!("{} runs", changed.len())
        };
        self.audit(actor, ns, "run.retry", &subject, String::new());
        Ok(Reply::Changed(changed.len() as u64))
    }

    /// A finished run as it would be under way again. With `rerun`, its failed tasks wait anew.
    fn reopened(&self, ns: &str, ended: RunEnded, rerun: bool) -> Result<StoredRun, Refusal> {
        let id = RunId(ended.id);
        let record = ended.run.filter(|run| run.namespace == ns).ok_or_else(|| no_run(id))?;
        let refuse =
            |cause: &str| Refusal::precondition(format!("run {id} cannot be reopened: {cause}"));
        let Some(StoredRun { head: Some(mut head), progress: Some(progress) }) = ended.remains
        else {
            return Err(refuse(
                "it only stands for instants that did not run; use `duely job backfill`",
            ));
        };
        if self.state.has_run(id) {
            return Err(refuse("it is under way"));
        }
        let (params, input, key, traceparent) =
            (record.params, record.input, record.key, record.traceparent);
        let extras = RunExtras {
            params,
            input,
            key,
            traceparent,
            ..head.extras.map(|extras| *extras).unwrap_or_default()
        };
        let mut progress = Progress::from_stored(&progress);
        if extras.definition.is_none() {
            let (job_id, job) = self
                .state
                .job_named(ns, &record.job)
                .ok_or_else(|| refuse("its job has been deleted"))?;
            // A job is usually retried because it has been mended, so the current version comes first.
            let own = job.version(head.version).filter(|_| job_id.0 == head.job);
            let suits = |d: &std::sync::Arc<Definition>| {
                fits(d, &progress) && check_params(d, &extras.params).is_ok()
            };
            let definition = Some(job.current()).filter(suits).or(own);
            let definition =
                definition.ok_or_else(|| refuse("its job's steps or modes have changed since"))?;
            if (job.spec().stateful || definition.spec.stateful) && job.tally.activated() > 0 {
                return Err(refuse("its job is stateful, and another of its runs is under way"));
            }
            (head.job, head.version) = (job_id.0, definition.version);
        }
        head.extras = (extras != RunExtras::default()).then(|| Box::new(extras));
        let definition =
            self.state.definition_of(&head).ok_or_else(|| refuse("its job is gone"))?;
        // One that was cancelled ahead of its time waits for that time again.
        if head.due_us > self.now.wall && progress.stages.iter().all(|stage| !stage.opened) {
            return Ok(StoredRun { head: Some(head), progress: None });
        }
        // It may have fallen due under a leader whose clock was ahead of this one's.
        let since = self.now.wall.max(head.due_us);
        (progress.since, progress.held, progress.verdict) = (since, 0, None);
        for (number, stage) in progress.stages.iter_mut().enumerate() {
            let has_passed =
                stage.state(definition.plan(number).fanout.max_failed) == RunState::Succeeded;
            stage.since = since;
            for (index, task) in stage.open.clone() {
                if task.state() == RunState::Queued
                    || (rerun && !has_passed && task.state() == RunState::Failed)
                {
                    stage.update(index, |task| {
                        task.set_state(RunState::Queued);
                        task.waiting = Some(Waiting { since_us: since, ..Waiting::default() });
                    });
                }
            }
        }
        Ok(StoredRun { head: Some(head), progress: Some(progress.stored()) })
    }

    fn reopen(&mut self, id: RunId, stored: StoredRun) {
        self.record(Kind::RunReopened(stored));
        if let Some(run) = self.state.runs.get(&id).cloned() {
            self.adopt_run(id, &run);
        }
    }

    pub(super) fn mark(
        &mut self,
        actor: &str,
        request: &MarkRequest,
        mut finished: Finished,
    ) -> Result<Reply, Refusal> {
        let (ns, id, state) =
            (or_default(&request.namespace), run_id(&request.id)?, request.state());
        if !matches!(state, RunState::Succeeded | RunState::Failed) {
            return Err(Refusal::invalid(
                "state: a run or a task can be marked only succeeded or failed",
            ));
        }
        let (progress, stored) =
            match (self.state.run_in(ns, id), finished.runs.pop().filter(|ended| ended.id == id.0))
            {
                (Some(run), _) => (run.progress.as_deref().cloned(), None),
                (None, None) => return Err(no_run(id)),
                (None, Some(_)) if finished.epoch != self.epoch => {
                    return Err(Refusal::not_leader());
                }
                (None, Some(ended))
                    if request.task.is_empty()
                        && ended
                            .run
                            .as_ref()
                            .is_some_and(|run| run.state() == state && run.namespace == ns) =>
                {
                    return Ok(Reply::Done);
                }
                (None, Some(ended)) => {
                    let stored = self.reopened(ns, ended, false)?;
                    (stored.progress.as_ref().map(Progress::from_stored), Some(stored))
                }
            };
        let task = (!request.task.is_empty())
            .then(|| markable(id, progress.as_ref(), &request.task, state))
            .transpose()?;
        stored.into_iter().for_each(|stored| self.reopen(id, stored));
        let reason = format!("marked {} by {actor}", state.word());
        match task {
            Some(at) => self.mark_task(at, state, reason),
            None => self.mark_run(id, state, reason),
        }
        let detail = format!("{} {}", request.task, state.word()).trim().to_owned();
        self.audit(actor, ns, "run.mark", &id.to_string(), detail);
        Ok(Reply::Done)
    }

    /// Marking does not wait for workers: it is also the way out when one cannot be heard from.
    fn mark_run(&mut self, id: RunId, state: RunState, reason: String) {
        if self.state.runs[&id].verdict().is_some() {
            let verdict = Some(Verdict { state: state.into(), reason: reason.clone() });
            self.record(Kind::RunStopping(RunStopping { run: id.0, verdict }));
        }
        self.stop_run(id, state, reason);
        self.line.tasks_of(id).into_iter().for_each(|at| self.abandon(at));
    }

    fn mark_task(&mut self, at: TaskRef, state: RunState, reason: String) {
        self.order_kill(at);
        let attempt = self.state.attempt_record(at).map(|mut attempt| {
            attempt.set_state(AttemptState::Cancelled);
            (attempt.ended, attempt.error) = (Some(timestamp(self.now.wall)), reason.clone());
            attempt
        });
        self.settle(at, state, TaskSettled { attempt, reason, ..TaskSettled::default() });
    }
}

/// Whether a run's tasks so far would mean the same under this version.
fn fits(definition: &Definition, progress: &Progress) -> bool {
    definition.stages() == progress.stages.len()
        && progress.stages.iter().enumerate().all(|(number, stage)| {
            let plan = definition.plan(number);
            (plan.name, plan.mode, plan.fanout.batch.max(1))
                == (&stage.name, stage.mode, stage.batch)
        })
}

fn markable(
    run: RunId,
    progress: Option<&Progress>,
    name: &str,
    state: RunState,
) -> Result<TaskRef, Refusal> {
    let found =
        progress.and_then(|progress| view::find_task(progress, name).map(|task| (progress, task)));
    let Some((progress, task)) = found else {
        let message = format!(
            "task: run {run} has no task {name:?} that has begun; `duely tasks {run}` lists them"
        );
        return Err(Refusal::invalid(message));
    };
    let stage = &progress.stages[task.stage()];
    let refuse =
        |cause: &str| Err(Refusal::precondition(format!("task {name} cannot be marked: {cause}")));
    match stage.task_state(task.phase(), task.index()) {
        _ if progress.verdict.is_some() => refuse("its run is stopping"),
        RunState::Succeeded => refuse("it has succeeded"),
        _ if task.phase() != stage.phase => refuse("its run has gone on to reduce"),
        _ if task.phase() == Phase::Split && state == RunState::Succeeded => {
            refuse("its items would be incomplete")
        }
        _ => Ok(TaskRef { run, task }),
    }
}
