//! A seeded mutation fuzzer for all that Duely parses. Simulations supply the sound inputs.

mod events;
mod mutate;
pub(crate) mod records;
mod texts;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::random::Random;
use crate::{Topics, panic_message, simulate};

/// How many cases in a row take their inputs from one simulation.
const CASES_A_SIMULATION: u64 = 200;
/// So that two such rows seldom come to the same simulation.
const SEEDS_APART: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    JobFile,
    Crontab,
    Schedule,
    /// Records and batches, applied to a node.
    Journal,
    Snapshot,
    /// Messages of `results` and `submit`, given to a leader.
    Messages,
    /// Workers' reports of steps, given to a leader.
    Steps,
    /// Events' data, given to a leader whose jobs have conditions.
    Events,
}

#[derive(Default)]
pub struct Fuzzer {
    /// A seed, and the messages of its first partition.
    topics: Option<(u64, Topics)>,
}

impl Fuzzer {
    /// Runs one case. It gives whether the input was accepted, or else the panic.
    pub fn case(&mut self, target: Target, case: u64) -> Result<bool, String> {
        let rng = &mut Random::new(case);
        let run = || match target {
            Target::JobFile => texts::job_file(rng),
            Target::Crontab => texts::crontab(rng),
            Target::Schedule => texts::schedule(rng),
            Target::Journal => records::journal(rng, self.topics(case)),
            Target::Snapshot => records::snapshot(rng, self.topics(case)),
            Target::Messages => records::messages(rng, self.topics(case)),
            Target::Steps => records::steps(rng, self.topics(case)),
            Target::Events => events::data(rng),
        };
        catch_unwind(AssertUnwindSafe(run)).map_err(|panic| panic_message(&*panic))
    }

    fn topics(&mut self, case: u64) -> &Topics {
        let seed = case / CASES_A_SIMULATION;
        self.topics.take_if(|(simulated, _)| *simulated != seed);
        &self.topics.get_or_insert_with(|| (seed, first_with_steps(seed))).1
    }
}

/// Such a journal begins in the first format too.
fn first_with_steps(from: u64) -> Topics {
    let simulate = |seed| simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    let mut all = (from * SEEDS_APART..).map(|seed| simulate(seed).partitions.remove(0));
    all.find(|topics| !topics.steps.is_empty()).expect("the seeds do not end")
}
