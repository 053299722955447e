//! The drain.

use crate::transcript::check;

#[test]
fn an_idle_worker_leaves_at_once() {
    let transcript = "
        > drain
        < draining
        < beat [] draining
        < goodbye
        < drained
        +5000 beats";
    check(1, 0, transcript);
}

#[test]
fn what_does_not_finish_in_time_is_interrupted() {
    let transcript = "
        > ticket 0; ticket 1; ticket 2; ticket 3
        < claim 1 for ticket 0, 2 for ticket 1, 3 for ticket 2
        > grant 1 2; drain
        < start 1
        < start 2
        < commit p=0 2
        < draining
        < beat [1, 2, 3] draining
        > grant 3; ended 1; offer 1; ticket 4; drain
        < report 3 HandedBack, 1 Succeeded
        +1999 alive
        +1 alive
        < stop 2 Interrupted
        > ended 2 Interrupted
        < report 2 Interrupted
        +50 beats
        < beat [1, 2, 3] draining
        > ack 1 2 3
        < goodbye
        < drained";
    check(3, 0, transcript);
}

#[test]
fn with_no_leader_it_reports_and_leaves_without_a_goodbye() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1; unlinked; drain
        < start 1
        < draining
        > ended 1
        < report 1 Succeeded
        +3000 alive
        < report 1 Succeeded
        < drained";
    check(1, 0, transcript);
}
