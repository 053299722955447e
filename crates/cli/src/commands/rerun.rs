//! `rerun`: a day of a job, with all that is downstream of it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use duely_proto::time::Micros;
use duely_proto::v1;

use crate::context::Context;
use crate::global::Format;
use crate::out::table::{Table, cells};
use crate::out::text::{count, instant};
use crate::out::{self, progress};
use crate::values;

#[derive(clap::Args)]
pub struct Rerun {
    /// The first job to run again
    job: String,
    /// The day, such as 2030-01-31, in each job's own time zone
    #[arg(long, value_name = "DAY")]
    day: String,
    /// Set a parameter of every run; may be repeated
    #[arg(short, long, value_name = "K=V", value_parser = values::pair)]
    param: Vec<(String, String)>,
    /// Only show the plan
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Wait for the runs to end, and exit with 1 at the first that does not succeed
    #[arg(long)]
    wait: bool,
}

impl Rerun {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let request = v1::RerunRequest {
            job: self.job,
            day: self.day,
            params: values::map("--param", &self.param)?,
            dry_run: self.dry_run,
            ..Default::default()
        };
        if !self.dry_run && !self.yes {
            agree_on_plan(cx, &request).await?;
        }
        let answer = cx.api().rerun(request).await?;
        let (table, extent) = (table(&answer.runs), extent(&answer.runs));
        let printed = cx.print(&answer, || match self.dry_run {
            true => format!("{table}\n{extent} would be created.\n"),
            false => format!("{table}\nCreated {extent}.\n"),
        });
        if self.wait {
            wait(cx, &answer.runs).await?;
        }
        printed
    }
}

/// Succeeds once the user has agreed to the plan, and it still holds.
async fn agree_on_plan(cx: &Context, request: &v1::RerunRequest) -> Result<()> {
    let dry_run = v1::RerunRequest { dry_run: true, ..request.clone() };
    let plan = cx.api().rerun(dry_run.clone()).await?;
    match cx.format {
        Format::Table => out::print(format!("{}\n", table(&plan.runs)))?,
        // Standard output must hold one JSON value.
        Format::Json => out::note(table(&plan.runs)),
    }
    let (extent, namespace) = (extent(&plan.runs), cx.client.namespace());
    out::confirm(&format!("Create {extent} in namespace {namespace}?"))?;
    if cx.api().rerun(dry_run).await? != plan {
        bail!("the plan has changed meanwhile, so nothing was created: repeat the command");
    }
    Ok(())
}

/// Such as `3 runs of 2 jobs`. A row with no due time stands for no run.
fn extent(rows: &[v1::PlannedRun]) -> String {
    let jobs = Vec::from_iter(rows.iter().filter(|row| row.due.is_some()).map(|row| &row.job));
    let distinct = BTreeSet::from_iter(&jobs).len();
    format!("{} of {}", count(jobs.len(), "run"), count(distinct, "job"))
}

fn table(rows: &[v1::PlannedRun]) -> Table<5> {
    let rows = rows.iter().map(|row| {
        let due = row.due.map_or_else(String::new, |due| instant(due.micros()).to_string());
        cells![&row.job, due, row.after.join(", "), &row.id, &row.note]
    });
    Table::new(["JOB", "DUE", "AFTER", "RUN", "REMARK"], rows)
}

/// Stops at the first failure, because the runs that need it would wait for its retry.
async fn wait(cx: &Context, rows: &[v1::PlannedRun]) -> Result<()> {
    let runs = Vec::from_iter(rows.iter().filter(|row| !row.id.is_empty()));
    let bar = progress::spinner();
    for (ended, v1::PlannedRun { id, job, .. }) in runs.iter().copied().enumerate() {
        progress::set(&bar, ended as u64, runs.len() as u64);
        let state = cx.client.wait(id).await?.state();
        if state != v1::RunState::Succeeded {
            bail!(
                "run {id} of job {job} ended as {}; the runs that need it wait for \
                 `duely retry {id}`",
                state.word()
            );
        }
    }
    drop(bar);
    out::note(format_args!("{} succeeded.", count(runs.len(), "run")));
    Ok(())
}
