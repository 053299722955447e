//! Self-fencing, and locks.

use crate::transcript::check;

#[test]
fn a_worker_cut_off_from_both_stops_each_attempt_before_its_own_lost_after() {
    let transcript = "
        > offer 2
        < claim 1, 2
        > grant 1 lost_after=2; grant 2
        < start 1
        < start 2
        +1499
        +1
        < stop 1 Lost
        +5499
        +1
        < stop 2 Lost";
    check(2, 0, transcript);
}

#[test]
fn etcd_alone_keeps_an_attempt_running() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1; unlinked
        < start 1
        +60000 alive
        > ended 1
        < report 1 Succeeded";
    check(1, 0, transcript);
}

#[test]
fn an_ack_counts_from_when_its_heartbeat_was_sent() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1
        < start 1
        +6000
        > ack beat=2
        +1499
        +1
        < stop 1 Lost";
    check(1, 0, transcript);
}

#[test]
fn a_lease_that_is_gone_is_no_sign_of_life() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1
        < start 1
        +6000
        > lease-gone
        +1000
        < stop 1 Lost";
    check(1, 0, transcript);
}

#[test]
fn a_sign_of_life_after_a_freeze_revives_nothing() {
    let transcript = "
        > offer 2
        < claim 1, 2
        > grant 1
        < start 1
        > frozen 9000; lease; grant 2
        < stop 1 Lost
        < beat [1, 2]
        < report 2 HandedBack";
    check(2, 0, transcript);
}

#[test]
fn a_worker_claims_through_a_slow_spell_but_not_once_it_is_long_unheard() {
    let transcript = "
        +4999
        > offer 1
        < claim 1
        +1
        > refuse 1; ticket 0; offer 1
        > ack
        < claim 2 for ticket 0";
    check(1, 0, transcript);
}

#[test]
fn being_lost_cuts_short_the_grace_of_a_kill() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1; kill 1
        < start 1
        < stop 1 Killed
        +7000
        < stop 1 Lost";
    check(1, 0, transcript);
}

#[test]
fn a_lock_is_taken_before_the_start_and_freed_before_the_report() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1 lock
        < lock 1
        > locked 1
        < start 1
        > ended 1; offer 1
        < unlock 1
        < claim 2
        +500 beats
        < beat [1, 2]
        > unlocked 1
        < report 1 Succeeded";
    check(1, 0, transcript);
}

#[test]
fn a_busy_lock_hands_the_slot_back() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1 lock; busy 1
        < lock 1
        < unlock 1
        > unlocked 1; offer 1
        < claim 2
        < report 1 LockBusy";
    check(1, 0, transcript);
}

#[test]
fn a_lock_holder_stops_when_its_lease_is_in_doubt_though_the_leader_answers() {
    let transcript = "
        > offer 2
        < claim 1, 2
        > grant 1 lock lost_after=600; locked 1
        < lock 1
        < start 1
        +2000
        > ack
        +499
        +1
        < stop 1 Lost
        > grant 2 lock
        < report 2 LockBusy";
    check(2, 0, transcript);
}

#[test]
fn a_lock_taken_under_a_lease_that_has_gone_starts_nothing() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1 lock; lease-gone; lease; locked 1
        < lock 1
        < unlock 1
        > unlocked 1
        < report 1 HandedBack";
    check(1, 0, transcript);
}

#[test]
fn an_accepted_job_with_a_lock_keeps_both_until_the_leader_ends_it() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1 lock; locked 1; accepted 1; offer 1
        < lock 1
        < start 1
        < report 1 Accepted
        +500 beats
        < beat [1]
        > ack 1; offer 1
        < unlock 1
        < claim 2
        > unlocked 1";
    check(1, 0, transcript);
}
