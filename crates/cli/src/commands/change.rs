//! `retry`, `cancel` and `mark`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use duely_proto::limits;
use duely_proto::v1::{self, cancel_request::Target};
use serde_json::json;

use super::lists::Filter;
use crate::context::Context;
use crate::out::{self, text::count, text::neutral};
use crate::usage::Usage;

const FILTERS: [&str; 8] =
    ["job", "state", "since", "until", "min_attempts", "tag", "param", "key"];

/// The flags that act on every run that a filter matches.
#[derive(clap::Args)]
struct Many {
    #[command(flatten)]
    filter: Filter,
    /// Every run of the namespace that the command applies to
    #[arg(long)]
    all: bool,
    /// Only count the runs that match
    #[arg(long, conflicts_with = "run")]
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
        // The runs are fixed before the question, so that exactly what was counted is changed.
        let (mut ids, mut page, mut left_out) = (Vec::new(), String::new(), BTreeMap::new());
        let mut leave_out = |more: Vec<v1::LeftOut>| {
            for v1::LeftOut { reason, count: runs } in more {
                out::note(format_args!("{} left out: {}.", count(runs, "run"), neutral(&reason)));
                *left_out.entry(reason).or_insert(0) += runs;
            }
        };
        let more = loop {
            let answer = call(v1::BulkRequest { dry_run: true, page, ..request.clone() }).await?;
            if answer.matched > 0 && answer.ids.is_empty() {
                bail!("the masters cannot say which runs match: upgrade them, or name a run");
            }
            ids.extend(answer.ids);
            leave_out(answer.left_out);
            page = answer.next_page;
            if page.is_empty() || ids.len() >= MOST {
                break !page.is_empty();
            }
        };
        let (runs, mut changed) = (count(ids.len(), "run"), 0);
        let is_acting = !self.dry_run && !ids.is_empty();
        if is_acting && !self.yes {
            out::confirm(&format!("{verb} {runs} in namespace {}?", cx.client.namespace()))?;
        }
        for ids in ids.chunks(limits::RUNS_A_REQUEST).filter(|_| is_acting) {
            let answer = call(v1::BulkRequest { ids: ids.into(), ..request.clone() }).await?;
            changed += answer.changed;
            leave_out(answer.left_out);
        }
        let rest = if more { " More match: repeat the command for the rest." } else { "" };
        let sentence = match is_acting {
            true => format!("{} {done}.{rest}", count(changed, "run")),
            false => format!("{runs} would be {done}.{rest}"),
        };
        let matched = ids.len();
        let json =
            json!({"matched": matched, "changed": changed, "more": more, "left_out": left_out});
        cx.done(json, sentence)
    }
}

/// How many runs one command changes at most.
const MOST: usize = 10_000_000;

#[derive(clap::Args)]
pub struct Retry {
    /// A finished run's id. Without one, every run that the filters match
    #[arg(conflicts_with_all = FILTERS, conflicts_with = "all")]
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
    #[arg(conflicts_with_all = FILTERS, conflicts_with = "all")]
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
pub struct Mark {
    /// A run's id, such as r-42
    run: String,
    #[arg(ignore_case = true)]
    outcome: Outcome,
    /// Only this task; the steps after one that is marked succeeded then run
    #[arg(long)]
    task: Option<String>,
}

impl Mark {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let state = match self.outcome {
            Outcome::Succeeded => v1::RunState::Succeeded,
            Outcome::Failed => v1::RunState::Failed,
        };
        let task = self.task.clone().unwrap_or_default();
        let request =
            v1::MarkRequest { id: self.run, state: state.into(), task, ..Default::default() };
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
