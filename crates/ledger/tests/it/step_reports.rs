//! Steps go over the link, and outcomes must not overtake them.

use crate::transcript::check;

const STARTED: &str = "
    > offer 1
    < claim 1
    > grant 1; step 1 a; step 1 b
    < start 1
    < steps 1: 1 a, 2: 1 b
";

fn check_started(rest: &str) {
    check(1, 0, &format!("{STARTED}{rest}"));
}

#[test]
fn each_new_link_gets_the_uncommitted_steps() {
    check_started(
        "> news 1 a; news 9 a; committed 1; step 9 x
        < news 1 a
        > unlinked; step 1 c
        > welcome
        < steps 2: 1 b, 3: 1 c
        < beat [1]",
    );
}

#[test]
fn an_outcome_waits_for_its_steps_and_its_claim_stays_listed() {
    check_started(
        "> ended 1 Killed; committed 2
        +500 beats
        < beat [1]
        > committed 1
        < report 1 Killed",
    );
}

#[test]
fn an_outcome_waits_for_no_link_that_is_down() {
    check_started(
        "> ended 1 Killed
        > unlinked
        < report 1 Killed
        > welcome
        < beat [1]",
    );
}

#[test]
fn a_drain_reports_a_waiting_outcome_before_it_gives_up() {
    check_started(
        "> ended 1 Killed; drain
        < draining
        < beat [1] draining
        +2999 alive
        +1 alive
        < report 1 Killed
        < drained",
    );
}

#[test]
fn the_steps_of_an_attempt_that_the_leader_has_ended_are_dropped() {
    check_started(
        "+500 alive
        > ack 1; step 1 c
        < stop 1 Killed
        > ended 1 Killed; welcome
        < beat []",
    );
}

#[test]
fn a_leader_that_knows_no_steps_fails_the_attempt() {
    check_started(
        "> welcome format=0
        < stop 1 Failed
        < beat [1]
        > ended 1 Failed
        < report 1 Failed",
    );
}
