//! A run that a handler starts.

use std::fmt;
use std::time::Duration;

use duely_proto::direct::{self, StepRecord, step_report};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::steps::{begin, decode, json_of};
use super::{Context, Failure, encode};
use crate::attempt::steps::{Next, StepCall};
use crate::attempt::{Attempt, bodies};
use crate::host::micros;

/// A child run to start, for [`Context::call_with`] and [`Context::start_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Child {
    /// Without its input.
    message: direct::Child,
    input: String,
    timeout: Option<Duration>,
}

impl Child {
    /// A run of this job, with no input.
    pub fn of(job: impl Into<String>) -> Child {
        let message = direct::Child { job: job.into(), ..direct::Child::default() };
        Child { message, input: String::new(), timeout: None }
    }

    /// Its input, which may have 8 MiB as JSON.
    pub fn input(mut self, input: &impl Serialize) -> Result<Child, Failure> {
        self.input = encode("the child's input", input)?;
        Ok(self)
    }

    /// Sets one of the job's parameters.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Child {
        self.message.params.insert(name.into(), value.into());
        self
    }

    /// The key by which signals can find the child. One that is in use fails the step, or for a
    /// detached child, gives the run that has it.
    pub fn key(mut self, key: impl Into<String>) -> Child {
        self.message.key = key.into();
        self
    }

    /// After this long the step times out, and the child is cancelled.
    pub fn timeout(mut self, timeout: Duration) -> Child {
        self.timeout = Some(timeout);
        self
    }

    /// The child goes on whatever becomes of this run. Its step succeeds at once, with no value.
    pub fn detached(mut self) -> Child {
        self.message.detached = true;
        self
    }

    /// Starts it, unless that is on record, and waits until the call is over.
    pub(super) async fn run(
        &self,
        attempt: &Attempt,
        call: &StepCall,
    ) -> Result<StepRecord, Failure> {
        loop {
            if let Next::Done(record) = call.next().await? {
                return Ok(record);
            }
            let what = format!("the input of step {:?}", call.name);
            let input = attempt.unless_stopped(bodies::write(attempt, &what, &self.input)).await?;
            let (input, input_reference) = (input.text, input.reference);
            let child = direct::Child { input, input_reference, ..self.message.clone() };
            call.report(step_report::Kind::Child(child), self.timeout.map(micros)).await;
        }
    }
}

/// A child that has been started.
#[derive(Clone)]
pub struct ChildHandle {
    context: Context,
    step: String,
    run_id: String,
}

impl ChildHandle {
    pub(super) fn new(context: Context, record: StepRecord) -> ChildHandle {
        ChildHandle { context, step: record.name, run_id: record.child }
    }

    /// The child's id, such as `r-42`.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The name of the step that started it. The second use of a name ends in `#2`, and so on.
    pub fn step(&self) -> &str {
        &self.step
    }

    /// Waits until the child has ended, and returns its result. Unless the child succeeded, this
    /// fails with [`FailureKind::Child`](super::FailureKind::Child).
    pub async fn result<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        decode(&self.step, &self.json().await?)
    }

    pub(super) async fn json(&self) -> Result<String, Failure> {
        let step = &self.step;
        let call = begin(&self.context, step, |tracker| Ok(tracker.await_child(step)))?;
        let Next::Done(record) = call.next().await? else {
            return Err(Failure::new(format!("step {step:?}: its child has not been started")));
        };
        json_of(self.context.attempt(), record).await
    }
}

impl fmt::Debug for ChildHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("ChildHandle");
        out.field("step", &self.step).field("run_id", &self.run_id).finish_non_exhaustive()
    }
}
