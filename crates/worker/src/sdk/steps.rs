//! Steps that run code, alone or side by side.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use duely_ledger::{CallId, StepTracker};
use duely_proto::direct::{StepCode, StepRecord, step_report};
use duely_proto::time::duration;
use duely_proto::v1::{self, StepKind};
use duely_service::mono_us;
use futures::FutureExt;
use futures::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::block_in_place;

use super::{Context, Failure, encode};
use crate::attempt::steps::{Branch, Next, StepCall, give_up};
use crate::attempt::{Attempt, bodies, values};
use crate::host::micros;

/// How much of a step's error is kept.
const ERROR_TEXT: usize = 1024;

tokio::task_local! {
    /// The numbered name of the step whose function is being polled.
    static STEP: String;
}

/// A step's own retries. Its backoff is a wait, which gives the slot back.
#[derive(Clone, Debug)]
#[must_use]
pub struct Retry(v1::Retry);

impl Retry {
    /// This many tries in all.
    pub fn attempts(attempts: u32) -> Retry {
        Retry(v1::Retry { attempts, ..v1::Retry::default() })
    }

    /// The wait before the second try, which then doubles. The default is 1 s.
    pub fn backoff(mut self, backoff: Duration) -> Retry {
        self.0.backoff = Some(duration(micros(backoff)));
        self
    }

    /// The longest wait. The default is 5 minutes, or `backoff` if that is longer.
    pub fn max_backoff(mut self, max_backoff: Duration) -> Retry {
        self.0.max_backoff = Some(duration(micros(max_backoff)));
        self
    }
}

/// Opens a call of the step `name`.
pub(super) fn begin(
    context: &Context,
    name: &str,
    open: impl FnOnce(&mut StepTracker) -> Result<CallId, String>,
) -> Result<StepCall, Failure> {
    if let Ok(outer) = STEP.try_with(String::clone) {
        return Err(Failure::permanent(format!(
            "step {name:?} was begun inside the function of step {outer:?}: steps cannot be nested"
        )));
    }
    StepCall::begin(context.attempt(), open)
}

/// The JSON of a step that has succeeded.
pub(super) async fn json_of(attempt: &Arc<Attempt>, record: StepRecord) -> Result<String, Failure> {
    if record.value_reference.is_empty() {
        return Ok(record.value);
    }
    let what = format!("the value of step {:?}", record.name);
    bodies::read(attempt, &what, &record.value_reference)
        .await
        .map_err(|failure| give_up(attempt, failure))
}

pub(super) fn decode<T: DeserializeOwned>(step: &str, json: &str) -> Result<T, Failure> {
    serde_json::from_str(if json.is_empty() { "null" } else { json }).map_err(|cause| {
        Failure::permanent(format!(
            "the value of step {step:?} is not what the handler takes: {cause}"
        ))
    })
}

/// Compact JSON with its secrets masked, or nothing for `null`.
fn result_text(attempt: &Attempt, result: &impl Serialize) -> Result<String, Failure> {
    let json = values::result("the result", encode("the result", result)?.as_bytes())?;
    Ok(if json == "null" { String::new() } else { attempt.secrets().mask().json(json) })
}

/// All of the values, or else the error that matters most: the handler is told of a cancellation
/// only once, so no other error may hide it.
fn gather<T>(results: Vec<Result<T, Failure>>) -> Result<Vec<T>, Failure> {
    let mut failures = results.iter().filter_map(|result| result.as_ref().err());
    match failures.find(|failure| failure.ends_all_steps()) {
        Some(failure) => Err(failure.clone()),
        None => results.into_iter().collect(),
    }
}

/// Steps that run code.
impl Context {
    /// Runs `function` as a step, and records its result before the handler goes on. A later
    /// attempt gets the recorded result, or the recorded error, and does not run the function.
    ///
    /// Steps match by name. A name may be used again, but not by two steps at the same time. The
    /// value is always read back from its JSON, so that a replay gives the same.
    pub async fn run_step<T, F>(
        &self,
        name: &str,
        function: impl FnOnce() -> F,
    ) -> Result<T, Failure>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, Failure>>,
    {
        let mut function = Some(function);
        let once = move || {
            let future = function.take().map(|function| function());
            async move { future.ok_or_else(|| Failure::new("the step has only one try"))?.await }
        };
        self.run_code(name, None, once).await
    }

    /// Like [`run_step`](Self::run_step), and tries the function again when it fails.
    pub async fn run_step_with<T, F>(
        &self,
        name: &str,
        retry: Retry,
        function: impl FnMut() -> F,
    ) -> Result<T, Failure>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, Failure>>,
    {
        self.run_code(name, Some(retry), function).await
    }

    /// [`run_step`](Self::run_step) for a blocking handler, whose function may block.
    ///
    /// # Panics
    ///
    /// Where [`block_on`](Self::block_on) does.
    pub fn run_blocking_step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        function: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.block_on(self.run_step(name, || std::future::ready(block_in_place(function))))
    }

    /// [`run_step_with`](Self::run_step_with) for a blocking handler.
    ///
    /// # Panics
    ///
    /// Where [`block_on`](Self::block_on) does.
    pub fn run_blocking_step_with<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        retry: Retry,
        mut function: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let function = || std::future::ready(block_in_place(&mut function));
        self.block_on(self.run_step_with(name, retry, function))
    }

    /// Inside a step's function: a key that is the same for all of that step's tries, with which to
    /// make its side effect idempotent.
    pub fn step_key(&self) -> Option<String> {
        STEP.try_with(|step| format!("{}:{step}", self.task_key())).ok()
    }

    /// Runs the branches concurrently, each to its end. Returns their values in order, or else the
    /// first error.
    ///
    /// `join!` works on steps too, but the SDK then cannot tell its branches apart. Here a branch
    /// that is busy outside a step keeps the handler from being suspended, each branch gets the
    /// cancellation, and one branch's steps do not count as catching another's error.
    pub async fn all<T, F>(&self, branches: impl IntoIterator<Item = F>) -> Result<Vec<T>, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut running = Vec::new();
        for branch in branches {
            running.push(Branch::new(self.attempt()).run(branch));
        }
        gather(join_all(running).await)
    }

    async fn run_code<T, F>(
        &self,
        name: &str,
        retry: Option<Retry>,
        mut function: impl FnMut() -> F,
    ) -> Result<T, Failure>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, Failure>>,
    {
        let (attempt, retry) = (self.attempt(), retry.map(|retry| retry.0));
        let call = begin(self, name, |tracker| tracker.begin(name, StepKind::Code))?;
        // A large result that has just been stored, which need not be read back.
        let mut stored = None;
        loop {
            if let Next::Done(record) = call.next().await? {
                let json = match stored {
                    Some(json) => json,
                    None => json_of(attempt, record).await?,
                };
                return decode(&call.name, &json);
            }
            let began = mono_us();
            let work = STEP.scope(call.name.clone(), async {
                let result = function().await?;
                result_text(attempt, &result)
            });
            let result = AssertUnwindSafe(work).catch_unwind().await;
            let result = result.unwrap_or_else(|panic| Err(Failure::panicked(&*panic)));
            let mut code = StepCode { retry, took_us: mono_us() - began, ..StepCode::default() };
            stored = self.describe(&call.name, result, &mut code).await;
            call.report(step_report::Kind::Code(code), None).await;
        }
    }

    /// Puts the function's result or error into `code`. Returns the result if it was stored apart.
    async fn describe(
        &self,
        step: &str,
        result: Result<String, Failure>,
        code: &mut StepCode,
    ) -> Option<String> {
        let attempt = self.attempt();
        let written = async {
            let json = result?;
            // A result is worth recording even after a stop.
            let reported = tokio::select! {
                biased;
                reported = bodies::write(attempt, "the result", &json) => reported,
                () = attempt.forced() => Err(Failure::stopped()),
            };
            reported.map(|reported| (json, reported))
        };
        match written.await {
            Ok((json, reported)) => {
                (code.result, code.result_reference) = (reported.text, reported.reference);
                (!code.result_reference.is_empty()).then_some(json)
            }
            Err(failure) => {
                // An empty error would stand for success.
                let message =
                    if failure.message.is_empty() { "it failed" } else { &failure.message };
                if !attempt.is_stopped() {
                    attempt.remark(&format!("step {step:?}: {message}"));
                }
                code.error = values::shorten(attempt.secrets().mask().text(message), ERROR_TEXT);
                (code.no_retry, code.retry_after_us) = (!failure.retry, failure.retry_after_us());
                None
            }
        }
    }
}
