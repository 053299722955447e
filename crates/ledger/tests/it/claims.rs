//! Tickets, offers, slots and offsets.

use crate::transcript::check;

#[test]
fn free_slots_claim_together_and_a_slot_is_free_before_its_report_is_confirmed() {
    let transcript = "
        > ticket 0; ticket 1; ticket 2
        < claim 1 for ticket 0, 2 for ticket 1
        > grant 1 2
        < start 1
        < start 2
        < commit p=0 2
        > ended 1
        < claim 3 for ticket 2
        < report 1 Succeeded
        +500 beats
        < beat [1, 2, 3]
        > ack 1 3
        +500 beats
        < beat [2, 3]";
    check(2, 0, transcript);
}

#[test]
fn an_offset_waits_for_the_answers_to_those_before_it() {
    let transcript = "
        > ticket 0; ticket 1; corrupt 2
        < claim 1 for ticket 0, 2 for ticket 1
        > refuse 2
        > refuse 1
        < commit p=0 3";
    check(2, 0, transcript);
}

#[test]
fn a_new_stream_gets_the_open_claims_first_and_each_starts_once() {
    let transcript = "
        > ticket 0
        < claim 1 for ticket 0
        > unlinked; ticket 1
        +500 beats
        > welcome
        < claim 1 for ticket 0, 2 for ticket 1
        < beat [1, 2]
        > grant 1; grant 1; refuse 1; grant 7
        < start 1
        < commit p=0 1
        > ended 1; grant 1
        < report 1 Succeeded";
    check(2, 0, transcript);
}

#[test]
fn the_floor_voids_events_while_every_slot_is_busy() {
    let transcript = "
        > ticket 0; ticket 1; ticket 2; ticket 3 p=1 at=0
        < claim 1 for ticket 0
        > grant 1
        < start 1
        < commit p=0 1
        > ack floor=3
        < commit p=0 3
        > ack floor=1; ticket 2 p=2 at=5
        < commit p=2 6
        > ended 1
        < claim 2 for ticket 3
        < report 1 Succeeded";
    check(1, 0, transcript);
}

#[test]
fn a_revoked_partition_is_neither_claimed_from_nor_committed() {
    let transcript = "
        > ticket 0; ticket 1; ticket 2 p=1 at=0
        < claim 1 for ticket 0
        > revoked p=0; refuse 1
        < claim 2 for ticket 2
        > refuse 2
        < commit p=1 1";
    check(1, 0, transcript);
}

#[test]
fn slots_kept_for_the_fast_lane_serve_only_fast_offers() {
    let transcript = "
        > ticket 0; ticket 1
        < claim 1 for ticket 0
        > offer 5
        > offer 5 fast=3
        < claim 2 fast
        > grant 2; ended 2
        < start 2
        < report 2 Succeeded
        > offer 1 fast=1
        < claim 3 fast";
    check(2, 1, transcript);
}

#[test]
fn what_an_offer_cannot_place_at_once_is_forgotten() {
    let transcript = "
        > offer 3
        < claim 1, 2
        > refuse 1 2";
    check(2, 0, transcript);
}

#[test]
fn a_starved_worker_says_so_at_once_and_claims_nothing() {
    let transcript = "
        > starved; ticket 0; offer 1
        < beat [] no memory
        > fed
        < claim 1 for ticket 0
        < beat [1]";
    check(1, 0, transcript);
}

#[test]
fn a_report_is_repeated_ever_less_often_until_it_is_confirmed() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1; ended 1 Failed
        < start 1
        < report 1 Failed
        +3000
        < report 1 Failed
        +5999
        +1
        < report 1 Failed
        > ack 1
        +60000";
    check(1, 0, transcript);
}

#[test]
fn a_kill_stops_once_and_one_that_overtakes_its_grant_prevents_the_start() {
    let transcript = "
        > offer 2
        < claim 1, 2
        > grant 1; kill 1 2 9; kill 1
        < start 1
        < stop 1 Killed
        > grant 2; ended 1 Killed
        < report 2 Killed, 1 Killed";
    check(2, 0, transcript);
}

#[test]
fn a_kill_from_an_earlier_link_does_not_apply_to_what_a_repeated_claim_is_granted() {
    let transcript = "
        > offer 1
        < claim 1
        > kill 1; unlinked; welcome
        < claim 1
        < beat [1]
        > grant 1
        < start 1";
    check(1, 0, transcript);
}

#[test]
fn an_attempt_that_the_leader_has_ended_keeps_its_slot_until_it_is_gone() {
    let transcript = "
        > ticket 0; ticket 1
        < claim 1 for ticket 0
        > grant 1
        < start 1
        < commit p=0 1
        +500 beats
        < beat [1]
        > ack 1
        < stop 1 Killed
        +500 beats
        < beat []
        > ended 1 Killed
        < claim 2 for ticket 1";
    check(1, 0, transcript);
}

#[test]
fn an_ack_from_before_the_grant_does_not_end_it() {
    let transcript = "
        > offer 1
        < claim 1
        +500 beats
        < beat [1]
        > grant 1; ack 1
        < start 1
        +500 beats
        < beat [1]";
    check(1, 0, transcript);
}

#[test]
fn an_accepted_job_frees_its_slot() {
    let transcript = "
        > offer 1
        < claim 1
        > grant 1; accepted 1; offer 1
        < start 1
        < claim 2
        < report 1 Accepted";
    check(1, 0, transcript);
}
