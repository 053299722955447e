//! A deterministic simulator of a Duely cluster.
//!
//! Real [`Node`](duely_core::Node)s and [`Ledger`](duely_ledger::Ledger)s run over simulated Kafka,
//! etcd, links, clients and handlers. One seed decides the cluster, the workload, every delay and
//! every fault. A life has a storm, in which faults come and only safety is checked, and then a
//! calm, in which all work must end.

/// Fails the life in the name of a check.
macro_rules! check {
    ($holds:expr, $name:literal, $($detail:tt)+) => {
        if !$holds {
            panic!("[{}] {}", $name, format_args!($($detail)+));
        }
    };
}

/// Prints a line of the trace, if one was asked for.
macro_rules! trace {
    ($teller:expr, $($line:tt)+) => {
        if $teller.tracing {
            println!("{:>10.6} {}", $teller.now as f64 / 1e6, format_args!($($line)+));
        }
    };
}

mod audit;
mod clients;
mod damage;
mod dice;
mod dispatch;
mod etcd;
mod faults;
mod fields;
pub mod fuzz;
mod handlers;
mod jobs;
mod kafka;
mod links;
mod master;
mod oracle;
mod snapshots;
pub mod stored;
mod worker;
mod world;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use faults::Fault;
use world::World;

/// How often each thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// A life that passed every check.
#[derive(Debug, PartialEq)]
pub struct Life {
    pub tally: Tally,
    pub faults: Vec<Fault>,
    /// Every record that reached the journal, whether it counted or not.
    pub journal: Vec<Vec<u8>>,
    pub results: Vec<Vec<u8>>,
    pub submit: Vec<Vec<u8>>,
}

/// A check that failed, or a panic.
#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    /// Simulated microseconds since the life began.
    pub at: i64,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Failure { seed, at, message } = self;
        writeln!(f, "seed {seed} failed at {:.6} s: {message}", *at as f64 / 1e6)?;
        write!(f, "  replay: make simulate ARGS='--seed {seed} --trace'")
    }
}

/// Lives one seed. With `tracing`, all that happens goes to standard output.
pub fn simulate(seed: u64, tracing: bool) -> Result<Life, Failure> {
    let mut world = World::new(seed, tracing);
    match catch_unwind(AssertUnwindSafe(|| world.live())) {
        Ok(()) => Ok(world.into_life()),
        Err(panic) => Err(Failure { seed, at: world.now, message: panic_message(&*panic) }),
    }
}

fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let fixed = || panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    panic.downcast_ref::<String>().cloned().or_else(fixed).unwrap_or_default()
}
