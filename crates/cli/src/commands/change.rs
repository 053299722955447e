//! `retry`, `cancel` and `mark`.

use anyhow::{Result, bail};
use clap::ValueEnum;
use duely_proto::v1::{self, cancel_request::Target};

use super::bulk::{Consent, in_bulk};
use super::lists::Filter;
use crate::context::Context;
use crate::out::text::neutral;
use crate::usage::Usage;

const FILTERS: [&str; 9] =
    ["job", "label", "state", "since", "until", "min_attempts", "tag", "param", "key"];

/// The flags that act on every run that a filter matches.
#[derive(clap::Args)]
struct Many {
    #[command(flatten)]
    filter: Filter,
    /// Every run of the namespace that the command applies to
    #[arg(long)]
    all: bool,
    /// Only count the runs that match
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Many {
    async fn run(
        &self,
        cx: &Context,
        [verb, done]: [&str; 2],
        call: impl AsyncFn(v1::BulkRequest) -> duely_client::Result<v1::BulkResponse>,
    ) -> Result<()> {
        let filter = self.filter.message()?;
        if filter == v1::RunFilter::default() && !self.all {
            bail!(Usage("name a run, or choose many with a filter such as --job, or --all".into()));
        }
        let request = v1::BulkRequest { filter: Some(filter), ..Default::default() };
        let consent = Consent { dry_run: self.dry_run, yes: self.yes };
        in_bulk(cx, [verb, "run", done], consent, async |dry_run, ids, page| {
            call(v1::BulkRequest { dry_run, ids, page, ..request.clone() }).await
        })
        .await
    }
}

#[derive(clap::Args)]
pub struct Retry {
    /// A finished run's id. Without one, every run that the filters match
    #[arg(conflicts_with_all = FILTERS, conflicts_with_all = ["all", "dry_run"])]
    run: Option<String>,
    /// Run this step and all after it again, even if they succeeded
    #[arg(long, value_name = "STEP", requires = "run")]
    #[arg(conflicts_with_all = FILTERS, conflicts_with_all = ["all", "dry_run"])]
    from: Option<String>,
    /// Wait for the run to end, and exit with 1 unless it succeeds
    #[arg(long, requires = "run")]
    wait: bool,
    #[command(flatten)]
    many: Many,
}

impl Retry {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let Some(id) = self.run else {
            let call = async |request| cx.api().retry_many(request).await;
            return self.many.run(cx, ["Retry", "retried"], call).await;
        };
        let run = match self.from {
            None => cx.api().retry_run(v1::RunRequest { id, ..Default::default() }).await?,
            Some(step) => {
                cx.api().retry_from(v1::RetryFromRequest { id, step, ..Default::default() }).await?
            }
        };
        if self.wait {
            return super::submit::wait(cx, &run.id).await;
        }
        cx.print(&run, || format!("Run {} is retried, and is {}.\n", run.id, run.state().word()))
    }
}

#[derive(clap::Args)]
pub struct Cancel {
    /// A run's id. Without one, every unfinished run that the filters match
    ///
    /// With --job and --key and no other filter, it is the run with that key, unless it has started.
    #[arg(conflicts_with_all = FILTERS, conflicts_with_all = ["all", "dry_run"])]
    run: Option<String>,
    #[command(flatten)]
    many: Many,
}

impl Cancel {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let Many { all, dry_run, yes, .. } = self.many;
        let target = match (self.run, only_key(self.many.filter.message()?)) {
            (Some(id), _) => Target::Id(id),
            // Whoever forgot --job did not mean the runs of every job.
            (None, Some(key)) if key.job.is_empty() && !(all || dry_run || yes) => {
                bail!(Usage("--key: add --job for one job's run, or --all for any job's".into()))
            }
            (None, Some(key)) if !key.job.is_empty() && (all || dry_run) => {
                let cause = "--job with --key names one run: it cannot be used with --all or \
                             --dry-run";
                bail!(Usage(cause.into()))
            }
            (None, Some(key)) if !key.job.is_empty() => Target::Key(key),
            (None, _) => {
                let call = async |request| cx.api().cancel_many(request).await;
                return self.many.run(cx, ["Cancel", "cancelled"], call).await;
            }
        };
        let request = v1::CancelRequest { target: Some(target), ..Default::default() };
        let answer = cx.api().cancel(request).await?;
        let (id, outcome) = (&answer.id, answer.outcome());
        let printed = cx.print(&answer, || match outcome {
            v1::CancelOutcome::Cancelled if id.is_empty() => "The key is cancelled.\n".into(),
            v1::CancelOutcome::Cancelled => format!("Run {id} is cancelled.\n"),
            v1::CancelOutcome::AlreadyStarted => String::new(),
            _ => "The key is unknown. A run that is submitted with it will be cancelled.\n".into(),
        });
        if outcome == v1::CancelOutcome::AlreadyStarted {
            bail!("run {id} has already started; if it still runs, `duely cancel {id}` stops it");
        }
        printed
    }
}

/// The key and the job, which may be empty, if the filter has a key and nothing but those.
fn only_key(mut filter: v1::RunFilter) -> Option<v1::RunKey> {
    let (job, key) = (std::mem::take(&mut filter.job), std::mem::take(&mut filter.key));
    let is_alone = filter == v1::RunFilter::default();
    (is_alone && !key.is_empty()).then_some(v1::RunKey { job, key })
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Outcome {
    Succeeded,
    Failed,
}

#[derive(clap::Args)]
#[command(override_usage = "duely mark [OPTIONS] [RUN] <OUTCOME>")]
pub struct Mark {
    /// A run's id, such as r-42. Without one, every run that the filters match
    ///
    /// With no --state, failed runs are marked succeeded, and unfinished ones failed.
    // Alone, it is the outcome. Clap's own way to leave it out allows no flag between the two.
    #[arg(value_name = "RUN")]
    first: Option<String>,
    #[arg(ignore_case = true, conflicts_with_all = FILTERS, conflicts_with_all = ["all", "dry_run"])]
    outcome: Option<Outcome>,
    /// Only this task; the steps after one that is marked succeeded then run
    #[arg(long, requires = "outcome")]
    #[arg(conflicts_with_all = FILTERS, conflicts_with_all = ["all", "dry_run"])]
    task: Option<String>,
    #[command(flatten)]
    many: Many,
}

impl Mark {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let id = self.first.unwrap_or_default();
        let state = match self.outcome.or(Outcome::from_str(&id, true).ok()) {
            Some(Outcome::Succeeded) => v1::RunState::Succeeded,
            Some(Outcome::Failed) => v1::RunState::Failed,
            None => bail!(Usage("give the outcome: succeeded or failed".into())),
        };
        if self.outcome.is_none() {
            let (mark, word) = (state.into(), state.word());
            let call = async |it| cx.api().mark_many(v1::BulkRequest { mark, ..it }).await;
            let (verb, done) = (format!("Mark as {word}"), format!("marked {word}"));
            return self.many.run(cx, [&verb, &done], call).await;
        }
        let task = self.task.clone().unwrap_or_default();
        let request = v1::MarkRequest { id, state: state.into(), task, ..Default::default() };
        let run = cx.api().mark(request).await?;
        let (id, marked, now) = (&run.id, state.word(), run.state().word());
        cx.print(&run, || match &self.task {
            Some(task) => {
                format!("Task {} is marked {marked}; run {id} is {now}.\n", neutral(task))
            }
            None => format!("Run {id} is marked {marked}.\n"),
        })
    }
}
