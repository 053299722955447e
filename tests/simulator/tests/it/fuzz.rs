//! A short run of the fuzzer.

use clap::ValueEnum;
use duely_simulator::fuzz::{Fuzzer, Target};

#[test]
fn changed_inputs_are_taken_or_refused_without_a_panic() {
    let mut fuzzer = Fuzzer::default();
    for &target in Target::value_variants() {
        let run = |case| {
            fuzzer.case(target, case).unwrap_or_else(|why| panic!("{target:?} {case}: {why}"))
        };
        let accepted = (0..200).map(run).filter(|accepted| *accepted).count();
        assert!(accepted > 0, "no {target:?} case got past the parser");
    }
}
