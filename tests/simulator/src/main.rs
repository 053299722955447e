//! Sweeps over seeds or replays one, runs the fuzzer, and writes a stored data set.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use duely_simulator::fuzz::{Fuzzer, Target};
use duely_simulator::{Counts, add_counts, simulate, stored};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A seed that takes longer than this has hung, and one that needs more has no bound.
const MOST_SECONDS: u32 = 60;
const MOST_KIB: u64 = 1 << 20;

/// The seed that is being simulated or fuzzed.
static CURRENT: AtomicU64 = AtomicU64::new(0);

/// Drives Duely's core and ledger through faults, one simulation for each seed.
#[derive(Parser)]
struct Args {
    /// Simulate only this seed.
    #[arg(long, conflicts_with_all = ["from", "seeds"])]
    seed: Option<u64>,
    /// Print all that happens.
    #[arg(long, requires = "seed")]
    trace: bool,
    /// The first seed of a sweep.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds a sweep has.
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// Stop after this many failures.
    #[arg(long, default_value_t = 1)]
    failures: u64,
    /// Give each seed to the fuzzer, for one changed input of this kind.
    #[arg(long, conflicts_with = "trace")]
    fuzz: Option<Target>,
    /// Write a stored data set of the current format into this directory.
    #[arg(long, exclusive = true)]
    store: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(dir) = &args.store {
        let written =
            stored::write(dir).inspect_err(|cause| eprintln!("{}: {cause}", dir.display()));
        return if written.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    std::thread::spawn(watch);
    let (first, count) = args.seed.map_or((args.from, args.seeds), |seed| (seed, 1));
    let (began, mut counts, mut faults) = (Instant::now(), Counts::new(), BTreeMap::new());
    let (mut fuzzer, mut passed, mut failed) = (Fuzzer::default(), 0u64, 0);
    for seed in (0..count).map(|at| first.wrapping_add(at)) {
        CURRENT.store(seed, Relaxed);
        let outcome = match args.fuzz {
            Some(target) => fuzz(&mut fuzzer, target, seed),
            None => {
                simulate(seed, args.trace).map_err(|failure| failure.to_string()).map(|passed| {
                    passed
                        .faults
                        .iter()
                        .for_each(|fault| *faults.entry(*fault).or_insert(0u64) += 1);
                    passed
                        .counts
                        .into_iter()
                        .chain([("faults", passed.faults.len() as u64)])
                        .collect()
                })
            }
        };
        match outcome {
            Ok(more) => {
                passed += 1;
                add_counts(&mut counts, more);
            }
            Err(failure) => {
                println!("{failure}");
                failed += 1;
            }
        }
        if failed >= args.failures.max(1) {
            break;
        } else if (passed + failed).is_multiple_of(1_000) && args.fuzz.is_none() {
            eprintln!(
                "{passed} seeds passed and {failed} failed so far, in {:.0?}",
                began.elapsed()
            );
        }
    }
    counts.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    faults.iter().for_each(|(fault, count)| println!("{count:>12}  {fault:?}"));
    println!("{passed} seeds passed and {failed} failed, in {:.1?}", began.elapsed());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn fuzz(fuzzer: &mut Fuzzer, target: Target, seed: u64) -> Result<Counts, String> {
    let name = target.to_possible_value().expect("each target has a name");
    match fuzzer.case(target, seed) {
        Ok(accepted) => Ok([(if accepted { "accepted" } else { "refused" }, 1)].into()),
        Err(why) => Err(format!(
            "seed {seed} failed: {why}\n  replay: make simulate ARGS='--fuzz {} --seed {seed}'",
            name.get_name()
        )),
    }
}

/// Ends the program when one seed hangs, or takes memory without bound.
fn watch() {
    let (mut seed, mut ticks) = (0, 0);
    loop {
        std::thread::sleep(Duration::from_millis(100));
        let before = std::mem::replace(&mut seed, CURRENT.load(Relaxed));
        ticks = if before == seed { ticks + 1 } else { 0 };
        let fault = match resident_kib() {
            Some(kib) if kib > MOST_KIB => format!("holds {kib} KiB"),
            _ if ticks > MOST_SECONDS * 10 => format!("has not ended in {MOST_SECONDS} s"),
            _ => continue,
        };
        eprintln!("seed {seed} {fault}: replay it with --seed {seed}");
        std::process::exit(1);
    }
}

/// Known on Linux only.
fn resident_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok()
}
