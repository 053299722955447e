//! The time from a grant's sending to its handler's start.

use duely_proto::store::event::Kind;
use duely_proto::time::{MILLI, Micros};
use duely_proto::wire::{Ending, Grant, Outcome};

use crate::rig::{Rig, run_of};

fn rig(format: u32) -> Rig {
    let jobs = "[{name: a, run: {handler: noop}}, {name: locked, lock: l, run: {handler: noop}}]";
    let mut rig = Rig::with(&format!("jobs: {jobs}"));
    rig.forge(vec![Kind::FormatRaised(format)]);
    rig.fail_over(0);
    rig.join(1, 1);
    rig
}

/// Its handler starts after `delay`, and its worker has seen `cpu_wait_us` itself.
fn wait_of(rig: &mut Rig, grant: &Grant, delay: i64, cpu_wait_us: i64) -> i64 {
    rig.wait(delay);
    let outcome = Outcome { started_us: rig.wall(), cpu_wait_us, ..<_>::default() };
    rig.end_with(grant, Ending::Succeeded, outcome);
    rig.attempts(run_of(grant))[0].cpu_wait.micros()
}

fn granted(rig: &mut Rig, job: &str) -> Grant {
    rig.submit(job, &[]);
    rig.claim(1).unwrap()
}

#[test]
fn the_wait_begins_when_the_grant_goes_and_so_leaves_out_a_slow_commit() {
    let mut rig = rig(2);
    rig.submit("a", &[]);
    rig.stalled = Some(Vec::new());
    assert_eq!(rig.claim_as(1, 1), None);
    rig.wait(100 * MILLI);
    rig.stalled.take().unwrap().into_iter().for_each(|record| rig.append(record));
    rig.wait(1);
    let grant = rig.grants().remove(0);
    assert_eq!(wait_of(&mut rig, &grant, 40 * MILLI, 0) / MILLI, 40);
}

#[test]
fn a_start_that_waits_for_a_lock_has_only_what_its_worker_saw() {
    let mut rig = rig(2);
    for (seen, kept) in [(0, 0), (MILLI - 1, 0), (7 * MILLI, 7 * MILLI), (i64::MIN, 0)] {
        let grant = granted(&mut rig, "locked");
        assert_eq!(wait_of(&mut rig, &grant, 40 * MILLI, seen), kept);
    }
}

#[test]
fn a_new_leader_does_not_guess_when_a_grant_went() {
    let mut rig = rig(2);
    let grant = granted(&mut rig, "a");
    rig.fail_over(100 * MILLI);
    assert_eq!(wait_of(&mut rig, &grant, 40 * MILLI, 0), 0);
}

#[test]
fn the_first_format_gets_no_byte_of_it() {
    let mut rig = rig(1);
    let grant = granted(&mut rig, "a");
    assert_eq!((wait_of(&mut rig, &grant, 40 * MILLI, 0), rig.format()), (0, 1));
}
