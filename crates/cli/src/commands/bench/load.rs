//! Storing a benchmark's runs ahead of their time.

use std::ops::Range;

use anyhow::{Context as _, Result, bail};
use duely_proto::RunId;
use duely_proto::time::{MILLI, Micros, SECOND, duration, timestamp};
use duely_proto::v1::{self, submission::When};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;

use crate::context::Context;
use crate::out::progress;
use crate::out::text::{now, span};

const BATCH: u32 = 2_000;
/// How many batches are on their way at once.
const IN_FLIGHT: usize = 4;
/// The least time between the last batch and the first due run, for the cluster to come to rest.
const REST: i64 = 200 * MILLI;
/// Trial runs are due this far ahead, so that they never fire.
const NEVER: i64 = 30 * 86_400 * SECOND;

/// When each run is due.
#[derive(Clone, Copy)]
pub struct Plan {
    pub runs: u32,
    pub rate: u32,
    pub first_due: i64,
}

impl Plan {
    pub fn due(&self, index: u32) -> i64 {
        self.first_due + (i64::from(index) * SECOND).checked_div(self.rate.into()).unwrap_or(0)
    }

    /// About how many runs of a steady load are due by then.
    pub fn due_by(&self, time: i64) -> u32 {
        let due = (time - self.first_due).saturating_mul(self.rate.into()) / SECOND;
        due.clamp(0, self.runs.into()) as u32
    }

    /// How many of the first runs are left out of the percentiles.
    pub fn warm_up(&self) -> u32 {
        if self.rate == 0 { 0 } else { self.runs / 4 }
    }
}

/// The leader's clock, by which runs fall due. It errs on the late side, by a request's way there.
#[derive(Clone, Copy)]
pub struct Clock {
    ahead: i64,
}

impl Clock {
    pub fn now(self) -> i64 {
        now() + self.ahead
    }
}

/// What a trial has shown of the cluster.
pub struct Probe {
    pub clock: Clock,
    micros_a_run: f64,
}

impl Probe {
    /// Time enough to store so many runs, even at a third of the trial's speed.
    pub fn lead_for(&self, runs: u32) -> i64 {
        SECOND + (3.0 * self.micros_a_run * f64::from(runs)) as i64
    }
}

/// Reads the leader's clock and times the storing of up to `runs` runs, which it then cancels.
pub async fn probe(cx: &Context, job: &str, runs: u32) -> Result<Probe> {
    let far_ahead = |_| When::Delay(duration(NEVER));
    let sent = now();
    let first = submit(cx, job, 0..1, far_ahead).await?.pop().context("the answer is empty")?;
    let accepted = cx.client.run(&first.to_string()).await?.due.micros() - NEVER;

    let (trial, began) = (runs.min(2 * BATCH), now());
    if trial > 0 {
        submit(cx, job, 0..trial, far_ahead).await?;
    }
    let micros_a_run = (now() - began) as f64 / f64::from(trial.max(1));

    let filter = Some(v1::RunFilter { job: job.into(), ..Default::default() });
    cx.api().cancel_many(v1::BulkRequest { filter, ..Default::default() }).await?;
    Ok(Probe { clock: Clock { ahead: accepted - sent }, micros_a_run })
}

pub struct Stored {
    /// In the order of the plan.
    pub ids: Vec<RunId>,
    /// Runs a second.
    pub rate: f64,
}

/// Stores the plan's runs. Fails if the first falls due before the last is stored: the load would
/// then be the benchmark's own.
pub async fn store(
    cx: &Context,
    job: &str,
    plan: &Plan,
    clock: Clock,
    bar: &ProgressBar,
) -> Result<Stored> {
    let began = clock.now();
    let batches = (0..plan.runs).step_by(BATCH as usize).map(|first| {
        let indexes = first..first.saturating_add(BATCH).min(plan.runs);
        submit(cx, job, indexes, |index| When::At(timestamp(plan.due(index))))
    });
    let mut batches = stream::iter(batches).buffered(IN_FLIGHT);
    let mut ids = Vec::new();
    while let Some(batch) = batches.try_next().await.context("cannot store the runs")? {
        ids.extend(batch);
        progress::set(bar, ids.len() as u64, plan.runs.into());
        if clock.now() + REST > plan.first_due {
            let took = clock.now() - began;
            let needed = took as f64 * f64::from(plan.runs) / ids.len() as f64;
            bail!(
                "storing overran the lead: {} of {} runs took {}, and the first is due; \
                 try --lead {}s",
                ids.len(),
                plan.runs,
                span(took),
                (2.0 * needed / SECOND as f64).ceil() + 1.0,
            );
        }
    }
    let rate = f64::from(plan.runs) * SECOND as f64 / (clock.now() - began).max(1) as f64;
    Ok(Stored { ids, rate })
}

async fn submit(
    cx: &Context,
    job: &str,
    indexes: Range<u32>,
    when: impl Fn(u32) -> When,
) -> Result<Vec<RunId>> {
    let run = |i| v1::Submission { job: job.into(), when: Some(when(i)), ..Default::default() };
    let request = v1::SubmitRequest { runs: indexes.map(run).collect(), ..Default::default() };
    let submitted = cx.api().submit(request).await?.runs;
    let id = |run: &v1::Submitted| RunId::parse(&run.id).context("the answer has a bad run id");
    submitted.iter().map(id).collect()
}
