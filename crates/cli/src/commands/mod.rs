//! One module for each family of commands.

pub mod access;
pub mod apply;
pub mod backfill;
pub mod bench;
pub mod change;
pub mod dev;
pub mod export;
pub mod fleet;
pub mod job;
pub mod latency;
pub mod lists;
pub mod logs;
pub mod next;
mod show;
mod status;
pub mod submit;

use anyhow::Result;
use clap::CommandFactory;
use duely_proto::limits;

use crate::args::{Args, Command};
use crate::context::{Context, List};
use crate::out;

pub async fn run(Args { global, command }: Args) -> Result<()> {
    let cx = || Context::new(&global);
    match command {
        Command::Dev(dev) => dev.run(&global).await,
        Command::Apply(apply) => apply.run(&cx()?).await,
        Command::Export(export) => export.run(&cx()?).await,
        Command::Import(import) => import.run(global.output),
        Command::Schema => export::schema(),
        Command::Job(job) => job.run(&cx()?).await,
        Command::Calendars => job::calendars(&cx()?).await,
        Command::Next(next) => next.run(global.output),
        Command::Run(run) => run.run(&cx()?).await,
        Command::Runs(runs) => runs.run(&cx()?).await,
        Command::Show { run } => show::show(&cx()?, &run).await,
        Command::Tasks(tasks) => tasks.run(&cx()?).await,
        Command::Attempts(attempts) => attempts.run(&cx()?).await,
        Command::Logs(logs) => logs.run(&cx()?).await,
        Command::Retry(retry) => retry.run(&cx()?).await,
        Command::Cancel(cancel) => cancel.run(&cx()?).await,
        Command::Mark(mark) => mark.run(&cx()?).await,
        Command::Status => status::status(&cx()?).await,
        Command::Why { subject } => status::why(&cx()?, subject).await,
        Command::Latency(latency) => latency.run(&cx()?).await,
        Command::Workers => fleet::workers(&cx()?).await,
        Command::Worker(worker) => worker.run(&cx()?).await,
        Command::Queues => fleet::queues(&cx()?).await,
        Command::Queue(queue) => queue.run(&cx()?).await,
        Command::Limit(limit) => limit.run(&cx()?).await,
        Command::Locks => fleet::locks(&cx()?).await,
        Command::Namespace(namespace) => namespace.run(&cx()?).await,
        Command::Token(token) => token.run(&cx()?).await,
        Command::Audit(audit) => audit.run(&cx()?).await,
        Command::Bench(bench) => bench.run(&cx()?).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "duely", &mut script);
            out::print(script)
        }
    }
}

/// Gathers up to `limit` rows of a list, or all of them for 0.
///
/// `fetch` takes a page's size and name, and gives its rows and the next page's name.
async fn pages<T>(
    limit: usize,
    fetch: impl AsyncFn(u32, String) -> duely_client::Result<(Vec<T>, String)>,
) -> Result<List<T>> {
    // A row can carry a large input or definition, so pages stay well under the server's limit.
    const PAGE: usize = limits::PAGE / 10;
    let limit = if limit == 0 { usize::MAX } else { limit };
    let (mut rows, mut page) = (Vec::new(), String::new());
    loop {
        let (more, next) = fetch((limit - rows.len()).min(PAGE) as u32, page).await?;
        rows.extend(more);
        if next.is_empty() || rows.len() >= limit {
            return Ok(List { rows, more: !next.is_empty() });
        }
        page = next;
    }
}
