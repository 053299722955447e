//! Starting runs, by submission or by event, and awaiting and cancelling them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use duely_proto::time::{SECOND, duration, timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::v1::cancel_request::Target;
use crate::v1::submission::When;
use crate::{Client, Error, NewEvent, Result, v1};

/// A run to submit. It is due at once, unless [`at`](Self::at) or [`after`](Self::after) is used.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewRun(v1::Submission);

impl NewRun {
    /// A run of the job with this name.
    pub fn of(job: impl Into<String>) -> NewRun {
        NewRun(v1::Submission { job: job.into(), ..Default::default() })
    }

    /// Sets a parameter, over the job's default.
    pub fn param(mut self, name: impl Into<String>, value: impl ToString) -> NewRun {
        self.0.params.insert(name.into(), value.to_string());
        self
    }

    /// Gives the run this value as its input, in JSON.
    pub fn input(self, input: &impl Serialize) -> Result<NewRun> {
        let subject = format!("the input of a run of {}", self.0.job);
        let text =
            serde_json::to_string(input).map_err(|source| Error::Json { subject, source })?;
        Ok(self.input_text(text))
    }

    /// Gives the run this text as its input.
    pub fn input_text(mut self, text: impl Into<String>) -> NewRun {
        self.0.input = text.into();
        self
    }

    /// The idempotency key. A second submission with the same job and key gives the first one's
    /// run, so the client can repeat it across a failover.
    pub fn key(mut self, key: impl Into<String>) -> NewRun {
        self.0.key = key.into();
        self
    }

    /// Adds a tag, to find the run by.
    pub fn tag(mut self, name: impl Into<String>, value: impl ToString) -> NewRun {
        self.0.tags.insert(name.into(), value.to_string());
        self
    }

    /// Gives the run this priority, in place of its job's. A higher one goes first.
    pub fn priority(mut self, priority: i32) -> NewRun {
        self.0.priority = Some(priority);
        self
    }

    /// Makes it due at this time.
    pub fn at(mut self, time: SystemTime) -> NewRun {
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.0.when = Some(When::At(timestamp(micros(since_epoch))));
        self
    }

    /// Makes it due this long after the leader accepts it.
    pub fn after(mut self, delay: Duration) -> NewRun {
        self.0.when = Some(When::Delay(duration(micros(delay))));
        self
    }

    /// Passes a W3C trace context on to the handler.
    pub fn traceparent(mut self, traceparent: impl Into<String>) -> NewRun {
        self.0.traceparent = traceparent.into();
        self
    }
}

impl From<NewRun> for v1::Submission {
    fn from(run: NewRun) -> v1::Submission {
        run.0
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

fn only(mut submitted: Vec<v1::Submitted>) -> Result<v1::Submitted> {
    let cause = || "the answer named no run".into();
    submitted.pop().ok_or_else(|| Error::Uncertain { method: "Submit", cause: cause() })
}

fn result_of<T: DeserializeOwned>(run: v1::Run) -> Result<T> {
    if run.state() != v1::RunState::Succeeded {
        return Err(Error::Unsuccessful(Box::new(run)));
    }
    serde_json::from_str(if run.result.is_empty() { "null" } else { &run.result })
        .map_err(|source| Error::Json { subject: format!("the result of run {}", run.id), source })
}

/// How long a submission waits for its run. It is short, because a failover meanwhile leaves the
/// caller without the run's id.
const FIRST_WAIT_US: i64 = SECOND / 10;

impl Client {
    /// Submits one run. Once this returns, the run is durable.
    pub async fn submit(&self, run: NewRun) -> Result<v1::Submitted> {
        only(self.submit_all([run]).await?)
    }

    /// Submits up to 10,000 runs, all or none. The answers are in the same order.
    pub async fn submit_all(
        &self,
        runs: impl IntoIterator<Item = NewRun>,
    ) -> Result<Vec<v1::Submitted>> {
        let runs = runs.into_iter().map(Into::into).collect();
        Ok(self.api().submit(v1::SubmitRequest { runs, ..Default::default() }).await?.runs)
    }

    /// Emits an event. Once this returns, it and its runs are durable. It counts once even across a
    /// failover.
    ///
    /// A job that refuses the event, for its `if` or for a quota, is no error: see the outcomes.
    pub async fn emit(&self, event: NewEvent) -> Result<v1::EmitResponse> {
        let mut event = v1::Emission::from(event);
        let has_own_id = !event.id.is_empty();
        if !has_own_id {
            event.id = format!("{:032x}", rand::random::<u128>());
        }
        let request = v1::EmitRequest { event: Some(event), ..Default::default() };
        let mut answer = self.api().emit(request).await?;
        // Only this call's own earlier try can have had an id that it made up. A duplicate's answer
        // has only the event's id, so the rest is read from the record.
        if answer.duplicate && !has_own_id {
            let id = answer.event.clone().unwrap_or_default().id;
            let listed = self.api().list_events(v1::ListEventsRequest { id, ..Default::default() });
            let whole = listed.await.ok().and_then(|mut page| page.events.pop());
            answer = v1::EmitResponse { event: whole.or(answer.event), duplicate: false };
        }
        Ok(answer)
    }

    /// The run as it stands now.
    pub async fn run(&self, id: &str) -> Result<v1::Run> {
        self.api().get_run(v1::GetRunRequest { id: id.into(), ..Default::default() }).await
    }

    /// Waits until the run has ended, in whatever state. Dropping the future leaves the run alone.
    pub async fn wait(&self, id: &str) -> Result<v1::Run> {
        let wait = Some(duration(20 * SECOND));
        loop {
            let request = v1::GetRunRequest { id: id.into(), wait, ..Default::default() };
            let run = self.api().get_run(request).await?;
            if run.state().is_final() {
                return Ok(run);
            }
        }
    }

    /// Waits for the run to succeed, and reads its result. No result reads as JSON's `null`, so
    /// `()` and `Option` fit it. Any other end gives [`Error::Unsuccessful`].
    pub async fn result<T: DeserializeOwned>(&self, id: &str) -> Result<T> {
        result_of(self.wait(id).await?)
    }

    /// [`submit`](Self::submit), then [`result`](Self::result). A short run takes one request.
    pub async fn call<T: DeserializeOwned>(&self, run: NewRun) -> Result<T> {
        let (runs, wait) = (vec![run.into()], Some(duration(FIRST_WAIT_US)));
        let answer = self.api().submit(v1::SubmitRequest { runs, wait, ..Default::default() });
        match only(answer.await?.runs)? {
            v1::Submitted { run: Some(run), .. } => result_of(run),
            unfinished => self.result(&unfinished.id).await,
        }
    }

    /// Stops a run, whether or not it has started.
    pub async fn cancel(&self, id: &str) -> Result<()> {
        self.cancel_target(Target::Id(id.into())).await.map(drop)
    }

    /// Cancels the run with this key, unless it has started. An unknown key is remembered, so the
    /// cancel holds even if it overtook its submission.
    pub async fn cancel_key(&self, job: &str, key: &str) -> Result<v1::CancelOutcome> {
        self.cancel_target(Target::Key(v1::RunKey { job: job.into(), key: key.into() })).await
    }

    async fn cancel_target(&self, target: Target) -> Result<v1::CancelOutcome> {
        let request = v1::CancelRequest { target: Some(target), ..Default::default() };
        Ok(self.api().cancel(request).await?.outcome())
    }
}
