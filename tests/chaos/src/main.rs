//! Fault tests on the real programs: three masters, four workers, three etcd members and three
//! Kafka brokers, each in a network namespace of its own. docs/guarantees.md has the method.

mod check;
mod failovers;
mod faults;
mod gaps;
mod handlers;
mod history;
mod load;
mod loaded_gaps;
mod network;
mod order_checks;
mod orders;
mod sandbox;
mod site;
mod soak;
mod storm;
mod torn;
mod witness;
mod workflows;

use std::process::ExitCode;

use clap::Parser;

/// Harms a replicated cluster under load, and checks the promises afterwards.
#[derive(Parser)]
enum Trial {
    /// Strike with every kind of fault, and then compare clients, handlers and history.
    Storm(storm::Storm),
    /// Measure how long starts stop when a leader or a worker goes.
    Gaps(gaps::Gaps),
    /// Run with short retention, and see whether all that could grow levels off.
    Soak(soak::Soak),
    /// Kill `duely dev` and tear the end of its log.
    Torn,
}

fn main() -> ExitCode {
    if handlers::is_worker() {
        return handlers::serve();
    }
    let trial = Trial::parse();
    if !sandbox::is_inside() {
        return sandbox::enter();
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.expect("a runtime");
    let _entered = runtime.enter();
    match trial {
        Trial::Storm(storm) => storm.run(),
        Trial::Gaps(gaps) => gaps.run(),
        Trial::Soak(soak) => soak.run(),
        Trial::Torn => torn::run(),
    }
    ExitCode::SUCCESS
}

/// Waits for a future on the thread that `main` runs on.
fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Handle::current().block_on(future)
}

/// The time in Unix microseconds.
fn now_us() -> i64 {
    std::time::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_micros() as i64
}

/// Reports progress on standard error, after the time of day in UTC as the programs' logs have it.
fn say(what: impl std::fmt::Display) {
    let seconds = now_us() / 1_000_000;
    eprintln!("{:02}:{:02}:{:02} {what}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
}
