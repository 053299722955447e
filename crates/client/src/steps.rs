//! Signals, approvals and the steps of a run.

use duely_proto::limits;
use serde::Serialize;

use crate::{Client, Error, Result, v1};

/// A signal to send. It is kept until one of its run's steps waits for its name.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewSignal(v1::Signal);

impl NewSignal {
    /// A signal of this name, for the run with this id.
    pub fn to_run(run: impl Into<String>, name: impl Into<String>) -> NewSignal {
        NewSignal(v1::Signal { run: run.into(), name: name.into(), ..Default::default() })
    }

    /// A signal of this name, for the run of this job that was submitted with this key.
    pub fn to_key(
        job: impl Into<String>,
        key: impl Into<String>,
        name: impl Into<String>,
    ) -> NewSignal {
        let (job, key, name) = (job.into(), key.into(), name.into());
        NewSignal(v1::Signal { job, key, name, ..Default::default() })
    }

    /// Gives the signal this value as its data, in JSON.
    pub fn data(self, data: &impl Serialize) -> Result<NewSignal> {
        let subject = format!("the data of signal {}", self.0.name);
        let text = serde_json::to_string(data).map_err(|source| Error::Json { subject, source })?;
        Ok(self.data_text(text))
    }

    /// Gives the signal this JSON as its data.
    pub fn data_text(mut self, json: impl Into<String>) -> NewSignal {
        self.0.data = json.into();
        self
    }

    /// A second signal with this id, to the same run, is dropped. Give one if your own program may
    /// send the signal twice.
    pub fn id(mut self, id: impl Into<String>) -> NewSignal {
        self.0.id = id.into();
        self
    }
}

impl From<NewSignal> for v1::Signal {
    fn from(signal: NewSignal) -> v1::Signal {
        signal.0
    }
}

impl Client {
    /// Sends a signal. Once this returns, it is durable. It counts once even across a failover.
    pub async fn signal(&self, NewSignal(mut signal): NewSignal) -> Result<v1::SendSignalResponse> {
        let has_own_id = !signal.id.is_empty();
        if !has_own_id {
            signal.id = format!("{:032x}", rand::random::<u128>());
        }
        let request = v1::SendSignalRequest { signal: Some(signal), ..Default::default() };
        let mut answer = self.api().send_signal(request).await?;
        // Only this call's own earlier try can have had an id that it made up.
        answer.duplicate &= has_own_id;
        Ok(answer)
    }

    /// Approves a step of a run, and gives the step as it then stands. `step` may be `None` while
    /// only one waits for approval.
    pub async fn approve(&self, run: &str, step: Option<&str>, note: &str) -> Result<v1::RunStep> {
        self.api().approve_step(decision(run, step, note)).await
    }

    /// Like [`approve`](Self::approve), but rejects the step. That is final.
    pub async fn reject(&self, run: &str, step: Option<&str>, note: &str) -> Result<v1::RunStep> {
        self.api().reject_step(decision(run, step, note)).await
    }

    /// Every step that waits for approval, those of the oldest run first.
    pub async fn approvals(&self) -> Result<Vec<v1::PendingApproval>> {
        let (mut all, mut page) = (Vec::new(), String::new());
        loop {
            let request = v1::ListApprovalsRequest { limit: PAGE, page, ..Default::default() };
            let answer = self.api().list_approvals(request).await?;
            all.extend(answer.approvals);
            page = answer.next_page;
            if page.is_empty() {
                return Ok(all);
            }
        }
    }

    /// Every step of a run. A large result is left out, and has its `result_size` set:
    /// [`step`](Self::step) gives it.
    pub async fn steps(&self, run: &str) -> Result<Vec<v1::RunStep>> {
        let (mut all, mut page) = (Vec::new(), String::new());
        loop {
            let request =
                v1::ListStepsRequest { id: run.into(), limit: PAGE, page, ..Default::default() };
            let answer = self.api().list_steps(request).await?;
            all.extend(answer.steps);
            page = answer.next_page;
            if page.is_empty() {
                return Ok(all);
            }
        }
    }

    /// The run's step of this name, if it has one, with the whole of its result.
    pub async fn step(&self, run: &str, name: &str) -> Result<Option<v1::RunStep>> {
        let request =
            v1::ListStepsRequest { id: run.into(), name: name.into(), ..Default::default() };
        Ok(self.api().list_steps(request).await?.steps.into_iter().find(|step| step.name == name))
    }

    /// Reopens a finished run, even one that succeeded, and runs this step and all after it again.
    pub async fn retry_from(&self, run: &str, step: &str) -> Result<v1::Run> {
        let request =
            v1::RetryFromRequest { id: run.into(), step: step.into(), ..Default::default() };
        self.api().retry_from(request).await
    }
}

const PAGE: u32 = limits::PAGE as u32;

fn decision(run: &str, step: Option<&str>, note: &str) -> v1::DecideRequest {
    let step = step.unwrap_or_default().into();
    v1::DecideRequest { id: run.into(), step, note: note.into(), ..Default::default() }
}
