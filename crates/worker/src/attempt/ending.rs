//! How an attempt ends: its outcome, its log line and its span.

use std::sync::Arc;

use duely_proto::limits;
use duely_proto::wire::{Ending, Outcome};
use duely_service::mono_us;
use jiff::{SignedDuration, Timestamp};

use super::{Attempt, PodState, bodies, values};
use crate::host::lock;
use crate::node::Span;
use crate::{Failure, FailureKind};

/// What a handler that did not fail leaves.
#[derive(Debug, Default)]
pub(crate) struct Done {
    /// Compact JSON, or nothing.
    pub result: String,
    /// In place of a large `result`, once that is stored.
    pub result_reference: String,
    /// The attempt succeeds even if the result cannot be stored.
    pub result_is_optional: bool,
    /// How many items a split wrote.
    pub items: u32,
    pub exit_code: Option<i32>,
    /// The work goes on elsewhere.
    pub accepted: bool,
}

pub(crate) type HandlerResult = Result<Done, Failure>;

pub(crate) fn ending_word(ending: Ending) -> &'static str {
    match ending {
        Ending::Unspecified => "accepted",
        Ending::Succeeded => "succeeded",
        Ending::Failed => "failed",
        Ending::TimedOut => "timed_out",
        Ending::Stalled => "stalled",
        Ending::Killed => "cancelled",
        Ending::Interrupted => "interrupted",
        Ending::Lost => "lost",
        Ending::HandedBack => "handed_back",
        Ending::LockBusy => "lock_busy",
        Ending::Suspended => "suspended",
    }
}

fn time(micros: i64) -> impl std::fmt::Display {
    let time = Timestamp::from_microsecond(micros).unwrap_or_default();
    std::fmt::from_fn(move |f| write!(f, "{time:.6}"))
}

impl Attempt {
    /// How it will end, if it has been stopped.
    pub fn stopped_as(&self) -> Option<Ending> {
        lock(&self.state).timers.ending()
    }

    /// The work is done, so neither a timeout nor a stall can stop the attempt any more.
    pub fn lift_limits(&self) {
        lock(&self.state).timers.lift_limits();
    }

    pub fn pod_state(&self) -> PodState {
        lock(&self.state).pod.unwrap_or(PodState::Absent)
    }

    pub fn set_pod_state(&self, pod: PodState) {
        lock(&self.state).pod = Some(pod);
    }

    /// Waits until a stopped attempt must leave the deletion of its pod to another worker.
    pub async fn must_let_go(&self) {
        let drained = async {
            self.forced().await;
            self.host.draining.cancelled().await;
        };
        tokio::select! {
            () = self.until(|state| state.is_lost) => {}
            () = drained => {}
        }
    }

    /// Ends the attempt, and frees its slot. Only the first call counts.
    pub async fn finish(self: &Arc<Self>, result: HandlerResult) {
        let result = match result {
            Ok(done) => bodies::store_result(self, done).await,
            failed => failed,
        };
        let accepted = result.as_ref().is_ok_and(|done| done.accepted);
        let Some(mut outcome) = self.outcome(result) else { return };
        self.changed.notify_waiters();
        if accepted && outcome.ending() == Ending::Succeeded {
            outcome.set_ending(Ending::Unspecified);
        }
        self.record(&outcome);
        let has_started = lock(&self.state).timers.started().is_some();
        self.uplink.end(&self.grant, outcome, has_started).await;
    }

    fn outcome(&self, result: HandlerResult) -> Option<Outcome> {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.finished, true) {
            return None;
        }
        let mut outcome =
            Outcome { checkpoint: state.data.checkpoint.take(), ..Outcome::default() };
        if let Some(mut output) = state.data.output.take() {
            self.send_output(&mut output, true);
            outcome.log_cut = output.cut;
        }
        let (now, started) = (mono_us(), state.timers.started());
        let started = started.map(|began| now.min(began + state.spawn_wait_us));
        outcome.cpu_wait_us = state.thread_wait_us + state.spawn_wait_us;
        outcome.started_us = self.host.clock.at(started.unwrap_or(now));
        // A start follows its grant, whatever the error in the measured offset. A direct worker
        // measures none, and reports by its own clock.
        if !self.uplink.is_direct() {
            outcome.started_us = outcome.started_us.max(self.grant.granted_us);
        }
        outcome.ended_us = outcome.started_us + (now - started.unwrap_or(now));
        outcome.exit_code =
            result.as_ref().map_or_else(|fail| fail.exit_code, |done| done.exit_code);
        let mask = self.secrets().mask();
        match (state.timers.ending(), result) {
            (Some(ending), _) => {
                outcome.set_ending(ending);
                outcome.error = state.why_stopped.take().unwrap_or_else(|| self.explain(ending));
            }
            (None, Ok(done)) => {
                outcome.set_ending(Ending::Succeeded);
                (outcome.result, outcome.result_reference) = (done.result, done.result_reference);
                outcome.items = done.items;
                outcome.state = state.data.job_state.take().filter(|_| self.grant.state.is_some());
            }
            (None, Err(failure)) if failure.kind == FailureKind::Cancelled => {
                outcome.set_ending(Ending::Killed);
            }
            (None, Err(failure)) => {
                outcome.set_ending(Ending::Failed);
                outcome.error = values::shorten(mask.text(&failure.message), limits::TEXT);
                outcome.no_retry = !failure.retry;
                outcome.retry_after_us = failure.retry_after_us();
            }
        }
        outcome.pod_ended = state.pod.is_some_and(|pod| pod.is_over(state.timers.ending()));
        outcome.steps = state.steps.tracker.summary(outcome.ending() == Ending::Suspended);
        Some(outcome)
    }

    fn explain(&self, ending: Ending) -> String {
        let span = SignedDuration::from_micros;
        match ending {
            Ending::TimedOut => format!("timed out after {:#}", span(self.grant.timeout_us)),
            Ending::Stalled => {
                format!("no output or progress for {:#}", span(self.grant.stall_timeout_us))
            }
            Ending::Interrupted => format!("worker {} was drained", self.host.name),
            Ending::Lost => {
                format!("worker {} {}", self.host.name, self.uplink.why_lost(&self.grant))
            }
            _ => String::new(),
        }
    }

    fn record(&self, outcome: &Outcome) {
        let (grant, run, ending) = (&self.grant, self.run_id(), ending_word(outcome.ending()));
        let error = Some(outcome.error.as_str()).filter(|error| !error.is_empty());
        self.host.metrics.ended(outcome.ending());
        macro_rules! line {
            ($level:ident) => {
                tracing::$level!(
                    %run,
                    job = grant.job,
                    task = grant.task_name,
                    attempt = grant.number,
                    ending,
                    due = %time(grant.due_us),
                    offered = %time(grant.offered_us),
                    received = %time(grant.received_us),
                    granted = %time(grant.granted_us),
                    started = %time(outcome.started_us),
                    ended = %time(outcome.ended_us),
                    exit_code = outcome.exit_code,
                    error,
                    traceparent = self.traceparent(),
                    "attempt ended"
                )
            };
        }
        if self.is_noop() {
            line!(debug)
        } else {
            line!(info)
        }

        if let (Some(spans), Some(trace)) = (&self.host.spans, &self.trace)
            && trace.0.is_sampled()
            && outcome.ending() != Ending::HandedBack
        {
            let attributes = vec![
                ("duely.namespace", self.host.settings.namespace.clone()),
                ("duely.queue", self.host.settings.queue.clone()),
                ("duely.job", grant.job.clone()),
                ("duely.run", run.to_string()),
                ("duely.task", grant.task_name.clone()),
                ("duely.attempt", grant.number.to_string()),
                ("duely.due", time(grant.due_us).to_string()),
                ("duely.ending", ending.into()),
            ];
            let fine = matches!(
                outcome.ending(),
                Ending::Succeeded | Ending::Suspended | Ending::Unspecified
            );
            let span = Span {
                trace: trace.0,
                name: grant.job.clone(),
                started_us: outcome.started_us,
                ended_us: outcome.ended_us,
                attributes,
                error: (!fine).then(|| error.unwrap_or(ending).into()),
            };
            spans.add(&self.host, span);
        }
    }
}
