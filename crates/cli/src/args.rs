//! The command line: which commands there are, and what runs each.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    access, alerts, apply, approvals, backup, bench, change, dev, events, export, fleet, graph,
    job, labels, latency, lists, logs, next, rerun, restore, serve, show, signal, status, steps,
    submit, trends, upkeep,
};
use crate::commands::{login, tokens};
use crate::context::Context;
use crate::global::Global;
use crate::out;

/// A distributed job scheduler. Start with `duely dev`.
#[derive(Parser)]
#[command(name = "duely", version, max_term_width = 100)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a master, a worker and the console in one process, with no other service
    Dev(Box<dev::Dev>),
    /// Run a small production server, with no other service
    Serve(Box<serve::Serve>),
    /// Create or update jobs and calendars from files, all or none
    Apply(apply::Apply),
    /// Print jobs and calendars as a job file
    Export(export::Export),
    /// Turn another scheduler's file into a job file
    #[command(subcommand)]
    Import(export::Import),
    /// Print the JSON Schema of job files
    Schema,
    /// List, pause, roll back, backfill and delete jobs, and limit their keys
    #[command(subcommand)]
    Job(job::Job),
    /// List calendars
    Calendars,
    /// Show when a cron expression fires; needs no server
    Next(next::Next),
    /// List what will fire, schedules and one-offs, soonest first
    Upcoming(upkeep::Upcoming),
    /// Run a job now or later
    Run(submit::Run),
    /// Send an event, and say what it started
    Emit(events::Emit),
    /// List events, with what each started or why nothing; or show one whole
    Events(events::Events),
    /// Show the jobs that need or trigger one another, with their runs of one day
    Graph(graph::Graph),
    /// Run a day of a job again, with every job that is downstream of it
    Rerun(rerun::Rerun),
    /// List runs, unfinished ones first
    Runs(lists::Runs),
    /// Show a run, its steps, and the timeline of its attempts
    Show {
        /// A run's id, such as r-42
        run: String,
    },
    /// List a run's steps, or show one whole
    Steps(steps::Steps),
    /// List a run's tasks
    Tasks(lists::Tasks),
    /// List finished attempts, such as the lost and the stalled
    Attempts(lists::Attempts),
    /// Print a run's output
    Logs(logs::Logs),
    /// Send a signal, for which a step of a run waits or will wait
    Signal(signal::Signal),
    /// List the steps that wait for approval
    Approvals(approvals::Approvals),
    /// Approve a step that waits for it
    Approve(approvals::Decide),
    /// Reject a step that waits for approval
    Reject(approvals::Decide),
    /// Run again what did not succeed, in one run or in many; or a run from one step on
    Retry(change::Retry),
    /// Cancel one run, by id or by key, or many
    Cancel(change::Cancel),
    /// Set the outcome of a run or a task, or of many runs
    Mark(change::Mark),
    /// Show the cluster's health, load and workload
    Status {
        /// Instead, count jobs and unfinished runs by the values of this label
        #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        by_label: Option<String>,
    },
    /// Start nothing in the namespace until it is turned off; running work finishes
    Maintenance(upkeep::Maintenance),
    /// Say what a job or a run waits for, and what to do about it
    Why {
        /// A job's name or a run's id
        #[arg(value_name = "JOB|RUN")]
        subject: String,
    },
    /// Show where the time between due and started goes
    Latency(latency::Latency),
    /// Show lateness, durations and load over days
    Trends(trends::Trends),
    /// List workers
    Workers,
    /// Drain a worker
    #[command(subcommand)]
    Worker(fleet::Worker),
    /// List queues, with their backlog and free slots
    Queues,
    /// Pause or resume a queue
    #[command(subcommand)]
    Queue(fleet::Queue),
    /// List and set shared limits
    #[command(subcommand)]
    Limit(fleet::Limit),
    /// List the locks that are held or awaited
    Locks,
    /// List the alerts that are firing, and the notices that have not been delivered
    Alerts,
    /// Route alerts to a team
    #[command(subcommand)]
    Alert(alerts::Alert),
    /// Manage namespaces, their quotas and their Kafka topics
    #[command(subcommand)]
    Namespace(access::Namespace),
    /// Manage tokens
    #[command(subcommand)]
    Token(tokens::Token),
    /// Sign in through the cluster's identity provider, in a browser
    Login(login::Login),
    /// End the session that `login` began
    Logout(login::Logout),
    /// Show who changed, ran or cancelled what
    Audit(access::Audit),
    /// Write all that a running server or cluster holds to one file
    Backup(backup::Backup),
    /// Load a backup into a server or a cluster that has no job or run
    Restore(restore::Restore),
    /// Measure how late runs start under a given load
    Bench(bench::Bench),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it has work for more than one thread.
    pub fn is_busy(&self) -> bool {
        matches!(self, Command::Dev(_) | Command::Serve(_))
    }
}

pub async fn run(Args { global, command }: Args) -> Result<()> {
    let cx = || Context::new(&global);
    match command {
        Command::Dev(dev) => dev.run(&global).await,
        Command::Serve(serve) => serve.run(&global).await,
        Command::Apply(apply) => apply.run(&cx()?).await,
        Command::Export(export) => export.run(&cx()?).await,
        Command::Import(import) => import.run(global.output),
        Command::Schema => export::schema(),
        Command::Job(job) => job.run(&cx()?).await,
        Command::Calendars => job::calendars(&cx()?).await,
        Command::Next(next) => next.run(global.output),
        Command::Run(run) => run.run(&cx()?).await,
        Command::Emit(emit) => emit.run(&cx()?).await,
        Command::Events(events) => events.run(&cx()?).await,
        Command::Graph(graph) => graph.run(&cx()?).await,
        Command::Rerun(rerun) => rerun.run(&cx()?).await,
        Command::Runs(runs) => runs.run(&cx()?).await,
        Command::Show { run } => show::show(&cx()?, &run).await,
        Command::Steps(steps) => steps.run(&cx()?).await,
        Command::Tasks(tasks) => tasks.run(&cx()?).await,
        Command::Attempts(attempts) => attempts.run(&cx()?).await,
        Command::Logs(logs) => logs.run(&cx()?).await,
        Command::Signal(signal) => signal.run(&cx()?).await,
        Command::Approvals(approvals) => approvals.run(&cx()?).await,
        Command::Approve(decide) => decide.approve(&cx()?).await,
        Command::Reject(decide) => decide.reject(&cx()?).await,
        Command::Retry(retry) => retry.run(&cx()?).await,
        Command::Cancel(cancel) => cancel.run(&cx()?).await,
        Command::Mark(mark) => mark.run(&cx()?).await,
        Command::Status { by_label: None } => status::status(&cx()?).await,
        Command::Status { by_label: Some(key) } => labels::counts(&cx()?, key).await,
        Command::Maintenance(maintenance) => maintenance.run(&cx()?).await,
        Command::Upcoming(upcoming) => upcoming.run(&cx()?).await,
        Command::Why { subject } => status::why(&cx()?, subject).await,
        Command::Latency(latency) => latency.run(&cx()?).await,
        Command::Trends(trends) => trends.run(&cx()?).await,
        Command::Alerts => alerts::list(&cx()?).await,
        Command::Alert(alert) => alert.run(&cx()?).await,
        Command::Workers => fleet::workers(&cx()?).await,
        Command::Worker(worker) => worker.run(&cx()?).await,
        Command::Queues => fleet::queues(&cx()?).await,
        Command::Queue(queue) => queue.run(&cx()?).await,
        Command::Limit(limit) => limit.run(&cx()?).await,
        Command::Locks => fleet::locks(&cx()?).await,
        Command::Namespace(namespace) => namespace.run(&cx()?).await,
        Command::Token(token) => token.run(&cx()?).await,
        Command::Login(login) => login.run(&global).await,
        Command::Logout(logout) => logout.run(&global).await,
        Command::Audit(audit) => audit.run(&cx()?).await,
        Command::Backup(backup) => backup.run(&cx()?).await,
        Command::Restore(restore) => restore.run(&cx()?).await,
        Command::Bench(bench) => bench.run(&cx()?).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "duely", &mut script);
            out::print(script)
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_clash() {
        super::Args::command().debug_assert();
    }
}
