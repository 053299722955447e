//! What workers and asynchronous services report, and what follows from an attempt's end.

use duely_proto::store::event::Kind;
use duely_proto::store::{
    AttemptDetached, Checkpointed, ItemKeys, ItemsAdded, TaskSettled, Waiting,
};
use duely_proto::time::{MILLI, Micros, SECOND, timestamp};
use duely_proto::v1::{
    self, AttemptState, CompleteAttemptRequest, HeartbeatAttemptRequest, Retry, RunState,
};
use duely_proto::wire::{Ending, Items, Outcome, Phase, Reports, report};
use duely_proto::{AttemptToken, limits, log_id};
use duely_spec::{format_duration, template};
use prost::Message;
use rand::RngExt;

use super::Leader;
use super::submit::fill;
use crate::state::{TaskRef, WorkerId};
use crate::words::shortened;
use crate::{Notice, Refusal, Reply};

/// How soon a lock that is held outside Duely is tried again.
const LOCK_RETRY: i64 = 500 * MILLI;
/// The longest that a handler can put its own retry off.
const MOST_RETRY_AFTER: i64 = 24 * 3600 * SECOND;
/// How long an asynchronous job may be silent when it has no `stall_timeout`.
const CALLBACK_SILENCE: i64 = 60 * SECOND;

/// An asynchronous HTTP job that a service has accepted.
pub(crate) struct Callback {
    /// On the monotonic clock.
    pub heard: i64,
    pub progress: Option<v1::Progress>,
}

pub(super) fn ending(ending: Ending, error: impl Into<String>) -> Outcome {
    Outcome { ending: ending.into(), error: error.into(), ..Outcome::default() }
}

fn fatal(error: String) -> Outcome {
    Outcome { no_retry: true, ..ending(Ending::Failed, error) }
}

/// Refuses a result that the reduce could not match to the batch's items. None at all will do.
fn check_batch_result(result: &str, items: u32) -> Result<(), Refusal> {
    let results = serde_json::from_str::<Vec<&serde_json::value::RawValue>>(result);
    let fits = results.is_ok_and(|all| all.is_empty() || all.len() == items as usize);
    if fits || matches!(result.trim(), "" | "null") {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "result: the batch has {items} items, so this must be an array with one result for each"
    )))
}

/// Refuses a result, state or checkpoint that could not be stored or passed on.
fn check_values(outcome: &Outcome) -> Result<(), Refusal> {
    let checkpoint = outcome.checkpoint.as_deref().unwrap_or_default();
    Refusal::check_size("checkpoint", checkpoint, limits::VALUE)?;
    for (field, text) in
        [("result", &*outcome.result), ("state", outcome.state.as_deref().unwrap_or_default())]
    {
        Refusal::check_size(field, text, limits::VALUE)?;
        if !text.is_empty() {
            serde_json::from_str::<&serde_json::value::RawValue>(text)
                .map_err(|cause| Refusal::invalid(format!("{field}: it is not JSON: {cause}")))?;
        }
    }
    Ok(())
}

impl Leader {
    pub(super) fn take_reports(&mut self, offset: i64, payload: &[u8]) {
        let reports = match Reports::decode(payload) {
            Ok(Reports { reports }) if !reports.is_empty() => reports,
            other => {
                let cause =
                    other.map_or_else(|cause| cause.to_string(), |_| "it holds no report".into());
                return self.notice(Notice::Corrupt { topic: "results", offset, cause });
            }
        };
        for report in reports {
            // The attempt has ended already, or the sender was never granted it.
            let Some(at) = report.attempt.and_then(|attempt| self.state.proven(&attempt)) else {
                continue;
            };
            match report.kind {
                Some(report::Kind::Outcome(outcome)) => self.take_outcome(at, outcome),
                Some(report::Kind::Items(items)) => self.take_items(at, items),
                Some(report::Kind::Checkpoint(checkpoint)) => self.take_checkpoint(at, checkpoint),
                Some(report::Kind::Accepted(accepted)) => self.detach(at, accepted.started_us),
                None => {}
            }
        }
    }

    fn take_outcome(&mut self, at: TaskRef, mut outcome: Outcome) {
        let Some(((_, stage), attempt)) = self.state.stage_of(at).zip(self.state.attempt(at))
        else {
            return;
        };
        let (started_us, ended_us, list) =
            (outcome.started_us, outcome.ended_us, log_id(&attempt.secret));
        if let Err(refusal) = check_values(&outcome) {
            outcome = Outcome { started_us, ended_us, ..fatal(refusal.message) };
        } else if at.task.phase() == Phase::Split && outcome.ending() == Ending::Succeeded {
            let arrived = if stage.list == list { stage.items } else { 0 };
            if arrived != outcome.items {
                let error = format!("{arrived} of its {} items arrived", outcome.items);
                outcome = Outcome { started_us, ended_us, ..ending(Ending::Lost, error) };
            } else if arrived == 0 {
                // An empty list replaces whatever an earlier attempt wrote.
                self.add_items(at, list, Items::default(), Vec::new());
            }
        }
        self.end_attempt(at, outcome);
    }

    fn take_items(&mut self, at: TaskRef, items: Items) {
        let Some(((run, stage), attempt)) = self.state.stage_of(at).zip(self.state.attempt(at))
        else {
            return;
        };
        let list = log_id(&attempt.secret);
        let expected = if stage.list == list { stage.items } else { 0 };
        if at.task.phase() != Phase::Split || items.first != expected || items.items.is_empty() {
            return;
        }
        let (spec, plan) = (&run.definition.spec, run.definition.plan(at.task.stage()));
        let hash = plan.placement.map_or("", |placement| &placement.hash);
        let templates = [("lock", &*spec.lock), ("limit", &*spec.limit), ("placement.hash", hash)];
        let is_keyed = templates.iter().any(|(_, text)| template::uses_item(text));
        let params = if is_keyed { run.params_with(run.extras().params) } else { <_>::default() };
        let keys_of = |(item, number): (&String, u32)| {
            let place = |cause: String| format!("item {number}: {cause}");
            let item = serde_json::from_str(item)
                .map_err(|cause| place(format!("it is not JSON: {cause}")))?;
            let [lock, limit, hash] =
                templates.map(|(field, text)| match template::uses_item(text) {
                    true => fill(field, text, &params, Some(item)).map_err(place),
                    false => Ok(String::new()),
                });
            Ok(ItemKeys { lock: lock?, limit: limit?, hash: hash? })
        };
        let keys: Result<Vec<ItemKeys>, String> =
            match items.items.len() as u64 + u64::from(expected) {
                total if total > limits::ITEMS.into() => {
                    Err(format!("it wrote over {} items", limits::ITEMS))
                }
                _ if is_keyed => items.items.iter().zip(expected..).map(keys_of).collect(),
                _ => Ok(Vec::new()),
            };
        match keys {
            Ok(keys) => self.add_items(at, list, items, keys),
            Err(error) => {
                self.order_kill(at);
                self.end_attempt(at, fatal(error));
            }
        }
    }

    fn add_items(&mut self, at: TaskRef, list: u64, items: Items, keys: Vec<ItemKeys>) {
        let (run, stage, floor) = (at.run.0, at.task.stage() as u32, self.committed_offset);
        self.record(Kind::ItemsAdded(ItemsAdded {
            run,
            stage,
            list,
            items: Some(items),
            keys,
            floor,
        }));
    }

    fn take_checkpoint(&mut self, at: TaskRef, checkpoint: String) {
        match Refusal::check_size("checkpoint", &checkpoint, limits::VALUE) {
            Ok(()) => self.keep_checkpoint(at, checkpoint),
            Err(refusal) => {
                self.order_kill(at);
                self.end_attempt(at, fatal(refusal.message));
            }
        }
    }

    fn keep_checkpoint(&mut self, at: TaskRef, checkpoint: String) {
        if self.state.task(at).is_some_and(|task| task.checkpoint != checkpoint) {
            self.record(Kind::Checkpointed(Checkpointed {
                run: at.run.0,
                task: at.task.0,
                checkpoint,
            }));
        }
    }

    /// Ends the task's running attempt, and decides whether there will be another.
    pub(super) fn end_attempt(&mut self, at: TaskRef, mut outcome: Outcome) {
        if let Some(checkpoint) =
            outcome.checkpoint.take().filter(|_| outcome.ending() != Ending::Succeeded)
        {
            self.keep_checkpoint(at, checkpoint);
        }
        let Some(((run, stage), started)) = self.state.stage_of(at).zip(self.state.attempt(at))
        else {
            return;
        };
        let (mut waiting, _) = stage.waiting(at.task.index());
        let (now, retry) = (self.now.wall, run.definition.plan(at.task.stage()).retry);
        outcome.error = shortened(&outcome.error, limits::TEXT);
        if matches!(outcome.ending(), Ending::HandedBack | Ending::LockBusy)
            && started.accepted_us == 0
        {
            let patience = run.definition.spec.lock_timeout.map(|span| span.micros());
            return self.take_back(at, waiting, patience, outcome);
        }
        let state = match outcome.ending() {
            _ if run.verdict().is_some() => AttemptState::Cancelled,
            Ending::Succeeded => AttemptState::Succeeded,
            Ending::Failed | Ending::Unspecified => AttemptState::Failed,
            Ending::TimedOut => AttemptState::TimedOut,
            Ending::Stalled => AttemptState::Stalled,
            Ending::Lost => AttemptState::Lost,
            Ending::Killed | Ending::Interrupted | Ending::HandedBack | Ending::LockBusy => {
                AttemptState::Interrupted
            }
        };
        let job_state = outcome
            .state
            .take()
            .filter(|_| run.definition.spec.stateful && state == AttemptState::Succeeded);
        let Some(mut attempt) = self.state.attempt_record(at) else { return };
        waiting = Waiting {
            since_us: now,
            avoid: started.worker,
            failures: waiting.failures,
            losses: waiting.losses,
            ..<_>::default()
        };
        let again = match state {
            AttemptState::Succeeded => false,
            AttemptState::Cancelled => true,
            AttemptState::Interrupted => retry.reruns_after_loss() > 0,
            AttemptState::Lost => {
                waiting.losses += 1;
                waiting.losses <= retry.reruns_after_loss()
            }
            _ => {
                waiting.failures += 1;
                let asked = outcome.retry_after_us.clamp(0, MOST_RETRY_AFTER);
                waiting.since_us =
                    now.saturating_add(self.backoff(&retry, waiting.failures).max(asked));
                !outcome.no_retry && waiting.failures < retry.attempts_in_all()
            }
        };
        // A worker's times are only as good as its clock offset, so they are kept in order.
        let granted = attempt.started.micros();
        let began = outcome.started_us.min(now).max(granted);
        let ended = if outcome.ended_us == 0 { now } else { outcome.ended_us.min(now) }.max(began);
        (attempt.started, attempt.ended) = (Some(timestamp(began)), Some(timestamp(ended)));
        attempt.progress = self.progress_of(at);
        (attempt.exit_code, attempt.error, attempt.log_cut) =
            (outcome.exit_code, outcome.error, outcome.log_cut);
        attempt.set_state(state);
        if state != AttemptState::Cancelled {
            attempt.result = outcome.result;
        }
        let task_state = match state {
            AttemptState::Succeeded => RunState::Succeeded,
            _ if again => RunState::Queued,
            _ => RunState::Failed,
        };
        let waiting = again.then_some(waiting);
        self.settle(
            at,
            task_state,
            TaskSettled { attempt: Some(attempt), waiting, job_state, ..<_>::default() },
        );
    }

    /// A grant came back unstarted. The task keeps its place in line, and spends nothing.
    fn take_back(
        &mut self,
        at: TaskRef,
        mut waiting: Waiting,
        patience: Option<i64>,
        outcome: Outcome,
    ) {
        (waiting.lock_holder, waiting.lock_retry_us) = <_>::default();
        if outcome.ending() == Ending::LockBusy {
            if let Some(patience) =
                patience.filter(|span| self.now.wall - waiting.since_us >= *span)
            {
                let span = format_duration(patience);
                return self.give_up(
                    at,
                    RunState::Failed,
                    format!("its lock was not free within {span}: {}", outcome.error),
                );
            }
            (waiting.lock_holder, waiting.lock_retry_us) =
                (outcome.error, self.now.wall + LOCK_RETRY);
        }
        self.settle(at, RunState::Queued, TaskSettled { waiting: Some(waiting), ..<_>::default() });
        self.await_expiry(at.run);
    }

    /// Doubles with each failure, with up to a quarter more at random so that retries spread out.
    fn backoff(&mut self, retry: &Retry, failures: u32) -> i64 {
        let (first, most) = (retry.backoff_us().max(0), retry.max_backoff_us().max(0));
        let doubled = first.saturating_mul(1 << (failures - 1).min(40));
        let least = doubled.min((most / 5 * 4).max(first.min(most)));
        self.rng.random_range(least..=least.saturating_add(least / 4).min(most))
    }

    /// Ends a task that has no attempt to speak for it.
    pub(crate) fn give_up(&mut self, at: TaskRef, state: RunState, reason: String) {
        self.settle(at, state, TaskSettled { reason, ..TaskSettled::default() });
    }

    /// Ends an attempt of a stopping run without waiting for word from it.
    pub(super) fn abandon(&mut self, at: TaskRef) {
        self.order_kill(at);
        self.end_attempt(at, ending(Ending::Killed, ""));
    }

    pub(super) fn settle(&mut self, at: TaskRef, state: RunState, event: TaskSettled) {
        let fresh = self.state.stage_of(at).map(|(_, stage)| stage.fresh);
        self.unseat(at);
        self.callbacks.remove(&at);
        let event = TaskSettled { run: at.run.0, task: at.task.0, state: state.into(), ..event };
        self.record(Kind::TaskSettled(Box::new(event)));
        if state == RunState::Queued {
            self.seat(at);
        }
        self.seat_window(at.run, at.task.stage(), fresh);
        self.advance(at.run);
    }

    fn detach(&mut self, at: TaskRef, started_us: i64) {
        let Some(((run, _), attempt)) = self.state.stage_of(at).zip(self.state.attempt(at)) else {
            return;
        };
        if attempt.accepted_us != 0 {
            return;
        }
        let (is_stopping, started_us) =
            (run.verdict().is_some(), started_us.min(self.now.wall).max(attempt.granted_us));
        let leaves_worker = attempt.fencing_token == 0;
        self.record(Kind::AttemptDetached(AttemptDetached {
            run: at.run.0,
            task: at.task.0,
            started_us,
            leaves_worker,
        }));
        if is_stopping { self.abandon(at) } else { self.await_callback(at) }
    }

    pub(super) fn await_callback(&mut self, at: TaskRef) {
        let progress = self.progress_of(at);
        self.callbacks.insert(at, Callback { heard: self.now.mono, progress });
    }

    fn callback_of(&self, token: &str) -> Result<TaskRef, Refusal> {
        let attempt = AttemptToken::decode(token)
            .ok_or_else(|| Refusal::invalid("token: it is not an attempt's token"))?;
        let at =
            self.state.proven(&attempt).filter(|at| self.state.runs[&at.run].verdict().is_none());
        at.ok_or_else(|| {
            Refusal::not_found("the attempt has ended, or the token is wrong: stop working on it")
        })
    }

    pub(super) fn hear_callback(
        &mut self,
        request: HeartbeatAttemptRequest,
    ) -> Result<Reply, Refusal> {
        let at = self.callback_of(&request.token)?;
        let message = request.progress.as_ref().map_or("", |progress| &progress.message);
        Refusal::check_size("progress.message", message, limits::TEXT)?;
        if let Some(checkpoint) = request.checkpoint {
            Refusal::check_size("checkpoint", &checkpoint, limits::VALUE)?;
            self.keep_checkpoint(at, checkpoint);
        }
        if let Some(callback) = self.callbacks.get_mut(&at) {
            callback.heard = self.now.mono;
            callback.progress = request.progress.or(callback.progress.take());
        } else if let Some((attempt, progress)) = self.state.attempt(at).zip(request.progress)
            && let Some(peer) = self.peers.get_mut(&WorkerId(attempt.worker))
        {
            // A quick service gets here before its worker's report that it has accepted.
            peer.progress.insert(attempt.claim, progress);
        }
        Ok(Reply::Done)
    }

    pub(super) fn complete_callback(
        &mut self,
        request: CompleteAttemptRequest,
    ) -> Result<Reply, Refusal> {
        let at = self.callback_of(&request.token)?;
        let CompleteAttemptRequest { error, no_retry, result, state, .. } = request;
        let how = if error.is_empty() { Ending::Succeeded } else { Ending::Failed };
        let outcome = Outcome { no_retry, result, state, ..ending(how, error) };
        check_values(&outcome)?;
        if let Some((_, stage)) = self.state.stage_of(at)
            && at.task.phase() == Phase::Map
            && stage.batch > 1
        {
            check_batch_result(&outcome.result, stage.items_of(at.task.index()))?;
        }
        self.order_kill(at);
        self.take_outcome(at, outcome);
        Ok(Reply::Done)
    }

    /// No worker watches an asynchronous job, so the leader keeps its deadlines.
    pub(super) fn check_callbacks(&mut self) {
        let overdue = |(at, callback): (&TaskRef, &Callback)| {
            let ((run, _), attempt) = self.state.stage_of(*at).zip(self.state.attempt(*at))?;
            let timeout = run.definition.plan(at.task.stage()).timeout;
            let silence =
                run.definition.spec.stall_timeout.map_or(CALLBACK_SILENCE, |span| span.micros());
            if timeout > 0 && self.now.wall - attempt.accepted_us >= timeout {
                Some((
                    *at,
                    ending(
                        Ending::TimedOut,
                        format!("not completed within {}", format_duration(timeout)),
                    ),
                ))
            } else {
                let error =
                    || format!("the service sent no heartbeat for {}", format_duration(silence));
                (self.now.mono - callback.heard >= silence)
                    .then(|| (*at, ending(Ending::Lost, error())))
            }
        };
        for (at, outcome) in self.callbacks.iter().filter_map(overdue).collect::<Vec<_>>() {
            self.order_kill(at);
            self.end_attempt(at, outcome);
        }
    }
}
