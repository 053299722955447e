//! A deterministic simulator of a Duely cluster.
//!
//! Real [`Node`](duely_core::Node)s, ledgers of both kinds of worker and gateways' sessions run over
//! simulated Kafka, etcd, Kubernetes, links, clients and handlers. One seed decides the cluster, the
//! workload, every delay and every fault. At first faults come, and only safety is checked. Then they
//! heal, and all work must end. Some seeds have two partitions, which share the masters, etcd, Kafka
//! and the network.

/// Fails the simulation in the name of a check.
macro_rules! check {
    ($holds:expr, $name:literal, $($detail:tt)+) => {
        if !$holds {
            panic!("[{}] {}", $name, format_args!($($detail)+));
        }
    };
}

/// Prints a line of the trace, if one was asked for.
macro_rules! trace {
    ($source:expr, $($line:tt)+) => {
        if $source.tracing {
            println!("{:>10.6} {}", $source.now as f64 / 1e6, format_args!($($line)+));
        }
    };
}

mod alerts;
mod bodies;
mod clients;
mod consuming;
mod damage;
mod deploys;
mod direct;
mod dispatch;
mod election;
mod etcd;
mod events;
mod faults;
mod fields;
pub mod fuzz;
mod gateway;
mod guards;
mod handlers;
mod history;
mod isolation;
mod jobs;
mod kafka;
mod kubernetes;
mod large_applies;
mod links;
mod master;
mod named_locks;
mod oracle;
mod pods;
mod procedures;
mod progress;
mod random;
mod scenario;
mod secrets;
mod snapshots;
mod standby;
pub mod stored;
mod upkeep;
mod worker;
mod workflows;
mod workload;
mod world;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use duely_proto::wire::Hello;
pub use faults::Fault;
use random::Random;
use scenario::Scenario;
use world::World;

/// How often each thing happened.
pub type Counts = BTreeMap<&'static str, u64>;

pub fn add_counts(total: &mut Counts, more: Counts) {
    more.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
}

/// A simulation that passed every check.
#[derive(Debug, PartialEq)]
pub struct Simulation {
    pub counts: Counts,
    pub faults: Vec<Fault>,
    pub partitions: Vec<Topics>,
}

/// The messages of one partition.
#[derive(Debug, PartialEq)]
pub struct Topics {
    /// Every record that reached the journal, whether it counted or not.
    pub journal: Vec<Vec<u8>>,
    pub results: Vec<Vec<u8>>,
    pub submit: Vec<Vec<u8>>,
    pub steps: Vec<StepMessage>,
}

/// A message on a link that reports steps.
#[derive(Debug, PartialEq)]
pub struct StepMessage {
    /// How many records the journal had when it was sent.
    pub journal_end: usize,
    /// The first message of its link.
    pub hello: Hello,
    pub message: Vec<u8>,
}

/// A check that failed, or a panic.
#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    /// Simulated microseconds since the simulation began.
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

/// Simulates one seed. With `tracing`, all that happens goes to standard output.
pub fn simulate(seed: u64, tracing: bool) -> Result<Simulation, Failure> {
    let mut rng = Random::new(seed);
    let mut world = World::new(Scenario::new(&mut rng), rng, tracing);
    match catch_unwind(AssertUnwindSafe(|| run(&mut world))) {
        Ok(()) => Ok(world.finish()),
        Err(panic) => Err(Failure { seed, at: world.now, message: panic_message(&*panic) }),
    }
}

fn run(world: &mut World) {
    (0..world.scenario.masters).for_each(|_| master::start(world));
    for partition in 0..world.scenario.partitions {
        workload::start(world, partition);
        snapshots::take_regularly(world, partition);
    }
    if world.scenario.partitions > 1 {
        world.count("simulations with two partitions");
    }
    faults::start(world);
    progress::check_regularly(world);
    world.run_until(progress::is_over);
}

fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let fixed = || panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    panic.downcast_ref::<String>().cloned().or_else(fixed).unwrap_or_default()
}
