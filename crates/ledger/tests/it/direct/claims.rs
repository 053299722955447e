//! Claims, starts, stops and deadlines.

use super::transcript::check;

#[test]
fn a_claim_starts_once_and_its_slot_is_claimed_again_at_its_end() {
    let transcript = "
        > start 3; start 3; start 99
        < start 3
        > ended 3; start 3; stop 3
        < report 5: 3 Succeeded
        < claim 6
        > refuse 4; start 4
        < claim 7";
    check(2, 0, transcript);
}

#[test]
fn a_slot_of_the_fast_lane_stays_one() {
    let transcript = "
        > start 3; start 4
        < start 3
        < start 4
        > ended 4
        < report 5: 4 Succeeded
        < claim 6 fast
        > ended 3; refuse 6
        < report 7: 3 Succeeded
        < claim 8
        < claim 9 fast";
    check(2, 1, transcript);
}

#[test]
fn a_starved_worker_says_so_and_claims_nothing() {
    let transcript = "
        > starved; refuse 3
        < beat 4 no memory
        > fed
        < beat 5
        < claim 6";
    check(1, 0, transcript);
}

#[test]
fn heartbeats_list_a_claim_until_its_end_is_committed_and_repeat_its_progress() {
    let transcript = "
        > start 3; progress 3 half; frozen 500
        < start 3
        < beat 4 started=[3] 3:half
        > ack; frozen 500
        < beat 5 started=[3] 3:half
        > ended 3; frozen 500
        < report 6: 3 Succeeded
        < beat 7 started=[3]
        < claim 8
        > committed 6; frozen 500
        < beat 9 open=[8]";
    check(1, 0, transcript);
}

#[test]
fn a_second_stop_is_passed_on_only_if_it_leaves_no_grace() {
    let transcript = "
        > start 3; stop 3; stop 3
        < start 3
        < stop 3 Cancelled
        > stop 3 Lost; stop 3 Lost
        < stop 3 Lost";
    check(1, 0, transcript);
}

#[test]
fn acks_keep_an_attempt_alive_and_other_messages_do_not() {
    let transcript = "
        > start 3
        < start 3
        +60000 ack without-locks
        +6999 unknown
        +1 unknown
        < stop 3 Lost";
    check(1, 0, transcript);
}

#[test]
fn the_silence_counts_from_when_the_acked_heartbeat_was_sent() {
    let transcript = "
        > start 3
        < start 3
        +3000 unknown
        > ack beat=5; ack beat=4; ack beat=999
        +4999 unknown
        +1 unknown
        < stop 3 Lost";
    check(1, 0, transcript);
}

#[test]
fn a_late_ack_revives_nothing() {
    let transcript = "
        > start 3
        < start 3
        +6500 unknown
        > frozen 500; ack
        < stop 3 Lost
        < beat 17 started=[3]";
    check(1, 0, transcript);
}

#[test]
fn a_start_that_is_past_its_deadline_is_handed_back() {
    let transcript = "
        > frozen 7000; start 3
        < report 4: 3 HandedBack
        < beat 5 started=[3]
        < claim 6";
    check(1, 0, transcript);
}
