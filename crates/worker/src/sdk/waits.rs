//! Steps that wait: for a time, a signal, an approval or a child run.

use std::time::{Duration, SystemTime};

use duely_proto::direct::{Sleep, StepRecord, sleep, step_report};
use duely_proto::v1::StepKind;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::approval::{Approval, Approver, approvers};
use super::child::{Child, ChildHandle};
use super::first::{First, Winner};
use super::steps::{begin, decode, json_of};
use super::{Context, Failure};
use crate::attempt::steps::{Next, StepCall};
use crate::host::micros;

/// Steps that wait. A handler that does nothing else for a moment is suspended: its attempt ends
/// and frees its slot and its locks, and a later attempt runs it again from the top.
impl Context {
    /// Waits for this long, counted from when the step is first recorded.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<(), Failure> {
        self.sleep_to(name, sleep::End::DurationUs(micros(duration))).await
    }

    /// Waits until this time, by the leader's clock.
    pub async fn sleep_until(&self, name: &str, time: SystemTime) -> Result<(), Failure> {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.sleep_to(name, sleep::End::UntilUs(micros(since_epoch))).await
    }

    /// Takes the run's oldest signal of this name that no step has taken, and returns its data.
    ///
    /// At the timeout it fails with [`FailureKind::TimedOut`](super::FailureKind::TimedOut). `None`
    /// waits for ever.
    pub async fn wait_for<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<T, Failure> {
        let wait = step_report::Kind::Signal(name.into());
        let (call, record) = self.wait(name, StepKind::Signal, wait, timeout.into()).await?;
        decode(&call.name, &json_of(self.attempt(), record).await?)
    }

    /// Waits until enough people have approved, and returns them. One rejection fails it with
    /// [`FailureKind::Rejected`](super::FailureKind::Rejected).
    pub async fn approval(
        &self,
        name: &str,
        approval: Approval,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Vec<Approver>, Failure> {
        let wait = step_report::Kind::Approval(approval.0);
        let (call, record) = self.wait(name, StepKind::Approval, wait, timeout.into()).await?;
        approvers(&call.name, &json_of(self.attempt(), record).await?)
    }

    /// Waits for whichever of several things comes first. Unlike with `select!`, a replay has the
    /// same winner, and no signal is taken but the one that wins.
    pub async fn first(
        &self,
        name: &str,
        first: First,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Winner, Failure> {
        let wait = step_report::Kind::First(first.0);
        let (call, mut record) = self.wait(name, StepKind::First, wait, timeout.into()).await?;
        let (kind, winner) = (record.winner_kind(), std::mem::take(&mut record.winner));
        let json = json_of(self.attempt(), record).await?;
        Winner::new(&call.name, kind, winner, json)
    }

    /// Runs a job of the same namespace as a child of this run, and returns its result.
    pub async fn call<T: DeserializeOwned>(
        &self,
        name: &str,
        job: &str,
        input: impl Serialize,
    ) -> Result<T, Failure> {
        let child = Child::of(job).input(&input)?;
        self.call_with(name, child).await
    }

    /// Like [`call`](Self::call), with parameters, a key or a timeout.
    pub async fn call_with<T: DeserializeOwned>(
        &self,
        name: &str,
        child: Child,
    ) -> Result<T, Failure> {
        let call = begin(self, name, |tracker| tracker.begin(name, StepKind::Child))?;
        let record = child.run(self.attempt(), &call).await?;
        decode(&call.name, &json_of(self.attempt(), record).await?)
    }

    /// Starts a child, and goes on. If this run ends first, the child is cancelled.
    pub async fn start(
        &self,
        name: &str,
        job: &str,
        input: impl Serialize,
    ) -> Result<ChildHandle, Failure> {
        let child = Child::of(job).input(&input)?;
        self.start_with(name, child).await
    }

    /// Like [`start`](Self::start), with parameters, a key or a timeout, or detached.
    pub async fn start_with(&self, name: &str, child: Child) -> Result<ChildHandle, Failure> {
        let call = begin(self, name, |tracker| tracker.start_child(name))?;
        let record = child.run(self.attempt(), &call).await?;
        Ok(ChildHandle::new(self.clone(), record))
    }

    /// Runs a child for each input, all at once, as the steps `NAME/0`, `NAME/1` and so on. When
    /// all have ended, it returns their results in order, or else the first error.
    pub async fn call_many<T: DeserializeOwned>(
        &self,
        name: &str,
        job: &str,
        inputs: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<Vec<T>, Failure> {
        let mut starts = Vec::new();
        for (index, input) in inputs.into_iter().enumerate() {
            let (name, child) = (format!("{name}/{index}"), Child::of(job).input(&input)?);
            starts.push(async move {
                // A child that cannot be started is one more child that has failed.
                match self.start_with(&name, child).await {
                    Err(failure) if failure.ends_all_steps() => Err(failure),
                    started => Ok(started),
                }
            });
        }
        let (mut started, mut results) = (self.all(starts).await?, Vec::new());
        // The last first, which wakes the handler least often.
        while let Some(handle) = started.pop() {
            let result = async move {
                let handle = handle?;
                let json = handle.json().await?;
                Ok::<_, Failure>((handle, json))
            };
            match result.await {
                Err(failure) if failure.ends_all_steps() => return Err(failure),
                result => results.push(result),
            }
        }
        let in_order = results.into_iter().rev();
        in_order
            .map(|result| result.and_then(|(handle, json)| decode(handle.step(), &json)))
            .collect()
    }

    async fn sleep_to(&self, name: &str, end: sleep::End) -> Result<(), Failure> {
        let wait = step_report::Kind::Sleep(Sleep { end: Some(end) });
        self.wait(name, StepKind::Sleep, wait, None).await.map(drop)
    }

    /// The call is returned too, since it is not over until its value has been read.
    async fn wait(
        &self,
        name: &str,
        kind: StepKind,
        wait: step_report::Kind,
        timeout: Option<Duration>,
    ) -> Result<(StepCall, StepRecord), Failure> {
        let call = begin(self, name, |tracker| tracker.begin(name, kind))?;
        loop {
            let next = call.next().await?;
            match next {
                Next::Run => call.report(wait.clone(), timeout.map(micros)).await,
                Next::Done(record) => return Ok((call, record)),
            }
        }
    }
}
