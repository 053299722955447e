//! What an operator does to runs: cancel, retry and mark.

use duely_proto::store::event::Kind;
use duely_proto::store::{
    RunEnded, RunExtras, RunStopping, StoredKey, StoredRun, TaskSettled, Verdict, Waiting,
};
use duely_proto::time::timestamp;
use duely_proto::v1::{
    AttemptState, CancelOutcome, CancelRequest, CancelResponse, MarkRequest, RunKey, RunState,
    Trigger, cancel_request,
};
use duely_proto::wire::Phase;
use duely_proto::{RunId, limits, or_default};
use prost::Message;

use super::Leader;
use super::submit::check_params;
use crate::state::{Definition, Progress, Run, State, TaskRef, results};
use crate::{Finished, LeftOut, Refusal, Reply, view};

/// How many keys that were cancelled before they were submitted a partition remembers.
const MOST_CANCELLED_KEYS: u64 = 1_000_000;

fn run_id(text: &str) -> Result<RunId, Refusal> {
    RunId::parse(text)
        .ok_or_else(|| Refusal::invalid(format!("id: {text:?} is not a run's id, such as r-42")))
}

fn no_run(id: RunId) -> Refusal {
    Refusal::not_found(format!("there is no unfinished run {id}"))
}

fn cannot_reopen(id: RunId, refusal: Refusal) -> Refusal {
    Refusal::new(refusal.kind, format!("run {id} cannot be reopened: {}", refusal.message))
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
            if known.is_none() && self.state.cancelled_keys >= MOST_CANCELLED_KEYS {
                return Err(Refusal::exhausted(format!(
                    "key: it is unknown, and {MOST_CANCELLED_KEYS} such keys are remembered already"
                )));
            }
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
        filter: String,
    ) -> Reply {
        let (ns, mut changed, mut left_out) = (or_default(namespace), 0, LeftOut::default());
        for id in runs {
            match self.state.run_in(ns, *id).map(|run| run.verdict().is_some()) {
                None => left_out.add("it has ended"),
                Some(true) => left_out.add("it is stopping already"),
                Some(false) => {
                    self.stop_run(*id, RunState::Cancelled, format!("cancelled by {actor}"));
                    changed += 1;
                }
            }
        }
        self.audit(actor, ns, "run.cancel", &format!("{changed} runs"), filter);
        Reply::Changed(changed, left_out)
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
        for ended in finished.runs {
            let (ns, id) = (or_default(namespace), RunId(ended.id));
            self.run_again(ns, ended).map_err(|refusal| cannot_reopen(id, refusal))?;
            self.audit(actor, ns, "run.retry", &id.to_string(), String::new());
        }
        Ok(Reply::Done)
    }

    pub(super) fn retry_many(
        &mut self,
        actor: &str,
        namespace: &str,
        finished: Finished,
        filter: String,
    ) -> Result<Reply, Refusal> {
        if finished.epoch != self.epoch {
            return Err(Refusal::not_leader());
        }
        let (ns, mut changed, mut left_out) = (or_default(namespace), 0, LeftOut::default());
        for ended in finished.runs {
            match self.run_again(ns, ended) {
                Ok(()) => changed += 1,
                Err(refusal) => left_out.add(refusal.message),
            }
        }
        self.audit(actor, ns, "run.retry", &format!("{changed} runs"), filter);
        Ok(Reply::Changed(changed, left_out))
    }

    fn run_again(&mut self, ns: &str, ended: RunEnded) -> Result<(), Refusal> {
        let (id, stored) = (RunId(ended.id), self.state.retried(ns, ended, self.now.wall)?);
        self.check_room_to_reopen(ns, &stored)?;
        self.reopen(id, stored);
        self.advance(id);
        Ok(())
    }

    fn check_room_to_reopen(&self, ns: &str, stored: &StoredRun) -> Result<(), Refusal> {
        let extras = stored.head.as_ref().and_then(|head| head.extras.as_ref());
        self.check_room(ns, 1, extras.map_or(0, |extras| extras.encoded_len() as u64))
    }
}

impl State {
    /// Why a finished run cannot be retried, if it cannot. The words do not name the run.
    pub fn retry_obstacle(&self, namespace: &str, ended: RunEnded, now: i64) -> Option<String> {
        self.retried(namespace, ended, now).err().map(|refusal| refusal.message)
    }

    fn retried(&self, ns: &str, ended: RunEnded, now: i64) -> Result<StoredRun, Refusal> {
        if ended.run.as_ref().is_some_and(|run| run.state() == RunState::Succeeded) {
            return Err(Refusal::precondition("it succeeded, so there is nothing to retry"));
        }
        self.reopened(ns, ended, true, now)
    }

    /// A finished run as it would be under way again. With `rerun`, its failed tasks wait anew.
    fn reopened(
        &self,
        ns: &str,
        ended: RunEnded,
        rerun: bool,
        now: i64,
    ) -> Result<StoredRun, Refusal> {
        let record = ended.run.filter(|run| run.namespace == ns);
        let record = record.ok_or_else(|| Refusal::not_found("it is not in this namespace"))?;
        let refuse = |cause: &str| Refusal::precondition(cause);
        let Some(StoredRun { head: Some(mut head), progress: Some(progress) }) = ended.remains
        else {
            return Err(refuse(match record.trigger() {
                Trigger::FollowUp => "it stands for a follow-up that was never created",
                _ => "it only stands for instants that did not run; use `duely job backfill`",
            }));
        };
        if self.has_run(RunId(ended.id)) {
            return Err(refuse("it is under way"));
        }
        let mut progress = Progress::from_stored(&progress);
        if record.state() == RunState::Succeeded {
            results::restore(&mut progress.stages, &record.result);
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
        if extras.definition.is_none() {
            let (job_id, job) = self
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
        let definition = self.definition_of(&head).ok_or_else(|| refuse("its job is gone"))?;
        // One that was cancelled ahead of its time waits for that time again.
        if head.due_us > now && progress.stages.iter().all(|stage| !stage.opened) {
            return Ok(StoredRun { head: Some(head), progress: None });
        }
        // It may have fallen due under a leader whose clock was ahead of this one's.
        let since = now.max(head.due_us);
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
}

impl Leader {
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
                    let stored = self.state.reopened(ns, ended, false, self.now.wall);
                    let stored = stored.map_err(|refusal| cannot_reopen(id, refusal))?;
                    // A run that is marked as a whole ends again at once.
                    if !request.task.is_empty() {
                        self.check_room_to_reopen(ns, &stored)?;
                    }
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
