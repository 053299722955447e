//! `bench`: how late runs start under an open-loop load.
//!
//! Every run is stored before the first is due, so the load does not slow down when the cluster
//! does. While the runs fire, the command sends nothing. Then it reads their attempts back.

mod load;
mod report;

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::{NOOP_HANDLER, limits, v1};
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};

use self::load::{Clock, Plan};
use self::report::Tally;
use crate::context::Context;
use crate::out::text::{count, now};
use crate::out::{self, progress};
use crate::values;

const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, clap::ValueEnum)]
enum LaneFlag {
    Batch,
    Fast,
}

#[derive(clap::Args)]
pub struct Bench {
    /// How many runs, warm-up included
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// How many fall due each second; 0 makes all due at one instant
    #[arg(long, value_name = "PER_SECOND", default_value_t = 1000)]
    rate: u32,
    #[arg(long, default_value = "batch")]
    lane: LaneFlag,
    /// The queue whose workers run them
    #[arg(long, default_value = "default")]
    queue: String,
    /// How long from now the first run is due [default: measured to be enough to store them all]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    lead: Option<i64>,
    /// Give up on the remaining runs once none has ended for this long
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::duration)]
    timeout: i64,
}

impl Bench {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let workers = cx.api().list_workers(Default::default()).await?.workers;
        if !workers.iter().any(|worker| worker.queue == self.queue) {
            out::note(format_args!("warning: no worker serves the queue {}", self.queue));
        }
        let job = format!("bench-{:x}-{:x}", now(), std::process::id());
        let bar = progress::spinner();
        let report = self.with_job(cx, &job, self.measure(cx, &job, &bar)).await;
        drop(bar);
        let report = report?;
        let printed = cx.print(&report.json(), || report.text());
        match (report.unstarted, report.doubled) {
            (0, 0) => printed,
            (unstarted, doubled) => {
                bail!("{} never started, and {doubled} started twice", count(unstarted, "run"))
            }
        }
    }

    /// Does `work` while a job of that name exists. Deleting it cancels whatever runs are left.
    async fn with_job<T>(
        &self,
        cx: &Context,
        name: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let kind = Some(v1::action::Kind::Handler(NOOP_HANDLER.into()));
        let lane = match self.lane {
            LaneFlag::Batch => v1::Lane::Batch,
            LaneFlag::Fast => v1::Lane::Fast,
        };
        let job = v1::JobSpec {
            name: name.into(),
            run: Some(v1::Action { kind, ..Default::default() }),
            queue: self.queue.clone(),
            lane: lane.into(),
            ..Default::default()
        };
        cx.api().apply(v1::ApplyRequest { jobs: vec![job], ..Default::default() }).await?;
        let outcome = tokio::select! {
            outcome = work => outcome,
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        let request = v1::JobRequest { name: name.into(), ..Default::default() };
        if let Err(error) = cx.api().delete_job(request).await {
            out::note(format_args!("warning: cannot delete the job {name}: {error}"));
        }
        outcome
    }

    async fn measure(&self, cx: &Context, job: &str, bar: &ProgressBar) -> Result<report::Report> {
        bar.set_message("preparing");
        let trial = if self.lead.is_some() { 0 } else { self.runs };
        let probe = load::probe(cx, job, trial).await.context("cannot store trial runs")?;
        let (clock, lead) = (probe.clock, self.lead.unwrap_or_else(|| probe.lead_for(self.runs)));
        let plan = Plan { runs: self.runs, rate: self.rate, first_due: clock.now() + lead };

        bar.set_message("storing runs");
        let stored = load::store(cx, job, &plan, clock, bar).await?;

        bar.set_message("running");
        keep_quiet(&plan, clock, bar).await;
        let left = self.drain(cx, job, bar).await?;
        let gave_up = clock.now();
        let history_lag = cx.api().get_status(Default::default()).await?.history_lag.micros();

        bar.set_message("reading attempts");
        let ended = u64::from(self.runs).saturating_sub(left);
        let tally = self.read_back(cx, job, Tally::new(plan, stored.ids), ended, bar).await?;
        Ok(tally.report(gave_up, stored.rate, history_lag))
    }

    /// Waits until the job has no unfinished run, or none ends any more. Gives how many are left.
    async fn drain(&self, cx: &Context, job: &str, bar: &ProgressBar) -> Result<u64> {
        let (mut left, mut moved) = (u64::MAX, Instant::now());
        loop {
            let request = v1::JobRequest { name: job.into(), ..Default::default() };
            let pending = cx.api().get_job(request).await?.job.unwrap_or_default().pending;
            if pending < left {
                (left, moved) = (pending, Instant::now());
            }
            progress::set(bar, u64::from(self.runs).saturating_sub(left), self.runs.into());
            if left == 0 || moved.elapsed() > self.patience() {
                return Ok(left);
            }
            sleep(POLL).await;
        }
    }

    /// Reads every attempt, again if history does not yet have those of all the `ended` runs.
    async fn read_back(
        &self,
        cx: &Context,
        job: &str,
        empty: Tally,
        ended: u64,
        bar: &ProgressBar,
    ) -> Result<Tally> {
        let (mut most, mut moved) = (0, Instant::now());
        loop {
            let mut tally = empty.clone();
            let limit = limits::PAGE as u32;
            let mut request =
                v1::ListAttemptsRequest { job: job.into(), limit, ..Default::default() };
            loop {
                let page = cx.api().list_attempts(request.clone()).await?;
                page.attempts.iter().for_each(|attempt| tally.add(attempt));
                progress::set(bar, tally.started(), self.runs.into());
                if page.next_page.is_empty() {
                    break;
                }
                request.page = page.next_page;
            }
            if tally.started() > most {
                (most, moved) = (tally.started(), Instant::now());
            }
            if tally.started() >= ended || moved.elapsed() > self.patience() {
                return Ok(tally);
            }
            sleep(POLL).await;
        }
    }

    fn patience(&self) -> Duration {
        Duration::from_micros(self.timeout.unsigned_abs())
    }
}

/// Sends nothing until a little after the last run is due.
async fn keep_quiet(plan: &Plan, clock: Clock, bar: &ProgressBar) {
    let end = plan.due(plan.runs - 1) + 250 * MILLI;
    while let left @ 1.. = end - clock.now() {
        progress::set(bar, plan.due_by(clock.now()).into(), plan.runs.into());
        sleep(Duration::from_micros(left.min(SECOND / 2).unsigned_abs())).await;
    }
}
