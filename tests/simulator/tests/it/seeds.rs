//! The quick, fixed set of seeds.

use std::collections::BTreeSet;

use duely_simulator::{Fault, Life, simulate};

fn live(seed: u64) -> Life {
    simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"))
}

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let (mut faults, mut happenings) = (BTreeSet::new(), BTreeSet::new());
    for life in (0..150).map(live) {
        faults.extend(life.faults);
        happenings.extend(life.tally.into_keys());
    }
    assert_eq!(Vec::from_iter(faults), Fault::ALL);
    // A check proves nothing unless the lives get as far as what it checks.
    for rare in [
        "attempts lost",
        "attempts under a lock",
        "follow-ups",
        "follow-ups skipped by a quota",
        "formats raised",
        "grants handed back",
        "grants held until their instant",
        "inert records",
        "instants",
        "masters stopped by a damaged record",
        "runs reopened",
    ] {
        assert!(happenings.contains(rare), "no life had {rare}");
    }
}

#[test]
fn a_seed_lives_the_same_life_each_time() {
    for seed in 0..3 {
        assert_eq!(live(seed), live(seed));
    }
    assert_ne!(live(0).journal, live(1).journal);
}

#[test]
fn seeds_that_once_failed_pass() {
    // A run is retried ahead of its time; an edit meets jitter; a retry meets a slower clock; a
    // broadcast is retried under a version that its worker cannot run; a clock steps back just after
    // a submission; a job stops being stateful while its runs wait; a write lands after the storm.
    for seed in [8, 20, 535, 3134, 10996, 35417, 18381] {
        live(seed);
    }
}
