//! `runs`, `tasks` and `attempts`.

use anyhow::{Result, bail};
use duely_proto::time::{Timestamp, timestamp};
use duely_proto::v1;

use super::pages::pages;
use crate::context::Context;
use crate::out::table::{Cell, cells};
use crate::out::text::{between, clip, neutral, now, relative};
use crate::{out, values};

/// How much of a reason a list shows; `show` has all of it.
const REASON: usize = 100;
/// How much of a task's items a list shows; `tasks --items` has all of them.
const ITEMS: usize = 60;

/// Which runs a command is about.
#[derive(clap::Args)]
pub struct Filter {
    /// Only this job's runs
    #[arg(long)]
    pub job: Option<String>,
    /// Only runs of jobs with this label; may be repeated
    #[arg(short, long, value_name = "K=V", value_parser = values::pair)]
    pub label: Vec<(String, String)>,
    /// Only runs in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = values::run_state())]
    pub state: Vec<v1::RunState>,
    /// Only runs due since this long ago, or since this time
    #[arg(long, value_name = "DURATION|TIME", value_parser = values::past)]
    pub since: Option<i64>,
    /// Only runs due until this long ago, or until this time
    #[arg(long, value_name = "DURATION|TIME", value_parser = values::past)]
    pub until: Option<i64>,
    /// Only runs with at least this many attempts
    #[arg(long, value_name = "N")]
    pub min_attempts: Option<u32>,
    /// Only runs with this tag; may be repeated
    #[arg(long, value_name = "K=V", value_parser = values::pair)]
    pub tag: Vec<(String, String)>,
    /// Only runs that were given this parameter; may be repeated
    #[arg(short, long, value_name = "K=V", value_parser = values::pair)]
    pub param: Vec<(String, String)>,
    /// Only runs with this idempotency key
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
}

impl Filter {
    pub fn message(&self) -> Result<v1::RunFilter> {
        Ok(v1::RunFilter {
            job: self.job.clone().unwrap_or_default(),
            labels: values::map("--label", &self.label)?,
            states: self.state.iter().map(|&state| state.into()).collect(),
            since: self.since.map(timestamp),
            until: self.until.map(timestamp),
            min_attempts: self.min_attempts.unwrap_or(0),
            tags: values::map("--tag", &self.tag)?,
            params: values::map("--param", &self.param)?,
            key: self.key.clone().unwrap_or_default(),
        })
    }
}

#[derive(clap::Args)]
pub struct Runs {
    #[command(flatten)]
    filter: Filter,
    /// How many to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

impl Runs {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let filter = self.filter.message()?;
        let runs = pages(self.limit, async |limit, page| {
            let filter = Some(filter.clone());
            let request = v1::ListRunsRequest { filter, limit, page, ..Default::default() };
            cx.api().list_runs(request).await.map(|list| (list.runs, list.next_page))
        });
        let headings = ["RUN", "JOB", "STATE", "DUE", "LATE", "TOOK", "ATTEMPTS", "REASON"];
        cx.list(runs.await?, "No runs match.", headings, |run| {
            cells![
                &run.id,
                &run.job,
                Cell::word(run.state().word()),
                relative(run.due),
                between(run.due.filter(|_| run.trigger() != v1::Trigger::Backfill), run.started),
                took(run.started, run.ended),
                run.attempt_count,
                clip(&run.reason, REASON),
            ]
        })
    }
}

/// How long something ran, or has been running.
pub fn took(started: Option<Timestamp>, ended: Option<Timestamp>) -> String {
    between(started, ended.or_else(|| Some(timestamp(now()))))
}

#[derive(clap::Args)]
pub struct Tasks {
    /// A run's id, such as r-42
    run: String,
    /// Only tasks in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = values::run_state())]
    state: Vec<v1::RunState>,
    /// Print every item of this map task, one a line, in place of the list
    #[arg(long, value_name = "TASK", conflicts_with_all = ["state", "limit"])]
    items: Option<String>,
    /// How many to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
}

impl Tasks {
    pub async fn run(self, cx: &Context) -> Result<()> {
        if let Some(task) = &self.items {
            return self.print_items(cx, task).await;
        }
        let tasks = pages(self.limit, async |limit, page| {
            self.page(cx, limit, page).await.map(|list| (list.tasks, list.next_page))
        });
        let (tasks, none) = (tasks.await?, "No tasks match.");
        let row = |task: &v1::Task| {
            let attempt = task.attempt.clone().unwrap_or_default();
            let reason = if task.reason.is_empty() { &attempt.error } else { &task.reason };
            cells![
                &task.name,
                Cell::word(task.state().word()),
                attempt.number,
                &attempt.worker,
                relative(attempt.started),
                took(attempt.started, attempt.ended),
                clip(reason, REASON),
            ]
        };
        let headings = ["TASK", "STATE", "ATTEMPT", "WORKER", "STARTED", "TOOK", "REASON"];
        if tasks.rows.iter().all(|task| task.item_count == 0) {
            return cx.list(tasks, none, headings, row);
        }
        cx.list(tasks, none, and(headings, "ITEMS"), |task| {
            and(row(task), first_items(task).into())
        })
    }

    async fn page(
        &self,
        cx: &Context,
        limit: u32,
        page: String,
    ) -> duely_client::Result<v1::ListTasksResponse> {
        let (id, states) = (self.run.clone(), self.state.iter().map(|&s| s.into()).collect());
        let request = v1::ListTasksRequest { id, states, limit, page, ..Default::default() };
        cx.api().list_tasks(request).await
    }

    async fn print_items(&self, cx: &Context, name: &str) -> Result<()> {
        let mut page = String::new();
        let number = loop {
            let list = self.page(cx, 1000, page).await?;
            match list.tasks.iter().find(|task| task.name == name) {
                Some(task) => break task.number,
                None if list.next_page.is_empty() => {
                    bail!("--items: run {} has no task {name:?}", self.run)
                }
                None => page = list.next_page,
            }
        };
        // A page of one task has all of its items.
        let task = self.page(cx, 1, number.to_string()).await?.tasks.pop().unwrap_or_default();
        if task.item_count == 0 {
            cx.client.require_format(2, "--items").await?;
            bail!("--items: {name} is not a map task");
        }
        cx.print(&task, || task.items.iter().map(|item| neutral(item) + "\n").collect())?;
        let (shown, all) = (task.items.len(), task.item_count as usize);
        if shown < all {
            out::note(format_args!("The master gave only the first {shown} of {all} items."));
        }
        Ok(())
    }
}

/// A row of the tasks' table with one more column.
fn and<T>([a, b, c, d, e, f, g]: [T; 7], last: T) -> [T; 8] {
    [a, b, c, d, e, f, g, last]
}

/// Such as `1, 2, 3 and 97 more`.
fn first_items(task: &v1::Task) -> String {
    let items = clip(&task.items.join(", "), ITEMS);
    match (task.item_count as usize).saturating_sub(task.items.len()) {
        0 => items,
        more => format!("{items} and {more} more"),
    }
}

#[derive(clap::Args)]
pub struct Attempts {
    /// Only this job's attempts
    #[arg(long)]
    job: Option<String>,
    /// Only attempts that ended in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = values::attempt_state())]
    state: Vec<v1::AttemptState>,
    /// How many to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

impl Attempts {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let attempts = pages(self.limit, async |limit, page| {
            let job = self.job.clone().unwrap_or_default();
            let states = self.state.iter().map(|&state| state.into()).collect();
            let request =
                v1::ListAttemptsRequest { job, states, limit, page, ..Default::default() };
            cx.api().list_attempts(request).await.map(|list| (list.attempts, list.next_page))
        });
        let headings =
            ["RUN", "JOB", "TASK", "ATTEMPT", "STATE", "WORKER", "ENDED", "TOOK", "ERROR"];
        cx.list(attempts.await?, "No attempts match.", headings, |attempt| {
            cells![
                &attempt.run,
                &attempt.job,
                &attempt.task,
                attempt.number,
                Cell::word(attempt.state().word()),
                &attempt.worker,
                relative(attempt.ended),
                between(attempt.started, attempt.ended),
                clip(&attempt.error, REASON),
            ]
        })
    }
}
