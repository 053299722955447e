//! A run in a test, and what the test can do to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use duely_proto::v1::StepState;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::runner::Runner;
use super::server::Run;
use crate::Failure;
use crate::host::{lock, micros};

/// A run whose clock moves only when the test says so. Each async method returns once every
/// handler waits or has ended.
///
/// A method panics if it is asked for what cannot be, such as a signal to a run that has ended.
#[derive(Clone)]
pub struct TestRun {
    runner: Arc<Runner>,
    index: usize,
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the value can be written as JSON")
}

impl TestRun {
    pub(super) async fn start(
        runner: Runner,
        job: &str,
        input: String,
        params: BTreeMap<String, String>,
    ) -> TestRun {
        let index = lock(&runner.server).add_run(job.into(), input, params);
        runner.run_due().await;
        TestRun { runner: Arc::new(runner), index }
    }

    fn read<T>(&self, read: impl FnOnce(&Run) -> T) -> T {
        read(&lock(&self.runner.server).runs[self.index])
    }

    /// Lets time pass. Sleeps, backoffs and timeouts end in their order.
    pub async fn skip(&self, span: Duration) {
        let end = lock(&self.runner.server).now.saturating_add(micros(span));
        while self.runner.skip_to_timer(end).await {}
        lock(&self.runner.server).now = end;
    }

    /// Sends the run a signal.
    pub async fn signal(&self, name: &str, data: &impl Serialize) {
        lock(&self.runner.server).signal(self.index, name, json(data));
        self.runner.run_due().await;
    }

    /// Approves a step in someone's name. The kit counts approvers, and knows no roles.
    pub async fn approve(&self, step: &str, by: &str, note: &str) {
        lock(&self.runner.server).decide(self.index, step, true, by, note);
        self.runner.run_due().await;
    }

    /// Rejects a step in someone's name.
    pub async fn reject(&self, step: &str, by: &str, note: &str) {
        lock(&self.runner.server).decide(self.index, step, false, by, note);
        self.runner.run_due().await;
    }

    /// Cancels the run, and lets its handler undo its work.
    pub async fn cancel(&self) {
        lock(&self.runner.server).cancel(self.index);
        self.runner.run_due().await;
    }

    /// Gives a failed run another attempt, as `duely retry` does. The kit retries no job by itself.
    pub async fn retry(&self) {
        lock(&self.runner.server).retry(self.index);
        self.runner.run_due().await;
    }

    /// Lets time pass until the run has ended, and returns its result or its error.
    pub async fn result<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        loop {
            if let Some(result) = self.read(|run| run.result().cloned()) {
                let json = result?;
                let value = serde_json::from_str(if json.is_empty() { "null" } else { &json });
                return Ok(value.unwrap_or_else(|cause| panic!("the result is {json}: {cause}")));
            }
            let has_moved = self.runner.skip_to_timer(i64::MAX).await;
            assert!(has_moved, "the run would wait for ever, for {:?}", self.waits_for());
        }
    }

    /// Whether the run has ended.
    pub fn has_ended(&self) -> bool {
        self.read(|run| run.result().is_some())
    }

    /// The names of its steps, in the order in which they were first recorded.
    pub fn steps(&self) -> Vec<String> {
        self.read(|run| run.steps.iter().map(|step| step.record.name.clone()).collect())
    }

    /// The names of its steps that wait.
    pub fn waits_for(&self) -> Vec<String> {
        self.read(|run| {
            let waiting = run.steps.iter().filter(|step| step.record.state() == StepState::Waiting);
            waiting.map(|step| step.record.name.clone()).collect()
        })
    }

    /// The run that a step has started.
    pub fn child(&self, step: &str) -> TestRun {
        let child = self.read(|run| run.step(step).and_then(|step| step.child));
        let index = child.unwrap_or_else(|| panic!("step {step:?} has started no child"));
        TestRun { runner: self.runner.clone(), index }
    }

    /// How much time has been skipped.
    pub fn elapsed(&self) -> Duration {
        let server = lock(&self.runner.server);
        Duration::from_micros(server.now.abs_diff(server.began))
    }

    /// What all of its attempts have logged.
    pub fn log(&self) -> String {
        self.read(|run| String::from_utf8_lossy(&run.log).into_owned())
    }
}
