//! The measurements of docs/performance.md. Each prints a table in Markdown.

mod applying;
mod cost;
mod heap;
mod idle_workers;
mod keys;
mod lanes;
mod orders;
mod partitions;
mod peers;
mod plot;
mod rig;
mod search;
mod size;
mod swarm;
mod usage;
mod waiting;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Lateness and throughput, beside db-scheduler, River and Quartz.
    Peers,
    /// The fast lane during a burst.
    Lanes,
    /// A leader that holds a million jobs, or ten million runs.
    Loaded,
    /// The lateness of a steady job while 200,000 others are applied, changed and pruned.
    Applying,
    /// What ten times the work costs.
    Growth,
    /// CPU and bytes for each run, when idle, and for a shell job; and the rate of submissions.
    Cost,
    /// Four partitions on two masters, one of which dies.
    Partitions,
    /// A master that holds 2,000 idle direct workers, half of which reconnect at once.
    IdleWorkers,
    /// A leader that holds a million workflows, each with five steps on record and a wait.
    Waiting,
    /// One key with a million waiting runs beside 500 others, and a million keys that go idle.
    Keys,
    /// Finding runs by tag, key and parameter, among five million.
    Search,
}

/// Measures Duely on the etcd and Kafka of `scripts/services.sh`. Nothing else should be running.
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// Where `peers` draws lateness against load.
    #[arg(long, default_value = "target/lateness.svg")]
    plot: std::path::PathBuf,
    /// In `loaded`, also wait for the top of the hour and measure across it.
    #[arg(long)]
    top_of_hour: bool,
    /// How many workflows `waiting` holds.
    #[arg(long, default_value_t = 1_000_000)]
    workflows: u32,
    /// How many runs of one key wait in `keys`, and how many keys go idle.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(5_000..))]
    keys: u32,
    /// How many finished runs `search` looks among.
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u32).range(1_000..))]
    finished_runs: u32,
    /// How many jobs `applying` sends in one request.
    #[arg(long, default_value_t = 200_000)]
    jobs: u32,
    /// Begin at once, for a trial whose figures do not count.
    #[arg(long)]
    no_warm_up: bool,
}

fn main() -> ExitCode {
    if waiting::is_worker() {
        return waiting::serve();
    }
    if heap::is_master() {
        return heap::serve();
    }
    let args = Args::parse();
    if !args.no_warm_up {
        eprintln!("Warming up the broker's JVM");
        rig::Rig::start(&[], &[]).warm_up();
    }
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Peers => peers::compare(&args.plot),
            Part::Lanes => lanes::during_a_burst(),
            Part::Loaded => size::loaded(args.top_of_hour),
            Part::Applying => applying::measure(args.jobs),
            Part::Growth => size::growth(),
            Part::Cost => cost::all(),
            Part::Partitions => partitions::lose_a_master(),
            Part::IdleWorkers => idle_workers::hold(),
            Part::Waiting => waiting::hold(args.workflows),
            Part::Keys => keys::measure(args.keys),
            Part::Search => search::measure(args.finished_runs),
        }
    }
    ExitCode::SUCCESS
}

/// Begins a table, whose columns are given with ` | ` between them.
fn table(columns: &str) {
    println!("\n| {columns} |\n|{}", "---|".repeat(columns.split(" | ").count()));
}
