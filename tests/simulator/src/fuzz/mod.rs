//! A seeded mutation fuzzer for all that Duely parses. Simulated lives supply the sound inputs.

mod mutate;
mod records;
mod texts;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::dice::Dice;
use crate::{Life, panic_message, simulate};

/// How many cases in a row take their inputs from one life.
const CASES_A_LIFE: u64 = 200;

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
}

#[derive(Default)]
pub struct Fuzzer {
    life: Option<(u64, Life)>,
}

impl Fuzzer {
    /// Runs one case. It gives whether the input was accepted, or else the panic.
    pub fn case(&mut self, target: Target, case: u64) -> Result<bool, String> {
        let dice = &mut Dice::new(case);
        let run = || match target {
            Target::JobFile => texts::job_file(dice),
            Target::Crontab => texts::crontab(dice),
            Target::Schedule => texts::schedule(dice),
            Target::Journal => records::journal(dice, self.life(case)),
            Target::Snapshot => records::snapshot(dice, self.life(case)),
            Target::Messages => records::messages(dice, self.life(case)),
        };
        catch_unwind(AssertUnwindSafe(run)).map_err(|panic| panic_message(&*panic))
    }

    fn life(&mut self, case: u64) -> &Life {
        let seed = case / CASES_A_LIFE;
        self.life.take_if(|(lived, _)| *lived != seed);
        let live = || (seed, simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}")));
        &self.life.get_or_insert_with(live).1
    }
}
