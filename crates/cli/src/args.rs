//! The commands, and the flags that all of them take.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use crate::commands::{
    access, apply, bench, change, dev, export, fleet, job, latency, lists, logs, next, submit,
};

/// A distributed job scheduler. Start with `duely dev`.
#[derive(Parser)]
#[command(name = "duely", version, max_term_width = 100)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The masters to talk to; any one will do
    #[arg(long, global = true, env = "DUELY_SERVER", value_name = "ADDR,..")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:7420")]
    pub server: Vec<String>,
    /// A token's secret, for a cluster that asks for one
    #[arg(long, global = true, env = "DUELY_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, global = true, env = "DUELY_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The namespace to work in [default: default]
    #[arg(short, long, global = true, env = "DUELY_NAMESPACE")]
    pub namespace: Option<String>,
    /// The form of the output
    #[arg(short, long, global = true, env = "DUELY_OUTPUT", value_name = "FORM")]
    #[arg(default_value = "table", ignore_case = true)]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a master, a worker and the console in one process, with no other service
    Dev(Box<dev::Dev>),
    /// Create or update jobs and calendars from files, all or none
    Apply(apply::Apply),
    /// Print jobs and calendars as a job file
    Export(export::Export),
    /// Turn another scheduler's file into a job file
    #[command(subcommand)]
    Import(export::Import),
    /// Print the JSON Schema of job files
    Schema,
    /// List, pause, roll back, backfill and delete jobs
    #[command(subcommand)]
    Job(job::Job),
    /// List calendars
    Calendars,
    /// Show when a cron expression fires; needs no server
    Next(next::Next),
    /// Run a job now or later
    Run(submit::Run),
    /// List runs, unfinished ones first
    Runs(lists::Runs),
    /// Show a run and the timeline of its attempts
    Show {
        /// A run's id, such as r-42
        run: String,
    },
    /// List a run's tasks
    Tasks(lists::Tasks),
    /// List finished attempts, such as the lost and the stalled
    Attempts(lists::Attempts),
    /// Print a run's output
    Logs(logs::Logs),
    /// Run again what did not succeed, in one run or in many
    Retry(change::Retry),
    /// Cancel one run, by id or by key, or many
    Cancel(change::Cancel),
    /// Set the outcome of a run or a task
    Mark(change::Mark),
    /// Show the cluster's health, load and workload
    Status,
    /// Say what a job or a run waits for, and what to do about it
    Why {
        /// A job's name or a run's id
        #[arg(value_name = "JOB|RUN")]
        subject: String,
    },
    /// Show where the time between due and started goes
    Latency(latency::Latency),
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
    /// Manage namespaces and their quotas
    #[command(subcommand)]
    Namespace(access::Namespace),
    /// Manage tokens
    #[command(subcommand)]
    Token(access::Token),
    /// Show who changed, ran or cancelled what
    Audit(access::Audit),
    /// Measure how late runs start under a given load
    Bench(bench::Bench),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it has work for more than one thread.
    pub fn is_busy(&self) -> bool {
        matches!(self, Command::Dev(_))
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
