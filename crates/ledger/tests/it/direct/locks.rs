//! The job's own lock, and named locks.

use super::transcript::check;

#[test]
fn an_attempt_with_a_lock_needs_acks_that_confirm_it() {
    let transcript = "
        > start 3 lock; start 4; frozen 500
        < start 3
        < start 4
        < beat 5 started=[3, 4] own#3=40
        +10000 ack
        +2499 ack without-locks
        +1 ack without-locks
        < stop 3 Lost";
    check(2, 0, transcript);
}

#[test]
fn a_start_whose_lock_is_in_doubt_is_handed_back() {
    let transcript = "
        +2500 ack without-locks
        > start 3 lock
        < report 9: 3 HandedBack
        < claim 10";
    check(1, 0, transcript);
}

#[test]
fn a_named_lock_is_listed_from_the_request_to_the_release() {
    let transcript = "
        > start 3; lock 3 a handle=1
        < start 3
        < beat 5 started=[3] a#4=0
        > answer 4 token=41; answer 4 token=42
        < locked 3 handle=1 Ok(41)
        > lock 3 b handle=2
        < beat 7 started=[3] a#4=41 b#6=0
        > answer 6
        < locked 3 handle=2 Err(\"deadlock\")
        > unlock 3 handle=2
        > unlock 3 handle=1
        < beat 8 started=[3]
        +10000 ack without-locks";
    check(1, 0, transcript);
}

#[test]
fn an_answer_for_a_lock_that_nobody_waits_for_is_ignored() {
    let transcript = "
        > start 3; lock 3 a handle=1; lock 3 b handle=2; unlock 3 handle=1
        < start 3
        < beat 6 started=[3] b#5=0
        > answer 4 token=41; ended 3; answer 5 token=42; lock 3 c handle=3
        < report 7: 3 Succeeded
        < claim 8";
    check(1, 0, transcript);
}

#[test]
fn a_named_lock_shortens_the_deadline_only_once_it_is_held() {
    let transcript = "
        > start 3; lock 3 a
        < start 3
        < beat 5 started=[3] a#4=0
        +2000 ack without-locks
        > answer 4 token=41
        < locked 3 handle=0 Ok(41)
        +499 ack without-locks
        +1 ack without-locks
        < stop 3 Lost";
    check(1, 0, transcript);
}

#[test]
fn a_handler_never_gets_a_lock_that_is_in_doubt() {
    let transcript = "
        > start 3; lock 3 a
        < start 3
        < beat 5 started=[3] a#4=0
        +3000 ack without-locks
        > answer 4 token=41
        < stop 3 Lost";
    check(1, 0, transcript);
}

#[test]
fn an_accepted_attempt_keeps_its_slot_only_for_a_lock() {
    let transcript = "
        > start 3; start 4 lock; accepted 3; accepted 4
        < start 3
        < start 4
        < report 5: 3 accepted
        < report 6: 4 accepted
        < claim 7
        > committed 5; committed 6; frozen 500
        < beat 8 open=[7] started=[4] own#4=40
        > stop 4
        < report 9: 4 Cancelled
        < claim 10";
    check(2, 0, transcript);
}
