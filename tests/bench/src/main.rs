//! The measurements of docs/performance.md. Each prints a table in Markdown.

mod applying;
mod backlog;
mod brokers;
mod cost;
mod gates;
mod handlers;
mod heap;
mod idle_workers;
mod keys;
mod lanes;
mod lateness;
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
use handlers::Handler;
use peers::{Peer, Row};

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Lateness and throughput, beside db-scheduler, River and Quartz.
    Peers,
    /// The lateness of runs with a lock, a limit, a key or shards, beside db-scheduler.
    Gates,
    /// Lateness and the round trip on three brokers with replication 3, beside one broker.
    Brokers,
    /// The fast lane during a burst.
    Lanes,
    /// A leader that holds a million jobs, or ten million runs.
    Loaded,
    /// The lateness of a steady job while 200,000 others are applied, changed and pruned.
    Applying,
    /// What ten times the work costs.
    Growth,
    /// A map of ten million items, beside one of a tenth.
    Map,
    /// The memory of each of a million runs that wait to start.
    Backlog,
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
    /// The rows of `peers`, in runs a second [default: all]
    #[arg(long, value_delimiter = ',')]
    loads: Vec<Row>,
    /// Whom `peers` compares with [default: all]
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// In `peers` and `gates`, measure only Duely.
    #[arg(long, conflicts_with = "peers")]
    no_peers: bool,
    /// What the runs of `gates` have [default: each in turn]
    #[arg(long, value_delimiter = ',')]
    with: Vec<gates::Kind>,
    /// The handlers [default: all in `peers`, noop in `gates`, noop and rust in `brokers`]
    #[arg(long, value_delimiter = ',')]
    handlers: Vec<Handler>,
    /// How long each steady load of `peers`, `gates` and `brokers` lasts.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100))]
    seconds: u32,
    /// In `loaded`, also wait for the top of the hour and measure across it.
    #[arg(long)]
    top_of_hour: bool,
    /// How many items the larger map of `map` has.
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(10..=10_000_000))]
    items: u32,
    /// How many runs wait in `backlog`.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1_000..))]
    waiting_runs: u32,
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
    if handlers::is_worker() {
        return handlers::serve();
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
            Part::Peers => {
                let peers = if args.no_peers { &[] } else { or_all(&args.peers) };
                let (rows, handlers) = (or_all(&args.loads), or_all(&args.handlers));
                peers::compare(rows, peers, handlers, args.seconds, &args.plot);
            }
            Part::Gates => {
                let handlers = or(&args.handlers, &[Handler::Noop]);
                gates::compare(or_all(&args.with), handlers, !args.no_peers, args.seconds);
            }
            Part::Brokers => {
                brokers::compare(or(&args.handlers, &[Handler::Noop, Handler::Rust]), args.seconds);
            }
            Part::Lanes => lanes::during_a_burst(),
            Part::Loaded => size::loaded(args.top_of_hour),
            Part::Applying => applying::measure(args.jobs),
            Part::Growth => size::growth(),
            Part::Map => size::large_map(args.items),
            Part::Backlog => backlog::measure(args.waiting_runs),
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

fn or<'a, T>(chosen: &'a [T], default: &'a [T]) -> &'a [T] {
    if chosen.is_empty() { default } else { chosen }
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    or(chosen, T::value_variants())
}

/// Begins a table, whose columns are given with ` | ` between them.
fn table(columns: &str) {
    println!("\n| {columns} |\n|{}", "---|".repeat(columns.split(" | ").count()));
}
